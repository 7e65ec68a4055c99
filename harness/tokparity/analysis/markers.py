"""Whether an engine finds each added token in text, as its one id."""

from __future__ import annotations

from collections.abc import Iterator

from tokparity.analysis.added_tokens import flag_finding
from tokparity.analysis.findings import ids_example
from tokparity.analysis.gguf_defects import copy_faults
from tokparity.analysis.harmless import tolerance
from tokparity.analysis.model import Model
from tokparity.analysis.parity import id_differences
from tokparity.artifacts.vocabulary import Marker
from tokparity.backends.backend import Backend
from tokparity.backends.protocol import Ids
from tokparity.inputs.markers import plain_frames
from tokparity.inputs.packing import Inputs
from tokparity.results import Finding, Status
from tokparity.text import counted, quote


def marker_cases(model: Model) -> list[tuple[Marker, str]]:
    """Frames that hold another added token, as whitespace may be, are left out."""
    return [
        (marker, text)
        for marker in model.vocabulary.markers.values()
        if marker.text
        for text in plain_frames(marker.text)
        if model.vocabulary.markers_in(text) == [marker]
    ]


def broken_markers(model: Model, backend: Backend, cases: list[tuple[Marker, str]]) -> Iterator[Finding]:
    reference, texts = model.marker_reference, [text for _, text in cases]
    results = list(zip(cases, backend.encode(texts), reference.encode(texts), strict=True))
    broken = [
        (marker, text, marker.id in wanted)
        for (marker, text), ids, wanted in results
        if not _is_once(model, marker, ids)
    ]
    here_only = [text for _, text, found_by_reference in broken if found_by_reference and backend is not reference]
    yield from id_differences(model, backend, Inputs(here_only), reference=reference, all_ordinary=True)
    everywhere = [(marker, text) for marker, text, _ in broken if text not in set(here_only)]
    if everywhere and backend.header and (faults := list(copy_faults(backend.release))):
        yield from faults
        return
    for flag in ("single_word", "normalized"):
        if flagged := [(marker, text) for marker, text in everywhere if flag in marker.flags]:
            finding = flag_finding(model.release, flag)
            mended = model.with_edits(reference, finding.edits).encode([text for _, text in flagged])
            if cured := [case for case, ids in zip(flagged, mended, strict=True) if case[0].id in ids]:
                summary = f"{quote(cured[0][0].text)} falls apart in some company"
                yield _shown(finding.but(summary=summary, proved=True), model, backend, *cured[0])
                everywhere = [case for case in everywhere if case not in cured]
    if everywhere:
        marker, text = everywhere[0]
        file, count = model.vocabulary.file, len({marker for marker, _ in everywhere})
        finding = Finding(
            code="marker-id-wrong",
            status=Status.FAIL,
            blame="model",
            summary=f"{counted(count, 'added token')} did not come out as the id that {file} gives",
            cause=f"{file} lists {quote(marker.text)} as id {marker.id}, and engines number added tokens "
            "by the vocabulary, then in the order listed",
            fix=f"list the added tokens of {file} in order, with no gap after the vocabulary and no id used twice",
        )
        yield _shown(finding, model, backend, marker, text)


def _is_once(model: Model, marker: Marker, ids: Ids) -> bool:
    """The frame may have UNKs of its own."""
    return marker.id in ids if marker.id in tolerance(model).unknown_ids else ids.count(marker.id) == 1


def _shown(finding: Finding, model: Model, backend: Backend, marker: Marker, text: str) -> Finding:
    actual = backend.encode([text])[0]
    source = model.vocabulary.file
    example = ids_example(text, (marker.id,), actual, source=source, reference=backend, backend=backend)
    return finding.but(examples=(example.model_copy(update={"expected_pieces": (marker.text,)}),))
