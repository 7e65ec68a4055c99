"""Special tokens in encoded text."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations

from tokparity.backends.backend import Backend, Ids, LoadError
from tokparity.causes.added_tokens import flag_fault
from tokparity.causes.gguf_copy import copy_faults
from tokparity.causes.token_lists import AddedTokensRenumbered
from tokparity.checks.files.gguf import wrong_role
from tokparity.checks.parity import id_differences
from tokparity.codes import SET, Code, with_cause_of
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, Fault
from tokparity.core.results import Place, Setting
from tokparity.facts.model import Model
from tokparity.facts.roles import SAMPLE, added_by, expected_bos_eos
from tokparity.facts.tolerance import tolerance
from tokparity.inputs.added_token_frames import plain_frames, singly_and_packed
from tokparity.inputs.packing import Inputs
from tokparity.release.formats import Format
from tokparity.release.terms import AddedToken
from tokparity.search.examples import ids_example
from tokparity.search.prove import observe

DIFFERS = Code(
    "wrapping-differs", FAIL, "model", "Engines add different special tokens, such as BOS, to plain text."
).says(
    summary="prompts {'start' if side == 'before' else 'end'} differently in {engine}: it adds {actual}, "
    "and {source} adds {meant}",
    cause="{place} is {stored|json}",
    fix=SET + "<% if also %>, and with it {also}<% endif %>",
    values="stored",
    hurts="Users of that engine see no error, but each plain prompt lacks a BOS or EOS, or has a wrong one, "
    "so results can be much worse.",
    advice="Make the setting that the finding names agree with how the model was trained; "
    "`tokparity fix` makes it follow the model's own tokenizer. If the engine ignores it, add the tokens yourself.",
)
NOT_FOLLOWED = DIFFERS.says(
    case="ignored",
    blame="engine",
    cause="{place} is {stored|json}, which {engine} does not follow",
    fix="add the special tokens yourself when you call {engine}",
    values="stored engine",
)
UNEXPLAINED = NOT_FOLLOWED.says(
    case="unexplained",
    blame="unknown",
    cause="unexplained: no setting that was tried changes what {engine} puts {side} the text",
    values="engine side",
)


def other_ids_around_text(model: Model, backend: Backend) -> Iterator[Fault]:
    reference = model.wrapping_reference
    for role, meant, actual in zip(("bos", "eos"), expected_bos_eos(model), added_by(backend), strict=True):
        if meant != actual:
            expected, got = (engine.encode([SAMPLE], wrap=True)[0] for engine in (reference, backend))
            example = ids_example(SAMPLE, expected, got, source=reference.label, reference=reference, backend=backend)
            yield _explain(model, backend, role, meant, actual).but(examples=(example,))


def _explain(model: Model, backend: Backend, role: str, meant: Ids, actual: Ids) -> Fault:
    files, remedies = backend.format, backend.format.settings.bos_eos_remedies(role, meant, actual, model.vocabulary)
    words = {"engine": backend.kind.title, "source": model.wrapping_reference.label}
    sides = {"meant": model.vocabulary.sample(meant), "actual": model.vocabulary.sample(actual)}
    say = {"side": "before" if role == "bos" else "after", **words, **sides}
    adds_them = partial(_adds, role, meant)
    with suppress(LoadError, UnavailableError):
        if files.converted and not backend.defines_format and adds_them(model.backend(files.readers[0])):
            return NOT_FOLLOWED.at(remedies[0][0].place, stored=remedies[0][0].stored, **say)
    # A conversion may lack both the flag that adds a token and the right id for it.
    sizes = (1, 2) if files.converted else (1,)
    for changes in (changes for size in sizes for changes in combinations(remedies, size)):
        if observe(adds_them, (backend, [setting.place.set_to(value) for setting, value in changes])):
            setting, value = changes[0]
            others = [*changes[1:], *_kept_stop(model, files, [changed for changed, _ in changes])]
            also = [f"{other.place.field} to {json.dumps(to)}" for other, to in others]
            finding = DIFFERS.at(setting.place, stored=setting.stored, to=value, also=also, **say)
            finding = finding.but(edits=(*finding.edits, *(other.place.set_to(to) for other, to in others)))
            if files.converted and (role_fault := wrong_role(model.release, role)).edits == finding.edits:
                finding = with_cause_of(finding, role_fault)
            return finding.but(proved=True, blame=setting.place.blame)
    return UNEXPLAINED.at(**say)


def _kept_stop(model: Model, files: Format, changed: list[Setting]) -> list[tuple[Setting, int]]:
    """The release's EOS must still end a reply when its key goes to the token that is appended."""
    if files.settings.has_stop_list or (eos := model.release.role_id("eos")) is None:
        return []
    main, *others = files.settings.stop_settings()
    is_lost = main in changed and main.stored == eos and all(other.stored != eos for other in others)
    return [(other, eos) for other in others if is_lost and other.stored is None][:1]


def _adds(role: str, ids: Ids, backend: Backend) -> bool:
    return bool(getattr(added_by(backend), role) == ids)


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
        edits = flag_fault(model.release, flag).edits
        if cured := flagged and observe(partial(_found_in, flagged), (reference, edits)):
            fault = replace(flag_fault(model.release, flag), broken_token=cured[0][0].text)
            yield _shown(fault.but(proved=True), model, backend, *cured[0])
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
