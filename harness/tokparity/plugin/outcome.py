"""What became of one cell: its findings, or why it did not run."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from tokparity.backends.backend import EngineError, LoadError
from tokparity.backends.kind import LACKS
from tokparity.cache import keys
from tokparity.cache.keys import Reads
from tokparity.cache.store import Result
from tokparity.causes.refusals import require_vocabulary, why_refused
from tokparity.checks.files import require_readable
from tokparity.checks.loading import with_base_caveat
from tokparity.checks.own import failed_assertion
from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError, explain
from tokparity.core.faults import FAIL, BlockedError, BrokenFileError, Fault, Findings
from tokparity.core.results import (
    SOME_PRIVATE_TEXT,
    BackendInfo,
    Cell,
    Finding,
    Frozen,
    ModelInfo,
    Overview,
    Status,
    cell_status,
)
from tokparity.core.storage import local_path
from tokparity.core.text import one_line, public_url
from tokparity.facts.model import Model
from tokparity.plugin.cell_cache import CellCache
from tokparity.plugin.declaring import CellKey
from tokparity.plugin.known import with_known
from tokparity.plugin.reproduce import reproduce_command
from tokparity.search.examples import crash_fault, is_crash


@dataclass(frozen=True)
class ModelRun:
    """A model, and what its cells have done so far in this session."""

    model: Model
    start_engines: Callable[[], None]
    reported_in: dict[object, set[str]] = field(default_factory=dict)  # for each fault that blocks checks, the columns


class CellMessage(Frozen):
    """What travels from a test to the process that writes the report."""

    cell: Cell
    rule: str
    is_built_in: bool
    is_loading: bool
    model: ModelInfo
    paths: tuple[str, ...]  # the local ones that its error names
    engine: BackendInfo | None  # as it is where the cell ran, which may be another machine


class EndedError(Exception):
    """The cell's outcome is settled, so its fixtures need not be set up."""


class Outcome:
    """One cell while its test runs. pytest's hooks call `begin`, run the check inside `judging`, and call `finish`."""

    def __init__(self, key: CellKey, run: ModelRun) -> None:
        self.key = key
        self.run = run
        self.model = run.model
        self.found = Findings()
        self.ended = False
        self.not_run: tuple[Status, str] | None = None
        self.traceback: str | None = None
        self.cell: Cell | None = None
        self._started = time.monotonic()
        self._paths: tuple[str, ...] = ()
        self._overview = Overview()
        self._about_release: dict[str, object] = {}
        self._cache = CellCache(key, run.model)
        self._cached: Result | None = None
        self._is_worth_keeping = False

    def begin(self) -> None:
        """End the cell now if its check cannot run, or if its result is already known."""
        key = self.key
        with self.judging():
            release = self.model.release
            self._about_release = {"revision": release.revision, "is_adapter": bool(release.adapter) or None}
            self._about_release["files"] = keys.file_digests(self.model)
            self._about_release["modelfile"] = _modelfile_path(self.model)
            if key.column and key.lacks:
                raise InapplicableError(LACKS[next(iter(key.lacks))].format(key.column.kind.title))
            self._cached = self._cache.by_release()
            if not self._cached:
                self._is_worth_keeping = True
                self.run.start_engines()
                if not key.check.is_loading:
                    require_readable(self.model.release)
                    require_vocabulary(self.model)
                self._cached = self._cache.by_tokenizer()
        if self._cached:
            self.found.extend(self._cached.found)
            self.found.inputs = self._cached.inputs
            self.not_run = self._cached.not_run
            self._overview = self._cached.overview
            self.ended = True

    def finish(self) -> Cell:
        """Put the check's faults into words, cache its result, and return the cell."""
        findings: list[Finding] = []
        if not self._cached:
            self._take_overview()
        with self.judging():
            if not self._cached:
                self.found.faults = [with_base_caveat(self.model.release, fault) for fault in self.found.faults]
            findings = list(self.found)
        self.cell = self._cell_with(findings)
        # An engine that died or was killed might not do so again, and an experiment that it spoiled leaves no trace.
        by_chance = self.model.workspace.met_trouble or any(map(is_crash, self.found.faults))
        if self._is_worth_keeping and self.cell.status is not Status.ERROR and not by_chance:
            found: tuple[Fault | Finding, ...] = (*self.found.faults, *self.found.findings)
            self._cache.keep(Result(found, self.found.inputs, self.not_run, self._overview))
        self._cache.close()
        return self.cell

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Turn whatever ends the check early into a finding or a status."""
        try:
            try:
                yield
                return
            except LoadError as failure:  # finding out why may itself raise any of the errors below
                self._blocked(why_refused(self.model, failure), is_own=failure.backend.name == self.key.backend)
        except EndedError:
            pass
        except BlockedError as error:
            self._blocked(error.fault, is_own=True)
        except BrokenFileError as error:
            self._blocked(error.fault, is_own=self.key.check.is_loading)
        except EngineError as error:
            # It fails whatever its input was, since the rest of the check did not run.
            private = SOME_PRIVATE_TEXT if self._reads_private_text else None
            self.found.add(replace(crash_fault(error), grade=FAIL, private=private))
        except InapplicableError as error:
            self.not_run = (Status.INAPPLICABLE, str(error))
        except (UnavailableError, pytest.skip.Exception) as error:
            self.not_run = (Status.SKIPPED, str(error))
        except TokparityError as error:
            self.not_run = (Status.ERROR, str(error))
            self._paths = error.paths
        except OSError as error:
            self.not_run = (Status.ERROR, explain(error))
        except ExceptionGroup as group:  # Hypothesis raises one when several statements fail
            for member in group.exceptions:
                self._raised(member)
        except (Exception, pytest.fail.Exception) as error:
            self._raised(error)
        self.ended = True

    def message(self, rule: str, pytest_error: str) -> CellMessage:
        """Describe the cell for the report. If another plugin ended the test early, `pytest_error` says why."""
        if not self.cell:
            self.not_run = (Status.ERROR, f"pytest did not run the check: {one_line(pytest_error)}")
            self.cell = self._cell_with([])
        row, column = self.key.row, self.key.column
        gguf = row.gguf and public_url(row.gguf)
        learned = dict(self._overview) | self._about_release
        build = learned.pop("build")
        model = ModelInfo(source=row.entry.hf or str(gguf), gguf=gguf, use=row.entry.use or None)
        learned["is_pinned"] = bool(row.entry.revision) or None
        return CellMessage(
            cell=self.cell,
            rule=rule,
            is_built_in=self.key.is_built_in,
            is_loading=self.key.check.is_loading,
            model=model.model_copy(update=learned),
            paths=self._paths,
            engine=column.info.model_copy(update={"build": build}) if column else None,
        )

    @property
    def _reads_private_text(self) -> bool:
        reads = self.key.check.reads
        return bool(reads & (Reads.CORPUS | Reads.GOLDEN)) or (Reads.CHATS in reads and bool(self.model.plan.chats))

    def _cell_with(self, findings: list[Finding]) -> Cell:
        key = self.key
        if key.check.reads & (Reads.CORPUS | Reads.GOLDEN):  # such a check has no other input
            findings = [finding.but(private=finding.private or SOME_PRIVATE_TEXT) for finding in findings]
        findings = [
            finding.but(reproduce=finding.reproduce or reproduce_command(self.model.plan, key, finding))
            for finding in findings
        ]
        findings = with_known(
            findings, (known for known in key.row.entry.known if known.covers(key.backend, key.check.id))
        )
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
            seconds=round(time.monotonic() - self._started, 3),
            reason=reason,
            findings=tuple(findings),
            cached=self._cached is not None,
        )

    def _take_overview(self) -> None:
        """A fault of the release may leave nothing to tell. Any other exception makes the cell an error."""
        make_overview = self.key.check.overview
        is_error = self.not_run is not None and self.not_run[0] is Status.ERROR
        if not make_overview or is_error or (self.ended and self.key.column):
            return
        faults = (BlockedError, BrokenFileError, InapplicableError, UnavailableError, LoadError, EngineError)
        with self.judging(), suppress(*faults):
            self._overview = make_overview(self.model, self.key.backend)

    def _raised(self, error: BaseException) -> None:
        """A failed `assert` in a user's own check is a finding. Any other exception is an error of the check."""
        is_assertion = isinstance(error, AssertionError | pytest.fail.Exception) and not self.key.is_built_in
        if is_assertion and (fault := failed_assertion(error, self.key.file, self.key.check.id)):
            self.found.add(fault)
            return
        frame = traceback.extract_tb(error.__traceback__)[-1]
        reason = f"the check broke at {frame.filename.rpartition('/')[2]}:{frame.lineno}: {type(error).__name__}"
        if not self._reads_private_text:  # which the message may quote
            self.traceback = "".join(traceback.format_exception(error))
            reason += f": {one_line(str(error))}"
        self.not_run = (Status.ERROR, reason)

    def _blocked(self, fault: Fault, *, is_own: bool) -> None:
        """The first cell of a column that meets a fault reports it, and those behind it are skipped.

        A fault that is not this column's own, such as one of the reference, is reported only if no column has yet.
        """
        self._is_worth_keeping = False  # which cell is the first depends on -k
        columns = self.run.reported_in.setdefault(fault.identity, set())
        if self.key.backend in columns or (columns and not is_own):
            self.not_run = (Status.SKIPPED, fault.summary())
        else:
            columns.add(self.key.backend)
            self.found.add(fault)


def _modelfile_path(model: Model) -> str | None:
    """Find the Modelfile whose FROM names this GGUF. Return "" if the release has only others, and None for none."""
    gguf = Path(model.row.gguf or "")
    folders = [*gguf.parents[:2], Path(model.entry.hf or "")]  # a set's Modelfile may be above its subfolders
    names = [modelfile.file for modelfile in model.release.modelfiles if modelfile.is_for(gguf.name)]
    paths = (str(folder / name) for name in names for folder in folders)
    found = next((path for path in paths if local_path(path, model.plan.manifest.folder).is_file()), "")
    return found if model.release.modelfiles else None
