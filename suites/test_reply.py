"""A server hands back the message that the model wrote, whole and streamed.

The model's chat template writes the message, and a test model writes those tokens through the server's chat endpoint.
"""

from hypothesis import given

from tokparity.checks import overviews
from tokparity.checks.reply import diagnosed, require_script_followed, serve, stop_fault
from tokparity.checks.reply.cuts import Streams, step_lengths
from tokparity.checks.reply.messages import mismatches
from tokparity.checks.reply.parsers import parser_advice
from tokparity.inputs import replies
from tokparity.plugin import Backend, Capability, Findings, Model, check


def expect_message_back(model: Model, backend: Backend, message: replies.AssistantMessage, found: Findings) -> None:
    reply = serve(model, backend, message)
    found.extend(parser_advice(model, backend, reply.exchange))
    require_script_followed(model, reply)
    if fault := stop_fault(model, backend, reply):
        found.add(fault)  # a reply that ends in the wrong place cannot be parsed rightly
    elif faults := mismatches(reply):
        found.extend(diagnosed(model, backend, reply, faults))
    found.inputs = 2  # without streaming, and with it


@check("reply.plain", needs=Capability.ANSWER, overview=overviews.of_parsers)
def test_text_comes_back_as_content(model: Model, backend: Backend, found: Findings) -> None:
    """A plain reply comes back as its content, with nothing added or lost, and with the finish reason stop."""
    expect_message_back(model, backend, replies.PLAIN, found)


@check("reply.thought", needs=Capability.ANSWER)
def test_reasoning_comes_back_in_its_field(model: Model, backend: Backend, found: Findings) -> None:
    """Reasoning comes back in its own field, and the answer after it as clean content."""
    expect_message_back(model, backend, replies.THINKING, found)


@check("reply.call", needs=Capability.ANSWER)
def test_a_call_comes_back_as_a_call(model: Model, backend: Backend, found: Findings) -> None:
    """A tool call, after reasoning, comes back with its name, typed arguments and the finish reason tool_calls."""
    expect_message_back(model, backend, replies.CALL, found)


@check("reply.parallel", needs=Capability.ANSWER)
def test_parallel_calls_all_come_back(model: Model, backend: Backend, found: Findings) -> None:
    """Two tool calls in one reply both come back, in order."""
    expect_message_back(model, backend, replies.PARALLEL, found)


@check("reply.arguments", needs=Capability.ANSWER)
def test_arguments_come_back_unaltered(model: Model, backend: Backend, found: Findings) -> None:
    """Arguments with quotes, line ends, nesting, non-ASCII text and digits in a string come back unaltered."""
    expect_message_back(model, backend, replies.ARGUMENTS, found)


@check("reply.cuts", needs=Capability.ANSWER | Capability.STEPS)
@given(lengths=step_lengths())
def test_the_message_does_not_depend_on_the_cuts(streams: Streams, backend: Backend, lengths: list[int]) -> None:
    """A streamed reply gives the same message wherever speculative decoding cuts it into steps."""
    for reply in streams.replies:
        streams.require_same_message(reply, lengths)
