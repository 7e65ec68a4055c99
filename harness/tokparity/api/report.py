"""The report that `tokparity.check` returns."""

from __future__ import annotations

import io
from collections.abc import Collection
from html import escape

from rich.console import Console

from tokparity.core import results
from tokparity.core.errors import TokparityError
from tokparity.core.text import visible
from tokparity.reporting.finding_text import TRAINED, TRAINED_LEGEND, where
from tokparity.reporting.terminal import LOG_WIDTH, engine_lines, print_report, remarks
from tokparity.reporting.verdict import RunVerdict

_COLOURS = {"pass": "#1a7f37", "known": "#0969da", "warn": "#b07a00", "fail": "#e5353f", "error": "#8250df"}
_TRAINED_STYLE = "background:#aceebb;color:#000"


class Finding(results.Finding):
    """One cause, with all the models, backends and checks in which it shows."""

    models: tuple[str, ...]
    backends: tuple[str, ...]
    checks: tuple[str, ...]


class Report(results.Report):
    """Everything in report.json, together with the verdict on it."""

    _verdict: RunVerdict

    @classmethod
    def judged(cls, report: results.Report, *, strict: bool, require: Collection[str]) -> Report:
        judged = cls(**dict(report))
        judged._verdict = RunVerdict(report, strict=strict, require=require)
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
        print_report(Console(file=text, width=LOG_WIDTH, color_system=None, force_jupyter=False), self._verdict)
        return text.getvalue().rstrip()

    def __repr__(self) -> str:
        return f"<tokparity.Report {self._verdict.conclusion.why}: {self._verdict.tally}>"

    def _repr_html_(self) -> str:
        verdict = self._verdict
        findings = []
        for cause in verdict.causes:
            finding = cause.finding
            places = where(cause.cells, self.title)
            findings.append([finding.status, finding.summary, places, finding.cause, finding.fix, finding.code])
        engines = [[line.status, line.engine, line.why] for line in engine_lines(verdict)]
        left_out = [*remarks(verdict), *(("not checked", what) for what in verdict.unchecked)]
        return (
            f"<p><b>{escape(visible(verdict.conclusion.why))}</b>: {verdict.tally}</p>"
            + _table(["", "Finding", "Where", "Cause", "Fix", "Code"], findings)
            + "".join(_trained_examples(cause.finding) for cause in verdict.causes)
            + _table(["", "Engine", ""], engines)
            + f"<p>{escape(visible(' '.join(verdict.scope)))}</p>"
            + _table(["", "Left out"], [list(row) for row in left_out])
        )


class CheckFailedError(TokparityError):
    """Something failed, or could not be checked. The message is the whole report."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def _trained_examples(finding: results.Finding) -> str:
    """Show a finding's training example for a notebook, with the trained tokens in colour."""
    html = ""
    for example in finding.examples:
        if example.outline:
            text = TRAINED.sub(rf'<mark style="{_TRAINED_STYLE}">\g<0></mark>', escape(visible(example.text)))
            html += f"<p><b>{escape(finding.code)}</b>: {TRAINED_LEGEND}</p>"
            html += f'<pre style="white-space:pre-wrap">{text}</pre>'
    return html


def _table(head: list[str], rows: list[list[str]]) -> str:
    """Write an HTML table for a notebook. The first cell of each row is a status, and gets its colour."""
    if not rows:
        return ""

    def row_html(tag: str, cells: list[str]) -> str:
        html = ""
        for index, cell in enumerate(cells):
            style = f"color:{_COLOURS.get(cell, 'inherit')};font-weight:bold;white-space:nowrap;" if index == 0 else ""
            html += f'<{tag} style="{style}text-align:left">{escape(visible(cell))}</{tag}>'
        return f"<tr>{html}</tr>"

    # Notebooks would align cells to the right, and take text between dollar signs for a formula.
    body = "".join(row_html("td", row) for row in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore">{row_html("th", head)}{body}</table>'
