"""Finding tokparity's files and the user's, and writing so that a killed process leaves no half-written file."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from tokparity.core.errors import TokparityError, naming

PACKAGE = Path(__file__).resolve().parent.parent
# The wheel has the suites inside the package, and a clone beside it.
SUITES = PACKAGE / "suites" if (PACKAGE / "suites").is_dir() else PACKAGE.parent.parent / "suites"


def local_path(source: str, base: Path) -> Path:
    """Return the path that a user typed, relative to `base` and with `~` expanded."""
    # Path.expanduser raises on a name such as "~old" that is no user's.
    return base / os.path.expanduser(source)  # noqa: PTH111


def folder_of(path: str) -> str:
    """Return a path without its last part, keeping the separator. The path may have been typed on Windows."""
    trimmed = path.rstrip("/\\")
    return trimmed[: max(trimmed.rfind("/"), trimmed.rfind("\\")) + 1]


def digest(*values: object) -> str:
    """Hash these JSON values into a name that is the same in every process."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]


def cache_path(*parts: str) -> Path:
    root = os.environ.get("TOKPARITY_CACHE") or platformdirs.user_cache_dir("tokparity")
    return Path(root).expanduser().absolute().joinpath(*parts)


def cache_dir(*parts: str) -> Path:
    """Return a folder in tokparity's cache, and create it if it is absent."""
    folder = cache_path(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        way_out = "Set TOKPARITY_CACHE to a writable folder."
        raise TokparityError(f"{folder}: cannot create the cache: {error.strerror}. {way_out}") from error
    return folder


def require_empty(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise TokparityError(f"{path} already holds files. Give --out a new or empty folder.")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder to fill, which is renamed to `path` only if the block succeeds."""
    path = path.resolve()
    with _replacing(path) as partial:
        require_empty(path)
        partial.mkdir()
        _keep_mode(path, partial)
        yield partial


def write_atomically(path: Path, content: str | bytes) -> None:
    with _replacing(path) as partial, partial.open("wb") as stream:
        _keep_mode(path, partial)
        stream.write(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)


def _keep_mode(replaced: Path, partial: Path) -> None:
    """Copy the permissions of the file being replaced. Call it before writing, so that private data never shows."""
    with suppress(FileNotFoundError, PermissionError):  # some network file systems have no modes to set
        shutil.copymode(replaced, partial)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`. It replaces `path` on success, and is deleted otherwise."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    with naming(path, "cannot write: "):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        except BaseException:
            if partial.is_dir():
                shutil.rmtree(partial, ignore_errors=True)
            else:
                partial.unlink(missing_ok=True)
            raise
