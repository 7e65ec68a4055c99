"""Where tokparity keeps files, and how it writes them so that a kill leaves none half done."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from tokparity.errors import TokparityError


def digest(*values: object) -> str:
    """A name for these JSON values, the same in every process."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]


def cache_path(*parts: str) -> Path:
    root = os.environ.get("TOKPARITY_CACHE") or platformdirs.user_cache_dir("tokparity")
    return Path(root).expanduser().absolute().joinpath(*parts)


def cache_dir(*parts: str) -> Path:
    folder = cache_path(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TokparityError(
            f"{folder}: cannot create the cache: {error.strerror}. Set TOKPARITY_CACHE to a writable folder."
        ) from error
    return folder


def require_empty(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise TokparityError(f"{path} already holds files. Give --out a new or empty folder.")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which takes the name `path` only once it is whole."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        require_empty(path)
        partial.mkdir(parents=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise TokparityError(f"{path}: cannot write: {error.strerror}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TokparityError(f"{path}: cannot write: {error.strerror}") from error
