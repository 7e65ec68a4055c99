"""Each model's latest run, and when each of its cells changed."""

from collections import defaultdict
from dataclasses import dataclass, field

from tokparity.reporting import summary
from tokparity.reporting.summary import Cause, MatrixEntry
from tokparity.results import Cell, ModelInfo, Report, RunInfo, Status


@dataclass(frozen=True)
class Event:
    """The checks of one model on one backend that changed in the same way."""

    started: str
    model: str
    backend: str
    before: str
    after: str
    checks: list[str]
    versions: list[str]  # what changed with it


@dataclass
class LatestRun:
    """A model as its latest run found it."""

    name: str
    run: RunInfo
    complete: bool
    info: ModelInfo
    versions: dict[str, str]
    entries: dict[str, MatrixEntry]
    causes: list[Cause] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)  # the latest first

    @property
    def overall(self) -> MatrixEntry:
        return MatrixEntry([cell for entry in self.entries.values() for cell in entry.cells])


class History:
    """Takes reports from the earliest to the latest, and keeps only what is shown."""

    def __init__(self) -> None:
        self.models: dict[str, LatestRun] = {}
        self.runs: list[tuple[RunInfo, str]] = []  # each with its tally

    def add(self, report: Report) -> None:
        versions = {name: summary.version(report, name) for name in summary.columns(report)}
        latest = {
            name: LatestRun(name, report.run, report.complete, report.models[name], versions, entries)
            for name, entries in summary.matrix(report).items()
        }
        for cause in summary.causes(report):
            latest[cause.cells[0].model].causes.append(cause)
        for name, now in latest.items():
            if before := self.models.pop(name, None):
                now.events = _events(before, now) + before.events
        self.models = latest | self.models
        self.runs.append((report.run, summary.tally(report)))


def _events(before: LatestRun, now: LatestRun) -> list[Event]:
    was, present = ({cell.place: cell for cell in side.overall.cells} for side in (before, now))
    checks: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for place in dict.fromkeys([*present, *was]):
        old, new = _state(was.get(place)), _state(present.get(place))
        if old != new:
            checks[place[1], old, new].append(place[2])
    return [
        Event(now.run.started, now.name, backend, old, new, names, _other_versions(before, now, backend))
        for (backend, old, new), names in checks.items()
    ]


def _state(cell: Cell | None) -> str:
    if cell is None or cell.status is Status.INAPPLICABLE:
        return "not run"
    codes = sorted({finding.code for finding in cell.findings if finding.status is not Status.NOTE})
    return f"{cell.status} [{', '.join(codes)}]" if codes else cell.status


def _other_versions(before: LatestRun, now: LatestRun, backend: str) -> list[str]:
    """The cell's own engine comes first. Another may be its reference."""
    engines = sorted({*before.versions, *now.versions}, key=lambda name: (name != backend, name))
    pairs = [(name, before.versions.get(name), now.versions.get(name)) for name in engines]
    pairs = [(name, old, new) for name, old, new in pairs if name == backend or (old and new)]
    pairs += [
        ("model revision", before.info.revision, now.info.revision),
        ("tokparity", before.run.tokparity, now.run.tokparity),
        ("profile", before.run.profile, now.run.profile),
    ]
    return [f"{name} {old or 'none'} → {new or 'none'}" for name, old, new in pairs if (old or "") != (new or "")]
