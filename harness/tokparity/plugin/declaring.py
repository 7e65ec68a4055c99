"""Declaring a check, and naming its cells."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pytest

from tokparity.backends.kind import Capability
from tokparity.backends.registry import Column
from tokparity.cache.store import Overview
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.core.results import FILES
from tokparity.facts.model import Model

Test = TypeVar("Test", bound=Callable[..., Any])
MARK = "tokparity_check"
_CELL_ID = re.compile(r"\[(.*)/[^/]+/[^/]+\]$", re.DOTALL)


@dataclass(frozen=True)
class Check:
    id: str
    needs: Capability
    when: Callable[[Plan, Row], bool] | None
    reads: Callable[[Model], object] | None
    of_tokenizer: bool
    cached: bool
    overview: Callable[[Model, str], Overview] | None


@dataclass(frozen=True, slots=True)
class CellKey:
    row: Row
    column: Column | None  # None for a check of the files alone
    check: Check
    test: str  # the function's name
    file: Path  # which has it
    is_built_in: bool

    @property
    def backend(self) -> str:
        return self.column.name if self.column else FILES

    @property
    def is_loading(self) -> bool:
        return self.check.id.startswith("loading.")

    @property
    def lacks(self) -> Capability:
        needs = self.check.needs or (Capability.NONE if self.is_loading else Capability.TEXT)
        return needs & ~self.column.kind.capabilities if self.column else Capability.NONE

    def __str__(self) -> str:
        return f"{self.row.name}/{self.backend}/{self.check.id}"


def check(
    check_id: str,
    *,
    needs: Capability = Capability.NONE,
    when: Callable[[Plan, Row], bool] | None = None,
    reads: Callable[[Model], object] | None = None,
    of_tokenizer: bool = False,
    cached: bool = True,
    overview: Callable[[Model, str], Overview] | None = None,
) -> Callable[[Test], Test]:
    """Make a test a check. It runs for each model and, if it takes `backend`, for each backend that has `needs`.

    The other options are for tokparity's own suites, the only ones that are cached. `reads` gives what the check reads
    beside the release. Models that differ only in their config share the result of a check that is `of_tokenizer`.
    `overview` is given the model and the column after the check, and tells the report more about them.
    """
    if not re.fullmatch(r"[a-z_]+\.[a-z_]+", check_id):
        raise ValueError(f"the check id {check_id!r} is not of the form subject.rule")
    mark = pytest.mark.tokparity_check(Check(check_id, needs, when, reads, of_tokenizer, cached, overview))
    return lambda test: mark(_allowing_fixtures(test))


def _allowing_fixtures(test: Test) -> Test:
    """Hypothesis' own plugin refuses a property whose fixtures last for all of its values, as ours are meant to."""
    if hasattr(test, "hypothesis"):
        from hypothesis import HealthCheck, errors, settings

        # Unless both are off, it sets up the fixtures of a cell that the cache has answered.
        allowed = [HealthCheck.function_scoped_fixture, HealthCheck.differing_executors]
        with suppress(errors.InvalidArgument):  # it has settings of its own
            return settings(suppress_health_check=allowed)(test)
    return test


def model_of(node_id: str) -> str | None:
    match = _CELL_ID.search(node_id)
    return match[1] if match else None
