"""A fault in a conversation as a finding: its grade, its words and the template's line."""

import bisect
from typing import NamedTuple

from tokparity.backends.protocol import Chat
from tokparity.checks.conversations.prompt import Prompt, Violation, prompt_of
from tokparity.core.faults import FAIL, NOTE, WARN, Fault
from tokparity.core.results import Example, PrivateSource, Status
from tokparity.facts.chat import plain_crash, reading, template_for
from tokparity.facts.model import Model
from tokparity.facts.template_source import lines_of_words
from tokparity.inputs import chat_features
from tokparity.inputs.chat_features import ChatFeature

_AROUND = 50  # characters of the prompt on each side of a fault
# A part's own word is one of a finding's values, and cannot change.
_PART_NAMES = {
    "question": "user's message",
    "answer": "assistant's reply",
    "result": "tool's result",
    "argument of a call": "argument of a tool call",
    "name of a call": "name of a tool call",
    "text beside a call": "text beside a tool call",
}


class Case(NamedTuple):
    chat: Chat
    fault: Violation
    needs: tuple[ChatFeature, ...]


def finding_of(model: Model, case: Case) -> Fault:
    chat, fault, needs = case
    if (plain := plain_crash(model)) and plain.values().get("detail", 0) == fault.words.get("error"):
        return plain  # as chat.copies reports it
    prompt, place = prompt_of(model, chat), template_for(model, chat).place
    implied = {chat_features.TOOLS} if chat_features.CALLS in needs else set()
    implied |= {chat_features.CALLS} if set(needs) & {*chat_features.OF_CALLS, chat_features.MAPPING} else set()
    named = [form for form in needs if form not in implied]
    words = {"chat": f"a chat with {' and '.join(form.name for form in named)}" if named else "a plain chat"}
    part = str({**fault.words, **fault.shown}.get("part"))
    kind = part.removeprefix("the ")
    words["name"] = part.replace(kind, _PART_NAMES.get(kind, kind))
    at = _gap(prompt) if fault.at is None else fault.at
    line = _line(prompt, at, named if fault.at is None else [])
    finding = fault.code.at(place, where=f", line {line}," if line else "", **words, **fault.words, **fault.shown)
    piece = prompt.text[max(0, at - _AROUND) : at + _AROUND]
    return finding.but(
        status=min(fault.worst, *(_grade(model, form) for form in needs), FAIL, key=lambda status: status.rank),
        blame=place.blame,
        values={**finding.values(), "forms": [form.key for form in named]},
        examples=(Example(text=piece),) if piece and not prompt.rendering["error"] else (),
        chat=dict(chat),
    )


def on_own_lines(finding: Fault, source: PrivateSource) -> Fault:
    return finding.but(is_in_own_chats=True, private=source)


def _grade(model: Model, form: ChatFeature) -> Status:
    words = lines_of_words(model)
    if form is chat_features.FINISHED and "training" in model.uses:
        return FAIL
    if form is chat_features.STRING and chat_features.PICTURES.word in words:
        return NOTE  # callers of a template for pictures send parts
    # A template that writes calls, and cannot be told of any tool, only half claims them.
    return WARN if form is chat_features.CALLS and chat_features.TOOLS.word not in words else form.grade


def _gap(prompt: Prompt) -> int:
    """Where the first missing part should be."""
    lost = next((part for part in prompt.parts if part not in prompt.spans), None)
    before = lost and prompt.span_of(lost.message - 1)
    return min(len(prompt.text), before[1] + _AROUND // 2) if before else 0 if lost else len(prompt.text)


def _line(prompt: Prompt, at: int, missing: list[ChatFeature]) -> int | None:
    """The first that names what is missing, or else the one that wrote this place of the prompt."""
    words, lines = reading(prompt.model, template_for(prompt.model, prompt.chat))["lines"], prompt.rendering["lines"]
    if named := next((words[form.word] for form in missing if form.word and form.word in words), None):
        return named
    return lines[max(0, bisect.bisect_right(lines, at, key=lambda item: item[0]) - 1)][1] if lines else None
