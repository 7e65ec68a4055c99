"""The folder that a run's reports go to. It imports little, so that a run can begin with it."""

import json
from contextlib import suppress
from pathlib import Path

from tokparity.errors import naming

REPORT, MARKDOWN, JUNIT, PAGE = FILES = ("report.json", "report.md", "junit.xml", "index.html")
LAST_COMPLETE = "report.last-complete.json"


def retire_reports(folder: Path) -> None:
    """Were this run to die, the last one's reports would pass for its own. A whole one is kept under another name."""
    if not (report := folder / REPORT).is_file():
        return
    with naming(folder, "cannot write: "):
        with suppress(ValueError, LookupError, TypeError, FileNotFoundError):
            if json.loads(report.read_bytes())["complete"]:
                report.replace(folder / LAST_COMPLETE)
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
