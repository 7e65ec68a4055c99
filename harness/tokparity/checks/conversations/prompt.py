"""A rendered conversation, with each thing that went in found again."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import Rendering
from tokparity.codes import Code
from tokparity.core.faults import FAIL
from tokparity.core.results import Status
from tokparity.facts.chat import rendering, template_for
from tokparity.facts.model import Model
from tokparity.inputs.chat_features import arguments_of, functions, text_of, without_reasoning

INSTRUCTIONS = ("system message", "developer message")
_KINDS = {"user": "question", "assistant": "answer", "tool": "result"}
ARGUMENT, NAME, REMARK = "argument of a call", "name of a call", "text beside a call"
LEAST_DISTINCT = 12
_IN_JSON = (ARGUMENT, "result", REMARK)


@dataclass(frozen=True)
class Part:
    kind: str
    text: str
    message: int

    @property
    def spellings(self) -> list[str]:
        """A template may rightly write a value as a string of JSON, or of Python."""
        return [
            self.text,
            *[escaped(self.text)] * (self.kind in _IN_JSON),
            *[repr(self.text)[1:-1]] * (self.kind == ARGUMENT),
        ]

    @property
    def is_distinct(self) -> bool:
        """A shorter text may be anywhere in a prompt by chance."""
        return len(self.text) >= LEAST_DISTINCT


@dataclass(frozen=True)
class Violation:
    """A rule that one conversation breaks. Its words tell it from others, with the forms that it needs."""

    code: Code
    words: dict[str, str] = field(default_factory=dict)
    at: int | None = field(default=None, compare=False)  # where in the prompt it shows
    worst: Status = field(default=FAIL, compare=False)
    shown: dict[str, object] = field(default_factory=dict, compare=False)  # words that only describe it


@dataclass(frozen=True)
class Prompt:
    model: Model
    chat: Chat
    rendering: Rendering
    is_users_own: bool = False

    @property
    def text(self) -> str:
        return self.rendering["text"]

    @cached_property
    def parts(self) -> list[Part]:
        return [part for at, message in enumerate(self.chat["messages"]) for part in _parts(message, at) if part.text]

    @cached_property
    def spans(self) -> dict[Part, tuple[int, int]]:
        """Each part is looked for after those of the message before it, and then anywhere."""
        spans, start, end, message = {}, 0, 0, 0
        for part in self.parts:
            if part.message != message:
                start, message = end, part.message
            starts = (start, 0) if part.is_distinct or part.kind in INSTRUCTIONS else (start,)
            places = ((self.text.find(text, since), len(text)) for since in starts for text in part.spellings)
            if found := next(((at, at + length) for at, length in places if at >= 0), None):
                spans[part] = found
                end = end if part.kind in INSTRUCTIONS else max(end, found[1])
        return spans

    @property
    def is_whole(self) -> bool:
        return bool(self.spans) and all(part in self.spans for part in self.parts)

    def span_of(self, message: int) -> tuple[int, int] | None:
        own = [span for part, span in self.spans.items() if part.message == message]
        return (min(start for start, _ in own), max(end for _, end in own)) if own else None

    def role(self, message: int) -> str:
        return str(self.chat["messages"][message]["role"])


def prompt_of(model: Model, chat: Chat) -> Prompt:
    return Prompt(model, chat, rendering(model, template_for(model, chat), chat))


def escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _parts(message: dict[str, Any], at: int) -> Iterator[Part]:
    role, calls = message["role"], functions(message)
    kind = REMARK if calls else _KINDS.get(role, f"{role} message")
    content = message.get("content")
    texts = [part.get("text", "") for part in content] if isinstance(content, list) else [text_of(message)]
    yield from (Part(kind, (without_reasoning(text) if role == "assistant" else text).strip(), at) for text in texts)
    for function in calls:
        yield from (Part(ARGUMENT, text.strip(), at) for text in _leaves(arguments_of(function)))
        yield Part(NAME, str(function.get("name") or ""), at)


def _leaves(value: Any) -> Iterator[str]:
    """True, false and null are left out: a template may rightly spell them as its model's language does."""
    if isinstance(value, dict):
        yield from (text for key, item in value.items() for text in (*_leaves(item), key))
    elif isinstance(value, list):
        yield from (text for item in value for text in _leaves(item))
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)
