"""Whether a tool call that the live model is forced to make comes back from a running server as a call."""

import json
from contextlib import suppress

from tokparity.backends.deployment import BadRequestError, api_key, without_key
from tokparity.backends.protocol import Answer, Chat
from tokparity.checks.conversations.support import support
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.results import Example, Support
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.inputs import chat_features
from tokparity.inputs.replies import AssistantMessage

CALL_LIMIT = 512  # tokens
_QUESTION = "Use the tool: how high will the river be in Ulm in 2 days?"
_NAME = "flood_forecast"
_ARGUMENTS = {"days": 2, "town": "Ulm"}


class EndpointCallLost(Fault, code="endpoint-call-lost", grade=FAIL, blame="unknown"):
    """A running server does not hand back a forced tool call."""

    hurts = "Agents that use the server get no call, or one that their tool cannot take."
    advice = "Start the server with the parsers that `tokparity check --backend` finds for its engine."

    streamed: bool

    @property
    def where(self) -> str:
        return "at the endpoint when it streams" if self.streamed else "at the endpoint"

    def summary(self) -> str:
        return f"a forced tool call does not come back as a call {self.where}"

    def cause(self) -> str:
        return "it has no parser that fits the model's calls, or it ignores tool_choice"

    def proposed_fix(self) -> Fix:
        return Fix(
            "check these files with --backend for the server's engine, and start it with the command that is given"
        )

    def values(self) -> dict[str, object]:
        return {"streamed": self.streamed}


class EndpointCallUnfit(EndpointCallLost):
    def summary(self) -> str:
        return f"a forced tool call does not fit the tool's schema {self.where}"

    def cause(self) -> str:
        return "its parser changes the call, or it does not hold the model to the schema"

    def values(self) -> dict[str, object]:
        return {"case": "schema", **super().values()}


class EndpointRefusesCall(EndpointCallLost):
    error: str

    def summary(self) -> str:
        return f"a request for a tool call gets an error {self.where}"

    def cause(self) -> str:
        return self.error

    def values(self) -> dict[str, object]:
        return {"case": "refused", **super().values()}


def call_request(model: Model) -> Chat:
    """Make a chat that offers one tool, and asks for it."""
    opening = conversation(model).opening
    if support(model)[chat_features.TOOLS].support is not Support.WORKS:
        raise InapplicableError("the chat template takes no tools")
    messages = [*opening[:-1], {"role": "user", "content": _QUESTION}]
    tools = AssistantMessage(calls=((_NAME, _ARGUMENTS),)).tools
    return {"messages": messages, "tools": tools, "add_generation_prompt": True}


def call_fault(answer: Answer, *, streamed: bool) -> Fault | None:
    """Judge one answer. Raises UnavailableError if it shows nothing about the server's tool calls."""
    if "error" in answer:
        if answer["error_type"] == BadRequestError.__name__ and not streamed:  # it may be meant for chat alone
            raise UnavailableError(f"the endpoint does not let a client force a tool call: {answer['error']}")
        return EndpointRefusesCall(streamed=streamed, error=answer["error"])
    calls = answer["calls"]
    is_cut_off = answer.get("finish") == "length"
    # A small model may repeat its call until the limit cuts the last one off.
    whole_calls = calls[:-1] if is_cut_off else calls
    if whole_calls and all(name == _NAME and _fits_the_schema(arguments) for name, arguments in whole_calls):
        return None
    if is_cut_off and not whole_calls:
        raise UnavailableError(f"the model had finished no call after {CALL_LIMIT} tokens")
    actual = "; ".join(f"{name}({arguments})" for name, arguments in calls) or answer["thought"] + answer["content"]
    example = Example(
        text=_QUESTION,
        expected=f"a call such as {_NAME}({json.dumps(_ARGUMENTS)})",
        actual=without_key(actual, api_key()),
        expected_from="expected reply",
    )
    fault_class = EndpointCallUnfit if calls else EndpointCallLost
    return fault_class(streamed=streamed, examples=(example,))


def _fits_the_schema(arguments: str) -> bool:
    """The values are the model's own choice, so only their names and types count."""
    with suppress(ValueError, RecursionError):
        given = json.loads(arguments)
        return isinstance(given, dict) and all(type(given.get(key)) is type(value) for key, value in _ARGUMENTS.items())
    return False
