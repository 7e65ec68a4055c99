"""How the message that a client gets differs from the one that was said."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from tokparity.backends.protocol import Answer
from tokparity.checks.reply.exchanges import Answers, Exchange
from tokparity.codes import FAIL, WARN, Code, Example
from tokparity.inputs.replies import Said
from tokparity.text import one_line, quote

_HOW = "{' when it streams' if streamed else ' when it does not stream' if streamed is false else ''}"

NOT_A_CALL = Code("call-not-parsed", FAIL, "engine", "A server does not hand a tool call back as one.").says(
    summary="{engine} {'hands a tool call back as text' if as_text else 'loses a tool call'}" + _HOW
)
CALL_ALTERED = Code("call-altered", FAIL, "engine", "A server changes a call's name or arguments.").says(
    summary="{engine} changes {what}" + _HOW
)
NOT_A_THOUGHT = Code("thought-not-parsed", FAIL, "engine", "A server does not put a thought in its field.").says(
    summary="{engine} {what}" + _HOW
)
CONTENT_ALTERED = Code("content-altered", FAIL, "engine", "A server adds to a reply's text, or loses some.").says(
    summary="{engine} {what}" + _HOW
)
FINISH_WRONG = Code("finish-reason-wrong", WARN, "engine", "A server gives a reply another finish reason.").says(
    summary="{engine} {what}" + _HOW
)
REFUSED = Code("request-refused", FAIL, "engine", "A server answers a chat with an error.").says(
    summary="{engine} answers {what} with an error" + _HOW
)


@dataclass(frozen=True)
class Difference:
    code: Code
    what: str = ""
    as_text: bool = field(default=False, compare=False)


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
            meant, actual = _shown(said.content, said.thought, list(said.calls)), _shown_answer(answer)
            example = Example(text=exchange.written.text, expected=meant, actual=actual, expected_from="the message")
            is_both = difference.code in (one.code for one in other)
            results.setdefault(difference.code, Mismatch(difference, None if is_both else streamed, example))
    return list(results.values())


def _differences(said: Said, answer: Answer) -> Iterator[Difference]:
    """What follows from an earlier one is left out."""
    if "error" in answer:
        yield Difference(REFUSED, "a chat with tools" if said.calls else "a plain chat")
        return
    content, thought, calls = answer["content"].strip(), answer["thought"].strip(), _calls(answer)
    if said.calls and not calls:
        yield Difference(NOT_A_CALL, as_text=said.calls[0][0] in content + thought)
    elif _json(calls) != _json(said.calls):
        same_names = [name for name, _ in calls] == [name for name, _ in said.calls]
        what = "the arguments of a call" if same_names else "the name of a call"
        yield Difference(CALL_ALTERED, what if len(calls) == len(said.calls) else "the number of calls")
    if said.thought and said.thought in content:
        yield Difference(NOT_A_THOUGHT, "leaves a thought in the reply's content")
    elif said.calls and not calls:
        return
    elif thought != said.thought:
        what = "takes more for the thought than it is" if said.thought in thought else "loses a thought"
        yield Difference(NOT_A_THOUGHT, what)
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
    parts = [f"thought: {thought.strip()}"] * bool(thought.strip()) + [f"content: {content.strip()}"] * bool(
        content.strip()
    )
    return "; ".join([*parts, *(f"call: {name}({_json(arguments)})" for name, arguments in calls)]) or "nothing"
