"""The roles BOS, EOS, UNK and PAD: which are added to text, which token should have each, and which token has.

The right token for a role is decided here, once for the release, so that no two fixes contradict each other.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from tokparity.backends.backend import Backend, Ids
from tokparity.core.memo import remembered
from tokparity.core.results import Edit, Place, Token, TokenView
from tokparity.facts.model import Model
from tokparity.facts.turns import known_turn_end, tokens_in_templates
from tokparity.release.terms import RESERVED, ROLES, STOP_ROLES, Declaration, Purpose

SAMPLE = "Hello"
# This leaves out <|image_pad|> and <|fim_pad|>, which have other uses.
_PAD_NAME = re.compile(r"\W*(?:[a-z]+_(?:left|right)_)?▁?pad(?:ding)?(?:_id|_token)?▁?\W*", re.IGNORECASE)


class AddedIds(NamedTuple):
    """All the ids that a tokenizer puts before plain text, and all that it puts after."""

    bos: Ids
    eos: Ids


@remembered
def added_by(backend: Backend) -> AddedIds:
    """Find what this engine puts around plain text when it is asked to add special tokens."""
    bare = backend.encode([SAMPLE])[0]
    wrapped = backend.encode([SAMPLE], wrap=True)[0]
    for start in range(len(wrapped)):
        end = start + len(bare)
        if wrapped[start:end] == bare:
            return AddedIds(wrapped[:start], wrapped[end:])
    return AddedIds(wrapped, ())


def expected_bos_eos(model: Model) -> AddedIds:
    return added_by(model.wrapping_reference)


def is_used(model: Model, role: str) -> bool:
    """Tell whether a wrong token in this role can do harm. A BOS can only if the tokenizer or template inserts it."""
    if role != "bos":
        return True
    bos = model.release.roles.get("bos")
    if bos is None:
        return False
    template = model.release.template
    return bos.id in expected_bos_eos(model).bos or bool(template and "bos_token" in template.source)


@remembered
def right_id(model: Model, role: str) -> int | None:
    """Return the id that should have this role: the tokenizer's, unless another file names one that fits better."""
    declared = model.release.role_id(role)
    candidates = [
        declaration.id
        for declaration in _editable_declarations(model, role)
        if declaration.text is not None and not declaration.place.converted
    ]
    if role == "pad" and candidates:
        return _right_pad(model, candidates)
    if role == "bos" and len(set(candidates)) > 1:
        inserted = expected_bos_eos(model).bos
        if declared not in inserted:
            return next((token_id for token_id in candidates if token_id in inserted), declared)
    return declared


def converted_id(model: Model, role: str) -> int | None:
    """Return the id that a GGUF should give this role.

    A GGUF can append only its EOS to text. So if the tokenizer appends another added token, that is the GGUF's EOS.
    """
    if role == "eos" and not model.release.source.converted:
        appended = expected_bos_eos(model).eos
        if len(appended) == 1 and appended[0] in model.vocabulary.added_by_id:
            return appended[0]
    return model.release.role_id(role)


def spare_pad(model: Model) -> int | None:
    """Find a special token to pad with: one named for that, else a reserved slot, else one with a harmless role."""
    in_chats = tokens_in_templates(model)
    free = [token for token in model.vocabulary.added_tokens.values() if token.special and token.text not in in_chats]
    declared = {declaration.id for declaration in model.release.declarations}
    choices = [token.id for token in free if _PAD_NAME.fullmatch(token.text)]
    choices += [token.id for token in reversed(free) if RESERVED.fullmatch(token.text) and token.id not in declared]
    choices += [token.id for token in free if token.id in declared]
    taken = {_reply_end(model), model.release.role_id("bos")}
    return next((token_id for token_id in choices if token_id not in taken), None)


def role_edits(model: Model, role: str, token_id: int) -> dict[Place, Edit]:
    """Return an edit for each place that names another token for this role, which makes it name this one."""
    text = model.vocabulary.tokens[token_id]
    return {
        declaration.place: declaration.place.set_to(text if declaration.by_text else token_id)
        for declaration in _editable_declarations(model, role)
        if declaration.id != token_id
    }


def _right_pad(model: Model, candidates: list[int | None]) -> int | None:
    """Choose a pad token with no other use, since collators mask it and config.json's has its embedding frozen."""
    release, vocabulary = model.release, model.vocabulary
    end = _reply_end(model)
    in_use = {declaration.id for declaration in release.declarations if declaration.role != "pad"}
    in_use |= {vocabulary.ids[text] for text in tokens_in_templates(model)}
    special = {token.id for token in vocabulary.added_by_id.values() if token.special}
    fit = [token_id for token_id in candidates if token_id == release.role_id("pad") or token_id in special]
    best = min(fit, key=lambda token_id: (token_id == end, token_id in in_use), default=end)
    if best != end:
        return best
    spare = spare_pad(model)
    return best if spare is None else spare


def _reply_end(model: Model) -> int | None:
    end = known_turn_end(model)
    return end.id if end else model.release.role_id("eos")


def _editable_declarations(model: Model, role: str) -> list[Declaration]:
    """List the places that name this role, apart from a trained sentencepiece model, which no fix may change."""
    return [
        declaration
        for declaration in model.release.declarations
        if declaration.role == role and declaration.purpose is not Purpose.BASE
    ]


def file_views(model: Model) -> dict[str, TokenView]:
    """Return the special tokens and stop tokens that each file names, for the report's table."""
    by_file: dict[str, list[Declaration]] = defaultdict(list)
    for declaration in model.release.declarations:
        place = declaration.place
        # A section of config.json, such as text_config, has ids of its own.
        section = place.key[:-1] if declaration.purpose is Purpose.MODEL else ()
        by_file[" ".join(map(str, (place.file, *section)))].append(declaration)
    views = {file: _view_of(declarations) for file, declarations in by_file.items()}
    if end := known_turn_end(model):
        views["chat template"] = TokenView(stops=(Token(id=end.id, text=end.text),))
    return views


def _view_of(declarations: list[Declaration]) -> TokenView:
    tokens = [(declaration.role, Token(id=declaration.id, text=declaration.text)) for declaration in declarations]
    roles = {role: token for role, token in reversed(tokens) if role in ROLES}  # the first of a list is the one shown
    if declarations[0].purpose not in (Purpose.MODEL, Purpose.GENERATION, Purpose.CONVERSION):
        return TokenView(roles=roles, stops=None)
    return TokenView(roles=roles, stops=tuple(token for role, token in tokens if role in STOP_ROLES))


def engine_view(backend: Backend) -> TokenView:
    """Return the special tokens and stop tokens that an engine has loaded, for the report's table."""
    description = backend.description

    def token(token_id: int) -> Token:
        is_known = 0 <= token_id < description["size"]
        return Token(id=token_id, text=backend.pieces([token_id])[0] if is_known else None)

    loaded = description.get("roles", {})
    return TokenView(
        roles={role: token(token_id) for role, token_id in loaded.items() if token_id is not None},
        stops=tuple(map(token, description["stops"])) if "stops" in description else None,
    )
