"""One finding as lines of text, for the terminal, pytest, Markdown and JUnit alike."""

import itertools
import json
import re
from collections.abc import Callable, Sequence

from rich.text import Text

from tokparity.core.results import FILES, TRAINED_END, TRAINED_START, WITHHELD, Cell, Example, Finding, Status
from tokparity.core.text import listing, quote, visible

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
TRAINED = re.compile(f"{TRAINED_START}[^{TRAINED_END}\n]*{TRAINED_END}")
TRAINED_LEGEND = f"the tokens in {TRAINED_START} {TRAINED_END} are trained"
_LONGEST_EXCERPT = 4000  # characters; a trainer's example has been cut to a few dozen tokens already
_CONTEXT = 3  # tokens shown before the first that differs
_MOST_TOKENS = 12


def finding_text(finding: Finding, cells: Sequence[Cell], title: Titles) -> Text:
    """Show a finding whole: its heading, its examples and its fields. `cells` are those in which it shows."""
    text = Text.assemble(
        (finding.status.upper(), STYLES[finding.status]),
        (f"  {visible(finding.summary)}", "bold"),
        (f"  [{visible(finding.code)}]", "dim"),
    )
    checks = listing(dict.fromkeys(cell.check for cell in cells))
    lines = detail_lines(finding, cells, title, where=f"{where(cells, title)} ({checks})")
    text.append("\n" + "\n".join(lines))
    if any(example.outline for example in finding.examples):
        text.highlight_regex(TRAINED.pattern, "black on green")
    return text


def detail_lines(finding: Finding, cells: Sequence[Cell], title: Titles, where: str = "") -> list[str]:
    """Show the examples and the fields that go below a finding's heading."""
    if cells[0].backend != FILES:
        actual_from = title(cells[0].backend)
    else:
        actual_from = (finding.place and finding.place.file) or "found"
    input_label = "prompt" if finding.chat else "text"
    rows = [row for example in finding.examples for row in example_rows(example, actual_from, input_label)]
    width = max((len(label) for label, _ in rows), default=0)
    lines = [f"    {label:<{width}}  {value}" for label, value in rows]
    fields = {
        "chat": json.dumps(finding.chat) if shows_chat(finding) else "",
        "cause": finding.cause,
        "fix": f"{finding.fix} (tried on a copy: this fault goes)" if finding.proved else finding.fix,
        "known": finding.accepted,
        "where": where,
        "input": own_lines(finding, cells),
        "rerun": finding.reproduce,
    }
    return lines + [f"  {label:<5}  {visible(value)}" for label, value in fields.items() if value]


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
        return [("example", quote(example.text, limit=_LONGEST_EXCERPT)), ("", f"({TRAINED_LEGEND})")]
    rows = [(label, quote(example.text))]
    expected, actual = example.expected, example.actual
    if expected is None or actual is None:
        return rows
    same = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(expected, actual, strict=False)))
    if example.expected_from or expected != example.text:
        rows.append((visible(example.expected_from or "expected"), _side(expected, example.expected_pieces, same)))
    return [*rows, (visible(example.actual_from or engine), _side(actual, example.actual_pieces, same))]


def _side(value: tuple[int, ...] | str, pieces: Sequence[str] | None, same: int) -> str:
    """A long side is shown from just before where the two part."""
    if isinstance(value, str):
        start = max(0, same - 20) if same > 40 else 0
        return ("… " if start else "") + quote(value[start:])
    start = max(0, same - _CONTEXT) if same > _MOST_TOKENS // 2 else 0
    tokens = [f"{token_id} {quote(pieces[at])}" if pieces else str(token_id) for at, token_id in enumerate(value)]
    shown = tokens[start : start + _MOST_TOKENS]
    if start:
        shown.insert(0, "…")
    if len(tokens) > start + _MOST_TOKENS:
        shown.append("…")
    return "  ".join(shown) or "(no ids)"
