"""The report in a terminal, and the lines that Markdown and notebooks share with it."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tokparity.core.results import FILES, Status, worst
from tokparity.core.text import counted, listing, visible
from tokparity.reporting.finding_text import STYLES, finding_text
from tokparity.reporting.verdict import NOUNS, RunVerdict, Verdict

LOG_WIDTH = 100_000  # a log has no width, and folding a name could put any part of it at the start of a line
_ALARMS = {Status.ERROR: "could not check", Status.FAIL: "fails for", Status.WARN: "warns for"}


def output_console() -> Console:
    return Console() if sys.stdout.isatty() else Console(width=LOG_WIDTH)


def say(line: str, style: str = "", console: Console | None = None) -> None:
    """Print one line, with whatever a terminal would act on escaped."""
    (console or output_console()).print(Text(visible(line), style=style), soft_wrap=True)


def plain_table(*headers: str) -> Table:
    return Table(*(Column(Text(visible(header)), overflow="fold") for header in headers), box=None, pad_edge=False)


def print_report(console: Console, verdict: RunVerdict) -> None:
    """Print a whole run. What matters most comes last, where a terminal stops scrolling."""
    _print_findings(console, verdict)
    for status, text in remarks(verdict):
        _print_line(console, status, text)
    for what in verdict.unchecked:
        say(f"not checked: {what}", console=console)
    console.print()
    if len(verdict.models) > 1:
        console.print(_matrix(verdict), "", sep="\n")
    _print_engines(console, verdict)
    run, conclusion = verdict.report.run, verdict.conclusion
    ending = Text(visible(conclusion.why), style=STYLES[Status.FAIL if conclusion.exit_code else Status.PASS])
    tally = f": {verdict.tally}; {run.seconds:g} s, {run.profile} profile, seed {run.seed}"
    console.print(Text.assemble(ending, tally), soft_wrap=True)


def remarks(verdict: RunVerdict) -> Iterator[tuple[Status, str]]:
    """Say what did not run and why, and which entries of `known:` match nothing."""
    report = verdict.report
    for stale in report.stale:
        yield Status.WARN, f'{stale.place}: the known finding "{stale.code}" of {stale.model} is stale: remove it'
    for reason, cells in verdict.not_run(Status.SKIPPED).items():
        engines = listing(dict.fromkeys(report.title(cell.backend) for cell in cells))
        checks = dict.fromkeys(cell.check for cell in cells)
        which = listing(checks) if len(checks) <= 2 else counted(len(checks), "check")
        yield Status.SKIPPED, f"{which} in {engines}: {reason}"
    for column in verdict.columns:
        if column in report.backends and (install := report.backends[column].install):
            yield Status.SKIPPED, f"to check in {report.title(column)}, {install}"
    for reason, cells in verdict.not_run(Status.ERROR).items():
        yield Status.ERROR, f"{listing(dict.fromkeys(cell.model for cell in cells))}: {reason}"


@dataclass(frozen=True)
class EngineLine:
    """One column's verdicts on all the models of a run, in a line."""

    engine: str  # with its version
    status: Status
    why: str


def engine_lines(run: RunVerdict) -> Iterator[EngineLine]:
    report = run.report
    by_column = {
        column: {name: model.columns[column] for name, model in run.models.items() if column in model.columns}
        for column in run.columns
    }
    files_fail = any(verdict.status is Status.FAIL for verdict in by_column.get(FILES, {}).values())
    first_shown_in: dict[object, str] = {}
    for column, verdicts in by_column.items():
        status = worst(verdict.status for verdict in verdicts.values())
        if len(run.models) > 1:
            parts = list(_troubled_models(verdicts))
        else:
            parts = list(_worst_finding(*verdicts.values(), engine=report.title(column), shown=first_shown_in))
        if files_fail and status is Status.PASS:
            parts.append("nothing beyond what fails in the model files")
        if column != FILES and status in (Status.PASS, Status.KNOWN, Status.WARN):
            tried = dict.fromkeys(trial for verdict in verdicts.values() for trial in verdict.tried)
            parts.append(f"tried {', '.join(tried)}" if tried else "tried only loading and settings")
        parts += _what_was_skipped(list(verdicts.values()), status)
        version = report.backends[column].version if column in report.backends else None
        yield EngineLine(f"{report.title(column)} {version or ''}".strip(), status, "; ".join(parts))


def _troubled_models(verdicts: dict[str, Verdict]) -> Iterator[str]:
    for status, words in _ALARMS.items():
        models = [name for name, verdict in verdicts.items() if verdict.status is status]
        if len(models) == len(verdicts) > 2:
            yield f"{words} all {len(models)}"
        elif models:
            yield f"{words} {listing(models, limit=3)}"


def _worst_finding(verdict: Verdict, *, engine: str, shown: dict[object, str]) -> Iterator[str]:
    """`shown` has the engine beside which each finding was first given, so that no sentence is repeated."""
    alarms = [cause for cause in verdict.causes if cause.finding.status in _ALARMS]
    if verdict.status is Status.ERROR:
        yield "could not be checked"
    elif alarms:
        first_engine = shown.setdefault(alarms[0].key, engine)
        words = alarms[0].finding.summary if first_engine == engine else f"as for {first_engine}"
        yield f"{words} (and {len(alarms) - 1:,} more)" if len(alarms) > 1 else words


def _what_was_skipped(verdicts: list[Verdict], status: Status) -> Iterator[str]:
    skipped = [cell for verdict in verdicts for cell in verdict.skipped]
    if not skipped:
        return
    if status is Status.SKIPPED:
        yield skipped[0].reason or ""
    elif any(verdict.lacks_generation for verdict in verdicts):
        yield f"{counted(len(skipped), 'check')} did not run, generation among them"
    else:
        yield f"{counted(len(skipped), 'check')} did not run"


def _print_findings(console: Console, verdict: RunVerdict) -> None:
    """Failures and warnings are shown whole, and the others in a line each."""
    for cause in verdict.causes:
        finding = cause.finding
        if finding.status in (Status.FAIL, Status.WARN):
            console.print(finding_text(finding, cause.cells, verdict.report.title), end="\n\n", soft_wrap=True)
            continue
        line = finding.summary
        if len(verdict.models) > 1:
            line = f"{listing(dict.fromkeys(cell.model for cell in cause.cells))}: {line}"
        if finding.grade:
            line += f" (accepted {NOUNS[finding.grade]}: {finding.accepted})"
        _print_line(console, finding.status, f"{line}  [{finding.code}]")


def _matrix(run: RunVerdict) -> Table:
    table = plain_table("model", *map(run.report.title, run.columns))
    for name, model in run.models.items():
        verdicts = [model.columns.get(column) for column in run.columns]
        labels = [
            Text(verdict.label, STYLES[verdict.status]) if verdict else Text("n/a", "dim") for verdict in verdicts
        ]
        table.add_row(Text(visible(name)), *labels)
    return table


def _print_engines(console: Console, verdict: RunVerdict) -> None:
    lines = list(engine_lines(verdict))
    width = max((len(visible(line.engine)) for line in lines), default=0)
    say(f"Verdict for {listing(verdict.models) if len(verdict.models) == 1 else 'each engine'}", "bold", console)
    for line in lines:
        status = (f"{line.status.upper():<7}", STYLES[line.status])
        text = Text.assemble(f"  {visible(line.engine):<{width}}  ", status, " ", visible(line.why))
        text.rstrip()
        console.print(text, soft_wrap=True)
    for sentence in verdict.scope:
        say(f"  {sentence}", "dim", console)


def _print_line(console: Console, status: Status, text: str) -> None:
    console.print(Text.assemble((f"{status.upper():<5}", STYLES[status]), "  ", visible(text)), soft_wrap=True)
