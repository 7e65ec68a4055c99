"""Settings that a training script leaves in the tokenizer's files."""

from __future__ import annotations

import json
from collections.abc import Iterator

from tokparity.artifacts import folder as hf
from tokparity.artifacts import pipeline
from tokparity.artifacts.declarations import Place
from tokparity.artifacts.folder import Folder
from tokparity.results import Finding, Status

_CLEANUP = "clean_up_tokenization_spaces"


def leftover_settings(folder: Folder) -> Iterator[Finding]:
    tokenizer = folder.json(hf.TOKENIZER)
    for code, key, value, effect in (
        ("truncation-saved", ("truncation",), tokenizer.get("truncation"), "cut long text short"),
        ("padding-saved", ("padding",), tokenizer.get("padding"), "pad what they encode"),
        ("dropout-saved", ("model", "dropout"), tokenizer.get("model", {}).get("dropout"), "skip merges at random"),
    ):
        if value:
            place = Place(hf.TOKENIZER, key)
            yield Finding(
                code=code,
                status=Status.WARN,
                blame="model",
                summary=f"engines that load {hf.TOKENIZER} directly {effect}",
                cause=f"{place} is {json.dumps(value)}",
                fix=place.advice(None),
                edits=(place.set_to(None),),
            )


def lossy_cleanup(folder: Folder) -> Iterator[Finding]:
    """transformers 5 ignores the flag on BPE, so only the file shows what transformers 4 would do."""
    tokenizer = folder.json(hf.TOKENIZER)
    if folder.json(hf.TOKENIZER_CONFIG).get(_CLEANUP) and tokenizer and pipeline.model_type(tokenizer) == "BPE":
        yield cleanup_finding(folder)


def cleanup_finding(folder: Folder) -> Finding:
    place, value = Place(hf.TOKENIZER_CONFIG, (_CLEANUP,)), folder.json(hf.TOKENIZER_CONFIG).get(_CLEANUP)
    return Finding(
        code="decoding-removes-spaces",
        status=Status.WARN,
        blame="model",
        summary="transformers drops spaces before punctuation when it decodes (for BPE, only before version 5): "
        '"a != b" becomes "a!= b"',
        cause=f"{place} is {'absent' if value is None else json.dumps(value)}",
        fix=place.advice(False),
        edits=(place.set_to(False),),
    )
