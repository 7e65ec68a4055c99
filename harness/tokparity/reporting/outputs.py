"""Writing a run's files."""

from __future__ import annotations

import json
from pathlib import Path

from tokparity.reporting import junit, markdown
from tokparity.reporting.site.pages import run_page
from tokparity.results import Report
from tokparity.storage import write_atomically


def report_json(report: Report) -> str:
    # ASCII, since a token from a broken file may hold half of a surrogate pair.
    return json.dumps(report.model_dump(by_alias=True, exclude_none=True), separators=(",", ":")) + "\n"


def write_reports(report: Report, folder: Path) -> None:
    renderers = {
        "report.json": report_json,
        "report.md": markdown.render,
        "junit.xml": junit.render,
        "index.html": run_page,
    }
    for name, render in renderers.items():
        write_atomically(folder / name, render(report))
