"""The tokens that pictures, infill and embeddings depend on are where each file and engine expects them."""

from tokparity.checks import uses
from tokparity.checks.processor import ProcessorTemplateMissing, chat_processor, medium_faults
from tokparity.facts.chat import conversation
from tokparity.facts.roles import expected_bos_eos
from tokparity.plugin import Backend, Findings, InapplicableError, Model, check
from tokparity.release.terms import POOLED_SIDES


@check("chat.processor")
def test_each_picture_reaches_the_model(model: Model, found: Findings) -> None:
    """The processor's template writes a placeholder for each picture, video or sound: one token, the config's."""
    processor = chat_processor(model)
    if not processor.template and not processor.builds_prompts:
        unread = model.release.template or conversation(model).template  # which reports a release that has none
        found.add(ProcessorTemplateMissing(place=processor.template_place, unread_template=unread.place))
    results = [medium_faults(model, processor, medium) for medium in processor.media]
    compared = [faults for faults in results if faults is not None]
    found.inputs = len(compared)
    for faults in compared:
        found.extend(faults)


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
