"""One finding as lines of text, for the terminal, pytest, Markdown and JUnit alike."""

import itertools
import json
from collections.abc import Sequence

from rich.text import Text

from tokparity.core.results import FILES, Cell, Example, Finding, Status
from tokparity.core.text import listing, quote, visible
from tokparity.reporting.titles import title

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
_CONTEXT = 3  # tokens shown before the first that differs
_MOST_TOKENS = 12


def finding_text(finding: Finding, cells: Sequence[Cell]) -> Text:
    text = Text.assemble(
        (finding.status.upper(), STYLES[finding.status]),
        (f"  {visible(finding.summary)}", "bold"),
        (f"  [{visible(finding.code)}]", "dim"),
    )
    label, engine = "prompt" if finding.chat else "text", cells[0].backend
    engine = (finding.place and finding.place.file) or "found" if engine == FILES else title(engine)
    rows = [row for example in finding.examples for row in example_rows(example, engine, label)]
    width = max((len(label) for label, _ in rows), default=0)
    lines = [f"    {label:<{width}}  {value}" for label, value in rows]
    checks = listing(dict.fromkeys(cell.check for cell in cells))
    fields = {
        "chat": "" if not finding.chat or " render " in (finding.reproduce or "") else json.dumps(finding.chat),
        "cause": finding.cause,
        "fix": finding.fix + (" (tried on a copy: this fault goes)" if finding.proved else ""),
        "known": finding.accepted,
        "where": f"{where(cells)} ({checks})",
        "input": own_lines(finding, cells),
        "rerun": finding.reproduce,
    }
    lines += [f"  {label:<5}  {visible(value)}" for label, value in fields.items() if value]
    return text.append("\n" + "\n".join(lines))


def where(cells: Sequence[Cell]) -> str:
    """The models, with the engines in which each shows a finding."""
    engines: dict[str, dict[str, None]] = {}
    for cell in cells:
        engines.setdefault(cell.model, {})[title(cell.backend)] = None
    alike: dict[str, list[str]] = {}
    for model, names in engines.items():
        alike.setdefault("" if list(names) == [title(FILES)] else f" in {listing(names, limit=8)}", []).append(model)
    return "; ".join(listing(models, limit=8) + names for names, models in alike.items())


def own_lines(finding: Finding, cells: Sequence[Cell]) -> str:
    """The lines of the user's own files that show a finding, unless its summary gives them."""
    same = (other for cell in cells for other in cell.findings if other.identity == finding.identity)
    sources = dict.fromkeys(str(other.private) for other in (finding, *same) if other.private)
    return "; ".join(source for source in sources if not finding.summary.startswith(source))


def example_rows(example: Example, engine: str, label: str) -> list[tuple[str, str]]:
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
    shown = ["…"] * bool(start) + tokens[start : start + _MOST_TOKENS] + ["…"] * (len(tokens) > start + _MOST_TOKENS)
    return "  ".join(shown) or "(no ids)"
