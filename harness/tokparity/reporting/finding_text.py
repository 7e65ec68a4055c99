"""One finding as lines of text, for the terminal, pytest, Markdown and JUnit alike."""

import itertools
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.text import Text

from tokparity.core.results import FILES, TRAINED_END, TRAINED_START, WITHHELD, Cell, Example, Finding, Status
from tokparity.core.text import folded, listing, piece_at, quote, visible
from tokparity.reporting.answer import BLAME_IN_WORDS, advice_with_file
from tokparity.reporting.conversation_files import short_command
from tokparity.reporting.grouping import Cause, Problem

Titles = Callable[[str], str]  # from a column's id to what readers call it
STYLES = {
    Status.PASS: "green",
    Status.NOTE: "cyan",
    Status.KNOWN: "blue",
    Status.WARN: "yellow",
    Status.FAIL: "bold red",
    Status.ERROR: "bold magenta",
    Status.SKIPPED: "dim",
    Status.INAPPLICABLE: "dim",
}
WIDTH = 160
TRAINED = re.compile(f"{TRAINED_START}[^{TRAINED_END}\n]*{TRAINED_END}")
TRAINED_LEGEND = f"the tokens in {TRAINED_START} {TRAINED_END} are trained"
_LONGEST_TRAINING_EXAMPLE = 4000  # characters; it has been cut to a few dozen tokens already
_EXAMPLE_WIDTH = 128
_CONTEXT = 3  # tokens shown before the first that differs
_MOST_TOKENS = 12
_INDENT = " " * 9


def finding_text(finding: Finding, cells: Sequence[Cell], title: Titles) -> Text:
    """Show one finding whole, with the command that needs no other file. `cells` are those in which it shows."""
    return _whole(Problem([Cause(finding, list(cells))]), title, finding.reproduce, WIDTH)


def problem_text(problem: Problem, title: Titles, folder: Path | None = None, width: int = WIDTH) -> Text:
    """Show a problem whole, with each of its places. `folder` has the run's reports, if any were written."""
    return _whole(problem, title, short_command(problem.finding, folder), width)


def brief_text(problem: Problem, *, names_models: bool, width: int = WIDTH) -> Text:
    """Show a problem in two lines: what happens, and what to do."""
    models = f"{listing(dict.fromkeys(cell.model for cell in problem.cells), limit=3)}: " if names_models else ""
    advice, *rest = folded(f"  fix    {advice_with_file(problem.causes[0])}", WIDTH - 2, "")
    lines = folded(f"{advice} …" if rest else advice, width, _INDENT)
    return _heading(problem.finding, width, models).append("\n" + "\n".join(lines))


def _heading(finding: Finding, width: int, models: str = "") -> Text:
    status, code = finding.status.upper(), f"[{visible(finding.code)}]"
    text = Text("\n".join(folded(f"{status}  {models}{finding.summary}  {code}", width, " " * 6)), end="")
    text.stylize(STYLES[finding.status], 0, len(status))
    text.stylize("bold", len(status), len(text) - len(code))
    text.stylize("dim", len(text) - len(code))
    return text


def _whole(problem: Problem, title: Titles, command: str | None, width: int) -> Text:
    finding, cells = problem.finding, problem.cells
    checks = listing(dict.fromkeys(cell.check for cell in cells))
    lines = _example_lines(finding, cells, title)
    if shows_chat(finding):
        lines += _field("chat", json.dumps(finding.chat), width)
    for label, value in dict.fromkeys(pair for cause in problem.causes for pair in _explanation(cause.finding)):
        lines += _field(label, value, width)
    lines += _field("blame", ", ".join({BLAME_IN_WORDS[cause.finding.blame]: 0 for cause in problem.causes}), width)
    lines += _field("where", f"{where(cells, title)} ({checks})", width)
    lines += _field("input", own_lines(finding, cells), width)
    if command:
        lines.append(f"  rerun  {visible(command)}")
    text = _heading(finding, width).append("\n" + "\n".join(lines))
    if any(example.outline for example in finding.examples):
        text.highlight_regex(TRAINED.pattern, "black on green")
    return text


def _explanation(finding: Finding) -> list[tuple[str, str]]:
    fix = f"{finding.fix} (tried on a copy: this fault goes)" if finding.proved else finding.fix
    return [("cause", finding.cause), ("fix", fix), ("known", finding.accepted or "")]


def _field(label: str, value: str, width: int) -> list[str]:
    return folded(f"  {label:<5}  {visible(value)}", width, _INDENT) if value else []


def _example_lines(finding: Finding, cells: Sequence[Cell], title: Titles) -> list[str]:
    if cells[0].backend != FILES:
        actual_from = title(cells[0].backend)
    else:
        actual_from = (finding.place and finding.place.file) or "found"
    input_label = "prompt" if finding.chat else "text"
    rows = [row for example in finding.examples for row in example_rows(example, visible(actual_from), input_label)]
    width = max((len(label) for label, _ in rows), default=0)
    return [f"    {label:<{width}}  {value}" for label, value in rows]


def shows_chat(finding: Finding) -> bool:
    """A conversation is shown by itself unless the command to reproduce the finding holds it."""
    return bool(finding.chat) and not (finding.reproduce or "").startswith("tokparity render ")


def where(cells: Sequence[Cell], title: Titles) -> str:
    """Name the models that show a finding, and the engines in which they do."""
    columns_by_model: dict[str, dict[str, None]] = {}
    for cell in cells:
        columns_by_model.setdefault(cell.model, {})[cell.backend] = None
    models_by_columns: dict[tuple[str, ...], list[str]] = {}
    for model, columns in columns_by_model.items():
        models_by_columns.setdefault(tuple(columns), []).append(model)
    parts = []
    for shared_columns, models in models_by_columns.items():
        engines = "" if shared_columns == (FILES,) else f" in {listing(map(title, shared_columns), limit=8)}"
        parts.append(listing(models, limit=8) + engines)
    return "; ".join(parts)


def own_lines(finding: Finding, cells: Sequence[Cell]) -> str:
    """Name the lines of the user's own files that show a finding."""
    same = [other for cell in cells for other in cell.findings if other.identity == finding.identity]
    sources = dict.fromkeys(other.private for other in (finding, *same) if other.private and other.private.lines)
    if not {"own", WITHHELD}.isdisjoint(finding.values or {}) and finding.private:
        sources.pop(finding.private, None)  # the summary of such a finding begins with them
    return "; ".join(map(str, sources))


def example_rows(example: Example, engine: str, label: str) -> list[tuple[str, str]]:
    """Return the label and the text of each line of an example."""
    if example.outline:
        return [("example", quote(example.text, limit=_LONGEST_TRAINING_EXAMPLE)), ("", f"({TRAINED_LEGEND})")]
    rows = [(label, _both_ends(example.text))]
    expected, actual = example.expected, example.actual
    if expected is None or actual is None:
        return rows
    same = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(expected, actual, strict=False)))
    if example.expected_from or expected != example.text:
        rows.append((visible(example.expected_from or "expected"), _side(expected, example.expected_pieces, same)))
    return [*rows, (visible(example.actual_from or engine), _side(actual, example.actual_pieces, same))]


def _both_ends(text: str) -> str:
    """Quote a text. If it would not fit on a line, its middle is left out, between two tokens."""
    whole = quote(text, limit=_EXAMPLE_WIDTH + 1)
    if len(whole) <= _EXAMPLE_WIDTH + 2 and len(text) <= _EXAMPLE_WIDTH:
        return whole
    shown = ""
    for length in (64, 48, 32, 16, 8):
        head, tail = text[: piece_at(text, length)[0]], text[piece_at(text, len(text) - length // 2)[1] :]
        shown = f"{quote(head)} … {quote(tail)} ({len(text):,} characters)"
        if len(shown) <= _EXAMPLE_WIDTH and len(head) + len(tail) < len(text):
            break
    return shown


def _side(value: tuple[int, ...] | str, pieces: Sequence[str] | None, same: int) -> str:
    """A long side is shown from just before where the two part."""
    if isinstance(value, str):
        start = piece_at(value, same - 20)[0] if same > 40 else 0
        return ("… " if start else "") + _both_ends(value[start:])
    start = max(0, same - _CONTEXT) if same > _MOST_TOKENS // 2 else 0
    tokens = [f"{token_id} {quote(pieces[at])}" if pieces else str(token_id) for at, token_id in enumerate(value)]
    shown = tokens[start : start + _MOST_TOKENS]
    while len("  ".join(shown)) > _EXAMPLE_WIDTH - 6 and start + len(shown) > same + 2:
        shown.pop()
    if len(tokens) > start + len(shown):
        shown.append("…")
    if start:
        shown.insert(0, "…")
    return "  ".join(shown) or "(no ids)"
