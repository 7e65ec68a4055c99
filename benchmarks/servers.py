"""One chat model on every engine, against what the engines need to start."""

import time
from contextlib import suppress
from pathlib import Path

from measuring import Figure, check
from samples import GRANITE, ready_gguf, snapshot
from tokparity.backends.backend import load
from tokparity.backends.registry import Column, kinds
from tokparity.backends.workspace import Workers, Workspace
from tokparity.core.errors import InapplicableError
from tokparity.release.gguf.header import read_header
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release


def servers(folder: Path) -> list[Figure]:
    """The first run has an empty cache, so its time includes each adapter's self-test."""
    model, gguf = snapshot(GRANITE), ready_gguf(GRANITE)
    release = Release(folder=Folder(model), gguf=read_header(gguf))
    starts = sum(_start_time(Column(name, kind), release) for name, kind in kinds().items())
    arguments = [model, "--gguf", gguf, "--backend", "all", "--profile", "quick"]
    first, second = (check(*arguments, cache=folder)[0].seconds for _ in range(2))
    uncached = check(*arguments, "--no-cache", cache=folder)[0]
    what = "granite-4.0-350m with `--backend all`, quick, against the sum of the engines' own starts"
    return [
        Figure(what, uncached.seconds, starts, at_most=1.5),
        Figure("Its floor, against the same", uncached.floor, starts),
        Figure("The same on a new machine, with every self-test", first, starts),
        Figure("A second run with the servers, against one without the cache", second, uncached.seconds, at_most=0.2),
    ]


def _start_time(column: Column, release: Release) -> float:
    """Time one engine alone, from the start of its process until it has loaded the model."""
    workers = Workers()
    with Workspace(workers) as workspace:
        workspace.callback(workers.stop)
        start = time.perf_counter()
        with suppress(InapplicableError):  # some engines must start before they can say so
            load(column, release, workspace)
        return time.perf_counter() - start
