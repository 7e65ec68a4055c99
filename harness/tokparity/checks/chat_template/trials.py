"""One chat through Python's Jinja and through another template engine."""

import bisect
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import Rendering
from tokparity.checks.chat_template.habits import Given, Habit, habits
from tokparity.checks.conversations.support import adapt_chat, chat_of, support
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL
from tokparity.core.memo import remembered
from tokparity.core.results import Status
from tokparity.facts.chat import conversation, rendering, rendering_at
from tokparity.facts.model import Model
from tokparity.facts.own_prompts import Outcome, Renderer, with_bos
from tokparity.inputs import chat_features, chats
from tokparity.inputs.chat_features import ChatFeature
from tokparity.inputs.conversations import PLAIN, SMALLEST, Outline
from tokparity.inputs.replies import AssistantMessage
from tokparity.release.terms import Template

_OUTLINES = (
    PLAIN[0],
    SMALLEST[chat_features.TOOLS],
    Outline(("question", "answer", "question"), frozenset([chat_features.REASONING])),
    Outline(("question", "answer", "question"), frozenset([chat_features.INLINE_REASONING])),
    Outline(
        ("system", "question", "call", "answer", "question"), frozenset([chat_features.SPECIAL, chat_features.NESTED])
    ),
    Outline(("question", "call"), frozenset([chat_features.REASONING])),
)
# JavaScript cannot tell 2.0 from 2, so no float is whole.
_TYPED = AssistantMessage(calls=(("water_level", {"days": 2, "exact": True, "scale": 0.5, "town": chats.ARGUMENT}),))
_INDENTED = chats.ASSISTANT | {"content": f"\n    {chats.ANSWER} \n"}
_CHATS: tuple[Chat, ...] = (
    *chats.CHATS,  # chat.ids leaves it to these to show a difference in the text
    {"messages": [chats.USER, _INDENTED, chats.USER_AGAIN], "add_generation_prompt": True},
    {
        "messages": [chats.USER, _TYPED.message([]), chats.TOOL_RESULT],
        "tools": _TYPED.tools,
        "add_generation_prompt": True,
    },
)


@dataclass(frozen=True)
class Trial:
    chat: Chat
    template: Template
    own: Outcome
    given: Given  # to Python's Jinja, after `habits`
    python: Rendering
    habits: tuple[Habit, ...] = ()
    has_own_json: bool = False  # the prompts differ only in how they spell it

    @property
    def agrees(self) -> bool:
        return self.has_own_json or (self.own.error is None and self.own.text == self.python["text"])

    @property
    def shared(self) -> int:
        """The characters before the first that differs."""
        return len(os.path.commonprefix([self.own.text, self.python["text"]]))  # noqa: RUF071 (they are not paths)

    @property
    def line(self) -> int | None:
        """That of the template which wrote the first character that differs."""
        lines = self.python["lines"]
        return (
            lines[max(0, bisect.bisect_right(lines, self.shared, key=lambda item: item[0]) - 1)][1] if lines else None
        )

    @property
    def symptom(self) -> object:
        return None if self.agrees else (self.template.name, self.own.error or self.line)

    def is_nearer(self, python: Rendering) -> bool:
        other = replace(self, python=python)
        return not python["error"] and (other.agrees or other.shared > self.shared)


@remembered
def samples(model: Model) -> list[Chat]:
    """From the smallest up."""
    conversation(model)  # raises unless there is a template that renders a plain chat
    found = [*(chat_of(model, outline) for outline in _OUTLINES), *(adapt_chat(model, chat) for chat in _CHATS)]
    found = [chat for chat in found if "tools" not in chat or support(model)[chat_features.TOOLS].is_claimed]
    return sorted(found, key=lambda chat: ("tools" in chat, len(chat["messages"])))


def tried(model: Model, renderer: Renderer, chat: Chat) -> Trial | None:
    """None for a chat that the template does not take even in Python's Jinja."""
    template = renderer.template_for(chat)
    if not template or (python := rendering(model, template, chat))["error"]:
        return None
    return Trial(chat, template, renderer.ask(template, chat), Given(chat), python)


def tried_as_served(model: Model, renderer: Renderer, chat: Chat, *, adds_bos: bool) -> Trial | None:
    """With the clock set aside, and each habit that brings Python's prompt nearer to the engine's."""
    try:
        before, trial, after = datetime.now(), tried(model, renderer, chat), datetime.now()
    except InapplicableError:  # the engine has no way to be asked for this chat
        return None
    if not trial:
        return None
    usual = list(habits(model, trial.template, (before, after), renderer.tokens))
    if trial.own.error:
        return next(_raising_alike(model, trial, usual), trial)
    if trial.template.has_byte_order_mark:  # which chat.copies reports
        trial = replace(trial, own=Outcome(trial.own.text.removeprefix("\ufeff")))
    if adds_bos:
        trial = replace(trial, own=with_bos(model, trial.own, trial.python["text"]))
    while not trial.agrees and (nearer := next(_nearer(model, trial, usual), None)):
        trial = nearer
    # Its language has one way to write JSON, so no template could mend this.
    if renderer.is_foreign and not trial.agrees and _json_alike(trial.own.text) == _json_alike(trial.python["text"]):
        return replace(trial, has_own_json=True)
    return trial


def _json_alike(text: str) -> str:
    for start in re.finditer(r'(\[\s*)?\{\s*"', text):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(text, start.start())
            return text[: start.start()] + json.dumps(value, sort_keys=True) + _json_alike(text[end:])
    return text


def _raising_alike(model: Model, trial: Trial, usual: list[Habit]) -> Iterator[Trial]:
    for habit in usual:
        given = habit.apply(trial.given)
        error = rendering_at(model, trial.template, given.chat, given.time)["error"]
        if error and error.partition(": ")[2] in str(trial.own.error):
            yield replace(trial, given=given, habits=(habit,))


def _nearer(model: Model, trial: Trial, usual: list[Habit]) -> Iterator[Trial]:
    for habit in usual:
        given = habit.apply(trial.given)
        if trial.is_nearer(python := rendering_at(model, trial.template, given.chat, given.time)):
            yield replace(trial, given=given, python=python, habits=(*trial.habits, habit))


def smallest(model: Model, trial: Trial, attempt: Callable[[Chat], Trial | None]) -> tuple[Trial, list[ChatFeature]]:
    """With the forms without which the symptom goes."""
    needs = []
    for form in chat_features.features_in(trial.chat):
        if (smaller := adapt_chat(model, form.without(trial.chat))) == trial.chat:
            continue
        if (again := attempt(smaller)) and again.symptom == trial.symptom:
            trial = again
        else:
            needs.append(form)
    return trial, needs


def grade(needs: list[ChatFeature]) -> Status:
    return min([FAIL, *(form.grade for form in needs)], key=lambda status: status.rank)


def described(needs: list[ChatFeature]) -> str:
    named = [form.name for form in needs if form is not chat_features.TOOLS or chat_features.CALLS not in needs]
    return f"a chat with {' and '.join(named)}" if named else "a plain chat"
