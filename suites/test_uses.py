"""The tokens that pictures, infill and embeddings depend on are where each file and engine expects them."""

from tokparity.checks import infill, pooling, processor
from tokparity.plugin import Backend, Findings, InapplicableError, Model, check


@check("chat.processor")
def test_each_picture_reaches_the_model(model: Model, found: Findings) -> None:
    """The processor's template writes a placeholder for each picture, video or sound: one token, the config's."""
    own = processor.chat_processor(model)
    found.extend(processor.template_faults(model, own))
    results = [faults for medium in own.media if (faults := processor.medium_faults(model, own, medium)) is not None]
    found.inputs = len(results)
    found.extend(fault for faults in results for fault in faults)


@check("special.infill")
def test_engine_knows_the_infill_tokens(model: Model, backend: Backend, found: Findings) -> None:
    """An engine that builds fill-in-the-middle prompts knows the vocabulary's tokens for them."""
    sets = infill.infill_tokens(model, backend)
    found.inputs = len(sets[0])
    found.extend(infill.unknown_tokens(model, backend, sets))


@check("special.pooling")
def test_the_pooled_token_is_there(model: Model, found: Findings) -> None:
    """The first or last token that an embedding is pooled from is a special token, and a GGUF pools alike."""
    (_, meant), *copies = pooling.poolings(model)
    if not (modes := pooling.pooled_tokens(meant)) and not copies:
        raise InapplicableError("the pooling depends on no token that the tokenizer adds")
    found.inputs = len(modes) + len(copies)
    for mode in modes:
        found.extend(pooling.absent_token(model, meant, mode))
    for files, actual in copies:
        found.extend(pooling.other_pooling(meant, files, actual))
