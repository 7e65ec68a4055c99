"""The report as Markdown."""

import re
from collections.abc import Iterable

from tokparity.core.results import Report
from tokparity.core.text import visible
from tokparity.reporting.finding_text import finding_text
from tokparity.reporting.terminal import engine_lines, remarks
from tokparity.reporting.verdict import ModelVerdict, RunVerdict


def escape(text: str) -> str:
    """Make text inert in Markdown."""
    # Entities, because a backslash does not keep a pipe or a bare URL inert in every renderer.
    return re.sub(r"[\\`*_\[\]<>|&~#!@$:]|(?<=www)\.", lambda match: f"&#{ord(match[0])};", visible(text))


def fenced(text: str) -> str:
    """Put text in a code block whose fence is longer than any run of backticks in it."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}text\n{text}\n{fence}"


def matrix_table(models: Iterable[ModelVerdict], columns: list[str], report: Report) -> str:
    """Write a table with a row for each model and a column for each engine. `report` names the engines."""
    versions = {name: info.full_version for name, info in report.backends.items()}
    head = ["model", *(f"{report.title(column)} {versions.get(column, '')}".strip() for column in columns)]
    rows = []
    for model in models:
        labels = [model.columns[column].label if column in model.columns else "n/a" for column in columns]
        rows.append([model.name, *labels])
    return table(head, rows)


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(map(escape, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def render(verdict: RunVerdict) -> str:
    """Write report.md."""
    report, run = verdict.report, verdict.report.run
    opening = f"{verdict.tally.capitalize()}. Profile {run.profile}, seed {run.seed}, started {run.started}."
    if not report.complete:
        opening += " **The run was cut short.**"
    engines = [[line.engine, line.status, line.why] for line in engine_lines(verdict)]
    parts = ["# tokparity report", opening, table(["engine", "verdict", ""], engines), escape(" ".join(verdict.scope))]
    if len(report.models) > 1:
        parts.append(matrix_table(verdict.models.values(), verdict.columns, report))
    if verdict.causes:
        parts.append("## Findings")
        parts += [fenced(finding_text(cause.finding, cause.cells, report.title).plain) for cause in verdict.causes]
    if lines := [f"- {status}: {escape(text)}" for status, text in remarks(verdict)]:
        parts += ["## Remarks", "\n".join(lines)]
    if lines := [f"- {escape(what)}" for what in verdict.unchecked]:
        parts += ["## Not checked", "\n".join(lines)]
    return "\n\n".join(parts) + "\n"
