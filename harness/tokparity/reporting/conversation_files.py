"""Keeping a long conversation in a file beside the reports, so that the command to render it stays short."""

import json
from pathlib import Path

from tokparity.core.results import Finding, Report
from tokparity.core.storage import write_atomically
from tokparity.core.text import shell_word
from tokparity.reporting.folder import conversation_path

_LONGEST_COMMAND = 150


def write_conversations(report: Report, folder: Path) -> None:
    texts = {_long_conversation(finding) for cell in report.results for finding in cell.findings}
    for text in filter(None, texts):
        write_atomically(conversation_path(folder, text), text)


def short_command(finding: Finding, folder: Path | None) -> str | None:
    """Return the command that shows a finding again. Without a folder of reports, a long one is left out."""
    text = _long_conversation(finding)
    if not text or not finding.reproduce:
        return finding.reproduce
    if folder is None:
        return None
    return finding.reproduce.replace(shell_word(text), shell_word(str(conversation_path(folder, text))), 1)


def _long_conversation(finding: Finding) -> str | None:
    command = finding.reproduce or ""
    if not finding.chat or len(command) <= _LONGEST_COMMAND:
        return None
    text = json.dumps(finding.chat, ensure_ascii=False)
    return text if text.isprintable() and shell_word(text) in command else None
