"""The report as HTML for a notebook."""

from html import escape

from tokparity.core.results import Status
from tokparity.core.text import listing, visible
from tokparity.reporting.answer import answers, count_of, first_step, remarks
from tokparity.reporting.finding_text import TRAINED, problem_text
from tokparity.reporting.grouping import Problem
from tokparity.reporting.verdict import RunVerdict

_GOOD, _BAD = "#1a7f37", "#e5353f"
_COLOURS = {"pass": _GOOD, "works": _GOOD, "warn": "#b07a00", "fail": _BAD, "broken": _BAD, "error": "#8250df"}
_TRAINED_STYLE = "background:#aceebb;color:#000"


def render(run: RunVerdict) -> str:
    """Show the answer, the failures whole, each warning in a line that opens, and the rest folded away."""
    parts = [f"<p><b>{_text(run.conclusion.why)}</b>: {run.tally}</p>"]
    for models, answer in answers(run):
        parts += [f"<p><b>{_text(listing(models))}</b></p>", _table(answer.head, [row.cells for row in answer.rows])]
        parts += [f"<p>{_text(recipe.heading)}:</p>{_block(recipe.lines)}" for recipe in answer.recipes]
    parts.append(f"<p>{_text(' '.join(run.scope))}</p>")
    if run.first_to_fix:
        parts.append(f"<p><b>First:</b> {_text(first_step(run.first_to_fix, names_models=len(run.models) > 1))}</p>")
    quiet = []
    for problem in run.problems:
        if problem.finding.status is Status.FAIL:
            parts.append(_whole(problem, run))
        elif problem.finding.status is Status.WARN:
            parts.append(_folded(f"Warning: {problem.finding.summary}", _whole(problem, run)))
        else:
            quiet.append(problem)
    if quiet:
        heading = count_of(problem.finding.status for problem in quiet)
        parts.append(_folded(heading, "".join(_whole(problem, run) for problem in quiet)))
    left_out = [
        *(f"{status}: {text}" for status, text in remarks(run)),
        *(f"not checked: {one}" for one in run.unchecked),
    ]
    parts.append(f"<ul>{''.join(f'<li>{_text(line)}</li>' for line in left_out)}</ul>")
    # Notebooks would take text between dollar signs for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _text(text: str) -> str:
    return escape(visible(text))


def _block(lines: tuple[str, ...] | list[str]) -> str:
    return '<pre style="white-space:pre-wrap">' + "\n".join(map(_text, lines)) + "</pre>"


def _whole(problem: Problem, run: RunVerdict) -> str:
    html = _block(problem_text(problem, run.report.title).plain.splitlines())
    if any(example.outline for example in problem.finding.examples):
        return TRAINED.sub(rf'<mark style="{_TRAINED_STYLE}">\g<0></mark>', html)
    return html


def _folded(heading: str, html: str) -> str:
    return f"<details><summary>{_text(heading)}</summary>{html}</details>"


def _table(head: list[str], rows: list[list[str]]) -> str:
    def cell(tag: str, text: str) -> str:
        colour = _COLOURS.get(text.partition(" ")[0].rstrip(","), "inherit")
        return f'<{tag} style="color:{colour};text-align:left">{_text(text)}</{tag}>'

    lines = [[cell("th", text) for text in head], *([cell("td", text) for text in row] for row in rows)]
    return "<table>" + "".join(f"<tr>{''.join(line)}</tr>" for line in lines) + "</table>"
