"""What someone waits for who checks one release."""

import statistics
import sys
from pathlib import Path

from measuring import TOKPARITY, Figure, check, cost
from samples import SMOLLM2, of_size, ready_gguf


def release(folder: Path) -> list[Figure]:
    """Each is the median of three rounds, in which the commands take turns."""
    model = [SMOLLM2, "--gguf", ready_gguf(SMOLLM2)]
    loading = f"from transformers import AutoTokenizer; AutoTokenizer.from_pretrained({SMOLLM2!r})"
    rounds = [
        (
            cost(sys.executable, "-c", loading),
            check(*model)[0],
            check(*model, "--profile", "quick", "--backend", "tokenizers", "--backend", "gguf")[0],
            check(*model, cache=folder / str(number))[0],
            check(*model, cache=folder / str(number))[0],
        )
        for number in range(3)
    ]
    load, standard, quick, first, second = (
        statistics.median(one.seconds for one in same) for same in zip(*rounds, strict=True)
    )
    return [
        Figure(
            "SmolLM2, standard, all default backends, against loading it in `AutoTokenizer`", standard, load, at_most=4
        ),
        Figure("The same, quick, on `tokenizers` and `gguf`", quick, load, at_most=0.75),
        Figure("A second run, against the first", second, first, at_most=0.2),
    ]


def vocabulary(folder: Path) -> list[Figure]:
    entries = [of_size(size).write(folder / str(size)) for size in (256_000, 32_000)]
    large, small = (check(entry["hf"], "--gguf", entry["gguf"])[0] for entry in entries)
    return [
        Figure("A 256k vocabulary, against a 32k one", large.seconds, small.seconds, at_most=5),
        Figure("The same, in memory", large.megabytes, small.megabytes, "MB", at_most=5),
    ]


def startup(_: Path) -> list[Figure]:
    rounds = [(cost(TOKPARITY, "--help").seconds, cost(sys.executable, "-c", "pass").seconds) for _ in range(15)]
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    return [Figure("`tokparity --help` less `python -c pass`, against its allowance", ours - bare, 0.15, at_most=1)]
