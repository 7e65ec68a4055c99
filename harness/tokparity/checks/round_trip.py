"""Encoding a text and decoding it again with one engine, and comparing the result with the text that went in."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tokparity.backends.backend import Backend, Ids
from tokparity.causes import ID_DIAGNOSES, TEXT_DIAGNOSES
from tokparity.causes.transformers import removed_by_class, undecoded_ids
from tokparity.checks.parity import keep_counterexamples
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, Fault, Findings, Fix
from tokparity.core.results import Example
from tokparity.facts.model import Model
from tokparity.facts.texts import text_inputs
from tokparity.facts.tolerance import tolerance
from tokparity.inputs.packing import Inputs
from tokparity.search.comparison import Comparison, Difference, Explanation, added_token_rewrites, id_comparison
from tokparity.search.text_search import Search, TextProperty


@dataclass(frozen=True)
class RoundTrip(Comparison):
    """Compares a text with what the engine decodes from its ids. The reference only says which losses are harmless."""

    def compare(self, texts: list[str]) -> list[Difference | None]:
        harmless = tolerance(self.model)
        sequences = self.backend.encode(texts)
        changed = []
        for text, ids, decoded in zip(texts, sequences, self.backend.decode(sequences), strict=True):
            is_changed = text != decoded and (_shows_space_sign(text, decoded) or not harmless.alike(text, decoded))
            if is_changed and not self._is_unknown_to_both(text, ids):
                changed.append((text, decoded))
        lost = {}
        for (text, decoded), is_declared in zip(changed, harmless.alike_once_normalized(changed), strict=True):
            if not is_declared or _shows_space_sign(text, decoded):
                lost[text] = Difference(text, text, decoded)
        return [lost.get(text) for text in texts]

    def example(self, difference: Difference) -> Example:
        return Example(text=difference.text, expected=difference.expected, actual=difference.actual)

    def unexplained(self) -> str:
        return f"is lost or altered when {self.engine} encodes and decodes it"

    def _is_unknown_to_both(self, text: str, ids: Ids) -> bool:
        """Tell whether the ids have an UNK that the text does not spell out, and that the reference gives too."""
        for unknown_id in tolerance(self.model).unknown_ids:
            times_spelled_out = text.count(self.model.vocabulary.tokens.get(unknown_id, "\0"))
            if ids.count(unknown_id) > times_spelled_out and unknown_id in self.reference.encode([text])[0]:
                return True
        return False


def _shows_space_sign(text: str, decoded: str) -> bool:
    """Tell whether decoding has left a "▁" in the text. That "▁" comes back as a space is harmless, but this is not."""
    return decoded.count("▁") > text.count("▁")


def round_trip_of_text(model: Model, backend: Backend, found: Findings) -> TextProperty:
    """Try tokparity's own inputs, and return the search for Hypothesis to go on with."""
    inputs = text_inputs(model)
    found.inputs = len(inputs)
    search = Search(round_trip_comparison(model, backend), inputs, ROUND_TRIP_DIAGNOSES)
    return TextProperty(search, found, partial(conclude_round_trip, model, backend))


def round_trip_comparison(model: Model, backend: Backend) -> RoundTrip:
    """Set up the comparison, on text without the added tokens that this engine does not know or never decodes."""
    if _merges_repeats(model.reference):
        raise InapplicableError("the tokenizer decodes speech frames (CTC), and is not built to give text back")
    added = model.vocabulary.added_by_id
    undecoded = {added[token_id].text for token_id in undecoded_ids(backend) if token_id in added}

    def without_undecoded(text: str) -> str:
        return model.vocabulary.added_token_pattern.sub(lambda match: "" if match[0] in undecoded else match[0], text)

    rewrites = added_token_rewrites(model, backend)
    if undecoded:
        rewrites += (without_undecoded,)
    return RoundTrip(model, model.reference, backend, rewrites)


def conclude_round_trip(model: Model, backend: Backend, faults: list[Fault]) -> list[Fault]:
    """Save the counterexamples, and add the fault for any added tokens that the comparison had to leave out."""
    keep_counterexamples(model, faults)
    return [*faults, *removed_by_class(backend)]


def _merges_repeats(reference: Backend) -> bool:
    """Tell whether a token that comes twice is decoded only once, as a CTC tokenizer does."""
    ids = reference.encode(["A"])[0]
    once, twice = reference.decode([ids, (*ids, *ids)])
    return len(ids) == 1 and bool(once.strip()) and once == twice


def _encoded_wrongly(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Explain lost text by the fault that gives it the wrong ids, so that both checks report the same cause."""
    model = comparison.model
    reference = model.special_reference if model.vocabulary.added_tokens_in(difference.text) else model.reference
    if comparison.backend.name == reference.name:
        return
    if RoundTrip(model, reference, reference).differences([difference.text]):  # the right ids would lose it too
        return
    search = Search(id_comparison(model, comparison.backend, reference), Inputs([difference.text]), ID_DIAGNOSES)
    faults = search.faults()
    if not faults:
        return
    fault = faults[0]
    if fault.fix.edits:
        yield Explanation(fault)
        fault = fault.with_fix(Fix(fault.fix.text))  # the edits do not bring the text back, so they are not offered
    yield Explanation(fault, excuse=partial(_has_wrong_ids, search, fault))


def _has_wrong_ids(search: Search, fault: Fault, difference: Difference) -> bool:
    """Tell whether wrong ids excuse a loss. A fault that is milder than a failure must be their only cause."""
    texts = [difference.text]
    if not search.original.differences(texts):
        return False
    return fault.grade is FAIL or not search.comparison.differences(texts)


ROUND_TRIP_DIAGNOSES = (_encoded_wrongly, *TEXT_DIAGNOSES)
