"""BOS, EOS, UNK and PAD: which are added to text, which token each should be, and what each file and engine has."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tokparity.backends.backend import Backend, Ids
from tokparity.core.memo import remembered
from tokparity.core.results import Edit, Token, TokenView
from tokparity.facts.model import Model
from tokparity.facts.turns import known_turn_end, tokens_in_templates
from tokparity.release.terms import RESERVED, ROLES, STOP_ROLES, Declaration, Purpose

SAMPLE = "Hello"


class AddedIds(NamedTuple):
    bos: Ids  # all that come before the text
    eos: Ids  # and after it


@remembered
def added_by(backend: Backend) -> AddedIds:
    bare, whole = backend.encode([SAMPLE])[0], backend.encode([SAMPLE], wrap=True)[0]
    start = next((at for at in range(len(whole)) if whole[at : at + len(bare)] == bare), len(whole))
    return AddedIds(whole[:start], whole[start + len(bare) :])


def expected_bos_eos(model: Model) -> AddedIds:
    return added_by(model.wrapping_reference)


def is_used(model: Model, role: str) -> bool:
    """A BOS that neither the tokenizer nor the template inserts cannot do harm."""
    if role != "bos":
        return True
    bos, template = model.release.roles.get("bos"), model.release.template
    return bos is not None and (
        bos.id in expected_bos_eos(model).bos or bool(template and "bos_token" in template.source)
    )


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


def file_views(model: Model) -> dict[str, TokenView]:
    by_file: dict[str, list[Declaration]] = defaultdict(list)
    for item in model.release.declarations:
        section = item.place.key[:-1] if item.purpose is Purpose.MODEL else ()  # a part of the model has its own
        by_file[" ".join(map(str, (item.place.file, *section)))].append(item)
    views = {}
    for file, items in by_file.items():
        has_stops = items[0].purpose in (Purpose.MODEL, Purpose.GENERATION, Purpose.CONVERSION)
        roles = {item.role: Token(id=item.id, text=item.text) for item in reversed(items) if item.role in ROLES}
        stops = tuple(Token(id=item.id, text=item.text) for item in items if item.role in STOP_ROLES)
        views[file] = TokenView(roles=roles, stops=stops if has_stops else None)
    if end := known_turn_end(model):
        views["chat template"] = TokenView(stops=(Token(id=end.id, text=end.text),))
    return views


def engine_view(backend: Backend) -> TokenView:
    description = backend.description
    roles = {role: token_id for role, token_id in description.get("roles", {}).items() if token_id is not None}
    return TokenView(
        roles=dict(zip(roles, _tokens(backend, roles.values()), strict=True)),
        stops=_tokens(backend, description["stops"]) if "stops" in description else None,
    )


def _tokens(backend: Backend, ids: Iterable[int]) -> tuple[Token, ...]:
    size = backend.description["size"]
    return tuple(Token(id=i, text=backend.pieces([i])[0] if 0 <= i < size else None) for i in ids)
