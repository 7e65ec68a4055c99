"""The features that a chat can have beyond questions and answers, such as tool calls or a system prompt.

Each feature knows how to remove itself from a chat. That is how a chat is shrunk to the features that a fault needs.
"""

import json
import marshal
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from tokparity.backends.protocol import Chat
from tokparity.core.faults import FAIL, NOTE, WARN
from tokparity.core.results import Status
from tokparity.inputs import chats
from tokparity.inputs.chats import Message

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning", "thought")
OWN_KEYS = ("messages", "tools", "add_generation_prompt")  # any other key of a chat is a variable of its template
_ESCAPABLE_CHARACTER = re.compile(r"[^\x20-\x7e]|[<>&\"'\\]")
_REASONING_TAG = r"[<\[][^<>\[\]]*(?i:think|thought)[^<>\[\]]*[>\]]"
_INLINE_REASONING = re.compile(rf"(?s)\A\s*{_REASONING_TAG}.*{_REASONING_TAG}\s*")


@dataclass(frozen=True)
class ChatFeature:
    """Something that a chat may have, and that a template may mishandle."""

    key: str  # findings store it, so it cannot change
    name: str
    grade: Status  # the worst grade for a fault that needs this feature, which depends on who sends such chats
    remove: Callable[[Chat], None] = field(compare=False, repr=False)  # changes the chat in place
    senders: str = ""  # if a fault that needs it is only a note, this says whom that affects
    word: str = ""  # a template claims the feature if its source has this name or key

    def removed_from(self, chat: Chat) -> Chat:
        """Return a copy of the chat without this feature, or the chat itself if no message would be left."""
        copy = _copied(chat)
        self.remove(copy)
        return copy if copy["messages"] else chat

    def is_in(self, chat: Chat) -> bool:
        return self.removed_from(chat) != chat


def without(features: Iterable[ChatFeature], chat: Chat) -> Chat:
    for feature in features:
        chat = feature.removed_from(chat)
    return chat


def features_in(chat: Chat) -> list[ChatFeature]:
    switches = [switch(name, value) for name, value in chat.items() if name not in OWN_KEYS]
    present = []
    copy = _copied(chat)
    for feature in FEATURES:
        feature.remove(copy)
        if copy != chat:  # otherwise the same copy serves again, which matters for a large data set
            if copy["messages"]:
                present.append(feature)
            copy = _copied(chat)
    return present + switches


def _copied(chat: Chat) -> Chat:
    """Copy a chat, several times as fast as deepcopy. Version 2 of the format shares no object between places."""
    copy: Chat = marshal.loads(marshal.dumps(cast(dict[str, Any], chat), 2))
    return copy


def switch(name: str, value: object) -> ChatFeature:
    """Make the feature of passing one of the template's own variables, such as enable_thinking=false."""
    setting = f"{name}={json.dumps(value)}"
    grade = FAIL if re.search("think|reason", name) else WARN
    return ChatFeature(setting, setting, grade, lambda chat: _drop_key(chat, name), word=name)


def absence_of(name: str, value: object) -> ChatFeature:
    """Make the feature of leaving one of the template's variables out. Removing it sets the variable to this value."""

    def set_default(chat: Any) -> None:
        chat.setdefault(name, value)

    return ChatFeature(f"no-{name}", f"no {name}", WARN, set_default, word=name)


def describe_chat(features: Sequence[ChatFeature]) -> str:
    """Name a kind of chat in a finding."""
    return f"a chat with {' and '.join(feature.name for feature in features)}" if features else "a plain chat"


def senders_of(features: Sequence[ChatFeature]) -> str:
    """Say whom a fault affects that is only a note because it needs one of these features."""
    return next((f"this affects only {feature.senders}" for feature in features if feature.senders), "")


def functions(message: Message) -> list[dict[str, Any]]:
    """List the functions that a message calls, each with its name and arguments."""
    return [call.get("function", call) for call in message.get("tool_calls") or ()]


def all_functions(chat: Chat) -> list[dict[str, Any]]:
    return [function for message in chat["messages"] for function in functions(message)]


def arguments_of(function: dict[str, Any]) -> Any:
    """Return a call's arguments, parsed if they were sent as JSON text."""
    arguments: Any = function.get("arguments")
    try:
        return json.loads(arguments)
    except (ValueError, TypeError):
        return arguments


def text_of(message: Message) -> str:
    """Return a message's content as one string, even if it is null or a list of parts."""
    content = message.get("content") or ""
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else str(content)


def without_reasoning(text: str) -> str:
    """Cut a leading block such as <think>...</think> from a reply."""
    return _INLINE_REASONING.sub("", text)


def _drop_key(record: Any, key: str) -> None:
    record.pop(key, None)


def _drop_first_system_message(chat: Chat) -> None:
    if chat["messages"][0]["role"] == "system":
        del chat["messages"][0]


def _drop_later_system_messages(chat: Chat) -> None:
    chat["messages"][1:] = [message for message in chat["messages"][1:] if message["role"] != "system"]


def _drop_developer_messages(chat: Chat) -> None:
    chat["messages"] = [message for message in chat["messages"] if message["role"] != "developer"]


def _insert_answers_after(role: str, chat: Chat) -> None:
    """Put an answer before each user's message that follows a message of this role. System messages do not count."""
    messages = chat["messages"]
    for index in reversed(range(1, len(messages))):
        earlier_roles = (message["role"] for message in reversed(messages[:index]) if message["role"] != "system")
        if messages[index]["role"] == "user" and next(earlier_roles, None) == role:
            messages.insert(index, {"role": "assistant", "content": f"Put in at {index}."})


def _continue_after_last_reply(chat: Chat) -> None:
    """Follow a last reply with the results of its calls, or with a question if it makes none."""
    last = chat["messages"][-1]
    if last["role"] != "assistant":
        return
    calls = last.get("tool_calls") or ()
    for index, (call, function) in enumerate(zip(calls, functions(last), strict=True)):
        name, content = function.get("name"), f"Put in for {index}."
        chat["messages"].append({"role": "tool", "tool_call_id": call.get("id"), "name": name, "content": content})
    if not calls:
        chat["messages"].append({"role": "user", "content": "Put in at the end."})
    chat["add_generation_prompt"] = True


def _split_into_parts(chat: Chat) -> None:
    for message in chat["messages"]:
        if isinstance(message.get("content"), str):
            message["content"] = [{"type": "text", "text": message["content"]}]


def _join_text_parts(chat: Chat) -> None:
    for message in chat["messages"]:
        content = message.get("content")
        if isinstance(content, list) and all(part.get("type") == "text" for part in content):
            message["content"] = text_of(message)


def _drop_pictures(chat: Chat) -> None:
    for message in chat["messages"]:
        content = message.get("content")
        if isinstance(content, list) and any(part.get("type") != "text" for part in content):
            message["content"] = text_of(message)


def _add_tools(chat: Chat) -> None:
    chat.setdefault("tools", chats.TOOLS)


def _drop_tools(chat: Chat) -> None:
    _drop_calls(chat)
    chat.pop("tools", None)


def _drop_calls(chat: Chat) -> None:
    kept = [message for message in chat["messages"] if message["role"] != "tool" and not functions(message)]
    if len(kept) < len(chat["messages"]):
        chat["messages"] = kept
        _insert_answers_after("user", chat)
        chat["add_generation_prompt"] = bool(kept) and kept[-1]["role"] != "assistant"


def _keep_first_calls(chat: Chat) -> None:
    """Keep the first call of each message, and the first of each run of results."""
    kept: list[Message] = []
    for message in chat["messages"]:
        if functions(message):
            del message["tool_calls"][1:]
        is_further_result = message["role"] == "tool" and kept and kept[-1]["role"] == "tool"
        if not is_further_result:
            kept.append(message)
    chat["messages"] = kept


def _fill_null_content(chat: Chat) -> None:
    for message in chat["messages"]:
        message["content"] = message.get("content") or ""


def _name_results(chat: Chat) -> None:
    for message in chat["messages"]:
        if message["role"] == "tool":
            message.setdefault("name", "gauge")


def _drop_text_beside_calls(chat: Chat) -> None:
    for message in chat["messages"]:
        if functions(message) and text_of(message):
            message["content"] = ""


def _serialise_arguments(chat: Chat) -> None:
    for function in all_functions(chat):
        if not isinstance(function.get("arguments"), str):
            function["arguments"] = json.dumps(function.get("arguments"), ensure_ascii=False)


def _parse_arguments(chat: Chat) -> None:
    for function in all_functions(chat):
        if "arguments" in function:
            function["arguments"] = arguments_of(function)


def _change_arguments(chat: Chat, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Change the arguments of every call. Those that were JSON text stay JSON text."""
    for function in all_functions(chat):
        old = arguments_of(function)
        if not isinstance(old, dict):
            continue
        new = change(old)
        if new != old:
            is_text = isinstance(function["arguments"], str)
            function["arguments"] = json.dumps(new, ensure_ascii=False) if is_text else new


def _drop_nested_arguments(chat: Chat) -> None:
    def flat(arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if not isinstance(value, dict | list)}

    _change_arguments(chat, flat)


def _drop_escapable_characters(chat: Chat) -> None:
    _change_arguments(chat, _without_escapable_characters)
    for message in chat["messages"]:
        # The brackets of reasoning tags belong to another feature.
        if message.get("content") and not _INLINE_REASONING.match(text_of(message)):
            message["content"] = _without_escapable_characters(message["content"])


def _without_escapable_characters(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_escapable_characters(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_without_escapable_characters(member) for member in value]
    return _ESCAPABLE_CHARACTER.sub("", value) if isinstance(value, str) else value


def _drop_reasoning_fields(chat: Chat) -> None:
    for message in chat["messages"]:
        for key in REASONING_KEYS:
            message.pop(key, None)


def _drop_inline_reasoning(chat: Chat) -> None:
    for message in chat["messages"]:
        if message["role"] == "assistant" and _INLINE_REASONING.match(text_of(message)):
            answer = without_reasoning(text_of(message))
            message["content"] = answer if isinstance(message["content"], str) else [{"type": "text", "text": answer}]


_DIRECT_CALLERS = "direct callers of the template, as the big servers convert that form first"
SYSTEM = ChatFeature("system", "a system prompt", FAIL, _drop_first_system_message, word="system")
LATER_SYSTEM = ChatFeature("later-system", "a later system message", WARN, _drop_later_system_messages, word="system")
DEVELOPER = ChatFeature(
    "developer", "the developer role", NOTE, _drop_developer_messages, "clients that send that role", word="developer"
)
PARTS = ChatFeature("parts", "content as a list of text parts", NOTE, _join_text_parts, _DIRECT_CALLERS)
PICTURES = ChatFeature(
    "picture", "a picture", NOTE, _drop_pictures, "callers that send pictures with no processor", word="image"
)
TOOLS = ChatFeature("tools", "tools", FAIL, _drop_tools, word="tools")
CALLS = ChatFeature("call", "a tool call (tool_calls)", FAIL, _drop_calls, word="tool_calls")
PARALLEL = ChatFeature("parallel", "parallel tool calls", WARN, _keep_first_calls)
NULL_CONTENT = ChatFeature("null", "a tool call whose content is null", WARN, _fill_null_content)
TEXT_ARGUMENTS = ChatFeature("text-arguments", "arguments as JSON text", NOTE, _parse_arguments, _DIRECT_CALLERS)
NESTED_ARGUMENTS = ChatFeature("nested", "nested arguments", FAIL, _drop_nested_arguments)
UNNAMED_RESULT = ChatFeature("unnamed", "a tool's result with no name", WARN, _name_results)
TEXT_BESIDE_CALL = ChatFeature(
    "remark", "text beside a tool call", NOTE, _drop_text_beside_calls, "clients that send both in one message"
)
USER_AFTER_RESULT = ChatFeature(
    "interrupted", "a user message after a tool's result", WARN, lambda chat: _insert_answers_after("tool", chat)
)
USER_AFTER_USER = ChatFeature(
    "two-questions", "two user messages in a row", WARN, lambda chat: _insert_answers_after("user", chat)
)
REASONING = ChatFeature("thought", "reasoning in its own field", FAIL, _drop_reasoning_fields)
INLINE_REASONING = ChatFeature("inline-thought", "reasoning in the content", FAIL, _drop_inline_reasoning)
ESCAPABLE = ChatFeature("special", "quotes, brackets, line ends or accents", FAIL, _drop_escapable_characters)
# Only trainers render such a chat, so a fault in it fails only for a model that is used for training.
ENDS_WITH_REPLY = ChatFeature("finished", "a reply as its last message", WARN, _continue_after_last_reply)

CALL_FEATURES = (
    PARALLEL, NULL_CONTENT, TEXT_ARGUMENTS, NESTED_ARGUMENTS, UNNAMED_RESULT, TEXT_BESIDE_CALL, USER_AFTER_RESULT,
)  # fmt: skip
# Chats are shrunk in this order. A feature comes after those that build on it, so a fault is put down to the narrowest.
FEATURES = (
    ENDS_WITH_REPLY, ESCAPABLE, INLINE_REASONING, REASONING, USER_AFTER_USER, *CALL_FEATURES, CALLS, TOOLS, PICTURES,
    PARTS, DEVELOPER, LATER_SYSTEM, SYSTEM,
)  # fmt: skip

# The usual features, which nearly every chat has and a few templates reject. Removing one gives its opposite.
STRING_CONTENT = ChatFeature("string", "content as a string", WARN, _split_into_parts, "callers that do not send parts")
NO_TOOLS = ChatFeature("no-tools", "no tools", WARN, _add_tools, word="tools")
MAPPING_ARGUMENTS = ChatFeature(
    "mapping", "arguments as a mapping, the form that transformers documents", FAIL, _serialise_arguments
)
