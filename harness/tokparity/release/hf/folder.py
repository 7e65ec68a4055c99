"""A Hugging Face model folder: its tokenizer and config files, parsed."""

import json
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tokparity.core.errors import naming
from tokparity.core.faults import BrokenFileError
from tokparity.core.memo import remembered
from tokparity.core.results import Place, Setting
from tokparity.release.hf.ranks import FIRST_LINE, parse_ranks
from tokparity.release.hf.shapes import require_shape
from tokparity.release.unreadable import failed_download, unreadable

Json = dict[str, Any]

TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS_MAP = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
TEMPLATE_FILE = "chat_template.jinja"
NAMED_TEMPLATES = "additional_chat_templates/*.jinja"
TEMPLATE_JSON = "chat_template.json"
VOCAB_JSON = "vocab.json"
VOCAB_TEXT = "vocab.txt"
MERGES = "merges.txt"
TEKKEN = "tekken.json"
ADAPTER_CONFIG = "adapter_config.json"
PROCESSOR_CONFIG = "processor_config.json"
PROCESSOR_CONFIGS = (PROCESSOR_CONFIG, "preprocessor_config.json", "video_preprocessor_config.json")
MODULES = "modules.json"
SENTENCE_CONFIG = "sentence_bert_config.json"
POOLING_CONFIGS = "*[Pp]ool*/config.json"

JSON_FILES = (
    TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, ADDED_TOKENS, CONFIG, GENERATION_CONFIG, TEMPLATE_JSON, VOCAB_JSON,
    TEKKEN, ADAPTER_CONFIG, *PROCESSOR_CONFIGS, MODULES, SENTENCE_CONFIG,
)  # fmt: skip
SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "spm.model")
VOCABULARY_FILES = (TOKENIZER, TOKENIZER_CONFIG, VOCAB_JSON, VOCAB_TEXT, *SENTENCEPIECE_FILES, TEKKEN)
_VERSIONED = re.compile(r"tokenizer\.model\.v([0-9]{1,4})(?:m[0-9]+)?")
_RANK_PATTERNS = ("tiktoken.model", "*.tiktoken")
# All that is downloaded or copied of a model, unless its code is trusted.
FILE_PATTERNS = (
    *JSON_FILES, *SENTENCEPIECE_FILES, TEMPLATE_FILE, VOCAB_TEXT, MERGES, "normalizer.json",
    "tokenizer.model.v*", *_RANK_PATTERNS, "*.spm", NAMED_TEMPLATES, POOLING_CONFIGS,
)  # fmt: skip
CODE_PATTERNS = ("*.py",)
PLAIN_CLASS = "PreTrainedTokenizerFast"  # the tokenizer_class that runs tokenizer.json as it is written

CLEANUP = "clean_up_tokenization_spaces"
_MAX_MIB = 512
MAX_FILE_BYTES = _MAX_MIB * 2**20
_MAX_CODE_BYTES = 2**20


class Folder:
    """A file that is absent or broken reads as empty; `problems` has the broken ones."""

    def __init__(self, path: Path, *, trusted: bool = False) -> None:
        self.path, self.trusted = path, trusted
        self._parsed: dict[str, Json] = {}
        self._problems: dict[str, BrokenFileError] = {}
        self._oversize: BrokenFileError | None = None

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    @property
    def has_tokenizer(self) -> bool:
        return any(map(self.has, VOCABULARY_FILES)) or bool(self.versioned_file or self.rank_file)

    def files(self) -> list[str]:
        patterns = FILE_PATTERNS + (CODE_PATTERNS if self.trusted else ())
        found = {path for pattern in patterns for path in self.path.glob(pattern) if path.is_file()}
        found |= {self.path / name for name in [self.pooling_file] if name and self.has(name)}
        return sorted({*(path.relative_to(self.path).as_posix() for path in found), *self.rank_code})

    def read(self, name: str) -> bytes:
        with naming(path := self.path / name):
            if path.stat().st_size > MAX_FILE_BYTES:
                self._oversize = unreadable(name, "size", "the file is over the limit of {mib} MiB", mib=_MAX_MIB)
                raise self._oversize
            data = path.read_bytes()
        if problem := failed_download(name, data):
            raise problem
        return data

    def read_code(self, name: str) -> bytes:
        """To parse, never to run. It is no file of the tokenizer, so one that cannot be read says nothing."""
        with naming(path := self.path / name):
            return path.read_bytes() if path.stat().st_size <= _MAX_CODE_BYTES else b""

    def json(self, name: str) -> Json:
        if name not in self._parsed:
            self._parsed[name] = {}
            try:
                if self.has(name):
                    self._parsed[name] = _parse_json(name, self.read(name))
            except BrokenFileError as problem:
                self._problems[name] = problem
        return self._parsed[name]

    def text(self, name: str) -> str | None:
        try:
            # Engines read text files with universal newlines.
            return _decode(name, self.read(name)).replace("\r\n", "\n") if self.has(name) else None
        except BrokenFileError as problem:
            self._problems[name] = problem
            return None

    @cached_property
    def problems(self) -> list[BrokenFileError]:
        for name in JSON_FILES:
            if name != VOCAB_JSON or not self.has(TOKENIZER):
                self.json(name)
        if self.pooling_file:
            self.json(self.pooling_file)
        for path in (self.path / TEMPLATE_FILE, *self.path.glob(NAMED_TEMPLATES)):
            self.text(path.relative_to(self.path).as_posix())
        for name in (VOCAB_TEXT, MERGES):
            if (self.text(name) or "").startswith("\ufeff") and not self.has(TOKENIZER):
                problem = "it starts with a byte-order mark, which engines take for part of its first line"
                self._problems[name] = unreadable(name, "bom-in-text", problem, "save it as plain UTF-8")
        _ = self.sentencepiece, self.proto(self.versioned_file), self.ranks
        globbed = (path for pattern in FILE_PATTERNS if "*" in pattern for path in self.path.glob(pattern))
        for path in (*(self.path / name for name in FILE_PATTERNS), *globbed):
            if not os.path.lexists(path) or path.is_file():
                continue
            # It would pass for absent, and the release would be judged without it.
            problem = "this is {'not a regular file' if exists else 'a broken link'}"
            name = path.relative_to(self.path).as_posix()
            self._problems[name] = unreadable(name, "not-a-file", problem, exists=path.exists())
        return list(self._problems.values())

    @cached_property
    def sentencepiece_file(self) -> str | None:
        plain = (name for name in SENTENCEPIECE_FILES if self.has(name) and not self._holds_ranks(name))
        return next(plain, self.versioned_file)

    @cached_property
    def versioned_file(self) -> str | None:
        """Mistral's SentencePiece model, the latest if there are several."""
        matches = filter(None, map(_VERSIONED.fullmatch, self._matching("tokenizer.model.v*")))
        return max(((int(match[1]), match[0]) for match in matches), default=(0, None))[1]

    @cached_property
    def rank_file(self) -> str | None:
        """tiktoken's, which some releases keep under the name of a SentencePiece model."""
        disguised = (name for name in SENTENCEPIECE_FILES if self.has(name) and self._holds_ranks(name))
        return next(disguised, None) or next(iter(self._matching(*_RANK_PATTERNS)), None)

    @property
    def modules(self) -> list[dict[str, str]]:
        """The steps of a sentence-transformers model."""
        return list(self.json(MODULES).values())

    @property
    def pooling_file(self) -> str | None:
        paths = (module["path"] for module in self.modules if module["type"].endswith(".Pooling"))
        return next((Path(path, CONFIG).as_posix() for path in paths), None)

    @property
    def rank_code(self) -> list[str]:
        """The Python files that may give a rank file its split pattern."""
        return self._matching("tokenization_*.py") if self.rank_file else []

    @cached_property
    def ranks(self) -> dict[int, bytes]:
        if name := self.rank_file:
            try:
                return parse_ranks(name, self.read(name))
            except BrokenFileError as problem:
                self._problems[name] = problem
        return {}

    @property
    def sentencepiece(self) -> Any:
        return self.proto(self.sentencepiece_file)

    @remembered
    def proto(self, name: str | None) -> Any:
        """The SentencePiece ModelProto in this file, or None."""
        if not name:
            return None
        from google.protobuf.message import DecodeError
        from sentencepiece import sentencepiece_model_pb2

        try:
            return sentencepiece_model_pb2.ModelProto.FromString(self.read(name))
        except BrokenFileError as problem:
            self._problems[name] = problem
        except DecodeError:
            self._problems[name] = unreadable(name, "sentencepiece", "this is truncated, or not a SentencePiece model")
        return None

    def require_safe(self) -> None:
        """No engine is given a file that could take all of the memory."""
        if self.problems and self._oversize:
            raise self._oversize

    def link_into(self, target: Path, *, but: Sequence[str] = ()) -> None:
        """Fill `target` with links to the tokenizer and config files."""
        target.mkdir(parents=True, exist_ok=True)
        for name in self.files():
            if name not in but:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (target / name).symlink_to(self.path / name)

    @property
    def size_place(self) -> Place:
        is_nested = "vocab_size" in (self.json(CONFIG).get("text_config") or {})
        return Place(CONFIG, ("text_config", "vocab_size") if is_nested else ("vocab_size",))

    def setting(self, file: str, key: str) -> Setting:
        return Setting(Place(file, (key,)), self.json(file).get(key))

    def model_setting(self, key: str) -> Any:
        """A value of config.json, where that of a multimodal model's `text_config` comes first."""
        config = self.json(CONFIG)
        nested = (config.get("text_config") or {}).get(key)
        return config.get(key) if nested is None else nested

    def _matching(self, *patterns: str) -> list[str]:
        return [path.name for pattern in patterns for path in sorted(self.path.glob(pattern)) if path.is_file()]

    def _holds_ranks(self, name: str) -> bool:
        with naming(path := self.path / name), path.open("rb") as stream:
            return bool(FIRST_LINE.fullmatch(stream.readline(256)))


def token_text(value: object) -> str | None:
    """A token as config files give it: its text, or a record that holds the text."""
    text = value.get("content") if isinstance(value, dict) else value
    return text if isinstance(text, str) and text else None


def named_tokens(config: Json) -> dict[str, str]:
    """The `*_token` values of a tokenizer config, by key."""
    return {key: text for key, value in config.items() if key.endswith("_token") and (text := token_text(value))}


def _decode(name: str, data: bytes) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        raise unreadable(name, "utf-8", "byte {at} is not UTF-8", "save the file as UTF-8", at=error.start) from error


def _parse_json(name: str, data: bytes) -> Json:
    text = _decode(name, data)
    if text.startswith("\ufeff"):
        problem = "it starts with a byte-order mark, which engines refuse"
        raise unreadable(name, "bom", problem, "save it as plain UTF-8")
    try:
        parsed = json.loads(text)
    except json.JSONDecodeError as error:
        if error.pos >= len(text.rstrip()) or (text.startswith("{") and not text.rstrip().endswith("}")):
            problem = "the file is truncated: the JSON ends early, on line {line}"
            raise unreadable(name, "json-ends", problem, line=error.lineno) from error
        problem = "not valid JSON at line {line}, column {column}: {detail}"
        fix = "correct {place} at line {line}, column {column}"
        raise unreadable(name, "json", problem, fix, line=error.lineno, column=error.colno, detail=error.msg) from error
    except (RecursionError, ValueError) as error:
        problem = "the JSON is nested too deep, or holds a number too long to read"
        raise unreadable(name, "json-limit", problem) from error
    if name == MODULES and isinstance(parsed, list):
        parsed = {str(at): module for at, module in enumerate(parsed)}
    require_shape(name, parsed)
    return dict(parsed)
