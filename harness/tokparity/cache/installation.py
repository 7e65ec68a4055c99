"""`python installation.py PACKAGE...` prints a digest of what is installed for that interpreter.

It runs as a script and uses the standard library alone, so that it sees the same packages as a worker does.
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
    """Hash the relative path and the content of every file under these roots."""
    digest = hashlib.sha256()
    for root in roots:
        for path in _files(root):
            with path.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256").digest()
            relative_path = str(path).removeprefix(str(root))
            digest.update(os.fsencode(relative_path) + content)
    return digest.hexdigest()


def _files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    for folder, children, names in os.walk(root):
        children[:] = sorted(name for name in children if name != "__pycache__")
        for name in sorted(names):
            path = Path(folder, name)
            if path.is_file():
                yield path


def _installation_digest(packages: list[str]) -> str:
    """Hash the version of every distribution, and the content of these packages, since a patch keeps its version."""
    versions = sorted(path.name for entry in sys.path for path in Path(entry).glob("*.*-info"))
    roots = []
    if llama_cpp_library := os.environ.get("LLAMA_CPP_LIB_PATH"):
        roots.append(Path(llama_cpp_library))
    for package in packages:
        spec = importlib.util.find_spec(package)
        if spec and spec.submodule_search_locations:
            roots += map(Path, spec.submodule_search_locations)
        elif spec and spec.origin:
            roots.append(Path(spec.origin))
    described = (sys.version, platform.machine(), platform.libc_ver(), versions, content_digest(roots))
    return hashlib.sha256(repr(described).encode()).hexdigest()


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    print(_installation_digest(sys.argv[1:]))
