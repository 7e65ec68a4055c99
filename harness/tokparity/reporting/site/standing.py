"""Where a model stands in each column. A fault of the release is counted once, in the release's own."""

from dataclasses import dataclass, field
from functools import cached_property

from tokparity.core.results import FILES, Cell, Finding, ModelInfo, RunInfo, Status, cell_status, worst
from tokparity.reporting import summary
from tokparity.reporting.site import names
from tokparity.reporting.summary import Cause, MatrixEntry
from tokparity.reporting.titles import in_order

_TOOL_CHECKS = ("reply.call", "reply.parallel", "reply.arguments")
_WORDS: dict[str, str] = {Status.KNOWN: "known fault", Status.SKIPPED: "not run", Status.INAPPLICABLE: "n/a"}
_LEFT_OUT = {"tokenizer only": "generation not run", "no loop": "GPU loop not run", "in part": "some checks not run"}


def word(status: str) -> str:
    return _WORDS.get(status, status)


@dataclass(frozen=True)
class Standing:
    """One model in one column. Each cause has the grade that it has here."""

    entry: MatrixEntry
    own: list[Cause]
    inherited: list[Cause]  # the release's failures that show here, beside which it must not read as a pass
    complete: bool
    is_narrowed: bool = False  # the run left out some of its checks

    @cached_property
    def status(self) -> Status:
        bare = (cell.status for cell in self.entry.cells if not cell.findings or cell.status is Status.ERROR)
        findings = [cause.finding for cause in (*self.own, *self.inherited)]
        has_run = findings or any(cell.status.ran for cell in self.entry.cells)
        found = worst([*bare, *[cell_status(findings)] * bool(has_run)])
        return Status.SKIPPED if found is Status.PASS and not self.complete else found

    @property
    def is_inherited(self) -> bool:
        own = cell_status(cause.finding for cause in self.own)
        return bool(self.inherited) and own.rank < self.status.rank < Status.ERROR.rank

    @property
    def word(self) -> str:
        is_open = not self.complete and (self.status is Status.SKIPPED or not self.entry.cells)
        return "cut short" if is_open else word(self.status)

    @property
    def remark(self) -> str:
        if self.is_inherited:
            return "see release"
        if self.status not in (Status.PASS, Status.KNOWN, Status.WARN):
            return ""
        return _LEFT_OUT.get("in part" if self.is_narrowed else self.entry.remark, "")

    @property
    def as_of(self) -> str:
        """The day of its oldest result, if some are from an earlier run."""
        return min((cell.started[:10] for cell in self.entry.cells if cell.started and cell.status.ran), default="")

    @property
    def tools(self) -> Status | None:
        """Whether tool calls came back as calls. None if none was tried."""
        found = worst(cell.status for cell in self.entry.cells if cell.check in _TOOL_CHECKS)
        return found if found.ran or found is Status.ERROR else None


@dataclass(frozen=True)
class Event:
    """The checks of one model on one backend that changed in the same way. A model that is new has no backend."""

    started: str
    model: str
    after: Status
    before: Status | None = None
    backend: str | None = None
    checks: list[str] = field(default_factory=list)
    came: list[Finding] = field(default_factory=list)
    went: list[Finding] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)  # what changed with it


@dataclass
class LatestRun:
    """A model as its latest run found it."""

    name: str
    run: RunInfo
    complete: bool
    info: ModelInfo
    versions: dict[str, str]
    entries: dict[str, MatrixEntry]
    events: list[Event] = field(default_factory=list)  # the latest first

    @cached_property
    def cells(self) -> list[Cell]:
        return [cell for entry in self.entries.values() for cell in entry.cells]

    @cached_property
    def causes(self) -> list[Cause]:
        return summary.grouped(self.cells)

    @cached_property
    def overall(self) -> Standing:
        return Standing(MatrixEntry(self.cells), self.causes, [], self.complete, self._has_fewer_checks)

    @cached_property
    def standings(self) -> dict[str, Standing]:
        """In the columns that apply to it."""
        shared = [cause for cause in self.causes if self._is_the_releases(cause)]
        keys, found = {_key(cause.finding) for cause in shared}, {}
        for name in in_order(self.entries):
            here = summary.grouped((entry := self.entries[name]).cells)
            own = [cause for cause in here if _key(cause.finding) not in keys]
            inherited = [cause for cause in here if cause not in own and name != FILES and _may_fail(cause.finding)]
            own = shared + own if name == FILES else own
            one = Standing(entry, own, inherited, self.complete, self._has_fewer_checks)
            if one.status is not Status.INAPPLICABLE:
                found[name] = one
        return found

    @cached_property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(cell.reason or "" for cell in self.cells if cell.status is Status.ERROR))

    def anchor(self, finding: Finding) -> str | None:
        """None for a finding that it no longer has."""
        return self._anchors.get(_key(finding))

    def shown_in(self, cause: Cause) -> list[tuple[str, Status]]:
        """The columns that count it, each with its grade there."""
        return [
            (name, one.finding.status)
            for name, standing in self.standings.items()
            for one in (*standing.own, *standing.inherited)
            if _key(one.finding) == _key(cause.finding)
        ]

    @property
    def _has_fewer_checks(self) -> bool:
        narrowings = (summary.OWN_CHECKS_ONLY, *map(summary.NARROWED.format, ("-k", "--lf")))
        return any(line in narrowings for line in self.info.unchecked or ())

    @cached_property
    def _anchors(self) -> dict[object, str]:
        return {_key(cause.finding): names.anchor(self.name, cause.finding) for cause in self.causes}

    def _is_the_releases(self, cause: Cause) -> bool:
        """It is as grave with no engine, or it is no engine's fault and none that looked for it is spared."""
        shown, checks = {cell.backend for cell in cause.cells} - {FILES}, {cell.check for cell in cause.cells}
        is_the_ggufs = cause.finding.blame == "conversion"  # which spares every engine that reads the source
        tried = {cell.backend for cell in self.cells if (is_the_ggufs or cell.check in checks) and cell.status.ran}
        alone = (item for cell in cause.cells if cell.backend == FILES for item in cell.findings)
        if any(_key(item) == _key(cause.finding) and item.status is cause.finding.status for item in alone):
            return True
        return len(shown) > 1 and shown >= tried - {FILES} and cause.finding.blame in ("model", "conversion")


def _key(finding: Finding) -> object:
    return finding.identity, finding.status is Status.KNOWN


def _may_fail(finding: Finding) -> bool:
    """An accepted finding of 0.1.0 does not tell its grade."""
    return finding.status is Status.FAIL or (finding.status is Status.KNOWN and finding.grade is not Status.WARN)
