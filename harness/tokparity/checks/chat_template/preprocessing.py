"""What servers do to a chat before their template engine sees it, such as passing today's date.

No server reports these steps. tokparity finds one by doing the same in Python, and seeing the prompts come closer.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, cast

from tokparity.backends.protocol import CLOCK, Chat
from tokparity.backends.rendering import UNDEFINED
from tokparity.core.faults import FAIL, NOTE, WARN
from tokparity.core.results import Status
from tokparity.core.text import quote
from tokparity.facts.chat import parsed
from tokparity.facts.model import Model
from tokparity.facts.template_source import switches
from tokparity.inputs import chat_features
from tokparity.inputs.chats import Message
from tokparity.release.terms import Template

# The variables in which servers are known to pass today's date, with their strftime patterns.
_DATE_VARIABLES = {"date_string": "%d %b %Y", "datetime": "%b %d %Y"}
_DATE_PATTERNS = (*_DATE_VARIABLES.values(), "%Y-%m-%d")
_NAMED_LIKE_A_DATE = re.compile("date|time(?!_now)")
_TIME_ZONES = (0, -12, 14)  # in hours from UTC; between them they have every date that it is anywhere
_CALL_KEY_ORDERS = (("type", "name", "arguments", "function", "id"), ("id", "arguments", "name", "function", "type"))


@dataclass(frozen=True)
class TemplateInput:
    """The chat and the time that a template is rendered with."""

    chat: Chat
    time: datetime = CLOCK
    date_variables: dict[str, str] = field(default_factory=dict)  # the strftime pattern of each
    is_time_unknown: bool = False  # the engine's clock cannot be seen, so its prompt is searched for the time

    @property
    def variables(self) -> Chat:
        """The chat with the date variables filled in."""
        dates = {name: self.time.strftime(pattern) for name, pattern in self.date_variables.items()}
        return cast(Chat, dates | self.chat)


@dataclass(frozen=True)
class PreprocessingStep:
    """One thing that a server may do to the input of a template."""

    action: str  # such as "passes content as one string", which findings store; empty if not worth reporting
    apply: Callable[[TemplateInput], TemplateInput]
    grade: Status = NOTE


def remote_date_steps(model: Model, template: Template, now: datetime) -> Iterator[PreprocessingStep]:
    """Guess the date on a server that runs elsewhere, and whether it passes that in the usual variables. `now` is UTC.

    Each step is a whole guess, since a count of tokens cannot show that half a guess came closer. No other pattern is
    tried, since each would let one more count fit by chance.
    """
    has_date_variable = _DATE_VARIABLES.keys() & parsed(model, template)["variables"]
    for variables in ({}, _DATE_VARIABLES) if has_date_variable else ({},):
        yield PreprocessingStep("", partial(replace, time=now, date_variables=variables, is_time_unknown=True))
        for hours in _TIME_ZONES:
            time = now + timedelta(hours=hours)
            yield PreprocessingStep("", partial(replace, time=time, date_variables=variables, is_time_unknown=False))


def server_steps(
    model: Model, template: Template, times: tuple[datetime, ...], tokens: dict[str, str]
) -> Iterator[PreprocessingStep]:
    """List all that an engine on this machine may have done.

    It rendered between the `times`, and `tokens` are the special tokens that it has loaded, such as bos_token.
    """
    variables = parsed(model, template)["variables"]
    for time in times:
        yield PreprocessingStep("", partial(replace, time=time))
        for name in filter(_NAMED_LIKE_A_DATE.search, variables):
            for pattern in _DATE_PATTERNS:
                yield PreprocessingStep(f"passes today's date as {name}", partial(_pass_date, name, pattern, time))
    for name, value in switches(model):
        yield _passing(f"passes {chat_features.switch(name, value).name} unasked", name, value, NOTE)
    for name in ("tools", "documents"):
        yield _passing(f"leaves {name} undefined, where transformers passes none", name, UNDEFINED, WARN)
    for name in sorted(variables.keys() & {*template.tokens, *tokens}):
        if name in tokens:
            yield _passing(f"passes {quote(tokens[name])} as {name}", name, tokens[name], FAIL)
        yield _passing(f"leaves {name} undefined", name, UNDEFINED, FAIL)
    yield _converting("passes content as a list of parts", chat_features.STRING_CONTENT.removed_from)
    yield _converting("passes content as one string", chat_features.PARTS.removed_from)
    yield _converting("passes arguments as JSON text", chat_features.MAPPING_ARGUMENTS.removed_from)
    yield _converting("passes arguments as a mapping", chat_features.TEXT_ARGUMENTS.removed_from)
    yield _converting_messages("passes a thought only as reasoning_content", _keep_only_reasoning_content)
    yield _converting_messages("passes a tool's result as one string", _join_result)
    for keys in _CALL_KEY_ORDERS:
        yield _converting_messages("puts the keys of a call in its own order", partial(_reorder_calls, keys))


def _pass_date(name: str, pattern: str, time: datetime, given: TemplateInput) -> TemplateInput:
    return replace(given, time=time, date_variables=given.date_variables | {name: pattern})


def _converting(action: str, convert: Callable[[Chat], Chat], grade: Status = NOTE) -> PreprocessingStep:
    return PreprocessingStep(action, lambda given: replace(given, chat=convert(given.chat)), grade)


def _passing(action: str, name: str, value: object, grade: Status) -> PreprocessingStep:
    """Make the step that sets a variable, unless the caller has set it."""
    return _converting(action, lambda chat: cast(Chat, {name: value} | chat), grade)


def _converting_messages(action: str, convert: Callable[[Message], Message]) -> PreprocessingStep:
    return _converting(action, lambda chat: {**chat, "messages": list(map(convert, chat["messages"]))})


def _keep_only_reasoning_content(message: Message) -> Message:
    dropped = set(chat_features.REASONING_KEYS) - {"reasoning_content"}
    return {key: value for key, value in message.items() if key not in dropped}


def _join_result(message: Message) -> Message:
    return message | {"content": chat_features.text_of(message)} if message["role"] == "tool" else message


def _reorder_calls(keys: tuple[str, ...], message: Message) -> Message:
    def reordered(record: dict[str, Any]) -> dict[str, Any]:
        return {key: reordered(record[key]) if key == "function" else record[key] for key in keys if key in record}

    calls = message.get("tool_calls")
    return message | {"tool_calls": list(map(reordered, calls))} if calls else message
