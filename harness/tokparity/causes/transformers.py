"""Causes in how transformers builds a tokenizer from tokenizer.json and tokenizer_config.json."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from tokparity.backends.backend import Backend
from tokparity.causes import effects
from tokparity.causes.saved_settings import cleanup_fault
from tokparity.causes.tokenizer_json import reference_json
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.core.results import Edit, Example, Place
from tokparity.core.text import as_stored, counted, quote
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


@dataclass(frozen=True)
class PipelineChange:
    """The first stage in which the tokenizer that a class has built differs from tokenizer.json."""

    stage: str | None  # None if no difference can be seen
    removed: tuple[str, ...] = ()  # types of step
    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()  # types of step, or for the stage "model" the names of options

    def __str__(self) -> str:
        if not self.stage:
            return "builds its own tokenizer"
        if self.stage == "model":
            return f"rebuilds the model with another {', '.join(self.changed)}"
        ways = []
        if self.removed:
            ways.append(f"without {', '.join(self.removed)}")
        if self.added:
            ways.append(f"with {', '.join(self.added)}")
        if self.changed:
            ways.append(f"with other settings for {', '.join(self.changed)}")
        return f"rebuilds the {self.stage.replace('_', '-')} {' and '.join(ways) or 'in another order'}"


class ConfigOverridesPipeline(Fault, code="config-overrides-pipeline", grade=FAIL):
    """A key of tokenizer_config.json overrides tokenizer.json."""

    hurts = effects.WORSE_IN_SOME
    advice = (
        "Make the two files agree on what the model was trained with. "
        "`tokparity fix` takes tokenizer.json to be right, and changes the key in tokenizer_config.json."
    )

    engine: str
    source: str
    text: str
    stored: bool

    def summary(self) -> str:
        return effects.splits_differently(self.engine, self.text, self.source)

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}, which in transformers overrides what tokenizer.json says"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, not self.stored)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


class ClassOverridesPipeline(Fault, code="class-overrides-pipeline", grade=FAIL, blame="engine"):
    """The tokenizer class of transformers builds another tokenizer than tokenizer.json describes."""

    hurts = (
        "Users of transformers, and of engines that load the tokenizer through it, "
        "get other ids or text than tokenizer.json gives, with no error."
    )
    advice = (
        "If the model was trained with tokenizer.json as written, set tokenizer_class to PreTrainedTokenizerFast, "
        "as `tokparity fix` does. Where AutoTokenizer ignores that key, load the tokenizer with that class."
    )

    engine: str
    source: str
    text: str | None  # None if the difference is in decoding
    loaded_class: str
    change: PipelineChange

    def summary(self) -> str:
        if self.text is None:
            return f"replies get different text in {self.engine}: it decodes differently from tokenizer.json"
        return effects.splits_differently(self.engine, self.text, self.source)


class ClassFromConfig(ClassOverridesPipeline):
    """tokenizer_class decides the class, so a change of that key helps."""

    stored: str | None
    role_edits: tuple[Edit, ...]  # write down the default tokens of this class, since the plain class has none

    def cause(self) -> str:
        stored = self.stored or f"absent, so model_type chooses {self.loaded_class}"
        return f"{self.place} is {stored}, which {self.change}"

    def proposed_fix(self) -> Fix:
        return Fix(f"set tokenizer_class to {hf.PLAIN_CLASS}", (self.place.set_to(hf.PLAIN_CLASS), *self.role_edits))

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "chosen": None if self.stored else self.loaded_class, **asdict(self.change)}


class ClassForced(ClassOverridesPipeline):
    """For some model types, transformers chooses the class whatever tokenizer_class says."""

    def cause(self) -> str:
        return f"transformers loads this model as {self.loaded_class}, which {self.change}"

    def proposed_fix(self) -> Fix:
        return Fix(f"load tokenizer.json with {hf.PLAIN_CLASS}.from_pretrained, not AutoTokenizer")

    def values(self) -> dict[str, object]:
        return {"case": "forced", "chosen": self.loaded_class, **asdict(self.change)}


class ClassRemovesAddedTokens(Fault, code="class-removes-markers", grade=WARN, blame="engine"):
    """The tokenizer class drops some added tokens in decoding, even when told to keep special tokens."""

    hurts = "Callers who look for those tokens in decoded text do not find them."
    advice = (
        "Pass the option that the class's decode has for them, or decode with backend_tokenizer. "
        "The files need no change."
    )

    loaded_class: str
    count: int
    text: str

    def summary(self) -> str:
        tokens = counted(self.count, "added token")
        return f"decoded text lacks {tokens} in transformers, even with skip_special_tokens=False"

    def cause(self) -> str:
        return f"{self.place} is {self.loaded_class}, whose decode removes {quote(self.text)} and its like"

    def proposed_fix(self) -> Fix:
        return Fix(
            f"to keep them, pass the option that {self.loaded_class}.decode has for it, "
            "or decode with backend_tokenizer"
        )

    def values(self) -> dict[str, object]:
        return {"chosen": self.loaded_class, "text": self.text, "count": self.count}


def config_overrides(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try the other value of each key of tokenizer_config.json that overrides tokenizer.json."""
    folder = _folder_loaded_by_class(comparison.backend)
    if not folder:
        return
    for key in _OVERRIDING_KEYS:
        setting = folder.setting(hf.TOKENIZER_CONFIG, key)
        if isinstance(setting.stored, bool):
            fault = ConfigOverridesPipeline(
                place=setting.place,
                engine=comparison.engine,
                source=comparison.source,
                text=difference.text,
                stored=setting.stored,
            )
            yield Explanation(fault, is_guess=True)


def class_overrides(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try the class that runs tokenizer.json as it is. Then try giving the reference the steps that the class built."""
    backend = comparison.backend
    folder = _folder_loaded_by_class(backend)
    in_file = comparison.reference.description.get("pipeline")
    if not folder or not in_file or not folder.has(hf.TOKENIZER):
        return
    loaded = backend.description.get("pipeline", {})
    loaded_class = backend.description["tokenizer_class"]
    change = _first_change(in_file, loaded)
    text = None if isinstance(difference.actual, str) else difference.text
    config = folder.json(hf.TOKENIZER_CONFIG)
    if config.get(_CLASS.field) != hf.PLAIN_CLASS:
        from_config = ClassFromConfig(
            place=_CLASS,
            engine=comparison.engine,
            source=comparison.source,
            text=text,
            loaded_class=loaded_class,
            change=change,
            stored=config.get(_CLASS.field),
            role_edits=tuple(_default_role_edits(backend, config)),
        )
        yield Explanation(from_config)
    if loaded and reference_json(comparison):
        forced = ClassForced(
            engine=comparison.engine, source=comparison.source, text=text, loaded_class=loaded_class, change=change
        )
        edits = tuple(Place(hf.TOKENIZER, (stage,)).set_to(loaded[stage]) for stage in _STAGES)
        yield Explanation(forced, imitating_edits=edits)


def _default_role_edits(backend: Backend, config: hf.Json) -> Iterator[Edit]:
    """Name in tokenizer_config.json each special token that only the class's defaults supply."""
    vocabulary = backend.release.vocabulary
    for role, token_id in backend.description.get("roles", {}).items():
        if f"{role}_token" not in config and token_id in vocabulary.added_by_id:
            yield Place(hf.TOKENIZER_CONFIG, (f"{role}_token",)).set_to(vocabulary.tokens[token_id])


def cleaned_spaces(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try turning clean_up_tokenization_spaces off."""
    folder = _folder_loaded_by_class(comparison.backend)
    if folder and not difference.gained_spaces:
        yield Explanation(cleanup_fault(folder))


def undecoded_ids(backend: Backend) -> set[int]:
    """Return the ids that this engine never prints, even when it is told to keep special tokens."""
    return {*backend.description.get("never_decoded", []), *(token.id for token in _removed_added_tokens(backend))}


def removed_by_class(backend: Backend) -> Iterator[Fault]:
    """Report the added tokens that the engine's tokenizer class leaves out of decoded text."""
    if removed := _removed_added_tokens(backend):
        text = removed[0].text
        yield ClassRemovesAddedTokens(
            place=_CLASS,
            loaded_class=backend.description["tokenizer_class"],
            count=len(removed),
            text=text,
            examples=(Example(text=text, expected=text, actual=""),),
        )


@remembered
def _removed_added_tokens(backend: Backend) -> list[AddedToken]:
    """List the added tokens that the class knows, and decodes to nothing even when special tokens are kept."""
    if not _folder_loaded_by_class(backend):
        return []
    tokens = [token for token in backend.release.vocabulary.added_tokens.values() if token.text.strip()]
    pieces = backend.pieces([token.id for token in tokens])
    texts = backend.decode([(token.id,) for token in tokens])
    return [token for token, piece, text in zip(tokens, pieces, texts, strict=True) if piece == token.text and not text]


def _folder_loaded_by_class(backend: Backend) -> hf.Folder | None:
    """Return the engine's folder, if the engine loads it through a class of transformers."""
    has_class = "tokenizer_class" in backend.description
    return backend.format.folder if has_class and isinstance(backend.format, HfFolder) else None


def _first_change(in_file: hf.Json, loaded: hf.Json) -> PipelineChange:
    for stage in _STAGES:
        before = _step_settings(in_file, stage)
        after = _step_settings(loaded, stage)
        if before != after:
            old_types = dict.fromkeys(step["type"] for step in before)
            new_types = dict.fromkeys(step["type"] for step in after)
            changed = dict.fromkeys(step["type"] for step in after if step["type"] in old_types and step not in before)
            return PipelineChange(
                stage,
                removed=tuple(name for name in old_types if name not in new_types),
                added=tuple(name for name in new_types if name not in old_types),
                changed=tuple(changed),
            )
    options = tuple(key for key, value in in_file["model"].items() if loaded.get("model", {}).get(key) != value)
    return PipelineChange("model" if options else None, changed=options)


def _step_settings(tokenizer: hf.Json, stage: str) -> list[dict[str, Any]]:
    """List the settings of each step of a stage, without trim_offsets, which changes neither ids nor text."""
    steps = pipeline.steps(tokenizer, stage)
    return [{key: value for key, value in step.settings.items() if key != "trim_offsets"} for step in steps]
