"""Collecting the findings of one cell, and building their examples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tokparity.backends.backend import Backend
from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Ids
from tokparity.inputs.rarity import rarity
from tokparity.results import Example, Finding, Status
from tokparity.text import quote


class Findings:
    """What a check found, one finding for each cause, and how many inputs it tried."""

    def __init__(self) -> None:
        self.inputs = 0
        self._by_cause: dict[tuple[str, str], Finding] = {}

    def add(self, finding: Finding) -> None:
        key = (finding.code, finding.cause)
        if key not in self._by_cause or finding.status.rank > self._by_cause[key].status.rank:
            self._by_cause[key] = finding

    def extend(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.add(finding)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._by_cause.values())


def ids_example(text: str, expected: Ids, actual: Ids, *, source: str, reference: Backend, backend: Backend) -> Example:
    return Example(
        text=text,
        expected=expected,
        actual=actual,
        expected_pieces=reference.readable_pieces(expected),
        actual_pieces=backend.readable_pieces(actual),
        expected_from=source,
    )


def crash_finding(error: EngineError) -> Finding:
    text = error.input if isinstance(error.input, str) else None
    status = Status.FAIL if text is None else max(rarity(text).status, Status.WARN, key=lambda status: status.rank)
    shown = (
        "" if error.input is None else f" on {quote(text) if text is not None else f'the ids {list(error.input[:16])}'}"
    )
    verb = {"raised": "raises an error", "crashed": "crashes", "hung": "hangs"}[error.how]
    return Finding(
        code={"raised": "engine-raises", "crashed": "engine-crashes", "hung": "engine-hangs"}[error.how],
        status=status,
        blame="engine" if error.how != "raised" else "unknown",
        summary=f"{error.engine} {verb}{shown}",
        cause=f"{error.engine}: {error.detail}",
        fix=f"keep such input from {error.engine}, and report it to that project",
        examples=() if text is None else (Example(text=text),),
    )
