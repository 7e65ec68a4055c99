"""Reporting an input: with the ids that two engines give it, or as the one on which an engine died."""

from typing import ClassVar

from tokparity.backends.backend import Backend, EngineError, Ids
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.results import Example, Setting, worst
from tokparity.core.text import quote
from tokparity.inputs.rarity import rarity
from tokparity.search.prove import observe

_MOST_IDS_SHOWN = 16


class EngineDied(Fault):
    """An engine raised an error, crashed or hung."""

    advice = "Keep such input from that engine, try its latest version, and report the example to its project."
    how: ClassVar[str]  # as in EngineError
    verb: ClassVar[str]

    engine: str
    detail: str
    given: str | Ids | None = None  # the text or the ids that did it, if they are known
    was_loading: bool = False

    def summary(self) -> str:
        if self.was_loading:
            return f"the model does not load: {self.engine} {self.how} while loading it"
        if self.given is None:
            return f"{self.engine} {self.verb}"
        if isinstance(self.given, str):
            return f"{self.engine} {self.verb} on {quote(self.given)}"
        return f"{self.engine} {self.verb} on the ids {list(self.given[:_MOST_IDS_SHOWN])}"

    def cause(self) -> str:
        return f"{self.engine}: {self.detail}"

    def proposed_fix(self) -> Fix:
        if self.was_loading:
            return Fix(f"report the file to {self.engine}'s project")
        return Fix(f"keep such input from {self.engine}, and report it to that project")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "detail": self.detail}


class EngineRaises(EngineDied, code="engine-raises", grade=FAIL, blame="unknown"):
    """The engine raises an error on the input shown."""

    hurts = "Users who give that engine such input get an error."
    how = "raised"
    verb = "raises an error"


class EngineCrashes(EngineDied, code="engine-crashes", grade=FAIL, blame="engine"):
    """The engine's process dies on the input shown."""

    hurts = "Everyone who shares that process: one such input ends it."
    how = "crashed"
    verb = "crashes"


class EngineHangs(EngineDied, code="engine-hangs", grade=FAIL, blame="engine"):
    """The engine does not answer within `TOKPARITY_TIMEOUT`."""

    hurts = "Users who give that engine such input get no answer."
    how = "hung"
    verb = "hangs"


DEATHS: dict[str, type[EngineDied]] = {death.how: death for death in (EngineRaises, EngineCrashes, EngineHangs)}


class PatternBacktracks(Fault, code="pattern-backtracks", grade=FAIL):
    """A regular expression of the tokenizer does not finish."""

    hurts = "Everyone who serves the model: one prompt can raise an error, or keep a core busy without end."
    advice = (
        "Rewrite the pattern in tokenizer.json so that no repetition is inside another. "
        "Then check with --against that the ids are as before."
    )

    pattern: str

    def summary(self) -> str:
        return f"encoding some text fails or never ends, in every engine that runs {self.place.file}"

    def cause(self) -> str:
        return f"{self.place} is {quote(self.pattern)}, which backtracks without bound"

    def proposed_fix(self) -> Fix:
        return Fix("rewrite that pattern so that no repetition is inside another, and check that the ids stay the same")

    def values(self) -> dict[str, object]:
        return {"stored": self.pattern}


def ids_example(text: str, expected: Ids, actual: Ids, *, source: str, reference: Backend, backend: Backend) -> Example:
    """Show two lists of ids with their pieces. `source` names where the expected ids come from."""
    return Example(
        text=text,
        expected=expected,
        actual=actual,
        expected_pieces=reference.readable_pieces(expected),
        actual_pieces=backend.readable_pieces(actual),
        expected_from=source,
    )


def crash_fault(error: EngineError) -> Fault:
    """Turn an engine's error, crash or hang into a fault. One that only rare text causes is a warning."""
    death = DEATHS[error.how]
    given = error.input
    if not isinstance(given, str):
        return death(engine=error.engine, detail=error.detail, given=given)
    grade = worst([rarity(given).status, WARN])
    examples = (Example(text=given),)
    if pattern := _backtracking_pattern(error):
        return PatternBacktracks(place=pattern.place, pattern=pattern.stored, grade=grade, examples=examples)
    return death(engine=error.engine, detail=error.detail, given=given, grade=grade, examples=examples)


def is_crash(fault: Fault) -> bool:
    return isinstance(fault, EngineDied | PatternBacktracks)


def _backtracking_pattern(error: EngineError) -> Setting | None:
    """Find the regular expression of the tokenizer without which the engine does encode the text."""
    if not error.backend or not (error.how == "hung" or "retry-limit" in error.detail):
        return None
    backend: Backend = error.backend
    for pattern, removal in backend.format.settings.patterns():
        if observe(lambda copy: copy.encode([error.input]), (backend, [removal])):
            return pattern
    return None
