"""Causes in tokenizer.json: steps and settings that not every engine follows."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from tokparity.backends.backend import Backend
from tokparity.backends.kinds import huggingface_js
from tokparity.backends.staging import StagedRebuiltGguf
from tokparity.causes import effects
from tokparity.causes.saved_settings import training_settings
from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.core.results import Place
from tokparity.core.text import as_stored
from tokparity.facts.tolerance import tolerance
from tokparity.release.formats import FolderFormat, SentencePieceModel, TokenizerJson
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.search.comparison import Comparison, Difference, Explanation


class NormalizerStepMissing(Fault, code="normalizer-step-missing", grade=FAIL):
    """An engine lacks a step of the normalizer."""

    hurts = "Users of that engine whose text the normalizer would change: the model is given other ids, with no error."
    advice = "Normalize the text in the same way before you give it to that engine. Leave tokenizer.json as it is."

    engine: str
    step: str

    def summary(self) -> str:
        return f"prompts get different ids in {self.engine}: it does not apply the {self.step} normalizer"

    def cause(self) -> str:
        return f"{self.place} is {self.step}, a step that {self.engine} lacks"

    def proposed_fix(self) -> Fix:
        return Fix(f"apply {self.step} to text before {self.engine} is given it")

    def values(self) -> dict[str, object]:
        return {"step": self.step, "engine": self.engine}


class NormalizerStepIgnored(NormalizerStepMissing, blame="engine"):
    """The engine reads tokenizer.json itself, so no conversion can have lost the step."""


class ModelOptionDiffers(Fault, code="model-option-differs", grade=FAIL):
    """An engine ignores `byte_fallback`, `fuse_unk` or `ignore_merges`."""

    hurts = effects.WORSE_IN_SOME
    advice = (
        "Change the option in tokenizer.json only if the model was trained the other way. "
        "Otherwise encode with tokenizer.json, and send that engine ids."
    )

    engine: str
    stored: bool

    def summary(self) -> str:
        return (
            f"prompts get different ids in {self.engine}: "
            f"it behaves as if {self.place.key[-1]} were {as_stored(not self.stored)} in {self.place.file}"
        )

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}"

    def proposed_fix(self) -> Fix:
        fix = Fix.setting(self.place, not self.stored)
        return Fix(f"{fix.text}, if the model was trained that way", fix.edits, risk=effects.EITHER_FILE)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


class TrailingWhitespaceKept(Fault, code="trailing-whitespace-kept", grade=FAIL):
    """tokenizer.json keeps final whitespace that SentencePiece drops."""

    hurts = effects.WORSE_ON_SUCH_TEXT
    advice = (
        "Trim the end of the text before you encode it. If the model was trained with SentencePiece, "
        "you can instead put a Strip step first in the normalizer of tokenizer.json."
    )

    engine: str

    def summary(self) -> str:
        return f"{self.engine} drops the whitespace at the end of a text, and {self.place} makes a token of it"

    def cause(self) -> str:
        return f"{self.place}: the normalizer collapses whitespace, and neither it nor the pre_tokenizer trims the end"

    def proposed_fix(self) -> Fix:
        return Fix(f"put a Strip step with strip_right: true before the other normalizers of {self.place}")


class SpaceAfterSpecialToken(Fault, code="prefix-space-after-marker", grade=FAIL, blame="engine"):
    """Prompts get other ids in the engine: it adds a space after each special token."""

    hurts = effects.WORSE_ANSWERS
    advice = "Encode chats with tokenizer.json and send that engine ids, or train the model with the space."

    engine: str

    def summary(self) -> str:
        return f"prompts get different ids in {self.engine}: it adds a space after each special token"

    def cause(self) -> str:
        return f'{self.place} is "first", and other engines treat the text after a special token as a new start'

    def proposed_fix(self) -> Fix:
        return Fix(f"give {self.engine} ids rather than text, or train with the space")


class PrefixSpaceDoubled(Fault, code="prefix-space-doubled", grade=FAIL, blame="engine"):
    """Engines disagree on whether text that starts with a space gets the prefix space too."""

    hurts = effects.WORSE_ON_SUCH_TEXT
    advice = (
        "If the model was trained with SentencePiece, ship a tokenizer.json that has the Prepend and Replace "
        "normalizers in place of Metaspace. Otherwise keep leading spaces out of prompts."
    )

    engine: str

    def summary(self) -> str:
        return f"text that starts with a space gets different ids in {self.engine}: it adds a second space"

    def cause(self) -> str:
        return f"{self.place} is Metaspace, which adds no space before a space, while SentencePiece and llama.cpp do"

    def proposed_fix(self) -> Fix:
        return Fix(
            "replace Metaspace with the Prepend and Replace normalizers, if the model was trained with SentencePiece"
        )


class PrefixSpaceNotDoubled(PrefixSpaceDoubled):
    """The sides are the other way round: the reference is SentencePiece, and the engine has the Metaspace step."""

    def summary(self) -> str:
        return (
            f"text that starts with a space gets different ids in {self.engine}: only SentencePiece adds a second space"
        )

    def cause(self) -> str:
        return f"{self.engine} runs {self.place} with a Metaspace step, which adds no space before a space"

    def proposed_fix(self) -> Fix:
        return Fix(
            f"ship a tokenizer.json with the Prepend and Replace normalizers, and tokenizer_class {hf.PLAIN_CLASS}"
        )

    def values(self) -> dict[str, object]:
        return {"case": "sentencepiece", "engine": self.engine}


class PrefixSpaceMissing(Fault, code="prefix-space-missing", grade=FAIL, blame="engine"):
    """The engine ignores `add_prefix_space` in tokenizer.json."""

    hurts = effects.WORSE_ANSWERS
    advice = "Put a space before the text that you give that engine. Leave tokenizer.json as it is."

    engine: str
    source: str

    def summary(self) -> str:
        return f"prompts get different ids in {self.engine}: it adds no space before the text, and {self.source} does"

    def cause(self) -> str:
        return f"{self.place} is true, which {self.engine} does not follow"

    def proposed_fix(self) -> Fix:
        return Fix(f"put a space before the text that {self.engine} is given")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine}


class DigitsOnlyAscii(Fault, code="digits-only-ascii", grade=FAIL, blame="engine"):
    """The engine's Digits step knows only 0 to 9."""

    hurts = effects.WORSE_ON_SUCH_TEXT
    advice = "For such text, encode with another library and send the ids. The files need no change."

    engine: str
    source: str

    def summary(self) -> str:
        return (
            f"prompts get different ids in {self.engine}: "
            "it splits text differently at digits outside ASCII, such as ½ or ٣"
        )

    def cause(self) -> str:
        return f"{self.place} is a Digits step, and {self.engine}'s knows only 0 to 9"

    def proposed_fix(self) -> Fix:
        return Fix(f"for such text, give {self.engine} ids from {self.source}, and report it to that project")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine}


def reads_json(backend: Backend) -> bool:
    """Tell whether the engine builds its tokenizer from the folder's JSON files."""
    files = backend.format
    return isinstance(files, FolderFormat) and not isinstance(files, SentencePieceModel) and not files.stands_alone


def release_json(comparison: Comparison) -> hf.Json:
    """Return the release's unedited tokenizer.json, whichever side reads it. It is empty if there is none."""
    files = comparison.model.release.format_of(TokenizerJson)
    return files.content if files else {}


def reference_json(comparison: Comparison) -> hf.Json:
    """Return the tokenizer.json that is the reference, which can be edited to imitate an engine.

    The result is empty if the reference is another kind of file.
    """
    files = comparison.reference.format
    return files.content if isinstance(files, TokenizerJson) else {}


def reference_steps(comparison: Comparison) -> hf.Json:
    """Return the reference's tokenizer.json for reading only, since it may be one that was rebuilt from a GGUF."""
    is_rebuilt = isinstance(comparison.reference.staging, StagedRebuiltGguf)
    return _staged_json(comparison.reference) if is_rebuilt else reference_json(comparison)


@remembered
def _staged_json(backend: Backend) -> hf.Json:
    return dict(json.loads(backend.path.read_bytes()))


def edited_everywhere(comparison: Comparison, fault: Fault) -> Explanation:
    """Make the explanation for a fault whose fix edits tokenizer.json. It is tried on each side that reads the file."""
    return Explanation(fault, edit="both" if reads_json(comparison.backend) else "reference")


def saved_settings(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try the engine without the truncation, padding or dropout that was saved in tokenizer.json."""
    files = comparison.backend.format
    if isinstance(files, FolderFormat) and reads_json(comparison.backend):
        for fault in training_settings(files.folder):
            yield Explanation(replace(fault, grade=FAIL))


def missing_normalizer_step(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try the reference without each step of its normalizer."""
    fault_class = NormalizerStepIgnored if reads_json(comparison.backend) else NormalizerStepMissing
    for step in pipeline.steps(reference_json(comparison), "normalizer"):
        fault = fault_class(place=step.place, engine=comparison.engine, step=step.type)
        removal = step.place.set_to({"type": "Sequence", "normalizers": []})
        yield Explanation(fault, imitating_edits=(removal,), is_guess=True)


def model_options(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try the other value of each option of a BPE model, against an engine whose own format has no such options."""
    tokenizer = reference_json(comparison)
    backend = comparison.backend
    if tokenizer and pipeline.model_type(tokenizer) == "BPE" and backend.defines_format and not reads_json(backend):
        for option in ("byte_fallback", "fuse_unk", "ignore_merges"):
            place = Place(hf.TOKENIZER, ("model", option))
            stored = bool(tokenizer["model"].get(option))
            fault = ModelOptionDiffers(place=place, engine=comparison.engine, stored=stored)
            yield Explanation(fault, edit="reference", is_guess=True)


def trailing_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try trimming the end of the reference's text.

    SentencePiece trims the text when it collapses whitespace, and some conversions to tokenizer.json only collapse it.
    """
    is_converted = not isinstance(comparison.reference.format, SentencePieceModel)
    if is_converted and tolerance(comparison.model).collapses_whitespace:
        added_token = comparison.model.vocabulary.added_token_pattern.pattern
        ending = re.compile(rf"[\s▁\u200b-\u200f\ufeff\ufffd]+(?={added_token}|\Z)")
        fault = TrailingWhitespaceKept(place=Place(comparison.source), engine=comparison.engine)
        yield Explanation(fault, imitation=lambda text: ending.sub("", text))


def prefix_space(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try each way in which engines disagree on the space before a text.

    Metaspace may add it only at the very start, and never adds it before a space. Other engines always add it.
    """
    engine = comparison.engine
    added_token = comparison.model.vocabulary.added_token_pattern.pattern

    def with_second_space(text: str) -> str:
        return re.sub(f"(^|{added_token})(?=[ ▁])", r"\1 ", text)

    has_metaspace = pipeline.has_step(comparison.backend.description.get("pipeline", {}), "pre_tokenizer", "Metaspace")
    if has_metaspace and isinstance(comparison.reference.format, SentencePieceModel):
        not_doubled = PrefixSpaceNotDoubled(place=Place(comparison.source), engine=engine)
        yield Explanation(not_doubled, rewrite=lambda text: text.lstrip(" ▁"))
    for step in pipeline.steps(reference_json(comparison), "pre_tokenizer"):
        if step.type == "Metaspace":
            if step.settings.get("prepend_scheme") == "first":
                place = step.place.child("prepend_scheme")
                after_token = SpaceAfterSpecialToken(place=place, engine=engine)
                yield Explanation(after_token, imitating_edits=(place.set_to("always"),))
            yield Explanation(PrefixSpaceDoubled(place=step.place, engine=engine), imitation=with_second_space)
        elif step.type == "ByteLevel" and step.settings.get("add_prefix_space"):
            place = step.place.child("add_prefix_space")
            missing = PrefixSpaceMissing(place=place, engine=engine, source=comparison.source)
            yield Explanation(missing, imitating_edits=(place.set_to(False),))


def ascii_digits(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try giving the reference a Digits step like that of @huggingface/tokenizers, which knows only 0 to 9."""
    if comparison.backend.kind is not huggingface_js.KIND:
        return
    for step in pipeline.steps(reference_json(comparison), "pre_tokenizer"):
        if step.type == "Digits":
            pattern = {"Regex": "[0-9]" if step.settings.get("individual_digits") else "[0-9]+"}
            split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
            fault = DigitsOnlyAscii(place=step.place, engine=comparison.engine, source=comparison.source)
            yield Explanation(fault, imitating_edits=(step.place.set_to(split),))
