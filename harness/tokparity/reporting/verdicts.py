"""A run in one line for each engine."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokparity.core.results import FILES, Report, Status, worst
from tokparity.core.text import counted, listing
from tokparity.reporting import summary
from tokparity.reporting.summary import MatrixEntry
from tokparity.reporting.titles import title

_ALARMS = {Status.ERROR: "could not check", Status.FAIL: "fails for", Status.WARN: "warns for"}


@dataclass(frozen=True)
class EngineVerdict:
    engine: str  # with its version
    status: Status
    why: str


def engine_verdicts(report: Report) -> Iterator[EngineVerdict]:
    rows = summary.matrix(report)
    files_fail = any(entries[FILES].status is Status.FAIL for entries in rows.values())
    told: dict[object, str] = {}
    for name in summary.applicable_columns(report):
        entries = {model: entries[name] for model, entries in rows.items() if entries[name].cells}
        status = worst(entry.status for entry in entries.values())
        parts = list(_by_model(entries) if len(rows) > 1 else _by_finding(next(iter(entries.values())), told))
        if files_fail and status is Status.PASS:
            parts.append("nothing beyond what fails in the model files")
        if name != FILES and status in (Status.PASS, Status.KNOWN, Status.WARN):
            tried = MatrixEntry([cell for entry in entries.values() for cell in entry.cells]).tried
            parts.append(f"tried {', '.join(tried)}" if tried else "tried only loading and settings")
        skipped = [cell for entry in entries.values() for cell in entry.cells if cell.status is Status.SKIPPED]
        if status is Status.SKIPPED:
            parts.append(skipped[0].reason or "")
        elif skipped:
            among = ", generation among them" * any(cell.check == summary.GENERATION for cell in skipped)
            parts.append(f"{counted(len(skipped), 'check')} did not run{among}")
        version = report.backends[name].version if name in report.backends else None
        yield EngineVerdict(f"{title(name)} {version or ''}".strip(), status, "; ".join(parts))


def scope(report: Report) -> Iterator[str]:
    """What the verdicts do not claim."""
    if adapters := [name for name, info in report.models.items() if info.is_adapter]:
        yield f"The verdict for {listing(adapters)} holds once the adapter is merged into its base."
    yield summary.NO_WEIGHTS


def _by_model(entries: dict[str, MatrixEntry]) -> Iterator[str]:
    for status, words in _ALARMS.items():
        if models := [model for model, entry in entries.items() if entry.status is status]:
            yield f"{words} {f'all {len(models)}' if len(models) == len(entries) > 2 else listing(models, limit=3)}"


def _by_finding(entry: MatrixEntry, told: dict[object, str]) -> Iterator[str]:
    """The worst. `told` has the engine for which each was first given."""
    if entry.status is Status.ERROR:
        yield "could not be checked"
    elif causes := [cause for cause in summary.grouped(entry.cells) if cause.finding.status in _ALARMS]:
        finding, engine = causes[0].finding, title(entry.cells[0].backend)
        first = told.setdefault(finding.identity, engine)
        more = f" (and {len(causes) - 1:,} more)" * (len(causes) > 1)
        yield (finding.summary if first == engine else f"as for {first}") + more
