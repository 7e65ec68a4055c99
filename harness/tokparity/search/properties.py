"""Running a property of the suites, and going on after it fails."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from tokparity.core.faults import Findings
from tokparity.inputs.strategies import run_seeded

Test = Callable[[Any], None]
_MOST_FAULTS = 12  # in drawn values; by then the template or the tokenizer is broken through and through


class ViolationError(AssertionError):
    def __init__(self, fault: Any = None) -> None:
        super().__init__(fault)
        self.fault = fault


class UnfitError(Exception):
    """The property says nothing about this value."""


class Subject(ABC):
    """What a property is about. It remembers the faults that were found, and no longer raises for them."""

    found: Findings

    def examples(self) -> Iterable[Any]:
        """Tried before any value is drawn."""
        return ()

    def value(self, drawn: Any) -> Any:
        """Fits what a strategy drew to this model."""
        return drawn

    def attempt(self, test: Test, value: Any) -> None:
        test(value)

    @abstractmethod
    def set_aside(self, test: Test, value: Any, fault: Any) -> None: ...

    def finish(self, test: Test) -> None:  # noqa: B027
        """After the last value."""


def hold(subject: Subject, test: Test, strategy: Any, count: int, seed: int) -> None:
    """Hypothesis shrinks each failure. Its fault is then set aside, and the search begins again."""
    last: list[Any] = []

    def attempt(value: Any) -> None:
        last[:] = [value]
        with suppress(UnfitError):
            subject.attempt(test, value)
            subject.found.inputs += 1

    def until_it_holds(run: Callable[[], None]) -> None:
        for _ in range(_MOST_FAULTS):
            try:
                return run()
            except ViolationError as violation:
                subject.set_aside(test, last[0], violation.fault)
        return None

    for example in subject.examples():
        until_it_holds(lambda: attempt(example))  # noqa: B023
    until_it_holds(lambda: run_seeded(lambda drawn: attempt(subject.value(drawn)), strategy, count, seed))
    subject.finish(test)
