"""Reading a data set row by row, from JSON Lines, a JSON array or Parquet. JSON may be gzipped."""

import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TextIO

from tokparity.core.errors import TokparityError, naming
from tokparity.core.text import one_line

LONGEST_ROW = 8_000_000  # characters, which is some two million tokens
_CHARACTERS_AT_ONCE = 2**16
_PARQUET_ROWS_AT_ONCE = 64
_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_FORMATS = "JSON Lines, a JSON array or Parquet"
# How the files begin that are most often given by mistake.
_OTHER_FORMATS = {
    b"\xff\xff\xff\xff": "an Arrow file",
    b"ARROW1": "an Arrow file",
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the data",
}
_SPACE = re.compile(r"[ \t\r\n]*")
_END_OF_ROW = re.compile(r"[ \t\r\n]*([,\]])")

Rows = Iterator[tuple[int, Any]]


class DataFile:
    """A user's data set. Its format is told from its content, and only a few rows are in memory at a time."""

    def __init__(self, path: Path, *, longest_row: int = LONGEST_ROW) -> None:
        self.path = path
        self._longest_row = longest_row

    @property
    def unit(self) -> Literal["line", "row"]:
        """What the numbers of `rows` count. Both start at 1."""
        return "row" if self._is_parquet or self._is_array else "line"

    def place(self, number: int) -> str:
        return f"{self.path}:{number}" if self.unit == "line" else f"{self.path}, row {number}"

    def rows(self, columns: Collection[str]) -> Rows:
        """Yield each row with its number. Parquet's other columns are not read, and have `...` as their value."""
        if self._is_parquet:
            return _parquet_rows(self.path, columns)
        return self._array_rows() if self._is_array else self._line_rows()

    @cached_property
    def _first_bytes(self) -> bytes:
        with naming(self.path):
            if self.path.exists() and not self.path.is_file():
                found = "a folder" if self.path.is_dir() else "a pipe or a device, which cannot be read twice"
                raise TokparityError(f"{self.path}: this is {found}. Give one file of {_FORMATS}.")
            with self.path.open("rb") as stream:
                start = stream.read(32)
        for signature, found in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise TokparityError(f"{self.path}: this is {found}. Give {_FORMATS}; JSON may be gzipped.")
        return start

    @property
    def _is_parquet(self) -> bool:
        return self._first_bytes.startswith(_PARQUET)

    @cached_property
    def _is_array(self) -> bool:
        """JSON Lines begin with a bracket too, if each line is a bare list of messages."""
        with self._text() as stream:
            if not stream.read(_CHARACTERS_AT_ONCE).lstrip().startswith("["):
                return False
        _, first = next(self._array_rows(), (0, None))
        return not (
            isinstance(first, dict) and ({"role", "content"} <= first.keys() or {"from", "value"} <= first.keys())
        )

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        """Open the file as text in any Unicode encoding. Bytes that are not UTF-8 come out as lone surrogates."""
        open_bytes: Callable[..., Any] = gzip.open if self._first_bytes.startswith(_GZIP) else open
        with naming(self.path), open_bytes(self.path, "rb") as stream:
            try:
                encoding = json.detect_encoding(stream.peek(4)[:4])
                yield io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="\n")
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                problem = "the gzip file is cut short or damaged. Download or compress it again."
                raise TokparityError(f"{self.path}: {problem}") from error
            except UnicodeDecodeError as error:
                raise _not_unicode(str(self.path)) from error

    def _line_rows(self) -> Rows:
        with self._text() as stream:
            for number, line in enumerate(iter(lambda: stream.readline(self._longest_row + 1), ""), start=1):
                if line.isspace():
                    continue
                place = f"{self.path}:{number}"
                if len(line) > self._longest_row and not line.endswith("\n"):
                    limit = f"{self._longest_row:,} characters"
                    raise TokparityError(f"{place}: the line is over the limit of {limit}. Split it.")
                _require_unicode(line, place)
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError) as error:
                    way_out = "Write one JSON value on each line, or one array of them all."
                    raise TokparityError(f"{place}: not valid JSON{self._what_line_is(line)}. {way_out}") from error
                yield number, row

    def _what_line_is(self, line: str) -> str:
        if line.strip() in ("{", "["):
            return " Lines, but one value that is spread over several lines"
        if line.lstrip().startswith(("{", "[")):
            return ""
        is_table = not {".csv", ".tsv"}.isdisjoint(map(str.lower, self.path.suffixes))
        return ", but a CSV table" if is_table else ", but plain text"

    def _array_rows(self) -> Rows:
        """Decode one row at a time from a buffer, which is refilled whenever it ends inside a row."""
        decoder = json.JSONDecoder()
        with self._text() as stream:
            text = stream.read(_CHARACTERS_AT_ONCE)
            start = text.index("[") + 1
            if _END_OF_ROW.match(text, start) and text[start:].strip() == "]":
                return
            for number in itertools.count(1):
                place = f"{self.path}, row {number}"
                while not (decoded := _row_at(decoder, text, start)):
                    if len(text) - start > self._longest_row:
                        problem = f"not valid JSON, or over the limit of {self._longest_row:,} characters"
                        raise TokparityError(f"{place}: {problem}. Correct the row, or split it.")
                    more = stream.read(max(_CHARACTERS_AT_ONCE, len(text) - start))
                    if not more:
                        raise TokparityError(f"{place}: not valid JSON. Correct the row, or see if the file is whole.")
                    text, start = text[start:] + more, 0
                row, ending = decoded
                _require_unicode(text[start : ending.end()], place)
                yield number, row
                start = ending.end()
                if ending[1] == "]":
                    break
            rest = itertools.chain([text[start:]], iter(lambda: stream.read(_CHARACTERS_AT_ONCE), ""))
            if any(map(str.strip, rest)):
                raise TokparityError(f"{place}: the array ends here, and more text follows it. Give one array.")


def _row_at(decoder: json.JSONDecoder, text: str, start: int) -> tuple[Any, re.Match[str]] | None:
    """Decode a member of an array, with the comma or bracket after it. Returns None unless both are there."""
    space = _SPACE.match(text, start)
    try:
        row, end = decoder.raw_decode(text, space.end() if space else start)
    except (ValueError, RecursionError):
        return None
    ending = _END_OF_ROW.match(text, end)
    return (row, ending) if ending else None


def _require_unicode(text: str, place: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise _not_unicode(place) from error


def _not_unicode(place: str) -> TokparityError:
    return TokparityError(f"{place}: this is not UTF-8 text. Save the file as UTF-8.")


def _parquet_rows(path: Path, columns: Collection[str]) -> Rows:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise TokparityError(f"{path}: reading Parquet needs pyarrow: pip install 'tokparity[parquet]'") from error
    try:
        # Without these two options, pyarrow reads a whole row group at once.
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            schema = file.schema_arrow
            unread = {name: ... for name in schema.names if name not in columns}
            wanted = [name for name in schema.names if name in columns]
            as_json = _json_converter(pyarrow.struct([schema.field(name) for name in wanted]))
            batches = file.iter_batches(_PARQUET_ROWS_AT_ONCE, columns=wanted, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
                yield number, unread | (as_json(row) if as_json else row)
    except (pyarrow.ArrowException, OSError, ValueError, RecursionError) as error:
        problem = f"the Parquet file is cut short or damaged ({one_line(str(error))}). Download or write it again."
        raise TokparityError(f"{path}: {problem}") from error


def _json_converter(kind: Any) -> Callable[[Any], Any] | None:
    """Make the function that turns a value of this Arrow type into a JSON value. Returns None if it is one already."""
    from pyarrow import JsonType, types

    if isinstance(kind, JsonType):  # the Json feature of `datasets`
        return json.loads
    if types.is_struct(kind):
        members = {field.name: convert for field in kind if (convert := _json_converter(field.type))}

        def convert_struct(value: dict[str, Any]) -> dict[str, Any]:
            return value | {name: convert(value[name]) for name, convert in members.items() if value[name] is not None}

        return convert_struct if members else None
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        convert_item = _json_converter(kind.value_type)
        return convert_item and (lambda items: [None if item is None else convert_item(item) for item in items])
    if types.is_map(kind):
        return dict
    if types.is_binary(kind) or types.is_large_binary(kind):
        return lambda data: f"{len(data)} bytes"  # such as a picture, for which a template writes a placeholder
    return str if types.is_temporal(kind) or types.is_decimal(kind) else None
