"""Reading the header of a GGUF file: its metadata and the list of its tensors."""

import io
import math
import re
import struct
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO

from tokparity.core.errors import TokparityError, naming
from tokparity.core.faults import BrokenFileError
from tokparity.core.results import Place, Setting
from tokparity.release.terms import ROLES, AddedToken, Declaration, Purpose, Template, Vocabulary, with_added_tokens
from tokparity.release.unreadable import failed_download, unreadable

MAGIC = b"GGUF"
MAX_HEADER_BYTES = 512 * 2**20
MAX_ITEMS = 16_000_000  # in one array, and of keys or tensors
MAX_NESTING = 8
_CHUNK = 2**20
_AGAIN = "download or convert the file again"
_INSIDE = "{key|quoted('the list of tensors' if in_tensors else 'the header')}"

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
EMBEDDINGS = "token_embd.weight"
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


ADDED_TYPES = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)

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
    missing_parts: tuple[str, ...] = ()  # of a split model on this machine

    @property
    def tokens(self) -> list[str]:
        return self.array(TOKENS)

    @property
    def kind(self) -> str:
        return str(self.metadata.get(KIND, ""))

    @property
    def embedding_rows(self) -> int | None:
        return next((tensor.shape[-1] for tensor in self.tensors if tensor.name == EMBEDDINGS), None)

    def place(self, *key: str | int) -> Place:
        return Place(self.name, key, converted=True)

    def setting(self, key: str) -> Setting:
        return Setting(self.place(key), self.metadata.get(key))

    def array(self, key: str) -> list[Any]:
        value: list[Any] = self.metadata.get(key, [])
        return value

    def stored_type(self, key: str) -> tuple[int, ...]:
        """For an array, with the type of its items."""
        (kind,) = struct.unpack_from(self.order + "I", self.encoded[key])
        return struct.unpack_from(self.order + "II", self.encoded[key]) if kind == ARRAY else (kind,)

    def token(self, token_id: int | None) -> str | None:
        return self.tokens[token_id] if token_id is not None and 0 <= token_id < len(self.tokens) else None

    def token_type(self, token_id: int) -> int:
        types = self.array(TOKEN_TYPES)
        return int(types[token_id] if token_id < len(types) else TokenType.NORMAL)

    def vocabulary(self) -> Vocabulary:
        tokens = dict(enumerate(self.tokens))
        types = zip(tokens, self.array(TOKEN_TYPES), strict=False)
        typed = {at: kind for at, kind in types if kind != TokenType.NORMAL}
        marked = (at for at in typed if typed[at] in ADDED_TYPES)
        markers = [AddedToken(at, tokens[at], typed[at] != TokenType.USER_DEFINED) for at in marked]
        return replace(
            with_added_tokens(self.name, tokens, markers),
            unused_ids=frozenset(at for at, kind in typed.items() if kind == TokenType.UNUSED),
            unknown_ids=frozenset(at for at, kind in typed.items() if kind == TokenType.UNKNOWN),
        )

    def declarations(self) -> list[Declaration]:
        return [
            Declaration(role, self.place(key), Purpose.CONVERSION, token_id, self.token(token_id))
            for role, key in [*ROLE_KEYS.items(), ("eot", STOP_KEYS[1]), ("eom", STOP_KEYS[2])]
            if (token_id := self.metadata.get(key)) is not None
        ]

    def templates(self) -> list[Template]:
        tokens = {f"{item.role}_token": item.text for item in self.declarations() if item.text and item.role in ROLES}
        return [
            Template(self.place(key), key[len(TEMPLATE) + 1 :] or "default", source, tokens, has_own_reader=True)
            for key, source in self.metadata.items()
            if f"{key}.".startswith(f"{TEMPLATE}.") and isinstance(source, str) and source
        ]


def read_header(path: Path, name: str | None = None) -> GgufHeader:
    with naming(path):
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise TokparityError(f"{path}: this is not a file. Name the .gguf file itself.")
        with path.open("rb") as stream:
            header = parse_header(stream, path.stat().st_size, name or path.name)
    return replace(header, missing_parts=tuple(part.name for part in later_parts(path) if not part.is_file()))


def later_parts(path: Path) -> list[Path]:
    split = re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", path.name)
    numbers = range(2, int(split[2]) + 1) if split else ()
    return [path.with_name(f"{split[1]}-{number:05}-of-{split[2]}.gguf") for number in numbers if split]


def parse_header(stream: BinaryIO | io.RawIOBase, size: int, name: str) -> GgufHeader:
    """Parse from the stream's start, reading little more than the header. `size` is that of the whole file."""
    header = _Parser(stream, size, name).header()
    for key, (outer, inner) in _SHAPES.items():
        value = header.metadata.get(key)
        if value is not None and not (
            type(value) is outer and (not inner or not value or isinstance(header.array(key)[0], inner))
        ):
            raise unreadable(name, "gguf-type", "{key} has the wrong type", "convert the model again", key=key)
    if header.tensors and (needed := header.data_start + max(map(_end_of_data, header.tensors))) > size:
        problem = "the file is truncated: it has {size|number} bytes, and its tensors need {needed|number}"
        raise unreadable(name, "tensors-end", problem, size=size, needed=needed)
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
        self.inside: dict[str, object] = {"key": None, "in_tensors": False}

    def header(self) -> GgufHeader:
        self.fill(min(self.size, 256))
        if not self.buffer.startswith(MAGIC):
            stand_in = failed_download(self.name, bytes(self.buffer[:256]))
            raise stand_in or self.broken("not-gguf", "this is not a GGUF file")
        self.at = len(MAGIC)
        version = self.number("I")
        if version and not version & 0xFFFF:
            self.order, version = ">", int.from_bytes(version.to_bytes(4, "little"), "big")
        if version not in (2, 3):
            raise self.broken("version", "GGUF version {version} is not supported, only 2 and 3", version=version)
        tensor_count, key_count = self.count(24), self.count(12)
        metadata, encoded = {}, {}
        for _ in range(key_count):
            key = self.strings(1)[0]
            if key in metadata:
                raise self.broken("key-twice", "the key {key|quoted} is stored twice", key=key)
            self.inside["key"], start = key, self.at
            metadata[key] = self.values(self.number("I"), 1, 0)[0]
            encoded[key] = bytes(self.buffer[start : self.at])
        self.inside = {"key": None, "in_tensors": True}
        tensors = tuple(self.tensor() for _ in range(tensor_count))
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment <= 0:
            raise self.broken("alignment", "general.alignment is not a positive number")
        return GgufHeader(self.name, self.order, metadata, encoded, tensors, self.at + -self.at % alignment)

    def tensor(self) -> TensorInfo:
        name = self.strings(1)[0]
        if (rank := self.number("I")) > MAX_NESTING:
            raise self.broken("rank", "the tensor {name|quoted} has {rank|number} dimensions", name=name, rank=rank)
        return TensorInfo(name, self.numbers("Q", rank), self.number("I"), self.number("Q"))

    def values(self, kind: int, count: int, depth: int) -> list[Any]:
        if kind == STRING:
            return self.strings(count)
        if kind in FORMATS:
            return list(self.numbers(FORMATS[kind], count))
        if kind != ARRAY or depth >= MAX_NESTING:
            problem = _INSIDE + " has the unknown type {kind}, or is nested too deep"
            raise self.broken("unknown-type", problem, kind=kind, **self.inside)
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
            problem = _INSIDE + " has {count|number} items, over the limit of {limit|number}"
            raise self.broken("items", problem, count=count, limit=MAX_ITEMS, **self.inside)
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
            raise self.broken("header-size", "the header is over the limit of {mib} MiB", mib=MAX_HEADER_BYTES >> 20)
        while len(self.buffer) < end:
            if not (chunk := self.stream.read(_CHUNK)):
                raise self.truncated()
            self.buffer += chunk
        return len(self.buffer)

    def truncated(self) -> BrokenFileError:
        problem = "the file is truncated: it ends after {size|number} bytes, inside " + _INSIDE
        return self.broken("header-ends", problem, size=self.size, **self.inside)

    def broken(self, case: str, problem: str, **values: object) -> BrokenFileError:
        return unreadable(self.name, case, problem, _AGAIN, **values)
