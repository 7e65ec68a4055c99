"""Comparing the files and the engines with the tokens that `expect:` in models.yaml names."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend
from tokparity.config.manifest import Expect
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, Fault, Fix, Sample
from tokparity.core.results import Token
from tokparity.core.text import quote
from tokparity.facts.model import Model
from tokparity.release.terms import ROLES


class ExpectationUnmet(Fault, code="expectation-unmet", grade=FAIL):
    """A file or an engine has another token than `expect:` in models.yaml names."""

    hurts = "Whoever relies on the token that `expect:` names."
    advice = "Correct the model's files. If the change is meant, update `expect:` in models.yaml."

    key: str  # a role, or "stops"
    expected: str | None  # None asks that no token have the role

    def summary(self) -> str:
        expected = "none" if self.expected is None else quote(self.expected)
        return f"an expectation in models.yaml is not met: expect.{self.key} asks for {expected}"

    def proposed_fix(self) -> Fix:
        return Fix(f"correct the model's files, or expect.{self.key} in models.yaml if the change is meant")


class UnexpectedTokenDeclared(ExpectationUnmet):
    text: str | None

    def cause(self) -> str:
        return f"expect.{self.key}: {self.place} is {self.text!r}"

    def values(self) -> dict[str, object]:
        return {"key": self.key, "text": self.text}


class ExpectedRoleUndeclared(ExpectationUnmet):
    def cause(self) -> str:
        return f"expect.{self.key}: no file names a {self.key.upper()} token"

    def values(self) -> dict[str, object]:
        return {"case": "undeclared", "key": self.key}


class ExpectedStopNotAToken(ExpectationUnmet):
    def cause(self) -> str:
        return f"expect.stops: {self.place} has no such token"

    def values(self) -> dict[str, object]:
        return {"case": "no-token"}


class UnexpectedTokenLoaded(ExpectationUnmet):
    engine: str
    token: Token | None

    def cause(self) -> str:
        return f"expect.{self.key}: {self.engine} loads {self.token or 'none'}"

    def values(self) -> dict[str, object]:
        return {"case": "loaded", "key": self.key, "engine": self.engine, "token": self.token}


class ExpectedStopIgnored(ExpectationUnmet):
    engine: str
    stops: Sample

    def cause(self) -> str:
        return f"expect.stops: {self.engine} stops on {self.stops}"

    def values(self) -> dict[str, object]:
        return {"case": "stops", "engine": self.engine, "tokens": self.stops}


def unmet_in_files(model: Model) -> Iterator[Fault]:
    """Yield a fault for each role that the files give to another token, and each stop that the vocabulary lacks."""
    expect = _expectations(model)
    for role, expected in _expected_roles(expect).items():
        declared = model.release.roles.get(role)
        if declared and (expected is None or declared.id != _id_of(model, expected)):
            yield UnexpectedTokenDeclared(place=declared.place, key=role, expected=expected, text=declared.text)
        elif expected and not declared:
            yield ExpectedRoleUndeclared(key=role, expected=expected)
    for stop in expect.stops:
        if _id_of(model, stop) not in model.vocabulary.tokens:
            yield ExpectedStopNotAToken(place=model.vocabulary.place, key="stops", expected=stop)


def unmet_in_engine(model: Model, backend: Backend) -> Iterator[Fault]:
    """Yield a fault for each role that the engine gives to another token, and each stop at which it does not stop."""
    expect = _expectations(model)
    description = backend.description
    engine = backend.kind.title
    loaded = description.get("roles", {})
    roles = {role: expected for role, expected in _expected_roles(expect).items() if expected and role in loaded}
    stops = expect.stops if "stops" in description else ()
    if not roles and not stops:
        raise InapplicableError(f"{engine} has none of what `expect:` names")
    for role, expected in roles.items():
        if loaded[role] != _id_of(model, expected):
            token = model.vocabulary.token(loaded[role])
            yield UnexpectedTokenLoaded(key=role, expected=expected, engine=engine, token=token)
    for stop in stops:
        if _id_of(model, stop) not in description["stops"]:
            engine_stops = model.vocabulary.sample(description["stops"])
            yield ExpectedStopIgnored(key="stops", expected=stop, engine=engine, stops=engine_stops)


def _expectations(model: Model) -> Expect:
    expect = model.entry.expect
    if not expect or not expect.model_fields_set:
        raise InapplicableError("models.yaml has no `expect:` for this model")
    return expect


def _expected_roles(expect: Expect) -> dict[str, str | None]:
    """Return the token for each role that `expect:` mentions. One that it sets to null has None."""
    return {role: getattr(expect, role) for role in ROLES if role in expect.model_fields_set}


def _id_of(model: Model, token: str) -> int:
    """Look up a token that is given by its text or by its id. Returns -1, which matches nothing, if there is none."""
    if token.isdecimal() and token not in model.vocabulary.added_tokens:
        return int(token)
    return model.vocabulary.ids.get(token, -1)
