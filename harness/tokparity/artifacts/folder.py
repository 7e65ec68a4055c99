"""A Hugging Face model folder: its tokenizer and config files, parsed."""

from __future__ import annotations

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from tokparity.artifacts.impostors import impostor
from tokparity.artifacts.shapes import misshapen
from tokparity.errors import BrokenFileError, OversizeError, TokparityError

Json = dict[str, Any]

TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS_MAP = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
TEMPLATE_FILE = "chat_template.jinja"
TEMPLATE_JSON = "chat_template.json"
VOCAB_JSON = "vocab.json"
VOCAB_TEXT = "vocab.txt"

JSON_FILES = (
    TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, ADDED_TOKENS, CONFIG, GENERATION_CONFIG, TEMPLATE_JSON, VOCAB_JSON,
)  # fmt: skip
SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "spm.model")
# All that is downloaded or copied of a model, unless its code is trusted.
FILE_PATTERNS = (
    *JSON_FILES, *SENTENCEPIECE_FILES, TEMPLATE_FILE, VOCAB_TEXT, "merges.txt", "normalizer.json", "tekken.json",
    "*.tiktoken", "tiktoken.model", "additional_chat_templates/*.jinja",
)  # fmt: skip
CODE_PATTERNS = ("*.py",)
PLAIN_CLASS = "PreTrainedTokenizerFast"  # the tokenizer_class that runs tokenizer.json as it is written

MAX_FILE_BYTES = 512 * 2**20


class Folder:
    """A file that is absent or broken reads as empty; `problems` has the broken ones."""

    def __init__(self, path: Path, *, trusted: bool = False) -> None:
        self.path = path
        self.trusted = trusted
        self._parsed: dict[str, Json] = {}
        self._problems: dict[str, BrokenFileError] = {}

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def files(self) -> list[str]:
        patterns = FILE_PATTERNS + (CODE_PATTERNS if self.trusted else ())
        found = {path for pattern in patterns for path in self.path.glob(pattern) if path.is_file()}
        return sorted(path.relative_to(self.path).as_posix() for path in found)

    def read(self, name: str) -> bytes:
        path = self.path / name
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise OversizeError(name, f"the file is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
            data = path.read_bytes()
        except OSError as error:
            raise TokparityError(f"{path}: {error.strerror}") from error
        if problem := impostor(name, data):
            raise problem
        return data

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
        for name in (TEMPLATE_FILE, VOCAB_TEXT, "merges.txt"):
            self.text(name)
        _ = self.sentencepiece
        for path in (self.path / name for name in FILE_PATTERNS):
            if not os.path.lexists(path) or path.is_file():
                continue
            # It would pass for absent, and the release would be judged without it.
            problem = "this is a broken link" if not path.exists() else "this is not a regular file"
            self._problems[path.name] = BrokenFileError(path.name, problem)
        return list(self._problems.values())

    @cached_property
    def sentencepiece_file(self) -> str | None:
        return next((name for name in SENTENCEPIECE_FILES if self.has(name) and not self._is_tiktoken(name)), None)

    @cached_property
    def sentencepiece(self) -> Any:
        """The SentencePiece ModelProto, or None."""
        if not (name := self.sentencepiece_file):
            return None
        from google.protobuf.message import DecodeError
        from sentencepiece import sentencepiece_model_pb2

        try:
            return sentencepiece_model_pb2.ModelProto.FromString(self.read(name))
        except BrokenFileError as problem:
            self._problems[name] = problem
        except DecodeError:
            self._problems[name] = BrokenFileError(name, "this is truncated, or not a SentencePiece model")
        return None

    def setting(self, key: str) -> Any:
        """A value of config.json, where that of a multimodal model's `text_config` comes first."""
        config = self.json(CONFIG)
        nested = (config.get("text_config") or {}).get(key)
        return config.get(key) if nested is None else nested

    def _is_tiktoken(self, name: str) -> bool:
        # Some releases keep a tiktoken rank file under the same name. Its first line is "<base64> 0".
        try:
            with (self.path / name).open("rb") as stream:
                return stream.readline(32).rstrip().endswith(b"== 0")
        except OSError as error:
            raise TokparityError(f"{self.path / name}: {error.strerror}") from error


def _decode(name: str, data: bytes) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        raise BrokenFileError(name, f"byte {error.start} is not UTF-8", "save the file as UTF-8") from error


def _parse_json(name: str, data: bytes) -> Json:
    text = _decode(name, data)
    if text.startswith("\ufeff"):
        raise BrokenFileError(name, "it starts with a byte-order mark, which engines refuse", "save it as plain UTF-8")
    try:
        parsed = json.loads(text)
    except json.JSONDecodeError as error:
        if error.pos >= len(text.rstrip()) or (text.startswith("{") and not text.rstrip().endswith("}")):
            raise BrokenFileError(
                name, f"the file is truncated: the JSON ends early, on line {error.lineno}"
            ) from error
        place = f"line {error.lineno}, column {error.colno}"
        raise BrokenFileError(name, f"not valid JSON at {place}: {error.msg}", f"correct {name} at {place}") from error
    except (RecursionError, ValueError) as error:
        raise BrokenFileError(name, "the JSON is nested too deep, or holds a number too long to read") from error
    if problem := misshapen(name, parsed):
        raise BrokenFileError(name, problem, f"correct that value in {name}")
    return dict(parsed)
