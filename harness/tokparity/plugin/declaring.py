"""The `@check` decorator, and the names of a check's cells. A cell is one check of one model in one backend."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

import pytest

from tokparity.backends.backend import Backend
from tokparity.backends.kind import Capability
from tokparity.backends.registry import Column
from tokparity.cache.keys import Reads
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.core.results import FILES, Overview
from tokparity.facts.model import Model

Test = TypeVar("Test", bound=Callable[..., Any])
MARK = "tokparity_check"
_CELL_ID = re.compile(r"\[(.*)/[^/]+/[^/]+\]$", re.DOTALL)  # such as test_name[smollm2/hf/subject.rule]


@dataclass(frozen=True)
class Check:
    """What a check declares about itself. All but `id` and `needs` are for tokparity's own suites."""

    id: str
    needs: Capability = Capability.NONE
    when: Callable[[Plan, Row], bool] | None = None  # chooses the models to check; by default, all of them
    reads: Reads = Reads.RELEASE  # what the result depends on, which decides its cache keys
    depends_on: Callable[[Model], object] | None = None  # returns anything else for those keys, as JSON values
    overview: Callable[[Model, str], Overview] | None = None  # given a model and a column, it adds to the report
    ahead: Callable[[Model, Backend], None] | None = None  # tells an engine that has just loaded what inputs to expect
    is_loading: bool = False  # it runs before the others, and reports the faults that keep them from running
    examples_are_text: bool = False  # its examples are plain texts, which `tokparity diff` can show again
    rerun_backend: str | None = None  # for a check that imitates an engine, the real one that shows its findings


class _CheckOptions(TypedDict, total=False):
    """The keyword arguments of `check`, for type checkers."""

    needs: Capability
    when: Callable[[Plan, Row], bool]
    reads: Reads
    depends_on: Callable[[Model], object]
    overview: Callable[[Model, str], Overview]
    ahead: Callable[[Model, Backend], None]
    is_loading: bool
    examples_are_text: bool
    rerun_backend: str


@dataclass(frozen=True, slots=True)
class CellKey:
    """One model, backend and check, and the test function that fills that cell."""

    row: Row
    column: Column | None  # None for a check of the files alone
    check: Check
    test: str  # the function's name
    file: Path  # the file that defines the function
    is_built_in: bool

    @property
    def backend(self) -> str:
        return self.column.name if self.column else FILES

    @property
    def lacks(self) -> Capability:
        """The capabilities that the check needs and the engine does not have."""
        if not self.column:
            return Capability.NONE
        needs = self.check.needs
        if not needs and not self.check.is_loading:
            needs = Capability.TEXT  # a check that names nothing needs an engine that tokenizes
        return needs & ~self.column.kind.capabilities

    def __str__(self) -> str:
        return f"{self.row.name}/{self.backend}/{self.check.id}"


def check(check_id: str, **options: Unpack[_CheckOptions]) -> Callable[[Test], Test]:
    """Make a test a check. It runs for each model and, if it takes `backend`, for each backend that has `needs`.

    The options are the fields of Check.
    """
    if not re.fullmatch(r"[a-z_]+\.[a-z_]+", check_id):
        raise ValueError(f"the check id {check_id!r} is not of the form subject.rule")
    mark = pytest.mark.tokparity_check(Check(check_id, **options))
    return lambda test: mark(_allowing_fixtures(test))


def _allowing_fixtures(test: Test) -> Test:
    """Let a test with @given use our fixtures. Hypothesis objects that all its examples share them, as we intend."""
    if hasattr(test, "hypothesis"):
        from hypothesis import HealthCheck, errors, settings

        # Unless both are off, Hypothesis sets up the fixtures even of a cell whose result is cached.
        allowed = [HealthCheck.function_scoped_fixture, HealthCheck.differing_executors]
        with suppress(errors.InvalidArgument):  # the test has @settings already
            return settings(suppress_health_check=allowed)(test)
    return test


def model_of(node_id: str) -> str | None:
    """Return the model in the id that pytest gives a cell, or None for any other test."""
    match = _CELL_ID.search(node_id)
    return match[1] if match else None
