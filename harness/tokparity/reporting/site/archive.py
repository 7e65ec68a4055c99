"""The reports in a site's runs/ folder, and the history that they make.

The history is kept in a file, so that a night's publication need not read every earlier night. That file holds nothing
that runs/ does not, and is made anew whenever the two do not fit.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from tokparity import __version__
from tokparity.core import progress
from tokparity.core.documents import read_text
from tokparity.core.errors import TokparityError
from tokparity.core.results import Report
from tokparity.core.storage import digest, write_atomically
from tokparity.reporting.outputs import report_json
from tokparity.reporting.reading import read_report, started
from tokparity.reporting.site.history import History
from tokparity.reporting.site.public import for_the_public

T = TypeVar("T")
_SUMMARY = ".tokparity-history.json"
_MANY_RUNS = 5


@dataclass(frozen=True)
class _StoredRun:
    """A report that has been read, and that lies in runs/ without private text."""

    identity: str  # its start and a digest, which is also the name of a new file
    size: int


@dataclass
class _Summary:
    """What the last publication knew. Runs go by their paths in the site."""

    tokparity: str
    stored: dict[str, _StoredRun] = field(default_factory=dict)
    in_history: list[str] = field(default_factory=list)  # the earliest first
    history: History = field(default_factory=History)


class Archive:
    """Reads all that a publication needs when it is made, and writes nothing before `save`."""

    def __init__(self, site: Path, given: Sequence[Path], *, keep_history: bool) -> None:
        self._site = site
        summary = self._read_summary()
        published = {f"runs/{path.name}": path for path in sorted(site.glob("runs/*.json"))}
        self._stored = {
            name: run
            for name, run in summary.stored.items()
            if name in published and published[name].stat().st_size == run.size
        }
        self._identities = {name: run.identity for name, run in self._stored.items()}
        self._unwritten: dict[str, Path] = {}  # the source of each file that is new, or may have private text in it
        for name in _counted([name for name in published if name not in self._stored], "reading"):
            try:
                self._add(name, published[name])
            except TokparityError:
                if keep_history:
                    raise
        # A run that is there twice counts once, and a published run keeps its address.
        names = {identity: name for name, identity in reversed(self._identities.items())}
        chosen = set(names) if keep_history else set()
        for path in _counted(given, "reading"):
            identity = _identity(_public_report(path))
            chosen.add(identity)
            if identity not in names:
                names[identity] = f"runs/{identity}"
                self._identities[names[identity]] = identity
                self._unwritten[names[identity]] = path
        given_order = {identity: index for index, identity in enumerate(names)}
        self.runs = [names[one] for one in sorted(chosen, key=lambda one: (one.partition("-")[0], given_order[one]))]
        self._make_history(summary)

    def save(self) -> None:
        for name, source in _counted(list(self._unwritten.items()), "storing"):
            text, target = report_json(_public_report(source)), self._site / name
            if not target.exists() or read_text(target) != text:
                write_atomically(target, text)
            self._stored[name] = _StoredRun(self._identities[name], target.stat().st_size)
        summary = _Summary(__version__, self._stored, self.runs, self.history)
        write_atomically(
            self._site / _SUMMARY, json.dumps(TypeAdapter(_Summary).dump_python(summary, exclude_none=True))
        )

    def _add(self, name: str, path: Path) -> None:
        self._identities[name] = _identity(_public_report(path))
        self._unwritten[name] = path

    def _make_history(self, summary: _Summary) -> None:
        """Go on from the last publication's history, if its runs are unchanged and no new one is earlier."""
        done = summary.in_history
        still_holds = self.runs[: len(done)] == done and all(name in self._stored for name in done)
        self.history = summary.history if still_holds else History()
        new_runs = self.runs[len(done) :] if still_holds else self.runs
        for name in _counted(new_runs, "comparing"):  # one at a time, so that a year of runs is never in memory
            self.last = self._report(name)
            self.history.add(self.last)
        if not new_runs:
            self.last = self._report(self.runs[-1])

    def _report(self, name: str) -> Report:
        return _public_report(self._unwritten[name]) if name in self._unwritten else read_report(self._site / name)

    def _read_summary(self) -> _Summary:
        """Another release may judge or clean a report differently, so its summary is not used."""
        with suppress(TokparityError, ValueError, RecursionError):
            summary = TypeAdapter(_Summary).validate_python(json.loads(read_text(self._site / _SUMMARY)))
            if summary.tokparity == __version__:
                return summary
        return _Summary(__version__)


def _public_report(path: Path) -> Report:
    return for_the_public(read_report(path))


def _identity(report: Report) -> str:
    return f"{started(report):%Y%m%dT%H%M%SZ}-{digest(report_json(report))[:8]}.json"


def _counted(runs: Sequence[T], doing: str) -> Iterator[T]:
    if len(runs) > _MANY_RUNS:
        progress.announce(f"{doing} {len(runs):,} runs")
    for done, run in enumerate(runs):
        progress.count(f"{doing}: {done:,} of {len(runs):,} runs")
        yield run
