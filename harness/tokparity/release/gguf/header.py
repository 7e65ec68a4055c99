"""Reading the header of a GGUF file: its metadata and the list of its tensors."""

import io
import math
import re
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO

from tokparity.core import unreadable
from tokparity.core.errors import TokparityError, naming
from tokparity.core.faults import BrokenFileError
from tokparity.core.results import Place, Setting
from tokparity.release.terms import (
    ROLES,
    AddedToken,
    Architecture,
    Declaration,
    Purpose,
    Template,
    Vocabulary,
    with_added_tokens,
)

MAGIC = b"GGUF"
ALIGNMENT = 32  # of the tensors' data, unless general.alignment gives another
MAX_HEADER_BYTES = 512 * 2**20
MAX_ITEMS = 16_000_000  # in one array, and of keys or tensors
MAX_NESTING = 8
_CHUNK = 2**20
_COMPARED_AT_ONCE = 2**16
# The quantisations of a model hold the same tokens and merges, and comparing bytes is far faster than parsing them.
_last_parsed: dict[tuple[str, str], tuple[bytes, list[Any]]] = {}  # by key and byte order

ARCHITECTURE = "general.architecture"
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
CHARSMAP = "tokenizer.ggml.precompiled_charsmap"
EMBEDDINGS = "token_embd.weight"
SEPARATOR = "tokenizer.ggml.seperator_token_id"  # as GGUF spells it
ROLE_KEYS = {
    "bos": "tokenizer.ggml.bos_token_id",
    "eos": "tokenizer.ggml.eos_token_id",
    "unk": "tokenizer.ggml.unknown_token_id",
    "pad": "tokenizer.ggml.padding_token_id",
}
STOP_KEYS = (ROLE_KEYS["eos"], "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id")

# The ids that each kind of tokenizer has by convention, for files that do not store them.
CONVENTIONAL_IDS = {"llama": {"bos": 1, "eos": 2}, "t5": {"eos": 1}, "bert": {"bos": 101, "eos": 102}}

# The numbers of the value types, and the `struct` format of each type that is a number.
UINT8, UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY = 0, 4, 5, 6, 7, 8, 9
STRUCT_FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


def add_key(role: str) -> str:
    """Return the key that says whether the token with this role is put around plain text."""
    return f"tokenizer.ggml.add_{role}_token"


class TokenType(IntEnum):
    """The values of tokenizer.ggml.token_type. SentencePiece numbers its types in the same way."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


ADDED_TYPES = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)

# For each key that tokparity reads: its Python type and, for an array, that of its items.
_SHAPES: dict[str, tuple[type, type | tuple[type, ...] | None]] = {
    **dict.fromkeys((ARCHITECTURE, KIND, PRE, TEMPLATE), (str, None)),
    **dict.fromkeys((*ROLE_KEYS.values(), *STOP_KEYS), (int, None)),
    **dict.fromkeys((TOKENS, MERGES), (list, str)),
    **dict.fromkeys((TOKEN_TYPES, SUPPRESSED), (list, int)),
    SCORES: (list, (int, float)),
}


@dataclass(frozen=True)
class TensorInfo:
    """One entry in the list of tensors."""

    name: str
    shape: tuple[int, ...]  # innermost dimension first
    type: int
    offset: int


@dataclass(frozen=True)
class GgufHeader:
    """All of a GGUF file but its tensors' data."""

    name: str  # what faults call the file
    order: str  # the byte order, "<" or ">"
    metadata: dict[str, Any]
    encoded: dict[str, bytes]  # each value as stored, so that a copy changes nothing else
    tensors: tuple[TensorInfo, ...]
    data_start: int
    missing_parts: tuple[str, ...] = ()  # the files of a split model that are not on this machine

    @property
    def tokens(self) -> list[str]:
        return self.array(TOKENS)

    @property
    def kind(self) -> str:
        """The kind of tokenizer, such as "gpt2" or "llama"."""
        return str(self.metadata.get(KIND, ""))

    @property
    def embedding_rows(self) -> int | None:
        return next((tensor.shape[-1] for tensor in self.tensors if tensor.name == EMBEDDINGS), None)

    @property
    def charsmap(self) -> bytes:
        """SentencePiece's normalization table, which converters store as signed or as unsigned bytes."""
        return bytes(byte % 256 for byte in self.array(CHARSMAP))

    @property
    def architecture(self) -> Architecture:
        name = self.metadata.get(ARCHITECTURE)
        if f"{name}.decoder_start_token_id" in self.metadata:
            return "encoder-decoder"
        embeds = self.metadata.get(f"{name}.attention.causal") is False or f"{name}.pooling_type" in self.metadata
        return "encoder" if embeds or self.kind in ("bert", "t5") else "decoder"

    def place(self, *key: str | int) -> Place:
        return Place(self.name, key, converted=True)

    def setting(self, key: str) -> Setting:
        return Setting(self.place(key), self.metadata.get(key))

    def array(self, key: str) -> list[Any]:
        """Return the value of a key that holds an array. It is empty if the key is absent."""
        value: list[Any] = self.metadata.get(key, [])
        return value

    def stored_type(self, key: str) -> tuple[int, ...]:
        """Return the type with which a key is stored. For an array, the type of its items follows."""
        (value_type,) = struct.unpack_from(self.order + "I", self.encoded[key])
        return struct.unpack_from(self.order + "II", self.encoded[key]) if value_type == ARRAY else (value_type,)

    def token(self, token_id: int | None) -> str | None:
        """Return the text of a token, or None if no token has this id."""
        return self.tokens[token_id] if token_id is not None and 0 <= token_id < len(self.tokens) else None

    def token_type(self, token_id: int) -> int:
        types = self.array(TOKEN_TYPES)
        return int(types[token_id] if token_id < len(types) else TokenType.NORMAL)

    def vocabulary(self) -> Vocabulary:
        tokens = dict(enumerate(self.tokens))
        all_types = zip(tokens, self.array(TOKEN_TYPES), strict=False)
        types = {token_id: kind for token_id, kind in all_types if kind != TokenType.NORMAL}
        added_tokens = [
            AddedToken(token_id, tokens[token_id], special=kind != TokenType.USER_DEFINED)
            for token_id, kind in types.items()
            if kind in ADDED_TYPES
        ]
        return replace(
            with_added_tokens(self.name, tokens, added_tokens),
            is_converted=True,
            unused_ids=frozenset(token_id for token_id, kind in types.items() if kind == TokenType.UNUSED),
            unknown_ids=frozenset(token_id for token_id, kind in types.items() if kind == TokenType.UNKNOWN),
        )

    def declarations(self) -> list[Declaration]:
        keys = ROLE_KEYS | {"eot": STOP_KEYS[1], "eom": STOP_KEYS[2]}
        declarations = []
        for role, key in keys.items():
            if (token_id := self.metadata.get(key)) is not None:
                text = self.token(token_id)
                declarations.append(Declaration(role, self.place(key), Purpose.CONVERSION, token_id, text))
        return declarations

    def templates(self) -> list[Template]:
        tokens = {}
        for declaration in self.declarations():
            if declaration.text and declaration.role in ROLES:
                tokens[f"{declaration.role}_token"] = declaration.text
        templates = []
        for key, source in self.metadata.items():
            is_template = key == TEMPLATE or key.startswith(f"{TEMPLATE}.")
            if is_template and isinstance(source, str) and source:
                name = key[len(TEMPLATE) + 1 :] or "default"
                templates.append(Template(self.place(key), name, source, tokens, has_own_reader=True))
        return templates


def read_header(path: Path, name: str | None = None) -> GgufHeader:
    """Read the header of a file on this machine. Faults call it `name`, or else by its file name."""
    with naming(path):
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise TokparityError(f"{path}: this is not a file. Name the .gguf file itself.")
        with path.open("rb") as stream:
            header = parse_header(stream, path.stat().st_size, name or path.name)
    return replace(header, missing_parts=tuple(part.name for part in later_parts(path) if not part.is_file()))


def later_parts(path: Path) -> list[Path]:
    """List the paths of the other parts, if this is the first part of a split model."""
    match = re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", path.name)
    if not match:
        return []
    stem, total = match.groups()
    return [path.with_name(f"{stem}-{number:05}-of-{total}.gguf") for number in range(2, int(total) + 1)]


def parse_header(stream: BinaryIO | io.RawIOBase, size: int, name: str) -> GgufHeader:
    """Parse from the stream's start, reading little more than the header. `size` is that of the whole file."""
    header = _HeaderParser(stream, size, name).header()
    for key, (value_type, item_type) in _SHAPES.items():
        value = header.metadata.get(key)
        if value is None:
            continue
        if type(value) is not value_type or (item_type and value and not isinstance(header.array(key)[0], item_type)):
            raise BrokenFileError(unreadable.GgufTypeWrong(place=Place(name, converted=True), key=key))
    if header.tensors:
        needed = header.data_start + max(map(_end_of_data, header.tensors))
        if needed > size:
            raise BrokenFileError(
                unreadable.GgufTensorsTruncated(place=Place(name, converted=True), size=size, needed=needed)
            )
    return header


def _end_of_data(tensor: TensorInfo) -> int:
    from gguf.constants import GGML_QUANT_SIZES

    sizes = {int(kind): size for kind, size in GGML_QUANT_SIZES.items()}
    per_block, block_bytes = sizes.get(tensor.type, (1, 0))  # a type newer than the gguf package counts as empty
    return int(tensor.offset + math.prod(tensor.shape) // per_block * block_bytes)


class _HeaderParser:
    """Reads a header from a stream. The file is untrusted, so every count is checked before it is used."""

    def __init__(self, stream: BinaryIO | io.RawIOBase, size: int, name: str) -> None:
        self.stream = stream
        self.size = size
        self.place = Place(name, converted=True)
        self.buffer = bytearray()  # the file's start, as far as it has been read
        self.offset = 0
        self.order = "<"
        # These two tell a fault which part was being read.
        self.key: str | None = None
        self.in_tensors = False

    def header(self) -> GgufHeader:
        self.magic_and_version()
        tensor_count = self.count(least_item_bytes=24)
        key_count = self.count(least_item_bytes=12)
        metadata: dict[str, Any] = {}
        encoded: dict[str, bytes] = {}
        for _ in range(key_count):
            key = self.strings(1)[0]
            if key in metadata:
                raise BrokenFileError(unreadable.GgufKeyTwice(place=self.place, key=key))
            self.key = key
            start = self.offset
            metadata[key] = self.repeated_array(key) or self.values(self.number("I"), count=1, depth=0)[0]
            encoded[key] = bytes(self.buffer[start : self.offset])
            if key in (TOKENS, MERGES) and isinstance(metadata[key], list) and metadata[key]:
                _last_parsed[key, self.order] = encoded[key], list(metadata[key])
        self.key = None
        self.in_tensors = True
        tensors = tuple(self.tensor() for _ in range(tensor_count))
        alignment = metadata.get("general.alignment", ALIGNMENT)
        if not isinstance(alignment, int) or alignment <= 0:
            raise BrokenFileError(unreadable.GgufAlignmentInvalid(place=self.place))
        padding = -self.offset % alignment
        return GgufHeader(self.place.file, self.order, metadata, encoded, tensors, self.offset + padding)

    def repeated_array(self, key: str) -> list[Any] | None:
        """Take the value that this key last had, if the same bytes stand here. This reads only while they agree."""
        if (key, self.order) not in _last_parsed:
            return None
        data, array = _last_parsed[key, self.order]
        for start in range(0, len(data), _COMPARED_AT_ONCE):
            expected = data[start : start + _COMPARED_AT_ONCE]
            position = self.offset + start
            with suppress(BrokenFileError):  # this file is shorter, and parsing it will tell whether that is a fault
                self.fill(position + len(expected))
            if not self.buffer.startswith(expected, position):
                return None
        self.offset += len(data)
        return list(array)

    def magic_and_version(self) -> None:
        """Check both, and learn the byte order from the version."""
        self.fill(min(self.size, 256))
        if not self.buffer.startswith(MAGIC):
            fault = unreadable.failed_download(self.place, bytes(self.buffer[:256]))
            raise BrokenFileError(fault or unreadable.NotGguf(place=self.place))
        self.offset = len(MAGIC)
        version = self.number("I")
        if version and not version & 0xFFFF:
            self.order = ">"
            version = int.from_bytes(version.to_bytes(4, "little"), "big")
        if version not in (2, 3):
            raise BrokenFileError(unreadable.GgufVersionUnknown(place=self.place, version=version))

    def tensor(self) -> TensorInfo:
        name = self.strings(1)[0]
        dimensions = self.number("I")
        if dimensions > MAX_NESTING:
            raise BrokenFileError(
                unreadable.GgufTooManyDimensions(place=self.place, tensor=name, dimensions=dimensions)
            )
        return TensorInfo(name, shape=self.numbers("Q", dimensions), type=self.number("I"), offset=self.number("Q"))

    def values(self, value_type: int, count: int, depth: int) -> list[Any]:
        if value_type == STRING:
            return self.strings(count)
        if value_type in STRUCT_FORMATS:
            return list(self.numbers(STRUCT_FORMATS[value_type], count))
        if value_type != ARRAY or depth >= MAX_NESTING:
            raise BrokenFileError(
                unreadable.GgufTypeUnknown(
                    place=self.place, key=self.key, in_tensors=self.in_tensors, value_type=value_type
                )
            )
        return [self.values(self.number("I"), self.count(least_item_bytes=1), depth + 1) for _ in range(count)]

    def strings(self, count: int) -> list[str]:
        # Nearly all of the time goes here, hence the local names.
        length_at = struct.Struct(self.order + "Q").unpack_from
        buffer = self.buffer
        offset = self.offset
        available = len(buffer)
        strings = []
        for _ in range(count):
            start = offset + 8
            if start > available:
                available = self.fill(start)
            offset = start + length_at(buffer, offset)[0]
            if offset > available:
                available = self.fill(offset)
            strings.append(buffer[start:offset].decode("utf-8", "surrogateescape"))
        self.offset = offset
        return strings

    def count(self, *, least_item_bytes: int) -> int:
        """Read a number of items, and check that the rest of the file could hold so many."""
        count = self.number("Q")
        if self.offset + count * least_item_bytes > self.size:
            raise self.truncated()
        if count > MAX_ITEMS:
            raise BrokenFileError(
                unreadable.GgufTooManyItems(
                    place=self.place, key=self.key, in_tensors=self.in_tensors, count=count, limit=MAX_ITEMS
                )
            )
        return count

    def number(self, struct_format: str) -> int:
        return int(self.numbers(struct_format, 1)[0])

    def numbers(self, struct_format: str, count: int) -> tuple[Any, ...]:
        layout = struct.Struct(f"{self.order}{count}{struct_format}")
        start = self.offset
        self.offset += layout.size
        self.fill(self.offset)
        return layout.unpack_from(self.buffer, start)

    def fill(self, end: int) -> int:
        """Read until the buffer reaches the offset `end`. Returns its new length."""
        if end > self.size:
            raise self.truncated()
        if end > MAX_HEADER_BYTES:
            raise BrokenFileError(unreadable.GgufHeaderTooLarge(place=self.place, limit_mib=MAX_HEADER_BYTES >> 20))
        while len(self.buffer) < end:
            chunk = self.stream.read(_CHUNK)
            if not chunk:
                raise self.truncated()
            self.buffer += chunk
        return len(self.buffer)

    def truncated(self) -> BrokenFileError:
        return BrokenFileError(
            unreadable.GgufHeaderTruncated(place=self.place, key=self.key, in_tensors=self.in_tensors, size=self.size)
        )
