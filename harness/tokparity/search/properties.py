"""Running a check that is stated with Hypothesis' @given, so that it goes on after a failure and finds every fault."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from tokparity.core.faults import Findings
from tokparity.inputs.strategies import run_seeded

Test = Callable[[Any], None]
_MOST_FAULTS = 12  # a template or tokenizer with more is so broken that further faults would be no news


class ViolationError(AssertionError):
    """The property does not hold for this value. `fault` is passed on to `Subject.set_aside`."""

    def __init__(self, fault: Any = None) -> None:
        super().__init__(fault)
        self.fault = fault


class UnfitError(Exception):
    """The property says nothing about this value."""


class Subject(ABC):
    """The thing that a property tests, such as a chat template.

    It remembers the faults that were found, and does not raise ViolationError for the same one again.
    """

    found: Findings

    def examples(self) -> Iterable[Any]:
        """Return the fixed values to try before Hypothesis draws any."""
        return ()

    def value(self, drawn: Any) -> Any:
        """Fit what a strategy drew to this model."""
        return drawn

    def attempt(self, test: Test, value: Any) -> None:
        """Run the test on one value."""
        test(value)

    @abstractmethod
    def set_aside(self, test: Test, value: Any, fault: Any) -> None:
        """Record the fault that this shrunk value shows, so that the test stops failing for it."""

    def finish(self, test: Test) -> None:  # noqa: B027
        """Do what is left to do after the last value."""


def hold(subject: Subject, test: Test, strategy: Any, count: int, seed: int) -> None:
    """Run a test on the subject's examples, and then on `count` values from the strategy.

    Hypothesis shrinks each failure. Its fault is then set aside, and the run begins again.
    """
    last_value: Any = None  # Hypothesis ends a failing run with the shrunk value

    def attempt(value: Any) -> None:
        nonlocal last_value
        last_value = value
        with suppress(UnfitError):
            subject.attempt(test, value)
            subject.found.inputs += 1

    def repeat_until_it_holds(run: Callable[[], None]) -> None:
        for _ in range(_MOST_FAULTS):
            try:
                run()
            except ViolationError as violation:
                subject.set_aside(test, last_value, violation.fault)
            else:
                break

    for example in subject.examples():
        repeat_until_it_holds(partial(attempt, example))
    repeat_until_it_holds(lambda: run_seeded(lambda drawn: attempt(subject.value(drawn)), strategy, count, seed))
    subject.finish(test)
