"""The rules of suites/test_loading.py. What can be wrong with a file is its format's to say."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend, EngineError, LoadError
from tokparity.causes.refusals import FIRST_WORDS, require_vocabulary
from tokparity.core.errors import TokparityError
from tokparity.core.faults import Fault
from tokparity.core.memo import remembered
from tokparity.facts.model import Model
from tokparity.fetching.sources import CONVERT
from tokparity.release.release import Release


def file_faults(release: Release) -> Iterator[Fault]:
    yield from (problem.fault for problem in release.problems)
    for files in release.formats:
        yield from files.defects()


@remembered
def working_backend(model: Model, name: str) -> Backend:
    """An engine that accepts a file and dies on its first words has not loaded it."""
    try:
        backend = model.backend(name)
    except TokparityError as error:
        if error is model.release.gguf_error and model.row.gguf == CONVERT:
            require_vocabulary(model)  # without one, the converter blames the pre-tokenizer
        raise
    if backend.kind.tokenizes and backend.format.readers == model.release.source.readers:
        require_vocabulary(model)
    try:
        backend.encode([FIRST_WORDS] * backend.kind.tokenizes)
    except EngineError as error:
        raise LoadError(backend, error) from None
    return backend
