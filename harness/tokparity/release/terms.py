"""The values that every format is read into: a vocabulary, special tokens, chat templates and the model's uses."""

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Literal

from tokparity.core.faults import Sample
from tokparity.core.results import Place, Setting, Token

Architecture = Literal["decoder", "encoder-decoder", "encoder"]

ROLES = ("bos", "eos", "unk", "pad")
STOP_ROLES = ("eos", "eot", "eom")
FLAGS = ("lstrip", "rstrip", "single_word", "normalized")
# The names of slots that a publisher keeps free for later tokens.
RESERVED = re.compile(
    r"[<\[][|｜]?[a-z_▁]*(?:reserved|unused|control|place_?▁?holder|special)[a-z_▁]*\d+[|｜]?[>\]]", re.IGNORECASE
)
# The pooling modes that take one token's state, each with the role of that token.
POOLED_SIDES = {"cls": "bos", "lasttoken": "eos"}

# Byte-level BPE spells each byte with one printable letter. Printable Latin-1 stands for itself, and the other bytes
# are numbered from U+0100.
_UNPRINTABLE = [byte for byte in range(256) if byte <= 0x20 or 0x7F <= byte <= 0xA0 or byte == 0xAD]
LETTERS = {byte: chr(256 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256)}
BYTE_OF_LETTER = {letter: byte for byte, letter in LETTERS.items()}


def in_letters(token: bytes) -> str:
    """Spell these bytes as a byte-level vocabulary does."""
    return token.decode("latin-1").translate(LETTERS)


def spelled_out(piece: str) -> str:
    """Return the text of a byte-level token. A byte that is only part of a character shows as <0xNN>."""
    if not all(letter in BYTE_OF_LETTER for letter in piece):
        return piece
    text = bytes(BYTE_OF_LETTER[letter] for letter in piece).decode("utf-8", "surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda match: f"<0x{ord(match[0]) - 0xDC00:02X}>", text)


@dataclass(frozen=True)
class AddedToken:
    """An added or control token, which is matched whole before the text around it is split."""

    id: int
    text: str
    special: bool = True
    flags: frozenset[str] = frozenset()  # those of FLAGS that are true


@dataclass(frozen=True)
class Vocabulary:
    """The tokens of one file. `tokens` includes the added tokens."""

    file: str
    tokens: dict[int, str] = field(default_factory=dict)
    added_tokens: dict[str, AddedToken] = field(default_factory=dict)
    unused_ids: frozenset[int] = frozenset()  # entries that only fill a gap
    unknown_ids: frozenset[int] = frozenset()  # entries whose type makes them an UNK
    is_converted: bool = False  # a converter made the file

    @property
    def place(self) -> Place:
        return Place(self.file, converted=self.is_converted)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {text: token_id for token_id, text in self.tokens.items()}

    @cached_property
    def size(self) -> int:
        """The highest id plus one, which is more than the number of tokens if there are gaps."""
        return max(self.tokens, default=-1) + 1

    @cached_property
    def added_by_id(self) -> dict[int, AddedToken]:
        return {token.id: token for token in self.added_tokens.values()}

    @cached_property
    def added_token_pattern(self) -> re.Pattern[str]:
        """A regular expression that matches the longest added token at a position."""
        texts = sorted(text for text in self.added_tokens if text)
        return re.compile(_longest_match_pattern(texts) or "(?!)")

    def added_tokens_in(self, text: str) -> list[AddedToken]:
        return [self.added_tokens[match] for match in self.added_token_pattern.findall(text)]

    def token(self, token_id: int | None) -> Token | None:
        """Pair an id with its text, for a fault to show."""
        return None if token_id is None else Token(id=token_id, text=self.tokens.get(token_id))

    def sample(self, ids: Iterable[int]) -> Sample:
        """Pair the first few of these ids with their texts, for a fault to show."""
        return Sample.of(map(self.token, ids))


def with_added_tokens(file: str, tokens: dict[int, str], added_tokens: list[AddedToken]) -> Vocabulary:
    """Make a vocabulary in which each added token replaces any other token with its id."""
    texts_by_id = {token.id: token.text for token in added_tokens}
    return Vocabulary(file, tokens | texts_by_id, {token.text: token for token in added_tokens})


def _longest_match_pattern(texts: list[str], depth: int = 10) -> str:
    """Build a pattern that branches where these sorted texts do, since a flat one tries each of thousands in turn."""
    if len(texts) <= 16 or not depth:
        return "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    prefix = os.path.commonprefix(texts)  # noqa: RUF071 (they are no paths)
    rests = [text[len(prefix) :] for text in texts]
    by_first_character = itertools.groupby(rests, lambda rest: rest[:1])
    branches = [_longest_match_pattern(list(group), depth - 1) for _, group in by_first_character]
    branches.reverse()  # an empty branch sorts first, and must be tried last
    return f"{re.escape(prefix)}(?:{'|'.join(branches)})"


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
    """One place where a file gives a token a role, such as EOS.

    A file stores either the token's text or its id. The other is looked up, and is None if the vocabulary lacks it.
    """

    role: str
    place: Place
    purpose: Purpose
    id: int | None
    text: str | None
    by_text: bool = False  # the file stores the text


@dataclass(frozen=True)
class Template:
    """One copy of a chat template."""

    place: Place
    name: str
    source: str
    tokens: dict[str, str]  # bos_token and the like, as the engine that reads this copy passes them
    has_own_reader: bool = False  # some engine reads this copy in place of the release's
    for_processor: bool = False  # only a multimodal processor reads it, and no tokenizer

    @property
    def has_byte_order_mark(self) -> bool:
        return self.source.startswith("\ufeff")

    @property
    def text(self) -> str:
        """The source without a byte-order mark, which is reported once and must not be copied by a fix."""
        return self.source.lstrip("\ufeff")


@dataclass(frozen=True)
class Rows:
    """A number of embedding rows, as a config states it or as a tensor has it."""

    place: Place
    count: int
    is_tensor: bool = False


@dataclass(frozen=True)
class Medium:
    """The tokens that stand for pictures, video or sound in the prompts of a multimodal model."""

    name: str  # the `type` of such a part of a message
    ids: tuple[Setting, ...]  # the token ids that the model looks for, from the outermost config inward
    placeholder: Setting | None  # the token that the processor looks for, where a file names it
    patch: Setting | None  # the token that it writes in place of the placeholder, where a file names that
    openers: frozenset[str]  # the tokens that begin such a part, which some processors expand instead
    is_processed: bool  # if not, the config may only have inherited its id


@dataclass(frozen=True)
class Processor:
    """What a folder tells the multimodal processor of transformers."""

    template: Template | None
    template_place: Place  # where the processor looks for its template
    media: tuple[Medium, ...]  # the main one first
    builds_prompts: bool  # it has code for that, and so may do without a template


@dataclass(frozen=True)
class Pooling:
    """How the states of a text's tokens become one embedding. Modes have the names of sentence-transformers."""

    modes: dict[str, Setting]
    takes_plain_text: bool = True  # if not, a template or the model's own code puts tokens around the text
    values_by_mode: dict[str, int] = field(default_factory=dict)  # for a file that stores the mode as one number
    is_stated: bool = True  # if not, these modes are the engine's default

    def value_for(self, modes: list[str]) -> int | None:
        """Return what this file would store in order to pool in these modes, or None if it cannot."""
        return self.values_by_mode.get(modes[0]) if len(modes) == 1 else None
