"""Text comes back from its ids."""

from tokparity.cache import keys
from tokparity.checks.round_trip import lost_text
from tokparity.facts.texts import text_inputs
from tokparity.inputs.packing import Inputs
from tokparity.plugin import Backend, Findings, Model, check


@check("roundtrip.text", of_tokenizer=True)
def test_text_comes_back(model: Model, backend: Backend, found: Findings) -> None:
    """Decoding gives back what was encoded, apart from the losses that the tokenizer declares."""
    inputs = text_inputs(model)
    found.inputs = len(inputs)
    found.extend(lost_text(model, backend, inputs))


@check("roundtrip.corpus", when=lambda plan, _: plan.corpus is not None, reads=keys.corpus, of_tokenizer=True)
def test_own_text_comes_back(model: Model, backend: Backend, found: Findings) -> None:
    """The text of --corpus, all of which counts as ordinary, comes back from its ids."""
    inputs = Inputs(model.plan.corpus_texts)
    found.inputs = len(inputs)
    found.extend(lost_text(model, backend, inputs, all_ordinary=True))
