"""The terms that every format reads itself into: a vocabulary, special tokens and chat templates."""

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from tokparity.core.faults import Sample
from tokparity.core.results import Place, Token

ROLES = ("bos", "eos", "unk", "pad")
STOP_ROLES = ("eos", "eot", "eom")
FLAGS = ("lstrip", "rstrip", "single_word", "normalized")
# The names of slots that a publisher keeps free for later tokens.
RESERVED = re.compile(
    r"[<\[][|｜]?[a-z_▁]*(?:reserved|unused|control|place_?▁?holder|special)[a-z_▁]*\d+[|｜]?[>\]]", re.IGNORECASE
)


@dataclass(frozen=True)
class AddedToken:
    """An added or control token: one that is matched whole, before the text around it is split."""

    id: int
    text: str
    special: bool = True
    flags: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Vocabulary:
    file: str
    tokens: dict[int, str] = field(default_factory=dict)
    added_tokens: dict[str, AddedToken] = field(default_factory=dict)
    unused_ids: frozenset[int] = frozenset()  # entries that only fill a gap
    unknown_ids: frozenset[int] = frozenset()  # those that their type makes an UNK

    @cached_property
    def ids(self) -> dict[str, int]:
        return {text: token_id for token_id, text in self.tokens.items()}

    @cached_property
    def size(self) -> int:
        return max(self.tokens, default=-1) + 1

    @cached_property
    def added_by_id(self) -> dict[int, AddedToken]:
        return {marker.id: marker for marker in self.added_tokens.values()}

    @cached_property
    def added_token_pattern(self) -> re.Pattern[str]:
        return re.compile(_longest_of(sorted(filter(None, self.added_tokens))) or "(?!)")

    def added_tokens_in(self, text: str) -> list[AddedToken]:
        return [self.added_tokens[found] for found in self.added_token_pattern.findall(text)]

    def token(self, token_id: int | None) -> Token | None:
        return None if token_id is None else Token(id=token_id, text=self.tokens.get(token_id))

    def sample(self, ids: Iterable[int]) -> Sample:
        return Sample.of(map(self.token, ids))


def _longest_of(texts: list[str], depth: int = 10) -> str:
    """A pattern that branches where sorted texts do, since a flat one tries each of thousands in turn."""
    if len(texts) <= 16 or not depth:
        return "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    shared = len(os.path.commonprefix(texts))  # noqa: RUF071 (they are no paths)
    groups = itertools.groupby((text[shared:] for text in texts), lambda rest: rest[:1])
    branches = [_longest_of(list(group), depth - 1) for _, group in groups]
    return f"{re.escape(texts[0][:shared])}(?:{'|'.join(reversed(branches))})"  # an empty one comes last


def with_added_tokens(file: str, tokens: dict[int, str], markers: list[AddedToken]) -> Vocabulary:
    by_id = {marker.id: marker.text for marker in markers}
    return Vocabulary(file, tokens | by_id, {marker.text: marker for marker in markers})


class Purpose(Enum):
    """What a declaration is read for, which decides how much harm a wrong one does."""

    TOKENIZER = auto()
    LEGACY = auto()  # an older file for the tokenizer, which only some loaders still read
    BASE = auto()  # the tokenizer as it was trained, before a chat model gave roles to tokens of its own
    MODEL = auto()
    GENERATION = auto()
    CONVERSION = auto()


@dataclass(frozen=True)
class Declaration:
    """A token given a role. Files store its text or its id; the other is looked up, and None if there is none."""

    role: str
    place: Place
    purpose: Purpose
    id: int | None
    text: str | None
    by_text: bool = False


@dataclass(frozen=True)
class Template:
    place: Place
    name: str
    source: str
    tokens: dict[str, str]  # bos_token and the like, as the engine that reads this copy passes them
    has_own_reader: bool = False  # some engine reads this copy in place of the release's
    for_processor: bool = False  # no tokenizer reads it

    @property
    def has_byte_order_mark(self) -> bool:
        return self.source.startswith("\ufeff")

    @property
    def text(self) -> str:
        """Without such a mark, which is reported once and copied nowhere."""
        return self.source.lstrip("\ufeff")
