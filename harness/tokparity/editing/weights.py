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
    rows: int  # as stored
    new_rows: int
    trained: int  # the rows before this one belong to the old tokens
    used: int  # and those up to this one to the new


def write_resized(source: Path, target: Path, resize: Resize) -> tuple[int, int]:
    """Copies one file. Returns how many bytes and parameters it gained."""
    header, data_start = read_tensor_header(Weights(source.parent), source.name)
    stored = (item for item in header.items() if item[0] != "__metadata__")
    tensors = sorted(stored, key=lambda item: item[1]["data_offsets"])
    plan: list[tuple[int, int, Matrix | None]] = []
    offset = gained_bytes = gained_parameters = 0
    for name, info in tensors:
        start, end = info["data_offsets"]
        matrix, length = _matrix(source, name, info, data_start + start, resize), end - start
        plan.append((data_start + start, length, matrix))
        if matrix:
            info["shape"][0] = resize.new_rows
            gained_parameters += (resize.new_rows - resize.rows) * matrix.width
            gained_bytes += (more := length // resize.rows * (resize.new_rows - resize.rows))
            length += more
        info["data_offsets"], offset = [offset, offset + length], offset + length
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with source.open("rb") as old, target.open("wb") as new:
        new.write(struct.pack("<Q", len(text)) + text)
        for start, length, matrix in plan:
            if matrix is None:
                _copy(old, new, start, length)
                continue
            mean, row_bytes = _mean_row(matrix, resize.trained), length // resize.rows
            _copy(old, new, start, resize.trained * row_bytes)
            new.write(mean * (resize.used - resize.trained))
            _copy(old, new, start + resize.used * row_bytes, (resize.rows - resize.used) * row_bytes)
            new.write(mean * (resize.new_rows - max(resize.rows, resize.used)))
    return gained_bytes, gained_parameters


def update_index(path: Path, gained_bytes: int, gained_parameters: int) -> None:
    index = json.loads(path.read_bytes())
    for key, gain in (("total_size", gained_bytes), ("total_parameters", gained_parameters)):
        if key in index.get("metadata", {}):
            index["metadata"][key] += gain
    path.write_text(json.dumps(index, indent=2) + "\n")


def _matrix(path: Path, name: str, info: dict[str, Any], start: int, resize: Resize) -> Matrix | None:
    shape = info["shape"]
    if not (is_indexed_by_token(name) and shape[:1] == [resize.rows]):
        if resize.rows in shape and resize.new_rows != resize.rows:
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


def _copy(old: IO[bytes], new: IO[bytes], start: int, length: int) -> None:
    old.seek(start)
    while length > 0:
        if not (chunk := old.read(min(length, 2**24))):
            raise TokparityError(f"{old.name}: the file is truncated. Download it again.")
        length -= new.write(chunk)
