"""The reply checks, against starting the server that they need."""

import statistics
import time
from pathlib import Path

from agent import JSON_CALL, agent
from measuring import Figure, check
from modelfiles import AGENT, modelfile
from samples import of_size
from tokparity.backends.probe import Probe
from tokparity.backends.protocol import Engine
from tokparity.backends.registry import Column, kinds
from tokparity.backends.runtimes import Served
from tokparity.release.gguf.header import read_header
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release

SIZE = 150_000


class Idle(Engine):
    def __init__(self, source: object) -> None:
        pass


def replies(folder: Path) -> list[Figure]:
    """llama-server's figure is the median of three rounds. The cells' time includes starting each engine."""
    release = agent(of_size(SIZE), call=JSON_CALL)
    release.rename("<call>", "<tool_call>")
    release.rename("</call>", "</tool_call>")
    release.tokenizer_config["tool_parser_type"] = "json_tools"
    release.files["Modelfile"] = modelfile(AGENT.replace("call>", "tool_call>"))
    entry = release.write(folder / "model")
    files = Release(folder=Folder(Path(entry["hf"])), gguf=read_header(Path(entry["gguf"])))
    column = Column("llama-server", kinds()["llama-server"])
    (scratch := folder / "probe").mkdir()
    probe = column.files_of(files).write_probe(Probe((), 0, files.vocabulary.size), scratch)
    rounds = [(_cells_time(entry["hf"], column.name), _start_time(column, probe, scratch)) for _ in range(3)]
    times = {column.name: tuple(map(statistics.median, zip(*rounds, strict=True)))}
    # These load a model only when asked, so a start is their loading.engine.
    for name in ("ollama", "vllm", "sglang", "mlx"):
        times[name] = _cells_time(entry["hf"], name), _cells_time(entry["hf"], name, "loading.engine")
    what = "All `reply.` checks on `{}`, 150k vocabulary, against five of its starts and 2 s"
    return [Figure(what.format(name), cells, 5 * start + 2, at_most=1) for name, (cells, start) in times.items()]


def _cells_time(model: str, backend: str, checks: str = "reply.") -> float:
    _, cells = check(model, "--backend", backend, "-k", checks)
    assert any(cell["status"] == "pass" for cell in cells)
    return sum(cell["seconds"] for cell in cells)


def _start_time(column: Column, probe: Path, scratch: Path) -> float:
    start = time.perf_counter()
    server = Served(column.runtime, Idle, {"path": str(probe), "scratch": str(scratch)})
    seconds = time.perf_counter() - start
    server.close()
    return seconds
