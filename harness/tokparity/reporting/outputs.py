"""Writing a run's files."""

import json
from contextlib import suppress
from pathlib import Path

from tokparity.errors import TokparityError
from tokparity.reporting import junit, markdown
from tokparity.reporting.reading import REPORT, read_report
from tokparity.reporting.site.pages import run_page
from tokparity.results import Report
from tokparity.storage import write_atomically

_LAST_COMPLETE = "report.last-complete.json"


def report_json(report: Report) -> str:
    # ASCII, since a token from a broken file may hold half of a surrogate pair.
    return json.dumps(report.model_dump(by_alias=True, exclude_none=True), separators=(",", ":")) + "\n"


def _keep_last_complete(report: Report, folder: Path) -> None:
    """A run that was cut short takes the place of a whole one, which is kept beside it until the next."""
    with suppress(OSError, TokparityError):
        if report.complete:
            (folder / _LAST_COMPLETE).unlink()
        elif read_report(folder / REPORT).complete:
            write_atomically(folder / _LAST_COMPLETE, (folder / REPORT).read_bytes())


def write_reports(report: Report, folder: Path) -> None:
    _keep_last_complete(report, folder)
    renderers = {REPORT: report_json, "report.md": markdown.render, "junit.xml": junit.render, "index.html": run_page}
    for name, render in renderers.items():
        write_atomically(folder / name, render(report))
