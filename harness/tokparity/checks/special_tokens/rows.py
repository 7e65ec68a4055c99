"""Tokens against the model's embedding rows."""

from collections.abc import Iterator

from tokparity.checks.files.folder import stated_row_faults
from tokparity.checks.files.gguf import converted_row_faults
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.results import Place
from tokparity.facts.chat import conversation, plain_prompts
from tokparity.facts.model import Model
from tokparity.release.release import Release
from tokparity.release.terms import Rows

_MARKERS = 256
_BLOCKS, _BLOCK_ROWS = 3, 16  # of ordinary rows, which are read by the block
# Against the median length of a row. Trained rows of real models are well above the first and below the second.
_NEAR_ZERO, _NEARLY_SAME = 1e-3, 1e-3

NO_ROW = Code("no-embedding-row", FAIL, "model", "A token's id is beyond the last row of the embeddings.").says(
    summary="{tokens.count|counted('token')} would crash the model, for lack of an embedding row: {tokens}",
    cause="{place} {'has' if tensor else 'is'} {rows|number}{' rows' if tensor else ''}, "
    "and {source} has ids up to {last|number}",
    fix="resize the embeddings and set vocab_size to {last + 1} or more, or remove those tokens",
    values="tensor rows source last",
    hurts="Anyone whose prompt or training data holds such a token gets an index error or a CUDA assert.",
    advice="Call resize_token_embeddings and train the new rows, or remove the tokens. With LoRA, "
    "list the input and output matrices in modules_to_save, and merge the adapter before you serve it.",
)
NOT_SAVED = NO_ROW.says(
    case="adapter",
    cause="{source} has ids up to {last|number}, and the adapter saved no {matrix} to replace the {rows|number} rows "
    "of its base, {base}",
    fix="resize the embeddings before training, and list the input and output matrices (such as embed_tokens and "
    "lm_head) in modules_to_save, then merge the adapter, since vLLM refuses one that has them; or remove those tokens",
    values="rows source last",
)
NEVER_WRITTEN = NOT_SAVED.says(
    case="adapter-output",
    status=WARN,
    summary="the model can read {tokens} and has not learnt to write {'it' if tokens.count == 1 else 'them'}",
    cause="{place} trains only the input rows, and the base has an output matrix of its own",
    fix="if replies should have such a token, list it under lm_head in trainable_token_indices too",
    values="tokens",
)
UNTRAINED = Code(
    "marker-untrained",
    WARN,
    "model",
    "The embedding of a token that the chat template uses is zero, or a copy of another.",
).says(
    summary="the model may not understand its own chat template: "
    "{tokens} look{'s' if tokens.count == 1 else ''} untrained",
    cause="{place.file}: in {place.field}, the row of {tokens} is zero or a copy of another",
    fix="train the embeddings and the output head too (with LoRA, list them in modules_to_save, and merge the adapter "
    "before you serve it)",
    values="tokens",
    hurts="Users of a chat get poor replies, or replies that do not end; training can get NaN gradients.",
    advice="Train the embeddings and the output head too; with LoRA, list them in modules_to_save, and merge the "
    "adapter before you serve it. Or use a template whose tokens the model was trained with.",
)


def ids_without_rows(release: Release) -> Iterator[Fault]:
    yield from stated_row_faults(release)
    yield from converted_row_faults(release)
    rows, vocabulary, adapter = _fewest_rows(release), release.vocabulary, release.adapter
    beyond = sorted(token_id for token_id in vocabulary.tokens if token_id >= rows.count)
    if adapter and (trained := [token_id for token_id in beyond if token_id in adapter.trained_ids]):
        # PEFT resizes the base to the tokenizer, and the adapter holds these rows.
        beyond = [token_id for token_id in beyond if token_id not in adapter.trained_ids]
        unwritten = [token_id for token_id in trained if token_id not in adapter.written_ids]
        if unwritten and len(release.known_matrices) > 1:
            place = Place(adapter.saving_place.file, ("trainable_token_indices",))
            yield NEVER_WRITTEN.at(place, tokens=vocabulary.sample(unwritten))
    if beyond:
        words = {"tokens": vocabulary.sample(beyond), "source": vocabulary.file, "last": beyond[-1]}
        if adapter and adapter.is_inherited(rows.place.file):
            matrix = "output matrix" if "input" in release.saved_matrices else "input matrix"  # raises if unknown
            yield NOT_SAVED.at(adapter.saving_place, rows=rows.count, base=adapter.base, matrix=matrix, **words)
        else:
            yield NO_ROW.at(rows.place, rows=rows.count, tensor=rows.is_tensor, **words)


def _fewest_rows(release: Release) -> Rows:
    by_format = release.row_counts
    if not by_format:
        raise InapplicableError("no file says how many embedding rows there are")
    # A conversion counts only where its source does not tell.
    rows, *stated = min(by_format, key=lambda told: (told[0].place.converted, told[0].count, told[0].place.file))
    if not release.adapter:
        # A hub model's finding has one place, whether or not its weights could be reached.
        return next((other for other in stated if release.revision and other.count == rows.count), rows)
    if rows.is_tensor and not (rows.place.converted or release.adapter.is_inherited(rows.place.file)):
        # With its own input matrix alone, an adapter could read a new token and never write it.
        least = min(release.known_matrices, key=lambda matrix: matrix.rows)
        return Rows(least.place, least.rows, is_tensor=True)
    return rows


def untrained_tokens(model: Model) -> Iterator[Fault]:
    import numpy as np

    conversation(model)  # raises unless there is a chat template
    matrices, vocabulary = model.release.matrices, model.vocabulary
    if not matrices:
        raise InapplicableError("no safetensors file holds the embeddings")
    if not all(matrix.readable for matrix in matrices.values()):
        raise UnavailableError("the embeddings are quantized, so their rows cannot be read")
    written = vocabulary.added_tokens_in("".join(plain_prompts(model)))
    for matrix in matrices.values():
        used = sorted({marker.id for marker in written if marker.id < matrix.rows})
        # Rows that were never trained tend to be zero, or the same as each other.
        others = [token_id for token_id in sorted(vocabulary.added_by_id) if token_id < matrix.rows][-_MARKERS:]
        others = sorted({*others, *used, matrix.rows - 1})
        rows, ordinary = np.split(matrix.read([*others, *_sample(min(matrix.rows, vocabulary.size))]), [len(others)])
        usual = float(np.median(np.linalg.norm(ordinary, axis=1)))
        untrained = [
            token_id
            for token_id in used
            if np.linalg.norm(row := rows[others.index(token_id)]) <= _NEAR_ZERO * usual
            or np.count_nonzero(np.linalg.norm(rows - row, axis=1) <= _NEARLY_SAME * usual) > 1
        ]
        if untrained:
            if model.release.adapter:
                model.release.adapter.require_whole_rows()
            yield UNTRAINED.at(matrix.place, tokens=vocabulary.sample(untrained))


def _sample(count: int) -> list[int]:
    """Away from both ends, where the bytes, the markers and the padding are."""
    starts = (count * block // (_BLOCKS + 1) for block in range(1, _BLOCKS + 1))
    return [token_id for start in starts for token_id in range(start, min(count, start + _BLOCK_ROWS))]
