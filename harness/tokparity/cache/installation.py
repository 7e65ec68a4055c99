"""`python installation.py PACKAGE...` prints a digest of what is installed for that interpreter.

It runs as a script, with the standard library alone, so that it sees the same path as a worker does.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path


def content_digest(roots: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for root in roots:
        for path in _files(root):
            with path.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256").digest()
            digest.update(os.fsencode(str(path)[len(str(root)) :]) + content)
    return digest.hexdigest()


def _files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    for folder, children, names in os.walk(root):
        children[:] = sorted(name for name in children if name != "__pycache__")
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


def _describe(packages: list[str]) -> str:
    """Every distribution by version, and the engines by content: a nightly build or a patch keeps its version."""
    versions = sorted(path.name for entry in sys.path for path in Path(entry).glob("*.*-info"))
    roots = [Path(library)] if (library := os.environ.get("LLAMA_CPP_LIB_PATH")) else []
    for spec in filter(None, map(importlib.util.find_spec, packages)):
        roots += map(Path, spec.submodule_search_locations or filter(None, [spec.origin]))
    described = (sys.version, platform.machine(), platform.libc_ver(), versions, content_digest(roots))
    return hashlib.sha256(repr(described).encode()).hexdigest()


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    print(_describe(sys.argv[1:]))
