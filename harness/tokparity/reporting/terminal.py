"""The report in a terminal."""

import sys
from collections.abc import Sequence
from pathlib import Path

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tokparity.core.results import FILES, Status
from tokparity.core.text import folded, listing, visible
from tokparity.reporting.abilities import State
from tokparity.reporting.answer import ModelAnswer, answers, count_of, first_step, remarks
from tokparity.reporting.finding_text import STYLES, WIDTH, brief_text, problem_text
from tokparity.reporting.verdict import RunVerdict

LOG_WIDTH = 100_000  # a log has no width, and folding a name could put any part of it at the start of a line
_MOST_ANSWERS = 3
_STATE_STYLES: dict[str, str] = {State.WORKS: "green", State.BROKEN: "bold red", State.ABSENT: "dim"}

StyledCell = tuple[str, str]  # a text and its style


def output_console() -> Console:
    return Console() if sys.stdout.isatty() else Console(width=LOG_WIDTH)


def say(line: str, style: str = "", console: Console | None = None) -> None:
    """Print one line, with whatever a terminal would act on escaped."""
    (console or output_console()).print(Text(visible(line), style=style), soft_wrap=True)


def plain_table(*headers: str) -> Table:
    return Table(*(Column(Text(visible(header)), overflow="fold") for header in headers), box=None, pad_edge=False)


def print_report(console: Console, run: RunVerdict, *, verbose: bool = False, folder: Path | None = None) -> None:
    """Print a whole run. The answer comes last, where a terminal stops scrolling. `folder` has its reports."""
    _print_findings(console, run, verbose, folder)
    for status, text in remarks(run, repeat_findings=verbose):
        _print_folded(console, text, label=status.upper(), label_style=STYLES[status])
    for what in run.unchecked:
        _print_folded(console, f"not checked: {what}")
    console.print()
    _print_answers(console, run, verbose)
    for sentence in run.scope:
        _print_folded(console, sentence, style="dim")
    info, conclusion = run.report.run, run.conclusion
    tally = f"{run.tally}; {info.seconds:g} s, {info.profile} profile, seed {info.seed}"
    style = STYLES[Status.FAIL if conclusion.exit_code else Status.PASS]
    _print_folded(console, tally, label=f"{conclusion.why}:", label_style=style, gap=" ")
    if run.first_to_fix:
        step = first_step(run.first_to_fix, names_models=len(run.models) > 1)
        _print_folded(console, step, label="first:", label_style="bold", gap=" ")


def _print_findings(console: Console, run: RunVerdict, verbose: bool, folder: Path | None) -> None:
    """What fails the run is shown whole, and a warning in two lines. The rest is only counted."""
    width = min(console.width, WIDTH)
    hidden = []
    for problem in run.problems:
        status = problem.finding.status
        if verbose or status is Status.FAIL or (run.strict and status is Status.WARN):
            console.print(problem_text(problem, run.report.title, folder, width), "", sep="\n", soft_wrap=True)
        elif status is Status.WARN:
            console.print(brief_text(problem, names_models=len(run.models) > 1, width=width), soft_wrap=True)
        else:
            hidden.append(status)
    if hidden:
        say(f"{count_of(hidden)} not shown: add -v", "dim", console)


def _print_answers(console: Console, run: RunVerdict, verbose: bool) -> None:
    distinct = answers(run)
    if len(distinct) > 1:
        _print_matrix(console, run)
    if len(distinct) > _MOST_ANSWERS and not verbose:
        say("For each model's answer and start commands, add -v, or open report.md.", console=console)
        return
    for models, answer in distinct:
        _print_answer(console, listing(models), answer)
        if len(distinct) > 1:
            console.print()


def _print_matrix(console: Console, run: RunVerdict) -> None:
    """Show every model in the engines that people deploy. A library gets a column only if it fails."""

    def is_shown(column: str) -> bool:
        verdicts = (model.columns[column] for model in run.models.values() if column in model.columns)
        is_deployed = column == FILES or run.report.backends[column].is_deployed
        return is_deployed or any(verdict.status.rank >= Status.FAIL.rank for verdict in verdicts)

    columns = list(filter(is_shown, run.columns))
    rows = [[(heading, "bold") for heading in ("model", *map(run.report.title, columns))]]
    for name, model in run.models.items():
        verdicts = [model.columns.get(column) for column in columns]
        rows.append([(name, ""), *((one.label, STYLES[one.status]) if one else ("n/a", "dim") for one in verdicts)])
    _print_table(console, rows)
    console.print()


def _print_answer(console: Console, models: str, answer: ModelAnswer) -> None:
    if not answer.rows:  # none of the chosen checks applies to these models
        return
    _print_folded(console, f"Verdict for {models}", style="bold")
    rows = [[(heading, "dim") for heading in answer.head]]
    for row in answer.rows:
        states = [(state, _STATE_STYLES.get(state, "")) for state in row.states]
        rows.append([(row.engine, ""), (row.result, STYLES[row.status]), *states, (row.blame, "")])
    _print_table(console, rows)
    for recipe in answer.recipes:
        say(f"{recipe.heading}:", console=console)
        for line in recipe.lines:
            say(f"  {line}", "bold", console)


def _print_table(console: Console, rows: Sequence[Sequence[StyledCell]]) -> None:
    shown = [[(visible(text), style) for text, style in row] for row in rows]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*shown, strict=True)]
    for row in shown:
        cells = ((f"  {set_cell_size(text, width)}", style) for (text, style), width in zip(row, widths, strict=True))
        line = Text.assemble(*cells)
        line.rstrip()
        console.print(line, soft_wrap=True)


def _print_folded(
    console: Console, text: str, *, style: str = "", label: str = "", label_style: str = "", gap: str = "  "
) -> None:
    line = visible(f"{label}{gap}{text}" if label else text)
    folded_text = Text("\n".join(folded(line, min(console.width, WIDTH), "  ")), style=style)
    folded_text.stylize(label_style, 0, len(label))
    console.print(folded_text, soft_wrap=True)
