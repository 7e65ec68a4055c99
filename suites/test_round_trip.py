"""Text comes back from its ids."""

from hypothesis import given

from tokparity.cache.keys import Reads
from tokparity.checks.round_trip import lost_own_text
from tokparity.facts.texts import corpus_inputs
from tokparity.inputs.strategies import texts
from tokparity.plugin import Backend, Findings, Model, check
from tokparity.search.text_search import TextProperty


@check("roundtrip.text", reads=Reads.TOKENIZER, examples_are_text=True)
@given(text=texts())
def test_text_comes_back(round_trip: TextProperty, text: str) -> None:
    """Decoding gives back what was encoded, apart from the losses that the tokenizer declares."""
    round_trip.require_alike(text)


@check("roundtrip.corpus", when=lambda plan, _: plan.corpus is not None, reads=Reads.TOKENIZER | Reads.CORPUS)
def test_own_text_comes_back(model: Model, backend: Backend, found: Findings) -> None:
    """The text of --corpus, all of which counts as ordinary, comes back from its ids."""
    inputs = corpus_inputs(model)
    found.inputs = len(inputs)
    found.extend(lost_own_text(model, backend, inputs))
