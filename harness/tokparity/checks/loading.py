"""The rules of suites/test_loading.py. What can be wrong with a file is its format's to say."""

import re
from collections.abc import Iterator

from tokparity.backends.backend import Backend, EngineError, LoadError
from tokparity.causes.refusals import FIRST_WORDS
from tokparity.codes import FAIL, WARN, Code, Finding
from tokparity.facts.model import Model
from tokparity.memo import remembered
from tokparity.release.formats.mistral import CHAT_MARKER_MISSING
from tokparity.release.hf import folder as hf
from tokparity.release.release import Release
from tokparity.results import Place

LOAD_EMPTY = Code("load-empty", FAIL, "model", values="engine").says(
    summary="{engine} loads a tokenizer that turns text into no ids",
    cause="{engine} found no usable vocabulary in the files that it reads",
    fix="ship tokenizer.json, or the vocabulary files that tokenizer_class needs",
)
CHAT_REFUSED = CHAT_MARKER_MISSING.says(
    summary="mistral-common's MistralTokenizer does not load {place}, though its Tekkenizer does",
    cause="{place} lacks a special token that its version needs, and mistral-common says: {detail}",
    values="detail",
)
_HANDED_OVER = re.compile("mistral|ministral|mixtral|pixtral|voxtral")  # AutoTokenizer gives these to mistral-common


def file_faults(release: Release) -> Iterator[Finding]:
    yield from (problem.finding for problem in release.problems)
    for files in release.formats:
        yield from files.defects()


def refused_chats(model: Model, backend: Backend) -> Iterator[Finding]:
    """Only a warning where nobody meets it without asking for Mistral's format."""
    if (detail := backend.description.get("chat_refusal")) and (folder := model.release.folder):
        is_handed_over = _HANDED_OVER.match(str(folder.json(hf.CONFIG).get("model_type")))
        is_needed = "chat" in model.uses or is_handed_over or not folder.has(hf.TOKENIZER)
        yield CHAT_REFUSED.at(Place(hf.TEKKEN), detail=detail).but(status=FAIL if is_needed else WARN)


@remembered
def working_backend(model: Model, name: str) -> Backend:
    """An engine that accepts a file and dies on its first words has not loaded it."""
    backend = model.backend(name)
    try:
        backend.encode([FIRST_WORDS] * backend.kind.tokenizes)
    except EngineError as error:
        raise LoadError(backend, error) from None
    return backend
