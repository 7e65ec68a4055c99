"""Byte-level BPE, whose tokens spell each byte with one printable letter."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline

if TYPE_CHECKING:
    from tokparity.release.release import Release

# Printable Latin-1 stands for itself, and the other bytes are numbered from U+0100.
_UNPRINTABLE = [byte for byte in range(256) if byte <= 0x20 or 0x7F <= byte <= 0xA0 or byte == 0xAD]
LETTERS = {byte: chr(256 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256)}
_BYTES = {letter: byte for byte, letter in LETTERS.items()}


def is_byte_level(release: Release) -> bool:
    if not release.folder:
        return bool(release.gguf and release.gguf.kind == "gpt2" and "Ġ" in release.vocabulary.ids)
    if tokenizer := release.folder.json(hf.TOKENIZER):
        return pipeline.has_step(tokenizer, "pre_tokenizer", "ByteLevel")
    files = (hf.VOCAB_JSON, hf.TEKKEN, release.folder.rank_file)
    return release.vocabulary.file in files and "Ġ" in release.vocabulary.ids


def added_token_guards(markers: Iterable[str]) -> list[hf.Json]:
    """Decoder steps for the added tokens that ByteLevel would take for bytes, such as "ÿ". They go before it."""
    taken = (text for text in markers if not text.isascii() and all(letter in _BYTES for letter in text))
    spelled = ((rf"\A{re.escape(text)}\z", "".join(LETTERS[byte] for byte in text.encode())) for text in taken)
    return [{"type": "Replace", "pattern": {"Regex": text}, "content": letters} for text, letters in spelled]


def spelled_out(piece: str) -> str:
    """The text of a token. A byte that is only part of a character shows as <0xNN>."""
    if not all(letter in _BYTES for letter in piece):
        return piece
    text = bytes(_BYTES[letter] for letter in piece).decode("utf-8", "surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda match: f"<0x{ord(match[0]) - 0xDC00:02X}>", text)
