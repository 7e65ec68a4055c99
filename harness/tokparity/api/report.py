"""The report that `tokparity.check` returns."""

from __future__ import annotations

import io
from pathlib import Path

from rich.console import Console

from tokparity.core import results
from tokparity.core.errors import TokparityError
from tokparity.reporting import notebook
from tokparity.reporting.terminal import LOG_WIDTH, print_report
from tokparity.reporting.verdict import RunVerdict


class Finding(results.Finding):
    """One cause, with all the models, backends and checks in which it shows."""

    models: tuple[str, ...]
    backends: tuple[str, ...]
    checks: tuple[str, ...]


class Report(results.Report):
    """Everything in report.json, together with the verdict on it."""

    _verdict: RunVerdict
    _folder: Path | None  # where its files were written

    @classmethod
    def judged(cls, verdict: RunVerdict, folder: Path | None = None) -> Report:
        judged = cls(**dict(verdict.report))
        judged._verdict, judged._folder = verdict, folder
        return judged

    @property
    def ok(self) -> bool:
        """Whether `tokparity check` would exit with 0. A check that could not be made is not ok."""
        return self._verdict.conclusion.exit_code == 0

    @property
    def findings(self) -> list[Finding]:
        """One finding for each cause, the worst first."""
        return [
            Finding(
                **dict(cause.finding),
                models=tuple(dict.fromkeys(cell.model for cell in cause.cells)),
                backends=tuple(dict.fromkeys(cell.backend for cell in cause.cells)),
                checks=tuple(dict.fromkeys(cell.check for cell in cause.cells)),
            )
            for cause in self._verdict.causes
        ]

    def raise_for_failures(self) -> None:
        __tracebackhide__ = True
        if not self.ok:
            raise CheckFailedError(f"tokparity: {self._verdict.conclusion.why}\n\n{self}", self)

    def __bool__(self) -> bool:
        """A report is false unless it is ok, so that `assert check(...)` can fail."""
        return self.ok

    def __str__(self) -> str:
        text = io.StringIO()
        console = Console(file=text, width=LOG_WIDTH, color_system=None, force_jupyter=False)
        print_report(console, self._verdict, folder=self._folder)
        return text.getvalue().rstrip()

    def __repr__(self) -> str:
        return f"<tokparity.Report {self._verdict.conclusion.why}: {self._verdict.tally}>"

    def _repr_html_(self) -> str:
        return notebook.render(self._verdict)


class CheckFailedError(TokparityError):
    """Something failed, or could not be checked. The message is the whole report."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report
