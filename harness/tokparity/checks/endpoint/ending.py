"""Whether a running server's reply ends with the turn."""

from collections.abc import Iterator
from typing import Any

from tokparity.backends.backend import Backend
from tokparity.backends.deployment import api_key, without_key
from tokparity.backends.protocol import Answer
from tokparity.codes import Code
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, Fault
from tokparity.core.results import Example
from tokparity.facts.chat import conversation, rendered_or_refusal
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags, thinking_switches
from tokparity.facts.turns import turn_end
from tokparity.inputs.chats import ANSWER, FOLLOW_UP, USER_AGAIN

REQUEST = "Answer with one word: which is wet, water or sand?"
_LIMIT = 256

RUNS_ON = Code("endpoint-reply-end", FAIL, "unknown", "A running server's reply does not end with its turn.").says(
    summary="replies run on at the endpoint: asked for one word, it does not stop in {limit} tokens",
    cause="it does not stop at {token}, the end-of-turn token, or its model does not write that",
    fix="correct what eos.declared and endpoint.prompt find, and deploy again; else add {token} to the server's stops",
    values="token",
    hurts="The server's users get replies that run on, are empty, or show the end-of-turn token.",
    advice="Correct what eos.declared and endpoint.prompt find, and deploy again. "
    "Then compare the server's own stop settings with what `tokparity stops` prints.",
)
LEAKS = RUNS_ON.says(
    case="leaks",
    summary="the endpoint's users see the end-of-turn token {token} in replies",
    cause="it takes {token} for ordinary text",
)
EMPTY = RUNS_ON.says(
    case="empty",
    summary="the endpoint's reply is empty: it ends before it has any text",
    cause="it stops at something other than {token}, or its model writes that at once",
    fix="correct what eos.declared and endpoint.prompt find, and remove the server's other stop strings",
)


RUNS_PAST = RUNS_ON.says(
    case="runs-past",
    summary="replies run on at the endpoint: it goes past the end-of-turn token {token}, and stops only later",
    cause="it does not stop at {token}, and leaves that token out of the text",
)


def ending_faults(model: Model, backend: Backend) -> Iterator[Fault]:
    plain = conversation(model)
    chat: Any = {"messages": [*plain.opening[:-1], {"role": "user", "content": REQUEST}], "add_generation_prompt": True}
    unthinking = chat | dict.fromkeys(thinking_switches(model), False)
    end, answer = turn_end(model), backend.live("reply", unthinking, _LIMIT)
    said, finish = answer["thought"] + answer["content"], answer.get("finish")
    if end.text.strip() and end.text in said:
        code = LEAKS
    elif finish == "stop" and _went_past_the_turn(model, answer):
        code = RUNS_PAST
    elif finish == "stop" and answer["content"].strip():
        _require_every_token_seen(model, answer)
        return
    elif finish == "stop":
        code = EMPTY
    elif finish != "length":
        raise UnavailableError(
            "the endpoint's finish reason is neither stop nor length, so how replies end is not known"
        )
    elif _is_thinking(model, rendered_or_refusal(model, plain.template, unthinking) or "", answer):
        raise UnavailableError(f"the model was still thinking after {_LIMIT} tokens, so how replies end is not known")
    else:
        code = RUNS_ON
    example = Example(text=without_key(said, api_key()))
    yield code.at(token=model.vocabulary.token(end.id), limit=_LIMIT).but(examples=(example,))


def _went_past_the_turn(model: Model, answer: Answer) -> bool:
    """Servers leave special tokens out of the text. Their log probabilities show them, and so does a next turn."""
    end = turn_end(model)
    if end.id in answer.get("ids", ())[:-1] or end.text in answer.get("tokens", ())[:-1]:
        return True
    chat = conversation(model)
    between = chat.after_question(chat.reply, USER_AGAIN).rpartition(ANSWER)[2].partition(FOLLOW_UP)[0]
    next_header = model.vocabulary.added_token_pattern.sub("", between)
    return bool(next_header.strip()) and next_header in answer["content"]


def _require_every_token_seen(model: Model, answer: Answer) -> None:
    """Without the tokens, their number must be that of the text and one stop token."""
    if answer.get("ids") or answer.get("tokens"):
        return
    shown = sum(map(len, model.special_reference.encode([answer["thought"], answer["content"]])))
    if "count" not in answer or answer["count"] > shown + 1:
        problem = "it gives no log probabilities, and its count of tokens does not show that it wrote only this text"
        raise UnavailableError(f"the endpoint may have gone past a stop token: {problem}")


def _is_thinking(model: Model, prompt: str, answer: Answer) -> bool:
    """A server without a parser leaves the thought in the content, where the prompt may have opened it."""
    if answer["thought"] or not (tags := reasoning_tags(model)):
        return bool(answer["thought"]) and not answer["content"].strip()
    text = prompt.rpartition(REQUEST)[2] + answer["content"]
    return text.rfind(tags[0]) > text.rfind(tags[1])
