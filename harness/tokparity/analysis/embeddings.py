"""Tokens against the model's embedding rows, and padding against the turn's end."""

from __future__ import annotations

import random
from collections.abc import Iterator

from tokparity.analysis.model import Model, per_model
from tokparity.analysis.stops import terminator
from tokparity.analysis.templates import rendered_or_refusal
from tokparity.analysis.turns import conversation
from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import Place, gguf_place, size_place
from tokparity.artifacts.embeddings import Matrix, embedding_matrices
from tokparity.errors import InapplicableError, UnavailableError
from tokparity.inputs.chats import PLAIN_CHATS
from tokparity.results import Finding, Status
from tokparity.text import counted, listing

_SAMPLE = 256
# Against the median length of a row. Trained rows of real models are well above the first and below the second.
_NEAR_ZERO, _NEARLY_SAME = 1e-3, 1e-3


@per_model
def matrices(model: Model) -> list[Matrix]:
    return embedding_matrices(model.release.folder.path) if model.release.folder else []


def ids_without_rows(model: Model) -> Iterator[Finding]:
    release = model.release
    counts = [
        (matrix.rows, f"{matrix.path.name}: {matrix.name} has {matrix.rows:,} rows") for matrix in matrices(model)[:1]
    ]
    configured = release.folder.setting("vocab_size") if release.folder else None
    if configured is not None and counts and counts[0][0] != configured:
        yield _size_mismatch(model, configured, *counts[0])
    if configured is not None and not counts:
        counts.append((configured, f"{size_place(model.release.folder)} is {configured:,}"))
    if header := release.gguf:
        tensor = next((item for item in header.tensors if item.name == "token_embd.weight"), None)
        if tensor and tensor.shape[-1] != len(header.tokens):
            yield _gguf_mismatch(header, tensor.shape[-1])
        elif tensor and not counts:
            counts.append((tensor.shape[-1], f"{header.name}: {tensor.name} has {tensor.shape[-1]:,} rows"))
    if release.exl2 and (own := release.exl2.setting("vocab_size")) is not None:
        counts.append((own, f"{Place(hf.CONFIG, ('vocab_size',)).in_exl2()} is {own:,}"))
    if not counts:
        raise InapplicableError("no file says how many embedding rows there are")
    rows, cause = min(counts)
    if beyond := sorted(token_id for token_id in release.vocabulary.tokens if token_id >= rows):
        yield Finding(
            code="no-embedding-row",
            status=Status.FAIL,
            blame="model",
            summary=f"{counted(len(beyond), 'token')} would crash the model: "
            f"{listing(map(release.vocabulary.show, beyond))}",
            cause=f"{cause}, and {release.vocabulary.file} has ids up to {beyond[-1]:,}",
            fix=f"resize the embeddings and set vocab_size to {beyond[-1] + 1} or more, or remove those tokens",
        )


def untrained_markers(model: Model) -> Iterator[Finding]:
    import numpy as np

    template, vocabulary = conversation(model).template, model.vocabulary
    if not matrices(model):
        raise InapplicableError("the weights are not local")
    if not all(matrix.readable for matrix in matrices(model)):
        raise UnavailableError("the embeddings are quantized")
    rendered = "".join(filter(None, (rendered_or_refusal(model, template, chat) for chat in PLAIN_CHATS)))
    for matrix in matrices(model):
        used = sorted({marker.id for marker in vocabulary.markers_in(rendered) if marker.id < matrix.rows})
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
            names = listing(map(vocabulary.show, untrained))
            yield Finding(
                code="marker-untrained",
                status=Status.WARN,
                blame="model",
                summary=f"the template uses {names}, which the model looks not to have been trained on",
                cause=f"{matrix.path.name}: in {matrix.name}, the row of {names} is zero or a copy of another",
                fix="train the embeddings and the output head too (with LoRA, list them in modules_to_save)",
            )


def padding_masks_the_end(model: Model) -> Iterator[Finding]:
    if "training" not in model.uses:
        raise InapplicableError("the model is not used for training")
    end, pad, vocabulary = terminator(model), model.release.roles.get("pad"), model.vocabulary
    if pad and pad.id == end:
        template = model.release.template
        spare = [
            marker.text
            for marker in vocabulary.markers.values()
            if marker.special
            and marker.id not in (end, model.release.role_id("bos"))
            and not (template and marker.text in template.source)
        ]
        choice = next((text for text in spare if "pad" in text.lower()), spare[-1] if spare else None)
        place = Place(hf.TOKENIZER_CONFIG, ("pad_token",))
        yield Finding(
            code="pad-masks-turn-end",
            status=Status.FAIL,
            blame="model",
            summary="collators mask the pad token, so training would never teach the model to stop",
            cause=f"{pad.place} is {vocabulary.show(end)}, which also ends a reply",
            fix=place.advice(choice) if choice else "add a pad token of its own, and name it as pad_token",
        )


def _size_mismatch(model: Model, configured: int, rows: int, stored: str) -> Finding:
    place = size_place(model.release.folder)
    return Finding(
        code="vocab-size-differs",
        # A few architectures pad the matrix beyond vocab_size on purpose.
        status=Status.FAIL if rows < configured or configured < model.vocabulary.size else Status.WARN,
        blame="model",
        summary="the config and the weights disagree on the number of embedding rows",
        cause=f"{place} is {configured:,}, and {stored}",
        fix=place.advice(rows),
        edits=(place.set_to(rows),),
    )


def _gguf_mismatch(header: gguf.GgufHeader, rows: int) -> Finding:
    return Finding(
        code="vocab-size-differs",
        status=Status.FAIL,
        blame="conversion",
        summary="the GGUF's tokens and embedding rows differ in number, so llama.cpp refuses the weights",
        cause=f"{gguf_place(header, gguf.TOKENS)} has {len(header.tokens):,} tokens, "
        f"and token_embd.weight has {rows:,} rows",
        fix="convert the model again, with vocab_size in config.json set to the number of rows",
    )
