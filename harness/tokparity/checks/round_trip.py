"""Encoding and then decoding with one engine, against the text that went in."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tokparity.backends.backend import Backend, Ids
from tokparity.causes import ID_DIAGNOSES, TEXT_DIAGNOSES
from tokparity.causes.transformers import removed_by_class, undecoded_ids
from tokparity.checks.parity import keep_counterexamples
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import Fault, Findings
from tokparity.core.results import Example, Status
from tokparity.facts.model import Model
from tokparity.facts.texts import text_inputs
from tokparity.facts.tolerance import tolerance
from tokparity.inputs.packing import Inputs
from tokparity.search.comparison import Comparison, Difference, Explanation, added_token_rewrites, id_comparison
from tokparity.search.text_search import Search, TextProperty


@dataclass(frozen=True)
class RoundTrip(Comparison):
    def compare(self, texts: list[str]) -> list[Difference | None]:
        harmless = tolerance(self.model)
        sequences = self.backend.encode(texts)
        results = zip(texts, sequences, self.backend.decode(sequences), strict=True)
        changed = [
            (text, back)
            for text, ids, back in results
            if text != back
            and (_shows_space_sign(text, back) or not harmless.alike(text, back))
            and not self._is_unknown_to_all(text, ids)
        ]
        declared = harmless.alike_once_normalized(changed)
        verdicts = zip(changed, declared, strict=True)
        lost = dict(pair for pair, is_declared in verdicts if not is_declared or _shows_space_sign(*pair))
        return [Difference(text, text, lost[text]) if text in lost else None for text in texts]

    def example(self, difference: Difference) -> Example:
        return Example(text=difference.text, expected=difference.expected, actual=difference.actual)

    def unexplained(self) -> str:
        return f"is lost or altered when {self.backend.kind.title} encodes and decodes it"

    def _is_unknown_to_all(self, text: str, ids: Ids) -> bool:
        """An UNK that the text does not spell out, and that the reference gives too."""
        tokens = self.model.vocabulary.tokens
        return any(
            ids.count(unknown) > text.count(tokens.get(unknown, "\0")) and unknown in self.reference.encode([text])[0]
            for unknown in tolerance(self.model).unknown_ids
        )


def _shows_space_sign(text: str, back: str) -> bool:
    """That "▁" comes back as a space is harmless, and the reverse is not."""
    return back.count("▁") > text.count("▁")


def round_trip_of_text(model: Model, backend: Backend, found: Findings) -> TextProperty:
    inputs = text_inputs(model)
    found.inputs = len(inputs)
    return TextProperty(_search(model, backend, inputs), found, partial(_concluded, model, backend))


def lost_own_text(model: Model, backend: Backend, inputs: Inputs) -> list[Fault]:
    return _concluded(model, backend, _search(model, backend, inputs, all_ordinary=True).findings())


def _search(model: Model, backend: Backend, inputs: Inputs, *, all_ordinary: bool = False) -> Search:
    if _merges_repeats(model.reference):
        raise InapplicableError("the tokenizer decodes speech frames (CTC), and is not built to give text back")
    markers = model.vocabulary.added_by_id
    dropped = {markers[token_id].text for token_id in undecoded_ids(backend) if token_id in markers}

    def without_dropped(text: str) -> str:
        return model.vocabulary.added_token_pattern.sub(lambda match: "" if match[0] in dropped else match[0], text)

    rewrites = added_token_rewrites(model, backend) + ((without_dropped,) if dropped else ())
    comparison = RoundTrip(model, model.reference, backend, rewrites)
    return Search(comparison, inputs, (_encoded_wrongly, *TEXT_DIAGNOSES), all_ordinary=all_ordinary)


def _concluded(model: Model, backend: Backend, findings: list[Fault]) -> list[Fault]:
    keep_counterexamples(model, findings)
    return [*findings, *removed_by_class(backend)]


def _merges_repeats(reference: Backend) -> bool:
    ids = reference.encode(["A"])[0]
    once, twice = reference.decode([ids, ids * 2])
    return len(ids) == 1 and bool(once.strip()) and once == twice


def _encoded_wrongly(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Text that got the wrong ids is lost for that reason, so it shares that finding."""
    model, backend = comparison.model, comparison.backend
    reference = model.special_reference if model.vocabulary.added_tokens_in(difference.text) else model.reference
    if backend.name == reference.name or RoundTrip(model, reference, reference).differences([difference.text]):
        return
    ids = id_comparison(model, backend, reference)
    search = Search(ids, Inputs([difference.text]), ID_DIAGNOSES)
    for finding in search.findings()[:1]:
        if finding.edits:
            yield Explanation(finding)
        yield Explanation(finding.but(edits=()), excuse=partial(_has_wrong_ids, ids, search.comparison, finding))


def _has_wrong_ids(ids: Comparison, rest: Comparison, finding: Fault, difference: Difference) -> bool:
    """A cause that does not fail excuses only the texts whose ids are right without it."""
    texts = [difference.text]
    return bool(ids.differences(texts)) and (finding.status is Status.FAIL or not rest.differences(texts))
