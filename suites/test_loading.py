"""The files can be read, and each engine loads them."""

from tokparity.causes.refusals import LOAD_EMPTY, refused_chats, require_vocabulary
from tokparity.checks.files.siblings import differences_from_siblings, sibling_rows, siblings_of
from tokparity.checks.loading import file_faults
from tokparity.checks.unmerged import serves_adapters, unmerged_faults
from tokparity.plugin import Backend, Capability, Findings, Model, check, overviews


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


@check("loading.adapter", needs=Capability.ADAPTERS, when=lambda _, row: any(map(serves_adapters, row.columns)))
def test_adapter_is_served_as_trained(model: Model, backend: Backend, found: Findings) -> None:
    """An engine that serves adapters unmerged accepts this one, and gives it its own tokens and chat template."""
    found.inputs = 1
    found.extend(unmerged_faults(model, backend))


@check("loading.siblings", when=lambda plan, row: bool(sibling_rows(plan, row)), cached=False)
def test_quantisations_agree(model: Model, found: Findings) -> None:
    """The quantisations of one model that are checked without their source have the same tokenizer keys."""
    found.inputs = len(siblings_of(model))
    found.extend(differences_from_siblings(model))


@check("loading.settings")
def test_no_training_settings_are_left(model: Model, found: Findings) -> None:
    """The files hold no truncation, padding, dropout or clean-up that changes text in some engines."""
    for files in model.release.originals():
        found.inputs += 1
        found.extend(files.harmful_settings())
