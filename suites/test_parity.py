"""Each engine gives the reference's ids, and the reference's text."""

from hypothesis import given

from tokparity.cache.keys import Reads
from tokparity.causes.transformers import removed_by_class
from tokparity.checks.parity import (
    DecodingSearch,
    expect_sequences,
    explain_golden,
    id_differences,
    id_packs,
    id_sequences,
    require_other_than,
    with_share_of_corpus,
)
from tokparity.core.storage import local_path
from tokparity.facts.texts import corpus_inputs, expect_texts
from tokparity.inputs.packing import unicode_sweep
from tokparity.inputs.strategies import texts
from tokparity.inputs.user_files import read_golden
from tokparity.plugin import Backend, Capability, Findings, Model, check
from tokparity.search.text_search import TextProperty


@check("parity.text", reads=Reads.TOKENIZER, ahead=expect_texts, examples_are_text=True)
@given(text=texts())
def test_text_has_the_same_ids(parity: TextProperty, text: str) -> None:
    """Prose, code, special tokens, chats, vocabulary words and random text get the ids of the model's own tokenizer."""
    # backend.encode(text) must equal model.reference.encode(text), with the causes that are already found set aside.
    parity.require_alike(text)


@check("parity.decode", reads=Reads.TOKENIZER, ahead=expect_sequences)
def test_ids_have_the_same_text(model: Model, backend: Backend, found: Findings) -> None:
    """Every id and random sequences decode as in the model's own tokenizer, with special tokens kept or skipped."""
    require_other_than(model, model.reference, backend)
    sequences = id_sequences(model)
    found.inputs = len(sequences) + sum(map(len, id_packs(model).values()))
    search = DecodingSearch(model, backend, sequences)
    found.extend(removed_by_class(backend))
    found.extend(search.compare_keeping_special())
    if search.can_skip_special:
        found.extend(search.compare_skipping_special())
    found.extend(search.unexplained_faults())


@check("parity.unicode", when=lambda plan, _: plan.profile == "deep", reads=Reads.TOKENIZER, examples_are_text=True)
def test_every_character_has_the_same_ids(model: Model, backend: Backend, found: Findings) -> None:
    """All 1,112,064 Unicode scalar values, each between other characters, get the ids of the model's own tokenizer."""
    require_other_than(model, model.reference, backend)
    inputs = unicode_sweep()
    found.inputs = len(inputs)
    found.extend(id_differences(model, backend, inputs))


@check("parity.corpus", when=lambda plan, _: plan.corpus is not None, reads=Reads.TOKENIZER | Reads.CORPUS)
def test_own_text_has_the_same_ids(model: Model, backend: Backend, found: Findings) -> None:
    """The text of --corpus, all of which counts as ordinary, gets the ids of the model's own tokenizer."""
    require_other_than(model, model.reference, backend)
    inputs = corpus_inputs(model)
    found.inputs = len(inputs)
    faults = id_differences(model, backend, inputs, all_ordinary=True)
    found.extend(with_share_of_corpus(model, backend, inputs.singles, faults))


@check("parity.golden", when=lambda _, row: row.entry.golden is not None, reads=Reads.TOKENIZER | Reads.GOLDEN)
def test_pinned_text_has_the_pinned_ids(model: Model, backend: Backend, found: Findings) -> None:
    """Each string of `golden:` has the ids that the file gives."""
    assert model.entry.golden
    golden = read_golden(local_path(model.entry.golden, model.plan.manifest.folder))
    found.inputs = len(golden)
    if not backend.can(Capability.MARKERS):
        golden = [pinned for pinned in golden if not model.vocabulary.added_tokens_in(pinned.text)]
    actual = backend.encode([pinned.text for pinned in golden])
    wrong = [(pinned, ids) for pinned, ids in zip(golden, actual, strict=True) if ids != pinned.ids]
    found.extend(explain_golden(model, backend, wrong, total=len(golden)))
