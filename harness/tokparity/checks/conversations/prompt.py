"""A rendered conversation, with each text that went into it found again, and the base of the faults found in one."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import Rendering
from tokparity.core.faults import Fault
from tokparity.facts.chat import rendering, template_for
from tokparity.facts.model import Model
from tokparity.inputs.chat_features import (
    ChatFeature,
    arguments_of,
    describe_chat,
    functions,
    text_of,
    without_reasoning,
)
from tokparity.inputs.chats import Message
from tokparity.release.terms import Template

# The kinds of part. Findings store these strings, so they cannot change.
QUESTION, ANSWER, RESULT = "question", "answer", "result"
ARGUMENT, CALL_NAME, TEXT_BESIDE_CALL = "argument of a call", "name of a call", "text beside a call"
SYSTEM_MESSAGE = "system message"
INSTRUCTIONS = (SYSTEM_MESSAGE, "developer message")
_KIND_OF_ROLE = {"user": QUESTION, "assistant": ANSWER, "tool": RESULT}
_KIND_IN_WORDS = {
    QUESTION: "user's message",
    ANSWER: "assistant's reply",
    RESULT: "tool's result",
    ARGUMENT: "argument of a tool call",
    CALL_NAME: "name of a tool call",
    TEXT_BESIDE_CALL: "text beside a tool call",
}
DISTINCT_LENGTH = 12  # a shorter text may be anywhere in a prompt by chance

Span = tuple[int, int]


class ConversationFault(Fault):
    """A fault that the template shows on some conversation.

    A rule gives only `offset`, the fields of its own class, and a grade, which is the worst that the fault can get.
    ChatTemplate then shrinks the conversation and fills in the rest.
    """

    offset: int | None = None  # where in the prompt the fault shows; None for something that is missing
    line: int | None = None  # of the template
    features: tuple[ChatFeature, ...] = ()  # what a chat needs in order to show the fault

    @property
    def where(self) -> str:
        return f"{self.place}, line {self.line}," if self.line else str(self.place)

    @property
    def kind_of_chat(self) -> str:
        return describe_chat(self.features)

    def own_values(self) -> dict[str, object]:
        """Return what tells this fault from others with its code, apart from the chat's features."""
        return {}

    def values(self) -> dict[str, object]:
        return {**self.own_values(), "forms": [feature.key for feature in self.features]}


def kind_in_words(kind: str) -> str:
    """Name a kind of part in a sentence."""
    return _KIND_IN_WORDS.get(kind, kind)


@dataclass(frozen=True)
class ChatPart:
    """One text of a chat that must be in its prompt, such as a message's content or an argument of a call."""

    kind: str
    text: str
    message: int  # the index of its message

    @property
    def spellings(self) -> list[str]:
        """The ways in which a template may rightly write the text: as it is, or inside a JSON or Python string."""
        spellings = [self.text]
        if self.kind in (ARGUMENT, RESULT, TEXT_BESIDE_CALL):
            spellings.append(json_escaped(self.text))
        if self.kind == ARGUMENT:
            spellings.append(repr(self.text)[1:-1])
        return spellings

    @property
    def is_distinct(self) -> bool:
        return len(self.text) >= DISTINCT_LENGTH


@dataclass(frozen=True)
class RenderedChat:
    """A chat and its prompt."""

    model: Model
    chat: Chat
    rendering: Rendering
    is_users_own: bool = False  # the chat comes from --chats

    @property
    def text(self) -> str:
        return self.rendering.text

    @property
    def messages(self) -> list[Message]:
        return self.chat["messages"]

    @property
    def template(self) -> Template:
        return template_for(self.model, self.chat)

    @cached_property
    def parts(self) -> list[ChatPart]:
        return [part for index, message in enumerate(self.messages) for part in _parts(message, index) if part.text]

    @cached_property
    def spans(self) -> dict[ChatPart, Span]:
        """Where each part is in the prompt. A part that is not there has no entry."""
        spans = {}
        message = 0
        end_of_earlier_messages = furthest_end = 0
        for part in self.parts:
            if part.message != message:
                message = part.message
                end_of_earlier_messages = furthest_end
            span = self._find(part, end_of_earlier_messages)
            if not span and (part.is_distinct or part.kind in INSTRUCTIONS):
                span = self._find(part, 0)
            if span:
                spans[part] = span
                if part.kind not in INSTRUCTIONS:  # templates move those about
                    furthest_end = max(furthest_end, span[1])
        return spans

    def _find(self, part: ChatPart, since: int) -> Span | None:
        for spelling in part.spellings:
            start = self.text.find(spelling, since)
            if start >= 0:
                return start, start + len(spelling)
        return None

    @property
    def missing_parts(self) -> list[ChatPart]:
        return [part for part in self.parts if part not in self.spans]

    @property
    def is_whole(self) -> bool:
        return bool(self.spans) and not self.missing_parts

    def span_of(self, message: int) -> Span | None:
        """Return the span from the first to the last part of the message with this index."""
        spans = [span for part, span in self.spans.items() if part.message == message]
        return (min(start for start, _ in spans), max(end for _, end in spans)) if spans else None

    def role(self, message: int) -> str:
        return str(self.messages[message]["role"])


def prompt_of(model: Model, chat: Chat) -> RenderedChat:
    return RenderedChat(model, chat, rendering(model, template_for(model, chat), chat))


def json_escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _parts(message: Message, index: int) -> Iterator[ChatPart]:
    role, content = message["role"], message.get("content")
    kind = TEXT_BESIDE_CALL if functions(message) else _KIND_OF_ROLE.get(role, f"{role} message")
    texts = [part.get("text", "") for part in content] if isinstance(content, list) else [text_of(message)]
    if role == "assistant":
        texts = [without_reasoning(text) for text in texts]
    for text in texts:
        yield ChatPart(kind, text.strip(), index)
    for function in functions(message):
        for text in _keys_and_values(arguments_of(function)):
            yield ChatPart(ARGUMENT, text.strip(), index)
        yield ChatPart(CALL_NAME, str(function.get("name") or ""), index)


def _keys_and_values(value: Any) -> Iterator[str]:
    """True, false and null are left out, since a template may rightly spell them as its model's language does."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _keys_and_values(member)
            yield key
    elif isinstance(value, list):
        for member in value:
            yield from _keys_and_values(member)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)
