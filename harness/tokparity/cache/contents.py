"""Digests of a release's files."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from tokparity.core.storage import digest
from tokparity.release.gguf.header import GgufHeader
from tokparity.release.hf.folder import MAX_FILE_BYTES, Folder
from tokparity.release.release import Release

# No engine is given these. The checks that read weights say so, and a GGUF is read once, as its header.
_WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".onnx_data", ".ot")
_LARGEST_STRANGER = 64 * 2**20  # a larger file that tokparity does not know goes by its stamp


def stamp(path: Path) -> tuple[str, int, int, int, int]:
    """Changes whenever the file is written, even if its size and its modification time are put back."""
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class FolderContents:
    """Every file that an engine might open, which is more than those that tokparity reads."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._stamps = self._stamp_all()
        known = set(folder.files())
        self.digests: dict[str, str] = {}
        for name, (_, size, *rest) in self._stamps.items():
            is_hashed = size <= (MAX_FILE_BYTES if name in known else _LARGEST_STRANGER)
            self.digests[name] = _file_digest(folder.path / name) if is_hashed else digest(size, *rest)

    def is_unchanged(self) -> bool:
        return self._stamps == self._stamp_all()

    def _stamp_all(self) -> dict[str, tuple[str, int, int, int, int]]:
        root = self.folder.path
        paths = [*root.iterdir(), *root.glob("additional_chat_templates/*")]
        paths += [root / name for name in self.folder.files()]  # some are in subfolders
        files = (path for path in sorted(set(paths)) if path.suffix not in _WEIGHTS and path.is_file())
        return {path.relative_to(root).as_posix(): stamp(path) for path in files}


def header_digest(header: GgufHeader, wanted: Callable[[str], bool] = lambda _: True) -> str:
    values = {key: hashlib.sha256(value).hexdigest() for key, value in header.encoded.items() if wanted(key)}
    return digest(header.order, values)


class ReleaseContents:
    def __init__(self, release: Release) -> None:
        self.folders = [FolderContents(folder) if folder else None for folder in (release.folder, release.exl2)]
        header = release.gguf
        self.digest = digest(
            [folder and folder.digests for folder in self.folders],
            header and (header.name, header_digest(header), repr(header.tensors), header.missing_parts),
            repr(release.problems),  # a broken link is no file, and has no digest
            release.hub_id,
            [name for name in release.weights.names() if name.endswith(_WEIGHTS)] if release.weights else None,
            release.adapter and FolderContents(release.adapter.base_folder).digests,
            repr(release.modelfiles),  # one may lie beside a GGUF
            repr(release.gguf_error),
            repr(release.exl2_error),
        )

    def is_unchanged(self) -> bool:
        """Engines read the files later than they were hashed."""
        return all(folder.is_unchanged() for folder in self.folders if folder)


def _file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
