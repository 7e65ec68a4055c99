"""Special and added tokens are the same in every file and every engine."""

from tokparity.cache.keys import Reads
from tokparity.causes.token_lists import added_token_conflicts, roles_outside_vocabulary
from tokparity.checks.files.folder import post_processor_faults, stated_row_faults
from tokparity.checks.files.gguf import converted_row_faults
from tokparity.checks.parity import require_other_than
from tokparity.checks.special_tokens import encoding, expect, roles, rows
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.facts.stops import terminator
from tokparity.plugin import Backend, Capability, Findings, InapplicableError, Model, check


def has_expectations(_: Plan, row: Row) -> bool:
    return row.entry.expect is not None


@check("special.roles", depends_on=lambda model: [column.version for column in roles.config_id_readers(model)])
def test_files_agree_on_roles(model: Model, found: Findings) -> None:
    """Every file and engine has the BOS, EOS, UNK and PAD that the model's tokenizer names, by text and by id."""
    found.inputs = len(model.release.declarations)
    if not found.inputs:
        raise InapplicableError("no file names a special token")
    found.extend(roles.declaration_conflicts(model))
    found.extend(roles.roles_lost_in_conversion(model))
    found.extend(roles_outside_vocabulary(model.release))


@check("special.roles")
def test_engine_loads_the_declared_roles(model: Model, backend: Backend, found: Findings) -> None:
    """Every file and engine has the BOS, EOS, UNK and PAD that the model's tokenizer names, by text and by id."""
    loaded_ids = backend.description.get("roles", {})
    found.inputs = len(loaded_ids.keys() & model.release.roles.keys())
    if not found.inputs:
        raise InapplicableError(f"{backend.kind.title} reports no BOS, EOS, UNK or PAD that the files name")
    for role, loaded_id in loaded_ids.items():
        expected = model.release.roles.get(role)
        if not expected or expected.id is None or expected.text is None:
            continue  # an engine may have a default for a role that the files give to no token
        if loaded_id != expected.id:
            found.extend(roles.explain_loaded_role(model, backend, expected, loaded_id))


@check("special.lists")
def test_files_list_the_same_added_tokens(model: Model, found: Findings) -> None:
    """Every file that lists added tokens gives them the same text, id and flags."""
    found.extend(added_token_conflicts(model.release))
    found.inputs = model.vocabulary.size


@check("special.markers", needs=Capability.MARKERS, reads=Reads.TOKENIZER, examples_are_text=True)
def test_each_added_token_is_one_id(model: Model, backend: Backend, found: Findings) -> None:
    """Each added token encodes to its one id, alone and beside letters, spaces and newlines."""
    cases = encoding.added_token_cases(model, backend)
    if not cases:
        raise InapplicableError("the vocabulary has no added tokens")
    found.inputs = len(cases)
    results = zip(cases, backend.encode([case.text for case in cases]), strict=True)
    broken = [case for case, ids in results if not encoding.has_id_once(model, case.token, ids)]
    found.extend(encoding.explain_split_tokens(model, backend, broken))


@check("special.wrapping")
def test_flags_follow_the_post_processor(model: Model, found: Findings) -> None:
    """Every engine adds the same special tokens to plain text, and add_bos_token and add_eos_token say so."""
    found.inputs = 1
    found.extend(post_processor_faults(model))


@check("special.wrapping", needs=Capability.WRAP)
def test_text_is_wrapped_alike(model: Model, backend: Backend, found: Findings) -> None:
    """Every engine adds the same special tokens to plain text, and add_bos_token and add_eos_token say so."""
    require_other_than(model, model.wrapping_reference, backend)
    found.inputs = 1
    found.extend(encoding.other_ids_around_text(model, backend))


@check("special.rows", reads=Reads.RELEASE | Reads.WEIGHTS)
def test_every_id_has_an_embedding_row(model: Model, found: Findings) -> None:
    """Every id has an embedding row."""
    found.inputs = model.vocabulary.size
    release = model.release
    found.extend(stated_row_faults(release))
    found.extend(converted_row_faults(release))
    fewest = rows.fewest_rows(release)
    if beyond := sorted(token_id for token_id in model.vocabulary.tokens if token_id >= fewest.count):
        found.extend(rows.explain_missing_rows(release, fewest, beyond))


@check("special.trained", reads=Reads.RELEASE | Reads.WEIGHTS)
def test_chat_tokens_were_trained(model: Model, found: Findings) -> None:
    """The chat template's special tokens have trained embeddings, and its stop token has a trained output row."""
    found.inputs = len(model.vocabulary.added_tokens)
    found.extend(rows.untrained_tokens(model))


@check("special.padding")
def test_padding_leaves_the_turn_end(model: Model, found: Findings) -> None:
    """In training, the pad token is not the one that ends a reply."""
    found.inputs = 1
    if "training" not in model.uses:
        raise InapplicableError("it matters only in training: list `training` under `use:` to check it")
    end = terminator(model)
    pad = model.release.roles.get("pad")
    if pad and pad.id == end:
        found.add(roles.pad_masks_turn_end(model, pad.place, end))


@check("special.expect", when=has_expectations)
def test_files_are_as_expected(model: Model, found: Findings) -> None:
    """The files and the engines have what `expect:` in models.yaml names."""
    found.inputs = 1
    found.extend(expect.unmet_in_files(model))


@check("special.expect", when=has_expectations)
def test_engine_is_as_expected(model: Model, backend: Backend, found: Findings) -> None:
    """The files and the engines have what `expect:` in models.yaml names."""
    found.inputs = 1
    found.extend(expect.unmet_in_engine(model, backend))
