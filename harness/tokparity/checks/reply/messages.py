"""Compare the message that a client gets from a server with the one that the test model wrote.

A fault here has two parts. Its class is the symptom, which gives the code. Its `diagnosis` is the cause, and most
causes can give several symptoms.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from tokparity.backends.protocol import Answer
from tokparity.checks.reply.exchanges import ServedReply
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.results import Blame, Example, Proof
from tokparity.core.text import one_line, quote
from tokparity.inputs.replies import AssistantMessage

_Calls = list[tuple[str, object]]  # each a name, with its parsed arguments


class Diagnosis:
    """Why a server does not hand a message back. Each subclass is a frozen dataclass that words one cause."""

    case: ClassVar[str]  # tells the causes apart in a baseline
    blame: ClassVar[Blame | None] = None  # if it is None, the fault's place decides

    def cause(self, fault: "ReplyFault") -> str:
        raise NotImplementedError

    def fix(self, fault: "ReplyFault") -> Fix:
        raise NotImplementedError

    def values(self, fault: "ReplyFault") -> dict[str, object]:
        return {"engine": fault.engine}


@dataclass(frozen=True)
class ParserMisreads(Diagnosis):
    """The server's parser is at fault. This is the cause that remains when no other is found."""

    case = "parser"
    blame = "engine"

    def cause(self, fault: "ReplyFault") -> str:
        return f"the test model wrote the reply as the chat template does, and {fault.engine}'s parser misreads it"

    def fix(self, fault: "ReplyFault") -> Fix:
        return Fix(f"try a later {fault.engine}, or report this reply to its project")

    def values(self, fault: "ReplyFault") -> dict[str, object]:
        return {"engine": fault.engine, "what": fault.detail(), "streamed": fault.streamed}


class ReplyFault(Fault, blame="engine"):
    """A server hands back another message than the test model wrote."""

    advice = (
        "The finding's cause says whether a token's type, the chat template or the server's parser is at fault. "
        "Correct the file that it names, or else try another parser or a later version of the server."
    )

    engine: str
    streamed: bool | None = None  # None if it happens both with and without streaming
    diagnosis: Diagnosis = ParserMisreads()

    def detail(self) -> str:
        """Say how exactly the message differs. Baselines store these words, so they must never change."""
        return ""

    @property
    def where(self) -> str:
        if self.streamed is None:
            return f"in {self.engine}"
        return f"in {self.engine} when it {'streams' if self.streamed else 'does not stream'}"

    @property
    def blame(self) -> Blame:
        if self.proof is Proof.COULD_NOT_TRY:
            return "unknown"
        return self.diagnosis.blame or self.place.blame

    def cause(self) -> str:
        cause = self.diagnosis.cause(self)
        if self.proof is Proof.COULD_NOT_TRY:
            return f"an experiment on an edited copy of the files could not run, so this is only a guess: {cause}"
        return cause

    def proposed_fix(self) -> Fix:
        fix = self.diagnosis.fix(self)
        if self.proof is Proof.COULD_NOT_TRY:
            return replace(fix, caveat="first run the check again, since the experiment may find another cause")
        return fix

    def values(self) -> dict[str, object]:
        return {"case": self.diagnosis.case, **self.diagnosis.values(self)}


class CallNotParsed(ReplyFault, code="call-not-parsed", grade=FAIL):
    """A server does not hand a tool call back as one."""

    hurts = "Agents get no tool_calls from the server, so the tool is never run."

    is_in_text: bool

    def summary(self) -> str:
        return f"tool calls {'come back as plain text' if self.is_in_text else 'are lost'} {self.where}"


class CallAltered(ReplyFault, code="call-altered", grade=FAIL):
    """A server changes a tool call's name or arguments."""

    hurts = "Agents run other calls than the model wrote, or fail to read them."

    changed: Literal["number", "name", "arguments"]

    def detail(self) -> str:
        return "the number of calls" if self.changed == "number" else f"the {self.changed} of a call"

    def summary(self) -> str:
        return f"tool calls come back altered {self.where}: it changes {self.detail()}"


class ReasoningNotParsed(ReplyFault, code="thought-not-parsed", grade=FAIL):
    """A server does not part reasoning from the answer."""

    hurts = "Users see reasoning in the answer, or miss part of either."


class ReasoningInContent(ReasoningNotParsed):
    def detail(self) -> str:
        return "leaves a thought in the reply's content"

    def summary(self) -> str:
        return f"reasoning comes back as content {self.where}"


class ReasoningNotReturned(ReasoningNotParsed):
    def detail(self) -> str:
        return "loses a thought"

    def summary(self) -> str:
        return f"reasoning is lost or changed {self.where}"


class TextTakenForReasoning(ReasoningNotParsed):
    def detail(self) -> str:
        return "takes more for the thought than it is"

    def summary(self) -> str:
        return f"other text comes back as reasoning {self.where}"


class ContentAltered(ReplyFault, code="content-altered", grade=FAIL):
    """A server adds to a reply's text, or loses some."""

    hurts = "Users see stray tags in a reply, or miss part of it."

    stray_text: str  # empty unless the whole text came back with something more

    def detail(self) -> str:
        if self.stray_text:
            return f"leaves {quote(one_line(self.stray_text))} in the reply's content"
        return "loses or changes the reply's text"

    def summary(self) -> str:
        return f"replies come back altered {self.where}: it {self.detail()}"


class FinishReasonWrong(ReplyFault, code="finish-reason-wrong", grade=WARN):
    """A server gives a reply another finish reason."""

    hurts = "Clients that go by finish_reason miss a tool call, or take a whole reply for a cut one."

    actual: str | None
    expected: str

    def detail(self) -> str:
        return f'gives the finish reason {json.dumps(self.actual)} in place of "{self.expected}"'

    def summary(self) -> str:
        return f"clients are misled about why a reply ended {self.where}: it {self.detail()}"


class ChatGetsError(ReplyFault, code="request-refused", grade=FAIL):
    """A server answers a chat with an error."""

    hurts = "Clients that send such a chat get an error in place of a reply."

    has_tools: bool

    def detail(self) -> str:
        return "a chat with tools" if self.has_tools else "a plain chat"

    def summary(self) -> str:
        return f"{self.detail()} gets an error {self.where}"


def mismatches(reply: ServedReply) -> list[ReplyFault]:
    """Return the ways in which the two answers differ from the message: one fault for each code, not yet diagnosed."""
    completion = reply.exchange.completion
    message = completion.message
    expected = _in_one_line(message.content, message.reasoning, list(message.calls))
    faults: dict[str, ReplyFault] = {}
    for streamed, answer in ((False, reply.whole), (True, reply.streamed)):
        for fault in _compare(reply.engine, message, answer):
            if fault.code in faults:
                faults[fault.code] = replace(faults[fault.code], streamed=None)
            else:
                actual = _answer_in_one_line(answer)
                example = Example(
                    text=completion.text, expected=expected, actual=actual, expected_from="expected reply"
                )
                faults[fault.code] = replace(fault, streamed=streamed, examples=(example,))
    return list(faults.values())


def _compare(engine: str, message: AssistantMessage, answer: Answer) -> Iterator[ReplyFault]:
    """Yield the faults of one answer, leaving out those that follow from an earlier one."""
    if "error" in answer:
        yield ChatGetsError(engine=engine, has_tools=bool(message.calls))
        return
    content = answer["content"].strip()
    reasoning = answer["thought"].strip()
    calls = _parsed_calls(answer)
    are_calls_missing = bool(message.calls) and not calls

    if are_calls_missing:
        first_name = message.calls[0][0]
        yield CallNotParsed(engine=engine, is_in_text=first_name in content + reasoning)
    elif len(calls) != len(message.calls):
        yield CallAltered(engine=engine, changed="number")
    elif [name for name, _ in calls] != [name for name, _ in message.calls]:
        yield CallAltered(engine=engine, changed="name")
    elif _canonical_json(calls) != _canonical_json(message.calls):
        yield CallAltered(engine=engine, changed="arguments")

    if message.reasoning and message.reasoning in content:
        yield ReasoningInContent(engine=engine)
    elif are_calls_missing:
        return
    elif message.reasoning not in reasoning:
        yield ReasoningNotReturned(engine=engine)
    elif reasoning != message.reasoning:
        yield TextTakenForReasoning(engine=engine)
    elif content != message.content:
        stray_text = content.replace(message.content, "", 1).strip() if message.content in content else ""
        yield ContentAltered(engine=engine, stray_text=stray_text)

    expected_finish = "tool_calls" if calls else "stop"
    if answer.get("finish") != expected_finish:
        yield FinishReasonWrong(engine=engine, actual=answer.get("finish"), expected=expected_finish)


def _parsed_calls(answer: Answer) -> _Calls:
    calls: _Calls = []
    for name, arguments in answer["calls"]:
        try:
            calls.append((name, json.loads(arguments)))
        except ValueError:
            calls.append((name, arguments))
    return calls


def _canonical_json(value: object) -> str:
    """Serialise a value for comparison, since in Python 1 == True."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _answer_in_one_line(answer: Answer) -> str:
    if "error" in answer:
        return one_line(answer["error"])
    return _in_one_line(answer["content"], answer["thought"], _parsed_calls(answer))


def _in_one_line(content: str, reasoning: str, calls: _Calls) -> str:
    parts = []
    if reasoning.strip():
        parts.append(f"reasoning: {reasoning.strip()}")
    if content.strip():
        parts.append(f"content: {content.strip()}")
    parts += [f"call: {name}({_canonical_json(arguments)})" for name, arguments in calls]
    return "; ".join(parts) or "nothing"
