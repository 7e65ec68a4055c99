"""What became of one cell: its findings, or why it did not run."""

from __future__ import annotations

import time
import traceback
from collections.abc import Iterator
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
from tokparity.errors import BrokenFileError, InapplicableError, TokparityError, UnavailableError
from tokparity.plugin.checks import CellKey
from tokparity.plugin.reproduce import reproduce_command
from tokparity.results import Cell, Finding, Frozen, ModelInfo, Status, TokenView, cell_status
from tokparity.text import one_line, public_url


class Message(Frozen):
    """What travels from a test to the process that writes the report."""

    cell: Cell
    rule: str
    model: ModelInfo


def prepare(model: Model, key: CellKey) -> None:
    """Raises unless the check can run."""
    _ = model.release
    if key.column:
        for capability in key.check.needs & ~key.column.kind.can:
            raise InapplicableError(LACKS[capability].format(key.column.kind.title))
    if not key.check.id.startswith("loading."):
        require_readable_files(model)


class Outcome:
    def __init__(self, key: CellKey, model: Model, started: float) -> None:
        self.key, self.model, self.started = key, model, started
        self.found = Findings()
        self.ended = False
        self.not_run: tuple[Status, str] | None = None
        self.traceback: str | None = None

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Turns whatever ends the check early into a finding or a status."""
        try:
            try:
                yield
                return
            except LoadError as failure:
                self._blocked(load_finding(self.model, failure), own=failure.backend.name == self.key.backend)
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
        )

    def message(self, rule: str) -> Message:
        row, revision = self.key.row, None
        tokens: dict[str, TokenView] = {}
        with suppress(Exception):  # the checks report whatever keeps this overview from being made
            revision = self.model.release.revision
            if self.key.check.id.startswith("loading.") and self.cell.status is Status.PASS:
                tokens = (
                    {self.key.backend: engine_view(self.model.backend(self.key.backend))}
                    if self.key.column
                    else file_views(self.model)
                )
        gguf = row.gguf and public_url(row.gguf)
        info = ModelInfo(source=row.entry.hf or str(gguf), revision=revision, gguf=gguf, tokens=tokens)
        return Message(cell=self.cell, rule=rule, model=info)

    def _blocked(self, finding: Finding, *, own: bool) -> None:
        """The first cell of a column that meets a fault reports it, and those behind it are skipped."""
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
