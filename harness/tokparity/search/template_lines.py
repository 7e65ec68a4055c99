"""Finding the line of a template on which an engine fails, when its message names none."""

import bisect
import re
from collections.abc import Callable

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
