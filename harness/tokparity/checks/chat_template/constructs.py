"""The construct of a template that another engine takes otherwise than Python's Jinja, found by experiment."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

from tokparity.backends.backend import EngineError, LoadError
from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import Operation
from tokparity.checks.chat_template.trials import Trial
from tokparity.core.text import quote
from tokparity.facts.chat import traced
from tokparity.facts.model import Model
from tokparity.facts.own_prompts import Outcome, Renderer
from tokparity.inputs import chats
from tokparity.release.terms import Template
from tokparity.search.shrink import first_failing_line

_MASK_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
_LINE = re.compile(r"\bline (\d+)")
_SHOWN = 40  # characters at each end of a long expression
_START, _END = "Result(", ")Result"


@dataclass(frozen=True)
class Construct:
    name: str
    line: int | None
    evidence: str


class IgnoredError(Exception):
    """The engine's prompt does not come from the template."""


def without_mask_tags(template: Template) -> Template:
    """One that renders the same: other tags take their place, to keep their hold on whitespace."""
    source = _MASK_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), template.source)
    return replace(template, source=source)


def refused_mask_tag(renderer: Renderer, trial: Trial) -> int | None:
    """The line of the first, if the engine's error goes without them."""
    if not trial.own.error or not (first := _MASK_TAG.search(source := trial.template.source)):
        return None
    error = renderer.ask(without_mask_tags(trial.template), trial.chat).error or ""
    if _gist(error) == _gist(trial.own.error):
        return None
    return _line_named_in(trial.own.error) or source.count("\n", 0, first.start()) + 1


def line_of_error(renderer: Renderer, trial: Trial) -> int | None:
    error = trial.own.error or ""

    def raises(source: str) -> bool:
        return _gist(renderer.ask(replace(trial.template, source=source), trial.chat).error or "") == _gist(error)

    with suppress(LoadError, EngineError):
        return _line_named_in(error) or first_failing_line(trial.template.source, raises)
    return None


def _line_named_in(error: str) -> int | None:
    return int(found[1]) if (found := _LINE.search(error)) else None


def construct_at_fault(model: Model, renderer: Renderer, trial: Trial) -> Construct | None:
    """The engine repeats each operation of Python's rendering alone, on the values that it had."""
    operations = traced(model, trial.template, trial.given.chat, trial.given.time, {})[1]
    try:
        replay = _Replay(renderer, trial.template, operations)
        if (control := replay.result(len(operations))) != Outcome(""):
            if control.error is None:
                raise IgnoredError
            return None
        for at, operation in enumerate(operations):
            if evidence := _evidence(model, trial, operation, replay.result(at)):
                return Construct(operation["construct"], operation["line"] or None, evidence)
    except (LoadError, EngineError):
        pass  # the experiment failed, and the difference stays unexplained
    return None


def _evidence(model: Model, trial: Trial, operation: Operation, own: Outcome) -> str | None:
    """An error must be the one that the chat met. Another result must take Python's prompt towards the engine's."""
    whole = operation["expression"]
    expression = whole if len(whole) <= 3 * _SHOWN else f"{whole[:_SHOWN]} … {whole[-_SHOWN:]}"
    if own.error:
        return f"{expression} raises" if trial.own.error and _gist(own.error) == _gist(trial.own.error) else None
    if own.text == operation["text"]:
        return None
    python = traced(model, trial.template, trial.given.chat, trial.given.time, {whole: own.text})[0]
    if not (python["error"] if trial.own.error else trial.is_nearer(python)):
        return None
    return f"{expression} gives {quote(own.text, limit=80)}, and in Python {quote(operation['text'], limit=80)}"


def _gist(error: str) -> str:
    """Without the place, which engines put first."""
    return error.rpartition(": ")[2]


class _Replay:
    """One template for them all, since a server must start again for each. A variable chooses the operation."""

    def __init__(self, renderer: Renderer, template: Template, operations: list[Operation]) -> None:
        each = (
            f"{{% if replayed == {at} %}}{{{{ {one['shown']} }}}}{{% endif %}}" for at, one in enumerate(operations)
        )
        chosen = "{% if replayed is defined %}" + "".join(each) + "{% endif %}"
        source = "{% for message in messages %}{{ message.content }}{% endfor %}" + _START + chosen + _END
        self._renderer, self._template = renderer, replace(template, source=source)

    def result(self, at: int) -> Outcome:
        tools = {"tools": chats.TOOLS} if self._template.name == "tool_use" else {}
        own = self._renderer.ask(self._template, cast(Chat, {"messages": [chats.USER], "replayed": at, **tools}))
        return replace(own, text=own.text.partition(_START)[2].rpartition(_END)[0] if _END in own.text else own.text)
