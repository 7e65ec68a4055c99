"""A model's special tokens and stop sets, by file and by engine."""

from collections import defaultdict
from collections.abc import Iterable

from tokparity.backends.backend import Backend
from tokparity.core.results import Token, TokenView
from tokparity.facts.model import Model
from tokparity.facts.turns import known_turn_end
from tokparity.release.terms import ROLES, STOP_ROLES, Declaration, Purpose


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
