"""Each request's prompt begins with the previous one's, which lets a server keep its cache between them."""

import itertools
from collections.abc import Iterator
from datetime import timedelta

from tokparity.backends.protocol import CLOCK, Chat
from tokparity.checks.conversations.prompt import ConversationFault, RenderedChat
from tokparity.core.faults import NOTE, WARN, Fix
from tokparity.core.text import quote
from tokparity.facts.chat import rendering
from tokparity.facts.turns import shared_length

_LATER_CLOCK = CLOCK + timedelta(days=400, hours=5, minutes=7, seconds=11)


class HistoryRewritten(ConversationFault, code="history-rewritten", grade=NOTE):
    """A request's prompt is not how the next one's begins."""

    hurts = "Users wait longer in long chats, and multi-turn RL trains on other tokens than the model was given."
    advice = (
        "Nothing is needed if that is by design, as when earlier reasoning is dropped. "
        "For multi-turn RL, train with a template that only appends."
    )

    earlier: str
    later: str

    def summary(self) -> str:
        return f"servers must process earlier turns again: the chat template rewrites them, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} writes {quote(self.later)} where the request before had {quote(self.earlier)}"

    def proposed_fix(self) -> Fix:
        return Fix("none is needed if that is by design; for multi-turn RL, train with a template that only appends")


class PromptEndsInsideAToken(ConversationFault, code="history-splits-otherwise", grade=WARN):
    """The generation prompt ends inside a token of the finished turn."""

    hurts = "Users may see replies start oddly, since the model never saw a prompt end there in training."
    advice = "End the generation prompt where a token ends, such as before a space and not after it."

    ending: str

    def summary(self) -> str:
        return (
            "the prompt ends in other ids than in training: "
            f"its end and the reply's start make one token, in {self.kind_of_chat}"
        )

    def cause(self) -> str:
        return f"{self.where} ends the generation prompt with {quote(self.ending)}, which joins what follows it"

    def proposed_fix(self) -> Fix:
        return Fix("end the generation prompt where a token ends: before a space, and not after it")


class PromptDependsOnClock(ConversationFault, code="prompt-depends-on-clock", grade=NOTE):
    """The prompt holds the date or the time."""

    hurts = "Whoever compares prompts or evaluations between days sees them differ."
    advice = "The template needs no change. Fix the clock in tests and evaluations that must repeat."

    def summary(self) -> str:
        return "the same chat has other ids from day to day: the prompt holds the date or the time"

    def cause(self) -> str:
        return f"{self.where} calls strftime_now"

    def proposed_fix(self) -> Fix:
        return Fix("none is needed; tokparity fixes the clock when it compares, and so should your tests")


def broken_prefixes(prompt: RenderedChat) -> Iterator[ConversationFault]:
    for earlier, later in itertools.pairwise(_prompts_of_requests(prompt)):
        if earlier is None or later is None:
            continue
        shared = shared_length(earlier, later)
        if shared < len(earlier):
            offset = shared if prompt.text.startswith(later) else None
            yield HistoryRewritten(earlier=earlier[shared:][:40], later=later[shared:][:40], offset=offset)
            continue
        earlier_ids, later_ids = prompt.model.special_reference.encode([earlier, later])
        if later_ids[: len(earlier_ids)] != earlier_ids:
            # Whitespace that joins whitespace, as around empty reasoning, changes no word.
            grade = NOTE if later[shared:][:1].isspace() else WARN
            yield PromptEndsInsideAToken(ending=earlier[-20:], offset=shared - 1, grade=grade)


def _prompts_of_requests(prompt: RenderedChat) -> Iterator[str | None]:
    """Yield the prompt of each request that a client sends in the course of this chat, or None where it raises."""
    messages = prompt.messages
    lengths = [index for index in range(1, len(messages)) if prompt.role(index) == "assistant"]
    if messages[-1]["role"] != "assistant":
        lengths.append(len(messages))
    for length in lengths:
        request: Chat = {**prompt.chat, "messages": messages[:length], "add_generation_prompt": True}
        result = rendering(prompt.model, prompt.template, request)
        yield None if result.error else result.text


def clock(prompt: RenderedChat) -> Iterator[ConversationFault]:
    later = rendering(prompt.model, prompt.template, prompt.chat, _LATER_CLOCK).text
    if later != prompt.text:
        yield PromptDependsOnClock(offset=shared_length(later, prompt.text))
