"""What lets a server keep its cache from one request to the next."""

import itertools
import os
from collections.abc import Iterator

from tokparity.backends.protocol import Chat
from tokparity.checks.conversations.prompt import Prompt, Violation
from tokparity.codes import Code
from tokparity.core.faults import NOTE, WARN
from tokparity.facts.chat import rendering, template_for

REWRITTEN = Code("history-rewritten", NOTE, "model", "A request's prompt is not how the next one's begins.").says(
    summary="servers must process earlier turns again: the chat template rewrites them, in {chat}",
    cause="{place}{where} writes {later|quoted} where the request before had {earlier|quoted}",
    fix="none is needed if that is by design; for multi-turn RL, train with a template that only appends",
    hurts="Users wait longer in long chats, and multi-turn RL trains on other tokens than the model was given.",
    advice="Nothing is needed if that is by design, as when earlier reasoning is dropped. "
    "For multi-turn RL, train with a template that only appends.",
)
SPLIT_OTHERWISE = Code("history-splits-otherwise", WARN, "model").says(
    meaning="The generation prompt ends inside a token of the finished turn.",
    summary="the prompt ends in other ids than in training: its end and the reply's start make one token, in {chat}",
    cause="{place}{where} ends the generation prompt with {earlier|quoted}, which joins what follows it",
    fix="end the generation prompt where a token ends: before a space, and not after it",
    hurts="Users may see replies start oddly, since the model never saw a prompt end there in training.",
    advice="End the generation prompt where a token ends, such as before a space and not after it.",
)
CLOCK = Code("prompt-depends-on-clock", NOTE, "model", "The prompt holds the date or the time.").says(
    summary="the same chat has other ids from day to day: the prompt holds the date or the time",
    cause="{place}{where} calls strftime_now",
    fix="none is needed; tokparity fixes the clock when it compares, and so should your tests",
    hurts="Whoever compares prompts or evaluations between days sees them differ.",
    advice="The template needs no change. Fix the clock in tests and evaluations that must repeat.",
)


def broken_prefixes(prompt: Prompt) -> Iterator[Violation]:
    messages, model = prompt.chat["messages"], prompt.model
    replies = [at for at, message in enumerate(messages) if at and message["role"] == "assistant"]
    requests = [_request(prompt, at) for at in (*replies, *[len(messages)] * (messages[-1]["role"] != "assistant"))]
    for earlier, later in itertools.pairwise(requests):
        if earlier is None or later is None:
            continue
        same = len(os.path.commonprefix([earlier, later]))  # noqa: RUF071 (these are no paths)
        if same < len(earlier):
            shown = {"earlier": earlier[same:][:40], "later": later[same:][:40]}
            yield Violation(REWRITTEN, at=same if prompt.text.startswith(later) else None, worst=NOTE, shown={**shown})
            continue
        first, second = model.special_reference.encode([earlier, later])
        if second[: len(first)] != first:
            # Whitespace that joins whitespace, as around an empty thought, changes no word.
            worst = NOTE if later[same:][:1].isspace() else WARN
            yield Violation(SPLIT_OTHERWISE, at=same - 1, worst=worst, shown={"earlier": earlier[-20:]})


def clock(prompt: Prompt) -> Iterator[Violation]:
    later = rendering(prompt.model, template_for(prompt.model, prompt.chat), prompt.chat, True)["text"]
    if later != prompt.text:
        yield Violation(CLOCK, at=len(os.path.commonprefix([later, prompt.text])), worst=NOTE)  # noqa: RUF071


def _request(prompt: Prompt, length: int) -> str | None:
    chat: Chat = {**prompt.chat, "messages": prompt.chat["messages"][:length], "add_generation_prompt": True}
    result = rendering(prompt.model, template_for(prompt.model, chat), chat)
    return None if result["error"] else result["text"]
