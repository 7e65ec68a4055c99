"""`expect:` in models.yaml, against the files and the engines."""

from __future__ import annotations

from collections.abc import Iterator

from tokparity.analysis.model import Model
from tokparity.artifacts.declarations import ROLES
from tokparity.backends.backend import Backend
from tokparity.errors import InapplicableError
from tokparity.manifest import Expect
from tokparity.results import Finding, Status
from tokparity.text import listing, quote


def expectations(model: Model) -> Expect:
    if not model.entry.expect or not model.entry.expect.model_fields_set:
        raise InapplicableError("models.yaml has no `expect:` for this model")
    return model.entry.expect


def unmet_in_files(model: Model) -> Iterator[Finding]:
    expect, release = expectations(model), model.release
    for role in _expected_roles(expect):
        wanted, declared = getattr(expect, role), release.roles.get(role)
        if (wanted is None) != (declared is None) or (wanted and declared and declared.id != _id_of(model, wanted)):
            has = f"{declared.place} is {declared.text!r}" if declared else f"no file names a {role.upper()} token"
            yield _unmet(f"expect.{role}", wanted, has)
    for stop in expect.stops:
        if _id_of(model, stop) not in model.vocabulary.tokens:
            yield _unmet("expect.stops", stop, f"{model.vocabulary.file} has no such token")


def unmet_in_engine(model: Model, backend: Backend) -> Iterator[Finding]:
    expect, description, title = expectations(model), backend.description, backend.kind.title
    loaded = description.get("roles", {})
    roles = [role for role in _expected_roles(expect) if role in loaded and getattr(expect, role)]
    stops = expect.stops if "stops" in description else ()
    if not roles and not stops:
        raise InapplicableError(f"{title} has none of what `expect:` names")
    for role in roles:
        if (token_id := loaded[role]) != _id_of(model, getattr(expect, role)):
            has = "none" if token_id is None else model.vocabulary.show(token_id)
            yield _unmet(f"expect.{role}", getattr(expect, role), f"{title} loads {has}")
    for stop in stops:
        if _id_of(model, stop) not in description["stops"]:
            has = listing(map(model.vocabulary.show, description["stops"])) or "nothing"
            yield _unmet("expect.stops", stop, f"{title} stops on {has}")


def _expected_roles(expect: Expect) -> list[str]:
    return [role for role in ROLES if role in expect.model_fields_set]


def _id_of(model: Model, token: str) -> int:
    """Digits are an id, unless they are the text of an added token. -1 matches nothing."""
    if token.isdecimal() and token not in model.vocabulary.markers:
        return int(token)
    return model.vocabulary.ids.get(token, -1)


def _unmet(key: str, wanted: str | None, has: str) -> Finding:
    return Finding(
        code="expectation-unmet",
        status=Status.FAIL,
        blame="model",
        summary=f"{key} asks for {'none' if wanted is None else quote(wanted)}",
        cause=f"{key}: {has}",
        fix=f"correct the release, or {key} in models.yaml if the change is meant",
    )
