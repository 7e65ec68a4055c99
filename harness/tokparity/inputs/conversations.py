"""Conversations as people hold them: a Hypothesis strategy, and the smallest one for each form."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hypothesis import strategies as st

from tokparity.backends.protocol import Chat
from tokparity.inputs import chat_features
from tokparity.inputs.chat_features import ChatFeature
from tokparity.inputs.chats import Message

_TOWN = {"type": "string", "description": "Where."}
_DAYS = {"type": "array", "items": {"type": "integer"}, "description": "When."}
_SCOPE = {"type": "object", "properties": {"bank": _TOWN, "days": _DAYS}, "description": "What."}
_SPECIAL = ' "Köln" <b> & 川\nend'
_FLAGS = (
    chat_features.PARTS, chat_features.NULL, chat_features.TEXT_ARGUMENTS, chat_features.NESTED, chat_features.UNNAMED, chat_features.SPOKEN_CALL, chat_features.SPECIAL,
    chat_features.TOOLS,
)  # fmt: skip

Step = Literal["question", "answer", "call", "parallel calls", "system", "developer", "picture"]


@dataclass(frozen=True)
class Outline:
    """A conversation with no words yet, which makes it cheap to draw and to shrink."""

    steps: Sequence[Step] = ("question",)
    flags: frozenset[ChatFeature] = frozenset()
    ends_with_reply: bool = False
    switches: Sequence[int] = ()  # by position among the template's own


def conversations() -> st.SearchStrategy[Outline]:
    steps: list[Step] = ["question", "answer", "call", "parallel calls", "system", "developer", "picture"]
    return st.builds(
        Outline,
        steps=st.lists(st.sampled_from(steps), min_size=1, max_size=9),
        flags=st.frozensets(
            st.sampled_from([*_FLAGS, chat_features.REASONING, chat_features.INLINE_REASONING]), max_size=4
        ),
        ends_with_reply=st.booleans(),
        switches=st.lists(st.integers(0, 23), max_size=2),
    )


def _outline(steps: str, *flags: ChatFeature, ends_with_reply: bool = False) -> Outline:
    return Outline(tuple(steps.split(", ")), frozenset(flags), ends_with_reply)  # type: ignore[arg-type]


SMALLEST: dict[ChatFeature, Outline] = {
    chat_features.SYSTEM: _outline("system, question"),
    chat_features.LATER_SYSTEM: _outline("question, answer, system, question"),
    chat_features.DEVELOPER: _outline("developer, question"),
    chat_features.PARTS: _outline("question", chat_features.PARTS),
    chat_features.PICTURES: _outline("picture"),
    chat_features.REPEATED_ROLE: _outline("question, question"),
    chat_features.SPECIAL: _outline("question, answer, question", chat_features.SPECIAL),
    chat_features.REASONING: _outline("question, answer", chat_features.REASONING, ends_with_reply=True),
    chat_features.INLINE_REASONING: _outline("question, answer", chat_features.INLINE_REASONING, ends_with_reply=True),
    chat_features.TOOLS: _outline("question", chat_features.TOOLS),
    chat_features.CALLS: _outline("question, call"),
    chat_features.PARALLEL: _outline("question, parallel calls"),
    chat_features.INTERRUPTED: _outline("question, call, question"),
    **{
        form: _outline("question, call", form)
        for form in (
            chat_features.NULL,
            chat_features.TEXT_ARGUMENTS,
            chat_features.NESTED,
            chat_features.UNNAMED,
            chat_features.SPOKEN_CALL,
        )
    },
}
PLAIN = (
    _outline("question"),
    _outline("question, answer, question"),
    _outline("question, answer", ends_with_reply=True),
)
# Every profile tries these, so that what is found in them does not depend on the seed.
MIXED = (
    _outline("system, question, answer, question, answer", ends_with_reply=True),
    _outline("system, question, answer, question", chat_features.PARTS),
    _outline("system, question, answer, question", chat_features.SPECIAL),
    _outline("system, question", chat_features.TOOLS),
    _outline("system, question, answer, system, question"),
    _outline("question, answer, question", chat_features.REASONING),
    _outline("question, answer, question", chat_features.INLINE_REASONING),
    _outline("question, call", ends_with_reply=True),
    _outline("question, call", chat_features.SPECIAL, chat_features.NESTED),
    _outline("question, call, answer", chat_features.REASONING, ends_with_reply=True),
    _outline("question, call, call, answer, question"),
    _outline("question, call, answer, question, call", chat_features.SPOKEN_CALL),
    _outline("question, call, question", chat_features.SPOKEN_CALL),
)
WITH_EACH_SWITCH = (
    PLAIN[1],
    _outline("system, question, answer, question", chat_features.REASONING),
    SMALLEST[chat_features.CALLS],
)


def written(outline: Outline, reasoning_keys: Sequence[str], reasoning_tags: tuple[str, str] | None) -> Chat:
    """Each text has a number of its own, by which it is found again in the prompt."""
    numbers, flags = itertools.count(1), outline.flags

    def say(what: str) -> str:
        return f"{what} {next(numbers)} here{_SPECIAL * (chat_features.SPECIAL in flags)}."

    def reply(content: str | None, **more: Any) -> Message:
        if chat_features.INLINE_REASONING in flags and reasoning_tags and content:
            content = say("Thought").join(reasoning_tags) + content
        elif chat_features.REASONING in flags:
            more |= dict.fromkeys(reasoning_keys, say("Thought"))
        return {"role": "assistant", "content": content, **more}

    def tool_round(count: int) -> Iterator[Message]:
        text = say("Remark") if chat_features.SPOKEN_CALL in flags else None if chat_features.NULL in flags else ""
        nested = (chat_features.NESTED in flags) * ["scope"]
        arguments = (
            {"town": say("Town"), **{key: {"bank": say("Bank"), "days": [7301, 7302]} for key in nested}}
            for _ in range(count)
        )
        calls = [
            {"id": f"call{next(numbers):05}", "type": "function", "function": {"name": "gauge", "arguments": one}}
            for one in arguments
        ]
        yield reply(text, tool_calls=calls)
        for call in calls:
            name = {} if chat_features.UNNAMED in flags else {"name": "gauge"}
            yield {"role": "tool", "tool_call_id": call["id"], **name, "content": say("Result")}

    messages: list[Message] = []
    for step in _sensible(outline.steps):
        if step in ("system", "developer"):
            messages.append({"role": step, "content": say("Rule")})
        elif step in ("question", "picture"):
            text = say("Question")
            parts = [{"type": "image"}, {"type": "text", "text": text}]
            messages.append({"role": "user", "content": parts if step == "picture" else text})
        else:
            messages += [reply(say("Answer"))] if step == "answer" else tool_round(1 + (step == "parallel calls"))
    while outline.ends_with_reply and messages[-1]["role"] == "tool":
        messages.pop()
    chat: Chat = {"messages": messages, "add_generation_prompt": messages[-1]["role"] != "assistant"}
    if chat_features.TOOLS in flags or any(map(chat_features.functions, messages)):
        properties = {"town": _TOWN} | ({"scope": _SCOPE} if chat_features.NESTED in flags else {})
        parameters = {"type": "object", "properties": properties, "required": ["town"]}
        function = {"name": "gauge", "description": "Reads a river.", "parameters": parameters}
        chat["tools"] = [{"type": "function", "function": function}]
    for form, usual in (
        (chat_features.PARTS, chat_features.STRING),
        (chat_features.TEXT_ARGUMENTS, chat_features.MAPPING),
    ):
        if form in flags:
            usual.remove(chat)
    return chat


def _sensible(steps: Sequence[Step]) -> Iterator[Step]:
    """The assistant speaks after a question or a result, and an instruction comes before a question."""
    last: Step = "answer"
    for at, step in enumerate(steps):
        is_instruction = step in ("system", "developer")
        if is_instruction and (last != "answer" or (step == "developer" and at)):
            continue
        if last in ("answer", "system", "developer") and not is_instruction and step not in ("question", "picture"):
            yield "question"
        yield (last := step)
    if last in ("system", "developer"):
        yield "question"
