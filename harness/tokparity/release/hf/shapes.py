"""The JSON types of the fields that tokparity reads, checked once so that no reader has to."""

import functools
import re
from typing import Annotated, Any, Required

from pydantic import Field, StringConstraints, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from tokparity.release.unreadable import unreadable

MAX_VOCABULARY = 4_000_000
_Id = Annotated[int, Field(ge=0, lt=MAX_VOCABULARY)]
_BASE64 = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


class _Record(TypedDict, total=False):
    content: Required[str]


class _Listed(TypedDict, total=False):
    content: str


class _AddedToken(_Record):
    id: _Id


class _Model(TypedDict, total=False):
    vocab: Required[dict[str, _Id] | Annotated[list[list[Any]], Field(max_length=MAX_VOCABULARY)]]
    merges: list[Any]


class _Tokenizer(TypedDict, total=False):
    model: Required[_Model]
    added_tokens: list[_AddedToken]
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
    bos_token: str | _Record | None
    eos_token: str | _Record | None
    unk_token: str | _Record | None
    pad_token: str | _Record | None
    additional_special_tokens: list[str | _Record] | None
    added_tokens_decoder: dict[Annotated[str, StringConstraints(pattern=r"^[0-3]?[0-9]{1,6}$")], _Listed]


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


class _Tekken(TypedDict, total=False):
    config: Required[_TekkenConfig]
    vocab: Required[list[_TekkenToken]]
    special_tokens: list[_TekkenSpecial] | None


class _Module(TypedDict):
    type: str
    # Inside the folder, since what it names is read and linked to.
    path: Annotated[str, StringConstraints(pattern=r"^(?:\./?)?$|^(?:\./)?(?:[^./\x00][^/\x00]{0,99}(?:/|$)){1,4}$")]


class _Pooling(TypedDict, total=False):
    pooling_mode: str | list[str] | None


class _SentenceConfig(TypedDict, total=False):
    tokenizer_args: dict[str, Any] | None
    processor_kwargs: dict[str, Any] | None
    modality_config: dict[str, Any] | None


_SHAPES: dict[str, Any] = {
    "tekken.json": _Tekken,
    "tokenizer.json": _Tokenizer,
    "tokenizer_config.json": _TokenizerConfig,
    "special_tokens_map.json": _TokenizerConfig,
    "chat_template.json": _TokenizerConfig,
    "processor_config.json": _ProcessorConfig,
    "added_tokens.json": dict[str, _Id],
    "config.json": _Config,
    "generation_config.json": _TokenIds,
    "modules.json": dict[str, _Module],  # a list, which the folder reads by position
    "sentence_bert_config.json": _SentenceConfig,
    "*/config.json": _Pooling,
}
_FIX = "correct that value in {place}"
_UNION_MEMBER = re.compile(r"^(?:_[A-Z]|(?:list|dict)\[|(?:int|str)$|\[key\]$)")


def require_shape(name: str, data: object) -> None:
    if not isinstance(data, dict):
        raise unreadable(name, "not-an-object", "the file must hold a JSON object", _FIX)
    try:
        if (kind := re.sub(".*/", "*/", name)) in _SHAPES:
            _adapter(kind).validate_python(data, strict=True)
    except ValidationError as error:
        problem = max(error.errors(), key=lambda item: len(item["loc"]))
        key = ".".join(str(part) for part in problem["loc"] if not _UNION_MEMBER.match(str(part)))
        if problem["type"] == "missing":
            raise unreadable(name, "key-missing", "{key} is missing", _FIX, key=key) from error
        values = {"stored": f"{problem['input']!r:.60}", "detail": problem["msg"].lower()}
        raise unreadable(name, "type", "{key} is {stored}: {detail}", _FIX, key=key, **values) from error


@functools.cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_SHAPES[name])
