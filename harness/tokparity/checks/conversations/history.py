"""Each request's prompt begins with the previous one's, which lets a server keep its cache between them."""

import itertools
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from tokparity.backends.protocol import CLOCK, Chat, Ids
from tokparity.checks.conversations.prompt import ConversationFault, RenderedChat
from tokparity.core.faults import NOTE, WARN, Fix
from tokparity.core.text import excerpt, quote
from tokparity.facts.chat import renderings
from tokparity.facts.template_source import template_words
from tokparity.facts.turns import shared_length

_CONTEXT = 40  # characters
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
        return f"the chat template rewrites earlier turns, in {self.kind_of_chat}, which costs a server only some time"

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
        return f"the prompt ends in the middle of what is one token in training, in {self.kind_of_chat}"

    def whom_it_affects(self) -> str:
        return super().whom_it_affects() or "the token is only whitespace, so no word changes"

    def cause(self) -> str:
        return f"{self.where} ends the generation prompt with {quote(self.ending)}, which joins what follows it"

    def proposed_fix(self) -> Fix:
        return Fix("end the generation prompt where a token ends: before a space, and not after it")


class PromptDependsOnClock(ConversationFault, code="prompt-depends-on-clock", grade=NOTE):
    """The prompt holds the date or the time."""

    hurts = "Whoever compares prompts or evaluations between days sees them differ."
    advice = "The template needs no change. Fix the clock in tests and evaluations that must repeat."

    def summary(self) -> str:
        return "the same chat has different ids from day to day: the prompt holds the date or the time"

    def cause(self) -> str:
        return f"{self.where} calls strftime_now"

    def proposed_fix(self) -> Fix:
        return Fix("none is needed; tokparity fixes the clock when it compares, and so should your tests")


class _Joint(NamedTuple):
    """The place where a request's prompt ends within the next one's.

    A tokenizer first cuts a text at its added tokens, so only the stretch between the two nearest can get other ids.
    """

    before: str  # from the last added token to the end of the earlier prompt
    across: str  # from the same token to the end of the next one
    ending: str
    offset: int


def broken_prefixes(prompt: RenderedChat) -> Iterator[ConversationFault]:
    yield from prompt.in_bulk(_broken_prefixes_of_each)


def _broken_prefixes_of_each(prompts: list[RenderedChat]) -> list[list[ConversationFault]]:
    model = prompts[0].model
    results = renderings(model, (request for prompt in prompts for request in _requests(prompt)))
    steps = []
    for prompt in prompts:
        own_results = itertools.islice(results, len(_request_lengths(prompt)))
        pairs = itertools.pairwise(own_results)
        steps.append([_step(prompt, one.text, other.text) for one, other in pairs if not (one.error or other.error)])
    joints = [step for own_steps in steps for step in own_steps if isinstance(step, _Joint)]
    texts = list({text: None for joint in joints for text in (joint.before, joint.across)})
    ids = dict(zip(texts, model.special_reference.encode(texts, remember=False), strict=True)) if texts else {}
    return [list(_faults_in(own_steps, ids)) for own_steps in steps]


def _faults_in(steps: list[HistoryRewritten | _Joint], ids: dict[str, Ids]) -> Iterator[ConversationFault]:
    for step in steps:
        if isinstance(step, HistoryRewritten):
            yield step
        elif ids[step.across][: len(ids[step.before])] != ids[step.before]:
            # Whitespace that joins whitespace, as around empty reasoning, changes no word.
            grade = NOTE if step.across[len(step.before) :][:1].isspace() else WARN
            yield PromptEndsInsideAToken(ending=step.ending, offset=step.offset, grade=grade)


def _step(prompt: RenderedChat, earlier: str, later: str) -> HistoryRewritten | _Joint:
    """Compare the prompts of two successive requests as text."""
    if not later.startswith(earlier):
        shared = shared_length(earlier, later)
        offset = shared if prompt.text.startswith(later) else None
        before, after = (excerpt(text, shared, shared + _CONTEXT) for text in (earlier, later))
        return HistoryRewritten(earlier=before, later=after, offset=offset)
    added_tokens = prompt.model.vocabulary.added_token_pattern
    start = max((token.start() for token in added_tokens.finditer(earlier)), default=0)
    following = added_tokens.search(later, len(earlier))
    end = following.end() if following else len(later)
    return _Joint(earlier[start:], later[start:end], ending=earlier[-20:], offset=len(earlier) - 1)


def _request_lengths(prompt: RenderedChat) -> list[int]:
    """Count the messages in each request that a client sends in the course of this chat, if it sends several."""
    messages = prompt.messages
    lengths = [index for index in range(1, len(messages)) if messages[index]["role"] == "assistant"]
    if messages[-1]["role"] != "assistant":
        lengths.append(len(messages))
    return lengths if len(lengths) > 1 else []


def _requests(prompt: RenderedChat) -> Iterator[Chat]:
    for length in _request_lengths(prompt):
        yield {**prompt.chat, "messages": prompt.messages[:length], "add_generation_prompt": True}


def clock(prompt: RenderedChat) -> Iterator[ConversationFault]:
    if "strftime_now" not in template_words(prompt.model):
        return
    later = prompt.in_bulk(_prompts_at_a_later_time)
    if later != prompt.text:
        yield PromptDependsOnClock(offset=shared_length(later, prompt.text))


def _prompts_at_a_later_time(prompts: list[RenderedChat]) -> list[str]:
    return [result.text for result in renderings(prompts[0].model, (prompt.chat for prompt in prompts), _LATER_CLOCK)]
