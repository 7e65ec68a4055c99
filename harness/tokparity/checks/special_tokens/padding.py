"""Padding against the turn's end."""

from collections.abc import Iterator

from tokparity.codes import FAIL, Code, Finding
from tokparity.errors import InapplicableError
from tokparity.facts.model import Model
from tokparity.facts.stops import terminator

PAD_MASKS_END = Code("pad-masks-turn-end", FAIL, "model", values="token").says(
    summary="collators mask the pad token, so training would never teach the model to stop",
    cause="{place} is {token}, which also ends a reply",
    fix="set pad_token to {spare|literal} in tokenizer_config.json",
)
NO_SPARE_PAD = PAD_MASKS_END.says(fix="add a pad token of its own, and name it as pad_token")


def padding_masks_the_end(model: Model) -> Iterator[Finding]:
    if "training" not in model.uses:
        raise InapplicableError("the model is not used for training")
    end, pad, template = terminator(model), model.release.roles.get("pad"), model.release.template
    if pad and pad.id == end:
        spare = [
            marker.text
            for marker in model.vocabulary.markers.values()
            if marker.special
            and marker.id not in (end, model.release.role_id("bos"))
            and not (template and marker.text in template.source)
        ]
        choice = next((text for text in spare if "pad" in text.lower()), spare[-1] if spare else None)
        yield (PAD_MASKS_END if choice else NO_SPARE_PAD).at(pad.place, token=model.vocabulary.token(end), spare=choice)
