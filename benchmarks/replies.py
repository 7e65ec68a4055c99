"""The reply checks, against starting the server that they need."""

import statistics
import time
from pathlib import Path

from agent import JSON_CALL, agent
from measuring import Figure, check
from samples import of_size
from tokparity.backends.registry import Column, kinds
from tokparity.backends.runtimes import Served
from tokparity.release.gguf.header import read_header
from tokparity.release.hf.folder import Folder
from tokparity.release.probe import Probe
from tokparity.release.release import Release

SIZE = 150_000
SERVERS = ("llama-server",)


class Idle:
    def __init__(self, source: object) -> None:
        pass

    def close(self) -> None:
        pass


def replies(folder: Path) -> list[Figure]:
    """Each is the median of three rounds. The cells' time includes loading the release and starting each engine."""
    entry = agent(of_size(SIZE), call=JSON_CALL).write(folder / "model")
    release = Release(folder=Folder(Path(entry["hf"])), gguf=read_header(Path(entry["gguf"])))
    figures = []
    for name in SERVERS:
        (scratch := folder / name).mkdir()
        column = Column(name, kinds()[name])
        probe = column.files_of(release).write_probe(Probe((), 0, release.vocabulary.size), scratch)
        rounds = [(_cells_time(entry["hf"], name), _start_time(column, probe, scratch)) for _ in range(3)]
        cells, start = map(statistics.median, zip(*rounds, strict=True))
        what = f"All `reply.` checks on `{name}`, 150k vocabulary, against five of its starts and 2 s"
        figures.append(Figure(what, cells, 5 * start + 2, at_most=1))
    return figures


def _cells_time(model: str, backend: str) -> float:
    _, cells = check(model, "--backend", backend, "-k", "reply.")
    assert any(cell["status"] == "pass" for cell in cells)
    return sum(cell["seconds"] for cell in cells)


def _start_time(column: Column, probe: Path, scratch: Path) -> float:
    start = time.perf_counter()
    server = Served(column.runtime, Idle, {"path": str(probe), "scratch": str(scratch)})
    seconds = time.perf_counter() - start
    server.close()
    return seconds
