"""Causes that lie in particular characters: those with no token, and those that engines classify differently."""

import functools
import json
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import regex
import unicode_age

from tokparity.causes import effects
from tokparity.causes.tokenizer_json import reference_json, reference_steps
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Place
from tokparity.core.text import counted, quote
from tokparity.facts.tolerance import tolerance
from tokparity.release.formats import SentencePieceModel
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.release import Release
from tokparity.release.terms import LETTERS
from tokparity.search.comparison import Comparison, Difference, Explanation

UnicodeVersion = tuple[int, ...]

_RARE_WHITESPACE = regex.compile(r"[\x0b\x0c\x1c-\x1f\x85\u2028\u2029]")
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}
_ONLY_IN_RARE_TEXT = {*range(0x20), 0x7F, *range(0xF1, 0xF5)} - set(b"\t\n\r")
_OLDEST_TABLES = (8, 0)  # BertNormalizer in tokenizers has those of Unicode 8
_UNASSIGNED = (99, 0)
# For each class of characters that pre-tokenizers tell apart, one that every version of Unicode has.
_OLD_EQUIVALENTS = {r"\p{L}": "x", r"\p{N}": "7", r"\p{P}": "!", r"\p{Mn}": "\u0353", r"\p{Z}": " ", "(?s).": "☃"}
_FRAMES = ("a{}'s", "1 {} 2", "a{}b", "a{}...")
_SAME_BLOCK = 0x100  # code points that are this close may be in one range of a pre-tokenizer's pattern
_MOST_PEERS = 64


class ByteTokensMissing(Fault, code="byte-tokens-missing", grade=FAIL):
    """The model never sees some characters: their bytes have no token, and they vanish without an UNK."""

    hurts = "Users who send those characters: the model answers a prompt that lacks them, with no error."
    advice = "Add the missing byte tokens and train their embeddings, or keep such characters out of prompts."

    missing: frozenset[int]

    def summary(self) -> str:
        return "the model never sees some characters: their bytes have no token, and they vanish without an UNK"

    def cause(self) -> str:
        count = counted(len(self.missing), "byte")
        return f"{self.place}: the vocabulary lacks {count} that UTF-8 uses: {self._named_bytes()}"

    def proposed_fix(self) -> Fix:
        return Fix("add the missing byte tokens and train their rows, or keep such characters from the model")

    def values(self) -> dict[str, object]:
        return {"bytes": self._named_bytes()}

    def _named_bytes(self) -> Sample:
        printable = [byte for byte in sorted(self.missing) if 0x20 <= byte < 0x7F or byte in b"\t\n\r"]
        names = [f"0x{byte:02X} {quote(chr(byte))}" for byte in printable]
        names += [f"0x{byte:02X}" for byte in sorted(self.missing) if byte not in printable]
        return Sample.of(names, limit=6)


class CharactersDropped(Fault, code="characters-dropped", grade=FAIL):
    """The model never sees characters outside its vocabulary: they vanish without an UNK."""

    hurts = ByteTokensMissing.hurts
    advice = (
        "In tokenizer.json, set model.byte_fallback to true if the vocabulary has byte tokens. "
        "Otherwise name a token of the vocabulary as model.unk_token."
    )

    def summary(self) -> str:
        return "the model never sees characters outside its vocabulary: they vanish without an UNK"

    def cause(self) -> str:
        return f"{self.place} is null and model.byte_fallback is false"

    def proposed_fix(self) -> Fix:
        return Fix("set model.byte_fallback to true if the vocabulary has byte tokens, else name an unk_token")


class TiedScores(Fault, code="tied-scores", grade=NOTE, blame="engine"):
    """Engines split a few texts differently, where two ways to split them have the same score."""

    hurts = effects.NOBODY
    advice = effects.NOTHING_TO_DO

    def summary(self) -> str:
        return "engines split a few texts differently, where two ways to split them have the same score"

    def cause(self) -> str:
        return "a Unigram model does not say which of two equally likely splits to take"

    def proposed_fix(self) -> Fix:
        return Fix("none is needed")


class RareWhitespace(Fault, code="rare-whitespace", grade=WARN, blame="engine"):
    """Engines disagree on whether a control character such as U+000B is whitespace."""

    hurts = effects.WORSE_ON_SUCH_TEXT
    advice = "Replace such characters with spaces before you encode the text."

    engine: str
    source: str

    def summary(self) -> str:
        return f"text with a rare whitespace character gets different ids in {self.engine} than in {self.source}"

    def cause(self) -> str:
        return (
            "engines differ on whether control characters such as U+000B and U+0085 separate words, "
            "vanish or are unknown"
        )

    def proposed_fix(self) -> Fix:
        return Fix("replace such characters with spaces before encoding")


class SpaceSignInText(Fault, code="space-sign-in-text", grade=WARN, blame="engine"):
    """Engines disagree on text that holds "▁", which vocabularies use for a space."""

    hurts = effects.WORSE_ON_SUCH_TEXT
    advice = 'Keep "▁" (U+2581) out of prompts. The files need no change.'

    engine: str
    source: str

    def summary(self) -> str:
        return f'text with a "▁" in it gets different ids in {self.engine} than in {self.source}'

    def cause(self) -> str:
        return 'some engines write a space as "▁" in their vocabulary, and cannot tell the two apart'

    def proposed_fix(self) -> Fix:
        return Fix('keep "▁" (U+2581) out of the text')


class NormalizersDisagree(Fault, code="normalizers-disagree", grade=FAIL, blame="engine"):
    """Engines apply SentencePiece's normalization table differently."""

    hurts = effects.WORSE_ON_SUCH_TEXT
    advice = "Apply NFKC to text before you encode it. The files need no change."

    engine: str

    def summary(self) -> str:
        return (
            f"prompts get different ids in {self.engine}: it normalizes some characters differently from {self.place}"
        )

    def cause(self) -> str:
        return (
            f"{self.place}: the Precompiled normalizer of tokenizers maps whole graphemes, "
            "while SentencePiece and llama.cpp map the longest match"
        )

    def proposed_fix(self) -> Fix:
        return Fix("apply NFKC to text before encoding it")


class UnicodeTableAge(Fault, code="unicode-table-age", grade=NOTE, blame="engine"):
    """Engines disagree on characters that Unicode added or reclassified lately."""

    hurts = effects.NOBODY
    advice = "Nothing needs to change. An update of the engine with the older Unicode tables ends it."

    engine: str
    source: str

    def summary(self) -> str:
        return f"only characters that are new in Unicode get different ids in {self.engine} than in {self.source}"

    def cause(self) -> str:
        return f"{self.engine} and {self.source} are run with Unicode tables of different ages"

    def proposed_fix(self) -> Fix:
        return Fix("none is needed; an update of the older engine ends it")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "source": self.source}


def missing_bytes(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Look for a byte of the text that has no token."""
    release = comparison.model.release
    missing = _bytes_without_a_token(release)
    # These are two faults, so that accepting the loss of rare bytes does not accept the loss of a letter.
    for part in (missing - _ONLY_IN_RARE_TEXT, missing & _ONLY_IN_RARE_TEXT):
        if not part.isdisjoint(difference.text.encode()):
            fault = ByteTokensMissing(place=release.vocabulary.place, missing=frozenset(part))
            yield Explanation(fault, rewrite=functools.partial(_without_characters_using, part))


def _bytes_without_a_token(release: Release) -> set[int]:
    tokenizer = release.folder.json(hf.TOKENIZER) if release.folder else {}
    ids = release.vocabulary.ids
    if tokenizer.get("model", {}).get("byte_fallback"):
        return {byte for byte in range(256) if f"<0x{byte:02X}>" not in ids and chr(byte) not in ids} - _NEVER_IN_UTF8
    if not release.is_byte_level:
        return set()
    return {byte for byte, letter in LETTERS.items() if letter not in ids} - _NEVER_IN_UTF8


def _without_characters_using(lost_bytes: set[int], text: str) -> str:
    if lost_bytes.isdisjoint(text.encode()):
        return text
    return "".join(char for char in text if lost_bytes.isdisjoint(char.encode()))


def dropped_without_unk(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Suspect a BPE model that has neither an UNK token nor byte fallback, and so drops unknown characters."""
    model = reference_json(comparison).get("model", {})
    reference = comparison.reference

    @functools.cache
    def has_token(char: str) -> bool:
        return char.isspace() or char in reference.decode(reference.encode([char]))[0]

    if "merges" in model and not model.get("unk_token") and not model.get("byte_fallback"):
        fault = CharactersDropped(place=Place(hf.TOKENIZER, ("model", "unk_token")))
        yield Explanation(fault, rewrite=lambda text: "".join(filter(has_token, text)))


def tied_scores(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Excuse two splits of the same text to which a Unigram model gives the same score."""
    entries = _unigram_entries(comparison)
    if not entries:
        return

    def text_and_score(ids: tuple[int, ...]) -> tuple[str, float]:
        pieces = [entries.get(token_id, (str(token_id), 0.0)) for token_id in ids]
        return "".join(text for text, _ in pieces), math.fsum(score for _, score in pieces)

    def is_tie(difference: Difference) -> bool:
        expected_text, expected_score = text_and_score(difference.expected)
        actual_text, actual_score = text_and_score(difference.actual)
        # Engines add scores in single or double precision, so near ties go either way.
        return expected_text == actual_text and math.isclose(expected_score, actual_score, rel_tol=1e-5)

    yield Explanation(TiedScores(), excuse=is_tie)


def _unigram_entries(comparison: Comparison) -> dict[int, Any]:
    """Map each id to its token's text and score. The result is empty unless the reference is a Unigram model."""
    files = comparison.reference.format
    if isinstance(files, SentencePieceModel):
        spec = files.proto.trainer_spec
        if spec.model_type != spec.UNIGRAM:
            return {}
        ids = comparison.model.vocabulary.ids
        return {ids[entry.piece]: (entry.piece, entry.score) for entry in files.proto.pieces if entry.piece in ids}
    tokenizer = reference_steps(comparison)
    return dict(enumerate(tokenizer["model"]["vocab"])) if pipeline.model_type(tokenizer) == "Unigram" else {}


def rare_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try a plain space in place of each control character that only some engines take for whitespace."""
    if tolerance(comparison.model).collapses_whitespace:
        fault = RareWhitespace(engine=comparison.engine, source=comparison.source)
        yield Explanation(fault, rewrite=lambda text: _RARE_WHITESPACE.sub(" ", text))


def literal_space_sign(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try the text without "▁". One inside an added token stays, since that is how the token is spelled."""
    pattern = re.compile(f"▁|({comparison.model.vocabulary.added_token_pattern.pattern})")
    fault = SpaceSignInText(engine=comparison.engine, source=comparison.source)
    yield Explanation(fault, rewrite=lambda text: pattern.sub(r"\1", text))


def normalizers_disagree(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try the text in NFKC, where both sides have SentencePiece's character map and may apply it differently."""
    if isinstance(comparison.reference.format, SentencePieceModel):
        steps = comparison.backend.description.get("pipeline", {})  # the engine may have converted the model
        place = Place(comparison.source)
    else:
        steps = reference_steps(comparison)
        place = Place(hf.TOKENIZER)
    if pipeline.has_step(steps, "normalizer", "Precompiled"):
        fault = NormalizersDisagree(place=place, engine=comparison.engine)
        yield Explanation(fault, rewrite=lambda text: unicodedata.normalize("NFKC", text))


def unicode_table_age(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Suspect that the two sides have Unicode tables of different ages.

    That is harmless, so it takes more proof than other causes. The difference must go when a new character is
    replaced with an old one of its class, and it must also show with other new characters.
    """
    fault = UnicodeTableAge(engine=comparison.engine, source=comparison.source)
    # A character that the tokenizer's own settings name is treated specially whatever its age.
    settings = json.dumps(comparison.reference.description.get("pipeline"), ensure_ascii=False)
    chars = [char for char in dict.fromkeys(difference.text) if char not in settings]
    unknown_classes = set()
    for char in chars:
        if _age(char) >= _OLDEST_TABLES and _peers_differ(comparison, difference.text, char):
            unknown_classes.add((_age(char), _old_equivalent(char)))
    if unknown_classes:
        yield Explanation(fault, rewrite=functools.partial(_with_old_equivalents, unknown_classes))
    reclassified = {ord(char): _old_equivalent(char) for char in chars if _changed_category(char)}
    if reclassified:
        yield Explanation(fault, rewrite=lambda text: text.translate(reclassified))


def _peers_differ(comparison: Comparison, text: str, char: str) -> bool:
    """Tell whether equally new characters of this class differ in other blocks too, while an old one does not."""
    if _age(char) == _UNASSIGNED:
        return True
    old_char = _old_equivalent(char)
    peers = [peer for peer in _class_since(_age(char), old_char) if abs(ord(peer) - ord(char)) > _SAME_BLOCK]
    peers = peers[:: max(1, len(peers) // _MOST_PEERS)]
    for frame in (text.replace(char, "{}"), *_FRAMES):
        differing = comparison.differences([frame.replace("{}", peer) for peer in (old_char, *peers)])
        if differing and frame.replace("{}", old_char) not in differing:
            return True
    return False


def _with_old_equivalents(classes: set[tuple[UnicodeVersion, str]], text: str) -> str:
    """Replace the new characters of these classes. Each class is a first version, and the old character to use."""

    def replacement(old_char: str, match: regex.Match[str]) -> str:
        return old_char if _old_equivalent(match[0]) == old_char else match[0]

    for version, old_char in classes:
        text = _assigned_since(version).sub(functools.partial(replacement, old_char), text)
    return text


def _changed_category(char: str) -> bool:
    """Tell whether Unicode has reclassified a character, as it made U+1885 a mark and not a letter in version 9."""
    old_category = unicodedata.ucd_3_2_0.category(char)
    return old_category != "Cn" and old_category[0] != unicodedata.category(char)[0] and ord(char) > 0xFF


def _age(char: str) -> UnicodeVersion:
    try:
        return tuple(unicode_age.version(ord(char)))
    except ValueError:
        return _UNASSIGNED


@functools.cache
def _assigned_since(version: UnicodeVersion) -> regex.Pattern[str]:
    """Make a pattern for the code points that were assigned in this version or later, or never."""
    older = [span for span in unicode_age.unicode_age_db.iter_spans() if span[2:] < version]
    return regex.compile("[^" + "".join(f"\\U{start:08x}-\\U{stop:08x}" for start, stop, *_ in older) + "]")


@functools.cache
def _class_since(version: UnicodeVersion, old_char: str) -> list[str]:
    """List characters of the class of `old_char` that were assigned in this version or later.

    Only the ends of each range are taken, so that the large blocks of ideographs do not crowd out the rest.
    """
    newer = [span for span in unicode_age.unicode_age_db.iter_spans() if span[2:] >= version]
    ends = {chr(end) for span in newer for end in span[:2]}
    return sorted(char for char in ends if _old_equivalent(char) == old_char)


@functools.cache
def _old_equivalent(char: str) -> str:
    return next(old_char for pattern, old_char in _OLD_EQUIVALENTS.items() if regex.match(pattern, char))
