"""Causes in llama.cpp itself: the ways in which it departs from what a GGUF says."""

import unicodedata
from collections.abc import Iterator
from functools import partial
from operator import methodcaller

import regex

from tokparity.backends.backend import Backend
from tokparity.causes import effects
from tokparity.causes.gguf import header_of, runs_llama_cpp
from tokparity.causes.tokenizer_json import reference_json
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix
from tokparity.core.results import Place, Token
from tokparity.core.text import as_stored, counted, quote
from tokparity.facts.tolerance import tolerance
from tokparity.release.gguf.header import TOKENS, TokenType
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.terms import LETTERS, in_letters
from tokparity.search.comparison import Comparison, Difference, Explanation

_WORD_BEYOND_ASCII = regex.compile(r"[A-Za-z]*+[[\p{L}\p{M}]--[A-Za-z]][\p{L}\p{M}]*", regex.VERSION1)
_WIDE_SPACE = regex.compile(r"[\s--\x00-\x7f]", regex.VERSION1)
_ONE_CHARACTER_CLASS = regex.compile(r"\[[^\\\[\]^]+\]\+")
_TAG = regex.compile(r"<[^<>\s]+>|\[[^][\s]+\]")
_BYTE_LEVEL_ALPHABET = frozenset(LETTERS.values())
_UNKNOWN_BYTE = "[UNK_BYTE_0x"


class _NoKeyHelps(Fault, blame="engine"):
    advice = effects.SEND_IDS

    def proposed_fix(self) -> Fix:
        return Fix("for such text, give llama.cpp ids from tokenizer.json; no key of the GGUF changes this")


class SplitApproximated(_NoKeyHelps, code="split-approximated", grade=FAIL):
    """llama.cpp only approximates the model's pre-tokenizer outside ASCII."""

    hurts = effects.WORSE_ON_SUCH_TEXT


class CapitalsApproximated(SplitApproximated):
    def summary(self) -> str:
        return (
            "prompts get different ids in llama.cpp: it splits mixed-case words with letters outside ASCII differently"
        )

    def cause(self) -> str:
        return "the model's pre-tokenizer splits words at capitals, and llama.cpp's version of it knows only A to Z"


class WideSpacesApproximated(SplitApproximated):
    def summary(self) -> str:
        return (
            "prompts get different ids in llama.cpp: it splits text differently at spaces outside ASCII, such as U+3000"
        )

    def cause(self) -> str:
        return (
            "a character range in the model's pre-tokenizer holds such spaces, "
            "and llama.cpp matches them only as whitespace"
        )

    def values(self) -> dict[str, object]:
        return {"case": "spaces"}


class WordPieceDropsMarks(_NoKeyHelps, code="wordpiece-drops-marks", grade=FAIL):
    """The model never sees spacing marks in llama.cpp, such as the vowel signs of Indic scripts."""

    hurts = "Users of the GGUF with text in such scripts see no error, but get the embedding of other words."

    def summary(self) -> str:
        return "the model never sees spacing marks in llama.cpp, such as the vowel signs of Indic scripts"

    def cause(self) -> str:
        return "llama.cpp strips every combining mark as an accent, where BertNormalizer strips only non-spacing ones"


class WordPieceTruncatesDecomposition(_NoKeyHelps, code="wordpiece-truncates-decomposition", grade=FAIL):
    """Hangul loses its vowels in llama.cpp: it keeps only the first part of a character that decomposes."""

    hurts = WordPieceDropsMarks.hurts

    def summary(self) -> str:
        return "Hangul loses its vowels in llama.cpp: it keeps only the first part of a character that decomposes"

    def cause(self) -> str:
        return "llama.cpp's NFD maps each character to one code point, where BertNormalizer keeps all of its parts"


class NameChangesAddedTokens(Fault, code="gguf-name-changes-markers", grade=FAIL, blame="engine"):
    """Prompts lose whitespace beside special tokens in the engine, because of the model's name."""

    hurts = effects.WORSE_FROM_GGUF
    advice = (
        "If the model was trained with that whitespace, give the GGUF a general.name without the family's name. "
        "If it was trained as that family is, leave the name."
    )

    engine: str
    stored: object
    has_source: bool  # without the folder that the GGUF was made from, nothing says that the whitespace should stay

    def summary(self) -> str:
        return f"prompts lose whitespace beside special tokens in {self.engine}, because of the model's name"

    def cause(self) -> str:
        name = as_stored(self.stored)
        return f"{self.place} is {name}, which names a model family whose special tokens swallow whitespace"

    def proposed_fix(self) -> Fix:
        fix = Fix.setting(self.place, "model", risk="the model's name is yours to choose")
        return fix if self.has_source else Fix("none is needed if the model is of that family", fix.edits, fix.risk)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


class TokenRetypedByName(Fault, code="token-retyped-by-name", grade=WARN, blame="engine"):
    """llama.cpp takes an ordinary token for a special one, because of its text."""

    hurts = "Users whose prompts or replies hold that text: it can get other ids, vanish, or end the reply."
    advice = "Keep that text out of prompts. No key of the GGUF changes this."

    engine: str
    text: str

    def summary(self) -> str:
        text = quote(self.text)
        return f"text with {text} is mishandled in {self.engine}: it takes that ordinary token for a special one"

    def cause(self) -> str:
        return f"{self.engine} knows {quote(self.text)} by name, as a stop token or a fill-in-the-middle token"

    def proposed_fix(self) -> Fix:
        return Fix("keep that text out of prompts; no key of the GGUF changes this")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "text": self.text}


class TokenCutAtNul(Fault, code="token-cut-at-nul", grade=WARN, blame="engine"):
    """Text with U+0000 is mishandled in llama.cpp: it neither finds nor prints a token that holds it."""

    hurts = "Only users whose text holds U+0000: it gets other ids, or is lost in decoding."
    advice = "Keep U+0000 out of the text. The GGUF needs no change."

    def summary(self) -> str:
        return "text with U+0000 is mishandled in llama.cpp: it neither finds nor prints a token that holds it"

    def cause(self) -> str:
        return f"{self.place} has such a token, and llama.cpp reads each only as far as that character"

    def proposed_fix(self) -> Fix:
        return Fix("keep U+0000 out of the text")


class LongWordLimitIgnored(Fault, code="long-word-limit", grade=WARN, blame="engine"):
    """A very long word gets other ids in the engine: it is split, where WordPiece makes it one UNK."""

    hurts = effects.WORSE_ON_SUCH_TEXT
    advice = (
        "Break up words that are longer than model.max_input_chars_per_word of tokenizer.json before you encode them."
    )

    engine: str
    limit: int

    def summary(self) -> str:
        return f"a very long word gets different ids in {self.engine}: it is split, where WordPiece makes it one UNK"

    def cause(self) -> str:
        return f"{self.place} is {self.limit}, and {self.engine} has no such limit"

    def proposed_fix(self) -> Fix:
        return Fix(f"break up words of more than {self.limit} characters before encoding")

    def values(self) -> dict[str, object]:
        return {"limit": self.limit, "engine": self.engine}


# This is only a warning, since no text encodes to such a token, so a model has little cause to write one.
class TokenNotInByteLetters(Fault, code="token-not-in-byte-letters", grade=WARN, blame="engine"):
    """llama.cpp garbles a token of a byte-level vocabulary that is stored as plain text."""

    hurts = "Users of the GGUF see [UNK_BYTE_0x…] in a reply, but only if the model writes such a token."
    advice = (
        "No text encodes to these tokens, so usually nothing needs to change. If the model does write them, "
        "decode its ids with tokenizer.json."
    )

    engine: str
    count: int
    token: Token

    def summary(self) -> str:
        return f"{self.engine} decodes {counted(self.count, 'token')} as {_UNKNOWN_BYTE}…] and not as their text"

    def cause(self) -> str:
        return (
            f"{self.place} has {self.token} as plain text, "
            f"and {self.engine} decodes ordinary tokens only from the byte-level alphabet"
        )

    def proposed_fix(self) -> Fix:
        return Fix(
            "none is needed unless the model writes these tokens, which no text encodes to; "
            "if it does, decode its ids with tokenizer.json"
        )

    def values(self) -> dict[str, object]:
        return {"token": self.token, "engine": self.engine, "count": self.count}


def wide_space_in_a_range(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try plain spaces, where a character range of the pre-tokenizer holds a space of the text that is not ASCII."""
    wide_spaces = "".join(_WIDE_SPACE.findall(difference.text))
    patterns = [step.settings.get("pattern", {}).get("Regex", "") for step in _approximated_steps(comparison)]
    if any(_ONE_CHARACTER_CLASS.fullmatch(pattern) and regex.search(pattern, wide_spaces) for pattern in patterns):
        yield Explanation(WideSpacesApproximated(), rewrite=lambda text: _WIDE_SPACE.sub(" ", text))


def case_approximated(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try words that are not ASCII without their capitals, where the pre-tokenizer splits at capitals."""

    def without_capitals(word: regex.Match[str]) -> str:
        return regex.sub(r"[\p{Lu}\p{Lt}]", "x", word[0])

    if "p{Lu}" in str(_approximated_steps(comparison)) and not difference.text.isascii():
        yield Explanation(CapitalsApproximated(), rewrite=lambda text: _WORD_BEYOND_ASCII.sub(without_capitals, text))


def _approximated_steps(comparison: Comparison) -> list[pipeline.Step]:
    """List the reference's pre-tokenizer steps if the engine is llama.cpp, which rewrites them for its regex engine."""
    if not runs_llama_cpp(comparison.backend):
        return []
    return pipeline.steps(comparison.reference.description.get("pipeline", {}), "pre_tokenizer")


def name_changes_added_tokens(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try a neutral general.name. By that key llama.cpp knows some families whose added tokens swallow whitespace."""
    header = header_of(comparison.backend)
    if header and header.metadata.get("general.name") and comparison.model.vocabulary.added_tokens_in(difference.text):
        has_source = not comparison.backend.release.source.converted
        fault = NameChangesAddedTokens(
            place=header.place("general.name"),
            grade=FAIL if has_source else NOTE,
            engine=comparison.engine,
            stored=header.metadata["general.name"],
            has_source=has_source,
        )
        yield Explanation(fault)


def retyped_by_name(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Look for a token such as </s>, which llama.cpp makes a control token though the GGUF has it as ordinary text."""
    header = header_of(comparison.backend)
    if not header:
        return
    vocabulary = comparison.model.vocabulary
    for text in _TAG.findall(difference.text):
        if text not in vocabulary.ids or text in vocabulary.added_tokens:
            continue
        token_id = vocabulary.ids[text]
        if header.token_type(token_id) == TokenType.NORMAL and _is_taken_as_special(comparison.backend, text, token_id):
            fault = TokenRetypedByName(engine=comparison.engine, text=text)
            yield Explanation(fault, rewrite=methodcaller("replace", text, ""), excuse=partial(_has_lost, text))


def _is_taken_as_special(backend: Backend, text: str, token_id: int) -> bool:
    if backend.description.get("always_shows_special"):
        # Between these brackets, no pre-tokenizer would leave an ordinary token whole.
        return token_id in backend.encode([f"<{text}>"])[0]
    return backend.decode([(token_id,)], skip_special=True) == [""]


def _has_lost(text: str, decoded: Difference) -> bool:
    return text in decoded.expected and text not in decoded.actual


def nul_in_a_token(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Excuse text with U+0000 if some token holds it, since llama.cpp reads tokens as C strings."""
    header = header_of(comparison.backend)
    if header and "\0" in difference.text and any("\0" in token for token in header.tokens):
        yield Explanation(TokenCutAtNul(place=header.place(TOKENS)), excuse=lambda other: "\0" in other.text)


def long_words(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try breaking up the words that are so long that the reference's WordPiece makes each one UNK."""
    key = "max_input_chars_per_word"
    limit = comparison.reference.description.get("pipeline", {}).get("model", {}).get(key)
    if not limit or tolerance(comparison.model).unknown_ids.isdisjoint(difference.expected):
        return
    too_long = regex.compile(rf"\S{{{limit + 1},}}")
    short_part = regex.compile(rf"\S{{{limit // 3}}}(?=\S)")

    def broken_up(text: str) -> str:
        return too_long.sub(lambda word: short_part.sub(r"\g<0> ", word[0]), text)

    fault = LongWordLimitIgnored(place=Place(hf.TOKENIZER, ("model", key)), engine=comparison.engine, limit=limit)
    yield Explanation(fault, rewrite=broken_up)


def wordpiece_normalization(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try doing to the reference's input what llama.cpp's version of BertNormalizer does to text."""

    def without_marks(text: str) -> str:
        # Non-spacing marks go too, since some, such as U+A9BD, are spacing ones in BertNormalizer's old tables.
        return regex.sub(r"\p{M}", "", text)

    def first_parts(text: str) -> str:
        return "".join(unicodedata.normalize("NFD", char)[0] for char in text)

    header = header_of(comparison.backend)
    if header and header.kind == "bert":
        yield Explanation(WordPieceDropsMarks(), imitation=without_marks)
        yield Explanation(WordPieceTruncatesDecomposition(), imitation=first_parts)


def printed_as_unknown_bytes(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Look for tokens of a byte-level vocabulary that are stored as plain text, and not in the byte-level alphabet.

    The experiment spells each of them in the reference as llama.cpp is thought to print it.
    """
    header = header_of(comparison.backend)
    if not header or header.kind != "gpt2" or _UNKNOWN_BYTE not in difference.actual:
        return
    printed = {}
    for token_id, text in enumerate(header.tokens):
        if not _BYTE_LEVEL_ALPHABET.issuperset(text) and header.token_type(token_id) == TokenType.NORMAL:
            printed[token_id] = "".join(_as_printed(char, text) for char in text)
    if not printed:
        return
    if tokenizer := reference_json(comparison):
        vocab = {printed.get(token_id, text): token_id for text, token_id in dict(tokenizer["model"]["vocab"]).items()}
        edit = Place(hf.TOKENIZER, ("model", "vocab")).set_to(vocab)
    else:
        edit = header.place(TOKENS).set_to([printed.get(token_id, text) for token_id, text in enumerate(header.tokens)])
    first = Token(id=min(printed), text=header.tokens[min(printed)])
    fault = TokenNotInByteLetters(place=header.place(TOKENS), engine=comparison.engine, count=len(printed), token=first)
    yield Explanation(fault, imitating_edits=(edit,))


def _as_printed(char: str, token: str) -> str:
    """Spell what llama.cpp prints for one character of a token, in the byte-level alphabet."""
    if char in _BYTE_LEVEL_ALPHABET:
        return char
    return in_letters(f"{_UNKNOWN_BYTE}{char.encode(errors='replace').hex()}{token}]".encode(errors="replace"))
