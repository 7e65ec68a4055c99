"""What servers do to a chat before their template engine sees it. Each is found by doing the same in Python."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, cast

from tokparity.backends.protocol import CLOCK, Chat
from tokparity.backends.rendering import UNDEFINED
from tokparity.core.faults import FAIL, NOTE, WARN
from tokparity.core.results import Status
from tokparity.core.text import quote
from tokparity.facts.chat import reading
from tokparity.facts.model import Model
from tokparity.facts.template_source import switches
from tokparity.inputs import chat_features
from tokparity.release.terms import Template

_DATES = ("%d %b %Y", "%b %d %Y", "%Y-%m-%d")
_KEY_ORDERS = (("type", "name", "arguments", "function", "id"), ("id", "arguments", "name", "function", "type"))


@dataclass(frozen=True)
class Given:
    """To a template."""

    chat: Chat
    time: datetime = CLOCK


@dataclass(frozen=True)
class Habit:
    does: str  # empty for one that is not worth a word
    apply: Callable[[Given], Given]
    status: Status = NOTE


def habits(model: Model, template: Template, times: tuple[datetime, ...], tokens: dict[str, str]) -> Iterator[Habit]:
    """`times` are those between which the engine rendered, and `tokens` the special ones that it has loaded."""
    variables = reading(model, template)["variables"]
    for time in times:
        yield Habit("", partial(replace, time=time))
        for name in filter(re.compile("date|time(?!_now)").search, variables):
            for pattern in _DATES:
                yield Habit(f"passes today's date as {name}", partial(_with, {name: time.strftime(pattern)}))
    for name, value in switches(model):
        yield Habit(f"passes {chat_features.switch(name, value).name} unasked", partial(_with, {name: value}))
    for name in ("tools", "documents"):
        yield Habit(f"leaves {name} undefined, where transformers passes none", partial(_with, {name: UNDEFINED}), WARN)
    for name in sorted(variables.keys() & {*template.tokens, *tokens}):
        if name in tokens:
            yield Habit(f"passes {quote(tokens[name])} as {name}", partial(_with, {name: tokens[name]}), FAIL)
        yield Habit(f"leaves {name} undefined", partial(_with, {name: UNDEFINED}), FAIL)
    yield Habit("passes content as a list of parts", partial(_changed, chat_features.STRING.without))
    yield Habit("passes content as one string", partial(_changed, chat_features.PARTS.without))
    yield Habit("passes arguments as JSON text", partial(_changed, chat_features.MAPPING.without))
    yield Habit("passes arguments as a mapping", partial(_changed, chat_features.TEXT_ARGUMENTS.without))
    yield Habit("passes a thought only as reasoning_content", partial(_changed, partial(_each, _one_thought)))
    yield Habit("passes a tool's result as one string", partial(_changed, partial(_each, _result_as_text)))
    for keys in _KEY_ORDERS:
        yield Habit(
            "puts the keys of a call in its own order", partial(_changed, partial(_each, partial(_sorted, keys)))
        )


def _with(variables: dict[str, object], given: Given) -> Given:
    """What the caller passes comes first."""
    return replace(given, chat=cast(Chat, variables | given.chat))


def _changed(change: Callable[[Chat], Chat], given: Given) -> Given:
    return replace(given, chat=change(given.chat))


def _each(change: Callable[[dict[str, Any]], dict[str, Any]], chat: Chat) -> Chat:
    return {**chat, "messages": list(map(change, chat["messages"]))}


def _one_thought(message: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in message.items() if key not in chat_features.REASONING_KEYS[1:]}


def _result_as_text(message: dict[str, Any]) -> dict[str, Any]:
    return message | {"content": chat_features.text_of(message)} if message["role"] == "tool" else message


def _sorted(keys: tuple[str, ...], message: dict[str, Any]) -> dict[str, Any]:
    def in_order(record: dict[str, Any]) -> dict[str, Any]:
        return {key: in_order(record[key]) if key == "function" else record[key] for key in keys if key in record}

    calls = list(map(in_order, message.get("tool_calls") or ()))
    return message | {"tool_calls": calls} if calls else message
