"""Lining up several tokenizations of one text."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher


def aligned(rows: Sequence[Sequence[Hashable]]) -> list[tuple[slice, ...]]:
    """Columns, each with a slice of every row: one token that all share, or what lies between two such."""
    if not rows:
        return []
    matches = [
        {
            block.a + offset: block.b + offset
            for block in SequenceMatcher(None, rows[0], row, autojunk=False).get_matching_blocks()
            for offset in range(block.size)
        }
        for row in rows
    ]
    shared = [
        tuple(match[at] for match in matches) for at in range(len(rows[0])) if all(at in match for match in matches)
    ]
    columns, starts = [], (0,) * len(rows)
    for anchor in [*shared, None]:
        ends = anchor or tuple(map(len, rows))
        if ends != starts:
            columns.append(tuple(map(slice, starts, ends)))
        if anchor:
            starts = tuple(at + 1 for at in anchor)
            columns.append(tuple(map(slice, anchor, starts)))
    return columns
