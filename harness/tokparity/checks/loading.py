"""What the plugin needs around every check: an engine that has loaded, and faults that name an adapter's base."""

from dataclasses import replace

from tokparity.backends.backend import Backend, EngineError, LoadError
from tokparity.causes.refusals import FIRST_WORDS, require_vocabulary
from tokparity.core.errors import TokparityError
from tokparity.core.faults import Fault
from tokparity.core.memo import remembered
from tokparity.core.results import CONVERT
from tokparity.core.text import listing
from tokparity.facts.model import Model
from tokparity.release.release import Release


@remembered
def working_backend(model: Model, name: str) -> Backend:
    """Load an engine and try it on a few words. One that accepts the files and then dies has not loaded them."""
    try:
        backend = model.backend(name)
    except TokparityError as error:
        if error is model.release.gguf_error and model.row.gguf == CONVERT:
            require_vocabulary(model)  # without one, the converter blames the pre-tokenizer
        raise
    if not backend.kind.tokenizes:
        return backend
    if backend.format.readers == model.release.source.readers:
        require_vocabulary(model)
    try:
        backend.encode([FIRST_WORDS])
    except EngineError as error:
        raise LoadError(backend, error) from None
    return backend


def with_base_caveat(release: Release, fault: Fault) -> Fault:
    """Add a caveat to the fix, if the release is an adapter and the file to change is that of its base."""
    adapter = release.adapter
    if not adapter:
        return fault
    named_files = {fault.place.file, *(edit.file for edit in fault.fix.edits)}
    files = sorted(adapter.inherited & named_files)
    if not files:
        return fault
    verb = "is" if len(files) == 1 else "are"
    if any(file in adapter.ALWAYS_INHERITED for file in files):
        way_out = "and an adapter's copy is not read: make the change in the merged model"
    else:
        way_out = "so make the change in a tokenizer saved with the adapter"
    caveat = f"{listing(files)} {verb} from the base, {adapter.base}, {way_out}"
    return fault.with_fix(replace(fault.fix, caveat=caveat))
