"""`tokparity.check`. It imports what it needs when it is called."""

from __future__ import annotations

import importlib
import random
import sys
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, cast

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
    profile: Profile | None = None,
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
    fail_on: str | Sequence[str] = (),
    out: File | None = None,
) -> Report:
    """Check a tokenizer, processor or trainer, a folder, a hub id or a GGUF; or with no source, models.yaml.

    `model` is the transformers model, or its config, that goes with a tokenizer in memory. `known`, `expect` and
    `trust_remote_code` are the keys of models.yaml, and the others the options of `tokparity check`. Reports are
    written only if `out` is given. None stands for any keyword's default. Raises TokparityError if there is no report.

    The default profile is "standard", and "quick" for a trainer.
    """
    options = with_defaults(locals())
    trainers = sys.modules.get("transformers.trainer")  # whoever has a trainer has imported it
    if trainers and isinstance(source, trainers.Trainer):
        trainer_check = import_without_drawing("tokparity.api.trainer").TrainerCheck(source, options)
        return cast("Report", trainer_check.before_training())
    return cast("Report", import_without_drawing("tokparity.api.running").run(**options))


def with_defaults(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return every keyword of `check`, with its default where it was left out or is None."""
    given = {keyword: value for keyword, value in keywords.items() if value is not None}
    return {"source": None, **(check.__kwdefaults__ or {}), **given}


def import_without_drawing(module: str) -> Any:
    """Import a module, and leave `random` as a trainer has seeded it. rich draws from it as it is imported."""
    state = random.getstate()
    try:
        return importlib.import_module(module)
    finally:
        random.setstate(state)
