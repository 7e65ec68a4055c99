"""Declaring a check, and naming its cells."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tokparity.backends.registry import Capability, Column
from tokparity.plan import Plan, Row
from tokparity.results import FILES

MARK = "tokparity_check"
_CELL_ID = re.compile(r"\[(.*)/[^/]+/[^/]+\]$", re.DOTALL)


@dataclass(frozen=True)
class Check:
    id: str
    needs: Capability
    when: Callable[[Plan, Row], bool] | None


@dataclass(frozen=True)
class CellKey:
    row: Row
    column: Column | None  # None for a check of the files alone
    check: Check

    @property
    def backend(self) -> str:
        return self.column.name if self.column else FILES

    def __str__(self) -> str:
        return f"{self.row.name}/{self.backend}/{self.check.id}"


def check(
    check_id: str, *, needs: Capability = Capability.NONE, when: Callable[[Plan, Row], bool] | None = None
) -> pytest.MarkDecorator:
    """Make a test a check. It runs for each model and, if it takes `backend`, for each backend that has `needs`."""
    if not re.fullmatch(r"[a-z_]+\.[a-z_]+", check_id):
        raise ValueError(f"the check id {check_id!r} is not of the form subject.rule")
    return pytest.mark.tokparity_check(Check(check_id, needs, when))


def model_of(node_id: str) -> str | None:
    match = _CELL_ID.search(node_id)
    return match[1] if match else None
