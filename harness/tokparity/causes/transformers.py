"""Causes in how transformers builds a tokenizer from tokenizer.json and tokenizer_config.json."""

from collections.abc import Iterator
from typing import Any

from tokparity.backends.backend import Backend
from tokparity.causes import effects
from tokparity.causes.saved_settings import cleanup_fault
from tokparity.causes.tokenizer_json import reference_json
from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.memo import remembered
from tokparity.core.results import Example, Place
from tokparity.core.text import kinds_of_character
from tokparity.release.formats import HfFolder
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.terms import AddedToken
from tokparity.search.comparison import Comparison, Difference, Explanation

_CLASS = Place(hf.TOKENIZER_CONFIG, ("tokenizer_class",))
_STAGES = ("normalizer", "pre_tokenizer", "decoder")
_OVERRIDING_KEYS = (
    "add_prefix_space", "do_lower_case", "strip_accents", "tokenize_chinese_chars", "split_special_tokens", "legacy",
    "fix_mistral_regex",
)  # fmt: skip
_COSMETIC = ("trim_offsets",)
_REBUILDS = (
    "<% if stage == 'model' %>rebuilds the model with another {changed}<% elif not stage %>builds its own tokenizer"
    "<% else %>rebuilds the {stage|replace('_', '-')} {[removed and 'without ' ~ removed|join(', '), "
    "added and 'with ' ~ added|join(', '), changed and 'with other settings for ' ~ changed|join(', ')]"
    "|select|join(' and ') or 'in another order'}<% endif %>"
)

CONFIG_OVERRIDES = Code(
    "config-overrides-pipeline", FAIL, "model", "A key of tokenizer_config.json overrides tokenizer.json."
).says(
    summary=effects.SPLITS_DIFFERENTLY,
    cause="{place} is {stored|json}, which in transformers overrides what tokenizer.json says",
    values="stored",
    hurts=effects.WORSE_IN_SOME,
    advice="Make the two files agree on what the model was trained with. "
    "`tokparity fix` takes tokenizer.json to be right, and changes the key in tokenizer_config.json.",
)
CLASS_OVERRIDES = Code(
    "class-overrides-pipeline",
    FAIL,
    "engine",
    "The tokenizer class of transformers builds another tokenizer than tokenizer.json describes.",
).says(
    summary=f"<% if what %>{effects.SPLITS_DIFFERENTLY}"
    "<% else %>replies get other text in {engine}: it decodes differently from tokenizer.json<% endif %>",
    cause="{place} is {stored or 'absent, so model_type chooses ' ~ chosen}, which " + _REBUILDS,
    fix=f"set tokenizer_class to {hf.PLAIN_CLASS}",
    values="stored chosen stage removed added changed",
    hurts="Users of transformers, and of engines that load the tokenizer through it, "
    "get other ids or text than tokenizer.json gives, with no error.",
    advice="If the model was trained with tokenizer.json as written, set tokenizer_class to PreTrainedTokenizerFast, "
    "as `tokparity fix` does. Where AutoTokenizer ignores that key, load the tokenizer with that class.",
)
CLASS_FORCED = CLASS_OVERRIDES.says(
    case="forced",
    cause="transformers loads this model as {chosen}, which " + _REBUILDS,
    fix=f"load tokenizer.json with {hf.PLAIN_CLASS}.from_pretrained, not AutoTokenizer",
    values="chosen stage removed added changed",
)
REMOVES_MARKERS = Code(
    "class-removes-markers",
    WARN,
    "engine",
    "The tokenizer class drops some added tokens in decoding, even when told to keep special tokens.",
).says(
    summary="decoded text lacks {count|counted('added token')} in transformers, even with skip_special_tokens=False",
    cause="{place} is {chosen}, whose decode removes {text|quoted} and its like",
    fix="to keep them, pass the option that {chosen}.decode has for it, or decode with backend_tokenizer",
    values="chosen text",
    hurts="Callers who look for those tokens in decoded text do not find them.",
    advice="Pass the option that the class's decode has for them, or decode with backend_tokenizer. "
    "The files need no change.",
)


def config_overrides(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    folder, what = _folder_of(comparison.backend), kinds_of_character(difference.text)
    for setting in (folder.setting(hf.TOKENIZER_CONFIG, key) for key in _OVERRIDING_KEYS if folder):
        if isinstance(stored := setting.stored, bool):
            finding = comparison.finding(CONFIG_OVERRIDES, setting.place, what=what, stored=stored, to=not stored)
            yield Explanation(finding, is_guess=True)


def class_overrides(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    backend, written = comparison.backend, comparison.reference.description.get("pipeline")
    if not (folder := _folder_of(backend)) or not written or not folder.has(hf.TOKENIZER):
        return
    config, vocabulary = folder.json(hf.TOKENIZER_CONFIG), backend.release.vocabulary
    stored, chosen = config.get(_CLASS.field), backend.description["tokenizer_class"]
    words = _first_change(written, loaded := backend.description.get("pipeline", {}))
    words["what"] = None if isinstance(difference.actual, str) else kinds_of_character(difference.text)
    if stored != hf.PLAIN_CLASS:
        # The plain class has no default tokens, so those that the named class supplied must be written down.
        defaults = [
            Place(hf.TOKENIZER_CONFIG, (f"{role}_token",)).set_to(vocabulary.tokens[token_id])
            for role, token_id in backend.description.get("roles", {}).items()
            if f"{role}_token" not in config and token_id in vocabulary.added_by_id
        ]
        finding = comparison.finding(CLASS_OVERRIDES, _CLASS, stored=stored, chosen=None if stored else chosen, **words)
        yield Explanation(finding.but(edits=(_CLASS.set_to(hf.PLAIN_CLASS), *defaults)))
    if loaded and reference_json(comparison):
        # For some model types transformers chooses the class whatever the file says.
        imitation = tuple(Place(hf.TOKENIZER, (stage,)).set_to(loaded[stage]) for stage in _STAGES)
        yield Explanation(comparison.finding(CLASS_FORCED, chosen=chosen, **words), imitating_edits=imitation)


def cleaned_spaces(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if (folder := _folder_of(comparison.backend)) and not difference.gained_spaces:
        yield Explanation(cleanup_fault(folder))


@remembered
def _removed_added_tokens(backend: Backend) -> list[AddedToken]:
    """Those that the class leaves out on purpose, even when special tokens are kept."""
    if not _folder_of(backend):
        return []
    markers = [marker for marker in backend.release.vocabulary.added_tokens.values() if marker.text.strip()]
    ids = [marker.id for marker in markers]
    results = zip(markers, backend.pieces(ids), backend.decode([(token_id,) for token_id in ids]), strict=True)
    return [marker for marker, piece, text in results if piece == marker.text and not text]


def undecoded_ids(backend: Backend) -> set[int]:
    return {*backend.description.get("never_decoded", []), *(marker.id for marker in _removed_added_tokens(backend))}


def removed_by_class(backend: Backend) -> Iterator[Fault]:
    if removed := _removed_added_tokens(backend):
        text, chosen = removed[0].text, backend.description["tokenizer_class"]
        finding = REMOVES_MARKERS.at(_CLASS, count=len(removed), chosen=chosen, text=text)
        yield finding.but(examples=(Example(text=text, expected=text, actual=""),))


def _folder_of(backend: Backend) -> hf.Folder | None:
    """The folder, if the engine loads it through a class of transformers."""
    has_class = "tokenizer_class" in backend.description
    return backend.format.folder if has_class and isinstance(backend.format, HfFolder) else None


def _first_change(written: hf.Json, loaded: hf.Json) -> dict[str, Any]:
    for stage in _STAGES:
        before, after = _settings(written, stage), _settings(loaded, stage)
        if before != after:
            old, new = (dict.fromkeys(step["type"] for step in side) for side in (before, after))
            changed = dict.fromkeys(step["type"] for step in after if step["type"] in old and step not in before)
            removed, added = [name for name in old if name not in new], [name for name in new if name not in old]
            return {"stage": stage, "removed": removed, "added": added, "changed": list(changed)}
    options = [key for key, value in written["model"].items() if loaded.get("model", {}).get(key) != value]
    return {"stage": "model" if options else None, "removed": [], "added": [], "changed": options}


def _settings(tokenizer: hf.Json, stage: str) -> list[dict[str, Any]]:
    steps = pipeline.steps(tokenizer, stage)
    return [{key: value for key, value in step.settings.items() if key not in _COSMETIC} for step in steps]
