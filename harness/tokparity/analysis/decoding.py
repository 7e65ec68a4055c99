"""Decoding the same ids with a backend and with the reference."""

from __future__ import annotations

import random
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial

from tokparity.analysis.comparison import Comparison, Difference
from tokparity.analysis.diagnoses import DECODING_DIAGNOSES
from tokparity.analysis.gguf_defects import copy_faults
from tokparity.analysis.harmless import tolerance
from tokparity.analysis.model import LoadError, Model, per_model
from tokparity.analysis.shrink import shrink
from tokparity.analysis.texts import chosen_ids
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import gguf_place
from tokparity.artifacts.vocabulary import Marker
from tokparity.backends.backend import Backend
from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Ids
from tokparity.backends.registry import Capability
from tokparity.errors import UnavailableError
from tokparity.inputs.profiles import EFFORTS
from tokparity.inputs.rarity import rarity
from tokparity.results import Example, Finding, Status
from tokparity.text import counted, listing, quote


@dataclass(frozen=True)
class _Mismatch:
    ids: Ids
    expected: str
    actual: str


@per_model
def id_sequences(model: Model) -> list[Ids]:
    """Every id alone, each marker before a word, then random sequences in which markers are common."""
    ordinary, markers = chosen_ids(model), sorted(model.vocabulary.marker_ids)
    chance = random.Random(model.plan.seed)
    sequences = [
        tuple(
            chance.choice(markers if markers and chance.random() < 0.2 else ordinary)
            for _ in range(chance.randint(2, 8))
        )
        for _ in range(EFFORTS[model.plan.profile].random_sequences if ordinary else 0)
    ]
    # A marker can change how what follows it is decoded, and finding that must not depend on the seed.
    pairs = [(marker, *model.reference.encode([" river"])[0]) for marker in markers]
    return [(token_id,) for token_id in (*ordinary, *markers)] + pairs + sequences


def decoding_differences(model: Model, backend: Backend, sequences: list[Ids]) -> Iterator[Finding]:
    reference, markers = model.reference, model.vocabulary.marker_ids
    knows_markers = backend.can(Capability.MARKERS) and reference.can(Capability.MARKERS)
    left_out = undecoded_ids(model, backend) | (set() if knows_markers else set(markers))
    sequences = [ids for ids in sequences if left_out.isdisjoint(ids)]
    yield from removed_by_class(model, backend)
    comparison = Comparison(model, reference, backend)
    comparison = yield from _explained(comparison, sequences, skip_special=False)
    if knows_markers:
        misjudged = _misjudged_markers(
            comparison, [markers[ids[0]] for ids in sequences if ids[1:] == () and ids[0] in markers]
        )
        yield from _visibility_findings(model, backend, misjudged)
        wrong = {marker.id for marker in misjudged}
        mixed = [ids for ids in sequences if len(ids) > 1 and wrong.isdisjoint(ids)]
        yield from _explained(comparison, mixed, skip_special=True)


def undecoded_ids(model: Model, backend: Backend) -> set[int]:
    """The markers that this engine leaves out on purpose, even when special tokens are kept."""
    return {*backend.description.get("never_decoded", []), *(marker.id for marker in _removed_markers(model, backend))}


def removed_by_class(model: Model, backend: Backend) -> Iterator[Finding]:
    if removed := _removed_markers(model, backend):
        first, used = removed[0], backend.description.get("tokenizer_class")
        yield Finding(
            code="class-removes-markers",
            status=Status.WARN,
            blame="engine",
            summary=f"transformers leaves {counted(len(removed), 'marker')} out of decoded text, "
            "even when special tokens are kept",
            cause=f"tokenizer_config.json: tokenizer_class is {used}, "
            f"whose decode removes {quote(first.text)} and its like",
            fix=f"to keep them, pass the option that {used}.decode has for it, or decode with backend_tokenizer",
            examples=(Example(text=first.text, expected=first.text, actual=""),),
        )


def _removed_markers(model: Model, backend: Backend) -> list[Marker]:
    def find() -> list[Marker]:
        markers = [marker for marker in model.vocabulary.markers.values() if marker.text.strip()]
        ids = [marker.id for marker in markers]
        results = zip(markers, backend.pieces(ids), backend.decode([(token_id,) for token_id in ids]), strict=True)
        return [marker for marker, piece, text in results if piece == marker.text and not text]

    return model.once(("removed markers", backend.name), find) if backend.kind.reads == "folder" else []


def _mismatches(comparison: Comparison, sequences: list[Ids], skip_special: bool) -> list[_Mismatch]:
    harmless = tolerance(comparison.model)
    expected = comparison.reference.decode(sequences, skip_special=skip_special)
    actual = comparison.backend.decode(sequences, skip_special=skip_special)

    def same(ids: Ids, wanted: str, got: str) -> bool:
        if "\ufffd" in wanted and len(ids) > 1:
            return True  # engines differ in how much of a run of bytes an invalid one spoils
        if harmless.forgets_spacing:  # a WordPiece that continues no word keeps its ## in some engines
            wanted, got = wanted.replace("##", ""), got.replace("##", "")
        return harmless.alike(wanted, got)

    results = zip(sequences, expected, actual, strict=True)
    return [_Mismatch(*result) for result in results if result[1] != result[2] and not same(*result)]


def _mismatching(comparison: Comparison, skip_special: bool, sequences: list[Ids]) -> list[Ids]:
    return [item.ids for item in _mismatches(comparison, sequences, skip_special)]


def _explained(
    comparison: Comparison, sequences: list[Ids], *, skip_special: bool
) -> Generator[Finding, None, Comparison]:
    """Returns the comparison with the files mended as far as that was possible."""
    pending = _mismatches(comparison, sequences, skip_special)
    while pending:
        witness = min(pending, key=lambda item: (-_grade(comparison.model, item).rank, len(item.ids)))
        ids = shrink(witness.ids, partial(_mismatching, comparison, skip_special))
        minimal = _mismatches(comparison, [ids], skip_special)[0]
        finding, comparison = _explain(comparison, minimal, skip_special)
        status = min(finding.status, _grade(comparison.model, witness), key=lambda status: status.rank)
        source = comparison.model.name_of(comparison.reference)
        example = Example(
            text=f"ids {list(ids)}", expected=minimal.expected, actual=minimal.actual, expected_from=source
        )
        yield finding.but(status=status, examples=(example,), proved=bool(finding.edits))
        others = [item.ids for item in pending if item is not witness]
        pending = _mismatches(comparison, others, skip_special) if finding.edits else []
    return comparison


def _grade(model: Model, mismatch: _Mismatch) -> Status:
    return rarity(model.vocabulary.marker_pattern.sub("M", mismatch.expected)).status


def _explain(comparison: Comparison, mismatch: _Mismatch, skip_special: bool) -> tuple[Finding, Comparison]:
    difference = Difference(mismatch.expected, mismatch.expected, mismatch.actual)
    for diagnosis in DECODING_DIAGNOSES:
        for explanation in diagnosis(comparison, difference):
            try:
                if not _mismatches(rest := comparison.without(explanation), [mismatch.ids], skip_special):
                    return explanation.finding, rest
            except (LoadError, EngineError, UnavailableError):
                continue
    title = comparison.backend.kind.title
    finding = Finding(
        code="unexplained-decoding",
        status=Status.FAIL,
        blame="unknown",
        summary=f"{title} decodes ids to other text than {comparison.model.name_of(comparison.reference)}",
        cause=f"unexplained: no known cause accounts for how {title} decodes these ids",
        fix="compare the entries for these ids in the files that each engine reads",
    )
    return finding, comparison


def _misjudged_markers(comparison: Comparison, markers: list[Marker]) -> list[Marker]:
    """Those that one side hides and the other shows when special tokens are skipped."""
    sequences = [(marker.id,) for marker in markers]
    expected = comparison.reference.decode(sequences, skip_special=True)
    actual = comparison.backend.decode(sequences, skip_special=True)
    return [
        marker for marker, a, b in zip(markers, expected, actual, strict=True) if bool(a.strip()) != bool(b.strip())
    ]


def _visibility_findings(model: Model, backend: Backend, misjudged: list[Marker]) -> Iterator[Finding]:
    title, header = backend.kind.title, backend.header
    template = model.release.template
    if header and (untyped := [item for item in misjudged if header.token_type(item.id) not in gguf.MARKER_TYPES]):
        yield from (item for item in copy_faults(backend.release) if item.code == "gguf-token-type-wrong")
        misjudged = [marker for marker in misjudged if marker not in untyped]
    for special in (False, True):
        if not (markers := [marker for marker in misjudged if marker.special == special]):
            continue
        names = listing(quote(marker.text) for marker in markers)
        in_chats = bool(template) and any(template and marker.text in template.source for marker in markers)
        meant = gguf.TokenType.CONTROL if special else gguf.TokenType.USER_DEFINED
        edits = tuple(
            gguf_place(header, gguf.TOKEN_TYPES, marker.id).set_to(int(meant))
            for marker in markers
            if header and marker.id < len(header.array(gguf.TOKEN_TYPES)) and header.token_type(marker.id) != meant
        )
        flag = f"special: {str(special).lower()} in {model.vocabulary.file}"
        yield Finding(
            code="marker-shown" if special else "marker-hidden",
            # A marker that no chat contains never reaches a reader.
            status=Status.WARN if in_chats else Status.NOTE,
            blame="conversion" if edits else "engine",
            summary=f"{title} {'prints' if special else 'hides'} {names} when special tokens are skipped",
            cause=f"{gguf_place(header, gguf.TOKEN_TYPES)} is not {meant.name} for {names}, though it has {flag}"
            if header and edits
            else f"{title} decides for itself whether {names} is special, though it has {flag}",
            fix=f"set its {gguf.TOKEN_TYPES} to {int(meant)} ({meant.name})"
            if edits
            else "give it the same `special` flag in tokenizer.json and tokenizer_config.json",
            edits=edits,
        )
