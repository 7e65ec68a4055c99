"""How much each profile tries."""

from __future__ import annotations

from dataclasses import dataclass

from tokparity.results import Profile


@dataclass(frozen=True)
class Effort:
    random_texts: int
    random_sequences: int
    vocabulary_sample: int | None  # None for every entry
    run_lengths: tuple[int, ...]


EFFORTS: dict[Profile, Effort] = {
    "quick": Effort(random_texts=25, random_sequences=50, vocabulary_sample=2000, run_lengths=(300,)),
    "standard": Effort(random_texts=300, random_sequences=500, vocabulary_sample=None, run_lengths=(300, 2000)),
    "deep": Effort(random_texts=5000, random_sequences=20_000, vocabulary_sample=None, run_lengths=(300, 2000, 50_000)),
}
