"""The gate's outcome, in the terminal and as Markdown."""

from dataclasses import replace

from rich.console import Console
from rich.text import Text

from tokparity.core.results import Cell, Status
from tokparity.core.text import counted, listing, visible
from tokparity.reporting.finding_text import STYLES, finding_text
from tokparity.reporting.gate import CellPlace, Change, GateResult, Heading
from tokparity.reporting.markdown import escape, fenced
from tokparity.reporting.private_text import WITHHELD_CAUSE, is_private, public_cells
from tokparity.reporting.terminal import say
from tokparity.reporting.titles import title

_VERSIONS = "Changed between the two runs"
_MOST_CHARACTERS = 18_000  # under one heading: GitHub takes 65,536 in a comment
_HEADING_STYLES = {Heading.BROKE: STYLES[Status.FAIL], Heading.FIXED: STYLES[Status.PASS], Heading.NEW: "bold"}


def conclusion(outcome: GateResult) -> str:
    broke, fixed, new = (len(outcome.under(heading)) for heading in Heading)
    return f"{counted(broke, 'regression') if broke else 'no regression'}, {fixed:,} mended, {new:,} new"


def print_outcome(console: Console, outcome: GateResult) -> None:
    for heading in Heading:
        if changes := outcome.under(heading):
            say(heading, _HEADING_STYLES[heading], console)
            for change, places in changes.items():
                say(f"  {_line(change, places)}", console=console)
                for line in _details(change, places).splitlines():
                    console.print(Text(f"  {line}"), soft_wrap=True)
            console.print()
    if outcome.versions:
        console.print(Text(_VERSIONS, style="bold"))
        console.print(Text("".join(f"  {visible(line)}\n" for line in outcome.versions)), soft_wrap=True)


def as_markdown(outcome: GateResult) -> str:
    """It is posted to a pull request, so it has no private text."""
    parts = [f"## tokparity gate: {conclusion(outcome)}"]
    for heading in Heading:
        items = [
            _markdown_item(_without_private_text(change, places), places)
            for change, places in outcome.under(heading).items()
        ]
        parts += _section(heading, items)
    parts += _section(_VERSIONS, [f"- {escape(line)}" for line in outcome.versions], room=_MOST_CHARACTERS // 2)
    return "\n\n".join(parts) + "\n"


def _markdown_item(change: Change, places: list[CellPlace]) -> str:
    line, details = f"- {escape(_line(change, places))}", _details(change, places)
    return f"{line}\n\n{fenced(details)}" if details else line


def _without_private_text(change: Change, places: list[CellPlace]) -> Change:
    model, backend, check = places[0]
    if not change.cause or not is_private(change.finding or change.cause, check):
        return change
    if not change.finding:
        return replace(change, cause=change.cause.model_copy(update={"cause": WITHHELD_CAUSE}))
    cell = Cell(model=model, backend=backend, check=check, status=change.finding.status, findings=(change.finding,))
    finding = public_cells([cell])[0].findings[0]
    return replace(change, cause=finding, finding=finding)


def _section(title: str, items: list[str], *, room: int = _MOST_CHARACTERS) -> list[str]:
    shown = [item for item in items if (room := room - len(item) - 2) >= 0]
    rest = [f"- and {len(items) - len(shown):,} more: see the terminal's output"] if len(shown) < len(items) else []
    return [f"### {title}", *shown, *rest] if items else []


def _line(change: Change, places: list[CellPlace]) -> str:
    backends, checks = dict.fromkeys(title(place[1]) for place in places), dict.fromkeys(place[2] for place in places)
    where = f"{listing(backends, limit=8)}  {listing(checks) if len(checks) <= 3 else counted(len(checks), 'check')}"
    if not change.cause:
        return f"{change.model}  {where}: {change.what}"
    code, cause = change.cause.code, change.cause.cause
    return f"{change.model}  {where}: {change.what} [{code}]" + ("" if _details(change, places) else f" {cause}")


def _details(change: Change, places: list[CellPlace]) -> str:
    """A regression is shown whole, so that nobody has to open the report."""
    if change.heading is not Heading.BROKE or not change.finding:
        return ""
    model, backend, check = places[0]
    cell = Cell(model=model, backend=backend, check=check, status=change.finding.status)
    _, *lines = finding_text(change.finding, [cell]).plain.split("\n")
    return "\n".join([f"  {visible(change.finding.summary)}", *(one for one in lines if not one.startswith("  where"))])
