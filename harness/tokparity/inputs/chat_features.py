"""The forms that a conversation can take beyond questions and answers, each with a way to do without it."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from tokparity.backends.protocol import Chat
from tokparity.core.faults import FAIL, NOTE, WARN
from tokparity.core.results import Status
from tokparity.inputs.chats import TOOLS as DEFINITIONS
from tokparity.inputs.chats import Message

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning", "thought")
OWN_KEYS = ("messages", "tools", "add_generation_prompt")
_SPECIAL = re.compile(r"[^\x20-\x7e]|[<>&\"'\\]")
_INLINE = re.compile(
    r"(?s)\A\s*[<\[][^<>\[\]]*(?i:think|thought)[^<>\[\]]*[>\]].*[<\[][^<>\[\]]*(?i:think|thought)[^<>\[\]]*[>\]]\s*"
)


@dataclass(frozen=True)
class ChatFeature:
    key: str  # in the identity of findings
    name: str
    grade: Status  # of a fault that needs this form, by who sends it
    remove: Callable[[Chat], None] = field(compare=False, repr=False)
    word: str = ""  # a template that has this name or key claims the form

    def without(self, chat: Chat) -> Chat:
        self.remove(changed := json.loads(json.dumps(chat)))  # several times as fast as deepcopy
        return cast(Chat, changed) if changed["messages"] else chat


def without(unwanted: Iterable[ChatFeature], chat: Chat) -> Chat:
    return functools.reduce(lambda rest, form: form.without(rest), unwanted, chat)


def functions(message: Message) -> list[dict[str, Any]]:
    return [call.get("function", call) for call in message.get("tool_calls") or ()]


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else str(content)


def without_reasoning(text: str) -> str:
    return _INLINE.sub("", text)


def arguments_of(function: dict[str, Any]) -> Any:
    arguments = function.get("arguments")
    with suppress(ValueError, TypeError):
        return json.loads(arguments)  # type: ignore[arg-type]
    return arguments


def switch(name: str, value: object) -> ChatFeature:
    grade = FAIL if re.search("think|reason", name) else WARN
    return ChatFeature(key := f"{name}={json.dumps(value)}", key, grade, lambda chat: _drop_keys(chat, name), name)


def features_in(chat: Chat) -> list[ChatFeature]:
    own = [switch(name, value) for name, value in chat.items() if name not in OWN_KEYS]
    return [form for form in FEATURES if form.without(chat) != chat] + own


def _in_parts(chat: Chat) -> None:
    for message in chat["messages"]:
        if isinstance(content := message.get("content"), str):
            message["content"] = [{"type": "text", "text": content}]


def _with_text_arguments(chat: Chat) -> None:
    for function in _all_functions(chat):
        if not isinstance(function.get("arguments"), str):
            function["arguments"] = json.dumps(function.get("arguments"), ensure_ascii=False)


def _drop_keys(record: Any, *keys: str) -> None:
    for key in keys:
        record.pop(key, None)


def _all_functions(chat: Chat) -> Iterator[dict[str, Any]]:
    return (function for message in chat["messages"] for function in functions(message))


def _each(change: Callable[[Message], object]) -> Callable[[Chat], None]:
    def remove(chat: Chat) -> None:
        for message in chat["messages"]:
            change(message)

    return remove


def _dropping(unwanted: Callable[[Message, list[Message]], object]) -> Callable[[Chat], None]:
    """The test is given each message, and those before it."""

    def remove(chat: Chat) -> None:
        messages = chat["messages"]
        chat["messages"] = [message for at, message in enumerate(messages) if not unwanted(message, messages[:at])]

    return remove


def _follows(role: str, earlier_role: str) -> Callable[[Chat], None]:
    """Puts an answer between the two."""

    def remove(chat: Chat) -> None:
        messages = chat["messages"]
        for at in range(len(messages) - 1, 0, -1):
            earlier = next((one["role"] for one in messages[at - 1 :: -1] if one["role"] != "system"), None)
            if (earlier, messages[at]["role"]) == (earlier_role, role):
                messages.insert(at, {"role": "assistant", "content": f"Put in at {at}."})

    return remove


def _no_calls(chat: Chat) -> None:
    count = len(chat["messages"])
    _dropping(lambda message, _: message["role"] == "tool" or functions(message))(chat)
    if len(chat["messages"]) < count:
        _follows("user", "user")(chat)
        chat["add_generation_prompt"] = chat["messages"][-1:] != [] and chat["messages"][-1]["role"] != "assistant"


def _no_tools(chat: Chat) -> None:
    _no_calls(chat)
    _drop_keys(chat, "tools")


def _go_on(chat: Chat) -> None:
    if (last := chat["messages"][-1])["role"] == "assistant":
        results = [
            {
                "role": "tool",
                "tool_call_id": call.get("id"),
                "name": function.get("name"),
                "content": f"Put in for {at}.",
            }
            for at, (call, function) in enumerate(zip(last.get("tool_calls") or (), functions(last), strict=True))
        ]
        chat["messages"] += results or [{"role": "user", "content": "Put in at the end."}]
        chat["add_generation_prompt"] = True


def _with_tools(chat: Chat) -> None:
    chat.setdefault("tools", DEFINITIONS)


def _one_call(chat: Chat) -> None:
    _dropping(lambda message, before: message["role"] == "tool" and before and before[-1]["role"] == "tool")(chat)
    for message in filter(functions, chat["messages"]):
        del message["tool_calls"][1:]


def _no_pictures(message: Message) -> None:
    if isinstance(content := message.get("content"), list) and any(part.get("type") != "text" for part in content):
        message["content"] = text_of(message)


def _no_parts(message: Message) -> None:
    if isinstance(content := message.get("content"), list) and all(part.get("type") == "text" for part in content):
        message["content"] = text_of(message)


def _changing_arguments(change: Callable[[Any], Any]) -> Callable[[Chat], None]:
    def remove(chat: Chat) -> None:
        for function in _all_functions(chat):
            if isinstance(old := arguments_of(function), dict) and (new := change(old)) != old:
                is_text = isinstance(function["arguments"], str)
                function["arguments"] = json.dumps(new, ensure_ascii=False) if is_text else new

    return remove


def _as_mapping(chat: Chat) -> None:
    for function in _all_functions(chat):
        function.update({"arguments": arguments_of(function)} if "arguments" in function else {})


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return (
        list(map(_plain, value))
        if isinstance(value, list)
        else _SPECIAL.sub("", value)
        if isinstance(value, str)
        else value
    )


def _no_special_characters(chat: Chat) -> None:
    _changing_arguments(_plain)(chat)
    for message in chat["messages"]:
        if (content := message.get("content")) and not _INLINE.match(text_of(message)):
            message["content"] = _plain(content)


def _no_inline_thought(message: Message) -> None:
    if message["role"] == "assistant" and _INLINE.match(text := text_of(message)):
        is_text = isinstance(message["content"], str)
        message["content"] = without_reasoning(text) if is_text else [{"type": "text", "text": without_reasoning(text)}]


def _flat(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if not isinstance(value, dict | list)}


def _has_role(role: str, *, first: bool | None = None) -> Callable[[Chat], None]:
    return _dropping(lambda message, before: message["role"] == role and first in (None, not before))


def _empty_for_null(message: Message) -> None:
    message["content"] = message.get("content") or ""


def _name_it(message: Message) -> None:
    message.update({"name": "gauge"} if message["role"] == "tool" and "name" not in message else {})


def _no_remark(message: Message) -> None:
    message.update({"content": ""} if functions(message) and text_of(message) else {})


SYSTEM = ChatFeature("system", "a system prompt", FAIL, _has_role("system", first=True), "system")
LATER_SYSTEM = ChatFeature("later-system", "a later system message", WARN, _has_role("system", first=False), "system")
DEVELOPER = ChatFeature("developer", "the developer role", NOTE, _has_role("developer"), "developer")
PARTS = ChatFeature("parts", "content as a list of text parts", NOTE, _each(_no_parts))
PICTURES = ChatFeature("picture", "a picture", NOTE, _each(_no_pictures), "image")
TOOLS = ChatFeature("tools", "tools", FAIL, _no_tools, "tools")
CALLS = ChatFeature("call", "a tool call (tool_calls)", FAIL, _no_calls, "tool_calls")
PARALLEL = ChatFeature("parallel", "parallel tool calls", WARN, _one_call)
NULL = ChatFeature("null", "a tool call whose content is null", WARN, _each(_empty_for_null))
TEXT_ARGUMENTS = ChatFeature("text-arguments", "arguments as JSON text", NOTE, _as_mapping)
NESTED = ChatFeature("nested", "nested arguments", FAIL, _changing_arguments(_flat))
UNNAMED = ChatFeature("unnamed", "a tool's result with no name", WARN, _each(_name_it))
SPOKEN_CALL = ChatFeature("remark", "text beside a tool call", NOTE, _each(_no_remark))
INTERRUPTED = ChatFeature("interrupted", "a user message after a tool's result", WARN, _follows("user", "tool"))
REPEATED_ROLE = ChatFeature("two-questions", "two user messages in a row", WARN, _follows("user", "user"))
REASONING = ChatFeature(
    "thought", "reasoning in its own field", FAIL, _each(lambda one: _drop_keys(one, *REASONING_KEYS))
)
INLINE_REASONING = ChatFeature("inline-thought", "reasoning in the content", FAIL, _each(_no_inline_thought))
SPECIAL = ChatFeature("special", "quotes, brackets, line ends or accents", FAIL, _no_special_characters)
FINISHED = ChatFeature(
    "finished", "a reply as its last message", WARN, _go_on
)  # only trainers render one, and for them it fails
OF_CALLS = (PARALLEL, NULL, TEXT_ARGUMENTS, NESTED, UNNAMED, SPOKEN_CALL, INTERRUPTED)
# One that others build on comes after them, so that a fault is put down to the narrowest.
FEATURES = (
    FINISHED, SPECIAL, INLINE_REASONING, REASONING, REPEATED_ROLE, *OF_CALLS, CALLS, TOOLS, PICTURES, PARTS, DEVELOPER,
    LATER_SYSTEM, SYSTEM,
)  # fmt: skip
# The usual forms, which a few templates do not take.
STRING = ChatFeature("string", "content as a string", WARN, _in_parts)
NO_TOOLS = ChatFeature("no-tools", "no tools", WARN, _with_tools, "tools")
MAPPING = ChatFeature(
    "mapping", "arguments as a mapping, the form that transformers documents", FAIL, _with_text_arguments
)
