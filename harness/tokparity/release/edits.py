"""Applying edits to a scratch copy of a release. The original is never changed."""

import base64
import bisect
import copy
import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokparity.core.errors import TokparityError
from tokparity.core.results import GGUF, Edit, Place
from tokparity.release.gguf.header import GgufHeader
from tokparity.release.gguf.writing import with_metadata
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release
from tokparity.release.settings import EXL2

Key = tuple[str | int, ...]


def edited(release: Release, edits: Sequence[Edit], scratch: Callable[[], Path]) -> Release:
    """Return a copy of the release with these edits. `scratch` makes a new folder for the changed files."""
    gguf_edits = []
    exl2_edits: dict[str, list[Edit]] = defaultdict(list)
    folder_edits: dict[str, list[Edit]] = defaultdict(list)
    for edit in edits:
        if edit.file == GGUF:
            gguf_edits.append(edit)
        elif edit.file.startswith(EXL2):
            exl2_edits[edit.file.removeprefix(EXL2)].append(edit)
        else:
            folder_edits[edit.file].append(edit)
    changed = release
    if release.gguf and gguf_edits:
        changed = replace(changed, gguf=edited_header(release.gguf, gguf_edits, release))
    if release.folder and folder_edits:
        changed = replace(changed, folder=_edited_folder(release.folder, folder_edits, scratch() / "hf"))
    if release.exl2:
        shared_edits = _shared_edits(folder_edits, release.folder, release.exl2)
        changed = replace(changed, exl2=_edited_folder(release.exl2, shared_edits | exl2_edits, scratch() / "exl2"))
    return changed


def edited_header(header: GgufHeader, edits: Sequence[Edit], release: Release) -> GgufHeader:
    """Return a copy of a GGUF's header with these edits. A `rebuild` takes its value from the release's folder."""
    changes: dict[str, Any] = {}
    for edit in _with_splices_applied(header.metadata, edits):
        key = str(edit.key[0])
        if edit.action == "rebuild":
            changes[key] = release.expected_metadata.value(key)
        elif len(edit.key) == 1:
            changes[key] = None if edit.action == "remove" else edit.value
        else:
            if key not in changes:
                changes[key] = list(header.array(key))
            changes[key][edit.key[1]] = edit.value
    return with_metadata(header, changes)


def edited_file(folder: Folder, name: str, edits: Sequence[Edit]) -> bytes:
    """Return the bytes of one file of the folder with these edits."""
    if not edits[-1].key:
        return _edited_text(folder, name, edits).encode()
    if name in (folder.sentencepiece_file, folder.versioned_file):
        model = copy.deepcopy(folder.proto(name))
        for edit in _with_splices_applied(None, edits):  # which raises, since only JSON and text can be spliced
            _apply_to_proto(model, edit)
        return bytes(model.SerializeToString())
    data = folder.json(name)
    for edit in _with_splices_applied(data, edits):
        data = _apply_to_json(data, edit.key, edit)
    return json.dumps(data).encode()


def _edited_folder(folder: Folder, edits_by_file: dict[str, list[Edit]], target: Path) -> Folder:
    folder.link_into(target, but=list(edits_by_file))
    for name, edits in edits_by_file.items():
        (target / name).parent.mkdir(exist_ok=True)
        (target / name).write_bytes(edited_file(folder, name, edits))
    return Folder(target, trusted=folder.trusted)


def _shared_edits(edits_by_file: dict[str, list[Edit]], main: Folder | None, exl2: Folder) -> dict[str, list[Edit]]:
    """Pick the edits of the main folder that also apply to the files of those names in the `exl2:` folder."""
    shared: dict[str, list[Edit]] = defaultdict(list)
    for name, edits in edits_by_file.items():
        if not exl2.has(name):
            continue
        for edit in edits:
            # Offsets mean nothing in another string.
            if edit.action != "splice" or (main and _stored(main, name, edit.key) == _stored(exl2, name, edit.key)):
                shared[name].append(edit)
    return shared


def _stored(folder: Folder, name: str, key: Key) -> object:
    return _value_at(folder.json(name), key) if key else folder.text(name)


def _value_at(data: Any, key: Key) -> object:
    try:
        for part in key:
            data = data[part]
    except (LookupError, TypeError):
        return None
    return data


def _edited_text(folder: Folder, name: str, edits: Sequence[Edit]) -> str:
    """Replace or splice a whole file. Offsets count a CRLF as one character, as `Folder.text` and engines do."""
    if all(edit.action != "splice" for edit in edits):
        return str(edits[-1].value)
    splices = _checked_splices(folder.text(name), edits)
    # The file's own line ends are kept, so that a small patch changes only its own lines.
    raw_text = folder.read(name).decode()
    crlf_offsets = [match.start() - earlier for earlier, match in enumerate(re.finditer("\r\n", raw_text))]

    def in_raw_text(offset: int) -> int:
        return offset + bisect.bisect_left(crlf_offsets, offset)

    return _spliced(raw_text, [(in_raw_text(start), in_raw_text(end), text) for start, end, text in splices])


def _with_splices_applied(data: Any, edits: Sequence[Edit]) -> list[Edit]:
    """Turn all the splices of each string in `data` into one edit that sets it."""
    # They come first, since another edit may move the string, as removing an earlier item of a list does.
    spliced_keys = dict.fromkeys(edit.key for edit in edits if edit.action == "splice")
    settings = []
    for key in spliced_keys:
        stored = _value_at(data, key)
        of_this_string = [edit for edit in edits if edit.key == key]
        splices = _checked_splices(stored, of_this_string)
        settings.append(Edit(file=of_this_string[0].file, key=key, value=_spliced(str(stored), splices)))
    return settings + [edit for edit in edits if edit.key not in spliced_keys]


def _checked_splices(stored: object, edits: Sequence[Edit]) -> list[tuple[int, int, str]]:
    """Return the start, end and new text of each edit of one string, in order. Raises unless they fit it."""
    place = Place(edits[0].file, edits[0].key)
    if not isinstance(stored, str):
        raise TokparityError(f"{place}: there is no text here to change a part of")
    splices = []
    for edit in edits:
        if edit.action != "splice" or edit.span is None:
            raise TokparityError(f"{place}: one edit changes a part of this text, and another the whole of it")
        splice = (*edit.span, str(edit.value))
        if splice not in splices:  # two faults may propose the same one
            splices.append(splice)
    splices.sort(key=lambda splice: splice[:2])
    previous_end = 0
    for start, end, _ in splices:
        if not 0 <= start <= end <= len(stored):
            raise TokparityError(f"{place}: the span from {start} to {end} is not within its {len(stored)} characters")
        if start < previous_end:
            raise TokparityError(f"{place}: two edits overlap at character {start}")
        previous_end = end
    return splices


def _spliced(text: str, splices: list[tuple[int, int, str]]) -> str:
    # From the end, so that the earlier offsets stay right.
    for start, end, replacement in reversed(splices):
        text = text[:start] + replacement + text[end:]
    return text


def _apply_to_json(data: Any, key: Key, edit: Edit) -> Any:
    """Return the data with one edit. Only the containers on the way to the key are copied, since it may be large."""
    changed = copy.copy(data)
    first, *rest = key
    if rest:
        if isinstance(changed, dict):
            empty: Any = [] if isinstance(rest[0], int) else {}
            child = changed.get(first) or empty
        else:
            child = changed[first]
        changed[first] = _apply_to_json(child, tuple(rest), edit)
    elif edit.action == "remove":
        if isinstance(changed, list) or first in changed:
            del changed[first]  # type: ignore[arg-type]
    elif isinstance(changed, list) and first == len(changed):
        changed.append(edit.value)
    else:
        changed[first] = edit.value
    return changed


def _apply_to_proto(message: Any, edit: Edit) -> None:
    *parents, name = edit.key
    for part in parents:
        message = message[part] if isinstance(part, int) else getattr(message, part)
    is_bytes = isinstance(getattr(message, str(name)), bytes)
    setattr(message, str(name), base64.b64decode(edit.value) if is_bytes else edit.value)
