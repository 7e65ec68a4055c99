"""Each model's latest run, and when each of its cells changed."""

from collections import defaultdict

from tokparity.core.results import FILES, BackendInfo, Cell, Finding, ModelInfo, Report, RunInfo, Status, worst
from tokparity.reporting import summary
from tokparity.reporting.legacy import is_same
from tokparity.reporting.site.standing import Event, LatestRun, word
from tokparity.reporting.summary import MatrixEntry
from tokparity.reporting.titles import title


class History:
    """Takes reports from the earliest to the latest, and keeps only what is shown."""

    def __init__(self) -> None:
        self.models: dict[str, LatestRun] = {}
        self.runs: list[tuple[RunInfo, str]] = []  # each with its tally
        self.rules: dict[str, str] = {}
        self._backends: dict[str, dict[str, BackendInfo]] = {}  # by model

    def add(self, report: Report) -> None:
        versions = {name: summary.version(report, name) for name in summary.columns(report)}
        latest = {}
        for name, entries in summary.matrix(report).items():
            now = LatestRun(name, report.run, report.complete, report.models[name], versions, entries)
            backends = report.backends
            if before := self.models.pop(name, None):
                now = _with_earlier_results(before, now)
                now.events = _events(before, now) + before.events
                backends = self._backends[name] | {key: info for key, info in backends.items() if info.version}
                backends = report.backends | backends
            elif self.runs:
                came = [cause.finding for cause in now.causes if cause.finding.status is Status.FAIL]
                now.events = [Event(now.run.started, name, now.overall.status, came=came)]
            latest[name], self._backends[name] = now, backends
        self.models = latest | self.models
        self.rules |= report.checks
        self.runs.append((report.run, summary.tally(report) + ", cut short" * (not report.complete)))

    def as_report(self, last: Report) -> Report:
        """The last run, with the latest result of every model and check that it lacks."""
        backends: dict[str, list[BackendInfo]] = {name: [info] for name, info in last.backends.items()}
        infos = {}
        for model in self.models.values():
            is_older = model.name not in last.models
            used = sorted({cell.backend for cell in model.cells if is_older or cell.started} - {FILES})
            for name in used:
                backends.setdefault(name, []).append(self._backends[model.name][name])
            dated = {"started": model.run.started, "versions": {name: model.versions[name] for name in used}}
            infos[model.name] = model.info.model_copy(update=dated) if is_older else model.info
        changes = {
            "complete": all(model.complete for model in self.models.values()) and last.complete,
            "backends": {name: BackendInfo.joined(all_of_them) for name, all_of_them in backends.items()},
            "models": infos,
            "checks": self.rules,
            "results": tuple(cell for model in self.models.values() for cell in model.cells),
        }
        return last.model_copy(update=changes)


def _with_earlier_results(before: LatestRun, now: LatestRun) -> LatestRun:
    """A check that the later run did not make keeps its result and its date, until the release's files change."""
    is_same_release = _is_same_release(before.info, now.info)
    lacks_the_gguf = bool(before.info.gguf and not now.info.gguf)
    cells = {cell.place: cell for cell in now.cells}
    for old in before.cells:
        new = cells.get(old.place)
        is_open = new is None or new.status is Status.SKIPPED or (new.status is Status.INAPPLICABLE and lacks_the_gguf)
        if not is_open:
            continue
        started = old.started or before.run.started
        is_reminder = old.status is Status.SKIPPED and old.started is not None
        if is_reminder or (is_same_release and old.status not in (Status.SKIPPED, Status.INAPPLICABLE)):
            cells[old.place] = old.model_copy(update={"started": started})
        elif old.status.rank > Status.PASS.rank:
            reason = f"it was {word(old.status)} on {started[:10]}, and has not been checked since the files changed"
            reminder = {"status": Status.SKIPPED, "reason": reason, "findings": (), "started": started}
            cells[old.place] = old.model_copy(update=reminder)
    entries = {name: MatrixEntry([]) for name in (*now.entries, *(cell.backend for cell in cells.values()))}
    for cell in cells.values():
        entries[cell.backend].cells.append(cell)
    info = now.info
    if is_same_release:
        files = (before.info.files or {}) | (now.info.files or {})
        info = _with_earlier_facts(before.info, now).model_copy(update={"files": files or None})
        info = info.model_copy(update={"gguf": now.info.gguf or before.info.gguf})
    versions = {name: now.versions.get(name) or before.versions.get(name, "") for name in entries}
    return LatestRun(now.name, now.run, now.complete, info, versions, entries)


def _with_earlier_facts(before: ModelInfo, now: LatestRun) -> ModelInfo:
    """An engine that was checked again may need other settings than it did, or none."""
    checked = {cell.backend for cell in now.cells if cell.status.ran}
    settings = {name: lines for name, lines in (before.settings or {}).items() if name not in checked}
    joined = now.info.joined(before.model_copy(update={"settings": settings}))
    return joined.model_copy(update={"tokens": before.tokens | now.info.tokens})


def _is_same_release(before: ModelInfo, now: ModelInfo) -> bool:
    """Reports from before 0.3.0 have no digests of the files. With no sign of a change, a failure must stay."""
    if before.use != now.use:
        return False
    if before.files and now.files:
        return all(before.files[part] == now.files[part] for part in before.files.keys() & now.files.keys())
    pairs = ((before.revision, now.revision), (before.fingerprints, now.fingerprints))
    return not any(old and new and old != new for old, new in pairs)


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
