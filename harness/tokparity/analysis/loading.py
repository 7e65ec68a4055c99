"""Why a release does not load."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from tokparity.analysis.added_tokens import list_conflicts, shared_ids
from tokparity.analysis.findings import crash_finding
from tokparity.analysis.gguf_defects import SPLIT_NAMES, implausible, kind_fault, stored, unsound
from tokparity.analysis.model import BlockedError, LoadError, Model
from tokparity.analysis.model_config import incomplete_config
from tokparity.analysis.parity import id_comparison
from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import gguf_place
from tokparity.backends.backend import Backend
from tokparity.backends.process import EngineError
from tokparity.errors import BrokenFileError, TokparityError
from tokparity.inputs.corpus import fixed_corpus
from tokparity.inputs.rarity import Rarity, rarity
from tokparity.results import Finding, Status

_FIRST_WORDS = "Hello, world!\n 42"


def broken_file(problem: BrokenFileError) -> Finding:
    return Finding(
        code="file-unreadable",
        status=Status.FAIL,
        blame="model",
        summary=f"{problem.file} cannot be read",
        cause=str(problem),
        fix=problem.fix,
    )


def file_faults(model: Model) -> Iterator[Finding]:
    release = model.release
    yield from map(broken_file, release.problems)
    yield from incomplete_config(release)
    yield from shared_ids(release)
    yield from unsound(release)
    yield from implausible(release)


def require_readable_files(model: Model) -> None:
    """With a file missing from the picture, other checks would blame the wrong things."""
    release = model.release
    if release.folder is None and release.gguf_error:
        raise release.gguf_error
    for folder in (release.folder, release.exl2):
        if folder and folder.problems:
            raise folder.problems[0]
    if release.folder is None and (defect := next(unsound(release), None)):
        raise BlockedError(defect)


def working_backend(model: Model, name: str) -> Backend:
    """An engine that accepts a GGUF of the wrong kind and dies on its first words has not loaded it."""

    def try_first_words() -> Backend:
        backend = model.backend(name)
        try:
            backend.encode([_FIRST_WORDS])
        except EngineError as error:
            raise LoadError(backend, error) from None
        return backend

    return model.once(("working", name), try_first_words)


def load_finding(model: Model, failure: LoadError) -> Finding:
    return model.once(("load finding", failure.backend.name), lambda: _explain(model, failure))


def _explain(model: Model, failure: LoadError) -> Finding:
    backend, release = failure.backend, failure.backend.release
    title = backend.kind.title
    if header := backend.header:
        if "unknown pre-tokenizer" in failure.error.detail:
            return _unknown_split(model, backend, header)
        if defect := next(unsound(release), None):
            return defect
        if (wrong_kind := kind_fault(release)) and _loads_with(model, backend, wrong_kind):
            return wrong_kind.but(proved=True)
    elif release.folder and release.folder.problems:
        return broken_file(release.folder.problems[0])
    else:
        for conflict in list_conflicts(release):
            if _loads_with(model, backend, conflict):
                return conflict.but(status=Status.FAIL, proved=True)
    if failure.error.how != "raised":
        return crash_finding(failure.error).but(
            summary=f"{title} {failure.error.how} while loading the release",
            fix=f"report the file to {title}'s project",
        )
    if release.folder and "auto_map" in release.folder.json(hf.TOKENIZER_CONFIG) and not release.folder.trusted:
        fix = "if you trust the code that auto_map names, set trust_remote_code: true for this model in models.yaml"
    else:
        fix = f"correct what {title} names, or export the tokenizer again"
    return Finding(
        code="load-refused",
        status=Status.FAIL,
        blame="unknown",
        summary=f"{title} does not load the release",
        cause=f"{title} says: {failure.error.detail.replace(str(backend.path), backend.path.name)}",
        fix=fix,
    )


def _loads_with(model: Model, backend: Backend, finding: Finding) -> bool:
    with suppress(LoadError, EngineError, TokparityError):
        return bool(finding.edits and model.with_edits(backend, finding.edits).encode([_FIRST_WORDS]))
    return False


def _unknown_split(model: Model, backend: Backend, header: gguf.GgufHeader) -> Finding:
    finding = Finding(
        code="gguf-pre-unknown",
        status=Status.FAIL,
        blame="conversion",
        summary=f"{backend.kind.title} refuses the GGUF's pre-tokenizer",
        cause=f"{stored(header, gguf.PRE)}, a name that this {backend.kind.title} does not know",
        fix=f"update {backend.kind.title}, or convert the model again with the converter of this version",
    )
    place = gguf_place(header, gguf.PRE)
    texts = [text for text in fixed_corpus() if rarity(text) is Rarity.ORDINARY]
    for name in SPLIT_NAMES if backend.release.folder else ():
        with suppress(LoadError, EngineError, TokparityError):
            mended = model.with_edits(backend, [place.set_to(name)])
            if not id_comparison(model, mended).differences(texts):
                return finding.but(fix=place.advice(name), edits=(place.set_to(name),), proved=True)
            mended.unload()
    return finding
