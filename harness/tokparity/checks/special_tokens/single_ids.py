"""Whether an engine finds each added token in text, as its one id."""

from collections.abc import Iterator
from functools import partial

from tokparity.backends.backend import Backend, Ids
from tokparity.causes.added_tokens import FLAG, flag_finding
from tokparity.causes.gguf_copy import copy_faults
from tokparity.causes.token_lists import AddedTokensRenumbered
from tokparity.checks.parity.encoding import id_differences
from tokparity.core.faults import Fault
from tokparity.core.results import Place
from tokparity.facts.model import Model
from tokparity.facts.tolerance import tolerance
from tokparity.inputs.added_token_frames import plain_frames, singly_and_packed
from tokparity.inputs.packing import Inputs
from tokparity.release.terms import AddedToken
from tokparity.search.examples import ids_example
from tokparity.search.prove import observe

FALLS_APART = FLAG.says(
    summary="the model is given {text|quoted} in pieces, not as its one id, when some text is next to it",
)


def added_token_cases(model: Model, backend: Backend) -> list[tuple[AddedToken, str]]:
    """Left out are those that are right in their pack, and frames with another added token, as whitespace may be."""
    markers, packs = singly_and_packed(model.vocabulary.added_tokens.values())
    for pack, ids in zip(packs.values(), backend.encode(list(packs)), strict=True):
        wanted = [marker.id for marker in pack for _ in range(2)]
        markers += pack if list(filter(set(wanted).__contains__, ids)) != wanted else []
    return [
        (marker, text)
        for marker in markers
        for text in plain_frames(marker.text)
        if model.vocabulary.added_tokens_in(text) == [marker]
    ]


def broken_added_tokens(model: Model, backend: Backend, cases: list[tuple[AddedToken, str]]) -> Iterator[Fault]:
    reference, texts = model.special_reference, [text for _, text in cases]
    results = list(zip(cases, backend.encode(texts), reference.encode(texts), strict=True))
    broken = [(*case, case[0].id in wanted) for case, ids, wanted in results if not _is_once(model, case[0], ids)]
    here_only = [text for _, text, found_by_reference in broken if found_by_reference and backend is not reference]
    yield from id_differences(model, backend, Inputs(here_only), reference=reference, all_ordinary=True)
    everywhere = [(marker, text) for marker, text, _ in broken if text not in set(here_only)]
    if everywhere and (faults := list(copy_faults(backend))):
        yield from faults
        return
    for flag in ("single_word", "normalized"):
        flagged = [(marker, text) for marker, text in everywhere if flag in marker.flags]
        edits = flag_finding(model.release, flag).edits
        if cured := flagged and observe(partial(_found_in, flagged), (reference, edits)):
            finding = flag_finding(model.release, flag, FALLS_APART, text=cured[0][0].text)
            yield _shown(finding.but(proved=True), model, backend, *cured[0])
            everywhere = [case for case in everywhere if case not in cured]
    if everywhere:
        (marker, text), count = everywhere[0], len({marker for marker, _ in everywhere})
        finding = AddedTokensRenumbered(
            place=Place(model.vocabulary.file), count=count, text=marker.text, listed_id=marker.id
        )
        yield _shown(finding, model, backend, marker, text)


def _found_in(cases: list[tuple[AddedToken, str]], backend: Backend) -> list[tuple[AddedToken, str]]:
    encoded = backend.encode([text for _, text in cases])
    return [case for case, ids in zip(cases, encoded, strict=True) if case[0].id in ids]


def _is_once(model: Model, marker: AddedToken, ids: Ids) -> bool:
    """The frame may have UNKs of its own."""
    return marker.id in ids if marker.id in tolerance(model).unknown_ids else ids.count(marker.id) == 1


def _shown(finding: Fault, model: Model, backend: Backend, marker: AddedToken, text: str) -> Fault:
    actual = backend.encode([text])[0]
    source = model.vocabulary.file
    example = ids_example(text, (marker.id,), actual, source=source, reference=backend, backend=backend)
    return finding.but(examples=(example.model_copy(update={"expected_pieces": (marker.text,)}),))
