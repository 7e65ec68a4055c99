"""Padding against the turn's end."""

from collections.abc import Iterator

from tokparity.checks.special_tokens.roles import EVERYWHERE, given_everywhere
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import WARN, Fault
from tokparity.facts.model import Model
from tokparity.facts.roles import right_id
from tokparity.facts.stops import terminator

PAD_MASKS_END = Code("pad-masks-turn-end", WARN, "model", values="token").says(
    summary="the end-of-turn token is the pad token, so a collator that masks labels by the pad id, as transformers' "
    "DataCollatorForLanguageModeling does, never teaches the model to stop. TRL's own collators are not harmed",
    cause="{place} is {token}, which also ends a reply",
    fix=EVERYWHERE,
    hurts="Users of a fine-tune whose collator masks labels by the pad id: its replies run on.",
    advice="Name another token as pad_token before you train: an unused special token, "
    "or a new one with its own embedding row.",
)
NO_SPARE_PAD = PAD_MASKS_END.says(fix="add a pad token of its own, and name it as pad_token")


def padding_masks_the_end(model: Model) -> Iterator[Fault]:
    if "training" not in model.uses:
        raise InapplicableError("it matters only in training: list `training` under `use:` to check it")
    end, pad = terminator(model), model.release.roles.get("pad")
    if pad and pad.id == end:
        token = model.vocabulary.token(end)
        if right_id(model, "pad") == end:
            yield NO_SPARE_PAD.at(pad.place, token=token)
        else:
            yield given_everywhere(model, "pad", PAD_MASKS_END, pad.place, token=token)
