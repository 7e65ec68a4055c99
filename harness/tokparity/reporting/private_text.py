"""Keeping the text of --chats, --corpus and golden files out of every file but the run's own report.json.

Any sentence or value of a finding may quote that text, so none is cleaned. The finding is written anew from what is
known to be public: its code, its grade, its place, the line numbers and the roles of the conversation.
"""

import re
from collections.abc import Iterable
from typing import Any

from tokparity.core.results import WITHHELD, Cell, Finding, Identified, Place, Report
from tokparity.core.text import counted, listing
from tokparity.reporting.catalogue import catalogue
from tokparity.reporting.site.names import anchor

WITHHELD_CAUSE = "the details quote your own text, so they are only in the terminal and in the run's report.json"
_OF_PRIVATE_TEXT = ("parity.corpus", "roundtrip.corpus", "parity.golden")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_LINES_IN_SUMMARY = re.compile(r".*?, lines? \d[\d, ]*(?:and [\d,]+ more)?(?=: )")


def is_private(finding: Identified, check: str) -> bool:
    """Reports and baselines from before 0.3.0 do not mark such findings, so the check and the values count too."""
    values = finding.values or {}
    died_on_a_chat = check == "chat.history" and finding.code.startswith(("engine-", "pattern-"))
    is_marked = isinstance(finding, Finding) and finding.private is not None
    return is_marked or check in _OF_PRIVATE_TEXT or "own" in values or WITHHELD in values or died_on_a_chat


def without_private_text(report: Report) -> Report:
    """Doing it again changes nothing."""
    return report.model_copy(update={"results": public_cells(report.results)})


def public_cells(cells: Iterable[Cell]) -> tuple[Cell, ...]:
    cells = tuple(cells)
    public = {
        (cell.model, finding.identity): finding
        for cell in cells
        for finding in cell.findings
        if not is_private(finding, cell.check)
    }

    def cleaned(cell: Cell) -> Cell:
        if not any(is_private(finding, cell.check) for finding in cell.findings):
            return cell
        findings = (_public(finding, cell, public.get((cell.model, finding.identity))) for finding in cell.findings)
        return cell.model_copy(update={"findings": tuple(findings)})

    return tuple(map(cleaned, cells))


def _public(finding: Finding, cell: Cell, on_public_text: Finding | None) -> Finding:
    """`on_public_text` is the same fault as one of tokparity's own inputs shows it, if any does."""
    if not is_private(finding, cell.check) or WITHHELD in (finding.values or {}):
        return finding
    kept = {name: getattr(finding, name) for name in ("status", "grade", "accepted", "private")}
    # Only `check` names the file. The other commands have the text among their arguments.
    kept["reproduce"] = finding.reproduce if (finding.reproduce or "").startswith("tokparity check ") else None
    if on_public_text:
        return on_public_text.but(**kept)
    code, place = catalogue().get(finding.code), finding.place
    causes = [str(Place(place.file, (place.field,) if place.field else ()))] if place and place.file else []
    if finding.chat:
        causes.append(f"the conversation has the messages {_shape(finding.chat)}")
    return Finding(
        code=finding.code,
        blame=finding.blame,
        place=place,
        values=finding.withheld_values,
        anchor=anchor(cell.model, finding),
        summary=f"{_lines(finding)}: {code.meaning if code else finding.code}",
        cause="; ".join([*causes, WITHHELD_CAUSE]),
        fix=code.advice if code else "",
        **kept,
    )


def _lines(finding: Finding) -> str:
    if finding.private:
        return str(finding.private)
    in_summary = "own" in (finding.values or {}) and _LINES_IN_SUMMARY.match(finding.summary)
    return in_summary[0] if in_summary else "your own text"


def _shape(chat: dict[str, Any]) -> str:
    def message_shape(message: dict[str, Any]) -> str:
        role = message["role"] if message.get("role") in _ROLES else "another role"
        calls = message.get("tool_calls")
        return f"{role} with {counted(len(calls), 'tool call')}" if calls else role

    return listing(map(message_shape, chat.get("messages", ())), limit=12)
