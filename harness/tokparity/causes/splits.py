"""Causes for a GGUF and its source folder that split text differently before BPE. Either may be at fault."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from tokparity.backends.backend import Backend
from tokparity.causes import effects
from tokparity.causes.gguf import SPLIT_NAMES, suspect_header
from tokparity.causes.gguf_copy import PreMergesDifferently, PreSplitsDifferently
from tokparity.causes.tokenizer_json import reference_json
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.core.results import Edit, Place
from tokparity.core.text import kinds_of_character, quote
from tokparity.facts.model import Model
from tokparity.facts.roles import added_by
from tokparity.facts.texts import vocabulary_words
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.rebuild import rebuilt_tokenizer
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.search.comparison import Comparison, Difference, Explanation
from tokparity.search.prove import observe

_PRE_TOKENIZER = Place(hf.TOKENIZER, ("pre_tokenizer",))
_IGNORE_MERGES = Place(hf.TOKENIZER, ("model", "ignore_merges"))
_DIGITS = {"type": "Digits", "individual_digits": True}
_SPLITS_OF_CLASSES = ("gpt-2", "qwen2")  # the GGUF names of the pre-tokenizers that classes of transformers build
_TWO_DIGITS = re.compile("[0-9]{2}")


class PreTokenizerLost(Fault, code="pre-tokenizer-lost", grade=FAIL):
    """tokenizer.json has lost part of its pre-tokenizer: the vocabulary fits the GGUF's."""

    hurts = (
        "Users of tokenizer.json, a fine-tuning run included, see no error, "
        "but the model is given other ids than its base was trained on."
    )
    advice = (
        "Restore tokenizer.json from the model that this one was made from, and add any tokens of your own again. "
        "Leave the GGUF as it is."
    )

    source: str
    text: str
    word: str | None  # a token that only the GGUF's pre-tokenizer gives; without one, the evidence is in the digits

    def summary(self) -> str:
        return f"{self.source} looks damaged: it {self._symptom()}"

    def cause(self) -> str:
        evidence = self._evidence()
        if self.word:
            evidence += ", which the GGUF's pre-tokenizer does"
        return f"{self.place} {evidence}; save_pretrained can do this"

    def proposed_fix(self) -> Fix:
        return Fix(f"restore {self.place.file} from the model that this one was made from, and leave the GGUF as it is")

    def _symptom(self) -> str:
        return f"splits {kinds_of_character(self.text)} differently from the GGUF, which fits the vocabulary"

    def _evidence(self) -> str:
        if self.word:
            return f"never gives the token {quote(self.word)}"
        return "keeps digits together, though no token has two"


class PreTokenizerOfClass(PreTokenizerLost):
    """The whole of tokenizer.json is missing, so a class of transformers supplies the pre-tokenizer."""

    def summary(self) -> str:
        return f"tokenizer.json is missing, so {self.source} {self._symptom()}"

    def cause(self) -> str:
        evidence = self._evidence()
        return f"without {self.place.file}, {self.source} takes the pre-tokenizer of its class, which {evidence}"

    def values(self) -> dict[str, object]:
        return {"case": "missing"}


class SplitStepMissing(Fault, code="split-step-missing", grade=FAIL):
    """tokenizer.json has a pre-tokenizer step that no GGUF can express."""

    hurts = effects.WORSE_FROM_GGUF
    advice = (
        "Encode with tokenizer.json and send the engine ids. Remove the step only if the model was not trained with it."
    )

    engine: str
    source: str
    step: str

    def summary(self) -> str:
        return (
            f"prompts get different ids in {self.engine}: "
            f"it lacks the {self.step} step of the pre-tokenizer in {self.source}"
        )

    def cause(self) -> str:
        return f"{self.place} is a {self.step} step that no value of tokenizer.ggml.pre has"

    def proposed_fix(self) -> Fix:
        return Fix(
            f"give {self.engine} ids from {self.source}, or remove that step if the model was not trained with it"
        )

    def values(self) -> dict[str, object]:
        return {"step": self.step}


def lost_from_the_source(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Suspect the source folder and not the GGUF, if the vocabulary fits only the GGUF's pre-tokenizer.

    A vocabulary shows the pre-tokenizer that it was trained with: each word in it can be reached, and no token has two
    digits if digits were kept apart.
    """
    header = suspect_header(comparison, difference)
    if not header or header.kind != "gpt2" or not header.metadata.get(gguf.PRE):
        return
    has_json = bool(reference_json(comparison))
    tokenizer = reference_json(comparison) or _pipeline_of_class(comparison)
    if len(_splitting_steps(tokenizer)) != 1:  # a class of transformers builds exactly one
        return
    only_in_gguf, only_in_source = _words_reached(comparison.backend, comparison.reference, comparison.model)
    if only_in_source:
        return
    word = only_in_gguf[0] if only_in_gguf else None
    vocabulary = comparison.model.vocabulary
    if not word and any(_TWO_DIGITS.search(text) for text in vocabulary.ids if text not in vocabulary.added_tokens):
        return
    fault_class = PreTokenizerLost if has_json else PreTokenizerOfClass
    fault = fault_class(place=_PRE_TOKENIZER, source=comparison.source, text=difference.text, word=word)
    if not has_json:
        # With no tokenizer.json to edit, it is the GGUF that is made to imitate the other side.
        for name in _SPLITS_OF_CLASSES:
            edit = header.place(gguf.PRE).set_to(name)
            yield Explanation(fault, excuse=partial(_agrees_after, comparison.backend, edit, needs_a_digit=not word))
    elif word:
        try:
            rebuilt = rebuilt_tokenizer(header)
        except UnavailableError:
            return
        edits = (
            _PRE_TOKENIZER.set_to(rebuilt["pre_tokenizer"]),
            _IGNORE_MERGES.set_to(rebuilt["model"]["ignore_merges"]),
        )
        yield Explanation(fault, imitating_edits=edits, is_guess=True)
    else:
        steps = [_DIGITS, *(step.settings for step in pipeline.steps(tokenizer, "pre_tokenizer"))]
        edit = _PRE_TOKENIZER.set_to({"type": "Sequence", "pretokenizers": steps})
        yield Explanation(fault, imitating_edits=(edit,), is_guess=True)


def wrong_name(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try each other value of tokenizer.ggml.pre."""
    header = suspect_header(comparison, difference)
    if not header or header.kind != "gpt2":
        return
    tokenizer = reference_json(comparison)
    ignores_merges = bool(tokenizer.get("model", {}).get("ignore_merges"))
    make_fault: Callable[..., Fault] = PreSplitsDifferently
    if tokenizer:
        switched = (comparison.reference, [_IGNORE_MERGES.set_to(not ignores_merges)])
        if observe(lambda copy: copy.encode([difference.text])[0] == difference.actual, switched):
            make_fault = partial(PreMergesDifferently, source_ignores_merges=ignores_merges)
    place = header.place(gguf.PRE)
    stored = header.metadata.get(gguf.PRE)
    for name in SPLIT_NAMES:
        if name != stored:
            fault = make_fault(
                place=place,
                stored=stored,
                expected=name,
                engine=comparison.engine,
                source=comparison.source,
                text=difference.text,
                bos_edit=_edit_that_keeps_bos(comparison.backend, header, place.set_to(name)),
            )
            yield Explanation(fault, is_guess=True)


def step_without_a_name(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try the reference without each step of its pre-tokenizer. A GGUF has only a name, and cannot list steps."""
    steps = _splitting_steps(reference_json(comparison))
    if not suspect_header(comparison, difference) or len(steps) < 2:
        return
    for step in steps:
        if step.type != "ByteLevel":
            fault = SplitStepMissing(
                place=step.place, engine=comparison.engine, source=comparison.source, step=step.type
            )
            removal = step.place.set_to({"type": "Sequence", "pretokenizers": []})
            yield Explanation(fault, imitating_edits=(removal,), is_guess=True)


def _pipeline_of_class(comparison: Comparison) -> hf.Json:
    """Return the steps that a class of transformers gives a vocabulary that comes without tokenizer.json."""
    return {} if comparison.model.release.source.file else comparison.reference.description.get("pipeline", {})


def _agrees_after(backend: Backend, edit: Edit, difference: Difference, *, needs_a_digit: bool) -> bool:
    """Tell whether the engine gives the reference's ids for this text once its GGUF is edited."""
    if needs_a_digit and not any(map(str.isnumeric, difference.text)):
        return False
    return observe(lambda copy: copy.encode([difference.text]), (backend, [edit])) == [difference.expected]


def _splitting_steps(tokenizer: hf.Json) -> list[pipeline.Step]:
    """List the steps of the pre-tokenizer, except a ByteLevel step that only maps bytes."""
    return [step for step in pipeline.steps(tokenizer, "pre_tokenizer") if step.settings.get("use_regex", True)]


def _edit_that_keeps_bos(backend: Backend, header: gguf.GgufHeader, renaming: Edit) -> Edit | None:
    """Pin add_bos_token if it is absent and the new name would change it, since the name then gives its default."""
    key = gguf.add_key("bos")
    if key not in header.metadata and observe(lambda copy: added_by(copy) != added_by(backend), (backend, [renaming])):
        return header.place(key).set_to(bool(added_by(backend).bos))
    return None


@remembered
def _words_reached(backend: Backend, reference: Backend, model: Model) -> tuple[list[str], list[str]]:
    """List the words that only the engine encodes as their own token, and those that only the reference does."""
    words = vocabulary_words(model)
    ids = list(words)
    texts = list(words.values())
    only_in_engine = []
    only_in_reference = []
    for index, (actual, expected) in backend.mismatches(texts, reference, texts).items():
        if actual == (ids[index],):
            only_in_engine.append(texts[index])
        if expected == (ids[index],):
            only_in_reference.append(texts[index])
    return only_in_engine, only_in_reference
