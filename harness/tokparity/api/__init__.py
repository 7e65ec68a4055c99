"""`tokparity.check`. It imports what it needs when it is called."""

from __future__ import annotations

import importlib
import random
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokparity.api.report import Report
    from tokparity.core.results import Profile

File = str | PathLike[str]


def check(
    source: Any = None,
    /,
    *,
    model: Any = None,
    use: str | Sequence[str] = (),
    gguf: File | Sequence[File] = (),
    revision: str | None = None,
    against: Any = None,
    name: str | None = None,
    known: Sequence[Mapping[str, Any]] | None = None,
    expect: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
    models: File | None = None,
    only: str | Sequence[str] = (),
    backend: str | Sequence[str] = (),
    require: str | Sequence[str] = (),
    k: str = "",
    profile: Profile = "standard",
    seed: int | None = None,
    corpus: File | None = None,
    chats: File | None = None,
    weights: bool = False,
    max_length: int | None = None,
    checks: File | Sequence[File] = (),
    endpoint: str | None = None,
    endpoint_model: str | None = None,
    jobs: int = 1,
    shard: str | None = None,
    no_cache: bool = False,
    offline: bool = False,
    strict: bool = False,
    out: File | None = None,
) -> Report:
    """Check a transformers tokenizer or processor, a folder, a hub id or a GGUF; or with no source, models.yaml.

    `model` is the transformers model, or its config, that goes with a tokenizer in memory. `known`, `expect` and
    `trust_remote_code` are the keys of models.yaml, and the others the options of `tokparity check`. Reports are
    written only if `out` is given. None stands for any keyword's default. Raises TokparityError if there is no report.
    """
    given = {keyword: value for keyword, value in locals().items() if value is not None}
    options = {"source": None, **(check.__kwdefaults__ or {}), **given}
    report: Report = import_without_drawing("tokparity.api.running").run(**options)
    return report


def import_without_drawing(module: str) -> Any:
    """Import a module, and leave `random` as a trainer has seeded it. rich draws from it as it is imported."""
    state = random.getstate()
    try:
        return importlib.import_module(module)
    finally:
        random.setstate(state)
