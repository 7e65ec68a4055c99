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

_SCALAR_TYPES = {bool: gguf.BOOL, int: gguf.UINT32, float: gguf.FLOAT32, str: gguf.STRING}
_ITEM_TYPES = _SCALAR_TYPES | {int: gguf.INT32}


def with_metadata(header: GgufHeader, changes: Mapping[str, Any]) -> GgufHeader:
    """Return a copy with these keys set. None removes a key, and bytes become an array of UINT8."""
    metadata = dict(header.metadata)
    encoded = dict(header.encoded)
    for key, value in changes.items():
        if value is None:
            metadata.pop(key, None)
            encoded.pop(key, None)
        else:
            metadata[key] = list(value) if isinstance(value, bytes) else value
            encoded[key] = _encode_value(value, header.order)
    return replace(header, metadata=metadata, encoded=encoded)


def with_only_keys(header: GgufHeader, is_wanted: Callable[[str], bool]) -> GgufHeader:
    """Return a copy that has only the wanted keys, and no tensors."""
    removals = {key: None for key in header.metadata if not is_wanted(key)}
    return replace(with_metadata(header, removals), tensors=())


def serialize(header: GgufHeader) -> bytes:
    """Return the bytes of the file, up to where the tensors' data begins."""
    order = header.order
    parts = [gguf.MAGIC, struct.pack(order + "IQQ", 3, len(header.tensors), len(header.encoded))]
    for key, value in header.encoded.items():
        parts += [_encode_items(gguf.STRING, [key], order), value]
    for tensor in header.tensors:
        dimensions = len(tensor.shape)
        numbers = struct.pack(f"{order}I{dimensions}QIQ", dimensions, *tensor.shape, tensor.type, tensor.offset)
        parts += [_encode_items(gguf.STRING, [tensor.name], order), numbers]
    data = b"".join(parts)
    if not header.tensors:
        return data
    padding = -len(data) % header.metadata.get("general.alignment", gguf.ALIGNMENT)
    return data + bytes(padding)


def _encode_value(value: Any, order: str) -> bytes:
    """Encode a value with its type before it."""
    if not isinstance(value, list | bytes):
        value_type = _SCALAR_TYPES[type(value)]
        return struct.pack(order + "I", value_type) + _encode_items(value_type, [value], order)
    if isinstance(value, bytes):
        item_type = gguf.UINT8
    elif value:
        item_type = _ITEM_TYPES[type(value[0])]
    else:
        item_type = gguf.INT32
    return struct.pack(order + "IIQ", gguf.ARRAY, item_type, len(value)) + _encode_items(item_type, list(value), order)


def _encode_items(item_type: int, items: list[Any], order: str) -> bytes:
    if item_type != gguf.STRING:
        return struct.pack(f"{order}{len(items)}{gguf.STRUCT_FORMATS[item_type]}", *items)
    pack_length = struct.Struct(order + "Q").pack
    strings = [text.encode("utf-8", "surrogateescape") for text in items]
    return b"".join([pack_length(len(data)) + data for data in strings])
