"""Settings that a training script leaves in a tokenizer's files, and that change text in some engines."""

from collections.abc import Iterator
from typing import ClassVar

from tokparity.causes import effects
from tokparity.core.faults import WARN, Fault, Fix
from tokparity.core.results import Place
from tokparity.core.text import as_stored
from tokparity.release.hf import folder as hf


class _TrainingSetting(Fault):
    effect: ClassVar[str]

    stored: object

    def summary(self) -> str:
        return f"{self.effect} in engines that load {self.place.file} directly"

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, None)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


class TruncationSaved(_TrainingSetting, code="truncation-saved", grade=WARN):
    """tokenizer.json was saved with truncation on."""

    hurts = "Users of engines that load tokenizer.json directly lose part of a long prompt, with no error."
    advice = "Set truncation to null in tokenizer.json, unless its users rely on that limit. " + effects.FIX_FOLDER
    effect = "long prompts are cut short"


class PaddingSaved(_TrainingSetting, code="padding-saved", grade=WARN):
    """tokenizer.json was saved with padding on."""

    hurts = "Users of engines that load tokenizer.json directly get pad tokens in their prompts, with no error."
    advice = "Set padding to null in tokenizer.json, unless its users rely on it. " + effects.FIX_FOLDER
    effect = "prompts are padded"


class DropoutSaved(_TrainingSetting, code="dropout-saved", grade=WARN):
    """tokenizer.json was saved with BPE dropout on, which skips merges at random."""

    hurts = "Users of engines that load tokenizer.json directly get other ids for the same prompt each time."
    advice = "Set model.dropout to null in tokenizer.json. " + effects.FIX_FOLDER
    effect = "prompts get other ids at random"


class DecodingRemovesSpaces(Fault, code="decoding-removes-spaces", grade=WARN):
    """Decoding drops spaces before punctuation."""

    hurts = "Users see altered replies where spacing matters, as in code."
    advice = (
        "Set clean_up_tokenization_spaces to false in tokenizer_config.json, "
        "or tokenizer.ggml.clean_spaces in a GGUF. `tokparity fix` does that in a copy."
    )

    stored: object

    def summary(self) -> str:
        return 'decoding in transformers turns "a != b" into "a!= b" (for BPE, only before version 5)'

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}, which drops spaces before punctuation"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, False)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


def training_settings(folder: hf.Folder) -> Iterator[Fault]:
    """Find the truncation, padding and dropout that were saved in tokenizer.json."""
    tokenizer = folder.json(hf.TOKENIZER)
    if truncation := tokenizer.get("truncation"):
        yield TruncationSaved(place=Place(hf.TOKENIZER, ("truncation",)), stored=truncation)
    if padding := tokenizer.get("padding"):
        yield PaddingSaved(place=Place(hf.TOKENIZER, ("padding",)), stored=padding)
    if dropout := tokenizer.get("model", {}).get("dropout"):
        yield DropoutSaved(place=Place(hf.TOKENIZER, ("model", "dropout")), stored=dropout)


def cleanup_fault(folder: hf.Folder) -> Fault:
    """Blame clean_up_tokenization_spaces, whatever it is set to."""
    flag = folder.setting(hf.TOKENIZER_CONFIG, hf.CLEANUP)
    return DecodingRemovesSpaces(place=flag.place, stored=flag.stored)
