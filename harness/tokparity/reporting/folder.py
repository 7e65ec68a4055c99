"""The folder that a run's reports go to. It imports little, so that a run can begin with it."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

from tokparity.core.errors import TokparityError, naming

REPORT, MARKDOWN, JUNIT, PAGE = ("report.json", "report.md", "junit.xml", "index.html")
LAST_COMPLETE = "report.last-complete.json"
_CONVERSATIONS = "conversations"
SITE_LISTING = ".tokparity-site"

# What every release of tokparity has written in each file. Other programs use these names too.
_JSON_SIGNATURE = rb'"run":\s*\{[^{}]*"tokparity":'
_SIGNATURES = {
    LAST_COMPLETE: _JSON_SIGNATURE,
    REPORT: _JSON_SIGNATURE,
    MARKDOWN: rb"\A# tokparity report\s",
    JUNIT: rb'<testsuites name="tokparity"',
    PAGE: rb"<footer>Made by (<a [^>]*>)?tokparity",
}


def retire_reports(folder: Path) -> None:
    """Take the last run's reports away, so that they cannot pass for those of a run that dies.

    A complete report.json is kept under another name. Raises if the run would overwrite a file that it did not write.
    """
    if (folder / SITE_LISTING).exists():
        raise TokparityError(f"{folder} holds a site from `tokparity publish`. Give --out another folder.")
    with naming(folder, "cannot write: "):
        present = [name for name in _SIGNATURES if (folder / name).exists()]
        foreign = [name for name in present if not _is_ours(folder / name)]
        for name in present:
            if name == REPORT and {REPORT, LAST_COMPLETE}.isdisjoint(foreign) and _is_complete(folder / name):
                (folder / name).replace(folder / LAST_COMPLETE)
            elif name != LAST_COMPLETE and name not in foreign:
                (folder / name).unlink(missing_ok=True)
        for path in folder.glob(f"{_CONVERSATIONS}/{'[0-9a-f]' * 10}.json"):
            with suppress(FileNotFoundError, UnicodeError):
                if path == conversation_path(folder, path.read_text("utf-8")):
                    path.unlink()
    if foreign:
        raise TokparityError(f"{folder / foreign[0]} is not from tokparity. Move it, or give --out another folder.")


def conversation_path(folder: Path, text: str) -> Path:
    """A conversation is named by its digest, which also tells our files from a user's."""
    return folder / _CONVERSATIONS / f"{hashlib.sha256(text.encode()).hexdigest()[:10]}.json"


def _is_ours(path: Path) -> bool:
    try:
        return path.is_file() and bool(re.search(_SIGNATURES[path.name], path.read_bytes()))
    except FileNotFoundError:
        return True  # another of pytest's processes has just retired it


def _is_complete(report: Path) -> bool:
    try:
        return bool(json.loads(report.read_bytes())["complete"])
    except (ValueError, LookupError, TypeError, FileNotFoundError):
        return False
