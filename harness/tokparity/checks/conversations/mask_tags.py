"""Whether a template that is used for training marks its replies, and the command that writes one that does."""

import os
from collections.abc import Iterator
from pathlib import Path

from tokparity.core.faults import NOTE, Fault, Fix
from tokparity.core.storage import local_path
from tokparity.core.text import public_url, shell_word
from tokparity.facts.chat import conversation, parsed
from tokparity.facts.model import Model

_TEMPLATE_FILE = "training.jinja"


class MaskAbsent(Fault, code="mask-absent", grade=NOTE):
    """The chat template marks no replies for training."""

    hurts = (
        "Only whoever trains with assistant_only_loss: transformers gives an empty mask, "
        "and TRL refuses the template unless it has a tagged copy of that very one."
    )
    advice = "Train with the copy of the template that `tokparity training-template` writes."

    command: str | None  # None for a tokenizer in memory

    def summary(self) -> str:
        return "to train on the replies alone, use the copy of the template that `tokparity training-template` writes"

    def cause(self) -> str:
        return f"{self.place} has no {{% generation %}} tags, which only assistant_only_loss needs"

    def proposed_fix(self) -> Fix:
        if self.command:
            return Fix(f"to train that way, run {self.command}")
        return Fix("to train that way, save the tokenizer, and give its folder to tokparity training-template")


def absent_tags(model: Model) -> Iterator[Fault]:
    template = conversation(model).template
    if not parsed(model, template)["has_mask"]:
        yield MaskAbsent(place=template.place, command=tagging_command(model))


def tagging_command(model: Model) -> str | None:
    """Return the command that writes this model's training template, unless the model is only in memory."""
    if model.plan.is_in_memory:
        return None
    entry, manifest = model.entry, model.plan.manifest
    if manifest.path:
        words = [entry.name, "--models", str(manifest.path)]
    else:
        words = [entry.hf or public_url(model.row.gguf or "")]
        if entry.revision:
            words += ["--revision", entry.revision]
    out = _TEMPLATE_FILE
    folder = local_path(entry.hf, manifest.folder).resolve() if entry.hf else None
    if folder and Path.cwd().is_relative_to(folder):  # the command writes nothing into a model's folder
        out = os.path.relpath(folder.parent / _TEMPLATE_FILE)
    return " ".join(["tokparity training-template", *map(shell_word, [*words, "--out", out])])
