"""Writing the site's folder."""

import re
from contextlib import suppress
from pathlib import Path

from tokparity.documents import read_text
from tokparity.errors import TokparityError
from tokparity.reporting import markdown
from tokparity.reporting.folder import REPORT
from tokparity.reporting.outputs import report_json
from tokparity.reporting.reading import read_report, started
from tokparity.reporting.site.history import History
from tokparity.reporting.site.pages import Site
from tokparity.storage import digest, write_atomically

_LISTING = ".tokparity-site"  # the pages and badges that were written, which are all that is ever removed
_MODEL_FILE = re.compile(r"(?:models|badges)/[\w~-][\w.~-]*")
_OWN_NAMES = ("index.html", REPORT, "matrix.md", "models", "badges", "runs")


def publish(paths: list[Path], folder: Path, *, keep_history: bool) -> tuple[int, int]:
    """Returns the number of models and of runs. Nothing is written unless every report can be read."""
    listing = folder / _LISTING
    if not listing.exists() and (taken := [name for name in _OWN_NAMES if (folder / name).exists()]):
        raise TokparityError(f"{folder / taken[0]} is not from `tokparity publish`. Give --site another folder.")
    runs = _in_order([*(sorted(folder.glob("runs/*.json")) if keep_history else []), *paths])
    earlier = read_text(listing).split() if listing.exists() else []
    write_atomically(listing, "".join(f"{name}\n" for name in earlier))
    history = History()
    for name, path in runs.items():  # read again, so that a year of runs is never in memory at once
        history.add(report := read_report(path))
        if not (folder / name).exists():
            write_atomically(folder / name, report_json(report))
    site, written = Site(history, report), []
    for name, content in site.model_files():
        write_atomically(folder / name, content)
        written.append(name)
    write_atomically(folder / REPORT, report_json(report))
    write_atomically(folder / "matrix.md", markdown.matrix_table(report) + "\n")
    write_atomically(folder / "index.html", site.index(run_files=list(runs)))
    for name in filter(_MODEL_FILE.fullmatch, set(earlier).difference(written)):
        with suppress(OSError):
            (folder / name).unlink()
    write_atomically(listing, "".join(f"{name}\n" for name in written))
    return len(history.models), len(runs)


def _in_order(paths: list[Path]) -> dict[str, Path]:
    """By the name that each gets in the site, the earliest first. A run that is given twice counts once."""
    found = []
    for path in paths:
        report = read_report(path)
        name = f"runs/{started(report):%Y%m%dT%H%M%SZ}-{digest(report_json(report))[:8]}.json"
        found.append((started(report), name, path))
    return {name: path for _, name, path in sorted(found, key=lambda run: run[0])}
