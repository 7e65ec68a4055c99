"""A GGUF and its source that split text differently before BPE, and which of the two is at fault."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from tokparity.backends.backend import Backend
from tokparity.causes import effects
from tokparity.causes.gguf import SPLIT_NAMES, suspect_header
from tokparity.causes.gguf_copy import PreMergesDifferently, PreSplitsDifferently
from tokparity.causes.tokenizer_json import reference_json
from tokparity.codes import Code
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL
from tokparity.core.memo import remembered
from tokparity.core.results import Edit, Place
from tokparity.core.text import kinds_of_character
from tokparity.facts.model import Model
from tokparity.facts.roles import added_by
from tokparity.facts.texts import vocabulary_words
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.rebuild import rebuilt_tokenizer
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.search.comparison import Comparison, Difference, Explanation
from tokparity.search.prove import observe

_STAGE = Place(hf.TOKENIZER, ("pre_tokenizer",))
_WHOLE_WORDS = Place(hf.TOKENIZER, ("model", "ignore_merges"))
_DIGITS = {"type": "Digits", "individual_digits": True}
_SPLITS_OF_CLASSES = ("gpt-2", "qwen2")
_TWO_DIGITS = re.compile("[0-9]{2}")

SOURCE_DAMAGED = Code(
    "pre-tokenizer-lost",
    FAIL,
    "model",
    "tokenizer.json has lost part of its pre-tokenizer: the vocabulary fits the GGUF's.",
).says(
    summary="{source} looks damaged: it splits {what} differently from the GGUF, which fits the vocabulary",
    cause="{place} <% if word %>never gives the token {word|quoted}, which the GGUF's pre-tokenizer does"
    "<% else %>keeps digits together, though no token has two<% endif %>; save_pretrained can do this",
    fix="restore {place.file} from the model that this one was made from, and leave the GGUF as it is",
    hurts="Users of tokenizer.json, a fine-tuning run included, see no error, "
    "but the model is given other ids than its base was trained on.",
    advice="Restore tokenizer.json from the model that this one was made from, and add any tokens of your own again. "
    "Leave the GGUF as it is.",
)
SOURCE_MISSING = SOURCE_DAMAGED.says(
    case="missing",
    summary="tokenizer.json is missing, so {source} splits {what} differently from the GGUF, which fits the vocabulary",
    cause="without {place.file}, {source} takes the pre-tokenizer of its class, which "
    "<% if word %>never gives the token {word|quoted}"
    "<% else %>keeps digits together, though no token has two<% endif %>",
)
STEP_MISSING = Code(
    "split-step-missing", FAIL, "conversion", "tokenizer.json has a pre-tokenizer step that no GGUF can express."
).says(
    summary="prompts get other ids in {engine}: it lacks the {step} step of the pre-tokenizer in {source}",
    cause="{place} is a {step} step that no value of tokenizer.ggml.pre has",
    fix="give {engine} ids from {source}, or remove that step if the model was not trained with it",
    values="step",
    hurts=effects.WORSE_FROM_GGUF,
    advice="Encode with tokenizer.json and send the engine ids. "
    "Remove the step only if the model was not trained with it.",
)


def lost_from_the_source(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """A vocabulary was trained with one split, and bears its marks."""
    header, written = suspect_header(comparison, difference), reference_json(comparison)
    tokenizer = written or _guessed_steps(comparison)
    if not header or header.kind != "gpt2" or not tokenizer or not header.metadata.get(gguf.PRE):
        return
    if len(_splitting_steps(tokenizer)) != 1:  # a class of transformers writes one
        return
    only_in_gguf, only_in_source = _words_reached(comparison.backend, comparison.reference, comparison.model)
    if only_in_source:
        return
    word, vocabulary = next(iter(only_in_gguf), None), comparison.model.vocabulary
    if not word and any(_TWO_DIGITS.search(text) for text in vocabulary.ids if text not in vocabulary.added_tokens):
        return
    code = SOURCE_DAMAGED if written else SOURCE_MISSING
    finding = comparison.finding(code, _STAGE, what=kinds_of_character(difference.text), word=word)
    if not written:
        for edit in map(header.place(gguf.PRE).set_to, _SPLITS_OF_CLASSES):
            yield Explanation(finding, excuse=partial(_agrees_under, comparison.backend, edit, not word))
    elif word:
        with suppress(UnavailableError):
            rebuilt = rebuilt_tokenizer(header)
            edits = _STAGE.set_to(rebuilt[_STAGE.field]), _WHOLE_WORDS.set_to(rebuilt["model"]["ignore_merges"])
            yield Explanation(finding, imitating_edits=edits, is_guess=True)
    else:
        steps = [_DIGITS, *(step.settings for step in pipeline.steps(tokenizer, _STAGE.field))]
        edit = _STAGE.set_to({"type": "Sequence", "pretokenizers": steps})
        yield Explanation(finding, imitating_edits=(edit,), is_guess=True)


def wrong_name(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if not (header := suspect_header(comparison, difference)) or header.kind != "gpt2":
        return
    backend, text = comparison.backend, difference.text
    whole = bool(reference_json(comparison).get("model", {}).get("ignore_merges"))
    switched = (comparison.reference, [_WHOLE_WORDS.set_to(not whole)])
    by_merges = reference_json(comparison) and observe(
        lambda copy: copy.encode([text])[0] == difference.actual, switched
    )
    misnamed = partial(PreMergesDifferently, source_ignores_merges=whole) if by_merges else PreSplitsDifferently
    place, stored = header.place(gguf.PRE), header.metadata.get(gguf.PRE)
    for name in (name for name in SPLIT_NAMES if name != stored):
        fault = misnamed(
            place=place,
            stored=stored,
            expected=name,
            engine=backend.kind.title,
            source=comparison.reference.label,
            text=text,
            bos_edit=_bos_kept(backend, header, (place.set_to(name),)),
        )
        yield Explanation(fault, is_guess=True)


def step_without_a_name(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """A GGUF names its split, and cannot spell one out."""
    steps = _splitting_steps(reference_json(comparison)) if suspect_header(comparison, difference) else []
    for step in (step for step in steps if steps[1:] and step.type != "ByteLevel"):
        finding = comparison.finding(STEP_MISSING, step.place, step=step.type)
        nothing = step.place.set_to({"type": "Sequence", "pretokenizers": []})
        yield Explanation(finding, imitating_edits=(nothing,), is_guess=True)


def _guessed_steps(comparison: Comparison) -> hf.Json:
    """Those that a class of transformers gives a vocabulary that comes without tokenizer.json."""
    return {} if comparison.model.release.source.file else comparison.reference.description.get("pipeline", {})


def _agrees_under(backend: Backend, edit: Edit, needs_a_digit: bool, item: Difference) -> bool:
    """With no tokenizer.json to edit, it is the GGUF that is made to imitate the other side."""
    if needs_a_digit and not any(map(str.isnumeric, item.text)):
        return False
    return observe(lambda copy: copy.encode([item.text]), (backend, [edit])) == [item.expected]


def _splitting_steps(tokenizer: hf.Json) -> list[pipeline.Step]:
    return [step for step in pipeline.steps(tokenizer, _STAGE.field) if step.settings.get("use_regex", True)]


def _bos_kept(backend: Backend, header: gguf.GgufHeader, edits: tuple[Edit, ...]) -> Edit | None:
    """Where the GGUF does not say whether BOS is added, the name of its split does."""
    key = gguf.add_key("bos")
    if key not in header.metadata and observe(lambda copy: added_by(copy) != added_by(backend), (backend, edits)):
        return header.place(key).set_to(bool(added_by(backend).bos))
    return None


@remembered
def _words_reached(backend: Backend, reference: Backend, model: Model) -> tuple[list[str], list[str]]:
    """The tokens that only the engine makes of their own text, and those that only the reference does."""
    words = vocabulary_words(model)
    ids, texts = list(words), list(words.values())
    pairs = backend.mismatches(texts, reference, texts).items()
    ours, theirs = ([texts[at] for at, pair in pairs if pair[side] == (ids[at],)] for side in (0, 1))
    return ours, theirs
