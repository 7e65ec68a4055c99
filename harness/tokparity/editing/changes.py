"""Edits as a diff, field by field."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tokparity.core.results import GGUF, Edit
from tokparity.release.release import Release

_LONGEST_VALUE = 160


def diff_lines(*changes: tuple[Release, Sequence[Edit]]) -> Iterator[str]:
    """Each release is as it was before its edits. A change that several GGUFs get is shown once."""
    changed: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for release, edits in changes:
        for edit in edits:
            name = release.gguf.name if edit.file == GGUF and release.gguf else edit.file
            changed[edit.file, *_lines(release, edit)][name] = None
    by_files: dict[str, list[str]] = defaultdict(list)
    for (_, *lines), files in changed.items():
        by_files[", ".join(files)] += lines
    for heading, lines in by_files.items():
        yield from (f"--- {heading}", *lines)


def _lines(release: Release, edit: Edit) -> Iterator[str]:
    field = ".".join(map(str, edit.key)) or "(the whole file)"
    old = _present(release, edit)
    if edit.span and isinstance(old, str):
        start, end = edit.span
        line = old.count("\n", 0, start) + 1
        field += f", line {line}"
        old = old[start:end]
    if old is not None:
        yield f"- {field}: {_shown(old)}"
    if edit.action != "remove":
        yield f"+ {field}: {'(as the source has it)' if edit.action == 'rebuild' else _shown(edit.value)}"


def _present(release: Release, edit: Edit) -> Any:
    value: Any = None
    if edit.file == GGUF and release.gguf:
        value = release.gguf.metadata
    elif release.folder and edit.file == release.folder.sentencepiece_file:
        return release.folder.sentencepiece.pieces[edit.key[1]].piece if edit.key[0] == "pieces" else None
    elif release.folder:
        value = release.folder.json(edit.file) if edit.file.endswith(".json") else release.folder.text(edit.file)
    try:
        for part in edit.key:
            value = value[part]
    except (LookupError, TypeError):
        return None
    return value


def _shown(value: Any) -> str:
    text = json.dumps(value[:50] if isinstance(value, list) else value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
