"""Causes in a SentencePiece model that differs from tokenizer.json."""

from collections.abc import Iterator
from typing import Any

from tokparity.backends.backend import Backend
from tokparity.causes import effects
from tokparity.codes import Code
from tokparity.core.faults import FAIL
from tokparity.core.results import Place
from tokparity.release.formats import SentencePieceModel
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.search.comparison import Comparison, Difference, Explanation

_SWITCHES = {"remove_extra_whitespaces": "repeated whitespace", "add_dummy_prefix": "the space before the text"}
_MOST_EDITS = 50
_KEEP_THE_TRAINED = (
    "Find out which of the two files the model was trained with. Make tokenizer.json again from the SentencePiece "
    "model if it was that one, and otherwise correct the SentencePiece model or leave it out."
)

NORMALIZER_DIFFERS = Code(
    "sentencepiece-normalizer-differs",
    FAIL,
    "conversion",
    "The SentencePiece model and tokenizer.json normalize text differently.",
).says(
    summary="engines give different ids: {place.file} and {other} disagree on {subject}",
    cause="{place} is {'the ' ~ stored ~ ' table' if stored is string else stored|json}, and {other} does otherwise",
    fix="set {place.field} to {to|literal} in {place.file}, "
    "or make tokenizer.json again from {place.file} if the model was trained with that",
    values="stored other",
    hurts=effects.WORSE_IN_SOME,
    advice=_KEEP_THE_TRAINED,
)
MADE_WRONGLY = NORMALIZER_DIFFERS.says(
    fix="ship a tokenizer.json that is made from {place.file} and keeps this setting"
)
PIECES_DIFFER = Code(
    "sentencepiece-pieces-differ", FAIL, "conversion", "The SentencePiece model has other tokens than tokenizer.json."
).says(
    summary="engines disagree on {count|counted('token')}: {place} and {source} have different vocabularies",
    cause="{place}: piece {id} is {stored|quoted('absent')}, and {source} has {meant|quoted}",
    fix="ship the {place} that {source} was made from, or none",
    values="id stored source meant",
    hurts=effects.WORSE_IN_SOME,
    advice=_KEEP_THE_TRAINED,
)


def other_normalizer(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if not (found := _sentencepiece_side(comparison)) or comparison.backend.format.converted:
        return
    backend, spec = found[0], found[1].normalizer_spec
    tokenizer = backend.release.require_folder().json(hf.TOKENIZER)
    changes = [(key, getattr(spec, key), not getattr(spec, key), subject) for key, subject in _SWITCHES.items()]
    if tokenizer and spec.precompiled_charsmap and not pipeline.has_step(tokenizer, "normalizer", "Precompiled"):
        changes.append(("precompiled_charsmap", spec.name, "", "normalization"))  # type: ignore[arg-type]
    for key, stored, value, subject in changes:
        place, words = Place(backend.label, ("normalizer_spec", key)), {"stored": stored, "subject": subject}
        if backend is comparison.backend:
            finding = NORMALIZER_DIFFERS.at(place, other=comparison.reference.label, to=value, **words)
            yield Explanation(finding, is_guess=True)
        else:
            finding = MADE_WRONGLY.at(place, other=comparison.backend.label, **words)
            yield Explanation(finding, imitating_edits=(place.set_to(value),), is_guess=True)


def other_pieces(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if not (found := _sentencepiece_side(comparison)):
        return
    backend, model = found
    vocabulary, place = backend.release.vocabulary, Place(backend.label)
    ids = sorted(vocabulary.tokens.keys() - vocabulary.added_by_id.keys())
    wrong = {at: piece for at, piece in zip(ids, backend.pieces(ids), strict=True) if piece != vocabulary.tokens[at]}
    if not wrong:
        return
    words = {"id": (first := min(wrong)), "stored": wrong[first] or None, "meant": vocabulary.tokens[first]}
    finding = PIECES_DIFFER.at(place, source=vocabulary.file, count=len(wrong), **words)
    if max(wrong) < len(model.pieces) and len(wrong) <= _MOST_EDITS:
        edits = tuple(place.child("pieces", at, "piece").set_to(vocabulary.tokens[at]) for at in wrong)
        yield Explanation(finding.but(edits=edits), edit="backend" if backend is comparison.backend else "reference")
    yield Explanation(finding, excuse=lambda item: not wrong.keys().isdisjoint([*item.expected, *item.actual]))


def _sentencepiece_side(comparison: Comparison) -> tuple[Backend, Any] | None:
    for backend in (comparison.backend, comparison.reference):
        if isinstance(backend.format, SentencePieceModel):
            return backend, backend.format.proto
    return None
