"""Narrowing a failure down: to the smallest input that shows it, or to one line of a chat template."""

import bisect
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
_BUDGET = 300_000  # units tried in all; only a long input that cannot be shortened uses it up
_BATCH = 24
_TAG = re.compile(r"\{#.*?#\}|\{\{.*?\}\}|\{%[-+]?\s*(\w+).*?%\}", re.DOTALL)
_BLOCKS = ("if", "for", "macro", "call", "filter", "with", "generation")


def shrink(units: Sequence[T], still_failing: Callable[[list[tuple[T, ...]]], list[tuple[T, ...]]]) -> tuple[T, ...]:
    """Delete ever smaller parts of an input, such as characters or ids, for as long as it still fails.

    `still_failing` is given a batch of candidates, and returns those that show the fault.
    """
    best = tuple(units)
    part_size = max(1, len(best) // 2)
    spent = 0
    while part_size and len(best) > 1 and spent < _BUDGET:
        starts = range(0, len(best), part_size)
        candidates = list(dict.fromkeys(best[:start] + best[start + part_size :] for start in starts))
        failing: list[tuple[T, ...]] = []
        for first in range(0, len(candidates), _BATCH):
            batch = candidates[first : first + _BATCH]
            spent += len(batch) * len(best)
            failing = still_failing(batch)
            if failing or spent >= _BUDGET:
                break
        if failing:
            best = failing[0]
            part_size = max(1, min(part_size, len(best) // 2))
        else:
            part_size //= 2
    return best


def first_failing_line(source: str, fails: Callable[[str], bool]) -> int | None:
    """Find the line of a Jinja template on which an engine fails, for engines whose messages name none.

    The template is cut off after a tag and its open blocks are closed. The first tag at which that fails is to blame.
    """
    tags = list(_TAG.finditer(source))

    def fails_at(last: int) -> bool:
        end_tags = "".join(f"{{% end{name} %}}" for name in _open_blocks(tags[: last + 1]))
        return fails(source[: tags[last].end()] + end_tags)

    first = bisect.bisect_left(range(len(tags)), True, key=fails_at)
    if first == len(tags):
        return None
    return source.count("\n", 0, tags[first].start()) + 1


def text_of_line(source: str, line: int | None) -> str:
    """Return a line without its indentation, counting from 1. The result is empty if there is no such line."""
    return "".join(source.split("\n")[line - 1 : line]).strip() if line else ""


def _open_blocks(tags: list[re.Match[str]]) -> list[str]:
    """Name the blocks that these tags leave open, the innermost first."""
    names: list[str] = []
    for tag in tags:
        name = tag[1] or ""
        if name in _BLOCKS or (name == "set" and "=" not in tag[0]):
            names.insert(0, name)
        elif name.startswith("end"):
            names = names[1:]
    return names
