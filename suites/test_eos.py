"""Replies end where they should, and nowhere else."""

from tokparity.checks import eos, generation, overviews
from tokparity.core.errors import UnavailableError
from tokparity.core.results import Example
from tokparity.facts import stops
from tokparity.facts.tolerance import tolerance
from tokparity.plugin import Backend, Capability, Findings, InapplicableError, Model, check


@check("eos.declared", needs=Capability.GENERATE, overview=overviews.of_stops)
def test_stop_set_fits_the_replies(model: Model, backend: Backend, found: Findings) -> None:
    """The engine's stop tokens are the end-of-turn token and those that the files name, and none is inside a reply."""
    found.inputs = len(stops.replies(model))
    end = stops.terminator(model)
    engine_stops = stops.effective_stops(backend)
    if "stops" not in backend.description:
        raise InapplicableError(f"{backend.kind.title} does not tell its stop tokens: see eos.generation")

    for token_id in (end, *stops.other_terminators(model, backend)):
        if token_id not in engine_stops:
            found.add(eos.runs_on(model, backend, token_id))
    inside_replies = sorted(stops.reply_contents(model) & engine_stops)
    for token_id in (*inside_replies, *stops.ordinary_stops(model, backend)):
        found.add(eos.stops_early(model, backend, token_id))
    if end in engine_stops and end not in stops.declared_stops(backend):
        found.add(eos.stops_only_by_name(model, backend))
    if end in engine_stops and end not in backend.description.get("default_stops", [end]):
        found.add(eos.default_runs_on(model, backend))


@check("eos.generation", needs=Capability.GENERATE)
def test_reply_ends_with_the_turn(model: Model, backend: Backend, found: Findings) -> None:
    """Real generation stops at the end-of-turn token and at the files' other stop tokens, and not inside a reply."""
    scripts = generation.scripts_for(model, backend)
    found.inputs = len(scripts.stopping)
    results = zip(scripts.stopping, scripts.run(scripts.stopping), strict=True)
    wrong_replies = [(script, reply["ids"]) for script, reply in results if reply["ids"] != script.reply]
    found.extend(generation.explain_replies(scripts, wrong_replies))

    # Some engines stop at fewer tokens when their caller passes no stop conditions.
    if "default_stops" in backend.description and not wrong_replies:
        script = scripts.stopping[0]
        (reply,) = scripts.run([script], default_stops=True)
        if reply["ids"] != script.reply:
            found.add(generation.with_reply_example(eos.default_runs_on(model, backend), model, script, reply["ids"]))


@check("eos.streaming", needs=Capability.GENERATE)
def test_streamed_pieces_join_up(model: Model, backend: Backend, found: Findings) -> None:
    """The pieces that the engine streams join up to the reply, across multi-byte characters, without its stop token."""
    scripts = generation.scripts_for(model, backend)
    found.inputs = 1
    script = scripts.streaming
    (reply,) = scripts.run([script])
    if reply["chunks"] is None:
        raise InapplicableError(f"{backend.kind.title} does not stream these replies")
    if reply["ids"] != script.reply:
        raise UnavailableError("the reply does not end where it should: see eos.generation")

    reference = model.special_reference
    expected = reference.decode([script.reply[:-1]])[0]
    streamed = "".join(reply["chunks"])
    example = Example(text=expected, expected=expected, actual=streamed)
    stop_text = model.vocabulary.tokens[script.reply[-1]]
    if stop_text.strip() and stop_text in streamed:
        found.add(generation.leaked_stop(model, backend, stop_text, example))
    elif not tolerance(model).alike(expected, streamed):
        found.add(generation.StreamGarbled(examples=(example,), engine=backend.kind.title, reference=reference.label))
