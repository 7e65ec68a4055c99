"""Causes in a SentencePiece model that differs from tokenizer.json."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from tokparity.analysis.comparison import Comparison, Difference, Explanation
from tokparity.artifacts import folder as hf
from tokparity.artifacts import pipeline
from tokparity.artifacts.declarations import Place
from tokparity.backends.backend import Backend
from tokparity.results import Finding, Status
from tokparity.text import counted, quote

_SWITCHES = {"remove_extra_whitespaces": "repeated whitespace", "add_dummy_prefix": "the space before the text"}


def other_normalizer(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if not (found := _sentencepiece_side(comparison)) or comparison.backend.header:
        return
    backend, model = found
    file, side = backend.path.name, "backend" if backend is comparison.backend else "reference"
    other = comparison.model.name_of(comparison.reference if side == "backend" else comparison.backend)
    changes: list[tuple[str, object, str, str]] = [
        (key, not getattr(model.normalizer_spec, key), json.dumps(getattr(model.normalizer_spec, key)), subject)
        for key, subject in _SWITCHES.items()
    ]
    tokenizer = backend.release.folder.json(hf.TOKENIZER) if backend.release.folder else {}
    if (
        tokenizer
        and model.normalizer_spec.precompiled_charsmap
        and not pipeline.has_step(tokenizer, "normalizer", "Precompiled")
    ):
        changes.append(("precompiled_charsmap", "", f"the {model.normalizer_spec.name} map", "normalization"))
    for key, value, present, subject in changes:
        place = Place(file, ("normalizer_spec", key))
        finding = Finding(
            code="sentencepiece-normalizer-differs",
            status=Status.FAIL,
            blame="conversion",
            summary=f"{file} and {other} disagree on {subject}",
            cause=f"{place} is {present}, and {other} does otherwise",
            fix=f"{place.advice(value)}, or make {hf.TOKENIZER} again from {file} if the model was trained with that",
            edits=(place.set_to(value),),
        )
        if side == "backend":
            yield Explanation(finding, is_guess=True)
        else:
            finding_without_edits = finding.but(edits=(), fix=f"make {hf.TOKENIZER} again from {file}")
            yield Explanation(finding_without_edits, imitating_edits=finding.edits, is_guess=True)


def other_pieces(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if not (found := _sentencepiece_side(comparison)):
        return
    backend, model = found
    vocabulary, file = backend.release.vocabulary, backend.path.name
    ids = sorted(vocabulary.tokens.keys() - vocabulary.marker_ids.keys())
    pieces = dict(zip(ids, backend.pieces(ids), strict=True))
    wrong = {token_id: piece for token_id, piece in pieces.items() if piece != vocabulary.tokens[token_id]}
    if not wrong:
        return
    first = min(wrong)
    finding = Finding(
        code="sentencepiece-pieces-differ",
        status=Status.FAIL,
        blame="conversion",
        summary=f"{file} and {vocabulary.file} differ in {counted(len(wrong), 'token')}",
        cause=f"{file}: piece {first} is {quote(wrong[first]) if wrong[first] else 'absent'}, "
        f"and {vocabulary.file} has {quote(vocabulary.tokens[first])}",
        fix=f"ship the {file} that {vocabulary.file} was made from, or none",
    )
    if max(wrong) < len(model.pieces) and len(wrong) <= 50:
        edits = tuple(
            Place(file, ("pieces", token_id, "piece")).set_to(vocabulary.tokens[token_id]) for token_id in wrong
        )
        yield Explanation(finding.but(edits=edits), edit="backend" if backend is comparison.backend else "reference")
    yield Explanation(finding, excuse=lambda item: not wrong.keys().isdisjoint([*item.expected, *item.actual]))


def _sentencepiece_side(comparison: Comparison) -> tuple[Backend, Any] | None:
    for backend in (comparison.backend, comparison.reference):
        if backend.kind.reads == "sentencepiece" and backend.release.folder:
            return backend, backend.release.folder.sentencepiece
    return None
