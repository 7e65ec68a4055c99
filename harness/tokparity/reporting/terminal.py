"""The report in a terminal."""

import sys
from collections.abc import Iterator

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tokparity.core.results import Report, Status
from tokparity.core.text import counted, listing, visible
from tokparity.reporting import summary
from tokparity.reporting.finding_text import STYLES, finding_text
from tokparity.reporting.summary import Verdict
from tokparity.reporting.titles import title
from tokparity.reporting.verdicts import engine_verdicts, scope

LOG_WIDTH = 100_000  # a log has no width, and folding a name could put any part of it at the start of a line


def output_console() -> Console:
    return Console() if sys.stdout.isatty() else Console(width=LOG_WIDTH)


def say(line: str, style: str = "", console: Console | None = None) -> None:
    (console or output_console()).print(Text(visible(line), style=style), soft_wrap=True)


def print_report(console: Console, report: Report, verdict: Verdict) -> None:
    """What matters most comes last, where a terminal stops."""
    causes = summary.distinct_causes(report)
    for cause in causes:
        if cause.finding.status in (Status.FAIL, Status.WARN):
            console.print(finding_text(cause.finding, cause.cells), end="\n\n", soft_wrap=True)
    for cause in causes:
        if (finding := cause.finding).status in (Status.KNOWN, Status.NOTE):
            models = f"{listing(dict.fromkeys(cell.model for cell in cause.cells))}: " * (len(report.models) > 1)
            why = f" (accepted {summary.NOUNS[finding.grade]}: {finding.accepted})" if finding.grade else ""
            _line(console, finding.status, f"{models}{finding.summary}{why}  [{finding.code}]")
    for status, text in remarks(report):
        _line(console, status, text)
    for what in summary.unchecked(report):
        say(f"not checked: {what}", console=console)
    console.print()
    if len(report.models) > 1:
        console.print(_matrix(report), "", sep="\n")
    _print_verdicts(console, report)
    run = report.run
    ending = Text(visible(verdict.why), style=STYLES[Status.FAIL if verdict.exit_code else Status.PASS])
    tally = f": {summary.tally(report)}; {run.seconds:g} s, {run.profile} profile, seed {run.seed}"
    console.print(Text.assemble(ending, tally), soft_wrap=True)


def remarks(report: Report) -> Iterator[tuple[Status, str]]:
    """What did not run and why, and what models.yaml accepts in vain."""
    for stale in report.stale:
        yield Status.WARN, f'{stale.place}: the known finding "{stale.code}" of {stale.model} is stale: remove it'
    for reason, cells in summary.not_run(report, Status.SKIPPED).items():
        engines = listing(dict.fromkeys(title(cell.backend) for cell in cells))
        checks = dict.fromkeys(cell.check for cell in cells)
        which = listing(checks) if len(checks) <= 2 else counted(len(checks), "check")
        yield Status.SKIPPED, f"{which} in {engines}: {reason}"
    for name in summary.applicable_columns(report):
        if name in report.backends and (install := report.backends[name].install):
            yield Status.SKIPPED, f"to check in {title(name)}, {install}"
    for reason, cells in summary.not_run(report, Status.ERROR).items():
        yield Status.ERROR, f"{listing(dict.fromkeys(cell.model for cell in cells))}: {reason}"


def plain_table(*headers: str) -> Table:
    return Table(*(Column(Text(visible(header)), overflow="fold") for header in headers), box=None, pad_edge=False)


def _matrix(report: Report) -> Table:
    table = plain_table("model", *map(title, columns := summary.applicable_columns(report)))
    for model, entries in summary.matrix(report).items():
        labels = (Text(entry.label, style=STYLES[entry.status]) for entry in map(entries.__getitem__, columns))
        table.add_row(Text(visible(model)), *labels)
    return table


def _print_verdicts(console: Console, report: Report) -> None:
    verdicts = list(engine_verdicts(report))
    width = max((len(visible(one.engine)) for one in verdicts), default=0)
    say(f"Verdict for {listing(report.models) if len(report.models) == 1 else 'each engine'}", "bold", console)
    for one in verdicts:
        word = (f"{one.status.upper():<7}", STYLES[one.status])
        line = Text.assemble(f"  {visible(one.engine):<{width}}  ", word, " ", visible(one.why))
        line.rstrip()
        console.print(line, soft_wrap=True)
    for sentence in scope(report):
        say(f"  {sentence}", "dim", console)


def _line(console: Console, status: Status, text: str) -> None:
    console.print(Text.assemble((f"{status.upper():<5}", STYLES[status]), "  ", visible(text)), soft_wrap=True)
