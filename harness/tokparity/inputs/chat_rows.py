"""Turning a row of a data set into chats: `messages`, ShareGPT, prompt and completion, or chosen and rejected."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, NotRequired, cast

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from tokparity.backends.protocol import Chat
from tokparity.core.errors import TokparityError
from tokparity.core.faults import Sample
from tokparity.inputs.data_files import DataFile

_CONVERSATION_KEYS = ("messages", "conversations", "conversation")
_REPLY_KEYS = ("completion", "chosen", "rejected")
_SETTING_KEYS = ("tools", "add_generation_prompt", "chat_template_kwargs")
_COLUMNS = (*_CONVERSATION_KEYS, "system", "prompt", *_REPLY_KEYS, *_SETTING_KEYS)
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function_response": "tool"}
_NULL_IN_SCHEMAS = ("default", "const")  # the keywords of JSON Schema for which null is a value
_SHAPES = (
    'Give each row "messages", ShareGPT\'s "conversations", "prompt" and "completion", or "chosen" and "rejected".'
)
_KINDS_OF_VALUE = {str: "text", bool: "true or false", int: "a number", float: "a number", dict: "an object"}


class _ContentPart(TypedDict):
    text: NotRequired[str]


class _ToolOrCall(TypedDict):
    function: NotRequired[dict[str, Any]]


class _Message(TypedDict):
    role: str
    content: NotRequired[str | list[_ContentPart] | None]
    tool_calls: NotRequired[list[_ToolOrCall] | None]


class _ChatRecord(TypedDict):
    """The shape that a user's conversation must have. It is used only to validate."""

    messages: Annotated[list[_Message], Field(min_length=1)]
    tools: NotRequired[list[_ToolOrCall] | None]
    chat_template_kwargs: NotRequired[dict[str, Any] | None]


_CHAT_RECORD = TypeAdapter(_ChatRecord)


class OwnChat(NamedTuple):
    """One conversation of --chats."""

    number: int  # of its line or row, which a chosen and a rejected conversation share
    chat: Chat
    with_nulls: Chat | None  # the chat as it is stored, if it has null-filled keys


def read_chats(file: DataFile) -> Iterator[OwnChat]:
    """Yield the conversations of a file, without holding more than a few."""
    is_empty = True
    for number, row in file.rows(_COLUMNS):
        is_empty = False
        for chat, with_nulls in _chats_with_and_without_nulls(row, file.place(number)):
            yield OwnChat(number, chat, with_nulls)
    if is_empty:
        raise TokparityError(f"{file.path}: there is no conversation in this file")


def chats_in_row(row: Any, place: str) -> list[Chat]:
    """Return the one conversation of a row, or its chosen and its rejected one. Errors begin with `place`.

    Other columns, such as an id, are left out. So are the keys that `datasets` fills with null, apart from `content`.
    """
    return [chat for chat, _ in _chats_with_and_without_nulls(row, place)]


def as_chat(record: Any, place: str) -> Chat:
    """Validate one conversation, which may be just a list of messages. Its other keys are variables of the template."""
    if isinstance(record, list):
        record = {"messages": record}
    if isinstance(record, dict) and "tools" in record:
        record = record | {"tools": _parsed_tools(record["tools"], place)}
    _validate(record, place)
    return _as_arguments(record)


def _chats_with_and_without_nulls(row: Any, place: str) -> Iterator[tuple[Chat, Chat | None]]:
    if isinstance(row, list):
        row = {"messages": row}
    if not isinstance(row, Mapping):
        raise TokparityError(f"{place}: this is {_kind_of(row)}, and not a conversation. {_SHAPES}")
    settings = {key: row[key] for key in _SETTING_KEYS if row.get(key) is not None}
    # An empty list means no tools, as it does to TRL.
    if tools := _parsed_tools(settings.pop("tools", None), place):
        settings["tools"] = _wrapped_tools(tools) if _is_sharegpt(row) else tools
    for messages in _conversations(row, place):
        stored = {"messages": messages, **settings}
        record = _without_null_keys(stored, has_typed_tools=not isinstance(row.get("tools"), str))
        _validate(record, place)
        yield _as_arguments(record), None if record == stored else _as_arguments(stored)


def _conversations(row: Mapping[str, Any], place: str) -> list[list[Any]]:
    """List the messages of each conversation in a row."""
    key = next((key for key in _CONVERSATION_KEYS if row.get(key) is not None), None)
    replies = [name for name in _REPLY_KEYS if row.get(name) is not None]
    if key is None:
        conversations = [_prompt_and_reply(row, name, place) for name in replies]
        if not replies and isinstance(row.get("prompt"), list):  # prompts alone, as for reinforcement learning
            conversations = [_messages(row, "prompt", "user", place)]
        if not conversations:
            raise _unknown_shape(row, place)
        return conversations
    if not isinstance(row[key], list):
        way_out = "Give a list of messages, and parse it first if it is JSON text."
        raise TokparityError(f'{place}: "{key}" is {_kind_of(row[key])}. {way_out}')
    messages = _messages(row, key, "user", place)
    if _is_sharegpt(row) and row.get("system") and _role_at(messages, 0) != "system":
        messages = [{"role": "system", "content": row["system"]}, *messages]
    pair = [name for name in ("chosen", "rejected") if isinstance(row.get(name), str | list | dict)]
    if len(pair) < 2:
        return [messages]
    if _role_at(messages, -1) != "assistant":
        return [_continued(messages, _messages(row, name, "assistant", place)) for name in pair]
    # Some preference sets repeat the chosen conversation under `messages`.
    whole = [_prompt_and_reply(row, name, place) for name in pair if _role_at(row[name], 0)]
    return whole if messages in whole else [messages, *whole]


def _prompt_and_reply(row: Mapping[str, Any], reply_key: str, place: str) -> list[Any]:
    reply = _messages(row, reply_key, "assistant", place)
    if row.get("prompt") is None:
        if not isinstance(row[reply_key], list):
            problem = f'"{reply_key}" is {_kind_of(row[reply_key])}, and the row has no "prompt"'
            raise TokparityError(f"{place}: {problem}. Add one, or give the whole conversation as a list of messages.")
        return reply
    prompt = _messages(row, "prompt", "user", place)
    return _continued(prompt, reply) if isinstance(row["prompt"], str) else prompt + reply


def _continued(prompt: list[Any], reply: list[Any]) -> list[Any]:
    """Join a prompt and a reply, unless the reply is a whole conversation that has its own prompt."""
    return reply if _role_at(reply, 0) in ("system", "user") else prompt + reply


def _messages(row: Mapping[str, Any], key: str, role: str, place: str) -> list[Any]:
    """Return a column as a list of messages. Plain text is one message with this role."""
    value = row[key]
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if not isinstance(value, list | dict):
        raise TokparityError(f'{place}: "{key}" is {_kind_of(value)}. Give text or a list of messages.')
    messages = value if isinstance(value, list) else [value]
    return [_from_sharegpt(message) if _has_sharegpt_keys(message) else message for message in messages]


def _role_at(messages: Any, index: int) -> object:
    is_there = isinstance(messages, list) and messages and isinstance(messages[index], dict)
    return messages[index].get("role") if is_there else None


def _has_sharegpt_keys(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") is None and isinstance(message.get("from"), str)


def _is_sharegpt(row: Mapping[str, Any]) -> bool:
    conversations = (row.get(key) for key in _CONVERSATION_KEYS)
    return any(
        isinstance(messages, list) and messages and _has_sharegpt_keys(messages[0]) for messages in conversations
    )


def _from_sharegpt(turn: dict[str, Any]) -> dict[str, Any]:
    speaker = turn["from"]
    message = {key: value for key, value in turn.items() if key not in ("from", "value")}
    message["role"] = _SHAREGPT_ROLES.get(speaker, speaker)
    if "value" in turn:
        message["content"] = turn["value"]
    if speaker == "function_call":
        with suppress(ValueError, TypeError, RecursionError):  # otherwise it is reported as an unknown role
            called = json.loads(message.get("content", ""))
            calls = _wrapped_tools(called if isinstance(called, list) else [called])
            message |= {"role": "assistant", "content": "", "tool_calls": calls}
    return message


def _wrapped_tools(functions: Any) -> Any:
    """Give ShareGPT's bare tools or calls the wrapper that chat templates expect."""
    if not isinstance(functions, list):
        return functions
    return [
        {"type": "function", "function": function} if isinstance(function, dict) and "name" in function else function
        for function in functions
    ]


def _parsed_tools(tools: Any, place: str) -> Any:
    if not isinstance(tools, str):
        return tools
    try:
        return json.loads(tools or "null")
    except (ValueError, RecursionError) as error:
        way_out = "Give a list of tools, or write one with json.dumps."
        raise TokparityError(f'{place}: "tools" is text that is not valid JSON. {way_out}') from error


def _without_null_keys(stored: dict[str, Any], *, has_typed_tools: bool) -> dict[str, Any]:
    """Drop the keys that a table adds to an object because other objects in its column have them.

    This comes before validation, so any value may have any type. Tools that were JSON text have had none added.
    """
    record = dict(stored)
    if has_typed_tools and "tools" in record:
        with suppress(RecursionError):
            record["tools"] = _schema_without_nulls(record["tools"])
    if "chat_template_kwargs" in record:
        record["chat_template_kwargs"] = _without_nulls(record["chat_template_kwargs"])
    record["messages"] = [_message_without_nulls(message, record.get("tools")) for message in record["messages"]]
    return record


def _without_nulls(value: Any, *, keep: str = "") -> Any:
    if not isinstance(value, dict) or None not in value.values():
        return value
    return {key: member for key, member in value.items() if member is not None or key == keep}


def _schema_without_nulls(value: Any) -> Any:
    if isinstance(value, list):
        return [_schema_without_nulls(member) for member in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _schema_without_nulls(member)
        for key, member in value.items()
        if member is not None or key in _NULL_IN_SCHEMAS
    }


def _message_without_nulls(message: Any, tools: Any) -> Any:
    message = _without_nulls(message, keep="content")
    if not isinstance(message, dict):
        return message
    if isinstance(message.get("content"), list):
        message = message | {"content": [_without_nulls(part) for part in message["content"]]}
    if isinstance(message.get("tool_calls"), list):
        message = message | {"tool_calls": [_call_without_nulls(call, tools) for call in message["tool_calls"]]}
    return message


def _call_without_nulls(call: Any, tools: Any) -> Any:
    """A null argument may be deliberate, so it is dropped only if its tool is known to have no such parameter."""
    call = _without_nulls(call)
    if not isinstance(call, dict):
        return call
    if isinstance(call.get("function"), dict) and "name" in call["function"]:
        function = _without_nulls(call["function"])
        with suppress(AttributeError, LookupError, TypeError):  # the row has no schema for this tool
            schemas = {schema["name"]: schema for schema in (tool.get("function", tool) for tool in tools)}
            parameters = schemas[function["name"]]["parameters"]["properties"]
            given = function["arguments"].items()
            arguments = {name: value for name, value in given if value is not None or name in parameters}
            function = function | {"arguments": arguments}
        return call | {"function": function}
    return call


def _validate(record: Any, place: str) -> None:
    try:
        _CHAT_RECORD.validate_python(record, strict=True)
        json.dumps(record, ensure_ascii=False).encode()
    except ValidationError as error:
        problem = max(error.errors(), key=lambda details: len(details["loc"]))
        # Pydantic puts the name of a union's member into the location.
        parts = [part for part in map(str, problem["loc"]) if not part.startswith(("list[", "str"))]
        key = ".".join(parts) or "the value"
        found = _keys_of(problem["input"]) if problem["type"] == "missing" else _kind_of(problem["input"])
        way_out = 'Give a list of messages that each have "role" and "content".'
        raise TokparityError(f"{place}: {key}: {problem['msg']}; found {found}. {way_out}") from error
    except UnicodeError as error:
        raise TokparityError(f"{place}: a text has half of a surrogate pair, which no engine accepts.") from error
    except (TypeError, RecursionError) as error:
        raise TokparityError(f"{place}: the conversation has a value that JSON cannot hold: {error}.") from error


def _as_arguments(record: dict[str, Any]) -> Chat:
    """Turn a valid record into the arguments of `apply_chat_template`."""
    kept = {key: value for key, value in record.items() if value is not None}
    variables = kept.pop("chat_template_kwargs", {})
    awaits_reply = record["messages"][-1]["role"] != "assistant"
    return cast(Chat, {"add_generation_prompt": awaits_reply} | kept | variables)


def _unknown_shape(row: Mapping[str, Any], place: str) -> TokparityError:
    present = {key: value for key, value in row.items() if value is not None}
    found = _keys_of(present)
    if nulls := [key for key in (*_CONVERSATION_KEYS, *_REPLY_KEYS) if key in row]:
        return TokparityError(f'{place}: "{nulls[0]}" is null. Fill it in, or remove the row.')
    if "input_ids" in present:
        return TokparityError(f"{place}: found {found}, which is tokenized already. {_SHAPES}")
    if "text" in present:
        return TokparityError(f"{place}: found {found}, which is plain text for --corpus. {_SHAPES}")
    if "instruction" in present:
        way_out = 'Put the instruction and its input under "prompt", and the output under "completion".'
        return TokparityError(f"{place}: found {found}, as in Alpaca's format. {way_out}")
    return TokparityError(f"{place}: found {found}, and no conversation. {_SHAPES}")


def _keys_of(record: Mapping[str, Any]) -> str:
    return f"an object with the keys {Sample.of(record, limit=8).quoted()}" if record else "an empty object"


def _kind_of(value: object) -> str:
    if isinstance(value, list):
        return "a list" if value else "an empty list"
    return "null" if value is None else _KINDS_OF_VALUE.get(type(value), f"a {type(value).__name__}")
