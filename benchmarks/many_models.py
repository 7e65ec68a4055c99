"""What a nightly run costs as models are added."""

from collections import Counter
from pathlib import Path

from measuring import Figure, check
from running import write_models
from samples import fine_tune, of_size, small_and_distinct


def sharing(folder: Path) -> list[Figure]:
    bases = [of_size(32_000 + number) for number in range(4)]
    entries = [fine_tune(bases[number % 4], number).write(folder / f"tune{number}") for number in range(200)]
    few, _ = check("--models", write_models(folder, entries[:4]), "--jobs", 2, cache=folder / "few")
    many, cells = check("--models", write_models(folder, entries), "--jobs", 2, cache=folder / "many")
    runs = Counter(
        (cell["backend"], cell["check"])
        for cell in cells
        if cell["check"].startswith(("parity.", "roundtrip.")) and cell["inputs"] and not cell["cached"]
    )
    return [
        Figure("200 fine-tunes of 4 tokenizers, against 4", many.seconds, few.seconds),
        Figure("Most runs of one parity or round-trip check among them", max(runs.values()), 4, "runs", at_most=1),
    ]


def jobs(folder: Path) -> list[Figure]:
    path = write_models(folder, [of_size(32_000 + number).write(folder / f"m{number}") for number in range(20)])
    alone, shared = check("--models", path, one_core=True)[0], check("--models", path, "--jobs", 2)[0]
    return [Figure("20 distinct models on one core, against `--jobs 2`", alone.seconds, shared.seconds, at_least=1.5)]


def memory(folder: Path) -> list[Figure]:
    entries = [small_and_distinct(number).write(folder / f"m{number}") for number in range(1000)]
    few, many = (
        check("--models", write_models(folder, entries[:count]), "--profile", "quick", "--jobs", 2)[0]
        for count in (100, 1000)
    )
    return [
        Figure("Peak memory of 1,000 small models, against 100", many.megabytes, few.megabytes, "MB", at_most=1.5),
        Figure("The same, against its allowance", many.megabytes, 4e9 / 2**20, "MB", at_most=1),
    ]
