"""The file that each reader of a GGUF is given. All are made from its header, so no weights are ever needed."""

from __future__ import annotations

import json
from pathlib import Path

from tokparity.artifacts import gguf_writing
from tokparity.artifacts.gguf_header import GgufHeader
from tokparity.native.rebuild import rebuilt_tokenizer


def header_only(header: GgufHeader, scratch: Path) -> Path:
    (path := scratch / "header.gguf").write_bytes(gguf_writing.serialize(gguf_writing.without_tensors(header)))
    return path


def rebuilt(header: GgufHeader, scratch: Path) -> Path:
    (path := scratch / "rebuilt.json").write_text(json.dumps(rebuilt_tokenizer(header)))
    return path


def tiny_model(header: GgufHeader, scratch: Path) -> Path:
    """For engines that load no tokenizer without a model."""
    from tokparity.probe.table import Table
    from tokparity.probe.writing import write_gguf

    return write_gguf(Table({}, 0, max(1, len(header.tokens))), header, scratch)
