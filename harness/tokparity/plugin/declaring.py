"""Declaring a check, and naming its cells."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tokparity.backends.kind import Capability
from tokparity.backends.registry import Column
from tokparity.facts.model import Model
from tokparity.plan import Plan, Row
from tokparity.results import FILES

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


@dataclass(frozen=True, slots=True)
class CellKey:
    row: Row
    column: Column | None  # None for a check of the files alone
    check: Check
    test: str  # the function's name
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
) -> pytest.MarkDecorator:
    """Make a test a check. It runs for each model and, if it takes `backend`, for each backend that has `needs`.

    The other options are for tokparity's own suites, the only ones that are cached. `reads` gives what the check reads
    beside the release. Models that differ only in their config share the result of a check that is `of_tokenizer`.
    """
    if not re.fullmatch(r"[a-z_]+\.[a-z_]+", check_id):
        raise ValueError(f"the check id {check_id!r} is not of the form subject.rule")
    return pytest.mark.tokparity_check(Check(check_id, needs, when, reads, of_tokenizer, cached))


def model_of(node_id: str) -> str | None:
    match = _CELL_ID.search(node_id)
    return match[1] if match else None
