"""How the message that a client gets differs from the one that was said."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from tokparity.backends.protocol import Answer
from tokparity.checks.reply.exchanges import Answers, Exchange
from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN
from tokparity.core.results import Example
from tokparity.core.text import one_line, quote
from tokparity.inputs.replies import AssistantMessage

_IN = " in {engine}{' when it streams' if streamed else ' when it does not stream' if streamed is false else ''}"
_FOLLOW_THE_CAUSE = (
    "The finding's cause says whether a token's type, the chat template or the server's parser is at fault. "
    "Correct the file that it names, or else try another parser or a later version of the server."
)

NOT_A_CALL = Code("call-not-parsed", FAIL, "engine", "A server does not hand a tool call back as one.").says(
    summary="tool calls {effect}" + _IN,
    hurts="Agents get no tool_calls from the server, so the tool is never run.",
    advice=_FOLLOW_THE_CAUSE,
)
CALL_ALTERED = Code("call-altered", FAIL, "engine", "A server changes a tool call's name or arguments.").says(
    summary="tool calls come back altered" + _IN + ": it changes {what}",
    hurts="Agents run other calls than the model wrote, or fail to read them.",
    advice=_FOLLOW_THE_CAUSE,
)
REASONING_NOT_PARSED = Code(
    "thought-not-parsed", FAIL, "engine", "A server does not part reasoning from the answer."
).says(
    summary="{effect}" + _IN,
    hurts="Users see reasoning in the answer, or miss part of either.",
    advice=_FOLLOW_THE_CAUSE,
)
CONTENT_ALTERED = Code("content-altered", FAIL, "engine", "A server adds to a reply's text, or loses some.").says(
    summary="replies come back altered" + _IN + ": it {what}",
    hurts="Users see stray tags in a reply, or miss part of it.",
    advice=_FOLLOW_THE_CAUSE,
)
FINISH_WRONG = Code("finish-reason-wrong", WARN, "engine", "A server gives a reply another finish reason.").says(
    summary="clients are misled about why a reply ended" + _IN + ": it {what}",
    hurts="Clients that go by finish_reason miss a tool call, or take a whole reply for a cut one.",
    advice=_FOLLOW_THE_CAUSE,
)
REFUSED = Code("request-refused", FAIL, "engine", "A server answers a chat with an error.").says(
    summary="{what} gets an error" + _IN,
    hurts="Clients that send such a chat get an error in place of a reply.",
    advice=_FOLLOW_THE_CAUSE,
)


@dataclass(frozen=True)
class Difference:
    code: Code
    what: str = ""
    effect: str = field(default="", compare=False)  # for the summary, as `what` is a value and cannot change


@dataclass(frozen=True)
class Mismatch:
    difference: Difference
    streamed: bool | None  # None if it is so both ways
    example: Example


def is_overruled(exchange: Exchange, answers: Answers) -> bool:
    """The server sampled other tokens than the script's, so its answer says nothing of them."""
    script, ids = exchange.script.reply, next((answer["ids"] for answer in answers if "ids" in answer), None)
    if ids is not None and any(said != sampled for said, sampled in zip(script, ids, strict=False)):
        return True
    counts = (
        len(answer["ids"]) if "ids" in answer else answer.get("count") for answer in answers if "error" not in answer
    )
    return any(count != len(script if ids is None else ids) for count in counts)


def mismatches(exchange: Exchange, answers: Answers) -> list[Mismatch]:
    said = exchange.written.said
    found = [list(_differences(said, answer)) for answer in answers]
    results: dict[Code, Mismatch] = {}
    for streamed, answer, own, other in zip((False, True), answers, found, reversed(found), strict=True):
        for difference in own:
            meant, actual = _shown(said.content, said.reasoning, list(said.calls)), _shown_answer(answer)
            example = Example(text=exchange.written.text, expected=meant, actual=actual, expected_from="expected reply")
            is_both = difference.code in (one.code for one in other)
            results.setdefault(difference.code, Mismatch(difference, None if is_both else streamed, example))
    return list(results.values())


def _differences(said: AssistantMessage, answer: Answer) -> Iterator[Difference]:
    """What follows from an earlier one is left out."""
    if "error" in answer:
        yield Difference(REFUSED, "a chat with tools" if said.calls else "a plain chat")
        return
    content, thought, calls = answer["content"].strip(), answer["thought"].strip(), _calls(answer)
    if said.calls and not calls:
        as_text = said.calls[0][0] in content + thought
        yield Difference(NOT_A_CALL, effect="come back as plain text" if as_text else "are lost")
    elif _json(calls) != _json(said.calls):
        same_names = [name for name, _ in calls] == [name for name, _ in said.calls]
        what = "the arguments of a call" if same_names else "the name of a call"
        yield Difference(CALL_ALTERED, what if len(calls) == len(said.calls) else "the number of calls")
    if said.reasoning and said.reasoning in content:
        yield Difference(
            REASONING_NOT_PARSED, "leaves a thought in the reply's content", "reasoning comes back as content"
        )
    elif said.calls and not calls:
        return
    elif said.reasoning not in thought:
        yield Difference(REASONING_NOT_PARSED, "loses a thought", "reasoning is lost or changed")
    elif thought != said.reasoning:
        yield Difference(
            REASONING_NOT_PARSED, "takes more for the thought than it is", "other text comes back as reasoning"
        )
    elif content != said.content:
        stray = content.replace(said.content, "", 1).strip() if said.content in content else None
        what = (
            f"leaves {quote(one_line(stray))} in the reply's content" if stray else "loses or changes the reply's text"
        )
        yield Difference(CONTENT_ALTERED, what)
    if (finish := answer.get("finish")) != (meant := "tool_calls" if calls else "stop"):
        yield Difference(FINISH_WRONG, f'gives the finish reason {json.dumps(finish)} in place of "{meant}"')


def _calls(answer: Answer) -> list[tuple[str, object]]:
    def parsed(arguments: str) -> object:
        with suppress(ValueError):
            return json.loads(arguments)
        return arguments

    return [(name, parsed(arguments)) for name, arguments in answer["calls"]]


def _json(value: object) -> str:
    """In which 1 is not true."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _shown_answer(answer: Answer) -> str:
    if "error" in answer:
        return one_line(answer["error"])
    return _shown(answer["content"], answer["thought"], _calls(answer))


def _shown(content: str, thought: str, calls: list[tuple[str, object]]) -> str:
    parts = [f"reasoning: {thought.strip()}"] * bool(thought.strip()) + [f"content: {content.strip()}"] * bool(
        content.strip()
    )
    return "; ".join([*parts, *(f"call: {name}({_json(arguments)})" for name, arguments in calls)]) or "nothing"
