"""Writing a changed release into a new folder, and telling whether it got worse."""

import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tokparity.core.errors import TokparityError
from tokparity.core.results import GGUF, Cell, Edit, Finding, Report, Status
from tokparity.core.storage import new_folder, require_empty
from tokparity.core.text import listing
from tokparity.release.edits import edited_file
from tokparity.release.gguf import writing as gguf_writing
from tokparity.release.gguf.header import GgufHeader, later_parts
from tokparity.release.hf.folder import Folder
from tokparity.release.hf.matrices import Weights

Checker = Callable[[Path | None, Sequence[Path]], Report]  # given a model's folder, and GGUFs or a folder of them


_OF_THE_OLD_FOLDER = (".git", ".cache")


def require_usable_out(out: Path, inputs: Sequence[Path]) -> None:
    if inside := next((path for path in inputs if out.resolve().is_relative_to(path.resolve())), None):
        raise TokparityError(f"{out} is inside {inside}, which is never changed. Give --out a folder elsewhere.")
    require_empty(out)


@contextmanager
def output_folder(out: Path, source: Path | None, others: Mapping[str, Path], *, dry_run: bool) -> Iterator[Path]:
    """A folder to write a copy into. It is private until it is whole, and then each file gets its original's mode.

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
    """A folder stays writable by its owner, who could otherwise neither rename nor delete it."""
    with suppress(PermissionError):  # some network file systems have no modes to set
        path.chmod(stat.S_IMODE(mode) | (stat.S_IRWXU if path.is_dir() else 0))


def not_copied(folder: Path, weights: Weights | None) -> Iterator[str]:
    """Tell the user what a copy of this folder lacks."""
    if names := [name for name in _OF_THE_OLD_FOLDER if (folder / name).is_dir()]:
        yield f"not copied, since they record the original's history and downloads: {', '.join(names)}"
    if absent := [name for name in (weights.names() if weights else ()) if not os.path.lexists(folder / name)]:
        absent.sort(key=lambda name: not name.endswith((".safetensors", ".bin")))
        yield f"not copied, since they were never downloaded from the hub: {listing(absent)}"


def copy_folder(folder: Folder, target: Path, *, leave_out: Callable[[Path], bool]) -> list[str]:
    """Real copies, since a hub cache is made of links. Returns what was left out."""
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
    """Through links too, which rglob does not follow."""
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif not path.is_dir() or any(one.is_relative_to(path.resolve()) for one in (*above, folder.resolve())):
            problem = "this is a link to nothing or to a folder above it, or no regular file"
            raise TokparityError(f"{path}: {problem}, so it cannot be copied. Remove it.")
        elif above or path.name not in _OF_THE_OLD_FOLDER:
            yield from _files_in(path, (*above, folder.resolve()))


def is_beside_the_tokenizer(folder: Folder, path: Path) -> bool:
    """What a dry run need not copy."""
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
    """`header` still has the source's data_start, from which the tensors are copied byte for byte.

    With none, the file is copied as it is. Without tensors, a hole of their size stands for them.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as old, target.open("wb") as new:
        start = header.data_start if header else 0
        new.write(gguf_writing.serialize(header) if header else b"")
        if with_tensors and (not header or header.tensors):
            old.seek(start)
            shutil.copyfileobj(old, new, 2**24)
        elif header and header.tensors:
            new.truncate(new.tell() + source.stat().st_size - start)
    for part in later_parts(source):
        if part.is_file():
            shutil.copyfile(part, target.with_name(part.name)) if with_tensors else target.with_name(part.name).touch()


def require_checked(report: Report) -> Report:
    if broken := next((cell for cell in report.results if cell.status is Status.ERROR), None):
        raise TokparityError(f"nothing was written, because {broken.check} could not be checked: {broken.reason}")
    if not report.complete:
        raise TokparityError("nothing was written, because the check was cut short")
    return report


def _failures(report: Report) -> list[tuple[Cell, Finding]]:
    return [(cell, item) for cell in report.results for item in cell.findings if item.status is Status.FAIL]


def require_no_worse(before: Report, after: Report) -> None:
    """A failure in a check that could not run on the input may have been there all along."""
    known = {(cell.backend, item.code) for cell, item in _failures(before)}
    hidden = {(cell.backend, cell.check) for cell in before.results if cell.status is Status.SKIPPED}
    failures = (pair for pair in _failures(after) if (pair[0].backend, pair[0].check) not in hidden)
    new = [f"{item.summary} ({item.cause})" for cell, item in failures if (cell.backend, item.code) not in known]
    if new:
        listed = listing(dict.fromkeys(new), limit=2)
        raise TokparityError(f"nothing was written, because the result fails where the input does not: {listed}")
