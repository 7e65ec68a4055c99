"""Writing the site's folder."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tokparity.core.documents import read_text
from tokparity.core.errors import TokparityError
from tokparity.core.storage import write_atomically
from tokparity.reporting import markdown
from tokparity.reporting.folder import REPORT, SITE_LISTING
from tokparity.reporting.outputs import report_json
from tokparity.reporting.site.archive import Archive
from tokparity.reporting.site.pages import FEATURES, INDEX, Site
from tokparity.reporting.verdict import RunVerdict

_PAGE = re.compile(r"(?:models|badges|engines)/[\w~-][\w.~-]*")
_SITE_NAMES = (INDEX, REPORT, "matrix.md", "models", "badges", "runs")
_ADDRESS = re.compile(r"https?://[\w.~:/%@+=-]+")


def publish(paths: list[Path], folder: Path, *, keep_history: bool, url: str, project: str) -> tuple[int, int]:
    """Write the site for these reports, and return its numbers of models and of runs.

    Nothing is written unless every report can be read.
    """
    for option, address in (("--url", url), ("--project", project)):
        if address and not _ADDRESS.fullmatch(address):
            raise TokparityError(f'{option} is "{address}". Give a plain address that starts with https://.')
    listing = folder / SITE_LISTING  # the pages and badges that were written, which are all that is ever removed
    old_pages = read_text(listing).split() if listing.exists() else []
    if not listing.exists():
        _require_absent(folder, _SITE_NAMES)
    archive = Archive(folder, paths, keep_history=keep_history)
    history = archive.history
    site = Site(history, RunVerdict(archive.last), url=url, project=project)
    pages = site.pages()
    report = history.as_report(archive.last)
    # A site from an earlier release lacks these pages, so a file of the same name there may be the user's.
    added = [name for name in pages if name.startswith((FEATURES, "engines")) and name not in old_pages]
    _require_absent(folder, added)
    _write_listing(listing, [*old_pages, *pages])  # first, so that the next publish knows of what a killed one left
    archive.save()
    for name, render in pages.items():
        write_atomically(folder / name, render())
    write_atomically(folder / REPORT, report_json(report))
    matrix = markdown.matrix_table(history.models.values(), site.columns, report)
    write_atomically(folder / "matrix.md", matrix + "\n")
    write_atomically(folder / INDEX, site.index(archive.runs))
    for name in filter(_PAGE.fullmatch, set(old_pages).difference(pages)):
        with suppress(OSError):
            (folder / name).unlink()
    _write_listing(listing, list(pages))
    return len(history.models), len(archive.runs)


def _require_absent(folder: Path, names: Iterable[str]) -> None:
    """Raise if one of these names is taken, since `publish` must not overwrite a file that it did not write."""
    for name in names:
        if (folder / name).exists():
            way_out = "Move it, or give --site another folder."
            raise TokparityError(f"{folder / name} is not from `tokparity publish`. {way_out}")


def _write_listing(path: Path, names: list[str]) -> None:
    write_atomically(path, "".join(f"{name}\n" for name in dict.fromkeys(names)))
