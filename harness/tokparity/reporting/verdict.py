"""The exit code that a report earns."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from tokparity.results import Report, Status


@dataclass(frozen=True)
class Verdict:
    exit_code: int
    why: str


def verdict(report: Report, *, strict: bool = False, require: Collection[str] = ()) -> Verdict:
    statuses = {cell.status for cell in report.results}
    if Status.ERROR in statuses:
        return Verdict(2, "some checks could not be made")
    if not report.complete:
        return Verdict(2, "the run was cut short")
    if report.run.shard and not report.results:
        return Verdict(0, f"shard {report.run.shard} is empty")
    for name in require:
        cells = [cell for cell in report.results if cell.backend == name]
        if skipped := next((cell for cell in cells if cell.status is Status.SKIPPED), None):
            return Verdict(2, f"{name} is required, and {skipped.check} was skipped: {skipped.reason}")
        if not any(cell.status.ran for cell in cells) and not report.run.shard:  # another shard may have its models
            return Verdict(2, f"{name} is required, and none of its checks ran")
    if not any(status.ran for status in statuses):
        return Verdict(2, "no check ran")
    if Status.FAIL in statuses:
        return Verdict(1, "failed")
    if strict and Status.WARN in statuses:
        return Verdict(1, "failed: a warning fails a strict run")
    return Verdict(0, "passed")
