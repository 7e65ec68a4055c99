"""Everything in a request with tools matters to the prompt, and can be read back from it."""

from typing import Any

import pytest
from hypothesis import given

from tokparity.checks.conversations.support import chat_of, writes_calls, writes_tools
from tokparity.checks.requests import calls, definitions
from tokparity.checks.requests.subject import Requests
from tokparity.core.faults import FAIL, NOTE, WARN
from tokparity.inputs import tool_calls, tool_schemas
from tokparity.inputs.chat_features import TOOLS
from tokparity.inputs.conversations import SMALLEST
from tokparity.plugin import Findings, InapplicableError, Model, check
from tokparity.search.properties import UnfitError


@pytest.fixture
def with_tools(model: Model, found: Findings) -> Requests:
    if not writes_tools(model):
        raise InapplicableError("the chat template shows the model no tools")
    return Requests(model, found, tool_schemas.fixed_tools())


@pytest.fixture
def calling_model(model: Model) -> Model:
    if not writes_calls(model):
        raise InapplicableError("the chat template does not write even the plainest tool call whole")
    return model


@pytest.fixture
def with_arguments(calling_model: Model, found: Findings) -> Requests:
    return Requests(calling_model, found, tool_calls.FIXED_ARGUMENTS)


@pytest.fixture
def with_results(calling_model: Model, found: Findings) -> Requests:
    return Requests(calling_model, found, tool_calls.fixed_exchanges())


@check("chat.tools")
@given(tool=tool_schemas.tools())
def test_each_value_of_a_tool_matters(with_tools: Requests, tool: tool_schemas.ToolOutline) -> None:
    """Any tool renders, and a change to any value of its definition but a title changes the prompt."""
    chat = chat_of(with_tools.model, SMALLEST[TOOLS])
    chat["tools"] = [tool.definition()]
    prompt = with_tools.prompt(chat, str(tool), grade_of_a_crash=WARN)
    with_tools.forbid(definitions.ignored_values(with_tools, prompt, str(tool)))


@check("chat.arguments")
@given(value=tool_calls.argument_values())
def test_an_argument_keeps_its_meaning(with_arguments: Requests, value: Any) -> None:
    """An argument of any JSON type is in the prompt, and reads back the same where the call is JSON or Python."""
    calls.require_taken(with_arguments, value)
    chat = tool_calls.chat_with_arguments({tool_calls.ARGUMENT_NAME: value})
    request = f"a tool call with an argument of type {tool_calls.json_type(value)}"
    prompt = with_arguments.prompt(chat, request, grade_of_a_crash=WARN if value is None else FAIL)
    with_arguments.forbid(calls.ignored_argument(with_arguments, prompt, value))
    with_arguments.forbid(calls.unreadable_as_json(prompt, value))
    with_arguments.forbid(calls.unreadable_as_python(prompt, value))


@check("chat.results")
@given(exchange=tool_calls.exchanges())
def test_a_result_is_tied_to_its_call(with_results: Requests, exchange: tool_calls.CallsAndResults) -> None:
    """Where the prompt says whose result it is, that is its own call, with ids or without and in any order."""
    calls.require_supported(with_results, exchange)
    prompt = with_results.prompt(exchange.chat(), str(exchange), grade_of_a_crash=WARN if exchange.has_ids else NOTE)
    if not prompt.is_whole:
        raise UnfitError  # chat.content reports what is lost
    with_results.forbid(calls.wrong_labels(prompt, exchange))
    with_results.forbid(calls.depends_on_hidden_ids(with_results, prompt, exchange))
