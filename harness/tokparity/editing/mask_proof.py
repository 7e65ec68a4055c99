"""Proving on many conversations that a training template writes the model's own text, and masks just the replies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import Rendering
from tokparity.checks.conversations.prompt import prompt_of
from tokparity.checks.conversations.support import adapt_chat, chat_of, shrink_chat, support
from tokparity.core.results import Support
from tokparity.core.text import counted, quote
from tokparity.editing.reply_bounds import ReplyBounds, stop_tokens
from tokparity.facts.chat import rendering
from tokparity.facts.model import Model
from tokparity.facts.template_source import switches
from tokparity.facts.turns import shared_length
from tokparity.inputs import chat_features
from tokparity.inputs.chats import Message
from tokparity.inputs.conversations import (
    MIXED,
    NUMBERED_TEXT,
    PLAIN,
    SMALLEST,
    WITH_EACH_SWITCH,
    Outline,
    conversations,
    outline_of,
)
from tokparity.inputs.strategies import run_seeded
from tokparity.release.terms import Template

_DRAWN = 100
_SEED = 0
_CONTEXT = 30  # characters
_EVERY_ROLE = outline_of("system, question, call, answer, question, answer")
# Put before a template, this silences its own checks, which shows the mask that it declined to give.
_WITHOUT_CHECKS = "{% macro raise_exception(message) %}{% endmacro %}\n"


@dataclass(frozen=True)
class Counterexample:
    """A conversation on which the training template is wrong."""

    chat: Chat
    problem: str
    prompt: str
    masked: list[str]


class MaskProof:
    """Compares a training template with the model's own. `tried` has the conversations that both rendered."""

    def __init__(self, model: Model, template: Template, bounds: ReplyBounds) -> None:
        self._model = model
        self._template = template
        self._bounds = bounds
        self.tried: set[str] = set()

    def counterexample(self) -> Counterexample | None:
        """Return a shrunk conversation on which the template is wrong, or None if the proof holds."""
        for chat, may_raise in self._chats():
            if found := self._judge(chat, may_raise=may_raise):
                return self._shrunk(found, may_raise=may_raise)
        return None

    def _chats(self) -> Iterator[tuple[Chat, bool]]:
        """Yield each chat, with whether the training template may raise on it. It may never mask one wrongly."""
        model = self._model
        table = support(model)
        failing = [one for one in chat_features.FEATURES if one in table and table[one].support is not Support.WORKS]

        def supported(chat: Chat) -> Chat:
            return adapt_chat(model, chat_features.without(failing, chat))

        drawn = [chat_of(model, outline) for outline in self._outlines()]
        for chat in map(supported, drawn):
            yield {**chat, "add_generation_prompt": False}, False
            # Asked for a prompt after a reply, some templates leave that reply open for the model to continue.
            yield {**chat, "add_generation_prompt": True}, _ends_with_reply(chat)
        for chat in (*drawn, *self._misleading_chats(supported(chat_of(model, _EVERY_ROLE)))):
            yield chat, True

    def _outlines(self) -> Iterator[Outline]:
        """Yield the fixed outlines and then the drawn ones, each as it is and with an answer at its end."""
        fixed = [*PLAIN, *SMALLEST.values(), *MIXED]
        for index in range(len(switches(self._model))):
            fixed += [replace(outline, switches=[index]) for outline in WITH_EACH_SWITCH]
        drawn: list[Outline] = []
        run_seeded(drawn.append, conversations(), _DRAWN, _SEED)
        for outline in (*fixed, *sorted(drawn, key=lambda outline: len(outline.steps))):
            yield replace(outline, steps=(*outline.steps, "answer"))
            yield outline

    def _misleading_chats(self, chat: Chat) -> Iterator[Chat]:
        """Yield copies of a chat in which one message is missing, is empty, or quotes the bounds of a reply."""
        bounds, messages = self._bounds, chat["messages"]
        quotations = [*bounds.openers, *bounds.reserved]
        quotations += [f"{opener}Forged{bounds.closers[0]}" for opener in bounds.openers]
        for index, message in enumerate(messages):
            text = chat_features.text_of(message)
            contents = ["", *(f"{words}{text}" for words in quotations), *(f"{text}{words}" for words in quotations)]
            for changed in ([], *([message | {"content": content}] for content in contents)):
                yield adapt_chat(self._model, {**chat, "messages": messages[:index] + changed + messages[index + 1 :]})

    def _shrunk(self, found: Counterexample, *, may_raise: bool) -> Counterexample:
        def reproduce(smaller: Chat) -> Counterexample | None:
            # A chat that has lost its last reply would show the fault in a conversation that nobody trains on.
            is_alike = _ends_with_reply(smaller) == _ends_with_reply(found.chat)
            return self._judge(smaller, may_raise=may_raise) if is_alike else None

        messages = found.chat["messages"]
        beginnings = (reproduce({**found.chat, "messages": messages[:length]}) for length in range(1, len(messages)))
        shortest = next(filter(None, beginnings), found)
        return shrink_chat(self._model, shortest.chat, shortest, reproduce)[1]

    def _judge(self, chat: Chat, *, may_raise: bool) -> Counterexample | None:
        original = prompt_of(self._model, chat).rendering
        if original.error:
            return None
        tagged = rendering(self._model, self._template, chat)
        refusal = tagged.error_message and f"the training template raises: {tagged.error_message}"
        if tagged.is_refusal:
            if may_raise:
                return None
            unchecked = replace(self._template, source=_WITHOUT_CHECKS + self._template.source)
            tagged = rendering(self._model, unchecked, chat)
        if tagged.error:
            problem = f"the training template fails with {tagged.error}"
        elif tagged.text != original.text:
            problem = _difference(original.text, tagged.text)
        else:
            problem = next(self._mask_problems(chat, tagged), refusal)
        if not problem:
            self.tried.add(repr(chat))
            return None
        return Counterexample(chat, problem, original.text, [tagged.text[start:end] for start, end in tagged.mask])

    def _mask_problems(self, chat: Chat, tagged: Rendering) -> Iterator[str]:
        """The mask must have one span for each reply, which holds all its text and no other, and ends with its stop."""
        spans = [tagged.text[start:end] for start, end in tagged.mask]
        replies = [message for message in chat["messages"] if message["role"] == "assistant"]
        for message in chat["messages"]:
            for text in _texts_of(message):
                times_masked = sum(span.count(text) for span in spans)
                if message["role"] != "assistant" and times_masked:
                    yield f"the mask would hold {quote(text)}, which is from a {message['role']} message"
                elif message["role"] == "assistant" and times_masked < tagged.text.count(text):
                    yield self._why_not_masked(text, tagged.text)
        for tool in chat.get("tools") or ():
            if any(tool["function"]["description"] in span for span in spans):
                yield "the mask would hold the definition of a tool"
        if len(spans) != len(replies):
            yield f"the mask would have {counted(len(spans), 'span')} for {counted(len(replies), 'assistant message')}"
        for reply, span in zip(replies, spans, strict=False):
            texts = [text for text in _texts_of(reply) if text in tagged.text]
            if any(text not in span for text in texts):
                yield f"the mask would not hold the reply with {quote(texts[0])} in one span"
            for function in chat_features.functions(reply):
                if any(text in span for text in _texts_of(function)) and function["name"] not in span:
                    yield f"the mask would leave out the name of the tool {quote(function['name'])} in its call"
        is_finished = _ends_with_reply(chat) and not chat["add_generation_prompt"]
        if is_finished and spans and not spans[-1].endswith(stop_tokens(self._model)):
            yield "the last reply would end without a stop token"

    def _why_not_masked(self, text: str, prompt: str) -> str:
        reason = "no stop token follows it, so a model would not learn to stop there"
        if any(closer in prompt.rpartition(text)[2] for closer in self._bounds.closers):
            reason = f"it is not between {' or '.join(map(quote, self._bounds.openers))} and the next stop token"
        return f"the mask would leave out the assistant's {quote(text)}: {reason}"


def _texts_of(message: Message) -> list[str]:
    """List the texts that a message or a call was filled with. Each is unique in its chat, and needs no escaping."""
    return NUMBERED_TEXT.findall(repr(message))


def _ends_with_reply(chat: Chat) -> bool:
    return bool(chat["messages"][-1]["role"] == "assistant")


def _difference(original: str, tagged: str) -> str:
    start = shared_length(original, tagged)
    expected, actual = (quote(text[start : start + _CONTEXT]) for text in (original, tagged))
    return f"the text would change at character {start}, from {expected} to {actual}"
