"""Reading the header of a GGUF file: its metadata and the list of its tensors."""

from __future__ import annotations

import io
import math
import struct
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO

from tokparity.artifacts.impostors import impostor
from tokparity.errors import BrokenFileError, TokparityError
from tokparity.text import quote

MAGIC = b"GGUF"
MAX_HEADER_BYTES = 512 * 2**20
MAX_ITEMS = 16_000_000  # in one array, and of keys or tensors
MAX_NESTING = 8
_CHUNK = 2**20

KIND = "tokenizer.ggml.model"
PRE = "tokenizer.ggml.pre"
TOKENS = "tokenizer.ggml.tokens"
TOKEN_TYPES = "tokenizer.ggml.token_type"
MERGES = "tokenizer.ggml.merges"
SCORES = "tokenizer.ggml.scores"
TEMPLATE = "tokenizer.chat_template"
SUPPRESSED = "tokenizer.ggml.suppress_tokens"
SPACE_PREFIX = "tokenizer.ggml.add_space_prefix"
MERGE_SPACES = "tokenizer.ggml.remove_extra_whitespaces"
SEPARATOR = "tokenizer.ggml.seperator_token_id"  # as GGUF spells it
ROLE_KEYS = {
    "bos": "tokenizer.ggml.bos_token_id",
    "eos": "tokenizer.ggml.eos_token_id",
    "unk": "tokenizer.ggml.unknown_token_id",
    "pad": "tokenizer.ggml.padding_token_id",
}
STOP_KEYS = (ROLE_KEYS["eos"], "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id")

UINT8, UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY = 0, 4, 5, 6, 7, 8, 9
FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


def add_key(role: str) -> str:
    """The key that says whether this token is put around plain text."""
    return f"tokenizer.ggml.add_{role}_token"


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


MARKER_TYPES = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)

# Each key's Python type and, for an array, that of its items.
_SHAPES: dict[str, tuple[type, type | tuple[type, ...] | None]] = {
    **dict.fromkeys(("general.architecture", KIND, PRE, TEMPLATE), (str, None)),
    **dict.fromkeys((*ROLE_KEYS.values(), *STOP_KEYS), (int, None)),
    **dict.fromkeys((TOKENS, MERGES), (list, str)),
    **dict.fromkeys((TOKEN_TYPES, SUPPRESSED), (list, int)),
    SCORES: (list, (int, float)),
}


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]  # innermost dimension first
    type: int
    offset: int


@dataclass(frozen=True)
class GgufHeader:
    name: str  # how findings call the file
    order: str  # "<" or ">"
    metadata: dict[str, Any]
    encoded: dict[str, bytes]  # each value as stored, so that a copy changes nothing else
    tensors: tuple[TensorInfo, ...]
    data_start: int

    @property
    def tokens(self) -> list[str]:
        return self.array(TOKENS)

    def array(self, key: str) -> list[Any]:
        value: list[Any] = self.metadata.get(key, [])
        return value

    def token(self, token_id: int | None) -> str | None:
        return self.tokens[token_id] if token_id is not None and 0 <= token_id < len(self.tokens) else None

    def token_type(self, token_id: int) -> int:
        types = self.array(TOKEN_TYPES)
        return int(types[token_id] if token_id < len(types) else TokenType.NORMAL)


def read_header(path: Path, name: str | None = None) -> GgufHeader:
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise TokparityError(f"{path}: this is not a file. Name the .gguf file itself.")
        with path.open("rb") as stream:
            return parse_header(stream, path.stat().st_size, name or path.name)
    except OSError as error:
        raise TokparityError(f"{path}: {error.strerror}") from error


def parse_header(stream: BinaryIO | io.RawIOBase, size: int, name: str) -> GgufHeader:
    """Parse from the stream's start, reading little more than the header. `size` is that of the whole file."""
    header = _Parser(stream, size, name).header()
    for key, (outer, inner) in _SHAPES.items():
        value = header.metadata.get(key)
        if value is not None and not (
            type(value) is outer and (not inner or not value or isinstance(header.array(key)[0], inner))
        ):
            raise BrokenFileError(name, f"{key} has the wrong type", "convert the model again")
    if header.tensors and (needed := header.data_start + max(map(_end_of_data, header.tensors))) > size:
        raise BrokenFileError(name, f"the file is truncated: it has {size:,} bytes, and its tensors need {needed:,}")
    return header


def _end_of_data(tensor: TensorInfo) -> int:
    from gguf.constants import GGML_QUANT_SIZES

    sizes = {int(kind): size for kind, size in GGML_QUANT_SIZES.items()}
    per_block, block_bytes = sizes.get(tensor.type, (1, 0))  # a type newer than the gguf package counts as empty
    return int(tensor.offset + math.prod(tensor.shape) // per_block * block_bytes)


class _Parser:
    def __init__(self, stream: BinaryIO | io.RawIOBase, size: int, name: str) -> None:
        self.stream, self.size, self.name = stream, size, name
        self.buffer = bytearray()
        self.at = 0
        self.order = "<"
        self.inside = "the header"

    def header(self) -> GgufHeader:
        self.fill(min(self.size, 256))
        if not self.buffer.startswith(MAGIC):
            raise impostor(self.name, bytes(self.buffer[:256])) or self.broken("this is not a GGUF file")
        self.at = len(MAGIC)
        version = self.number("I")
        if version and not version & 0xFFFF:
            self.order, version = ">", int.from_bytes(version.to_bytes(4, "little"), "big")
        if version not in (2, 3):
            raise self.broken(f"GGUF version {version} is not supported, only 2 and 3")
        tensor_count, key_count = self.count(24), self.count(12)
        metadata, encoded = {}, {}
        for _ in range(key_count):
            key = self.strings(1)[0]
            if key in metadata:
                raise self.broken(f"the key {quote(key)} is stored twice")
            self.inside, start = quote(key), self.at
            metadata[key] = self.values(self.number("I"), 1, 0)[0]
            encoded[key] = bytes(self.buffer[start : self.at])
        self.inside = "the list of tensors"
        tensors = tuple(self.tensor() for _ in range(tensor_count))
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment <= 0:
            raise self.broken("general.alignment is not a positive number")
        return GgufHeader(self.name, self.order, metadata, encoded, tensors, self.at + -self.at % alignment)

    def tensor(self) -> TensorInfo:
        name = self.strings(1)[0]
        if (dimensions := self.number("I")) > MAX_NESTING:
            raise self.broken(f"the tensor {quote(name)} has {dimensions:,} dimensions")
        return TensorInfo(name, self.numbers("Q", dimensions), self.number("I"), self.number("Q"))

    def values(self, kind: int, count: int, depth: int) -> list[Any]:
        if kind == STRING:
            return self.strings(count)
        if kind in FORMATS:
            return list(self.numbers(FORMATS[kind], count))
        if kind != ARRAY or depth >= MAX_NESTING:
            raise self.broken(f"{self.inside} has the unknown type {kind}, or is nested too deep")
        return [self.values(self.number("I"), self.count(1), depth + 1) for _ in range(count)]

    def strings(self, count: int) -> list[str]:
        # Nearly all of the time goes here, hence the local names.
        length_at, buffer, at = struct.Struct(self.order + "Q").unpack_from, self.buffer, self.at
        strings, have = [], len(buffer)
        for _ in range(count):
            start = at + 8
            if start > have:
                have = self.fill(start)
            at = start + length_at(buffer, at)[0]
            if at > have:
                have = self.fill(at)
            strings.append(buffer[start:at].decode("utf-8", "surrogateescape"))
        self.at = at
        return strings

    def count(self, least_item_bytes: int) -> int:
        count = self.number("Q")
        if self.at + count * least_item_bytes > self.size:
            raise self.truncated()
        if count > MAX_ITEMS:
            raise self.broken(f"{self.inside} has {count:,} items, over the limit of {MAX_ITEMS:,}")
        return count

    def number(self, code: str) -> int:
        return int(self.numbers(code, 1)[0])

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = struct.Struct(f"{self.order}{count}{code}")
        start, self.at = self.at, self.at + layout.size
        self.fill(self.at)
        return layout.unpack_from(self.buffer, start)

    def fill(self, end: int) -> int:
        if end > self.size:
            raise self.truncated()
        if end > MAX_HEADER_BYTES:
            raise self.broken(f"the header is over the limit of {MAX_HEADER_BYTES // 2**20} MiB")
        while len(self.buffer) < end:
            if not (chunk := self.stream.read(_CHUNK)):
                raise self.truncated()
            self.buffer += chunk
        return len(self.buffer)

    def truncated(self) -> BrokenFileError:
        return self.broken(f"the file is truncated: it ends after {self.size:,} bytes, inside {self.inside}")

    def broken(self, problem: str) -> BrokenFileError:
        return BrokenFileError(self.name, problem, "download or convert the file again")
