"""The report as Markdown."""

import re
from collections.abc import Iterable
from pathlib import Path

from tokparity.core.results import Report, Status
from tokparity.core.text import listing, visible
from tokparity.reporting.answer import ModelAnswer, answers, count_of, first_step, remarks
from tokparity.reporting.finding_text import problem_text
from tokparity.reporting.verdict import ModelVerdict, RunVerdict

# A word, or a string literal, and the punctuation after it.
_WORD = re.compile(r'((?:"(?:\\.|[^"\\]){0,130}"|\S)+?)([.,;:!]*)(?=\s|$)')
# Markdown or GitHub would act on these: markup, links, mentions, formulas and emoji.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|&~#@$:]|www\.", re.IGNORECASE)


def escape(text: str) -> str:
    """Make text inert in Markdown, by putting each word that has an active character in a code span."""
    return _WORD.sub(lambda word: _code_span(word[1]) + word[2] if _ACTIVE.search(word[1]) else word[0], visible(text))


def _code_span(text: str) -> str:
    fence = _fence(text, shortest=1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def _fence(text: str, *, shortest: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest_run + 1)


def fenced(text: str) -> str:
    fence = _fence(text, shortest=3)
    return f"{fence}text\n{text}\n{fence}"


def matrix_table(models: Iterable[ModelVerdict], columns: list[str], report: Report) -> str:
    """Write a table with a row for each model and a column for each engine. `report` names the engines."""
    versions = {name: info.full_version for name, info in report.backends.items()}
    head = ["model", *(f"{report.title(column)} {versions.get(column, '')}".strip() for column in columns)]
    rows = []
    for model in models:
        labels = [model.columns[column].label if column in model.columns else "n/a" for column in columns]
        rows.append([model.name, *labels])
    return table(head, rows)


def table(head: list[str], rows: list[list[str]]) -> str:
    """A pipe ends a cell even inside a code span, unless it has a backslash before it."""
    lines = ["| " + " | ".join(escape(cell).replace("|", r"\|") for cell in row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def answer_parts(answer: ModelAnswer) -> list[str]:
    """Write the paragraphs of one model's answer."""
    parts = [table(answer.head, [row.cells for row in answer.rows])]
    for recipe in answer.recipes:
        parts += [f"{escape(recipe.heading)}:", fenced("\n".join(map(visible, recipe.lines)))]
    return parts


def render(run: RunVerdict, folder: Path) -> str:
    """Write report.md, for this folder. It has the answer, then the failures, and the rest folded away."""
    report, info = run.report, run.report.run
    opening = (
        f"{run.tally.capitalize()}. Profile {info.profile}, seed {info.seed}, started {escape(info.started[:10])}."
    )
    if not report.complete:
        opening += " **The run was cut short.**"
    parts = ["# tokparity report", opening]
    distinct = answers(run)
    if len(distinct) > 1:
        parts.append(matrix_table(run.models.values(), run.columns, report))
    for models, answer in distinct:
        parts += [f"## {escape(listing(models))}", *answer_parts(answer)]
    parts.append(escape(" ".join(run.scope)))
    if run.first_to_fix:
        parts.append(f"**First:** {escape(first_step(run.first_to_fix, names_models=len(run.models) > 1))}")
    parts += _findings(run, folder)
    if lines := [f"- {status}: {escape(text)}" for status, text in remarks(run)]:
        parts += ["## Remarks", "\n".join(lines)]
    if lines := [f"- {escape(what)}" for what in run.unchecked]:
        parts += ["## Not checked", "\n".join(lines)]
    return "\n\n".join(parts) + "\n"


def _findings(run: RunVerdict, folder: Path) -> list[str]:
    failures, warnings, folded_away = [], [], []
    for problem in run.problems:
        finding = problem.finding
        whole = fenced(problem_text(problem, run.report.title, folder).plain)
        if finding.status is Status.FAIL:
            failures.append(whole)
            continue
        folded_away.append(whole)
        if finding.status is Status.WARN:
            warnings.append(f"- Warning: {escape(finding.summary)} ({escape(finding.code)})")
    parts = ["## Findings", *failures] if run.problems else []
    if warnings:
        parts.append("\n".join(warnings))
    if folded_away:
        statuses = (problem.finding.status for problem in run.problems if problem.finding.status is not Status.FAIL)
        parts += [f"<details><summary>{count_of(statuses)}, in full</summary>", *folded_away, "</details>"]
    return parts
