"""Reading rows of a GGUF's output matrix, without the rest of its weights."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokparity.core.errors import UnavailableError
from tokparity.core.faults import BrokenFileError
from tokparity.core.results import Place
from tokparity.release.gguf.header import EMBEDDINGS, GgufHeader, TensorInfo, later_parts, parse_header
from tokparity.release.hf.matrices import Matrix, Weights

if TYPE_CHECKING:
    from numpy.typing import NDArray

_OUTPUT = "output.weight"
_LATER_HEADER_BYTES = 2**19  # a later part has no vocabulary, and lists only its tensors


class GgufParts(Weights):
    """The files of one GGUF, which are several if it is split. The first holds the metadata."""

    def __init__(self, first: Path) -> None:
        super().__init__(first.parent)
        self._names = [part.name for part in (first, *later_parts(first))]

    def names(self) -> list[str]:
        return self._names


@dataclass(frozen=True)
class GgufMatrix(Matrix):
    """A matrix of a GGUF. Each row is a whole number of blocks, so it can be dequantized alone."""

    @property
    def place(self) -> Place:
        return Place(self.file, (self.name,), converted=True)

    @property
    def row_bytes(self) -> int:
        from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType

        per_block, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[self.dtype]]
        return int(self.width // per_block * block_bytes)

    def _as_floats(self, stored: NDArray[Any]) -> NDArray[Any]:
        from gguf.constants import GGMLQuantizationType
        from gguf.quants import dequantize

        try:
            rows: NDArray[Any] = dequantize(stored, GGMLQuantizationType[self.dtype])
        except NotImplementedError as error:
            raise UnavailableError(f"the gguf package cannot read rows of the type {self.dtype}") from error
        return rows


def find_output_matrix(header: GgufHeader, parts: Weights) -> Matrix | None:
    """Find the matrix from which llama.cpp takes the logits: its own, or else the embeddings."""
    embeddings = None
    for file, part in _headers(header, parts):
        for tensor in part.tensors:
            if tensor.name == _OUTPUT and len(tensor.shape) == 2:
                return _matrix(parts, file, part, tensor)
            if tensor.name == EMBEDDINGS and len(tensor.shape) == 2:
                embeddings = _matrix(parts, file, part, tensor)
    return embeddings


def _headers(first: GgufHeader, parts: Weights) -> Iterator[tuple[str, GgufHeader]]:
    first_name, *later_names = parts.names()
    yield first_name, first
    if first.missing_parts:
        raise UnavailableError(f"{first.missing_parts[0]} is missing, and may hold the output matrix")
    for name in reversed(later_names):  # converters write the output matrix first or last
        try:
            yield name, parse_header(io.BytesIO(parts.read(name, 0, _LATER_HEADER_BYTES)), 2**62, name)
        except BrokenFileError as error:
            raise UnavailableError(f"the header of {name} cannot be read, and may list the output matrix") from error


def _matrix(parts: Weights, file: str, header: GgufHeader, tensor: TensorInfo) -> Matrix:
    from gguf.constants import GGMLQuantizationType

    dtype = next((kind.name for kind in GGMLQuantizationType if kind == tensor.type), None)
    if not dtype or header.order != "<":
        raise UnavailableError(f"the gguf package cannot read the rows of {tensor.name} in this file")
    width, rows = tensor.shape
    return GgufMatrix(parts, file, tensor.name, dtype, rows, width, header.data_start + tensor.offset)
