"""Today's sizes. BENCH_MODEL is a folder or a hub id to measure in place of SmolLM3."""

import os
import statistics
import sys
from pathlib import Path

from measuring import Figure, check, cost
from releases import TEMPLATE, byte_level
from running import python_without
from samples import SMOLLM3, of_size, ready_gguf, snapshot
from tokparity.release.gguf.header import read_header
from tokparity.release.gguf.writing import serialize, with_metadata

MODEL = os.environ.get("BENCH_MODEL", SMOLLM3)
NAME = Path(MODEL).name
EXTRAS = ("torch", "functorch", "exllamav2", "llama_cpp", "accelerate", "mistral", "tiktoken", "mlx")


def large_release(folder: Path) -> list[Figure]:
    """Each is the median of three rounds, in which the commands take turns."""
    model, figures = snapshot(MODEL), []
    loading = f"from transformers import AutoTokenizer; AutoTokenizer.from_pretrained({str(model)!r})"
    for what, python, options, target in (
        (f"{NAME} with a ready GGUF, standard, all default backends", sys.executable, ["--gguf", ready_gguf(MODEL)], 3),
        ("The same folder on the base install", python_without(folder / "base", *EXTRAS), [], 2),
    ):
        rounds = [(check(model, *options, python=python)[0], cost(python, "-c", loading)) for _ in range(3)]
        ours, load = (statistics.median(one.seconds for one in same) for same in zip(*rounds, strict=True))
        figures.append(Figure(f"{what}, against loading it in `AutoTokenizer`", ours, load, at_most=target))
        floor = statistics.median(run.floor for run, _ in rounds)
        figures.append(Figure("Its floor, against the same", floor, load))
        own = statistics.median(run.own_cpu_seconds for run, _ in rounds)
        figures.append(Figure("The processor time of tokparity's own process, against the same", own, load))
    return figures


def quantisations(folder: Path) -> list[Figure]:
    """Each is the median of three rounds, in which the commands take turns."""
    header = read_header(ready_gguf(MODEL))
    for count in (1, 8):
        (folder / str(count)).mkdir()
        for number in range(count):
            keys = {"general.file_type": 10 + number, "quantize.imatrix.file": "imatrix.dat" if number % 2 else None}
            (folder / str(count) / f"Q{number}.gguf").write_bytes(serialize(with_metadata(header, keys)))
    figures = []
    for what, source in (("alone", ()), ("with their source", (snapshot(MODEL), "--gguf"))):
        rounds = [[check(*source, folder / count)[0].seconds for count in "18"] for _ in range(3)]
        one, eight = map(statistics.median, zip(*rounds, strict=True))
        figures.append(Figure(f"8 quantisations of {NAME} {what}, against 1", eight, one, at_most=1.3))
    return figures


def added_tokens(folder: Path) -> list[Figure]:
    times = []
    for count in (30_000, 3000):
        release = of_size(32_000)
        for number in range(count):
            release.append(f"<|audio_{number}|>")
        entry = release.write(folder / str(count))
        times.append(check(entry["hf"], "--gguf", entry["gguf"])[0].cpu_seconds)
    return [Figure("30,000 added tokens, against 3,000, in processor time", *times, at_most=10)]


def long_template(folder: Path) -> list[Figure]:
    (release := byte_level()).use_template("{{ 'water ' * 148334 }}" + TEMPLATE)
    entries = release.write(folder / "long"), byte_level().write(folder / "usual")
    (long, cells), (usual, _) = (check(entry["hf"], "--gguf", entry["gguf"]) for entry in entries)
    assert {finding["code"] for cell in cells for finding in cell["findings"]} == {"template-broken"}
    return [Figure("A template that writes 890,000 characters, against a usual one", long.seconds, usual.seconds)]
