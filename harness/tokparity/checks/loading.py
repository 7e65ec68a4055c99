"""The rules of suites/test_loading.py. What can be wrong with a file is its format's to say."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend, EngineError, LoadError
from tokparity.causes.refusals import FIRST_WORDS
from tokparity.codes import FAIL, Code, Finding
from tokparity.facts.model import Model
from tokparity.memo import remembered
from tokparity.release.release import Release

LOAD_EMPTY = Code("load-empty", FAIL, "model", values="engine").says(
    summary="the model is given nothing in {engine}: the tokenizer loads, and turns text into no ids",
    cause="{engine} found no usable vocabulary in the files that it reads",
    fix="ship tokenizer.json, or the vocabulary files that tokenizer_class needs",
    hurts="Every user of that engine: loading gives no error, and then every prompt is empty.",
    advice="Put tokenizer.json in the folder, or the vocabulary files that tokenizer_class needs, "
    "from the tokenizer that the model was trained with.",
)


def file_faults(release: Release) -> Iterator[Finding]:
    yield from (problem.finding for problem in release.problems)
    for files in release.formats:
        yield from files.defects()


@remembered
def working_backend(model: Model, name: str) -> Backend:
    """An engine that accepts a file and dies on its first words has not loaded it."""
    backend = model.backend(name)
    try:
        backend.encode([FIRST_WORDS] * backend.kind.tokenizes)
    except EngineError as error:
        raise LoadError(backend, error) from None
    return backend
