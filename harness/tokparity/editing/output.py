"""Writing a changed release into a new folder, and telling whether it got worse."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tokparity.errors import TokparityError
from tokparity.release.edits import edited_file
from tokparity.release.gguf import writing as gguf_writing
from tokparity.release.gguf.header import GgufHeader, later_parts
from tokparity.release.hf.folder import Folder
from tokparity.results import GGUF, Cell, Edit, Finding, Report, Status
from tokparity.storage import new_folder, require_empty
from tokparity.text import listing

Checker = Callable[[Path | None, Sequence[Path]], Report]  # given a model's folder, and GGUFs or a folder of them


def require_usable_out(out: Path, inputs: Sequence[Path]) -> None:
    if inside := next((path for path in inputs if out.resolve().is_relative_to(path.resolve())), None):
        raise TokparityError(f"{out} is inside {inside}, which is never changed. Give --out a folder elsewhere.")
    require_empty(out)


@contextmanager
def output_folder(out: Path, *, dry_run: bool) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tokparity-") if dry_run else new_folder(out) as folder:
        yield Path(folder)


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
        elif above or path.name not in (".git", ".cache"):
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
