"""The report as one page that needs no other file."""

from __future__ import annotations

import jinja2

from tokparity.reporting import summary
from tokparity.reporting.findings import finding_text
from tokparity.reporting.terminal import remarks
from tokparity.results import Report
from tokparity.text import visible


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tokparity.reporting"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["visible"] = visible
    return environment.get_template("report.html").render(
        report=report,
        tally=summary.tally(report),
        columns=summary.columns(report),
        matrix=summary.matrix(report),
        findings=[finding_text(cause.finding, cause.cells).plain for cause in summary.causes(report)],
        remarks=list(remarks(report)),
    )
