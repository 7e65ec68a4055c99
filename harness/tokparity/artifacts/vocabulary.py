"""The vocabulary that the publisher wrote down, and the added tokens that each file lists."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field
from functools import cached_property

from tokparity.artifacts import folder as hf
from tokparity.artifacts.folder import Folder, Json
from tokparity.artifacts.gguf_header import MARKER_TYPES, GgufHeader, TokenType
from tokparity.text import quote

FLAGS = ("lstrip", "rstrip", "single_word", "normalized")
# The names of slots that a publisher keeps free for later tokens.
RESERVED = re.compile(
    r"[<\[][|｜]?[a-z_▁]*(?:reserved|unused|control|place_?▁?holder|special)[a-z_▁]*\d+[|｜]?[>\]]", re.IGNORECASE
)


@dataclass(frozen=True)
class Marker:
    """An added or control token: one that is matched whole, before the text around it is split."""

    id: int
    text: str
    special: bool = True
    flags: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Vocabulary:
    file: str
    tokens: dict[int, str] = field(default_factory=dict)
    markers: dict[str, Marker] = field(default_factory=dict)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {text: token_id for token_id, text in self.tokens.items()}

    @cached_property
    def size(self) -> int:
        return max(self.tokens, default=-1) + 1

    @cached_property
    def marker_ids(self) -> dict[int, Marker]:
        return {marker.id: marker for marker in self.markers.values()}

    @cached_property
    def marker_pattern(self) -> re.Pattern[str]:
        texts = sorted(filter(None, self.markers), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, texts)) or "(?!)")

    def markers_in(self, text: str) -> list[Marker]:
        return [self.markers[found] for found in self.marker_pattern.findall(text)]

    def show(self, token_id: int) -> str:
        text = self.tokens.get(token_id)
        return f"{token_id} {'(not in the vocabulary)' if text is None else quote(text)}"


def folder_vocabulary(folder: Folder) -> Vocabulary | None:
    if tokenizer := folder.json(hf.TOKENIZER):
        stored = tokenizer["model"]["vocab"]
        if isinstance(stored, dict):
            tokens = {token_id: text for text, token_id in stored.items()}
        else:
            tokens = {token_id: str(entry[0]) for token_id, entry in enumerate(stored) if entry}
        return _with_markers(hf.TOKENIZER, tokens, listed_markers(folder)[hf.TOKENIZER])
    return _vocabulary_without_tokenizer_json(folder)


def gguf_vocabulary(header: GgufHeader) -> Vocabulary:
    tokens = dict(enumerate(header.tokens))
    markers = [
        Marker(token_id, text, special=kind != TokenType.USER_DEFINED)
        for token_id, text in tokens.items()
        if (kind := header.token_type(token_id)) in MARKER_TYPES
    ]
    return _with_markers(header.name, tokens, markers)


def listed_markers(folder: Folder) -> dict[str, list[Marker]]:
    """The added tokens by the file that lists them."""
    decoder = folder.json(hf.TOKENIZER_CONFIG).get("added_tokens_decoder", {})
    records, real_ids = folder.json(hf.TOKENIZER).get("added_tokens", []), misnumbered(folder)
    return {
        hf.TOKENIZER: [_marker(real_ids.get(at, record["id"]), record) for at, record in enumerate(records)],
        hf.TOKENIZER_CONFIG: [_marker(int(token_id), record) for token_id, record in decoder.items()],
        hf.ADDED_TOKENS: [Marker(token_id, text) for text, token_id in folder.json(hf.ADDED_TOKENS).items()],
    }


def misnumbered(folder: Folder) -> dict[int, int]:
    """By position, the added tokens whose `id` in tokenizer.json is a slip, with the id that they really get.

    `tokenizers` ignores that field and counts on from the vocabulary. It is a slip if tokenizer_config.json does too.
    """
    tokenizer, decoder = folder.json(hf.TOKENIZER), folder.json(hf.TOKENIZER_CONFIG).get("added_tokens_decoder", {})
    if not tokenizer or not decoder:
        return {}
    stored = tokenizer["model"]["vocab"]
    known = stored if isinstance(stored, dict) else {str(entry[0]): at for at, entry in enumerate(stored) if entry}
    slips, following = {}, itertools.count(len(stored))
    for at, record in enumerate(tokenizer.get("added_tokens", [])):
        real = known[record["content"]] if record["content"] in known else next(following)
        if real != record["id"] and token_text(decoder.get(str(real))) == record["content"]:
            slips[at] = real
    return slips


def shifted_sentencepiece_ids(folder: Folder, vocabulary: Vocabulary) -> list[int] | None:
    """The release's id for each piece, if all of the ordinary ones are shifted by the same amount."""
    if (model := folder.sentencepiece) is None:
        return None
    ids = [vocabulary.ids.get(piece.piece, -1) for piece in model.pieces]
    shifts = {ids[own_id] - own_id for own_id, piece in enumerate(model.pieces) if piece.type == TokenType.NORMAL}
    return ids if len(shifts) == 1 and shifts != {0} and -1 not in ids else None


def token_text(value: object) -> str | None:
    """A token as config files give it: its text, or a record that holds the text."""
    text = value.get("content") if isinstance(value, dict) else value
    return text if isinstance(text, str) and text else None


def named_tokens(config: Json) -> dict[str, str]:
    """The `*_token` values of a tokenizer config, by key."""
    return {key: text for key, value in config.items() if key.endswith("_token") and (text := token_text(value))}


def _vocabulary_without_tokenizer_json(folder: Folder) -> Vocabulary | None:
    markers: list[Marker] = []
    if (model := folder.sentencepiece) is not None:
        file = str(folder.sentencepiece_file)
        tokens = {token_id: piece.piece for token_id, piece in enumerate(model.pieces)}
        # SentencePiece numbers its piece types as GGUF does.
        markers = [
            Marker(token_id, piece.piece, special=piece.type != TokenType.USER_DEFINED)
            for token_id, piece in enumerate(model.pieces)
            if piece.type in MARKER_TYPES
        ]
    elif stored := folder.json(hf.VOCAB_JSON):
        file = hf.VOCAB_JSON
        tokens = {token_id: text for text, token_id in stored.items() if isinstance(token_id, int)}
    elif lines := folder.text(hf.VOCAB_TEXT):
        file, tokens = hf.VOCAB_TEXT, dict(enumerate(lines.removesuffix("\n").split("\n")))
    else:
        return None
    named = named_tokens(folder.json(hf.SPECIAL_TOKENS_MAP) | folder.json(hf.TOKENIZER_CONFIG)).values()
    markers += [Marker(token_id, text) for token_id, text in tokens.items() if text in named]
    listed = listed_markers(folder)
    return _with_markers(
        file, tokens, markers + [item for item in listed[hf.ADDED_TOKENS] + listed[hf.TOKENIZER_CONFIG] if item.text]
    )


def _marker(token_id: int, record: Json) -> Marker:
    flags = frozenset(flag for flag in FLAGS if record.get(flag))
    return Marker(token_id, record.get("content", ""), bool(record.get("special")), flags)


def _with_markers(file: str, tokens: dict[int, str], markers: list[Marker]) -> Vocabulary:
    by_id = {marker.id: marker.text for marker in markers}
    return Vocabulary(file, tokens | by_id, {marker.text: marker for marker in markers})
