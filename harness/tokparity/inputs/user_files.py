"""A user's own corpus and golden ids."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tokparity.backends.protocol import Ids
from tokparity.core.documents import MAX_BYTES, read_text, require_size
from tokparity.core.errors import TokparityError
from tokparity.core.faults import Sample
from tokparity.inputs.data_files import DataFile

_GOLDEN_SEPARATOR = "\n__ggml_vocab_test__\n"
_DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".jsonl.gz", ".ndjson.gz", ".json.gz", ".parquet")


def read_corpus(path: Path) -> dict[str, int]:
    """Return each text of a corpus, with the line or row at which it first starts.

    A data set gives one text for each row. Plain text is cut into paragraphs, which keep their line ends.
    """
    texts: dict[str, int] = {}
    if _is_data_set(path):
        for number, _, text in _rows_with_text(path):
            texts.setdefault(text, number)
    else:
        line = 1
        for paragraph in _paragraphs(read_text(path)):
            texts.setdefault(paragraph, line)
            line += paragraph.count("\n")
    if not any(text.strip() for text in texts):
        raise TokparityError(f"{path}: the corpus is empty")
    return texts


def corpus_unit(path: Path) -> Literal["line", "row"]:
    """Say what the numbers that `read_corpus` gives are numbers of."""
    return DataFile(path, longest_row=MAX_BYTES).unit if _is_data_set(path) else "line"


def _is_data_set(corpus: Path) -> bool:
    """A corpus is told by its name, since its plain text may itself be JSON."""
    return corpus.name.lower().endswith(_DATA_SUFFIXES)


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
        pairs = [Golden(text, _ids(row, f"{path}:{line}"), line) for line, row, text in _rows_with_text(path)]
    if not pairs:
        raise TokparityError(f"{path}: there are no golden strings in this file")
    return pairs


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


def _rows_with_text(path: Path) -> Iterator[tuple[int, Any, str]]:
    """Yield each row after its number, and its text. Callers keep every text, so their total size is limited."""
    require_size(path, MAX_BYTES)
    file = DataFile(path, longest_row=MAX_BYTES)
    size = 0
    for number, row in file.rows(("text", "ids")):
        text = _text(row, file.place(number))
        size += len(text)
        if size > MAX_BYTES:
            raise TokparityError(
                f"{path}: the text is over the limit of {MAX_BYTES // 2**20:,} MiB. Give a part of it."
            )
        yield number, row, text


def _text(record: Any, place: str) -> str:
    text = record.get("text") if isinstance(record, dict) else record
    if not isinstance(text, str):
        found = f", and found the keys {Sample.of(record, limit=8).quoted()}" if isinstance(record, dict) else ""
        raise TokparityError(f'{place}: expected an object with a "text" string{found}')
    if any("\ud800" <= char <= "\udfff" for char in text):
        raise TokparityError(f"{place}: the text has half of a surrogate pair, which no engine accepts. Remove it.")
    return text


def _ids(record: Any, place: str) -> Ids:
    ids = record.get("ids") if isinstance(record, dict) else None
    if not isinstance(ids, list) or not all(type(token_id) is int and 0 <= token_id < 2**31 for token_id in ids):
        raise TokparityError(f'{place}: expected "ids" with a list of token ids')
    return tuple(ids)
