"""Showing untrusted text: tokens, inputs and names stay visible and inert."""

import itertools
import json
import re
import shlex
import string
import unicodedata
from collections.abc import Callable, Iterable

_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
# GitHub obeys ::error:: and the like at the start of a line, and it and Azure obey ##[error] anywhere in one.
_RUNNER_COMMAND = re.compile(r"\A *::(?=\w)|##(?=(?:vso)?\[)")
_LONGEST_PIECE = 40
# A special token, or a word. An excerpt is never cut inside one.
_PIECE = re.compile(r"<[^<>\s]{1,38}>|\[/?[A-Z_]{2,36}\]|\w{1,20}")
_WORD_WITH_SPACES = re.compile(r' *(?:"(?:\\.|[^"\\]){0,130}"|[^ ])+')
_KINDS: dict[str, Callable[[str], bool]] = {
    "whitespace": str.isspace,
    "a digit": str.isdigit,
    "a letter": str.isalpha,
    "punctuation": lambda char: char in string.punctuation or unicodedata.category(char)[0] == "P",
}


def visible(text: str) -> str:
    """Escape whatever a terminal, a browser or a CI runner would act on or hide."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else _escape(char) for char in text)
    return _RUNNER_COMMAND.sub(lambda match: f"{match[0][:-1]}\\x{ord(match[0][-1]):02x}", text)


def quote(text: str, *, limit: int = 120) -> str:
    """Write the text as a string literal, with its middle cut out when it is long."""
    if len(text) > limit:
        head, tail = text[: limit // 2], text[-limit // 4 :]
        return f"{quote(head)} … {quote(tail)} ({len(text):,} characters)"
    return visible('"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"')


def piece_at(text: str, offset: int) -> tuple[int, int]:
    """Return the span of the special token or word that this offset is inside. Between two, the span is empty."""
    for piece in _PIECE.finditer(text, max(0, offset - _LONGEST_PIECE), offset + _LONGEST_PIECE):
        if piece.start() < offset < piece.end():
            return piece.span()
    return offset, offset


def excerpt(text: str, start: int, end: int) -> str:
    """Cut out a part of a prompt, and widen it to whole special tokens and words."""
    return text[piece_at(text, max(0, start))[0] : piece_at(text, end)[1]]


def folded(line: str, width: int, indent: str) -> list[str]:
    """Fold a line between its words, and never inside a string literal. Each line is safe to print."""
    lines = [""]
    for word in _WORD_WITH_SPACES.findall(line):
        if lines[-1].strip() and len(lines[-1] + word) > width:
            lines.append(indent + word.lstrip())
        else:
            lines[-1] += word
    return [visible(line) for line in lines]


def as_literal(value: object) -> str:
    """Write a value as someone would type it into a JSON file."""
    return json.dumps(value, ensure_ascii=False)


def as_stored(value: object) -> str:
    """Write what a field of a JSON file holds, where None means that the field is absent."""
    return "absent" if value is None else json.dumps(value)


def shell_word(text: str) -> str:
    """Quote the text as one word for bash or zsh."""
    if text.isprintable():
        return shlex.quote(text)
    escaped = text.replace("\\", "\\\\").replace("'", "\\'")
    return "$'" + "".join(char if char.isprintable() else _shell_escape(char) for char in escaped) + "'"


def public_url(source: str) -> str:
    """Remove the query and the password, where a signed or private URL has its secret. Leave a path alone."""
    return re.sub(r"(?<=://)[^/]*@(?=[^/]*/)|[?#].*", "", source) if "://" in source else source


def listing(items: Iterable[object], *, limit: int = 4) -> str:
    """Join the first `limit` items with commas, and say how many more there are."""
    words = [str(member) for member in items]
    if len(words) > limit:
        return f"{', '.join(words[:limit])} and {len(words) - limit:,} more"
    return ", ".join(words)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_bytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


def one_line(text: str, *, limit: int = 300) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[:limit] + "…"


def kinds_of_character(text: str) -> str:
    """Describe a shrunk input in words, such as "whitespace before a digit"."""
    kinds = [kind for kind, _ in itertools.groupby(text, _kind_of)]
    if len(kinds) == 1:
        plurals = {"a digit": "numbers", "a letter": "words", "another character": "text"}
        return f"some {plurals.get(kinds[0], kinds[0])}"
    return " before ".join(kinds) if len(kinds) == 2 else "some text"


def _kind_of(char: str) -> str:
    return next((kind for kind, test in _KINDS.items() if test(char)), "another character")


def _escape(char: str) -> str:
    return _SHORT_ESCAPES.get(char) or char.encode("unicode_escape").decode()


def _shell_escape(char: str) -> str:
    # Bytes, because what \u means in a shell depends on the locale.
    return _SHORT_ESCAPES.get(char) or "".join(f"\\x{byte:02x}" for byte in char.encode("utf-8", "surrogatepass"))
