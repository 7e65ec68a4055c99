"""The embedding matrices in safetensors files: their shape, and some of their rows."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokparity.core.memo import remembered
from tokparity.core.results import Place
from tokparity.release.unreadable import failed_download, unreadable

if TYPE_CHECKING:
    from numpy.typing import NDArray

INDEX = "model.safetensors.index.json"
NAMES = {
    "input": ("embed_tokens", "wte", "word_embeddings", "shared", "tok_embeddings", "embed_in", "embeddings"),
    "output": ("lm_head", "embed_out"),
}
_OTHER_MODALITIES = re.compile("vision|visual|audio|image|speech|codec")
# PEFT stores a whole matrix under the name of what it wrapped it in.
_WRAPPER = re.compile(r"(\.token_adapter)?\.(base_layer|modules_to_save(\.\w+)?)(?=\.weight$)")
_STORAGE = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_USUAL_HEADER_BYTES = 2**17
_GAP_BYTES = 2**19  # rows nearer than this are read at once, since each read may be a request


class Weights:
    """The weight files of a folder. Findings call them by `prefix` and their name."""

    failed = False  # something could not be had that a later run may get

    def __init__(self, path: Path, prefix: str = "") -> None:
        self.path, self.prefix = path, prefix

    def names(self) -> list[str]:
        """Of all files."""
        return sorted(path.name for path in self.path.iterdir())

    def model_files(self) -> list[str]:
        others = ("adapter", "consolidated")
        return [name for name in self.names() if name.endswith(".safetensors") and not name.startswith(others)]

    def embedding_files(self) -> list[str]:
        return self.model_files()

    def read(self, name: str, start: int, length: int) -> bytes:
        with (self.path / name).open("rb") as stream:
            stream.seek(start)
            return stream.read(length)

    def version(self, stamp: Callable[[Path], object]) -> object:
        """What tells these weights from any others."""
        return [stamp(self.path / name) for name in self.names() if name.endswith((".safetensors", ".bin"))]


@dataclass(frozen=True)
class Matrix:
    weights: Weights
    file: str
    name: str
    dtype: str
    rows: int
    width: int
    start: int

    @property
    def place(self) -> Place:
        return Place(self.weights.prefix + self.file, (self.name,))

    @property
    def readable(self) -> bool:
        return self.dtype in _STORAGE

    def read(self, ids: Sequence[int]) -> NDArray[Any]:
        """These rows as float32. safetensors' own reader needs torch for bfloat16."""
        import numpy as np

        storage = np.dtype(_STORAGE[self.dtype])
        row_bytes = self.width * storage.itemsize
        by_id: dict[int, Any] = {}
        for block in _blocks(ids, _GAP_BYTES // max(row_bytes, 1)):
            data = self.weights.read(self.file, self.start + block.start * row_bytes, len(block) * row_bytes)
            if len(data) < len(block) * row_bytes:
                problem = "the file is truncated inside {tensor}"
                raise unreadable(self.place.file, "tensor-ends", problem, tensor=self.name)
            by_id.update(zip(block, np.frombuffer(data, storage).reshape(len(block), self.width), strict=True))
        rows = np.array([by_id[token_id] for token_id in ids], storage).reshape(len(ids), self.width)
        return (rows.astype(np.uint32) << 16).view(np.float32) if self.dtype == "BF16" else rows.astype(np.float32)

    def encode(self, row: NDArray[Any]) -> bytes:
        import numpy as np

        if self.dtype != "BF16":
            return row.astype(_STORAGE[self.dtype]).tobytes()
        bits = row.astype(np.float32).view(np.uint32)
        return bytes(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").tobytes())  # to nearest, ties to even


def is_indexed_by_token(tensor: str) -> bool:
    names = (*NAMES["input"], *NAMES["output"], "lm_head.decoder", "predictions", "predictions.decoder")
    return f".{tensor}".endswith(tuple(f".{name}.{part}" for name in names for part in ("weight", "bias")))


def embedding_names(tensors: Iterable[str]) -> dict[str, str]:
    """Which of these is the input matrix, and which the output matrix if it is stored apart."""
    ours = [(f".{_WRAPPER.sub('', tensor)}", tensor) for tensor in tensors if not _OTHER_MODALITIES.search(tensor)]
    found = {}
    for side, names in NAMES.items():
        if named := [tensor for name in names for plain, tensor in ours if plain.endswith(f".{name}.weight")]:
            found[side] = named[0]
    return found


def embedding_matrices(weights: Weights, files: Iterable[str] | None = None) -> dict[str, Matrix]:
    """By side. Empty where there are no weights."""
    matrices: dict[str, Matrix] = {}
    for file in weights.embedding_files() if files is None else files:
        matrices |= {matrix.name: matrix for matrix in _matrices(weights, file) if matrix.name not in matrices}
    return {side: matrices[name] for side, name in embedding_names(matrices).items()}


def read_tensor_header(weights: Weights, file: str) -> tuple[dict[str, Any], int]:
    """The header of a safetensors file, and where its data begins."""
    with _readable(weights.prefix + file):
        start = weights.read(file, 0, _USUAL_HEADER_BYTES)
        if problem := failed_download(weights.prefix + file, start[:256]):
            raise problem
        (length,) = struct.unpack_from("<Q", start)
        if length > MAX_HEADER_BYTES:
            raise ValueError(length)
        whole = start if 8 + length <= len(start) else weights.read(file, 0, 8 + length)
        return dict(json.loads(whole[8 : 8 + length])), 8 + length


@remembered
def _matrices(weights: Weights, file: str) -> list[Matrix]:
    header, data_start = read_tensor_header(weights, file)
    with _readable(weights.prefix + file):
        return [
            Matrix(weights, file, name, info["dtype"], int(size[0]), int(size[1]), data_start + info["data_offsets"][0])
            for name, info in header.items()
            if name != "__metadata__" and len(size := info["shape"]) == 2
        ]


def _blocks(ids: Iterable[int], gap: int) -> list[range]:
    blocks: list[range] = []
    for token_id in sorted(ids):
        is_near = blocks and token_id - blocks[-1].stop <= gap
        blocks.append(range(blocks.pop().start if is_near else token_id, token_id + 1))
    return blocks


@contextmanager
def _readable(file: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, LookupError, RecursionError, struct.error) as error:
        raise unreadable(file, "safetensors", "the safetensors header cannot be read") from error
