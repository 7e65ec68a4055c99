"""Giving new tokens rows in safetensors files, a few thousand rows at a time."""

import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from tokparity.core.errors import TokparityError
from tokparity.release.hf.matrices import Matrix, Weights, is_indexed_by_token, read_tensor_header

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Resize:
    """How the embedding matrices change. New and padding rows get the mean of the trained rows."""

    rows: int  # as stored
    new_rows: int
    trained: int  # the number of rows that belong to the old tokens
    used: int  # the number of rows that belong to old and new tokens together

    @property
    def grows(self) -> bool:
        return self.new_rows != self.rows


def write_resized(source: Path, target: Path, resize: Resize) -> tuple[int, int]:
    """Copy one safetensors file with its embeddings resized. Return how many bytes and parameters it gained."""
    header, data_start = read_tensor_header(Weights(source.parent), source.name)
    names = [name for name in header if name != "__metadata__"]
    added_rows = resize.new_rows - resize.rows
    plan: list[tuple[int, int, Matrix | None]] = []  # each tensor's start and length in the old file
    offset = gained_bytes = gained_parameters = 0
    for name in sorted(names, key=lambda name: header[name]["data_offsets"]):
        info = header[name]
        start, end = info["data_offsets"]
        length = end - start
        matrix = _matrix_to_resize(source, name, info, data_start + start, resize)
        plan.append((data_start + start, length, matrix))
        if matrix:
            info["shape"][0] = resize.new_rows
            added_bytes = length // resize.rows * added_rows
            gained_parameters += added_rows * matrix.width
            gained_bytes += added_bytes
            length += added_bytes
        info["data_offsets"] = [offset, offset + length]
        offset += length
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)  # so that the data starts at a multiple of 8 bytes
    with source.open("rb") as old, target.open("wb") as new:
        new.write(struct.pack("<Q", len(text)) + text)
        for start, length, matrix in plan:
            if matrix is None:
                _copy_bytes(old, new, start, length)
                continue
            mean = _mean_row(matrix, resize.trained)
            row_bytes = length // resize.rows
            _copy_bytes(old, new, start, resize.trained * row_bytes)
            new.write(mean * (resize.used - resize.trained))
            _copy_bytes(old, new, start + resize.used * row_bytes, (resize.rows - resize.used) * row_bytes)
            new.write(mean * (resize.new_rows - max(resize.rows, resize.used)))
    return gained_bytes, gained_parameters


def update_index(path: Path, gained_bytes: int, gained_parameters: int) -> None:
    """Correct the totals in model.safetensors.index.json."""
    index = json.loads(path.read_bytes())
    for key, gain in (("total_size", gained_bytes), ("total_parameters", gained_parameters)):
        if key in index.get("metadata", {}):
            index["metadata"][key] += gain
    path.write_text(json.dumps(index, indent=2) + "\n")


def _matrix_to_resize(path: Path, name: str, info: dict[str, Any], start: int, resize: Resize) -> Matrix | None:
    """Return this tensor as a matrix to resize, or None if it has no row for each token."""
    shape = info["shape"]
    if not (is_indexed_by_token(name) and shape[:1] == [resize.rows]):
        if resize.rows in shape and resize.grows:
            problem = f"{name} has the vocabulary's size, and tokparity does not know how to grow it"
            raise TokparityError(f"{path.name}: {problem}")
        return None
    matrix = Matrix(Weights(path.parent), path.name, name, info["dtype"], resize.rows, math.prod(shape[1:]), start)
    if not matrix.readable:
        raise TokparityError(f"{path.name}: {name} is quantized as {matrix.dtype}. Add the tokens before quantizing.")
    return matrix


def _mean_row(matrix: Matrix, count: int) -> bytes:
    total = np.zeros(matrix.width, np.float64)
    for first in range(0, count, _ROWS_AT_ONCE):
        total += matrix.read(range(first, min(count, first + _ROWS_AT_ONCE))).sum(axis=0, dtype=np.float64)
    return matrix.encode(total / count)


def _copy_bytes(old: IO[bytes], new: IO[bytes], start: int, length: int) -> None:
    old.seek(start)
    while length > 0:
        chunk = old.read(min(length, 2**24))
        if not chunk:
            raise TokparityError(f"{old.name}: the file is truncated. Download it again.")
        length -= new.write(chunk)
