"""A server hands back the message that the model said, whole and streamed.

The model's chat template writes the message, and a test model says those tokens through the server's chat endpoint.
"""

from tokparity.checks import overviews
from tokparity.checks.reply.causes import reply_faults
from tokparity.inputs import replies
from tokparity.plugin import Backend, Capability, Findings, Model, check

WAYS = 2  # whole, and streamed


@check("reply.plain", needs=Capability.ANSWER, overview=overviews.of_parsers)
def test_text_comes_back_as_content(model: Model, backend: Backend, found: Findings) -> None:
    """A plain reply comes back as its content, with nothing added or lost, and with the finish reason stop."""
    found.extend(reply_faults(model, backend, replies.PLAIN))
    found.inputs = WAYS


@check("reply.thought", needs=Capability.ANSWER)
def test_reasoning_comes_back_in_its_field(model: Model, backend: Backend, found: Findings) -> None:
    """Reasoning comes back in its own field, and the answer after it as clean content."""
    found.extend(reply_faults(model, backend, replies.THINKING))
    found.inputs = WAYS


@check("reply.call", needs=Capability.ANSWER)
def test_a_call_comes_back_as_a_call(model: Model, backend: Backend, found: Findings) -> None:
    """A tool call, after reasoning, comes back with its name, typed arguments and the finish reason tool_calls."""
    found.extend(reply_faults(model, backend, replies.CALL))
    found.inputs = WAYS


@check("reply.parallel", needs=Capability.ANSWER)
def test_parallel_calls_all_come_back(model: Model, backend: Backend, found: Findings) -> None:
    """Two tool calls in one reply both come back, in order."""
    found.extend(reply_faults(model, backend, replies.PARALLEL))
    found.inputs = WAYS


@check("reply.arguments", needs=Capability.ANSWER)
def test_arguments_come_back_unaltered(model: Model, backend: Backend, found: Findings) -> None:
    """Arguments with quotes, line ends, nesting, non-ASCII text and digits in a string come back unaltered."""
    found.extend(reply_faults(model, backend, replies.ARGUMENTS))
    found.inputs = WAYS
