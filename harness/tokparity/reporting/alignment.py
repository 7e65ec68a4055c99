"""Lining up several tokenizations of one text, such as the two sides of an example."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from tokparity.core.results import Example
from tokparity.core.text import visible

_CONTEXT = 6  # pieces shown before the first that differs
_MOST_PIECES = 40
_LONGEST_PIECE = 60
_SIGNS = {" ": "␣", "\n": "↵", "\t": "⇥"}


def aligned(rows: Sequence[Sequence[Hashable]]) -> list[tuple[slice, ...]]:
    """Cut the rows into columns. A column is one token that all rows share, or what lies between two such tokens."""
    if not rows:
        return []
    matches = [_matching_positions(rows[0], row) for row in rows]
    in_every_row = [position for position in range(len(rows[0])) if all(position in match for match in matches)]
    columns = []
    starts = (0,) * len(rows)
    for position in in_every_row:
        shared = tuple(match[position] for match in matches)
        if shared != starts:
            columns.append(tuple(map(slice, starts, shared)))
        starts = tuple(index + 1 for index in shared)
        columns.append(tuple(map(slice, shared, starts)))
    ends = tuple(map(len, rows))
    if ends != starts:
        columns.append(tuple(map(slice, starts, ends)))
    return columns


def _matching_positions(first: Sequence[Hashable], other: Sequence[Hashable]) -> dict[int, int]:
    """Map each position in `first` to the position of the same token in `other`, where the two match."""
    blocks = SequenceMatcher(None, first, other, autojunk=False).get_matching_blocks()
    return {block.a + offset: block.b + offset for block in blocks for offset in range(block.size)}


@dataclass(frozen=True)
class ShownPiece:
    """A token of an example with its id, or a word of an example that is text."""

    text: str
    id: int | None = None

    @property
    def key(self) -> int | str:
        """What the two sides are compared by."""
        return self.text if self.id is None else self.id


@dataclass(frozen=True)
class AlignedPieces:
    """One column of an example: the pieces that each side has at one stretch of the text."""

    expected: Sequence[ShownPiece]
    actual: Sequence[ShownPiece]
    differs: bool = False


def with_signs(text: str, *, limit: int = _LONGEST_PIECE) -> str:
    """Show whitespace as signs such as ␣. Where the text has such a sign itself, that is escaped."""
    shown = ""
    for char in text[:limit]:
        if char in _SIGNS:
            shown += _SIGNS[char]
        elif char in _SIGNS.values():
            shown += char.encode("unicode_escape").decode()
        else:
            shown += visible(char)
    return shown if len(text) <= limit else f"{shown}… ({len(text):,} characters)"


def columns(example: Example) -> list[AlignedPieces]:
    """Align the two sides of an example, if it has both. A long one is cut down to where they first differ."""
    if example.expected is None or example.actual is None:
        return []
    expected = _pieces(example.expected, example.expected_pieces)
    actual = _pieces(example.actual, example.actual_pieces)
    shared = 0
    while shared < min(len(expected), len(actual)) and expected[shared].key == actual[shared].key:
        shared += 1
    start = max(0, shared - _CONTEXT)
    end = start + _MOST_PIECES
    goes_on = max(len(expected), len(actual)) > end
    expected, actual = expected[start:end], actual[start:end]
    expected_keys = [piece.key for piece in expected]
    actual_keys = [piece.key for piece in actual]
    shown = [
        AlignedPieces(expected[upper], actual[lower], differs=expected_keys[upper] != actual_keys[lower])
        for upper, lower in aligned([expected_keys, actual_keys])
    ]
    ellipsis = AlignedPieces([ShownPiece("…")], [ShownPiece("…")])
    if start:
        shown.insert(0, ellipsis)
    if goes_on:
        shown.append(ellipsis)
    return shown


def _pieces(value: tuple[int, ...] | str, texts: Sequence[str] | None) -> list[ShownPiece]:
    if isinstance(value, str):
        return [ShownPiece(word) for word in re.findall(r"\w+|.", value, re.DOTALL)]
    texts = texts or ()
    return [ShownPiece(texts[index] if index < len(texts) else "", token_id) for index, token_id in enumerate(value)]
