"""Engines put the same ids around plain text."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from tokparity.backends.backend import Backend, Ids, LoadError
from tokparity.codes import FAIL, Code, Finding
from tokparity.errors import UnavailableError
from tokparity.facts.bos_eos import SAMPLE, added_by, meant_ids
from tokparity.facts.model import Model
from tokparity.search.examples import ids_example
from tokparity.search.prove import prove

DIFFERS = Code("wrapping-differs", FAIL, "model", "Engines put different ids around plain text.").says(
    summary="{engine} puts {actual} {side} plain text, and {source} puts {meant}",
    cause="{place} is {stored|json}",
    values="stored",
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


def other_ids_around_text(model: Model, backend: Backend) -> Iterator[Finding]:
    reference = model.wrapping_reference
    for role, meant, actual in zip(("bos", "eos"), meant_ids(model), added_by(backend), strict=True):
        if meant != actual:
            expected, got = (engine.encode([SAMPLE], wrap=True)[0] for engine in (reference, backend))
            example = ids_example(SAMPLE, expected, got, source=reference.label, reference=reference, backend=backend)
            yield _explain(model, backend, role, meant, actual).but(examples=(example,))


def _explain(model: Model, backend: Backend, role: str, meant: Ids, actual: Ids) -> Finding:
    files, remedies = backend.format, list(backend.format.bos_eos_remedies(role, meant, actual))
    words = {"engine": backend.kind.title, "source": model.wrapping_reference.label}
    sides = {"meant": model.vocabulary.some(meant), "actual": model.vocabulary.some(actual)}
    say = {"side": "before" if role == "bos" else "after", **words, **sides}
    adds_them = partial(_adds, role, meant)
    with suppress(LoadError, UnavailableError):
        if files.converted and not backend.defines_format and adds_them(model.backend(files.readers[0])):
            return NOT_FOLLOWED.at(remedies[0][0].place, stored=remedies[0][0].stored, **say)
    for setting, value in remedies:
        if prove(adds_them, (backend, [setting.place.set_to(value)])):
            finding = DIFFERS.at(setting.place, stored=setting.stored, to=value, **say)
            if files.converted and (wrong_role := files.wrong_role(role)).edits == finding.edits:
                finding = finding.with_cause_of(wrong_role)
            return finding.but(proved=True, blame=setting.place.blame)
    return UNEXPLAINED.at(**say)


def _adds(role: str, ids: Ids, backend: Backend) -> bool:
    return bool(getattr(added_by(backend), role) == ids)
