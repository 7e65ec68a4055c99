"""Text comes back from its ids."""

from functools import partial

from hypothesis import given

from tokparity.cache.keys import Reads
from tokparity.checks.round_trip import ROUND_TRIP_DIAGNOSES, conclude_round_trip, round_trip_comparison
from tokparity.facts.texts import corpus_inputs, expect_texts
from tokparity.inputs.strategies import texts
from tokparity.plugin import Backend, Findings, Model, check
from tokparity.search.text_search import TextProperty, search


@check("roundtrip.text", reads=Reads.TOKENIZER, ahead=partial(expect_texts, decodes=True), examples_are_text=True)
@given(text=texts())
def test_text_comes_back(round_trip: TextProperty, text: str) -> None:
    """Decoding gives back what was encoded, apart from the losses that the tokenizer declares."""
    # backend.decode(backend.encode(text)) must equal the text, with the causes that are already found set aside.
    round_trip.require_alike(text)


@check("roundtrip.corpus", when=lambda plan, _: plan.corpus is not None, reads=Reads.TOKENIZER | Reads.CORPUS)
def test_own_text_comes_back(model: Model, backend: Backend, found: Findings) -> None:
    """The text of --corpus, all of which counts as ordinary, comes back from its ids."""
    inputs = corpus_inputs(model)
    found.inputs = len(inputs)
    faults = search(round_trip_comparison(model, backend), inputs, ROUND_TRIP_DIAGNOSES, all_ordinary=True)
    found.extend(conclude_round_trip(model, backend, faults))
