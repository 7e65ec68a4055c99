"""The report as Markdown."""

import re

from tokparity.core.results import Report
from tokparity.core.text import visible
from tokparity.reporting import summary
from tokparity.reporting.finding_text import finding_text
from tokparity.reporting.terminal import remarks
from tokparity.reporting.titles import title
from tokparity.reporting.verdicts import engine_verdicts, scope


def escape(text: str) -> str:
    # Entities, because a backslash does not keep a pipe or a bare URL inert in every renderer.
    return re.sub(r"[\\`*_\[\]<>|&~#!@$:]|(?<=www)\.", lambda match: f"&#{ord(match[0])};", visible(text))


def fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"


def matrix_table(report: Report) -> str:
    head = ["model", *(f"{title(name)} {summary.version(report, name)}".strip() for name in summary.columns(report))]
    rows = summary.matrix(report).items()
    return table(head, [[model, *(entry.label for entry in entries.values())] for model, entries in rows])


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(map(escape, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def render(report: Report) -> str:
    run = report.run
    parts = [
        "# tokparity report",
        f"{summary.tally(report).capitalize()}. Profile {run.profile}, seed {run.seed}, started {run.started}."
        + ("" if report.complete else " **The run was cut short.**"),
        table(["engine", "verdict", ""], [[one.engine, one.status, one.why] for one in engine_verdicts(report)]),
        escape(" ".join(scope(report))),
        *([matrix_table(report)] if len(report.models) > 1 else []),
    ]
    if causes := summary.distinct_causes(report):
        parts += ["## Findings", *(fenced(finding_text(cause.finding, cause.cells).plain) for cause in causes)]
    if lines := [f"- {status}: {escape(text)}" for status, text in remarks(report)]:
        parts += ["## Remarks", "\n".join(lines)]
    if lines := [f"- {escape(what)}" for what in summary.unchecked(report)]:
        parts += ["## Not checked", "\n".join(lines)]
    return "\n\n".join(parts) + "\n"
