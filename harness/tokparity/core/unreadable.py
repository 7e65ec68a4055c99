"""The ways in which a file of a release can be unreadable. A reader raises one inside a BrokenFileError."""

from typing import ClassVar

from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.results import Place
from tokparity.core.text import quote


class FileUnreadable(Fault, code="file-unreadable", grade=FAIL):
    """A file is empty, truncated, too large or of a wrong type."""

    hurts = "Everyone who loads the model with an engine that needs that file gets an error, or a damaged tokenizer."
    advice = (
        "Download or export the file again, or correct the place that the finding names. For a Git LFS pointer, "
        "run `git lfs pull`."
    )
    remedy: ClassVar[str] = "download or export the file again"

    def problem(self) -> str:
        """Say what is wrong with the file, without naming it."""
        raise NotImplementedError

    def summary(self) -> str:
        return f"{self.place} cannot be read"

    def cause(self) -> str:
        return f"{self.place}: {self.problem()}"

    def proposed_fix(self) -> Fix:
        return Fix(self.remedy)


class _WithoutValues(FileUnreadable):
    """A problem that reads the same for every file."""

    case: ClassVar[str]
    sentence: ClassVar[str]

    def problem(self) -> str:
        return self.sentence

    def values(self) -> dict[str, object]:
        return {"case": self.case}


# Any file.


class EmptyFile(_WithoutValues):
    case = "empty"
    sentence = "the file is empty"


class LfsPointer(_WithoutValues):
    case = "lfs"
    sentence = "this is a Git LFS pointer, not the file"
    remedy = "run `git lfs pull` in the repository"


class WebPage(_WithoutValues):
    case = "html"
    sentence = "this is an HTML page, not the file"
    remedy = "download the raw file, not its web page"


def failed_download(place: Place, start: bytes) -> FileUnreadable | None:
    """Recognise, by its first bytes, what a failed download leaves under a file's name."""
    head = start[:256].lstrip().lower()
    if not head and len(start) < 256:
        return EmptyFile(place=place)
    if head.startswith(b"version https://git-lfs"):
        return LfsPointer(place=place)
    if head.startswith((b"<!doctype html", b"<html")):
        return WebPage(place=place)
    return None


class FileTooLarge(FileUnreadable):
    limit_mib: int

    def problem(self) -> str:
        return f"the file is over the limit of {self.limit_mib} MiB"

    def values(self) -> dict[str, object]:
        return {"case": "size", "mib": self.limit_mib}


class NotARegularFile(FileUnreadable):
    exists: bool

    def problem(self) -> str:
        return "this is not a regular file" if self.exists else "this is a broken link"

    def values(self) -> dict[str, object]:
        return {"case": "not-a-file", "exists": self.exists}


# Text and JSON files.


class NotUtf8(FileUnreadable):
    remedy = "save the file as UTF-8"

    offset: int

    def problem(self) -> str:
        return f"byte {self.offset} is not UTF-8"

    def values(self) -> dict[str, object]:
        return {"case": "utf-8", "at": self.offset}


class ByteOrderMarkInText(_WithoutValues):
    case = "bom-in-text"
    sentence = "it starts with a byte-order mark, which engines take for part of its first line"
    remedy = "save it as plain UTF-8"


class ByteOrderMarkInJson(ByteOrderMarkInText):
    case = "bom"
    sentence = "it starts with a byte-order mark, which engines refuse"


class JsonOverLimit(_WithoutValues):
    case = "json-limit"
    sentence = "the JSON is nested too deep, or holds a number too long to read"


class JsonTruncated(FileUnreadable):
    line: int

    def problem(self) -> str:
        return f"the file is truncated: the JSON ends early, on line {self.line}"

    def values(self) -> dict[str, object]:
        return {"case": "json-ends", "line": self.line}


class JsonInvalid(FileUnreadable):
    line: int
    column: int
    detail: str  # the message of Python's parser

    def problem(self) -> str:
        return f"not valid JSON at line {self.line}, column {self.column}: {self.detail}"

    def proposed_fix(self) -> Fix:
        return Fix(f"correct {self.place} at line {self.line}, column {self.column}")

    def values(self) -> dict[str, object]:
        return {"case": "json", "line": self.line, "column": self.column, "detail": self.detail}


class _WrongShape(FileUnreadable):
    """The JSON parses, and does not have the shape that engines expect."""

    def proposed_fix(self) -> Fix:
        return Fix(f"correct that value in {self.place}")


class NotAJsonObject(_WrongShape, _WithoutValues):
    case = "not-an-object"
    sentence = "the file must hold a JSON object"


class JsonKeyMissing(_WrongShape):
    key: str

    def problem(self) -> str:
        return f"{self.key} is missing"

    def values(self) -> dict[str, object]:
        return {"case": "key-missing", "key": self.key}


class JsonTypeWrong(_WrongShape):
    key: str
    stored: str  # the start of the value's repr
    detail: str  # pydantic's message

    def problem(self) -> str:
        return f"{self.key} is {self.stored}: {self.detail}"

    def values(self) -> dict[str, object]:
        return {"case": "type", "key": self.key, "stored": self.stored, "detail": self.detail}


# SentencePiece models, tiktoken's rank files, tekken.json and safetensors files.


class NotSentencePiece(_WithoutValues):
    case = "sentencepiece"
    sentence = "this is truncated, or not a SentencePiece model"


class RankLineDamaged(FileUnreadable):
    line: int

    def problem(self) -> str:
        return f"the file is truncated or damaged: line {self.line} is not a token with a rank of its own"

    def values(self) -> dict[str, object]:
        return {"case": "ranks", "line": self.line}


class RanksEndEarly(FileUnreadable):
    last_rank: int
    first_special_id: int

    def problem(self) -> str:
        return (
            f"it seems truncated: the ranks end at {self.last_rank}, "
            f"and the special tokens start at {self.first_special_id}"
        )

    def values(self) -> dict[str, object]:
        return {"case": "ranks-end", "last": self.last_rank, "following": self.first_special_id}


class TekkenVocabularyShort(FileUnreadable):
    size: int
    needed: int

    def problem(self) -> str:
        return f"it has {self.size:,} tokens, and config.default_vocab_size is {self.needed:,}"

    def values(self) -> dict[str, object]:
        return {"case": "vocab-short", "size": self.size, "needed": self.needed}


class SafetensorsHeaderDamaged(_WithoutValues):
    case = "safetensors"
    sentence = "the safetensors header cannot be read"


class TensorTruncated(FileUnreadable):
    tensor: str

    def problem(self) -> str:
        return f"the file is truncated inside {self.tensor}"

    def values(self) -> dict[str, object]:
        return {"case": "tensor-ends", "tensor": self.tensor}


# GGUF files.


class GgufTypeWrong(FileUnreadable):
    remedy = "convert the model again"

    key: str

    def problem(self) -> str:
        return f"{self.key} has the wrong type"

    def values(self) -> dict[str, object]:
        return {"case": "gguf-type", "key": self.key}


class GgufTensorsTruncated(FileUnreadable):
    size: int
    needed: int

    def problem(self) -> str:
        return f"the file is truncated: it has {self.size:,} bytes, and its tensors need {self.needed:,}"

    def values(self) -> dict[str, object]:
        return {"case": "tensors-end", "size": self.size, "needed": self.needed}


class _GgufHeaderUnreadable(FileUnreadable):
    remedy = "download or convert the file again"


class NotGguf(_GgufHeaderUnreadable, _WithoutValues):
    case = "not-gguf"
    sentence = "this is not a GGUF file"


class GgufAlignmentInvalid(_GgufHeaderUnreadable, _WithoutValues):
    case = "alignment"
    sentence = "general.alignment is not a positive number"


class GgufVersionUnknown(_GgufHeaderUnreadable):
    version: int

    def problem(self) -> str:
        return f"GGUF version {self.version} is not supported, only 2 and 3"

    def values(self) -> dict[str, object]:
        return {"case": "version", "version": self.version}


class GgufKeyTwice(_GgufHeaderUnreadable):
    key: str

    def problem(self) -> str:
        return f"the key {quote(self.key)} is stored twice"

    def values(self) -> dict[str, object]:
        return {"case": "key-twice", "key": self.key}


class GgufTooManyDimensions(_GgufHeaderUnreadable):
    tensor: str
    dimensions: int

    def problem(self) -> str:
        return f"the tensor {quote(self.tensor)} has {self.dimensions:,} dimensions"

    def values(self) -> dict[str, object]:
        return {"case": "rank", "name": self.tensor, "rank": self.dimensions}


class GgufHeaderTooLarge(_GgufHeaderUnreadable):
    limit_mib: int

    def problem(self) -> str:
        return f"the header is over the limit of {self.limit_mib} MiB"

    def values(self) -> dict[str, object]:
        return {"case": "header-size", "mib": self.limit_mib}


class _InGgufSection(_GgufHeaderUnreadable):
    """A problem that the parser met in the value of a key, in the list of tensors, or before either."""

    key: str | None
    in_tensors: bool

    def section(self) -> str:
        if self.key is not None:
            return quote(self.key)
        return "the list of tensors" if self.in_tensors else "the header"

    def values(self) -> dict[str, object]:
        return {"key": self.key, "in_tensors": self.in_tensors}


class GgufHeaderTruncated(_InGgufSection):
    size: int

    def problem(self) -> str:
        return f"the file is truncated: it ends after {self.size:,} bytes, inside {self.section()}"

    def values(self) -> dict[str, object]:
        return {"case": "header-ends", "size": self.size, **super().values()}


class GgufTypeUnknown(_InGgufSection):
    value_type: int

    def problem(self) -> str:
        return f"{self.section()} has the unknown type {self.value_type}, or is nested too deep"

    def values(self) -> dict[str, object]:
        return {"case": "unknown-type", "kind": self.value_type, **super().values()}


class GgufTooManyItems(_InGgufSection):
    count: int
    limit: int

    def problem(self) -> str:
        return f"{self.section()} has {self.count:,} items, over the limit of {self.limit:,}"

    def values(self) -> dict[str, object]:
        return {"case": "items", "count": self.count, "limit": self.limit, **super().values()}
