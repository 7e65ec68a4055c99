"""What became of one cell: its findings, or why it did not run."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import pytest

from tokparity.analysis.findings import Findings, crash_finding
from tokparity.analysis.loading import broken_file, load_finding, require_readable_files
from tokparity.analysis.model import BlockedError, LoadError, Model
from tokparity.analysis.overview import engine_view, file_views
from tokparity.analysis.turns import broken_template
from tokparity.backends.process import EngineError
from tokparity.backends.registry import LACKS
from tokparity.backends.renderer import TemplateError
from tokparity.cache.store import Result
from tokparity.errors import BrokenFileError, InapplicableError, TokparityError, UnavailableError, explain
from tokparity.plugin.checks import CellKey
from tokparity.plugin.recall import Recall
from tokparity.plugin.reproduce import reproduce_command
from tokparity.results import BackendInfo, Cell, Finding, Frozen, ModelInfo, Status, TokenView, cell_status
from tokparity.text import one_line, public_url


class Message(Frozen):
    """What travels from a test to the process that writes the report."""

    cell: Cell
    rule: str
    model: ModelInfo
    engine: BackendInfo | None  # as it is where the cell ran, which may be another machine


class EndedError(Exception):
    """The cell's outcome is settled, so its fixtures need not be set up."""


class Outcome:
    def __init__(self, key: CellKey, model: Model, started: float) -> None:
        self.key, self.model, self.started = key, model, started
        self.found = Findings()
        self.ended = False
        self.not_run: tuple[Status, str] | None = None
        self.traceback: str | None = None
        self._recall = Recall(key, model)
        self._recalled: Result | None = None
        self._is_worth_keeping = False

    def begin(self, *, warm: Callable[[], None]) -> None:
        """Ends the cell if its check cannot run, or need not."""
        key = self.key
        with self.judging():
            _ = self.model.release
            if key.column and key.lacks:
                raise InapplicableError(LACKS[next(iter(key.lacks))].format(key.column.kind.title))
            self._recalled = self._recall.by_release()
            if not self._recalled:
                self._is_worth_keeping = True
                warm()
                if not key.check.id.startswith("loading."):
                    require_readable_files(self.model)
                self._recalled = self._recall.by_tokenizer()
        if self._recalled:
            self.found.extend(self._recalled.findings)
            self.found.inputs, self.not_run, self.ended = self._recalled.inputs, self._recalled.not_run, True

    def finish(self) -> Cell:
        cell, tokens = self.cell, self._tokens
        # An engine that died or was killed might not do so again, and an experiment that it spoiled leaves no trace.
        by_chance = self.model.met_trouble or any(finding.code.startswith("engine-") for finding in self.found)
        if self._is_worth_keeping and cell.status is not Status.ERROR and not by_chance:
            result = Result(findings=tuple(self.found), inputs=self.found.inputs, not_run=self.not_run, tokens=tokens)
            self._recall.keep(result)
        self._recall.close()
        return cell

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Turns whatever ends the check early into a finding or a status."""
        try:
            try:
                yield
                return
            except LoadError as failure:
                self._blocked(load_finding(self.model, failure), own=failure.backend.name == self.key.backend)
        except EndedError:
            pass
        except BlockedError as error:
            self._blocked(error.finding, own=True)
        except BrokenFileError as problem:
            self._blocked(broken_file(problem), own=self.key.check.id.startswith("loading."))
        except TemplateError as error:
            self._blocked(broken_template(error.template, str(error)), own=True)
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
            cached=self._recalled is not None,
        )

    def message(self, rule: str) -> Message:
        row, column, revision = self.key.row, self.key.column, None
        with suppress(Exception):  # the checks report it
            revision = self.model.release.revision
        gguf = row.gguf and public_url(row.gguf)
        info = ModelInfo(source=row.entry.hf or str(gguf), revision=revision, gguf=gguf, tokens=self._tokens)
        engine = (
            BackendInfo(version=column.version, install=None if column.version else column.install) if column else None
        )
        return Message(cell=self.cell, rule=rule, model=info, engine=engine)

    @cached_property
    def _tokens(self) -> dict[str, TokenView]:
        if self._recalled:
            return self._recalled.tokens
        if self.key.check.id.startswith("loading.") and self.cell.status is Status.PASS:
            with suppress(Exception):  # the checks report whatever keeps this overview from being made
                name = self.key.backend
                return {name: engine_view(self.model.backend(name))} if self.key.column else file_views(self.model)
        return {}

    def _blocked(self, finding: Finding, *, own: bool) -> None:
        """The first cell of a column that meets a fault reports it, and those behind it are skipped."""
        self._is_worth_keeping = False  # which cell is the first depends on -k
        reported: set[tuple[str, str]] = self.model.once("blocking faults", set)
        columns = {column for column, cause in reported if cause == finding.cause}
        if self.key.backend in columns or (columns and not own):
            self.not_run = (Status.SKIPPED, finding.summary)
        else:
            reported.add((self.key.backend, finding.cause))
            self.found.add(finding)

    def _finished(self) -> Iterator[Finding]:
        """Each `known:` entry accepts one finding of the cell, so a second cause with the same code still counts."""
        key = self.key
        unused = [known for known in key.row.entry.known if known.covers(key.backend, key.check.id)]
        for finding in self.found:
            fitting = (known for known in unused if known.code == finding.code and (known.cause or "") in finding.cause)
            known = next(fitting, None) if finding.status in (Status.FAIL, Status.WARN) else None
            if known:
                unused.remove(known)
            yield finding.but(
                reproduce=finding.reproduce or reproduce_command(self.model.plan, key, finding),
                status=Status.KNOWN if known else finding.status,
                accepted=known.reason if known else None,
            )
