"""Outlines of the conversations that templates are tested on: a Hypothesis strategy, and fixed examples."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast, get_args

from hypothesis import strategies as st

from tokparity.backends.protocol import Chat
from tokparity.inputs import chat_features as features
from tokparity.inputs.chat_features import ChatFeature
from tokparity.inputs.chats import Message

_TOWN = {"type": "string", "description": "Where."}
_DAYS = {"type": "array", "items": {"type": "integer"}, "description": "When."}
_SCOPE = {"type": "object", "properties": {"bank": _TOWN, "days": _DAYS}, "description": "What."}
_ESCAPABLE_TEXT = ' "Köln" <b> & 川\nend'
NUMBERED_TEXT = re.compile(r"[A-Z][a-z]+ \d+ here")  # the start of each text that ChatWriter writes
# These features do not follow from the steps of an outline.
_OPTIONAL_FEATURES = (
    features.PARTS, features.NULL_CONTENT, features.TEXT_ARGUMENTS, features.NESTED_ARGUMENTS, features.UNNAMED_RESULT,
    features.TEXT_BESIDE_CALL, features.ESCAPABLE, features.TOOLS, features.REASONING, features.INLINE_REASONING,
)  # fmt: skip

Step = Literal["question", "answer", "call", "parallel calls", "system", "developer", "picture"]
_INSTRUCTION_STEPS = ("system", "developer")
_ASSISTANT_STEPS = ("answer", "call", "parallel calls")


@dataclass(frozen=True)
class Outline:
    """A conversation with no words yet, which makes it cheap to draw and to shrink."""

    steps: Sequence[Step] = ("question",)
    features: frozenset[ChatFeature] = frozenset()
    ends_with_reply: bool = False  # results at the end are left out, so that a tool call can be the last message
    switches: Sequence[int] = ()  # positions in the list of the template's switches


def conversations() -> st.SearchStrategy[Outline]:
    return st.builds(
        Outline,
        steps=st.lists(st.sampled_from(get_args(Step)), min_size=1, max_size=9),
        features=st.frozensets(st.sampled_from(_OPTIONAL_FEATURES), max_size=4),
        ends_with_reply=st.booleans(),
        switches=st.lists(st.integers(0, 23), max_size=2),
    )


def outline_of(steps: str, *wanted: ChatFeature, ends_with_reply: bool = False) -> Outline:
    """Make an outline from steps that are separated by commas."""
    return Outline(cast(tuple[Step, ...], tuple(steps.split(", "))), frozenset(wanted), ends_with_reply)


ONE_QUESTION = outline_of("question")
TWO_QUESTIONS = outline_of("question, answer, question")
PLAIN = (ONE_QUESTION, TWO_QUESTIONS, outline_of("question, answer", ends_with_reply=True))
# The smallest conversation that has each feature.
SMALLEST: dict[ChatFeature, Outline] = {
    features.SYSTEM: outline_of("system, question"),
    features.LATER_SYSTEM: outline_of("question, answer, system, question"),
    features.DEVELOPER: outline_of("developer, question"),
    features.PARTS: outline_of("question", features.PARTS),
    features.PICTURES: outline_of("picture"),
    features.USER_AFTER_USER: outline_of("question, question"),
    features.ESCAPABLE: outline_of("question, answer, question", features.ESCAPABLE),
    features.REASONING: outline_of("question, answer", features.REASONING, ends_with_reply=True),
    features.INLINE_REASONING: outline_of("question, answer", features.INLINE_REASONING, ends_with_reply=True),
    features.TOOLS: outline_of("question", features.TOOLS),
    features.CALLS: outline_of("question, call"),
    features.PARALLEL: outline_of("question, parallel calls"),
    features.USER_AFTER_RESULT: outline_of("question, call, question"),
    features.NULL_CONTENT: outline_of("question, call", features.NULL_CONTENT),
    features.TEXT_ARGUMENTS: outline_of("question, call", features.TEXT_ARGUMENTS),
    features.NESTED_ARGUMENTS: outline_of("question, call", features.NESTED_ARGUMENTS),
    features.UNNAMED_RESULT: outline_of("question, call", features.UNNAMED_RESULT),
    features.TEXT_BESIDE_CALL: outline_of("question, call", features.TEXT_BESIDE_CALL),
}
# Every profile tries these, so that what is found in them does not depend on the seed.
MIXED = (
    outline_of("system, question, answer, question, answer", ends_with_reply=True),
    outline_of("system, question, answer, question", features.PARTS),
    outline_of("system, question, answer, question", features.ESCAPABLE),
    outline_of("system, question", features.TOOLS),
    outline_of("system, question, answer, system, question"),
    outline_of("question, answer, question", features.REASONING),
    outline_of("question, answer, question", features.INLINE_REASONING),
    outline_of("question, call", ends_with_reply=True),
    outline_of("question, call", features.ESCAPABLE, features.NESTED_ARGUMENTS),
    outline_of("question, call, answer", features.REASONING, ends_with_reply=True),
    outline_of("question, call, call, answer, question"),
    outline_of("question, call, answer, question, call", features.TEXT_BESIDE_CALL),
    outline_of("question, call, question", features.TEXT_BESIDE_CALL),
)
WITH_EACH_SWITCH = (
    TWO_QUESTIONS,
    outline_of("system, question, answer, question", features.REASONING),
    SMALLEST[features.CALLS],
)


class ChatWriter:
    """Fills one outline with words. Each text has a number of its own, by which it is found again in the prompt."""

    def __init__(self, outline: Outline, reasoning_keys: Sequence[str], reasoning_tags: tuple[str, str] | None) -> None:
        self._outline = outline
        self._wanted = outline.features
        self._reasoning_keys = reasoning_keys
        self._reasoning_tags = reasoning_tags
        self._numbers = itertools.count(1)

    def chat(self) -> Chat:
        messages = [message for step in _in_sensible_order(self._outline.steps) for message in self._messages(step)]
        while self._outline.ends_with_reply and messages[-1]["role"] == "tool":
            messages.pop()
        chat: Chat = {"messages": messages, "add_generation_prompt": messages[-1]["role"] != "assistant"}
        if features.TOOLS in self._wanted or features.all_functions(chat):
            chat["tools"] = [self._tool_definition()]
        if features.PARTS in self._wanted:
            features.STRING_CONTENT.remove(chat)
        if features.TEXT_ARGUMENTS in self._wanted:
            features.MAPPING_ARGUMENTS.remove(chat)
        return chat

    def _messages(self, step: Step) -> list[Message]:
        match step:
            case "system" | "developer":
                return [{"role": step, "content": self._text("Rule")}]
            case "question":
                return [{"role": "user", "content": self._text("Question")}]
            case "picture":
                parts = [{"type": "image"}, {"type": "text", "text": self._text("Question")}]
                return [{"role": "user", "content": parts}]
            case "answer":
                return [self._reply(self._text("Answer"))]
            case "call":
                return self._calls_and_results(1)
            case "parallel calls":
                return self._calls_and_results(2)

    def _text(self, label: str) -> str:
        ending = _ESCAPABLE_TEXT if features.ESCAPABLE in self._wanted else ""
        return f"{label} {next(self._numbers)} here{ending}."

    def _reply(self, content: str | None, **fields: Any) -> Message:
        if features.INLINE_REASONING in self._wanted and self._reasoning_tags and content:
            opening, closing = self._reasoning_tags
            content = opening + self._text("Thought") + closing + content
        elif features.REASONING in self._wanted:
            fields |= dict.fromkeys(self._reasoning_keys, self._text("Thought"))
        return {"role": "assistant", "content": content, **fields}

    def _calls_and_results(self, count: int) -> list[Message]:
        content = None if features.NULL_CONTENT in self._wanted else ""
        if features.TEXT_BESIDE_CALL in self._wanted:
            content = self._text("Remark")
        calls = [self._call() for _ in range(count)]
        messages = [self._reply(content, tool_calls=calls)]
        name = {} if features.UNNAMED_RESULT in self._wanted else {"name": "gauge"}
        for call in calls:
            messages.append({"role": "tool", "tool_call_id": call["id"], **name, "content": self._text("Result")})
        return messages

    def _call(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {"town": self._text("Town")}
        if features.NESTED_ARGUMENTS in self._wanted:
            arguments["scope"] = {"bank": self._text("Bank"), "days": [7301, 7302]}
        function = {"name": "gauge", "arguments": arguments}
        return {"id": f"call{next(self._numbers):05}", "type": "function", "function": function}

    def _tool_definition(self) -> dict[str, Any]:
        properties: dict[str, Any] = {"town": _TOWN}
        if features.NESTED_ARGUMENTS in self._wanted:
            properties["scope"] = _SCOPE
        parameters = {"type": "object", "properties": properties, "required": ["town"]}
        function = {"name": "gauge", "description": "Reads a river.", "parameters": parameters}
        return {"type": "function", "function": function}


def _in_sensible_order(steps: Sequence[Step]) -> Iterator[Step]:
    """Drop and add steps so that the assistant speaks after a question or a result, and instructions precede one."""
    previous: Step = "answer"  # whatever may follow an answer may also begin a chat
    for index, step in enumerate(steps):
        if step in _INSTRUCTION_STEPS and previous != "answer":
            continue
        if step == "developer" and index > 0:
            continue
        if step in _ASSISTANT_STEPS and previous in ("answer", *_INSTRUCTION_STEPS):
            yield "question"
        yield step
        previous = step
    if previous in _INSTRUCTION_STEPS:
        yield "question"
