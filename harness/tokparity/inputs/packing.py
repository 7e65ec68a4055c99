"""Joining short inputs into packs, which engines encode many times as fast."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import regex

from tokparity.core.results import PrivateSource
from tokparity.inputs.rarity import Rarity, rarity
from tokparity.inputs.user_files import corpus_unit

SEPARATOR = "\n"
PACK_SIZE = 250
# Only words are packed: a split may join the separator to punctuation or whitespace, and hide what stood there.
# A word with signs before it, such as ".get", is packed only if the tokenizer keeps those signs from the separator.
WORD = regex.compile(r"(?P<signs> ?[\p{P}\p{S}]*)[\p{L}\p{M}]+")
# A letter joins its neighbours in the first frame, and a digit or a space shows in the second.
_UNICODE_FRAMES = ("a{}'s", "1 {} 2")


@dataclass
class Inputs:
    """The texts to compare. A pack is many short texts joined into one, all of them equally ordinary."""

    singles: list[str] = field(default_factory=list)
    packs: dict[str, Rarity] = field(default_factory=dict)
    # The singles that were made at random. They are shown only when no written text has the same fault.
    random: frozenset[str] = frozenset()
    # For the user's own texts: the file, and each text's line in it.
    file: Path | None = None
    lines: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_file(cls, file: Path, lines: dict[str, int]) -> "Inputs":
        return cls(list(lines), file=file, lines=lines)

    def source_of(self, texts: Iterable[str]) -> PrivateSource | None:
        """Say where these texts are in the user's file. Return None for tokparity's own inputs."""
        lines = (self.lines[text] for text in texts if text in self.lines)
        return PrivateSource.of(self.file, lines, corpus_unit(self.file)) if self.file else None

    def __len__(self) -> int:
        return len(self.singles) + sum(pack.count(SEPARATOR) + 1 for pack in self.packs)

    def add_packed(self, texts: list[str], how_rare: Rarity, frame: str = "{}") -> None:
        """Add these texts as packs, with each text in the place of the frame's {}."""
        before, after = frame.split("{}")
        between = after + SEPARATOR + before
        for start in range(0, len(texts), PACK_SIZE):
            pack = before + between.join(texts[start : start + PACK_SIZE]) + after
            self.packs[pack] = how_rare

    def add_words(self, words: Iterable[str], stands_apart: Callable[[str], bool] = lambda word: False) -> None:
        """Add words in packs where that is safe, and the rest as single texts.

        `stands_apart` tells whether a word keeps its ids after the separator. It is asked once for each run of signs.
        """
        is_packed = {"": True, " ": True}
        by_rarity: dict[Rarity, list[str]] = defaultdict(list)
        for word in words:
            match = WORD.fullmatch(word)
            if match and match["signs"] not in is_packed:
                is_packed[match["signs"]] = stands_apart(word)
            if match and is_packed[match["signs"]]:
                by_rarity[rarity(word)].append(word)
            else:
                self.singles.append(word)
        for how_rare, texts in by_rarity.items():
            self.add_packed(texts, how_rare)


@functools.cache
def unicode_sweep() -> Inputs:
    """Pack every Unicode scalar value, once in each frame."""
    everything = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    by_rarity: dict[Rarity, list[str]] = defaultdict(list)
    by_rarity[Rarity.UNASSIGNED] = list("".join(regex.findall(r"\p{Cn}+", everything)))
    by_rarity[Rarity.UNUSUAL] = list("".join(regex.findall(r"\p{Co}+", everything)))
    for char in "".join(regex.findall(r"[^\p{Cn}\p{Co}\n]+", everything)):
        by_rarity[rarity(char)].append(char)
    inputs = Inputs([frame.format(SEPARATOR) for frame in _UNICODE_FRAMES])
    for frame in _UNICODE_FRAMES:
        for how_rare, chars in by_rarity.items():
            inputs.add_packed(chars, how_rare, frame)
    return inputs
