"""The gate's outcome, in the terminal and as Markdown."""

from dataclasses import replace

from rich.console import Console
from rich.text import Text

from tokparity.core.results import Cell, Status
from tokparity.core.text import counted, listing, visible
from tokparity.reporting.finding_text import STYLES, Titles, detail_lines
from tokparity.reporting.gate import CellPlace, Change, GateResult, Heading
from tokparity.reporting.markdown import escape, fenced
from tokparity.reporting.private_text import public_cells
from tokparity.reporting.terminal import say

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
                say(f"  {_line(change, places, outcome.title)}", console=console)
                for line in _details(change, places, outcome.title).splitlines():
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
            _markdown_item(_without_private_text(change, places), places, outcome.title)
            for change, places in outcome.under(heading).items()
        ]
        parts += _section(heading, items)
    parts += _section(_VERSIONS, [f"- {escape(line)}" for line in outcome.versions], room=_MOST_CHARACTERS // 2)
    return "\n\n".join(parts) + "\n"


def _markdown_item(change: Change, places: list[CellPlace], title: Titles) -> str:
    line = f"- {escape(_line(change, places, title))}"
    details = _details(change, places, title)
    return f"{line}\n\n{fenced(details)}" if details else line


def _without_private_text(change: Change, places: list[CellPlace]) -> Change:
    if not (change.finding and change.finding.private):
        return change
    model, backend, check = places[0]
    cell = Cell(model=model, backend=backend, check=check, status=change.finding.status, findings=(change.finding,))
    finding = public_cells([cell])[0].findings[0]
    return replace(change, cause=finding, finding=finding)


def _section(heading: str, items: list[str], *, room: int = _MOST_CHARACTERS) -> list[str]:
    """Return the paragraphs of one section, with as many items as fit in `room` characters."""
    if not items:
        return []
    paragraphs = [f"### {heading}"]
    for shown, item in enumerate(items):
        room -= len(item) + 2
        if room < 0:
            return [*paragraphs, f"- and {len(items) - shown:,} more: see the terminal's output"]
        paragraphs.append(item)
    return paragraphs


def _line(change: Change, places: list[CellPlace], title: Titles) -> str:
    engines = listing(dict.fromkeys(title(backend) for _, backend, _ in places), limit=8)
    checks = dict.fromkeys(check for _, _, check in places)
    which = listing(checks) if len(checks) <= 3 else counted(len(checks), "check")
    line = f"{change.model}  {engines}  {which}: {change.what}"
    if change.cause:
        line += f" [{change.cause.code}]"
        if not _details(change, places, title):
            line += f" {change.cause.cause}"
    return line


def _details(change: Change, places: list[CellPlace], title: Titles) -> str:
    """A regression is shown whole, so that nobody has to open the report."""
    if change.heading is not Heading.BROKE or not change.finding:
        return ""
    model, backend, check = places[0]
    cell = Cell(model=model, backend=backend, check=check, status=change.finding.status)
    return "\n".join([f"  {visible(change.finding.summary)}", *detail_lines(change.finding, [cell], title)])
