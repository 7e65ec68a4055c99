"""The files can be read, and each engine loads them."""

from tokparity.cache.keys import Reads
from tokparity.causes.refusals import LoadsEmpty, refused_chats, require_vocabulary
from tokparity.checks import overviews
from tokparity.checks.files import format_faults
from tokparity.checks.files.folder import harmful_settings
from tokparity.checks.files.siblings import no_majority, odd_one_out, sibling_rows, siblings_of, vote_on_keys
from tokparity.checks.unmerged import serves_adapters, unmerged_faults
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.plugin import Backend, Capability, Findings, Model, check


def has_adapter_engine(_: Plan, row: Row) -> bool:
    return any(map(serves_adapters, row.columns))


def has_several_ggufs(plan: Plan, row: Row) -> bool:
    return bool(sibling_rows(plan, row))


@check("loading.files", overview=overviews.of_files, is_loading=True)
def test_files_are_sound(model: Model, found: Findings) -> None:
    """The tokenizer has a vocabulary, every tokenizer and config file parses, and the GGUF is whole."""
    release = model.release
    found.inputs = len(release.formats)
    found.extend(problem.fault for problem in release.problems)
    for files in release.formats:
        found.extend(format_faults(release, files))
    require_vocabulary(model)
    release.require_fetched()


@check("loading.engine", overview=overviews.of_engine, is_loading=True)
def test_engine_loads_the_release(model: Model, backend: Backend, found: Findings) -> None:
    """The engine loads the model's tokenizer, and turns plain text into ids."""
    found.inputs = 1
    if backend.kind.tokenizes and not backend.encode(["Hello, world!"])[0]:
        found.add(LoadsEmpty(engine=backend.kind.title))
    found.extend(refused_chats(model, backend))


@check("loading.adapter", needs=Capability.ADAPTERS, when=has_adapter_engine, is_loading=True)
def test_adapter_is_served_as_trained(model: Model, backend: Backend, found: Findings) -> None:
    """An engine that serves adapters unmerged accepts this one, and gives it its own tokens and chat template."""
    found.inputs = 1
    found.extend(unmerged_faults(model, backend))


@check("loading.siblings", when=has_several_ggufs, reads=Reads.RELEASE | Reads.SIBLINGS, is_loading=True)
def test_quantisations_agree(model: Model, found: Findings) -> None:
    """The quantisations of one model that are checked without their source have the same tokenizer keys."""
    siblings = siblings_of(model)
    found.inputs = len(siblings)
    votes = vote_on_keys(model, siblings)
    if votes.lost:
        found.add(odd_one_out(model, votes.lost))
    if votes.tied:
        found.add(no_majority(model, votes.tied))


@check("loading.settings", is_loading=True)
def test_no_training_settings_are_left(model: Model, found: Findings) -> None:
    """The files hold no truncation, padding, dropout or clean-up that changes text in some engines."""
    found.inputs = len(model.release.originals())
    found.extend(harmful_settings(model.release))
