"""A Hugging Face model folder: its tokenizer and config files, parsed."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tokparity.core import unreadable
from tokparity.core.errors import naming
from tokparity.core.faults import BrokenFileError
from tokparity.core.memo import remembered
from tokparity.core.results import Place, Setting
from tokparity.release.hf.parsing import parse_json, parse_ranks, parse_text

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
GENAI_CONFIG = "genai_config.json"
POOLING_CONFIGS = "*[Pp]ool*/config.json"

JSON_FILES = (
    TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, ADDED_TOKENS, CONFIG, GENERATION_CONFIG, TEMPLATE_JSON, VOCAB_JSON,
    TEKKEN, ADAPTER_CONFIG, *PROCESSOR_CONFIGS, MODULES, SENTENCE_CONFIG, GENAI_CONFIG,
)  # fmt: skip
SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "spm.model")
VOCABULARY_FILES = (TOKENIZER, TOKENIZER_CONFIG, VOCAB_JSON, VOCAB_TEXT, *SENTENCEPIECE_FILES, TEKKEN)
_VERSIONED = re.compile(r"tokenizer\.model\.v([0-9]{1,4})(?:m[0-9]+)?")
_RANK_PATTERNS = ("tiktoken.model", "*.tiktoken")
_RANK_LINE = re.compile(rb"[A-Za-z0-9+/=]+ [0-9]+\r?\n")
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
    """The tokenizer and config files of a model, each parsed when it is first asked for.

    A file that is absent or broken reads as empty, and `problems` lists the broken ones.
    """

    def __init__(self, path: Path, *, trusted: bool = False) -> None:
        self.path = path
        self.trusted = trusted  # the user allows the model's own code to run
        self._parsed: dict[str, Json] = {}
        self._problems: dict[str, BrokenFileError] = {}

    # Which files there are.

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    @property
    def has_tokenizer(self) -> bool:
        return any(map(self.has, VOCABULARY_FILES)) or bool(self.versioned_file or self.rank_file)

    def files(self) -> list[str]:
        """List the files that tokparity reads or that a tokenizer needs. The weights are not among them."""
        patterns = FILE_PATTERNS + CODE_PATTERNS if self.trusted else FILE_PATTERNS
        names = {*self.matching(*patterns), *self.rank_code}
        if self.pooling_file and self.has(self.pooling_file):
            names.add(self.pooling_file)
        return sorted(names)

    def matching(self, *patterns: str) -> list[str]:
        """List the files that match these glob patterns, by their paths in the folder."""
        paths = [path for pattern in patterns for path in sorted(self.path.glob(pattern))]
        return [path.relative_to(self.path).as_posix() for path in paths if path.is_file()]

    @cached_property
    def sentencepiece_file(self) -> str | None:
        """The name of the SentencePiece model. Mistral's versioned one counts only where there is no other."""
        for name in SENTENCEPIECE_FILES:
            if self.has(name) and not self._holds_ranks(name):
                return name
        return self.versioned_file

    @cached_property
    def versioned_file(self) -> str | None:
        """The name of Mistral's SentencePiece model, such as tokenizer.model.v3. Of several, the latest counts."""
        versions = []
        for name in self.matching("tokenizer.model.v*"):
            if match := _VERSIONED.fullmatch(name):
                versions.append((int(match[1]), name))
        return max(versions)[1] if versions else None

    @cached_property
    def rank_file(self) -> str | None:
        """The name of the tiktoken rank file, which some releases keep under that of a SentencePiece model."""
        for name in SENTENCEPIECE_FILES:
            if self.has(name) and self._holds_ranks(name):
                return name
        return next(iter(self.matching(*_RANK_PATTERNS)), None)

    @property
    def rank_code(self) -> list[str]:
        """The names of the Python files that may give the rank file its split pattern."""
        return self.matching("tokenization_*.py") if self.rank_file else []

    @property
    def pooling_file(self) -> str | None:
        """The path that modules.json gives for the config of the Pooling module. That file may be absent."""
        for module in self.json(MODULES).values():
            if module["type"].endswith(".Pooling"):
                return Path(module["path"], CONFIG).as_posix()
        return None

    # What they hold.

    def read(self, name: str) -> bytes:
        """Return a file's bytes. Raises BrokenFileError if it is too large, or is what a failed download leaves."""
        path = self.path / name
        with naming(path):
            if path.stat().st_size > MAX_FILE_BYTES:
                raise BrokenFileError(unreadable.FileTooLarge(place=Place(name), limit_mib=_MAX_MIB))
            data = path.read_bytes()
        if fault := unreadable.failed_download(Place(name), data):
            raise BrokenFileError(fault)
        return data

    def read_code(self, name: str) -> bytes:
        """Return Python source to parse, never to run. It is no file of the tokenizer, so a huge one reads as empty."""
        path = self.path / name
        with naming(path):
            return path.read_bytes() if path.stat().st_size <= _MAX_CODE_BYTES else b""

    def json(self, name: str) -> Json:
        if name not in self._parsed:
            self._parsed[name] = {}
            try:
                if self.has(name):
                    self._parsed[name] = parse_json(name, self.read(name))
            except BrokenFileError as problem:
                self._problems[name] = problem
        return self._parsed[name]

    def text(self, name: str) -> str | None:
        """Return the text of a file with CRLF as LF, since that is how engines read it."""
        if not self.has(name):
            return None
        try:
            return parse_text(name, self.read(name)).replace("\r\n", "\n")
        except BrokenFileError as problem:
            self._problems[name] = problem
            return None

    @cached_property
    def ranks(self) -> dict[int, bytes]:
        """The tokens of the rank file, by rank."""
        if not self.rank_file:
            return {}
        try:
            return parse_ranks(self.rank_file, self.read(self.rank_file))
        except BrokenFileError as problem:
            self._problems[self.rank_file] = problem
            return {}

    @property
    def sentencepiece(self) -> Any:
        """The ModelProto of `sentencepiece_file`, or None."""
        return self.proto(self.sentencepiece_file)

    @remembered
    def proto(self, name: str | None) -> Any:
        """Return the SentencePiece ModelProto in this file, or None."""
        if not name:
            return None
        from google.protobuf.message import DecodeError
        from sentencepiece import sentencepiece_model_pb2

        try:
            return sentencepiece_model_pb2.ModelProto.FromString(self.read(name))
        except BrokenFileError as problem:
            self._problems[name] = problem
        except DecodeError:
            self._problems[name] = BrokenFileError(unreadable.NotSentencePiece(place=Place(name)))
        return None

    def setting(self, file: str, key: str) -> Setting:
        return Setting(Place(file, (key,)), self.json(file).get(key))

    def model_setting(self, key: str) -> Any:
        """Return a value of config.json. That of a multimodal model's `text_config` comes first."""
        config = self.json(CONFIG)
        nested = (config.get("text_config") or {}).get(key)
        return config.get(key) if nested is None else nested

    @property
    def size_place(self) -> Place:
        """Where config.json has its vocab_size."""
        is_nested = "vocab_size" in (self.json(CONFIG).get("text_config") or {})
        return Place(CONFIG, ("text_config", "vocab_size") if is_nested else ("vocab_size",))

    # Whether they can be used.

    @cached_property
    def problems(self) -> list[BrokenFileError]:
        """The files that cannot be read. Asking for this reads every file."""
        has_tokenizer_json = self.has(TOKENIZER)
        for name in JSON_FILES:
            if name != VOCAB_JSON or not has_tokenizer_json:
                self.json(name)
        if self.pooling_file:
            self.json(self.pooling_file)
        for name in self.matching(TEMPLATE_FILE, NAMED_TEMPLATES):
            self.text(name)
        for name in (VOCAB_TEXT, MERGES):
            text = self.text(name) or ""
            if text.startswith("\ufeff") and not has_tokenizer_json:
                self._problems[name] = BrokenFileError(unreadable.ByteOrderMarkInText(place=Place(name)))
        self.proto(self.sentencepiece_file)
        self.proto(self.versioned_file)
        _ = self.ranks
        for path in self._irregular_files():
            name = path.relative_to(self.path).as_posix()
            self._problems[name] = BrokenFileError(unreadable.NotARegularFile(place=Place(name), exists=path.exists()))
        return list(self._problems.values())

    def require_safe(self) -> None:
        """Raise if a file is so large that an engine could take all of the memory in loading it."""
        for problem in reversed(self.problems):
            if isinstance(problem.fault, unreadable.FileTooLarge):
                raise problem

    def link_into(self, target: Path, *, but: Sequence[str] = ()) -> None:
        """Fill `target` with links to the tokenizer and config files, except those that `but` names."""
        target.mkdir(parents=True, exist_ok=True)
        for name in self.files():
            if name not in but:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (target / name).symlink_to(self.path / name)

    def _irregular_files(self) -> list[Path]:
        """Find broken links, pipes and the like. They would pass for absent, and the release be judged without them."""
        paths = [self.path / name for name in FILE_PATTERNS]  # glob does not find a broken link by its plain name
        for pattern in FILE_PATTERNS:
            if "*" in pattern:
                paths += self.path.glob(pattern)
        return [path for path in paths if os.path.lexists(path) and not path.is_file()]

    def _holds_ranks(self, name: str) -> bool:
        path = self.path / name
        with naming(path), path.open("rb") as stream:
            return bool(_RANK_LINE.fullmatch(stream.readline(256)))


def token_text(value: object) -> str | None:
    """Return the text of a token that a config file gives either as a string or as a record."""
    text = value.get("content") if isinstance(value, dict) else value
    return text if isinstance(text, str) and text else None


def named_tokens(config: Json) -> dict[str, str]:
    """Return the texts of the `*_token` values of a tokenizer config, by key."""
    named = {}
    for key, value in config.items():
        text = token_text(value)
        if key.endswith("_token") and text:
            named[key] = text
    return named
