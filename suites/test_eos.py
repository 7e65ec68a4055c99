"""Replies end where they should, and nowhere else."""

from tokparity.checks import overviews
from tokparity.checks.eos import stop_set_faults
from tokparity.checks.generation import scripts_for, stopping_faults, streaming_faults
from tokparity.facts.stops import replies
from tokparity.plugin import Backend, Capability, Findings, Model, check


@check("eos.declared", needs=Capability.GENERATE, overview=overviews.of_stops)
def test_stop_set_fits_the_replies(model: Model, backend: Backend, found: Findings) -> None:
    """The engine's stop tokens are the end-of-turn token and those that the files name, and none is inside a reply."""
    found.inputs = len(replies(model))
    found.extend(stop_set_faults(model, backend))


@check("eos.generation", needs=Capability.GENERATE)
def test_reply_ends_with_the_turn(model: Model, backend: Backend, found: Findings) -> None:
    """Real generation stops at the end-of-turn token and at the files' other stop tokens, and not inside a reply."""
    scripts = scripts_for(model, backend)
    found.inputs = len(scripts.stopping)
    found.extend(stopping_faults(scripts))


@check("eos.streaming", needs=Capability.GENERATE)
def test_streamed_pieces_join_up(model: Model, backend: Backend, found: Findings) -> None:
    """The pieces that the engine streams join up to the reply, across multi-byte characters, without its stop token."""
    scripts = scripts_for(model, backend)
    found.inputs = 1
    found.extend(streaming_faults(scripts))
