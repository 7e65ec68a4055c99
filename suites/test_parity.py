"""Each engine gives the reference's ids, and the reference's text."""

from hypothesis import given

from tokparity.cache.keys import Reads
from tokparity.checks.parity import (
    corpus_differences,
    decoding_differences,
    golden_differences,
    id_differences,
    id_packs,
    id_sequences,
    require_other_than,
)
from tokparity.core.storage import local_path
from tokparity.facts.texts import corpus_inputs
from tokparity.inputs.packing import unicode_sweep
from tokparity.inputs.strategies import texts
from tokparity.inputs.user_files import read_golden
from tokparity.plugin import Backend, Findings, Model, check
from tokparity.search.text_search import TextProperty


@check("parity.text", reads=Reads.TOKENIZER, examples_are_text=True)
@given(text=texts())
def test_text_has_the_same_ids(parity: TextProperty, text: str) -> None:
    """Prose, code, special tokens, chats, vocabulary words and random text get the ids of the model's own tokenizer."""
    parity.require_alike(text)


@check("parity.decode", reads=Reads.TOKENIZER)
def test_ids_have_the_same_text(model: Model, backend: Backend, found: Findings) -> None:
    """Every id and random sequences decode as in the model's own tokenizer, with special tokens kept or skipped."""
    require_other_than(model, model.reference, backend)
    sequences = id_sequences(model)
    found.inputs = len(sequences) + sum(map(len, id_packs(model).values()))
    found.extend(decoding_differences(model, backend, sequences))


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
    found.extend(corpus_differences(model, backend, inputs))


@check("parity.golden", when=lambda _, row: row.entry.golden is not None, reads=Reads.TOKENIZER | Reads.GOLDEN)
def test_pinned_text_has_the_pinned_ids(model: Model, backend: Backend, found: Findings) -> None:
    """Each string of `golden:` has the ids that the file gives."""
    assert model.entry.golden
    golden = read_golden(local_path(model.entry.golden, model.plan.manifest.folder))
    found.inputs = len(golden)
    found.extend(golden_differences(model, backend, golden))
