"""How a chat template opens and ends the assistant's turn, found by rendering it."""

from __future__ import annotations

import itertools
from contextlib import suppress
from dataclasses import dataclass

from tokparity.analysis.model import BlockedError, Model, per_model
from tokparity.artifacts.declarations import Template
from tokparity.artifacts.vocabulary import Marker
from tokparity.backends.protocol import Chat
from tokparity.backends.renderer import RefusalError, TemplateError
from tokparity.errors import InapplicableError
from tokparity.inputs import chats
from tokparity.inputs.chats import ANSWER, FOLLOW_UP, QUESTION, Message
from tokparity.results import Example, Finding, Status
from tokparity.text import quote

STOP_ROLES = ("eos", "eot", "eom")


@dataclass(frozen=True)
class Turn:
    """What the model writes, up to the marker that should stop it."""

    text: str
    end: Marker


class Conversation:
    """Renders the messages that follow one question."""

    def __init__(self, model: Model, template: Template) -> None:
        self.model, self.template = model, template
        self.opening: list[Message] = [chats.USER]
        try:
            try:
                self.render(prompt=True)
            except RefusalError:
                self.opening = [chats.SYSTEM, chats.USER]  # a few templates insist on one
                self.render(prompt=True)
        except (RefusalError, TemplateError) as error:
            raise BlockedError(broken_template(template, str(error))) from None
        # A few refuse a reply that has no thought.
        self.reply = chats.ASSISTANT if self.after_question(chats.ASSISTANT) else chats.THINKING

    def render(self, *later: Message, prompt: bool = False, tools: bool = False) -> str:
        chat: Chat = {"messages": [*self.opening, *later], "add_generation_prompt": prompt}
        return self.model.render(self.template, {**chat, "tools": chats.TOOLS} if tools else chat)

    def after_question(self, *later: Message, prompt: bool = False, tools: bool = False) -> str:
        """Empty if the template refuses these messages."""
        try:
            return self.render(*later, prompt=prompt, tools=tools).rpartition(QUESTION)[2]
        except RefusalError:
            return ""


def broken_template(template: Template, why: str) -> Finding:
    return Finding(
        code="template-broken",
        status=Status.FAIL,
        blame="conversion" if template.place.in_gguf else "model",
        summary="the chat template does not render a plain chat",
        cause=f"{template.place}: {why}",
        fix="correct the template so that it renders a question and its answer",
    )


@per_model
def conversation(model: Model) -> Conversation:
    if "chat" not in model.uses:
        raise InapplicableError("the model is not used for chat")
    if not (template := model.release.template):
        raise BlockedError(
            Finding(
                code="template-missing",
                status=Status.FAIL,
                blame="model",
                summary="the model is used for chat and has no chat template",
                cause="no file of the release has a default chat_template",
                fix="save the template that the model was trained with as chat_template.jinja",
            )
        )
    chat = Conversation(model, template)
    if QUESTION not in chat.render(prompt=True) or ANSWER not in chat.after_question(chat.reply):
        raise BlockedError(
            broken_template(template, "it refuses or leaves out the text of a user's or an assistant's message")
        )
    return chat


@per_model
def turn_end(model: Model) -> Marker:
    chat, vocabulary = conversation(model), model.vocabulary
    declared = _declared_stops(model)
    tail = chat.after_question(chat.reply).rpartition(ANSWER)[2]
    before_next = chat.after_question(chat.reply, chats.USER_AGAIN).rpartition(ANSWER)[2].partition(FOLLOW_UP)[0]
    at_the_end, in_the_middle = _markers(model, tail), _markers(model, before_next)
    # What follows only the last turn, such as a document's EOS, is not what the model writes after every turn.
    shared = [
        a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(at_the_end, in_the_middle, strict=False))
    ]
    closing = shared or at_the_end
    if stop := next((marker for marker in closing if marker.id in declared), None):
        return stop
    # Some families have no closing marker, and stop on the one that opens the next turn.
    if not closing and in_the_middle and in_the_middle[0].id in declared:
        return in_the_middle[0]
    if not closing:
        raise BlockedError(_endless(model, chat, tail, in_the_middle))
    after_user = vocabulary.markers_in(chat.after_question())
    return next((marker for marker in closing if marker in after_user), closing[-1])


@per_model
def turns(model: Model) -> list[Turn]:
    """A plain reply and, where the template writes them, one with a thought and one with a tool call."""
    chat, end = conversation(model), turn_end(model)
    stops = _declared_stops(model) | {end.id}
    found: list[Turn] = []
    for message, last_words, tools in (
        (chats.ASSISTANT, ANSWER, False),
        (chats.THINKING, ANSWER, False),
        (chats.TOOL_CALL, chats.ARGUMENT, True),
    ):
        before, words, after = chat.after_question(message, tools=tools).rpartition(last_words)
        if not words:
            continue
        # The question's own ending and the assistant's header are in the prompt, and the model does not write them.
        prompt = chat.after_question(prompt=True, tools=tools)
        before = before[len(common_prefix(model, prompt, before)) :].rpartition(end.text)[2]
        closer = _tool_call_end(model, after, stops) if tools else end
        if closer:
            found.append(
                Turn(before + words + (after.partition(closer.text)[0] if closer.text in after else ""), closer)
            )
    return list(dict.fromkeys(found))


def _tool_call_end(model: Model, after: str, stops: set[int]) -> Marker | None:
    """A stop, or else the special token that the template writes last and never writes after a plain reply."""
    chat, markers = conversation(model), _markers(model, after)
    if stop := next((marker for marker in markers if marker.id in stops), None):
        return stop
    plain = _markers(model, chat.after_question(chat.reply).rpartition(ANSWER)[2])
    return markers[-1] if plain and markers and markers[-1].special and markers[-1] not in plain else None


def known_turn_end(model: Model) -> Marker | None:
    """For checks that can do without it. The chat and stopping checks report why there is none."""
    with suppress(BlockedError, InapplicableError, TemplateError):
        return turn_end(model)
    return None


def common_prefix(model: Model, first: str, second: str) -> str:
    """It never ends inside a marker."""
    length = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
    for text in (first, second):
        for match in model.vocabulary.marker_pattern.finditer(text):
            length = match.start() if match.start() < length < match.end() else length
    return first[:length]


def _markers(model: Model, text: str) -> list[Marker]:
    """Some vocabularies add runs of whitespace as tokens, which end nothing unless they are declared to."""
    return [
        marker
        for marker in model.vocabulary.markers_in(text)
        if marker.text.strip() or marker.id in _declared_stops(model)
    ]


def _declared_stops(model: Model) -> set[int]:
    return {item.id for item in model.release.declarations if item.role in STOP_ROLES and item.id is not None}


def _endless(model: Model, chat: Conversation, tail: str, following: list[Marker]) -> Finding:
    place, eos = chat.template.place, model.release.roles.get("eos")
    eos_text = quote(eos.text) if eos and eos.text else "the EOS token"
    written = tail.strip()
    return Finding(
        code="turn-end-not-a-token" if written else "turn-never-ends",
        status=Status.FAIL,
        blame="model",
        summary="the chat template ends the assistant's turn with no token that an engine could stop on",
        cause=f"{place} writes {quote(written)} after a reply, and that is not an added token"
        if written
        else f"{place} writes nothing after a reply",
        fix=f"end the turn with {eos_text} in the template"
        + (f", or add {quote(written)} to the vocabulary and the stop lists and train it" if written else "")
        + (
            f", or list {quote(following[0].text)} as a stop if the model writes that"
            if following and not written
            else ""
        )
        + "; for a base model, set `use: completion` in models.yaml",
        examples=(Example(text=ANSWER + tail),),
    )
