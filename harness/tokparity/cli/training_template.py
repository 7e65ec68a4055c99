"""`tokparity training-template`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from tokparity.checks.files import require_readable
from tokparity.cli.selection import one_model
from tokparity.cli.waiting import waiting_for
from tokparity.core.errors import TokparityError
from tokparity.core.storage import write_atomically
from tokparity.core.text import as_literal, counted, listing, quote, visible
from tokparity.editing.mask_proof import Counterexample, MaskProof
from tokparity.editing.reply_bounds import ReplyBounds, reply_bounds
from tokparity.editing.training_template import require_new_file, templates_in_use, training_template
from tokparity.facts.chat import parsed
from tokparity.facts.model import Model

_LONGEST_QUOTATION = 500  # characters


def run_training_template(*, out: Path, **options: Any) -> int:
    with one_model(**options) as model:
        require_new_file(out, model)
        require_readable(model.release)
        if not model.release.template:
            raise TokparityError(f"{model.name} has no chat template. Name a model that has the one to train with.")
        with waiting_for(f"{model.name}: marking the replies, and trying the result on conversations"):
            bounds = reply_bounds(model)
            template = training_template(model, bounds)
            proof = MaskProof(model, template, bounds)
            counterexample = proof.counterexample()
        if counterexample:
            lines = list(_refusal(counterexample))
        else:
            write_atomically(out, template.source)
            lines = [*_summary(model, bounds, len(proof.tried), out), "", *_instructions(out)]
    for line in lines:
        click.echo(visible(line))
    return 1 if counterexample else 0


def _refusal(found: Counterexample) -> Iterator[str]:
    yield f"nothing was written, because {found.problem}"
    yield f"  chat    {as_literal(found.chat)}"
    yield f"  prompt  {_quoted_end(found.prompt)}"
    yield f"  masked  {', '.join(map(_quoted_end, found.masked)) or 'nothing'}"
    yield "Put {% generation %} around each reply and its stop token by hand, in a copy of the model."
    yield "`tokparity check COPY --use training` then checks the mask."


def _quoted_end(text: str) -> str:
    """A long prompt begins with the template's own instructions, so its end is what matters."""
    end = quote(text[-_LONGEST_QUOTATION:], limit=_LONGEST_QUOTATION)
    return f"… {end}" if len(text) > _LONGEST_QUOTATION else end


def _summary(model: Model, bounds: ReplyBounds, tried: int, out: Path) -> Iterator[str]:
    yield f"Wrote {out}"
    openers, closers = (" or ".join(map(quote, texts)) for texts in (bounds.openers, bounds.closers))
    yield f"The mask runs from after {openers} through the next {closers}."
    yield (
        f"On {counted(tried, 'conversation')}, the text is the same as before, "
        "and the mask holds every reply with its calls and stop token, and no other message."
    )
    yield f"It raises an error if a message contains {listing(map(quote, bounds.reserved), limit=8)}."
    used = templates_in_use(model)
    if len(used) > 1:
        yield "It holds both the default and the tool_use template, and chooses between them as transformers does."
    if others := {template.name for template in model.release.templates} - {template.name for template in used}:
        yield f"These named templates are not in it: {listing(sorted(others))}."
    if any(parsed(model, template)["has_mask"] for template in used):
        yield "The model's template has {% generation %} tags of its own, which these replace."


def _instructions(out: Path) -> Iterator[str]:
    yield "Use it for training only, since some engines cannot parse the tags. With TRL:"
    yield "  original = tokenizer.chat_template"
    yield f'  tokenizer.chat_template = Path({as_literal(str(out))}).read_text(encoding="utf-8")'
    yield "  trainer = SFTTrainer(model, SFTConfig(assistant_only_loss=True), processing_class=tokenizer, ...)"
    yield "  trainer.train()"
    yield "  trainer.processing_class.chat_template = original  # before you save or publish the model"
