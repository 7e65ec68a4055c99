"""A report as its readers want it: a matrix, one entry for each cause, and the exit code that it earns."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from urllib.parse import unquote

from tokparity.core.results import FILES, BackendInfo, Cell, Finding, Report, Status, worst
from tokparity.core.text import counted, listing

GENERATION = "eos.generation"
NOUNS = {Status.FAIL: "failure", Status.WARN: "warning", Status.KNOWN: "accepted finding", Status.NOTE: "note"}
NARROWED = "the checks that {} left out: run without it"
NO_WEIGHTS = "No engine was given the model's weights or architecture, so a pass does not show that it can run them."
_TRIALS = {
    "tokenizing": ("parity.", "roundtrip.", "special.markers", "endpoint.ids"),
    "chat prompts": ("chat.ids", "chat.rendering", "endpoint.prompt"),
    "stop tokens": ("eos.", "endpoint.stop"),
    "replies": ("reply.plain", "reply.thought"),
    "tool calls": ("reply.call", "reply.parallel", "reply.arguments"),
}
OWN_CHECKS_ONLY = "everything but your own checks: run pytest with no path, or `tokparity check`"


@dataclass(frozen=True)
class MatrixEntry:
    """All the checks of one model on one backend."""

    cells: list[Cell]

    @property
    def status(self) -> Status:
        return worst(cell.status for cell in self.cells)

    @property
    def remark(self) -> str:
        """Keeps an entry with skipped checks from reading as a full pass."""
        skipped = {cell.check for cell in self.cells if cell.status is Status.SKIPPED}
        if not skipped or self.status in (Status.SKIPPED, Status.ERROR):
            return ""
        if GENERATION in skipped and skipped <= {GENERATION, "eos.streaming"}:
            return (
                "no loop"
                if any(cell.check == "reply.plain" and cell.status.ran for cell in self.cells)
                else "tokenizer only"
            )
        return "" if self.status is Status.FAIL else "in part"

    @property
    def tried(self) -> list[str]:
        """What the checks that ran have shown about the engine."""
        ran = [cell.check for cell in self.cells if cell.status.ran]
        return [what for what, checks in _TRIALS.items() if any(check.startswith(checks) for check in ran)]

    @property
    def word(self) -> str:
        return "not run" if not self.cells else "n/a" if self.status is Status.INAPPLICABLE else str(self.status)

    @property
    def label(self) -> str:
        return f"{self.word} ({self.remark})" if self.remark else self.word


@dataclass(frozen=True)
class Cause:
    """One finding, with every cell in which it shows."""

    finding: Finding
    cells: list[Cell]  # the first is the one that the finding is taken from


def columns(report: Report) -> list[str]:
    return [FILES, *report.backends]


def applicable_columns(report: Report) -> list[str]:
    """Without the engines for which no model has a file."""
    applies = {cell.backend for cell in report.results if cell.status is not Status.INAPPLICABLE}
    return [name for name in columns(report) if name in applies]


def version(report: Report, column: str) -> str:
    info = report.backends.get(column, BackendInfo())
    return (info.version or "") + (f" ({info.build})" if info.build else "")


def matrix(report: Report) -> dict[str, dict[str, MatrixEntry]]:
    rows = {model: {name: MatrixEntry([]) for name in columns(report)} for model in report.models}
    for cell in report.results:
        rows[cell.model][cell.backend].cells.append(cell)
    return rows


def causes(report: Report) -> list[Cause]:
    """Each model's own, the worst first."""
    return grouped(report.results)


def grouped(cells: Iterable[Cell]) -> list[Cause]:
    """An accepted finding is kept apart from the same cause where it is not accepted."""
    groups: dict[tuple[object, ...], list[tuple[Finding, Cell]]] = defaultdict(list)
    for cell in cells:
        for finding in cell.findings:
            groups[cell.model, finding.identity, finding.status is Status.KNOWN].append((finding, cell))
    found = []
    for group in groups.values():
        group.sort(key=lambda pair: _how_telling(*pair), reverse=True)
        found.append(Cause(group[0][0], [cell for _, cell in group]))
    return sorted(found, key=lambda cause: -cause.finding.status.rank)


def distinct_causes(report: Report) -> list[Cause]:
    """Once for all the models that have it, whatever their GGUFs are called."""
    joined: dict[tuple[object, ...], Cause] = {}
    for cause in causes(report):
        finding, gguf = cause.finding, report.models[cause.cells[0].model].gguf or ""
        words = json.dumps(
            [json.loads(finding.identity[1]) if finding.has_values else None, finding.cause, finding.fix]
        )
        if (name := unquote(gguf.rpartition("/")[2])).lower().endswith(".gguf"):
            words = words.replace(json.dumps(name)[1:-1], "")
        joined.setdefault((finding.code, finding.status, finding.accepted, words), Cause(finding, [])).cells.extend(
            cause.cells
        )
    return list(joined.values())


def not_run(report: Report, status: Status) -> dict[str, list[Cell]]:
    """The cells with this status, by their reason."""
    reasons: dict[str, list[Cell]] = defaultdict(list)
    for cell in report.results:
        if cell.status is status:
            reasons[cell.reason or ""].append(cell)
    return reasons


def unchecked(report: Report) -> list[str]:
    """What the run left out, naming the models unless it is so for all."""
    models: dict[str, list[str]] = defaultdict(list)
    for name, info in report.models.items():
        for what in info.unchecked or ():
            models[what].append(name)
    return [what if len(own) == len(report.models) else f"for {listing(own)}, {what}" for what, own in models.items()]


def tally(report: Report) -> str:
    """Findings are counted as they are shown: each once, however many checks it touches."""
    found = Counter(cause.finding.status for cause in distinct_causes(report))
    counts = Counter(cell.status for cell in report.results)
    cached = sum(cell.cached and cell.status.ran for cell in report.results)
    findings = ", ".join(counted(found[status], noun) for status, noun in NOUNS.items() if found[status])
    checks = counted(sum(count for status, count in counts.items() if status.ran), "check")
    checks += f" ({cached:,} from the cache)" * bool(cached)
    checks += f", {counts[Status.SKIPPED]:,} more skipped" * bool(counts[Status.SKIPPED])
    checks += f", {counts[Status.ERROR]:,} more in error" * bool(counts[Status.ERROR])
    return f"{findings or 'no finding'} in {checks}"


def _how_telling(finding: Finding, cell: Cell) -> tuple[object, ...]:
    is_main_check = cell.check in ("parity.text", GENERATION)
    return finding.status.rank, bool(finding.examples), is_main_check, cell.check != "parity.decode"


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
    beyond_loading = {cell.status for cell in report.results if not cell.check.startswith("loading.")}
    if Status.SKIPPED in beyond_loading and not any(status.ran for status in beyond_loading):
        return Verdict(2, "nothing was checked beyond loading")
    if strict and Status.WARN in statuses:
        return Verdict(1, "failed: a warning fails a strict run")
    if any(OWN_CHECKS_ONLY in (info.unchecked or ()) for info in report.models.values()):
        return Verdict(0, "your own checks hold, and none of tokparity's ran")
    return Verdict(0, "passed")
