"""The embedding matrices in the safetensors files of a model or of a PEFT adapter."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokparity.core import unreadable
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import BrokenFileError
from tokparity.core.memo import remembered
from tokparity.core.results import Place
from tokparity.release.hf import folder as hf

if TYPE_CHECKING:
    from numpy.typing import NDArray

UNSHARDED = "model.safetensors"
INDEX = "model.safetensors.index.json"
MAX_HEADER_BYTES = 100_000_000  # the format's own limit
BASE = "base/"  # faults put this before the name of a file of an adapter's base

# The names of the embedding modules, by side.
_NAMES = {
    "input": ("embed_tokens", "wte", "word_embeddings", "shared", "tok_embeddings", "embed_in", "embeddings"),
    "output": ("lm_head", "embed_out"),
}
_OTHER_MODALITIES = re.compile("vision|visual|audio|image|speech|codec")
ADAPTER_TENSORS = "adapter_model.safetensors"
_ADAPTER_PICKLE = "adapter_model.bin"
# PEFT stores a whole matrix under the name of what it wrapped it in.
_PEFT_WRAPPER = re.compile(r"(\.token_adapter)?\.(base_layer|modules_to_save(\.\w+)?)(?=\.weight$)")
# A tensor that PEFT adds to an embedding matrix.
_PEFT_DELTA = re.compile(rf"\.({'|'.join(_NAMES['input'] + _NAMES['output'])})\.(\w+\.)?(lora_|trainable_tokens_)")
_NUMPY_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_USUAL_HEADER_BYTES = 2**17
_GAP_BYTES = 2**19  # rows nearer than this are read at once, since each read may be a request


class Weights:
    """The weight files of a folder. Faults call each by `prefix` and its name."""

    is_remote = False
    is_transient = False  # a later run may read something else, as after a failed request

    def __init__(self, path: Path, prefix: str = "") -> None:
        self.path = path
        self.prefix = prefix

    def names(self) -> list[str]:
        """List all of the folder's files, whether or not they hold weights."""
        return sorted(path.name for path in self.path.iterdir())

    def model_files(self) -> list[str]:
        """List the safetensors files that transformers loads as the model."""
        others = ("adapter", "consolidated")
        return [name for name in self.names() if name.endswith(".safetensors") and not name.startswith(others)]

    def embedding_files(self) -> list[str]:
        """List the files that may hold the embeddings."""
        return self.model_files()

    def read(self, name: str, start: int, length: int) -> bytes:
        with (self.path / name).open("rb") as stream:
            stream.seek(start)
            return stream.read(length)

    def size(self, name: str) -> int:
        return (self.path / name).stat().st_size

    def whole(self, name: str, scratch: Path) -> Path:
        """Return the path of a file, after downloading it if need be. What no cache keeps goes into `scratch`."""
        return self.path / name

    def version(self, stamp: Callable[[Path], object]) -> object:
        """Return a value that changes whenever these weights do."""
        return [stamp(self.path / name) for name in self.names() if name.endswith((".safetensors", ".bin"))]


@dataclass(frozen=True)
class Matrix:
    """A two-dimensional tensor, whose rows are read only when they are asked for."""

    weights: Weights
    file: str
    name: str
    dtype: str
    rows: int
    width: int
    start: int  # the offset of its data in the file

    @property
    def place(self) -> Place:
        return Place(self.weights.prefix + self.file, (self.name,))

    @property
    def readable(self) -> bool:
        """Whether it holds plain floats, and is not quantized."""
        return self.dtype in _NUMPY_TYPES

    @property
    def row_bytes(self) -> int:
        import numpy as np

        return self.width * np.dtype(_NUMPY_TYPES[self.dtype]).itemsize

    @property
    def is_coarse(self) -> bool:
        """Whether it has under 8 bits for each weight, so that rounding hides how near two rows were."""
        return self.row_bytes < self.width

    def read(self, ids: Sequence[int]) -> NDArray[Any]:
        """Read these rows as float32."""
        import numpy as np

        row_bytes = self.row_bytes
        rows_by_id: dict[int, Any] = {}
        for block in _blocks(ids, gap=_GAP_BYTES // max(row_bytes, 1)):
            block_bytes = len(block) * row_bytes
            data = self.weights.read(self.file, self.start + block.start * row_bytes, block_bytes)
            if len(data) < block_bytes:
                raise BrokenFileError(unreadable.TensorTruncated(place=Place(self.place.file), tensor=self.name))
            block_rows = np.frombuffer(data, np.uint8).reshape(len(block), row_bytes)
            rows_by_id.update(zip(block, block_rows, strict=True))
        stored = np.array([rows_by_id[token_id] for token_id in ids], np.uint8).reshape(len(ids), row_bytes)
        return self._as_floats(stored)

    def _as_floats(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Decode rows of bytes. safetensors' own reader would need torch for bfloat16."""
        import numpy as np

        rows = stored.view(_NUMPY_TYPES[self.dtype])
        if self.dtype == "BF16":
            return (rows.astype(np.uint32) << 16).view(np.float32)
        return rows.astype(np.float32)

    def encode(self, row: NDArray[Any]) -> bytes:
        """Return the bytes with which this matrix would store a row."""
        import numpy as np

        if self.dtype != "BF16":
            return row.astype(_NUMPY_TYPES[self.dtype]).tobytes()
        bits = row.astype(np.float32).view(np.uint32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # to nearest, ties to even
        return bytes(rounded.astype("<u2").tobytes())


@dataclass(frozen=True)
class Adapter:
    """A PEFT adapter, with what it takes from its base."""

    weights: Weights
    base: str  # its hub id, or the name of its folder
    base_folder: hf.Folder
    inherited: frozenset[str]  # the tokenizer and config files that are the base's
    trained_ids: frozenset[int]  # the tokens whose input rows it holds without the rest of the matrix
    written_ids: frozenset[int]  # the tokens whose output rows it holds in that way

    # PEFT and transformers read these files from the base, even if the adapter has its own.
    ALWAYS_INHERITED = (hf.CONFIG, hf.GENERATION_CONFIG)
    saving_place = Place(hf.ADAPTER_CONFIG, ("modules_to_save",))

    def is_inherited(self, file: str) -> bool:
        return file in self.inherited or file.startswith(BASE)

    def require_whole_rows(self) -> None:
        """Raise if the adapter trained the embeddings as a difference from the stored rows."""
        if ADAPTER_TENSORS not in self.weights.names():
            return
        tensors, _ = read_tensor_header(self.weights, ADAPTER_TENSORS)
        for name in tensors:
            if _PEFT_DELTA.search(name):
                raise UnavailableError(f"the adapter adds {name} to the stored rows. Merge it, and check the result.")


def is_indexed_by_token(tensor: str) -> bool:
    """Tell whether a tensor of this name has a row or an entry for each token."""
    modules = (*_NAMES["input"], *_NAMES["output"], "lm_head.decoder", "predictions", "predictions.decoder")
    endings = tuple(f".{module}.{part}" for module in modules for part in ("weight", "bias"))
    return f".{tensor}".endswith(endings)


def embedding_names(tensors: Iterable[str]) -> dict[str, str]:
    """Pick the names of the input matrix, and of the output matrix if it is stored apart. Returns them by side."""
    unwrapped = {
        tensor: "." + _PEFT_WRAPPER.sub("", tensor) for tensor in tensors if not _OTHER_MODALITIES.search(tensor)
    }
    by_side: dict[str, str] = {}
    for side, modules in _NAMES.items():
        for module in modules:
            for tensor, plain_name in unwrapped.items():
                if plain_name.endswith(f".{module}.weight"):
                    by_side.setdefault(side, tensor)
    return by_side


def embedding_matrices(weights: Weights, files: Iterable[str] | None = None) -> dict[str, Matrix]:
    """Find the embedding matrices, by side. There are none if there are no weights."""
    matrices: dict[str, Matrix] = {}
    for file in weights.embedding_files() if files is None else files:
        for matrix in _matrices(weights, file):
            matrices.setdefault(matrix.name, matrix)
    return {side: matrices[name] for side, name in embedding_names(matrices).items()}


def adapter_embeddings(weights: Weights) -> dict[str, Matrix]:
    """Find the embedding matrices that an adapter saved whole, by side."""
    names = weights.names()
    if ADAPTER_TENSORS in names:
        return embedding_matrices(weights, [ADAPTER_TENSORS])
    if _ADAPTER_PICKLE in names:
        raise UnavailableError(f"{_ADAPTER_PICKLE} is a pickle, which tokparity does not read. Save it as safetensors.")
    return {}


def trainable_ids(adapter_config: hf.Json, side: str) -> frozenset[int]:
    """Read `trainable_token_indices`, which is either a list for the input matrix or has a list for each matrix."""
    by_module = adapter_config.get("trainable_token_indices")
    if not isinstance(by_module, dict):
        by_module = {_NAMES["input"][0]: by_module}
    trainable: set[int] = set()
    for module, ids in by_module.items():
        if module.endswith(_NAMES[side]) and isinstance(ids, list):
            trainable.update(token_id for token_id in ids if isinstance(token_id, int))
    return frozenset(trainable)


def read_tensor_header(weights: Weights, file: str) -> tuple[dict[str, Any], int]:
    """Return the header of a safetensors file, and the offset at which its data begins."""
    place = Place(weights.prefix + file)
    with _as_damaged_header(place):
        data = weights.read(file, 0, _USUAL_HEADER_BYTES)
        if fault := unreadable.failed_download(place, data):
            raise BrokenFileError(fault)
        (length,) = struct.unpack_from("<Q", data)
        if length > MAX_HEADER_BYTES:
            raise ValueError(length)
        data_start = 8 + length
        if data_start > len(data):
            data = weights.read(file, 0, data_start)
        return dict(json.loads(data[8:data_start])), data_start


@remembered
def _matrices(weights: Weights, file: str) -> list[Matrix]:
    header, data_start = read_tensor_header(weights, file)
    matrices = []
    with _as_damaged_header(Place(weights.prefix + file)):
        for name, info in header.items():
            if name != "__metadata__" and len(info["shape"]) == 2:
                rows, width = info["shape"]
                start = data_start + info["data_offsets"][0]
                matrices.append(Matrix(weights, file, name, info["dtype"], int(rows), int(width), start))
    return matrices


def _blocks(ids: Iterable[int], *, gap: int) -> list[range]:
    """Cover these ids with ranges, joining those that are at most `gap` apart."""
    blocks: list[range] = []
    for token_id in sorted(ids):
        if blocks and token_id - blocks[-1].stop <= gap:
            blocks[-1] = range(blocks[-1].start, token_id + 1)
        else:
            blocks.append(range(token_id, token_id + 1))
    return blocks


@contextmanager
def _as_damaged_header(place: Place) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, LookupError, RecursionError, struct.error) as error:
        raise BrokenFileError(unreadable.SafetensorsHeaderDamaged(place=place)) from error
