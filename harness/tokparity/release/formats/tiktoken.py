"""A tiktoken rank file. It has no split pattern and no special tokens, so those come from the files beside it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, WARN, BlockedError, Fault
from tokparity.core.memo import remembered
from tokparity.core.results import Edit, Place
from tokparity.release.formats.ranked import Pattern, Ranked, in_letters
from tokparity.release.formats.split_in_code import patterns_in
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.hf.added_tokens import listed_tokens
from tokparity.release.rebuild.splits import GPT2
from tokparity.release.terms import AddedToken, Vocabulary, with_added_tokens
from tokparity.release.unreadable import unreadable

if TYPE_CHECKING:
    from tokparity.release.release import Release

_RESERVED_BLOCK = 256  # a config may leave out the special tokens that come first, but hardly more than these


class Tiktoken(Ranked):
    readers: tuple[str, ...] = ("tiktoken",)
    absence = "the folder has no tiktoken file"

    def __init__(self, release: Release) -> None:
        super().__init__(release)
        if self.file and self._has_trusted_code:  # without that, transformers guesses the split
            self.readers += ("hf",)
        if self.file and self.folder.has(hf.VOCAB_JSON):  # that needs nothing from code, so it comes first
            self.rank += 1

    def find(self) -> str | None:
        return self.folder.rank_file if self.release.folder else None

    @property
    def _has_trusted_code(self) -> bool:
        return self.folder.trusted and "auto_map" in self.folder.json(hf.TOKENIZER_CONFIG)

    def ordinary_tokens(self) -> dict[int, str]:
        return {rank: in_letters(token) for rank, token in self.folder.ranks.items()}

    def pattern(self) -> Pattern:
        if not (found := _pattern(self.folder)):
            where = "neither tokenizer.json nor a tokenization_*.py gives one as plain data"
            raise UnavailableError(f"{self.file} holds no split pattern, and {where}")
        return found

    def pattern_edit(self, text: str) -> Edit:
        return Place(self.pattern().place.file).set_to(f"Encoding(pat_str={text!r})")

    def added_tokens(self) -> list[AddedToken]:
        listed = listed_tokens(self.folder)
        lists = [hf.TOKENIZER] if self.folder.has(hf.TOKENIZER) else [hf.ADDED_TOKENS, hf.TOKENIZER_CONFIG]
        return list({marker.id: marker for name in lists for marker in listed[name] if marker.text}.values())

    def vocabulary(self) -> Vocabulary | None:
        """Without the special tokens, the ids that the configs give would all seem to be out of range."""
        if not self.folder.ranks or not (markers := self.added_tokens()):
            return None
        return with_added_tokens(str(self.file), self.ordinary_tokens(), markers)

    def defects(self) -> Iterator[Fault]:
        """A file that was cut at the end of a line still parses, and shows only in the ids that it leaves out."""
        end = max(self.folder.ranks, default=-1) + 1
        following = min((marker.id for marker in self.added_tokens() if marker.id >= end), default=end)
        if end and following - end > 1:  # OpenAI's own leave one id free
            problem = "it seems truncated: the ranks end at {last}, and the special tokens start at {following}"
            finding = unreadable(str(self.file), "ranks-end", problem, last=end - 1, following=following).fault
            yield finding.but(status=FAIL if following - end > _RESERVED_BLOCK else WARN)

    def require_sound(self) -> None:
        if cut := next((finding for finding in self.defects() if finding.status is FAIL), None):
            raise BlockedError(cut)
        if not self._has_trusted_code:
            self._require_the_rest()

    def require(self) -> None:
        super().require()
        if not self.folder.ranks:
            raise self.folder.problems[0]
        self._require_the_rest()

    def _require_the_rest(self) -> None:
        self.pattern()
        if not self.added_tokens():
            raise UnavailableError(f"{self.file} holds no special tokens, and no JSON file lists them with their ids")

    def stage(self, scratch: Callable[[], Path]) -> Path:
        markers = self.added_tokens()
        encoding = {
            "ranks": str(super().stage(scratch)),
            "pattern": self.pattern().text,
            "special_tokens": {marker.text: marker.id for marker in markers},
            "skipped": [marker.id for marker in markers if marker.special],
        }
        (path := scratch() / "encoding.json").write_text(json.dumps(encoding))
        return path

    def tokenizer_fields(self) -> dict[Place, hf.Json]:
        return {}


def single_split(tokenizer: hf.Json) -> Pattern | None:
    """The pattern of a byte-level tokenizer.json whose whole pre-tokenizer comes to one."""
    steps = pipeline.steps(tokenizer, "pre_tokenizer")
    match [step.settings for step in steps]:
        case [{"type": "ByteLevel", "add_prefix_space": False} as only] if only.get("use_regex", True):
            return Pattern(steps[0].place, GPT2)
        case [
            {"type": "Split", "pattern": {"Regex": str(text)}} as split,
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ] if (split.get("behavior"), split.get("invert")) in (("Isolated", False), ("Removed", True)):
            return Pattern(steps[0].place.child("pattern", "Regex"), text)
    return None


@remembered
def _pattern(folder: hf.Folder) -> Pattern | None:
    """The code comes first, since it is what the publisher runs on these ranks."""
    in_code = {text: name for name in folder.rank_code for text in patterns_in(folder.read_code(name))}
    match list(in_code.items()):
        case [(str(text), name)]:
            return Pattern(Place(name, ("pat_str",)), text)
    return single_split(folder.json(hf.TOKENIZER))
