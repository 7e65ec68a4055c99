"""`tokparity.check`. It imports what it needs when it is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokparity.api.report import Report
    from tokparity.results import Profile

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
    written only if `out` is given. Raises TokparityError if there is no report to give.
    """
    options = dict(locals())
    from tokparity.api.running import run

    return run(**options)
