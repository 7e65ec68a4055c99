"""The files can be read, and each engine loads them."""

from tokparity.causes.refusals import LOAD_EMPTY, refused_chats, require_vocabulary
from tokparity.checks.loading import file_faults
from tokparity.plugin import Backend, Findings, Model, check, overviews


@check("loading.files", overview=overviews.of_files)
def test_files_are_sound(model: Model, found: Findings) -> None:
    """The tokenizer has a vocabulary, every tokenizer and config file parses, and the GGUF is whole."""
    found.inputs = len(model.release.formats)
    found.extend(file_faults(model.release))
    require_vocabulary(model)
    model.release.require_fetched()


@check("loading.engine", overview=overviews.of_engine)
def test_engine_loads_the_release(model: Model, backend: Backend, found: Findings) -> None:
    """The engine loads the model's tokenizer, and turns plain text into ids."""
    found.inputs = 1
    if backend.kind.tokenizes and not backend.encode(["Hello, world!"])[0]:
        found.add(LOAD_EMPTY.at(engine=backend.kind.title))
    found.extend(refused_chats(model, backend))


@check("loading.settings")
def test_no_training_settings_are_left(model: Model, found: Findings) -> None:
    """The files hold no truncation, padding, dropout or clean-up that changes text in some engines."""
    for files in model.release.originals():
        found.inputs += 1
        found.extend(files.harmful_settings())
