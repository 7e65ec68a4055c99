"""Shrinking an input by deleting ever smaller parts, with all the candidates of a round in one batch."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
_BUDGET = 300_000  # units tried in all, which only a long run that must stay long uses up
_BATCH = 24


def shrink(units: Sequence[T], still_failing: Callable[[list[tuple[T, ...]]], list[tuple[T, ...]]]) -> tuple[T, ...]:
    """`still_failing` returns those of its candidates that show the fault."""
    best, size, spent = tuple(units), max(1, len(units) // 2), 0
    while size and len(best) > 1 and spent < _BUDGET:
        candidates = list(dict.fromkeys(best[:start] + best[start + size :] for start in range(0, len(best), size)))
        smaller = None
        for first in range(0, len(candidates), _BATCH):
            batch = candidates[first : first + _BATCH]
            spent += len(batch) * len(best)
            if (smaller := next(iter(still_failing(batch)), None)) is not None or spent >= _BUDGET:
                break
        if smaller is None:
            size //= 2
        else:
            best, size = smaller, max(1, min(size, len(smaller) // 2))
    return best
