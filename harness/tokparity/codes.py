# mypy: ignore-errors
"""Declaring a finding once, and raising it with a place and values.

A sentence is a Jinja template that reads like an f-string: `{name|filter}`, and `<% if %>` for the rare branch.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from tokparity.core.faults import NO_PLACE, Fault, Fix, Sample
from tokparity.core.results import Blame, Place, Proof, Status, Token
from tokparity.core.text import counted, quote

SET = "set {target.field} to {to|literal} in {target.file}"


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
            words = {"__doc__": code.in_general, "hurts": code.hurts, "advice": code.advice, "__annotations__": {}}
            type(code.name, (Fault,), words, code=code.name, grade=code.status, blame=code.blame)
        return code

    def at(self, place: Place | None = None, /, **words: Any) -> Fault:
        """The word `to` is the right value for the place, or for the word `target`, and becomes the edit."""
        words = {"place": place, "target": place, **words}
        # A finding that stands for many tokens is another one when there are more of them.
        values = {name: _plain(words[name]) for name in (*self.values.split(), *words.keys() & {"count"})}
        return _Worded(
            own_code=self.name,
            grade=self.status,
            own_blame=self.blame,
            own_summary=sentence(self.summary, words),
            own_cause=sentence(self.cause, words),
            own_values={"case": self.case, **values} if self.case else values,
            place=place or NO_PLACE,
            revised_fix=Fix(sentence(self.fix, words), (words["target"].set_to(words["to"]),) if "to" in words else ()),
        )


class _Worded(Fault):
    own_code: str
    own_blame: Blame
    own_summary: str
    own_cause: str
    own_values: dict[str, Any]
    code = property(lambda self: self.own_code)
    blame = property(lambda self: self.own_blame)

    def summary(self) -> str:
        return self.own_summary

    def cause(self) -> str:
        return self.own_cause

    def values(self) -> dict[str, object]:
        return self.own_values


def but(fault: Fault, changes: dict[str, Any]) -> Fault:
    if "status" in changes:
        changes["grade"] = changes.pop("status")
    for old, new in (("fix", "text"), ("edits", "edits")):
        if old in changes:
            fault = fault.with_fix(replace(fault.fix, **{new: changes.pop(old)}))
    if "proved" in changes:
        fault = fault.with_proof(Proof.CURED if changes.pop("proved") else None)
    if worded := {
        f"own_{name}": changes.pop(name) for name in ("code", "blame", "summary", "cause", "values") if name in changes
    }:
        same = {field.name: getattr(fault, field.name) for field in fields(Fault)} | {"revised_fix": fault.fix}
        own = {
            "own_code": fault.code,
            "own_blame": fault.blame,
            "own_summary": fault.summary(),
            "own_cause": fault.cause(),
            "own_values": fault.values(),
        }
        fault = _Worded(**same, **own | worded)
    return replace(fault, **changes)


def with_cause_of(fault: Fault, other: Fault) -> Fault:
    return fault.but(code=other.code, cause=other.cause(), place=other.place, values=other.values())


def sentence(template: str, words: Mapping[str, Any]) -> str:
    return _compiled(template)(words)


def _plain(value: Any) -> Any:
    if isinstance(value, Sample):
        return {"first": _plain(value.first), "count": value.count}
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
