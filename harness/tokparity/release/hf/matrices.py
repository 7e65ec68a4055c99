"""The embedding matrices in local safetensors files: their shape, and single rows."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokparity.memo import remembered
from tokparity.release.hf.folder import Folder
from tokparity.release.unreadable import failed_download, unreadable
from tokparity.results import Place

if TYPE_CHECKING:
    from numpy.typing import NDArray

_INPUT_NAMES = ("embed_tokens", "wte", "word_embeddings", "shared", "tok_embeddings", "embed_in", "embeddings")
_OUTPUT_NAMES = ("lm_head", "embed_out")
_OTHER_MODALITIES = re.compile("vision|visual|audio|image|speech|codec")
_STORAGE = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit


@dataclass(frozen=True)
class Matrix:
    path: Path
    name: str
    dtype: str
    rows: int
    width: int
    start: int

    @property
    def place(self) -> Place:
        return Place(self.path.name, (self.name,))

    @property
    def readable(self) -> bool:
        return self.dtype in _STORAGE

    def read(self, ids: Sequence[int]) -> NDArray[Any]:
        """These rows as float32. safetensors' own reader needs torch for bfloat16."""
        import numpy as np

        storage = np.dtype(_STORAGE[self.dtype])
        row_bytes = self.width * storage.itemsize
        with self.path.open("rb") as stream:
            data = bytearray()
            for token_id in ids:
                stream.seek(self.start + token_id * row_bytes)
                data += stream.read(row_bytes)
        if len(data) < len(ids) * row_bytes:
            raise unreadable(self.path.name, "tensor-ends", "the file is truncated inside {tensor}", tensor=self.name)
        rows = np.frombuffer(data, storage).reshape(len(ids), self.width)
        return (rows.astype(np.uint32) << 16).view(np.float32) if self.dtype == "BF16" else rows.astype(np.float32)

    def encode(self, row: NDArray[Any]) -> bytes:
        import numpy as np

        if self.dtype != "BF16":
            return row.astype(_STORAGE[self.dtype]).tobytes()
        bits = row.astype(np.float32).view(np.uint32)
        return bytes(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").tobytes())  # to nearest, ties to even


def weight_files(folder: Path) -> list[Path]:
    others = ("adapter", "consolidated")
    return sorted(path for path in folder.glob("*.safetensors") if not path.name.startswith(others))


def is_indexed_by_token(tensor: str) -> bool:
    names = (*_INPUT_NAMES, *_OUTPUT_NAMES, "lm_head.decoder", "predictions", "predictions.decoder")
    return f".{tensor}".endswith(tuple(f".{name}.{part}" for name in names for part in ("weight", "bias")))


@remembered
def embedding_matrices(folder: Folder) -> list[Matrix]:
    """The input matrix, then the output matrix if it is stored apart. Empty where no weights are here."""
    matrices = [matrix for path in weight_files(folder.path) for matrix in _matrices(path)]
    found = []
    for names in (_INPUT_NAMES, _OUTPUT_NAMES):
        named = (matrix for name in names for matrix in matrices if f".{matrix.name}".endswith(f".{name}.weight"))
        if matrix := next(named, None):
            found.append(matrix)
    return found


def read_tensor_header(path: Path) -> tuple[dict[str, Any], int]:
    """The header of a safetensors file, and where its data begins."""
    with _readable(path), path.open("rb") as stream:
        if problem := failed_download(path.name, stream.read(256)):
            raise problem
        stream.seek(0)
        (length,) = struct.unpack("<Q", stream.read(8))
        return dict(json.loads(stream.read(min(length, _MAX_HEADER_BYTES)))), 8 + length


def _matrices(path: Path) -> list[Matrix]:
    header, data_start = read_tensor_header(path)
    with _readable(path):
        ours = (name for name in header if name != "__metadata__" and not _OTHER_MODALITIES.search(name))
        return [
            Matrix(path, name, info["dtype"], int(shape[0]), int(shape[1]), data_start + info["data_offsets"][0])
            for name in ours
            if len(shape := (info := header[name])["shape"]) == 2
        ]


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, LookupError, RecursionError, struct.error) as error:
        raise unreadable(path.name, "safetensors", "the safetensors header cannot be read") from error
