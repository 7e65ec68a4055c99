"""Why an engine does not load a release."""

import re
from collections.abc import Iterator

from tokparity.backends.backend import Backend, LoadError
from tokparity.causes.gguf import SPLIT_NAMES, header_of
from tokparity.causes.template_refusals import refused_template
from tokparity.codes import FAIL, WARN, Code, Finding
from tokparity.facts.model import Model
from tokparity.inputs.corpus import fixed_corpus
from tokparity.inputs.rarity import Rarity, rarity
from tokparity.memo import remembered
from tokparity.release.formats.mistral import CHAT_MARKER_MISSING
from tokparity.release.gguf import defects
from tokparity.release.gguf import header as gguf
from tokparity.release.hf import folder as hf
from tokparity.results import Place
from tokparity.search.comparison import id_comparison
from tokparity.search.examples import DEATHS
from tokparity.search.prove import prove

FIRST_WORDS = "Hello, world!\n 42"

REFUSED = Code("load-refused", FAIL, "unknown", values="engine detail").says(
    summary="the model does not load in {engine}",
    cause="{engine} says: {detail}",
    fix="correct what {engine} names, or export the tokenizer again",
    hurts="Every user of that engine gets an error when loading the model.",
    advice="Correct what the engine's message names, or export the tokenizer again. "
    "If the tokenizer needs the repository's own code and you trust it, set trust_remote_code: true in models.yaml.",
)
NEEDS_CODE = REFUSED.says(
    fix="if you trust the code that auto_map names, set trust_remote_code: true for this model in models.yaml"
)
PRE_UNKNOWN = Code("gguf-pre-unknown", FAIL, "conversion", values="stored engine").says(
    summary="the GGUF does not load in {engine}, which does not know its pre-tokenizer",
    cause="{place} is {stored|json}, a name that this {engine} does not know",
    fix="update {engine}, or convert the model again with the converter of this version",
    hurts="Users of that version of the engine get an error when loading the GGUF.",
    advice="Update the engine, which may be older than the converter. Or check the GGUF with its source folder, "
    "which looks for a known value of tokenizer.ggml.pre that gives the same ids.",
)
PRE_FOUND = PRE_UNKNOWN.says(fix=defects.PRE_WRONG.fix)
CHAT_REFUSED = CHAT_MARKER_MISSING.says(
    summary="chats do not work in mistral-common: MistralTokenizer does not load {place}, though Tekkenizer does",
    cause="{place} lacks a special token that its version needs, and mistral-common says: {detail}",
    values="detail",
)
_HANDED_OVER = re.compile("mistral|ministral|mixtral|pixtral|voxtral")  # AutoTokenizer gives these to mistral-common


def why_refused(model: Model, failure: LoadError) -> Finding:
    return _explained(model, failure.backend, failure.error.how, failure.error.detail)


def refused_chats(model: Model, backend: Backend) -> Iterator[Finding]:
    """Only a warning where nobody meets it without asking for Mistral's format."""
    if (detail := backend.description.get("chat_refusal")) and (folder := model.release.folder):
        is_handed_over = _HANDED_OVER.match(str(folder.json(hf.CONFIG).get("model_type")))
        is_needed = "chat" in model.uses or is_handed_over or not folder.has(hf.TOKENIZER)
        yield CHAT_REFUSED.at(Place(hf.TEKKEN), detail=detail).but(status=FAIL if is_needed else WARN)


@remembered
def _explained(model: Model, backend: Backend, how: str, detail: str) -> Finding:
    release, engine, folder = backend.release, backend.kind.title, backend.release.folder
    if header := header_of(backend):
        if "unknown pre-tokenizer" in detail:
            return _unknown_split(model, backend, header)
        if defect := next(defects.unsound(release, header), None):
            return defect
        suspects = list(filter(None, [defects.wrong_kind(release, header)]))
    elif folder and folder.problems:
        return folder.problems[0].finding
    else:
        suspects = [finding for files in release.formats for finding in files.added_token_faults()]
    for finding in suspects:
        if finding.edits and (ids := prove(lambda copy: copy.encode([FIRST_WORDS]), (backend, finding.edits))):
            is_right = prove(lambda: model.reference.encode([FIRST_WORDS])) in (ids, None)
            return finding.but(status=FAIL, proved=is_right)
    if how != "raised":
        code = DEATHS[how].says(
            summary="the model does not load: {engine} {how} while loading it",
            fix="report the file to {engine}'s project",
        )
        return code.at(engine=engine, detail=detail, how=how)
    if of_template := refused_template(backend, detail):
        return of_template
    needs_code = folder and "auto_map" in folder.json(hf.TOKENIZER_CONFIG) and not folder.trusted
    detail = detail.replace(str(backend.path), backend.path.name)
    return (NEEDS_CODE if needs_code else REFUSED).at(engine=engine, detail=detail)


def _unknown_split(model: Model, backend: Backend, header: gguf.GgufHeader) -> Finding:
    texts = [text for text in fixed_corpus() if rarity(text) is Rarity.ORDINARY]

    def agrees(copy: Backend) -> bool:
        differences = id_comparison(model, copy).differences(texts)
        copy.unload()
        return not differences

    place, words = header.place(gguf.PRE), {"engine": backend.kind.title, "stored": header.metadata.get(gguf.PRE)}
    for name in () if backend.release.source.converted else SPLIT_NAMES:
        if prove(agrees, (backend, [place.set_to(name)])):
            return PRE_FOUND.at(place, to=name, **words).but(proved=True)
    return PRE_UNKNOWN.at(place, **words)
