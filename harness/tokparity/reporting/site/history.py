"""Each model's latest results on a site, and when each of them changed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from tokparity.core.results import FILES, BackendInfo, Cell, Finding, ModelInfo, Report, RunInfo, Status, worst
from tokparity.reporting import legacy
from tokparity.reporting.site.names import anchor
from tokparity.reporting.verdict import ModelVerdict, RunVerdict, status_word


@dataclass(frozen=True)
class Mention:
    """What the history keeps of a finding."""

    summary: str
    anchor: str

    @classmethod
    def of(cls, model: str, finding: Finding) -> "Mention":
        return cls(finding.summary, anchor(model, finding))


@dataclass(frozen=True)
class Event:
    """The checks of one model in one engine that changed in the same way. A model that is new has no backend."""

    started: str
    model: str
    after: Status
    before: Status | None = None
    backend: str | None = None
    checks: list[str] = field(default_factory=list)
    came: list[Mention] = field(default_factory=list)
    went: list[Mention] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)  # what else changed between the two runs

    @property
    def is_bad_news(self) -> bool:
        return self.after in (Status.FAIL, Status.ERROR) and (self.after is not self.before or bool(self.came))


@dataclass(frozen=True)
class SiteModel(ModelVerdict):
    """A model's verdict as of its latest run, with the results of earlier runs that still hold."""

    run: RunInfo
    events: list[Event]  # the latest first

    def version(self, column: str) -> str:
        return self.engines.get(column, BackendInfo()).full_version

    @cached_property
    def anchors(self) -> set[str]:
        """The ids of the findings that it has now."""
        return {anchor(self.name, cause.finding) for cause in self.causes}


@dataclass
class History:
    """It takes reports from the earliest to the latest, and keeps only what the site shows."""

    models: dict[str, SiteModel] = field(default_factory=dict)
    runs: list[tuple[RunInfo, str]] = field(default_factory=list)  # each with its tally
    rules: dict[str, str] = field(default_factory=dict)

    def add(self, report: Report) -> None:
        verdict = RunVerdict(report)
        latest = {}
        for name, model in verdict.models.items():
            now = SiteModel(name, model.info, model.cells, model.engines, model.is_complete, report.run, [])
            if before := self.models.pop(name, None):
                before = _comparable_with(before, now)
                now = _with_earlier_results(before, now)
                now.events.extend(_events(before, now) + before.events)
            elif self.runs:
                came = [Mention.of(name, cause.finding) for cause in now.causes if cause.finding.status is Status.FAIL]
                now.events.append(Event(now.run.started, name, now.overall.status, came=came))
            latest[name] = now
        self.models = latest | self.models
        self.rules |= report.checks
        self.runs.append((report.run, verdict.tally if report.complete else f"{verdict.tally}, cut short"))

    def as_report(self, last: Report) -> Report:
        """Return the last run, with the latest result of every model and check that it lacks."""
        backends: dict[str, list[BackendInfo]] = {name: [info] for name, info in last.backends.items()}
        infos = {}
        for model in self.models.values():
            is_older = model.name not in last.models
            from_earlier_runs = sorted({cell.backend for cell in model.cells if is_older or cell.started} - {FILES})
            for column in from_earlier_runs:
                backends.setdefault(column, []).append(model.engines[column])
            infos[model.name] = model.info
            if is_older:
                versions = {column: model.version(column) for column in from_earlier_runs}
                infos[model.name] = model.info.model_copy(update={"started": model.run.started, "versions": versions})
        changes = {
            "complete": all(model.is_complete for model in self.models.values()) and last.complete,
            "backends": {name: BackendInfo.joined(versions) for name, versions in backends.items()},
            "models": infos,
            "checks": self.rules,
            "results": tuple(cell for model in self.models.values() for cell in model.cells),
        }
        return last.model_copy(update=changes)


def _comparable_with(before: SiteModel, now: SiteModel) -> SiteModel:
    """Give the findings of an old release's run the place and values that they have in the later run."""
    if before.run.tokparity not in legacy.OLD_VERSIONS:
        return before
    later = [cause.finding for cause in now.causes]

    def upgraded(cell: Cell) -> Cell:
        findings = tuple(legacy.with_values(finding, later) for finding in cell.findings)
        return cell.model_copy(update={"findings": findings}) if findings else cell

    return replace(before, cells=list(map(upgraded, before.cells)))


def _with_earlier_results(before: SiteModel, now: SiteModel) -> SiteModel:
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
            was = f"it was {status_word(old.status)} on {started[:10]}"
            reason = f"{was}, and has not been checked since the files changed"
            reminder = {"status": Status.SKIPPED, "reason": reason, "findings": (), "started": started}
            cells[old.place] = old.model_copy(update=reminder)
    kept_columns = {cell.backend for cell in cells.values()}
    engines = dict(now.engines)
    for column, engine in before.engines.items():
        if column in kept_columns and not engines.get(column, BackendInfo()).version:
            engines[column] = engine
    info = _with_earlier_facts(before.info, now) if is_same_release else now.info
    return replace(now, info=info, cells=list(cells.values()), engines=engines)


def _with_earlier_facts(before: ModelInfo, now: SiteModel) -> ModelInfo:
    """An engine that was checked again may need other settings than it did, or none, so only the others keep theirs."""
    checked = {cell.backend for cell in now.cells if cell.status.ran}
    still_true = {
        name: {column: lines for column, lines in (getattr(before, name) or {}).items() if column not in checked}
        for name in ("settings", "flags")
    }
    changes = {
        "tokens": before.tokens | now.info.tokens,
        "files": (before.files or {}) | (now.info.files or {}) or None,
        "gguf": now.info.gguf or before.gguf,
        "modelfile": now.info.modelfile if now.info.gguf else before.modelfile,
    }
    return now.info.joined(before.model_copy(update=still_true)).model_copy(update=changes)


def _is_same_release(before: ModelInfo, now: ModelInfo) -> bool:
    """A report may have no digests of the files. With no sign of a change, a failure must stay."""
    if before.use != now.use:
        return False
    if before.files and now.files:
        return all(before.files[part] == now.files[part] for part in before.files.keys() & now.files.keys())
    pairs = ((before.revision, now.revision), (before.fingerprints, now.fingerprints))
    return not any(old and new and old != new for old, new in pairs)


def _events(before: SiteModel, now: SiteModel) -> list[Event]:
    """List what changed between two runs, with one event for the checks of an engine that changed alike."""
    old_cells = {cell.place: cell for cell in before.cells}
    new_cells = {cell.place: cell for cell in now.cells}
    places = new_cells | old_cells if now.is_complete else new_cells
    pairs = {place: (old_cells.get(place), new_cells.get(place)) for place in places}

    # The checks that an engine gains or loses are one change, with the worst of their results.
    gained: dict[str, list[Status]] = defaultdict(list)
    lost: dict[str, list[Status]] = defaultdict(list)
    for (_, backend, _), (old, new) in pairs.items():
        if _state(old) is Status.SKIPPED:
            gained[backend].append(_state(new))
        if _state(new) is Status.SKIPPED:
            lost[backend].append(_state(old))

    events: dict[tuple[str, Status, Status], Event] = {}
    for (_, backend, check), (old, new) in pairs.items():
        came = _only_in(new, old)
        went = _only_in(old, new) if new and new.status.ran else []
        if not (came or went) and _state(old) is _state(new):
            continue
        earlier = worst(lost[backend]) if _state(new) is Status.SKIPPED else _state(old)
        later = worst(gained[backend]) if _state(old) is Status.SKIPPED else _state(new)
        if (backend, earlier, later) not in events:
            versions = _other_versions(before, now, backend)
            events[backend, earlier, later] = Event(
                now.run.started, now.name, later, earlier, backend, versions=versions
            )
        event = events[backend, earlier, later]
        event.checks.append(check)
        _add_new(event.came, (Mention.of(now.name, finding) for finding in came))
        _add_new(event.went, (Mention.of(now.name, finding) for finding in went))
    return list(events.values())


def _add_new(mentions: list[Mention], more: Iterable[Mention]) -> None:
    anchors = {mention.anchor for mention in mentions}
    mentions.extend(mention for mention in more if mention.anchor not in anchors)


def _state(cell: Cell | None) -> Status:
    return Status.SKIPPED if cell is None or cell.status is Status.INAPPLICABLE else cell.status


def _only_in(cell: Cell | None, other: Cell | None) -> list[Finding]:
    """Return the findings of one cell that the other does not have. Notes do not count."""
    in_other = {finding.identity for finding in _alarms(other)}
    return [finding for finding in _alarms(cell) if finding.identity not in in_other]


def _alarms(cell: Cell | None) -> list[Finding]:
    return [finding for finding in cell.findings if finding.status is not Status.NOTE] if cell else []


def _other_versions(before: SiteModel, now: SiteModel, backend: str) -> list[str]:
    """Name the versions that changed. The cell's own engine comes first, and another may be its reference."""
    columns = sorted(before.engines.keys() & now.engines.keys(), key=lambda column: (column != backend, column))
    pairs = [(now.engines[column].title or column, before.version(column), now.version(column)) for column in columns]
    pairs = [(name, old, new) for name, old, new in pairs if old and new]
    pairs += [
        ("model revision", (before.info.revision or "")[:10], (now.info.revision or "")[:10]),
        ("tokparity", before.run.tokparity, now.run.tokparity),
        ("profile", before.run.profile, now.run.profile),
    ]
    return [f"{name} {old or 'none'} → {new or 'none'}" for name, old, new in pairs if old != new]
