"""Changing the metadata of a GGUF header, and writing it out.

gguf.GGUFWriter encodes every value anew, which is slow and changes stored types. Here a value that was not
touched is copied byte for byte.
"""

import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader

ALIGNMENT = 32
_SCALAR_TYPES = {bool: gguf.BOOL, int: gguf.UINT32, float: gguf.FLOAT32, str: gguf.STRING}
_ITEM_TYPES = _SCALAR_TYPES | {int: gguf.INT32}


def with_metadata(header: GgufHeader, changes: Mapping[str, Any]) -> GgufHeader:
    """A copy with these keys set. None removes a key, and bytes become an array of them."""
    metadata, encoded = dict(header.metadata), dict(header.encoded)
    for key, value in changes.items():
        if value is None:
            metadata.pop(key, None)
            encoded.pop(key, None)
        else:
            metadata[key] = list(value) if isinstance(value, bytes) else value
            encoded[key] = _encode(value, header.order)
    return replace(header, metadata=metadata, encoded=encoded)


def keeping(header: GgufHeader, wanted: Callable[[str], bool]) -> GgufHeader:
    """A copy with no tensors, and only the wanted keys."""
    return replace(with_metadata(header, {key: None for key in header.metadata if not wanted(key)}), tensors=())


def without_tensors(header: GgufHeader) -> GgufHeader:
    # With the split keys, llama.cpp would look for the other parts.
    return keeping(header, lambda key: not key.startswith("split."))


def serialize(header: GgufHeader) -> bytes:
    """The bytes up to where the tensors' data begins."""
    order = header.order
    parts = [gguf.MAGIC, struct.pack(order + "IQQ", 3, len(header.tensors), len(header.encoded))]
    for key, value in header.encoded.items():
        parts += [_items(gguf.STRING, [key], order), value]
    for tensor in header.tensors:
        rank = len(tensor.shape)
        numbers = struct.pack(f"{order}I{rank}QIQ", rank, *tensor.shape, tensor.type, tensor.offset)
        parts += [_items(gguf.STRING, [tensor.name], order), numbers]
    data = b"".join(parts)
    return data + bytes(-len(data) % header.metadata.get("general.alignment", ALIGNMENT) if header.tensors else 0)


def as_q8_0(matrix: Any) -> Any:
    """Exact for a float16 matrix whose few entries are small multiples of the least of them."""
    import numpy as np

    blocks = np.zeros((len(matrix), matrix.shape[1] // 32), [("scale", "<f2"), ("steps", "i1", 32)])
    rows = matrix[used := matrix.view(np.uint16).any(axis=1)]
    blocks["scale"] = scale = abs(rows[rows != 0]).min()
    blocks["steps"][used] = (rows / scale).reshape(len(rows), -1, 32)
    return blocks


def _encode(value: Any, order: str) -> bytes:
    if isinstance(value, list | bytes):
        kind = gguf.UINT8 if isinstance(value, bytes) else _ITEM_TYPES[type(value[0]) if value else int]
        return struct.pack(order + "IIQ", gguf.ARRAY, kind, len(value)) + _items(kind, list(value), order)
    kind = _SCALAR_TYPES[type(value)]
    return struct.pack(order + "I", kind) + _items(kind, [value], order)


def _items(kind: int, items: list[Any], order: str) -> bytes:
    if kind != gguf.STRING:
        return struct.pack(f"{order}{len(items)}{gguf.FORMATS[kind]}", *items)
    length = struct.Struct(order + "Q").pack
    return b"".join([length(len(data := item.encode("utf-8", "surrogateescape"))) + data for item in items])
