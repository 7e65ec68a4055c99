"""Each model's latest run, and when each of its cells changed."""

from collections import defaultdict

from tokparity.reporting import summary
from tokparity.reporting.site.standing import Event, LatestRun
from tokparity.reporting.titles import title
from tokparity.results import FILES, BackendInfo, Cell, Finding, Report, RunInfo, Status, worst
from tokparity.wording import is_same


class History:
    """Takes reports from the earliest to the latest, and keeps only what is shown."""

    def __init__(self) -> None:
        self.models: dict[str, LatestRun] = {}
        self.runs: list[tuple[RunInfo, str]] = []  # each with its tally
        self.rules: dict[str, str] = {}
        self._backends: dict[str, dict[str, BackendInfo]] = {}  # by model

    def add(self, report: Report) -> None:
        versions = {name: summary.version(report, name) for name in summary.columns(report)}
        latest = {
            name: LatestRun(name, report.run, report.complete, report.models[name], versions, entries)
            for name, entries in summary.matrix(report).items()
        }
        for name, now in latest.items():
            if before := self.models.pop(name, None):
                places = {cell.place for cell in now.cells}
                now.dropped = [cell for cell in before.cells if cell.status.ran and cell.place not in places]
                now.events = _events(before, now) + before.events
            elif self.runs:
                came = [cause.finding for cause in now.causes if cause.finding.status is Status.FAIL]
                now.events = [Event(now.run.started, name, now.overall.status, came=came)]
            self._backends[name] = report.backends
        self.models = latest | self.models
        self.rules |= report.checks
        self.runs.append((report.run, summary.tally(report) + ", cut short" * (not report.complete)))

    def as_report(self, last: Report) -> Report:
        """The last run, with the latest results of every model that it lacks."""
        older = [model for model in self.models.values() if model.name not in last.models]
        backends: dict[str, list[BackendInfo]] = {name: [info] for name, info in last.backends.items()}
        infos = dict(last.models)
        for model in older:
            used = {name: self._backends[model.name][name] for name in {cell.backend for cell in model.cells} - {FILES}}
            for name in filter(used.__contains__, model.entries):
                backends.setdefault(name, []).append(used[name])
            versions = {name: model.versions[name] for name in sorted(used)}
            infos[model.name] = model.info.model_copy(update={"started": model.run.started, "versions": versions})
        changes = {
            "complete": last.complete and all(model.complete for model in older),
            "backends": {name: BackendInfo.joined(all_of_them) for name, all_of_them in backends.items()},
            "models": infos,
            "checks": self.rules,
            "results": (*last.results, *(cell for model in older for cell in model.cells)),
        }
        return last.model_copy(update=changes)


def _events(before: LatestRun, now: LatestRun) -> list[Event]:
    was, present = ({cell.place: cell for cell in side.cells} for side in (before, now))
    changed: dict[tuple[str, Status, Status], list[tuple[str, list[Finding], list[Finding]]]] = defaultdict(list)
    pairs = {place: (was.get(place), present.get(place)) for place in (present | was if now.complete else present)}
    # The checks that an engine gains or loses are one change, with the worst of their results.
    gained, lost = (defaultdict[str, list[Status]](list) for _ in range(2))
    for (_, backend, _), (old, new) in pairs.items():
        gained[backend] += [_state(new)] * (_state(old) is Status.SKIPPED)
        lost[backend] += [_state(old)] * (_state(new) is Status.SKIPPED)
    for place, (old, new) in pairs.items():
        came, went = _lacking(new, old), _lacking(old, new) if new and new.status.ran else []
        if came or went or _state(old) is not _state(new):
            earlier = worst(lost[place[1]]) if _state(new) is Status.SKIPPED else _state(old)
            after = worst(gained[place[1]]) if _state(old) is Status.SKIPPED else _state(new)
            changed[place[1], earlier, after].append((place[2], came, went))
    return [
        Event(
            now.run.started,
            now.name,
            after,
            earlier,
            backend,
            checks=[check for check, _, _ in items],
            came=list({item.identity: item for _, came, _ in items for item in came}.values()),
            went=list({item.identity: item for _, _, went in items for item in went}.values()),
            versions=_other_versions(before, now, backend),
        )
        for (backend, earlier, after), items in changed.items()
    ]


def _state(cell: Cell | None) -> Status:
    return Status.SKIPPED if cell is None or cell.status is Status.INAPPLICABLE else cell.status


def _lacking(cell: Cell | None, other: Cell | None) -> list[Finding]:
    """The findings of one cell that the other does not have."""
    own, others = (
        [item for item in one.findings if item.status is not Status.NOTE] if one else [] for one in (cell, other)
    )
    return [item for item in own if not any(is_same(item, twin) for twin in others)]


def _other_versions(before: LatestRun, now: LatestRun, backend: str) -> list[str]:
    """The cell's own engine comes first. Another may be its reference."""
    engines = sorted({*before.versions, *now.versions}, key=lambda name: (name != backend, name))
    pairs = [(title(name), before.versions.get(name), now.versions.get(name)) for name in engines]
    pairs = [(name, old, new) for name, old, new in pairs if old and new]
    pairs += [
        ("model revision", (before.info.revision or "")[:10], (now.info.revision or "")[:10]),
        ("tokparity", before.run.tokparity, now.run.tokparity),
        ("profile", before.run.profile, now.run.profile),
    ]
    return [f"{name} {old or 'none'} → {new or 'none'}" for name, old, new in pairs if (old or "") != (new or "")]
