"""Lining up several tokenizations of one text."""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher


def aligned(rows: Sequence[Sequence[Hashable]]) -> list[tuple[slice, ...]]:
    """Columns, each with a slice of every row: one token that all share, or what lies between two such."""
    if not rows:
        return []
    blocks = (SequenceMatcher(None, rows[0], row, autojunk=False).get_matching_blocks() for row in rows)
    matches = [{one + at: other + at for one, other, size in of_row for at in range(size)} for of_row in blocks]
    in_all = (at for at in range(len(rows[0])) if all(at in match for match in matches))
    shared = [tuple(match[at] for match in matches) for at in in_all]
    columns, starts = [], (0,) * len(rows)
    for anchor in [*shared, None]:
        ends = anchor or tuple(map(len, rows))
        if ends != starts:
            columns.append(tuple(map(slice, starts, ends)))
        if anchor:
            starts = tuple(at + 1 for at in anchor)
            columns.append(tuple(map(slice, anchor, starts)))
    return columns
