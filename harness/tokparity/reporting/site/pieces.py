"""The two sides of an example, cut into columns that line up."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tokparity.core.results import Example
from tokparity.core.text import visible
from tokparity.reporting.alignment import aligned

_CONTEXT = 6  # pieces shown before the first that differs
_MOST_PIECES = 40
_LONGEST_PIECE = 60
_SIGNS = {" ": "␣", "\n": "↵", "\t": "⇥"}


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
