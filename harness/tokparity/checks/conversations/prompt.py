"""A rendered conversation, with each text that went into it found again, and the base of the faults found in one."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import Rendering
from tokparity.core.faults import Fault
from tokparity.facts.chat import BrokenTemplateError, rendering, template_for
from tokparity.facts.model import Model
from tokparity.inputs.chat_features import (
    ChatFeature,
    arguments_of,
    describe_chat,
    functions,
    senders_of,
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
T = TypeVar("T")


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

    def whom_it_affects(self) -> str:
        return senders_of(self.features)

    def own_values(self) -> dict[str, object]:
        """Return what tells this fault from others with its code, apart from the chat's features."""
        return {}

    def values(self) -> dict[str, object]:
        return {**self.own_values(), "forms": [feature.key for feature in self.features]}


def kind_in_words(kind: str) -> str:
    """Name a kind of part in a sentence."""
    return _KIND_IN_WORDS.get(kind, kind)


class ChatPart(NamedTuple):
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


class PromptBatch:
    """Prompts for which a worker is called once, since a call costs more than rendering a chat."""

    def __init__(self) -> None:
        self.prompts: list[RenderedChat] = []
        self._results: dict[object, dict[int, object]] = {}  # by the function, and then by the id of the prompt

    def result_for(self, prompt: "RenderedChat", compute: Callable[[list["RenderedChat"]], list[T]]) -> T:
        if compute not in self._results:
            self._results[compute] = {}
            # If one of the prompts makes a worker fail, each is computed alone, so that only that one raises.
            with suppress(BrokenTemplateError, EngineError):
                self._results[compute] = dict(zip(map(id, self.prompts), compute(self.prompts), strict=True))
        results = self._results[compute]
        return cast(T, results[id(prompt)]) if results else compute([prompt])[0]


@dataclass(frozen=True)
class RenderedChat:
    """A chat and its prompt."""

    model: Model
    chat: Chat
    rendering: Rendering
    is_users_own: bool = False  # the chat comes from --chats
    batch: PromptBatch | None = None
    with_nulls: Chat | None = None  # the chat as --chats stores it, if that has null-filled keys

    def in_bulk(self, compute: Callable[[list["RenderedChat"]], list[T]]) -> T:
        """Return this prompt's result from a function that gives one for each prompt, and is called once a batch."""
        return self.batch.result_for(self, compute) if self.batch else compute([self])[0]

    @property
    def text(self) -> str:
        return self.rendering.text

    @property
    def messages(self) -> list[Message]:
        return self.chat["messages"]

    @cached_property
    def template(self) -> Template:
        return template_for(self.model, self.chat)

    @cached_property
    def as_json(self) -> str:
        return json.dumps(self.chat, ensure_ascii=False)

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

    @cached_property
    def missing_parts(self) -> list[ChatPart]:
        return [part for part in self.parts if part not in self.spans]

    @property
    def is_whole(self) -> bool:
        return bool(self.spans) and not self.missing_parts

    def span_of(self, message: int) -> Span | None:
        """Return the span from the first to the last part of the message with this index."""
        return self.message_spans.get(message)

    @cached_property
    def message_spans(self) -> dict[int, Span]:
        """The span of each message that has a part in the prompt, by its index."""
        spans: dict[int, Span] = {}
        for part, (start, end) in self.spans.items():
            first, last = spans.get(part.message, (start, end))
            spans[part.message] = min(first, start), max(last, end)
        return spans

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
