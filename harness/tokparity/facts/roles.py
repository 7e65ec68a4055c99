"""The token that each role should have, decided once for the release, so that no two fixes pull apart."""

import re

from tokparity.core.memo import remembered
from tokparity.core.results import Edit
from tokparity.facts.bos_eos import expected_bos_eos
from tokparity.facts.model import Model
from tokparity.facts.template_tokens import tokens_in_templates
from tokparity.facts.turns import known_turn_end
from tokparity.release.terms import RESERVED, Declaration, Purpose

# Not <|image_pad|> or <|fim_pad|>, which stand for something.
_PAD_NAME = re.compile(r"\W*(?:[a-z]+_(?:left|right)_)?▁?pad(?:ding)?(?:_id|_token)?▁?\W*", re.IGNORECASE)


@remembered
def right_id(model: Model, role: str) -> int | None:
    """The tokenizer's own, unless another file names one that fits what the release does."""
    declared = model.release.role_id(role)
    named = [item.id for item in _declarations(model, role) if item.text is not None and not item.place.converted]
    if role == "pad":
        return _right_pad(model, named) if named else declared
    if role == "bos" and len(set(named)) > 1 and declared not in (added := expected_bos_eos(model).bos):
        return next((token_id for token_id in named if token_id in added), declared)
    return declared


def converted_id(model: Model, role: str) -> int | None:
    """A conversion can append only its EOS, so a marker that the tokenizer appends takes that role there."""
    if role == "eos" and not model.release.source.converted:
        appended = expected_bos_eos(model).eos
        if len(appended) == 1 and appended[0] in model.vocabulary.added_by_id:
            return appended[0]
    return model.release.role_id(role)


def spare_pad(model: Model) -> int | None:
    """A special token that padding can have: one made for it, a reserved slot, or one that ends no reply."""
    release, in_chats = model.release, tokens_in_templates(model)
    taken = {_reply_end(model), release.role_id("bos")}
    free = [item for item in model.vocabulary.added_tokens.values() if item.special and item.text not in in_chats]
    roles = {item.id for item in release.declarations}
    choices = [item.id for item in free if _PAD_NAME.fullmatch(item.text)]
    choices += [item.id for item in reversed(free) if RESERVED.fullmatch(item.text) and item.id not in roles]
    choices += [item.id for item in free if item.id in roles]
    return next((token_id for token_id in choices if token_id not in taken), None)


def role_edits(model: Model, role: str, token_id: int) -> dict[str, Edit]:
    """By place, what gives the role to this token in every file that names another."""
    text = model.vocabulary.tokens[token_id]
    others = (item for item in _declarations(model, role) if item.id != token_id)
    return {str(item.place): item.place.set_to(text if item.by_text else token_id) for item in others}


def _right_pad(model: Model, named: list[int | None]) -> int | None:
    """Collators mask the pad token, and config.json's has its embedding frozen. So it should have no other use."""
    release, markers, end = model.release, model.vocabulary.added_by_id, _reply_end(model)
    used = {item.id for item in release.declarations if item.role != "pad"}
    used |= {model.vocabulary.ids[text] for text in tokens_in_templates(model)}
    fit = [at for at in named if at == release.role_id("pad") or (at in markers and markers[at].special)]
    best = min(fit, key=lambda at: (at == end, at in used), default=end)
    return best if best != end or (spare := spare_pad(model)) is None else spare


def _reply_end(model: Model) -> int | None:
    return end.id if (end := known_turn_end(model)) else model.release.role_id("eos")


def _declarations(model: Model, role: str) -> list[Declaration]:
    """What was trained cannot be edited."""
    return [item for item in model.release.declarations if item.role == role and item.purpose is not Purpose.BASE]
