"""The counterexamples that `deep` runs have found, kept so that a failure cannot come and go with the seed."""

from collections.abc import Iterable
from pathlib import Path

from tokparity.core.storage import cache_path, digest, write_atomically


def remembered(model: str) -> list[str]:
    return [path.read_bytes().decode(errors="ignore") for path in sorted(_folder(model).glob("*.txt"))]


def remember(model: str, texts: Iterable[str]) -> None:
    # A file each, so that runs at the same time cannot lose each other's.
    for text in texts:
        write_atomically(_folder(model) / f"{digest(text)}.txt", text)


def _folder(model: str) -> Path:
    # Not "counterexamples", where releases before 0.3.0 also kept text from --corpus.
    return cache_path("found-inputs", digest(model))
