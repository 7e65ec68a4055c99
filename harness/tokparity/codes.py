"""Declaring a finding once, and raising it with a place and values.

A sentence is a Jinja template that reads like an f-string: `{name|filter}`, and `<% if %>` for the rare branch.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tokparity.core.results import Blame, Example, Finding, FindingPlace, Place, Status, Token
from tokparity.core.text import counted, quote

__all__ = ["FAIL", "NOTE", "SET", "WARN", "Code", "Example", "Finding", "Findings", "Place", "sentence", "some"]

FAIL, WARN, NOTE = Status.FAIL, Status.WARN, Status.NOTE
SET = "set {target.field} to {to|literal} in {target.file}"
DECLARED: list[Code] = []


@dataclass(frozen=True)
class Code:
    """A kind of finding, with its usual grade and blame. The name is never changed or given another meaning."""

    name: str
    status: Status
    blame: Blame
    meaning: str = ""  # for the manual, where the summary has values in it
    summary: str = ""
    cause: str = ""
    fix: str = SET
    values: str = ""  # the names of the words that, with the place, tell one such finding from another
    case: str = ""  # tells apart the ways in which one code is raised
    hurts: str = ""  # for `tokparity explain`: who notices, and what they see
    advice: str = ""  # and what to do, with no values in it

    @property
    def in_general(self) -> str:
        return self.meaning or sentence(self.summary, {"engine": "the engine", "source": "the model's own tokenizer"})

    def says(self, **changes: Any) -> Code:
        """The first call gives the sentences. A later one names a `case`, and changes what differs for it."""
        code = replace(self, **changes)
        if not self.summary:
            DECLARED.append(code)
        return code

    def at(self, place: Place | None = None, /, **words: Any) -> Finding:
        """The word `to` is the right value for the place, or for the word `target`, and becomes the edit."""
        words = {"place": place, "target": place, **words}
        # A finding that stands for many tokens is another one when there are more of them.
        values = {name: _plain(words[name]) for name in (*self.values.split(), *words.keys() & {"count"})}
        return Finding(
            code=self.name,
            status=self.status,
            blame=self.blame,
            summary=sentence(self.summary, words),
            cause=sentence(self.cause, words),
            fix=sentence(self.fix, words),
            place=FindingPlace(file=place.file, field=place.field, line=place.line) if place else FindingPlace(),
            values={"case": self.case, **values} if self.case else values,
            edits=(words["target"].set_to(words["to"]),) if "to" in words else (),
        )


class Findings:
    """What a check found, one finding for each cause, and how many inputs it tried."""

    inputs = 0

    def __init__(self) -> None:
        self._by_identity: dict[object, Finding] = {}

    @property
    def is_counted(self) -> bool:
        return "inputs" in vars(self)

    def add(self, finding: Finding) -> None:
        earlier = self._by_identity.setdefault(finding.identity, finding)
        if finding.status.rank > earlier.status.rank:
            self._by_identity[finding.identity] = finding

    def extend(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.add(finding)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._by_identity.values())


def some(items: Iterable[object], *, limit: int = 4) -> dict[str, Any]:
    """A list that may be long, as a value: its first few items and their number."""
    everything = list(items)
    return {"first": _plain(everything[:limit]), "count": len(everything)}


def sentence(template: str, words: Mapping[str, Any]) -> str:
    return _compiled(template)(words)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.model_dump() if isinstance(value, Token) else str(value) if isinstance(value, Place) else value


def _show(value: Any, show_item: Callable[[Any], str] = str, absent: str = "nothing") -> str:
    match _plain(value):
        case None | {"count": 0}:
            return absent
        case {"id": token_id, "text": text}:
            return f"{token_id} {'(not in the vocabulary)' if text is None else quote(text)}"
        case {"first": first, "count": count}:
            return _show(first, show_item) + (f" and {count - len(first):,} more" if count > len(first) else "")
        case [*items]:
            return ", ".join(_show(item, show_item) for item in items)
    return show_item(value)


@functools.cache
def _compiled(template: str) -> Callable[[Mapping[str, Any]], str]:
    from jinja2 import Environment, StrictUndefined

    environment = Environment("<%", "%>", "{", "}", "<#", "#>", undefined=StrictUndefined, finalize=_show)
    environment.filters.update(
        quoted=lambda value, absent="nothing": _show(value, quote, absent),
        json=lambda value: "absent" if value is None else json.dumps(value),
        literal=functools.partial(json.dumps, ensure_ascii=False),
        number="{:,}".format,
        counted=counted,
    )
    return environment.from_string(template).render
