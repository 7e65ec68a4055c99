"""Parsing the bytes of a folder's text, JSON and rank files. Each function raises BrokenFileError if it cannot.

The JSON types of the fields that tokparity reads are checked here, so that no later reader has to.
"""

import base64
import functools
import json
import re
from typing import Annotated, Any, Required

from pydantic import Field, StringConstraints, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from tokparity.core import unreadable
from tokparity.core.faults import BrokenFileError
from tokparity.core.results import Place

MAX_VOCABULARY = 4_000_000
_Id = Annotated[int, Field(ge=0, lt=MAX_VOCABULARY)]
_BASE64 = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


# The shapes of the JSON files, with only the fields that tokparity reads.


class _TokenRecord(TypedDict, total=False):
    content: Required[str]


class _DecoderEntry(TypedDict, total=False):
    content: str


class _AddedTokenRecord(_TokenRecord):
    id: _Id


class _TokenizerModel(TypedDict, total=False):
    vocab: Required[dict[str, _Id] | Annotated[list[list[Any]], Field(max_length=MAX_VOCABULARY)]]
    merges: list[Any]


class _Tokenizer(TypedDict, total=False):
    model: Required[_TokenizerModel]
    added_tokens: list[_AddedTokenRecord]
    normalizer: dict[str, Any] | None
    pre_tokenizer: dict[str, Any] | None
    post_processor: dict[str, Any] | None
    decoder: dict[str, Any] | None


class _NamedTemplate(TypedDict):
    name: str
    template: str


class _ProcessorConfig(TypedDict, total=False):
    chat_template: str | list[_NamedTemplate] | dict[str, str] | None


class _TokenizerConfig(_ProcessorConfig, total=False):
    bos_token: str | _TokenRecord | None
    eos_token: str | _TokenRecord | None
    unk_token: str | _TokenRecord | None
    pad_token: str | _TokenRecord | None
    additional_special_tokens: list[str | _TokenRecord] | None
    added_tokens_decoder: dict[Annotated[str, StringConstraints(pattern=r"^[0-3]?[0-9]{1,6}$")], _DecoderEntry]


class _TokenIds(TypedDict, total=False):
    bos_token_id: int | None
    eos_token_id: int | list[int] | None
    pad_token_id: int | None
    vocab_size: int | None
    suppress_tokens: list[int] | None
    begin_suppress_tokens: list[int] | None


class _Config(_TokenIds, total=False):
    auto_map: dict[str, Any] | None
    architectures: list[str] | None
    text_config: _TokenIds | None


class _TekkenConfig(TypedDict):
    pattern: str
    default_vocab_size: _Id
    default_num_special_tokens: _Id
    version: str


class _TekkenToken(TypedDict):
    token_bytes: Annotated[str, StringConstraints(pattern=_BASE64)]


class _TekkenSpecial(TypedDict):
    rank: _Id
    token_str: str


class _TekkenFile(TypedDict, total=False):
    config: Required[_TekkenConfig]
    vocab: Required[list[_TekkenToken]]
    special_tokens: list[_TekkenSpecial] | None


class _Module(TypedDict):
    type: str
    # The path must be inside the folder, since the file that it names is read and linked to.
    path: Annotated[str, StringConstraints(pattern=r"^(?:\./?)?$|^(?:\./)?(?:[^./\x00][^/\x00]{0,99}(?:/|$)){1,4}$")]


class _PoolingConfig(TypedDict, total=False):
    pooling_mode: str | list[str] | None


class _SentenceConfig(TypedDict, total=False):
    tokenizer_args: dict[str, Any] | None
    processor_kwargs: dict[str, Any] | None
    modality_config: dict[str, Any] | None


_SHAPES: dict[str, Any] = {
    "tekken.json": _TekkenFile,
    "tokenizer.json": _Tokenizer,
    "tokenizer_config.json": _TokenizerConfig,
    "special_tokens_map.json": _TokenizerConfig,
    "chat_template.json": _TokenizerConfig,
    "processor_config.json": _ProcessorConfig,
    "added_tokens.json": dict[str, _Id],
    "config.json": _Config,
    "generation_config.json": _TokenIds,
    "modules.json": dict[str, _Module],  # a list, which parse_json keys by position
    "sentence_bert_config.json": _SentenceConfig,
    "*/config.json": _PoolingConfig,
}
# In the location of an error, pydantic names the member of a union that it tried. That is no key of the file.
_UNION_MEMBER = re.compile(r"^(?:_[A-Z]|(?:list|dict)\[|(?:int|str)$|\[key\]$)")


def parse_text(name: str, data: bytes) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        raise BrokenFileError(unreadable.NotUtf8(place=Place(name), offset=error.start)) from error


def parse_json(name: str, data: bytes) -> dict[str, Any]:
    """Parse a JSON file, and check that it has the shape that a file of this name should."""
    place = Place(name)
    text = parse_text(name, data)
    if text.startswith("\ufeff"):
        raise BrokenFileError(unreadable.ByteOrderMarkInJson(place=place))
    try:
        parsed = json.loads(text)
    except json.JSONDecodeError as error:
        raise BrokenFileError(_syntax_fault(place, text, error)) from error
    except (RecursionError, ValueError) as error:
        raise BrokenFileError(unreadable.JsonOverLimit(place=place)) from error
    if name == "modules.json" and isinstance(parsed, list):
        parsed = {str(index): module for index, module in enumerate(parsed)}
    if not isinstance(parsed, dict):
        raise BrokenFileError(unreadable.NotAJsonObject(place=place))
    shape_name = re.sub(".*/", "*/", name)
    if shape_name in _SHAPES:
        try:
            _validator(shape_name).validate_python(parsed, strict=True)
        except ValidationError as error:
            raise BrokenFileError(_shape_fault(place, error)) from error
    return parsed


def parse_ranks(name: str, data: bytes) -> dict[int, bytes]:
    """Parse a tiktoken rank file, which has a line for each token with its bytes in base64 and its rank."""
    tokens: dict[int, bytes] = {}
    for number, line in enumerate(data.splitlines(), 1):
        if not line:
            continue
        try:
            encoded, digits = line.split()
            token = base64.b64decode(encoded)
            rank = int(digits)
            if rank in tokens or rank not in range(MAX_VOCABULARY):  # as when the file ends inside a number
                raise ValueError(rank)
        except ValueError as error:
            raise BrokenFileError(unreadable.RankLineDamaged(place=Place(name), line=number)) from error
        tokens[rank] = token
    if not tokens:
        raise BrokenFileError(unreadable.EmptyFile(place=Place(name)))
    return tokens


def _syntax_fault(place: Place, text: str, error: json.JSONDecodeError) -> unreadable.FileUnreadable:
    trimmed = text.rstrip()
    is_unclosed = text.startswith("{") and not trimmed.endswith("}")
    if is_unclosed or error.pos >= len(trimmed):
        return unreadable.JsonTruncated(place=place, line=error.lineno)
    return unreadable.JsonInvalid(place=place, line=error.lineno, column=error.colno, detail=error.msg)


def _shape_fault(place: Place, error: ValidationError) -> unreadable.FileUnreadable:
    deepest = max(error.errors(), key=lambda problem: len(problem["loc"]))
    key = ".".join(str(part) for part in deepest["loc"] if not _UNION_MEMBER.match(str(part)))
    if deepest["type"] == "missing":
        return unreadable.JsonKeyMissing(place=place, key=key)
    stored = repr(deepest["input"])[:60]
    return unreadable.JsonTypeWrong(place=place, key=key, stored=stored, detail=deepest["msg"].lower())


@functools.cache
def _validator(shape_name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_SHAPES[shape_name])
