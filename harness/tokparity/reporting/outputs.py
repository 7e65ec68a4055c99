"""Writing a run's files."""

import json
from pathlib import Path

from tokparity.core.results import Report
from tokparity.core.storage import write_atomically
from tokparity.reporting import junit, markdown
from tokparity.reporting.folder import JUNIT, LAST_COMPLETE, MARKDOWN, PAGE, REPORT, retire_reports
from tokparity.reporting.private_text import without_private_text
from tokparity.reporting.site.pages import run_page
from tokparity.reporting.verdict import RunVerdict


def report_json(report: Report) -> str:
    # ASCII, since a token from a broken file may hold half of a surrogate pair.
    return json.dumps(report.model_dump(by_alias=True, exclude_none=True), separators=(",", ":")) + "\n"


def write_reports(report: Report, folder: Path) -> None:
    retire_reports(folder)
    write_atomically(folder / REPORT, report_json(report))
    public = RunVerdict(without_private_text(report))  # CI posts the other files
    for name, render in {MARKDOWN: markdown.render, JUNIT: junit.render, PAGE: run_page}.items():
        write_atomically(folder / name, render(public))
    if report.complete:
        (folder / LAST_COMPLETE).unlink(missing_ok=True)
