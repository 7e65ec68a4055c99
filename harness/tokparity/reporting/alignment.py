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
    blocks = SequenceMatcher(None, first, other, autojunk=False).get_matching_blocks()
    return {block.a + offset: block.b + offset for block in blocks for offset in range(block.size)}


@dataclass(frozen=True)
class Piece:
    text: str
    id: int | None = None


@dataclass(frozen=True)
class AlignedPieces:
    expected: Sequence[Piece]
    actual: Sequence[Piece]
    differs: bool = False


def with_signs(text: str, *, limit: int = _LONGEST_PIECE) -> str:
    """Whitespace as signs. Where the text has such a sign itself, that is escaped."""
    shown = "".join(
        _SIGNS.get(char) or (char.encode("unicode_escape").decode() if char in _SIGNS.values() else visible(char))
        for char in text[:limit]
    )
    return shown if len(text) <= limit else f"{shown}… ({len(text):,} characters)"


def columns(example: Example) -> list[AlignedPieces]:
    """Empty unless the example has both sides. A long one is shown around where they first part."""
    if example.expected is None or example.actual is None:
        return []
    sides = [_pieces(example.expected, example.expected_pieces), _pieces(example.actual, example.actual_pieces)]
    keys = [[piece.text if piece.id is None else piece.id for piece in side] for side in sides]
    same = next((at for at, (one, other) in enumerate(zip(*keys, strict=False)) if one != other), min(map(len, keys)))
    window = slice(start := max(0, same - _CONTEXT), start + _MOST_PIECES)
    expected, actual = (side[window] for side in sides)
    expected_keys, actual_keys = (side[window] for side in keys)
    shown = [
        AlignedPieces(expected[one], actual[other], expected_keys[one] != actual_keys[other])
        for one, other in aligned([expected_keys, actual_keys])
    ]
    cut = [AlignedPieces([Piece("…")], [Piece("…")])]
    return cut * bool(start) + shown + cut * (max(map(len, sides)) > window.stop)


def _pieces(value: tuple[int, ...] | str, texts: Sequence[str] | None) -> list[Piece]:
    if isinstance(value, str):
        return [Piece(word) for word in re.findall(r"\w+|.", value, re.DOTALL)]
    return [Piece(texts[at] if texts and at < len(texts) else "", token_id) for at, token_id in enumerate(value)]
