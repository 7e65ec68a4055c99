"""The tokens that pictures, infill and embeddings depend on are where each file and engine expects them."""

from tokparity.checks import processor, usage, uses
from tokparity.facts.roles import expected_bos_eos
from tokparity.plugin import Backend, Capability, Findings, InapplicableError, Model, check
from tokparity.release.terms import POOLED_SIDES


@check("chat.processor")
def test_each_picture_reaches_the_model(model: Model, found: Findings) -> None:
    """Each picture, video or sound gets the config's placeholder, and the real processor's output fits the model."""
    found.inputs, faults = processor.faults_in_files(model)
    found.extend(faults)


@check("chat.processor", needs=Capability.BUILD)
def test_the_real_processor_fits_the_model(model: Model, backend: Backend, found: Findings) -> None:
    """Each picture, video or sound gets the config's placeholder, and the real processor's output fits the model."""
    for medium, chat in processor.questions_to_process(model).items():
        trial = usage.try_task(model, backend, "process", medium, chat)
        found.inputs += 1
        if not usage.has_worked(trial):
            found.extend(usage.explain(model, backend, trial, "process", medium, chat))


@check("special.infill")
def test_engine_knows_the_infill_tokens(model: Model, backend: Backend, found: Findings) -> None:
    """An engine that builds fill-in-the-middle prompts knows the vocabulary's tokens for them."""
    token_sets = uses.infill_token_sets(model, backend)
    found.inputs = len(token_sets[0])
    if backend.description["infill"] not in token_sets:
        found.add(uses.unknown_infill_tokens(model, backend, token_sets))


@check("special.pooling")
def test_the_pooled_token_is_there(model: Model, found: Findings) -> None:
    """The first or last token that an embedding is pooled from is a special token, and a GGUF pools alike."""
    (_, expected), *conversions = uses.poolings(model)
    modes = uses.single_token_modes(expected)
    if not modes and not conversions:
        raise InapplicableError("the pooling depends on no token that the tokenizer adds")
    found.inputs = len(modes) + len(conversions)
    for mode in modes:
        added_ids = getattr(expected_bos_eos(model), POOLED_SIDES[mode])
        if not added_ids:
            found.add(uses.pooled_token_absent(model, expected, mode))
    for conversion, actual in conversions:
        if actual.modes.keys() != expected.modes.keys():
            found.extend(uses.explain_other_pooling(expected, conversion, actual))
