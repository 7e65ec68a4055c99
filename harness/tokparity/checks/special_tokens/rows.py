"""Tokens against the model's embedding rows."""

import random
from collections.abc import Iterator

from tokparity.codes import FAIL, WARN, Code, Finding
from tokparity.errors import InapplicableError, UnavailableError
from tokparity.facts.chat import conversation, plain_prompts
from tokparity.facts.model import Model
from tokparity.release.release import Release

_SAMPLE = 256
# Against the median length of a row. Trained rows of real models are well above the first and below the second.
_NEAR_ZERO, _NEARLY_SAME = 1e-3, 1e-3

NO_ROW = Code("no-embedding-row", FAIL, "model", "A token's id is beyond the embeddings.").says(
    summary="{tokens.count|counted('token')} would crash the model: {tokens}",
    cause="{place} {'has' if tensor else 'is'} {rows|number}{' rows' if tensor else ''}, "
    "and {source} has ids up to {last|number}",
    fix="resize the embeddings and set vocab_size to {last + 1} or more, or remove those tokens",
    values="tensor rows source last",
)
UNTRAINED = Code("marker-untrained", WARN, "model", "The row of a chat marker is zero, or a copy of another.").says(
    summary="the template uses {tokens}, which the model looks not to have been trained on",
    cause="{place.file}: in {place.field}, the row of {tokens} is zero or a copy of another",
    fix="train the embeddings and the output head too (with LoRA, list them in modules_to_save)",
    values="tokens",
)


def ids_without_rows(release: Release) -> Iterator[Finding]:
    for files in release.formats:
        yield from files.row_faults()
    counts = [rows for files in release.formats if (rows := next(iter(files.rows()), None))]
    if not counts:
        raise InapplicableError("no file says how many embedding rows there are")
    # A conversion counts only where its source does not tell.
    rows = min(counts, key=lambda rows: (rows.place.converted, rows.count, rows.place.file))
    vocabulary = release.vocabulary
    if beyond := sorted(token_id for token_id in vocabulary.tokens if token_id >= rows.count):
        words = {"tokens": vocabulary.some(beyond), "source": vocabulary.file, "last": beyond[-1]}
        yield NO_ROW.at(rows.place, rows=rows.count, tensor=rows.is_tensor, **words)


def untrained_markers(model: Model) -> Iterator[Finding]:
    import numpy as np

    conversation(model)  # raises unless there is a chat template
    matrices, vocabulary = model.release.matrices, model.vocabulary
    if not matrices:
        raise InapplicableError("the weights are not local")
    if not all(matrix.readable for matrix in matrices):
        raise UnavailableError("the embeddings are quantized")
    written = vocabulary.markers_in("".join(plain_prompts(model)))
    for matrix in matrices:
        used = sorted({marker.id for marker in written if marker.id < matrix.rows})
        # Rows that were never trained tend to be zero, or the same as each other.
        others = [token_id for token_id in sorted(vocabulary.marker_ids) if token_id < matrix.rows][-_SAMPLE:]
        others = sorted({*others, *used, matrix.rows - 1})
        ordinary = random.Random(0).sample(range(matrix.rows), min(_SAMPLE, matrix.rows))
        usual = float(np.median(np.linalg.norm(matrix.read(ordinary), axis=1)))
        rows = matrix.read(others)
        untrained = [
            token_id
            for token_id in used
            if np.linalg.norm(row := rows[others.index(token_id)]) <= _NEAR_ZERO * usual
            or np.count_nonzero(np.linalg.norm(rows - row, axis=1) <= _NEARLY_SAME * usual) > 1
        ]
        if untrained:
            yield UNTRAINED.at(matrix.place, tokens=vocabulary.some(untrained))
