"""Narrowing a failure down: to the smallest input that shows it, or to one line of a chat template."""

import bisect
import re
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


_TAG = re.compile(r"\{#.*?#\}|\{\{.*?\}\}|\{%[-+]?\s*(\w+).*?%\}", re.DOTALL)
_BLOCKS = ("if", "for", "macro", "call", "filter", "with", "generation")


def first_failing_line(source: str, fails: Callable[[str], bool]) -> int | None:
    """That of the tag with which a start of the template, with its blocks closed, first fails."""
    tags = list(_TAG.finditer(source))

    def fails_at(last: int) -> bool:
        ends = (f"{{% end{name} %}}" for name in _open_blocks(tags[: last + 1]))
        return fails(source[: tags[last].end()] + "".join(ends))

    first = bisect.bisect_left(range(len(tags)), True, key=fails_at)
    return source.count("\n", 0, tags[first].start()) + 1 if first < len(tags) else None


def text_of_line(source: str, line: int | None) -> str:
    return "".join(source.split("\n")[line - 1 : line]).strip() if line else ""


def _open_blocks(tags: list[re.Match[str]]) -> list[str]:
    """The innermost first."""
    names: list[str] = []
    for tag in tags:
        if (name := tag[1] or "") in _BLOCKS or (name == "set" and "=" not in tag[0]):
            names.insert(0, name)
        elif name.startswith("end"):
            names = names[1:]
    return names
