"""Keeping the text of --chats, --corpus and golden files out of every file but the run's own report.json.

Any sentence or value of a finding may quote that text, so none is cleaned. The finding is written anew from what is
known to be public: its code, its grade, its place, the line numbers, the roles of the conversation, and the special
tokens of a trainer's example.
"""

from collections.abc import Iterable
from typing import Any

from tokparity.core.results import WITHHELD, Cell, Example, Finding, Report
from tokparity.core.text import counted, listing
from tokparity.reporting.catalogue import catalogue
from tokparity.reporting.legacy import old_anchor_digest

WITHHELD_CAUSE = "the details quote your own text, so they are only in the terminal and in the run's report.json"
_ROLES = ("system", "developer", "user", "assistant", "tool")


def without_private_text(report: Report) -> Report:
    """Return the report as it may be posted. Doing this again changes nothing."""
    return report.model_copy(update={"results": public_cells(report.results)})


def public_cells(cells: Iterable[Cell]) -> tuple[Cell, ...]:
    """Write anew each finding of these cells that may quote private text."""
    cells = tuple(cells)
    on_public_text = {
        (cell.model, finding.identity): finding for cell in cells for finding in cell.findings if not finding.private
    }

    def cleaned(cell: Cell) -> Cell:
        if not any(finding.private for finding in cell.findings):
            return cell
        findings = (
            _public(finding, cell.model, on_public_text.get((cell.model, finding.identity)))
            for finding in cell.findings
        )
        return cell.model_copy(update={"findings": tuple(findings)})

    return tuple(map(cleaned, cells))


def _public(finding: Finding, model: str, on_public_text: Finding | None) -> Finding:
    """Rewrite a finding from its public parts only.

    `on_public_text` is the same fault as one of tokparity's own inputs shows it, if any does.
    """
    if not finding.private or WITHHELD in (finding.values or {}):
        return finding
    kept = {name: getattr(finding, name) for name in ("status", "grade", "accepted", "private")}
    # Only `check` names the file. The other commands have the text among their arguments.
    is_check = finding.reproduce and finding.reproduce.startswith("tokparity check ")
    kept["reproduce"] = finding.reproduce if is_check else None
    if on_public_text:
        return on_public_text.but(**kept)
    fault = catalogue().get(finding.code)
    place = finding.place
    causes = []
    if place and place.file:
        causes.append(f"{place.file}: {place.field}" if place.field else place.file)
    if finding.chat:
        causes.append(f"the conversation has the messages {_shape(finding.chat)}")
    return Finding(
        code=finding.code,
        blame=finding.blame,
        place=place,
        values=finding.withheld_values,
        anchor=old_anchor_digest(model, finding),
        summary=f"{finding.private}: {fault.meaning if fault else finding.code}",
        cause="; ".join([*causes, WITHHELD_CAUSE]),
        fix=fault.advice if fault else "",
        examples=tuple(Example(text=item.outline, outline=item.outline) for item in finding.examples if item.outline),
        **kept,
    )


def _shape(chat: dict[str, Any]) -> str:
    """List the roles of a conversation. A role that is not a usual one may itself be private text."""

    def message_shape(message: dict[str, Any]) -> str:
        role = message["role"] if message.get("role") in _ROLES else "another role"
        calls = message.get("tool_calls")
        return f"{role} with {counted(len(calls), 'tool call')}" if calls else role

    return listing(map(message_shape, chat.get("messages", ())), limit=12)
