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
from tokparity.cache.store import Result
from tokparity.causes.refusals import why_refused
from tokparity.codes import Findings
from tokparity.errors import BlockedError, BrokenFileError, InapplicableError, TokparityError, UnavailableError, explain
from tokparity.facts.model import Model
from tokparity.facts.overview import engine_view, file_views
from tokparity.manifest import Known
from tokparity.plugin.cell_cache import CellCache
from tokparity.plugin.declaring import CellKey
from tokparity.plugin.reproduce import reproduce_command
from tokparity.results import BackendInfo, Cell, Finding, Frozen, ModelInfo, Status, TokenView, cell_status
from tokparity.search.examples import crash_finding, is_crash
from tokparity.text import one_line, public_url
from tokparity.wording import released_cause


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
    model: ModelInfo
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
        self._cache = CellCache(key, run.model)
        self._cached: Result | None = None
        self._is_worth_keeping = False

    def begin(self) -> None:
        """Ends the cell if its check cannot run, or need not."""
        key = self.key
        with self.judging():
            _ = self.model.release
            if key.column and key.lacks:
                raise InapplicableError(LACKS[next(iter(key.lacks))].format(key.column.kind.title))
            self._cached = self._cache.by_release()
            if not self._cached:
                self._is_worth_keeping = True
                self.run.start_engines()
                if not key.is_loading:
                    self.model.release.require_readable()
                self._cached = self._cache.by_tokenizer()
        if self._cached:
            self.found.extend(self._cached.findings)
            self.found.inputs, self.not_run, self.ended = self._cached.inputs, self._cached.not_run, True

    def finish(self) -> Cell:
        cell, tokens = self.cell, self._tokens
        # An engine that died or was killed might not do so again, and an experiment that it spoiled leaves no trace.
        by_chance = self.model.workspace.met_trouble or any(map(is_crash, self.found))
        if self._is_worth_keeping and cell.status is not Status.ERROR and not by_chance:
            result = Result(findings=tuple(self.found), inputs=self.found.inputs, not_run=self.not_run, tokens=tokens)
            self._cache.keep(result)
        self._cache.close()
        return cell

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
            self._blocked(error.finding, own=True)
        except BrokenFileError as problem:
            self._blocked(problem.finding, own=self.key.is_loading)
        except EngineError as error:
            self.found.add(crash_finding(error).but(status=Status.FAIL))  # the rest of the check did not run
        except InapplicableError as error:
            self.not_run = (Status.INAPPLICABLE, str(error))
        except (UnavailableError, pytest.skip.Exception) as error:
            self.not_run = (Status.SKIPPED, str(error))
        except TokparityError as error:
            self.not_run = (Status.ERROR, str(error))
        except OSError as error:
            self.not_run = (Status.ERROR, explain(error))
        except (Exception, pytest.fail.Exception) as error:
            self.traceback = traceback.format_exc()
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{place.filename.rpartition('/')[2]}:{place.lineno}"
            self.not_run = (Status.ERROR, f"the check broke at {where}: {type(error).__name__}: {one_line(str(error))}")
        self.ended = True

    @cached_property
    def cell(self) -> Cell:
        key = self.key
        findings = tuple(self._finished())
        status, reason = self.not_run or (cell_status(findings), None)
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
        row, column, revision = self.key.row, self.key.column, None
        with suppress(Exception):  # the checks report it
            revision = self.model.release.revision
        gguf = row.gguf and public_url(row.gguf)
        info = ModelInfo(source=row.entry.hf or str(gguf), revision=revision, gguf=gguf, tokens=self._tokens)
        engine = BackendInfo(version=column.version, install=column.install) if column else None
        return Message(cell=self.cell, rule=rule, model=info, engine=engine)

    @cached_property
    def _tokens(self) -> dict[str, TokenView]:
        if self._cached:
            return self._cached.tokens
        if self.key.is_loading and self.cell.status is Status.PASS:
            with suppress(Exception):  # the checks report whatever keeps this overview from being made
                name = self.key.backend
                return {name: engine_view(self.model.backend(name))} if self.key.column else file_views(self.model)
        return {}

    def _blocked(self, finding: Finding, *, own: bool) -> None:
        """The first cell of a column that meets a fault reports it, and those behind it are skipped."""
        self._is_worth_keeping = False  # which cell is the first depends on -k
        columns = self.run.reported_in.setdefault(finding.identity, set())
        if self.key.backend in columns or (columns and not own):
            self.not_run = (Status.SKIPPED, finding.summary)
        else:
            columns.add(self.key.backend)
            self.found.add(finding)

    def _finished(self) -> Iterator[Finding]:
        """Each `known:` entry accepts one finding of the cell, so a second cause with the same code still counts."""
        key = self.key
        unused = [known for known in key.row.entry.known if known.covers(key.backend, key.check.id)]
        for finding in self.found:
            fitting = (known for known in unused if _accepts(known, finding))
            known = next(fitting, None) if finding.status in (Status.FAIL, Status.WARN) else None
            if known:
                unused.remove(known)
            yield finding.but(
                reproduce=finding.reproduce or reproduce_command(self.model.plan, key, finding),
                status=Status.KNOWN if known else finding.status,
                accepted=known.reason if known else None,
            )


def _accepts(known: Known, finding: Finding) -> bool:
    """Its words may be those of today, or those of the release that it was written with."""
    words = known.cause or ""
    return known.code == finding.code and (words in finding.cause or words in released_cause(finding))
