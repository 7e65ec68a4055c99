"""Inputs that the user supplies: a corpus, conversations and golden ids."""

import itertools
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from pydantic import BaseModel, Field, ValidationError

from tokparity.backends.protocol import Chat, Ids
from tokparity.core.documents import MAX_BYTES, read_text
from tokparity.core.errors import TokparityError
from tokparity.inputs.chat_features import OWN_KEYS

LONGEST_CHAT = 8_000_000  # characters, which is some two million tokens
_GOLDEN_SEPARATOR = "\n__ggml_vocab_test__\n"


class _ContentPart(BaseModel):
    text: str = ""


class _ToolOrCall(BaseModel):
    function: dict[str, Any] = {}


class _Message(BaseModel):
    role: str
    content: str | list[_ContentPart] | None = None
    tool_calls: list[_ToolOrCall] | None = None


class _ChatRecord(BaseModel):
    """The shape that a user's conversation must have. It is used only to validate."""

    messages: list[_Message] = Field(min_length=1)
    tools: list[_ToolOrCall] | None = None
    chat_template_kwargs: dict[str, Any] | None = None


def read_corpus(path: Path) -> dict[str, int]:
    """Return each text of a corpus, with the line on which it first starts.

    JSON Lines give one text each. Plain text is cut into paragraphs, which keep their line ends.
    """
    texts: dict[str, int] = {}
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        for line, record in _json_lines(path):
            texts.setdefault(_text(record, f"{path}:{line}"), line)
    else:
        line = 1
        for paragraph in _paragraphs(read_text(path)):
            texts.setdefault(paragraph, line)
            line += paragraph.count("\n")
    if not any(text.strip() for text in texts):
        raise TokparityError(f"{path}: the corpus is empty")
    return texts


class Golden(NamedTuple):
    """A text, the ids that it must give, and its line in the user's file."""

    text: str
    ids: Ids
    line: int


def read_golden(path: Path) -> list[Golden]:
    """Read JSON Lines, or a pair of .inp and .out files as llama.cpp's tokenizer tests have them."""
    if path.suffix.lower() in (".inp", ".out"):
        pairs = _golden_pair(path.with_suffix(".inp"), path.with_suffix(".out"))
    else:
        pairs = [
            Golden(_text(record, f"{path}:{line}"), _ids(record, f"{path}:{line}"), line)
            for line, record in _json_lines(path)
        ]
    if not pairs:
        raise TokparityError(f"{path}: there are no golden strings in this file")
    return pairs


def read_chats(path: Path) -> dict[int, Chat]:
    """Return the conversations by line. Other keys of a line, such as an id or a source, are dropped."""
    lines = _json_lines(path, longest=LONGEST_CHAT)
    chats = {line: as_chat(record, f"{path}:{line}", whole=False) for line, record in lines}
    if not chats:
        raise TokparityError(f"{path}: there is no conversation in this file")
    return chats


def as_chat(record: Any, place: str, *, whole: bool = True) -> Chat:
    """Validate a conversation, which may be just a list of messages. Errors begin with `place`.

    With `whole`, every other key is kept as a variable for the template.
    """
    if isinstance(record, list):
        record = {"messages": record}
    if isinstance(record, dict) and isinstance(record.get("tools"), str):  # as datasets store them
        with suppress(ValueError, RecursionError):
            record = record | {"tools": json.loads(record["tools"] or "null")}
    try:
        _ChatRecord.model_validate(record, strict=True)
        json.dumps(record, ensure_ascii=False).encode()
    except ValidationError as error:
        problem = max(error.errors(), key=lambda details: len(details["loc"]))
        # Pydantic puts the name of a union's member into the location.
        parts = [part for part in map(str, problem["loc"]) if not part.startswith(("list[", "str"))]
        key = ".".join(parts) or "the value"
        way_out = 'Give an object whose "messages" is a list of objects with "role" and "content".'
        raise TokparityError(f"{place}: {key}: {problem['msg'].partition(' or instance')[0]}. {way_out}") from error
    except UnicodeError as error:
        raise TokparityError(f"{place}: a text has half of a surrogate pair, which no engine accepts.") from error
    kept = {key: value for key, value in record.items() if value is not None and (whole or key in OWN_KEYS)}
    variables = kept.pop("chat_template_kwargs", None) or record.get("chat_template_kwargs") or {}
    awaits_reply = record["messages"][-1]["role"] != "assistant"
    return cast(Chat, {"add_generation_prompt": awaits_reply} | kept | variables)


def _paragraphs(text: str) -> list[str]:
    """Cut a text after its blank lines, and at the next line once a paragraph has 2,000 characters."""
    paragraphs = [""]
    after_blank = False
    for line in text.splitlines(keepends=True):
        if line.strip() and (after_blank or len(paragraphs[-1]) > 2000):
            paragraphs.append("")
        paragraphs[-1] += line
        after_blank = not line.strip()
    return paragraphs


def _golden_pair(texts_path: Path, ids_path: Path) -> list[Golden]:
    content = read_text(texts_path)
    if _GOLDEN_SEPARATOR not in content:  # checked out with CRLF
        content = content.replace("\r\n", "\n")
    *texts, rest = content.split(_GOLDEN_SEPARATOR)
    lines = read_text(ids_path).splitlines()
    if rest.strip():
        texts.append(rest)  # the last string may have no separator after it
    if len(texts) != len(lines):
        raise TokparityError(
            f"{texts_path} has {len(texts)} strings and {ids_path.name} has {len(lines)} lines. "
            "End each string with a line __ggml_vocab_test__, and give one line of ids for each."
        )
    for number, line in enumerate(lines, start=1):
        if not all(word.isdecimal() for word in line.split()):
            raise TokparityError(f"{ids_path}:{number}: expected ids with spaces between them")
    starts = itertools.accumulate((text.count("\n") + 2 for text in texts), initial=1)
    rows = zip(texts, lines, starts, strict=False)
    return [Golden(text, tuple(map(int, ids.split())), start) for text, ids, start in rows]


def _json_lines(path: Path, *, longest: int = MAX_BYTES) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if len(line) > longest:
            raise TokparityError(f"{path}:{number}: the line is over the limit of {longest:,} characters. Split it.")
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                raise TokparityError(f"{path}:{number}: not valid JSON. Write one JSON value on each line.") from error


def _text(record: Any, place: str) -> str:
    text = record.get("text") if isinstance(record, dict) else record
    if not isinstance(text, str):
        raise TokparityError(f'{place}: expected an object with a "text" string')
    if any("\ud800" <= char <= "\udfff" for char in text):
        raise TokparityError(f"{place}: the text has half of a surrogate pair, which no engine accepts. Remove it.")
    return text


def _ids(record: Any, place: str) -> Ids:
    ids = record.get("ids") if isinstance(record, dict) else None
    if not isinstance(ids, list) or not all(type(token_id) is int and 0 <= token_id < 2**31 for token_id in ids):
        raise TokparityError(f'{place}: expected "ids" with a list of token ids')
    return tuple(ids)
