"""Writing an edited release into a new folder, showing what changed, and refusing a result that got worse."""

import json
import os
import shutil
import stat
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tokparity.core.errors import TokparityError
from tokparity.core.results import GGUF, Cell, Edit, Finding, Report, Status
from tokparity.core.storage import new_folder, require_empty
from tokparity.core.text import listing
from tokparity.release.edits import edited_file
from tokparity.release.gguf import writing as gguf_writing
from tokparity.release.gguf.header import GgufHeader, later_parts
from tokparity.release.hf.folder import Folder
from tokparity.release.hf.matrices import Weights
from tokparity.release.release import Release

Checker = Callable[[Path | None, Sequence[Path]], Report]  # it takes a model's folder, and GGUFs or a folder of them
_NEVER_COPIED = (".git", ".cache")
_LONGEST_VALUE = 160


def require_usable_out(out: Path, inputs: Sequence[Path]) -> None:
    """Raise unless `out` is new or empty, and lies outside every input folder."""
    for folder in inputs:
        if out.resolve().is_relative_to(folder.resolve()):
            raise TokparityError(f"{out} is inside {folder}, which is never changed. Give --out a folder elsewhere.")
    require_empty(out)


@contextmanager
def output_folder(out: Path, source: Path | None, others: Mapping[str, Path], *, dry_run: bool) -> Iterator[Path]:
    """Yield a folder to write a copy into. It is private until it is whole; then each file gets its original's mode.

    The original of a file is the one of that name in `source`, unless `others` names another.
    """
    if dry_run:
        with tempfile.TemporaryDirectory(prefix="tokparity-") as scratch:
            yield Path(scratch)
        return
    with new_folder(out) as folder:
        usual_mode = folder.stat().st_mode
        _set_mode(folder, stat.S_IRWXU)
        yield folder
        for copy in folder.rglob("*"):
            name = copy.relative_to(folder).as_posix()
            original = others.get(name) or (source and source / name)
            if original and original.exists():
                _set_mode(copy, original.stat().st_mode)
        _set_mode(folder, source.stat().st_mode if source and not out.exists() else usual_mode)


def _set_mode(path: Path, mode: int) -> None:
    """Set permissions. A folder stays writable by its owner, who could otherwise neither rename nor delete it."""
    with suppress(PermissionError):  # some network file systems have no modes to set
        path.chmod(stat.S_IMODE(mode) | (stat.S_IRWXU if path.is_dir() else 0))


def not_copied(folder: Path, weights: Weights | None) -> Iterator[str]:
    """Tell the user what a copy of this folder lacks."""
    skipped = [name for name in _NEVER_COPIED if (folder / name).is_dir()]
    if skipped:
        yield f"not copied, since they record the original's history and downloads: {', '.join(skipped)}"
    names = weights.names() if weights else []
    absent = [name for name in names if not os.path.lexists(folder / name)]
    if absent:
        absent.sort(key=lambda name: not name.endswith((".safetensors", ".bin")))
        yield f"not copied, since they were never downloaded from the hub: {listing(absent)}"


def copy_folder(folder: Folder, target: Path, *, leave_out: Callable[[Path], bool]) -> list[str]:
    """Copy a folder, and return the names that were left out. Links become files, since a hub cache is all links."""
    left_out = []
    for path in _files_in(folder.path, ()):
        name = path.relative_to(folder.path)
        if leave_out(path):
            left_out.append(name.as_posix())
        else:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / name)
    return left_out


def _files_in(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yield every file below a folder. Unlike rglob, this follows links. `above` has the folders passed on the way."""
    visited = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif not path.is_dir() or any(parent.is_relative_to(path.resolve()) for parent in visited):
            problem = "this is a link to nothing or to a folder above it, or no regular file"
            raise TokparityError(f"{path}: {problem}, so it cannot be copied. Remove it.")
        elif above or path.name not in _NEVER_COPIED:
            yield from _files_in(path, visited)


def is_unused_by_tokenizer(folder: Folder, path: Path) -> bool:
    """Tell whether this is none of the tokenizer and config files, which are all that a dry run copies."""
    return path.relative_to(folder.path).as_posix() not in folder.files()


def apply_to_folder(target: Path, edits: Sequence[Edit]) -> None:
    folder = Folder(target)
    for name in dict.fromkeys(edit.file for edit in edits if edit.file != GGUF):
        data = edited_file(folder, name, [edit for edit in edits if edit.file == name])
        if name.endswith(".json"):
            text = json.dumps(json.loads(data), indent=2, ensure_ascii=False)
            data = f"{text}\n".encode("utf-8", "backslashreplace")
        (target / name).write_bytes(data)


def write_gguf(header: GgufHeader | None, source: Path, target: Path, *, with_tensors: bool) -> None:
    """Copy a GGUF and its later parts, with a new header if one is given.

    The header must keep the source's data_start, from which the tensors are copied byte for byte. Without
    `with_tensors`, a hole of their size stands for them.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as old, target.open("wb") as new:
        start = 0
        if header:
            start = header.data_start
            new.write(gguf_writing.serialize(header))
        if with_tensors and (not header or header.tensors):
            old.seek(start)
            shutil.copyfileobj(old, new, 2**24)
        elif header and header.tensors:
            new.truncate(new.tell() + source.stat().st_size - start)
    for part in filter(Path.is_file, later_parts(source)):
        if with_tensors:
            shutil.copyfile(part, target.with_name(part.name))
        else:
            target.with_name(part.name).touch()


def require_checked(report: Report) -> Report:
    """Return the report, or raise if a check broke or the run was cut short."""
    for cell in report.results:
        if cell.status is Status.ERROR:
            raise TokparityError(f"nothing was written, because {cell.check} could not be checked: {cell.reason}")
    if not report.complete:
        raise TokparityError("nothing was written, because the check was cut short")
    return report


def _failures(report: Report) -> list[tuple[Cell, Finding]]:
    return [(cell, finding) for cell in report.results for finding in cell.findings if finding.status is Status.FAIL]


def require_no_worse(before: Report, after: Report) -> None:
    """Raise if the edited copy has a failure that the input did not have."""
    old_failures = {(cell.backend, finding.code) for cell, finding in _failures(before)}
    # A failure in a check that could not run on the input may have been there all along.
    skipped = {(cell.backend, cell.check) for cell in before.results if cell.status is Status.SKIPPED}
    new_failures = [
        f"{finding.summary} ({finding.cause})"
        for cell, finding in _failures(after)
        if (cell.backend, finding.code) not in old_failures and (cell.backend, cell.check) not in skipped
    ]
    if new_failures:
        listed = listing(dict.fromkeys(new_failures), limit=2)
        raise TokparityError(f"nothing was written, because the result fails where the input does not: {listed}")


def diff_lines(*changes: tuple[Release, Sequence[Edit]]) -> Iterator[str]:
    """Show edits as a diff, field by field. A change that several GGUFs get is shown once.

    Each change is a release as it was before, and its edits.
    """
    files_by_change: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for release, edits in changes:
        for edit in edits:
            name = release.gguf.name if edit.file == GGUF and release.gguf else edit.file
            files_by_change[edit.file, *_diff_of_edit(release, edit)][name] = None
    by_files: dict[str, list[str]] = defaultdict(list)
    for (_, *lines), files in files_by_change.items():
        by_files[", ".join(files)] += lines
    for heading, lines in by_files.items():
        yield from (f"--- {heading}", *lines)


def _diff_of_edit(release: Release, edit: Edit) -> Iterator[str]:
    field = ".".join(map(str, edit.key)) or "(the whole file)"
    old = _old_value(release, edit)
    if edit.span and isinstance(old, str):
        start, end = edit.span
        line = old.count("\n", 0, start) + 1
        field += f", line {line}"
        old = old[start:end]
    if old is not None:
        yield f"- {field}: {_shortened_json(old)}"
    if edit.action != "remove":
        yield f"+ {field}: {'(as the source has it)' if edit.action == 'rebuild' else _shortened_json(edit.value)}"


def _old_value(release: Release, edit: Edit) -> Any:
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


def _shortened_json(value: Any) -> str:
    text = json.dumps(value[:50] if isinstance(value, list) else value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
