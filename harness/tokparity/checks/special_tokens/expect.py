"""`expect:` in models.yaml, against the files and the engines."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend
from tokparity.codes import Code
from tokparity.config.manifest import Expect
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, Fault
from tokparity.core.results import Place
from tokparity.facts.model import Model
from tokparity.release.terms import ROLES

UNMET = Code(
    "expectation-unmet", FAIL, "model", "A file or an engine has another token than `expect:` in models.yaml names."
).says(
    summary="an expectation in models.yaml is not met: expect.{key} asks for {wanted|quoted('none')}",
    cause="expect.{key}: {place} is {'%r' % (text,)}",
    fix="correct the model's files, or expect.{key} in models.yaml if the change is meant",
    values="key text",
    hurts="Whoever relies on the token that `expect:` names.",
    advice="Correct the model's files. If the change is meant, update `expect:` in models.yaml.",
)
UNDECLARED = UNMET.says(case="undeclared", cause="expect.{key}: no file names a {key|upper} token", values="key")
NO_SUCH_STOP = UNMET.says(case="no-token", cause="expect.stops: {place} has no such token", values="")
LOADED = UNMET.says(case="loaded", cause="expect.{key}: {engine} loads {token or 'none'}", values="key engine token")
STOPS = UNMET.says(case="stops", cause="expect.stops: {engine} stops on {tokens}", values="engine tokens")


def unmet_in_files(model: Model) -> Iterator[Fault]:
    expect, roles = _expectations(model)
    for role in roles:
        wanted, declared = getattr(expect, role), model.release.roles.get(role)
        if declared and (wanted is None or declared.id != _id_of(model, wanted)):
            yield UNMET.at(declared.place, key=role, wanted=wanted, text=declared.text)
        elif wanted and not declared:
            yield UNDECLARED.at(key=role, wanted=wanted)
    for stop in expect.stops:
        if _id_of(model, stop) not in model.vocabulary.tokens:
            yield NO_SUCH_STOP.at(Place(model.vocabulary.file), key="stops", wanted=stop)


def unmet_in_engine(model: Model, backend: Backend) -> Iterator[Fault]:
    (expect, roles), description, engine = _expectations(model), backend.description, backend.kind.title
    loaded = description.get("roles", {})
    wanted = {role: getattr(expect, role) for role in roles if role in loaded and getattr(expect, role)}
    stops = expect.stops if "stops" in description else ()
    if not wanted and not stops:
        raise InapplicableError(f"{engine} has none of what `expect:` names")
    for role, token in wanted.items():
        if loaded[role] != _id_of(model, token):
            yield LOADED.at(key=role, wanted=token, engine=engine, token=model.vocabulary.token(loaded[role]))
    for stop in stops:
        if _id_of(model, stop) not in description["stops"]:
            yield STOPS.at(
                key="stops", wanted=stop, engine=engine, tokens=model.vocabulary.sample(description["stops"])
            )


def _expectations(model: Model) -> tuple[Expect, list[str]]:
    """With the roles that they name."""
    if not (expect := model.entry.expect) or not expect.model_fields_set:
        raise InapplicableError("models.yaml has no `expect:` for this model")
    return expect, [role for role in ROLES if role in expect.model_fields_set]


def _id_of(model: Model, token: str) -> int:
    """Digits are an id, unless they are the text of an added token. -1 matches nothing."""
    if token.isdecimal() and token not in model.vocabulary.added_tokens:
        return int(token)
    return model.vocabulary.ids.get(token, -1)
