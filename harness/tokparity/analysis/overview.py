"""A model's special tokens and stop sets, by file and by engine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tokparity.analysis.model import Model
from tokparity.analysis.turns import STOP_ROLES, known_turn_end
from tokparity.artifacts import folder as hf
from tokparity.artifacts.declarations import ROLES, Declaration
from tokparity.backends.backend import Backend
from tokparity.results import Token, TokenView


def file_views(model: Model) -> dict[str, TokenView]:
    by_file: dict[str, list[Declaration]] = defaultdict(list)
    for item in model.release.declarations:
        by_file[" ".join([item.place.file, *(["text_config"] if item.place.key[0] == "text_config" else [])])].append(
            item
        )
    views = {}
    for file, items in by_file.items():
        has_stops = items[0].place.in_gguf or items[0].place.file in (hf.CONFIG, hf.GENERATION_CONFIG)
        views[file] = TokenView(
            roles={item.role: Token(id=item.id, text=item.text) for item in reversed(items) if item.role in ROLES},
            stops=tuple(Token(id=item.id, text=item.text) for item in items if item.role in STOP_ROLES)
            if has_stops
            else None,
        )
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
