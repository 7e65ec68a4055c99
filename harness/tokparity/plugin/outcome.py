"""What became of one cell: its findings, or why it did not run."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

import pytest

from tokparity.backends.backend import EngineError, LoadError
from tokparity.backends.kind import LACKS
from tokparity.cache import keys
from tokparity.cache.store import Overview, Result
from tokparity.causes.refusals import require_vocabulary, why_refused
from tokparity.checks.files import require_readable
from tokparity.checks.loading import with_base_caveat
from tokparity.checks.own import failed_assertion
from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError, explain
from tokparity.core.faults import BlockedError, BrokenFileError, Fault, Findings
from tokparity.core.results import BackendInfo, Cell, Frozen, ModelInfo, Status, cell_status
from tokparity.core.text import one_line, public_url
from tokparity.facts.model import Model
from tokparity.plugin.cell_cache import CellCache
from tokparity.plugin.declaring import CellKey
from tokparity.plugin.known import with_known
from tokparity.plugin.reproduce import reproduce_command
from tokparity.search.examples import crash_finding, is_crash


@dataclass(frozen=True)
class ModelRun:
    """A model, and what its cells have done so far in this session."""

    model: Model
    start_engines: Callable[[], None]
    reported_in: dict[object, set[str]] = field(default_factory=dict)  # for each fault that blocks checks, the columns


class Message(Frozen):
    """What travels from a test to the process that writes the report."""

    cell: Cell
    rule: str
    is_built_in: bool
    model: ModelInfo
    paths: tuple[str, ...]  # the local ones that its error names
    engine: BackendInfo | None  # as it is where the cell ran, which may be another machine


class EndedError(Exception):
    """The cell's outcome is settled, so its fixtures need not be set up."""


class Outcome:
    def __init__(self, key: CellKey, run: ModelRun) -> None:
        self.key, self.run, self.model, self.started = key, run, run.model, time.monotonic()
        self.found = Findings()
        self.ended = False
        self.not_run: tuple[Status, str] | None = None
        self.traceback: str | None = None
        self._paths: tuple[str, ...] = ()
        self._overview = Overview()
        self._about_release: dict[str, object] = {}
        self._cache = CellCache(key, run.model)
        self._cached: Result | None = None
        self._is_worth_keeping = False

    def begin(self) -> None:
        """Ends the cell if its check cannot run, or need not."""
        key = self.key
        with self.judging():
            release = self.model.release
            self._about_release = {"revision": release.revision, "is_adapter": bool(release.adapter) or None}
            self._about_release["files"] = keys.file_digests(self.model)
            if key.column and key.lacks:
                raise InapplicableError(LACKS[next(iter(key.lacks))].format(key.column.kind.title))
            self._cached = self._cache.by_release()
            if not self._cached:
                self._is_worth_keeping = True
                self.run.start_engines()
                if not key.is_loading:
                    require_readable(self.model.release)
                    require_vocabulary(self.model)
                self._cached = self._cache.by_tokenizer()
        if self._cached:
            self.found.extend(self._cached.findings)
            self.found.inputs, self.not_run, self.ended = self._cached.inputs, self._cached.not_run, True
            self._overview = self._cached.overview

    def finish(self) -> Cell:
        if not self._cached:
            self._take_overview()
        self.found.faults = [with_base_caveat(self.model.release, fault) for fault in self.found.faults]
        cell, overview = self.cell, self._overview
        # An engine that died or was killed might not do so again, and an experiment that it spoiled leaves no trace.
        by_chance = self.model.workspace.met_trouble or any(map(is_crash, self.found.faults))
        if self._is_worth_keeping and cell.status is not Status.ERROR and not by_chance:
            result = Result(
                findings=tuple(self.found), inputs=self.found.inputs, not_run=self.not_run, overview=overview
            )
            self._cache.keep(result)
        self._cache.close()
        return cell

    def unless_finished(self, error: str) -> None:
        """Another plugin may end a test before its check is called."""
        if "cell" not in vars(self):
            self.not_run = (Status.ERROR, f"pytest did not run the check: {one_line(error)}")

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Turns whatever ends the check early into a finding or a status."""
        try:
            try:
                yield
                return
            except LoadError as failure:
                self._blocked(why_refused(self.model, failure), own=failure.backend.name == self.key.backend)
        except EndedError:
            pass
        except BlockedError as error:
            self._blocked(error.fault, own=True)
        except BrokenFileError as problem:
            self._blocked(problem.fault, own=self.key.is_loading)
        except EngineError as error:
            self.found.add(crash_finding(error).but(status=Status.FAIL))  # the rest of the check did not run
        except InapplicableError as error:
            self.not_run = (Status.INAPPLICABLE, str(error))
        except (UnavailableError, pytest.skip.Exception) as error:
            self.not_run = (Status.SKIPPED, str(error))
        except TokparityError as error:
            self.not_run, self._paths = (Status.ERROR, str(error)), error.paths
        except OSError as error:
            self.not_run = (Status.ERROR, explain(error))
        except (Exception, pytest.fail.Exception) as error:
            # Hypothesis raises a group when several statements fail.
            for one in error.exceptions if isinstance(error, ExceptionGroup) else [error]:
                self._raised(one)
        self.ended = True

    @cached_property
    def cell(self) -> Cell:
        key, plan = self.key, self.model.plan
        known = (entry for entry in key.row.entry.known if entry.covers(key.backend, key.check.id))
        shown = [item.but(reproduce=item.reproduce or reproduce_command(plan, key, item)) for item in self.found]
        findings = tuple(with_known(shown, known))
        status, reason = self.not_run or (cell_status(findings), None)
        # A user's own check need not count its inputs.
        if status is Status.PASS and not self.found.inputs and (key.is_built_in or self.found.is_counted):
            status, reason = Status.SKIPPED, "the files gave the check nothing to try"
        if status is not Status.ERROR and cell_status(findings) is not Status.PASS:
            status = cell_status(findings)
        return Cell(
            model=key.row.name,
            backend=key.backend,
            check=key.check.id,
            status=status,
            inputs=self.found.inputs,
            seconds=round(time.monotonic() - self.started, 3),
            reason=reason,
            findings=findings,
            cached=self._cached is not None,
        )

    def message(self, rule: str) -> Message:
        row, column, overview = self.key.row, self.key.column, self._overview
        gguf = row.gguf and public_url(row.gguf)
        learned = {name: getattr(overview, name) for name in ("tokens", "fingerprints", "features", "settings")}
        learned |= self._about_release
        info = ModelInfo(source=row.entry.hf or str(gguf), gguf=gguf, use=row.entry.use or None)
        engine = BackendInfo(version=column.version, build=overview.build, install=column.install) if column else None
        return Message(
            cell=self.cell,
            rule=rule,
            is_built_in=self.key.is_built_in,
            model=info.model_copy(update=learned),
            paths=self._paths,
            engine=engine,
        )

    def _take_overview(self) -> None:
        """A fault of the release may leave nothing to tell. Any other exception makes the cell an error."""
        make = self.key.check.overview
        is_error = self.not_run is not None and self.not_run[0] is Status.ERROR
        if not make or is_error or (self.ended and self.key.column):
            return
        faults = (BlockedError, BrokenFileError, InapplicableError, UnavailableError, LoadError, EngineError)
        with self.judging(), suppress(*faults):
            self._overview = make(self.model, self.key.backend)

    def _raised(self, error: BaseException) -> None:
        is_assertion = isinstance(error, AssertionError | pytest.fail.Exception) and not self.key.is_built_in
        if is_assertion and (finding := failed_assertion(error, self.key.file, self.key.check.id)):
            self.found.add(finding)
            return
        self.traceback = "".join(traceback.format_exception(error))
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{place.filename.rpartition('/')[2]}:{place.lineno}"
        reason = f"the check broke at {where}: {type(error).__name__}"
        if keys.reads_private_text(self.model, self.key.check.reads):  # which the message may quote
            self.traceback = None
        else:
            reason += f": {one_line(str(error))}"
        self.not_run = (Status.ERROR, reason)

    def _blocked(self, finding: Fault, *, own: bool) -> None:
        """The first cell of a column that meets a fault reports it, and those behind it are skipped."""
        self._is_worth_keeping = False  # which cell is the first depends on -k
        columns = self.run.reported_in.setdefault(finding.identity, set())
        if self.key.backend in columns or (columns and not own):
            self.not_run = (Status.SKIPPED, finding.summary())
        else:
            columns.add(self.key.backend)
            self.found.add(finding)
