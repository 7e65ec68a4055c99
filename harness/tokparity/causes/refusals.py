"""Finding out why an engine does not load a release."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tokparity.backends.backend import Backend, Capability, LoadError
from tokparity.causes.gguf import SPLIT_NAMES, header_of
from tokparity.causes.gguf_copy import kind_fault
from tokparity.causes.gguf_refusals import refusal_faults
from tokparity.causes.token_lists import ChatTokenMissing, added_token_conflicts
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, WARN, BrokenFileError, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.core.results import Place, Proof
from tokparity.core.text import as_stored, quote
from tokparity.facts.model import Model
from tokparity.inputs.corpus import fixed_corpus
from tokparity.inputs.rarity import Rarity, rarity
from tokparity.release.formats import HfFolder
from tokparity.release.gguf import header as gguf
from tokparity.release.hf import folder as hf
from tokparity.search.comparison import id_comparison
from tokparity.search.examples import DEATHS
from tokparity.search.prove import observe, prove
from tokparity.search.shrink import first_failing_line, text_of_line

FIRST_WORDS = "Hello, world!\n 42"
_FIRST_IDS = 2000  # a real vocabulary has an ordinary token among these
_PLAIN_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
# AutoTokenizer hands these model types to mistral-common.
_MISTRAL_MODEL_TYPES = re.compile("mistral|ministral|mixtral|pixtral|voxtral")


class LoadRefused(Fault, code="load-refused", grade=FAIL, blame="unknown"):
    """The model does not load in the engine."""

    hurts = "Every user of that engine gets an error when loading the model."
    advice = (
        "Correct what the engine's message names, or export the tokenizer again. "
        "If the tokenizer needs the repository's own code and you trust it, set trust_remote_code: true in models.yaml."
    )

    engine: str
    detail: str
    needs_remote_code: bool = False

    def summary(self) -> str:
        return f"the model does not load in {self.engine}"

    def cause(self) -> str:
        return f"{self.engine} says: {self.detail}"

    def proposed_fix(self) -> Fix:
        if self.needs_remote_code:
            return Fix(
                "if you trust the code that auto_map names, set trust_remote_code: true for this model in models.yaml"
            )
        return Fix(f"if that message names a fault of the files, correct it; if {self.engine} lacks support, update it")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "detail": self.detail}


class LoadsEmpty(Fault, code="load-empty", grade=FAIL):
    """The model is given nothing in the engine: the tokenizer loads, and turns text into no ids."""

    hurts = "Every user of that engine: loading gives no error, and then every prompt is empty."
    advice = (
        "Put tokenizer.json in the folder, or the vocabulary files that tokenizer_class needs, "
        "from the tokenizer that the model was trained with."
    )

    engine: str

    def summary(self) -> str:
        return f"the model is given nothing in {self.engine}: the tokenizer loads, and turns text into no ids"

    def cause(self) -> str:
        return f"{self.engine} found no usable vocabulary in the files that it reads"

    def proposed_fix(self) -> Fix:
        return Fix("ship tokenizer.json, or the vocabulary files that tokenizer_class needs")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine}


class _VocabularyFilesMissing(Fault):
    """The folder has neither tokenizer.json nor all the files that could stand in for it."""

    lone_file: str | None  # the vocabulary or the merges, if the folder has one without the other

    def missing_files(self) -> str:
        if not self.lone_file:
            return "the folder has no tokenizer.json, vocab.json, vocab.txt or SentencePiece model"
        return f"the folder has {self.lone_file} without {hf.VOCAB_JSON if self.lone_file == hf.MERGES else hf.MERGES}"

    def proposed_fix(self) -> Fix:
        return Fix(
            "copy tokenizer.json from the tokenizer that the model was trained with; "
            "if only a GGUF is left, `tokparity export-tokenizer` makes one from it"
        )


class EmptyWithoutFiles(_VocabularyFilesMissing, LoadsEmpty):
    def summary(self) -> str:
        return f"the model has no tokenizer: tokenizer.json is missing, and {self.engine} loads an empty one"

    def cause(self) -> str:
        return f"{self.engine} found no usable vocabulary: {self.missing_files()}"


class RefusedWithoutFiles(_VocabularyFilesMissing, LoadRefused):
    def summary(self) -> str:
        return f"the model has no tokenizer: tokenizer.json is missing, and {self.engine} cannot load one"

    def cause(self) -> str:
        return f"{self.missing_files()}, and {self.engine} says: {self.detail}"


class GgufPreUnknown(Fault, code="gguf-pre-unknown", grade=FAIL):
    """The GGUF does not load in the engine, which does not know its pre-tokenizer."""

    hurts = "Users of that version of the engine get an error when loading the GGUF."
    advice = (
        "Update the engine, which may be older than the converter. Or check the GGUF with its source folder, "
        "which looks for a known value of tokenizer.ggml.pre that gives the same ids."
    )

    engine: str
    stored: object
    working_name: str | None = None  # one that the engine knows, and that gives the reference's ids

    def summary(self) -> str:
        return f"the GGUF does not load in {self.engine}, which does not know its pre-tokenizer"

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}, a name that this {self.engine} does not know"

    def proposed_fix(self) -> Fix:
        if self.working_name:
            return Fix.setting(self.place, self.working_name)
        return Fix(f"update {self.engine}, or convert the model again with the converter of this version")

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "engine": self.engine}


class LoadRefusedForTemplate(Fault, code="load-refused-for-template", grade=FAIL):
    """The engine loads the model only with another chat template."""

    hurts = "Every user of that engine: the server does not start."
    advice = "Update the engine, or rewrite that part of the template with plainer Jinja that gives the same prompts."

    engine: str
    detail: str
    line: int | None
    line_text: str

    def summary(self) -> str:
        return f"the model does not load in {self.engine}, because of its chat template"

    def cause(self) -> str:
        where = f"{self.place}, line {self.line}, is {quote(self.line_text)}" if self.line else str(self.place)
        return f"{where}, and {self.engine} says: {self.detail}"

    def proposed_fix(self) -> Fix:
        return Fix(f"write that part with plainer Jinja, or update {self.engine}")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine}


class ChatsRefused(ChatTokenMissing):
    """mistral-common loads the file for plain text, and refuses it for chats."""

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
    return _explain_refusal(model, failure.backend, failure.error.how, failure.error.detail)


def require_vocabulary(model: Model) -> None:
    """Raise BrokenFileError if the folder's vocabulary is gone, since every later check would blame something else."""
    if fault := _lost_vocabulary(model):
        raise BrokenFileError(fault)


def refused_chats(model: Model, backend: Backend) -> Iterator[Fault]:
    """Report that mistral-common refuses chats. It is a warning if only those who ask for that library see it."""
    detail = backend.description.get("chat_refusal")
    folder = model.release.folder
    if detail and folder:
        is_handed_over = _MISTRAL_MODEL_TYPES.match(str(folder.json(hf.CONFIG).get("model_type")))
        is_needed = "chat" in model.uses or is_handed_over or not folder.has(hf.TOKENIZER)
        yield ChatsRefused(place=Place(hf.TEKKEN), detail=detail, grade=FAIL if is_needed else WARN)


@remembered
def _lost_vocabulary(model: Model) -> Fault | None:
    """Ask the engine whether a folder with no vocabulary file has any ordinary tokens.

    Only the engine can tell: some classes, such as ByT5's, need no file, and others make do with special tokens alone.
    """
    release = model.release
    if not release.folder or release.source.file or release.vocabulary.tokens:
        return None
    try:
        backend = model.backend(release.source.readers[0])
    except LoadError as failure:
        return why_refused(model, failure)
    except (InapplicableError, UnavailableError):
        return None
    sequences = [(token_id,) for token_id in range(min(backend.description["size"], _FIRST_IDS))]
    texts = observe(lambda: backend.decode(sequences, skip_special=True))
    not_ordinary = {"", *release.source.added_token_names()}
    if texts is None or any(text.strip() not in not_ordinary for text in texts):
        return None
    if release.folder.problems:
        return release.folder.problems[0].fault
    return EmptyWithoutFiles(engine=backend.kind.title, lone_file=hf.MERGES if release.folder.has(hf.MERGES) else None)


@remembered
def _explain_refusal(model: Model, backend: Backend, how: str, detail: str) -> Fault:
    """Look for the reason in the files first. If they show none, pass on the engine's own message."""
    if fault := _fault_in_files(model, backend, detail):
        return fault
    engine = backend.kind.title
    if how != "raised":
        return DEATHS[how](engine=engine, detail=detail, was_loading=True)
    if fault := _refused_template(backend, detail):
        return fault
    release = backend.release
    folder = release.folder
    detail = detail.replace(str(backend.path), backend.path.name)
    if folder and "auto_map" in folder.json(hf.TOKENIZER_CONFIG) and not folder.trusted:
        return LoadRefused(engine=engine, detail=detail, needs_remote_code=True)
    if folder and isinstance(backend.format, HfFolder) and not release.source.file:
        has_merges = folder.has(hf.MERGES)
        if not release.vocabulary.tokens:
            return RefusedWithoutFiles(engine=engine, detail=detail, lone_file=hf.MERGES if has_merges else None)
        if "merges" in detail and not has_merges:
            return RefusedWithoutFiles(engine=engine, detail=detail, lone_file=release.vocabulary.file)
    return LoadRefused(engine=engine, detail=detail)


def _fault_in_files(model: Model, backend: Backend, detail: str) -> Fault | None:
    """Find damage that no engine accepts, or a disagreement among the files whose fix lets this engine load them."""
    release = backend.release
    suspects: list[Fault] = []
    if header := header_of(backend):
        if "unknown pre-tokenizer" in detail:
            return _unknown_pre_tokenizer(model, backend, header)
        if damage := next(refusal_faults(release), None):
            return damage
        if wrong_kind := kind_fault(release):
            suspects.append(wrong_kind)
    elif release.folder:
        if release.folder.problems:
            return release.folder.problems[0].fault
        suspects += added_token_conflicts(release)
    for fault in suspects:
        if not fault.fix.edits:
            continue
        if ids := observe(lambda copy: copy.encode([FIRST_WORDS]), (backend, fault.fix.edits)):
            expected = observe(lambda: model.reference.encode([FIRST_WORDS]))
            return replace(fault, grade=FAIL, proof=Proof.CURED if expected in (ids, None) else Proof.NOT_CURED)
    return None


def _unknown_pre_tokenizer(model: Model, backend: Backend, header: gguf.GgufHeader) -> Fault:
    """Look for a value of tokenizer.ggml.pre that the engine knows, and that gives the ids of the source folder."""
    fault = GgufPreUnknown(
        place=header.place(gguf.PRE), engine=backend.kind.title, stored=header.metadata.get(gguf.PRE)
    )
    if backend.release.source.converted:  # there is no folder to compare with
        return fault
    texts = [text for text in fixed_corpus() if rarity(text) is Rarity.ORDINARY]

    def agrees(copy: Backend) -> bool:
        differences = id_comparison(model, copy).differences(texts)
        copy.unload()
        return not differences

    for name in SPLIT_NAMES:
        if prove(agrees, (backend, [fault.place.set_to(name)])) is Proof.CURED:
            return replace(fault, working_name=name, proof=Proof.CURED)
    return fault


def _refused_template(backend: Backend, detail: str) -> Fault | None:
    """Blame the chat template if the engine loads the model with a plain one, and find the line that it refuses."""
    template = next((template for template in backend.templates if template.name == "default"), None)
    if Capability.RENDER not in backend.kind.can or not template:
        return None

    def refusal_with(source: str) -> str | None:
        try:
            backend.edited((template.place.set_to(source),)).unload()
        except LoadError as failure:
            return failure.error.detail
        return None

    if refusal_with(_PLAIN_TEMPLATE):
        return None
    line = first_failing_line(template.source, lambda start: refusal_with(start) == detail)
    return LoadRefusedForTemplate(
        place=template.place,
        engine=backend.kind.title,
        detail=detail,
        line=line,
        line_text=text_of_line(template.source, line),
    )
