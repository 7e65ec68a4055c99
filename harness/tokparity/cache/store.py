"""Stores cached results on disk. Each is one file, which is written whole and read only if its checksum holds."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tokparity.core.errors import TokparityError
from tokparity.core.faults import Fault, Findings
from tokparity.core.results import Finding, Frozen, Overview, Status
from tokparity.core.storage import cache_dir, cache_path, write_atomically

LIMIT_VARIABLE = "TOKPARITY_CACHE_MB"
_DEFAULT_LIMIT = 2048  # megabytes
_LIMITED_FOLDERS = ("cells", "converted", "headers")  # everything in these can be made again
_BLOCK = 4096  # the least room that a file takes
_LONGEST_WAIT = 120  # seconds


@dataclass(frozen=True)
class Result:
    """The result of one check, before the `known:` entries of models.yaml are applied."""

    found: tuple[Fault | Finding, ...]  # faults from a check that has just run, or findings from the disk
    inputs: int
    not_run: tuple[Status, str] | None  # the status and the reason, if the check did not run
    overview: Overview


class _StoredResult(Frozen):
    """A Result as it is on disk, with its faults put into words."""

    findings: tuple[Finding, ...] = ()
    inputs: int = 0
    not_run: tuple[Status, str] | None = None
    overview: Overview = Overview()


def has(key: str) -> bool:
    return os.access(_path(key), os.R_OK)


def get(key: str) -> Result | None:
    """Return the stored result, or None if it is absent or damaged."""
    with suppress(OSError, ValueError):
        checksum, _, data = _path(key).read_bytes().partition(b"\n")
        if checksum == _checksum(key, data):
            with suppress(OSError):
                os.utime(_path(key))  # `tidy` goes by this time
            stored = _StoredResult.model_validate(json.loads(data))
            return Result(stored.findings, stored.inputs, stored.not_run, stored.overview)
    return None


def put(key: str, result: Result) -> None:
    found = Findings()
    found.extend(result.found)
    stored = _StoredResult(
        findings=tuple(found), inputs=result.inputs, not_run=result.not_run, overview=result.overview
    )
    data = json.dumps(stored.model_dump(exclude_defaults=True)).encode()
    with suppress(TokparityError):  # `tidy` reports an unwritable cache, once for the run
        write_atomically(_path(key), _checksum(key, data) + b"\n" + data)


@contextmanager
def working_on(key: str) -> Iterator[None]:
    """Make other processes wait for this result. That only saves work, so go on without the lock if it fails."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError, TokparityError):
            stack.enter_context(FileLock(cache_dir("locks") / key[:3], timeout=_LONGEST_WAIT))
        yield


def size_limit() -> int:
    """Return the number of bytes that the cache may hold."""
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT)
    if not (text.isascii() and text.isdecimal()):
        raise TokparityError(f"{LIMIT_VARIABLE} is {text!r}. Give a whole number of megabytes.")
    return int(text) * 2**20


def tidy() -> None:
    """Remove the least recently used files until the cache fits its limit. Raise if the cache is not writable."""
    write_atomically(cache_path("cells", "writable"), "\n")
    files = []
    for folder in _LIMITED_FOLDERS:
        for path in cache_path(folder).rglob("*"):
            with suppress(OSError):  # another run may be tidying too
                if path.is_file():
                    status = path.stat()
                    files.append((status.st_mtime, max(_BLOCK, status.st_size), str(path)))
    excess = sum(size for _, size, _ in files) - size_limit()
    for _, size, name in sorted(files):
        if excess <= 0:
            break
        excess -= size
        with suppress(OSError):
            Path(name).unlink()


def _path(key: str) -> Path:
    return cache_path("cells", key[:2], key[2:])


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).hexdigest().encode()
