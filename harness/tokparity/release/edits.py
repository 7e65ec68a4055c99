"""Applying edits to a scratch copy of a release. The original is never changed."""

import base64
import copy
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokparity.core.results import GGUF, Edit
from tokparity.release.formats.exl2 import EXL2
from tokparity.release.gguf import writing as gguf_writing
from tokparity.release.gguf.header import GgufHeader
from tokparity.release.gguf.source import source_value
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release


def edited(release: Release, edits: Sequence[Edit], scratch: Callable[[], Path]) -> Release:
    by_file: dict[str, list[Edit]] = defaultdict(list)
    for edit in edits:
        by_file[edit.file].append(edit)
    if release.gguf and (gguf_edits := by_file.pop(GGUF, None)):
        release = replace(release, gguf=edited_header(release.gguf, gguf_edits, release))
    own = {file.removeprefix(EXL2): by_file.pop(file) for file in list(by_file) if file.startswith(EXL2)}
    if by_file and release.folder:
        release = replace(release, folder=_edited_folder(release.folder, by_file, scratch() / "hf"))
    if release.exl2:
        shared = {file: edits for file, edits in by_file.items() if release.exl2.has(file)}
        release = replace(release, exl2=_edited_folder(release.exl2, shared | own, scratch() / "exl2"))
    return release


def edited_header(header: GgufHeader, edits: Sequence[Edit], release: Release) -> GgufHeader:
    changes: dict[str, Any] = {}
    for edit in edits:
        key = str(edit.key[0])
        if edit.action == "rebuild":
            changes[key] = source_value(release, key)
        elif len(edit.key) == 1:
            changes[key] = None if edit.action == "remove" else edit.value
        else:
            if key not in changes:
                changes[key] = list(header.array(key))
            changes[key][edit.key[1]] = edit.value
    return gguf_writing.with_metadata(header, changes)


def edited_file(folder: Folder, name: str, edits: Sequence[Edit]) -> bytes:
    if not edits[-1].key:
        return str(edits[-1].value).encode()
    if name in (folder.sentencepiece_file, folder.versioned_file):
        model = copy.deepcopy(folder.proto(name))
        for edit in edits:
            _apply_to_proto(model, edit)
        return bytes(model.SerializeToString())
    data = folder.json(name)
    for edit in edits:
        data = _apply_to_json(data, edit.key, edit)
    return json.dumps(data).encode()


def _edited_folder(folder: Folder, by_file: dict[str, list[Edit]], target: Path) -> Folder:
    folder.link_into(target, but=list(by_file))
    for name, edits in by_file.items():
        (target / name).parent.mkdir(exist_ok=True)
        (target / name).write_bytes(edited_file(folder, name, edits))
    return Folder(target, trusted=folder.trusted)


def _apply_to_json(data: Any, key: tuple[str | int, ...], edit: Edit) -> Any:
    """Copies only the containers on the way to the key, since tokenizer.json is large."""
    changed = copy.copy(data)
    if len(key) > 1:
        empty: Any = [] if isinstance(key[1], int) else {}
        child = (changed.get(key[0]) or empty) if isinstance(changed, dict) else changed[key[0]]
        changed[key[0]] = _apply_to_json(child, key[1:], edit)
    elif edit.action == "remove":
        changed.pop(key[0], None) if isinstance(changed, dict) else changed.pop(key[0])
    elif isinstance(changed, list) and key[0] == len(changed):
        changed.append(edit.value)
    else:
        changed[key[0]] = edit.value
    return changed


def _apply_to_proto(message: Any, edit: Edit) -> None:
    *parents, name = edit.key
    for part in parents:
        message = message[part] if isinstance(part, int) else getattr(message, part)
    is_bytes = isinstance(getattr(message, str(name)), bytes)
    setattr(message, str(name), base64.b64decode(edit.value) if is_bytes else edit.value)
