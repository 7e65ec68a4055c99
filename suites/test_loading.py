"""The files can be read, and each engine loads them."""

from tokparity.analysis.loading import file_faults
from tokparity.analysis.saved_settings import leftover_settings, lossy_cleanup
from tokparity.errors import BrokenFileError
from tokparity.plugin import Backend, Finding, Findings, InapplicableError, Model, Status, check


@check("loading.files")
def test_files_are_sound(model: Model, found: Findings) -> None:
    """Every tokenizer and config file parses, and the GGUF is whole."""
    found.extend(file_faults(model))
    if (error := model.release.gguf_error) and not isinstance(error, BrokenFileError):
        raise error


@check("loading.engine")
def test_engine_loads_the_release(backend: Backend, found: Findings) -> None:
    """The engine loads the release, and makes ids of plain text."""
    found.inputs = 1
    if not backend.encode(["Hello, world!"])[0]:
        found.add(
            Finding(
                code="load-empty",
                status=Status.FAIL,
                blame="model",
                summary=f"{backend.kind.title} loads a tokenizer that turns text into no ids",
                cause=f"{backend.kind.title} found no usable vocabulary in the files that it reads",
                fix="ship tokenizer.json, or the vocabulary files that tokenizer_class needs",
            )
        )


@check("loading.settings")
def test_no_training_settings_are_left(model: Model, found: Findings) -> None:
    """The files hold no truncation, padding, dropout or clean-up that changes text in some engines."""
    if not (folder := model.release.folder):
        raise InapplicableError("only a GGUF was given")
    found.extend(leftover_settings(folder))
    found.extend(lossy_cleanup(folder))
