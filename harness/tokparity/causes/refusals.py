"""Why an engine does not load a release."""

import re
from collections.abc import Iterator

from tokparity.backends.backend import Backend, LoadError
from tokparity.causes.gguf import SPLIT_NAMES, header_of
from tokparity.causes.gguf_copy import kind_fault
from tokparity.causes.gguf_refusals import refusal_faults
from tokparity.causes.template_refusals import refused_template
from tokparity.causes.token_lists import ChatTokenMissing, added_token_conflicts
from tokparity.codes import SET, Code
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, WARN, BrokenFileError, Fault
from tokparity.core.memo import remembered
from tokparity.core.results import Place
from tokparity.facts.model import Model
from tokparity.inputs.corpus import fixed_corpus
from tokparity.inputs.rarity import Rarity, rarity
from tokparity.release.formats import HfFolder
from tokparity.release.gguf import header as gguf
from tokparity.release.hf import folder as hf
from tokparity.release.release import Release
from tokparity.search.comparison import id_comparison
from tokparity.search.examples import DEATHS
from tokparity.search.prove import observe

FIRST_WORDS = "Hello, world!\n 42"
_FIRST_IDS = 2000  # a real vocabulary has an ordinary token among these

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
PRE_FOUND = PRE_UNKNOWN.says(fix=SET)
LOAD_EMPTY = Code("load-empty", FAIL, "model", values="engine").says(
    summary="the model is given nothing in {engine}: the tokenizer loads, and turns text into no ids",
    cause="{engine} found no usable vocabulary in the files that it reads",
    fix="ship tokenizer.json, or the vocabulary files that tokenizer_class needs",
    hurts="Every user of that engine: loading gives no error, and then every prompt is empty.",
    advice="Put tokenizer.json in the folder, or the vocabulary files that tokenizer_class needs, "
    "from the tokenizer that the model was trained with.",
)
_NO_VOCABULARY = {
    "summary": "the model has no tokenizer: tokenizer.json is missing, and {engine} {outcome}",
    "fix": "copy tokenizer.json from the tokenizer that the model was trained with; "
    "if only a GGUF is left, `tokparity export-tokenizer` makes one from it",
}
EMPTY_WITHOUT_FILES = LOAD_EMPTY.says(cause="{engine} found no usable vocabulary: {lack}", **_NO_VOCABULARY)
REFUSED_WITHOUT_FILES = REFUSED.says(cause="{lack}, and {engine} says: {detail}", **_NO_VOCABULARY)
_HANDED_OVER = re.compile("mistral|ministral|mixtral|pixtral|voxtral")  # AutoTokenizer gives these to mistral-common


class ChatsRefused(ChatTokenMissing):
    detail: str  # mistral-common's message

    def summary(self) -> str:
        return (
            f"chats do not work in mistral-common: MistralTokenizer does not load {self.place}, though Tekkenizer does"
        )

    def cause(self) -> str:
        return f"{self.place} lacks a special token that its version needs, and mistral-common says: {self.detail}"

    def values(self) -> dict[str, object]:
        return {"detail": self.detail}


def why_refused(model: Model, failure: LoadError) -> Fault:
    return _explained(model, failure.backend, failure.error.how, failure.error.detail)


def require_vocabulary(model: Model) -> None:
    """Raises for a folder whose vocabulary is gone, since every later check would blame something else.

    Only the engine can tell: some classes, such as ByT5's, need no file, and others make do with special tokens alone.
    """
    if finding := _lost_vocabulary(model):
        raise BrokenFileError(finding)


@remembered
def _lost_vocabulary(model: Model) -> Fault | None:
    release = model.release
    if not release.folder or release.source.file or release.vocabulary.tokens:
        return None
    try:
        backend = model.backend(release.source.readers[0])
    except LoadError as failure:
        return why_refused(model, failure)
    except (InapplicableError, UnavailableError):
        return None
    ids = [(token_id,) for token_id in range(min(backend.description["size"], _FIRST_IDS))]
    texts, added = observe(lambda: backend.decode(ids, skip_special=True)), {"", *release.source.added_token_names()}
    if texts is None or any(text.strip() not in added for text in texts):
        return None
    if release.folder.problems:
        return release.folder.problems[0].fault
    return EMPTY_WITHOUT_FILES.at(engine=backend.kind.title, outcome="loads an empty one", lack=_lack(release, ""))


def _lack(release: Release, detail: str) -> str | None:
    """What is missing that could stand in for tokenizer.json."""
    if not (folder := release.folder) or release.source.file:
        return None
    if release.vocabulary.tokens:
        needs_merges = "merges" in detail and not folder.has(hf.MERGES)
        return f"the folder has {release.vocabulary.file} without {hf.MERGES}" if needs_merges else None
    if folder.has(hf.MERGES):
        return f"the folder has {hf.MERGES} without {hf.VOCAB_JSON}"
    return "the folder has no tokenizer.json, vocab.json, vocab.txt or SentencePiece model"


def refused_chats(model: Model, backend: Backend) -> Iterator[Fault]:
    """Only a warning where nobody meets it without asking for Mistral's format."""
    if (detail := backend.description.get("chat_refusal")) and (folder := model.release.folder):
        is_handed_over = _HANDED_OVER.match(str(folder.json(hf.CONFIG).get("model_type")))
        is_needed = "chat" in model.uses or is_handed_over or not folder.has(hf.TOKENIZER)
        yield ChatsRefused(place=Place(hf.TEKKEN), detail=detail, grade=FAIL if is_needed else WARN)


@remembered
def _explained(model: Model, backend: Backend, how: str, detail: str) -> Fault:
    release, engine, folder = backend.release, backend.kind.title, backend.release.folder
    if header := header_of(backend):
        if "unknown pre-tokenizer" in detail:
            return _unknown_split(model, backend, header)
        if defect := next(refusal_faults(release), None):
            return defect
        suspects = list(filter(None, [kind_fault(release)]))
    elif folder and folder.problems:
        return folder.problems[0].fault
    else:
        suspects = list(added_token_conflicts(release)) if folder else []
    for finding in suspects:
        if finding.edits and (ids := observe(lambda copy: copy.encode([FIRST_WORDS]), (backend, finding.edits))):
            is_right = observe(lambda: model.reference.encode([FIRST_WORDS])) in (ids, None)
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
    if not needs_code and isinstance(backend.format, HfFolder) and (lack := _lack(release, detail)):
        return REFUSED_WITHOUT_FILES.at(engine=engine, detail=detail, outcome="cannot load one", lack=lack)
    return (NEEDS_CODE if needs_code else REFUSED).at(engine=engine, detail=detail)


def _unknown_split(model: Model, backend: Backend, header: gguf.GgufHeader) -> Fault:
    texts = [text for text in fixed_corpus() if rarity(text) is Rarity.ORDINARY]

    def agrees(copy: Backend) -> bool:
        differences = id_comparison(model, copy).differences(texts)
        copy.unload()
        return not differences

    place, words = header.place(gguf.PRE), {"engine": backend.kind.title, "stored": header.metadata.get(gguf.PRE)}
    for name in () if backend.release.source.converted else SPLIT_NAMES:
        if observe(agrees, (backend, [place.set_to(name)])):
            return PRE_FOUND.at(place, to=name, **words).but(proved=True)
    return PRE_UNKNOWN.at(place, **words)
