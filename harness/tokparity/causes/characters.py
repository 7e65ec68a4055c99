"""Causes that lie in particular characters."""

import functools
import math
import unicodedata
from collections.abc import Iterator

import regex
import unicode_age as ages

from tokparity.causes.tokenizer_json import reference_json, reference_steps
from tokparity.codes import FAIL, NOTE, WARN, Code, Place, some
from tokparity.facts.tolerance import tolerance
from tokparity.release.byte_level import LETTERS, is_byte_level
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.release import Release
from tokparity.search.comparison import Comparison, Difference, Explanation
from tokparity.text import quote

# The oldest tables in use are those of BertNormalizer in tokenizers, which has Unicode 8.
_OLDEST_TABLES = (8, 0)
_RARE_WHITESPACE = regex.compile(r"[\x0b\x0c\x1c-\x1f\x85\u2028\u2029]")
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}

BYTES_MISSING = Code("byte-tokens-missing", FAIL, "model", values="bytes").says(
    summary="characters vanish without an UNK, because their bytes have no token",
    cause="{place}: the vocabulary lacks {bytes.count|counted('byte')} that UTF-8 uses: {bytes}",
    fix="add the missing byte tokens and train their rows, or keep such characters from the model",
)
DROPPED = Code("characters-dropped", FAIL, "model").says(
    summary="characters outside the vocabulary vanish without an UNK",
    cause="{place} is null and model.byte_fallback is false",
    fix="set model.byte_fallback to true if the vocabulary has byte tokens, else name an unk_token",
)
TIED_SCORES = Code("tied-scores", NOTE, "engine").says(
    summary="two splits of the same text score the same, and engines choose differently",
    cause="a Unigram model does not say which of two equally likely splits to take",
    fix="none is needed",
)
TABLE_AGE = Code("unicode-table-age", NOTE, "engine", values="engine source").says(
    summary="{engine} and {source} disagree on code points that Unicode added or reclassified lately",
    cause="{engine} and {source} are run with Unicode tables of different ages",
    fix="none is needed; an update of the older engine ends it",
)
RARE_WHITESPACE = Code("rare-whitespace", WARN, "engine").says(
    summary="{engine} and {source} disagree on a character that is part whitespace",
    cause="engines differ on whether controls such as U+000B and U+0085 part words, vanish or are unknown",
    fix="replace such characters with spaces before encoding",
)
SPACE_SIGN = Code("space-sign-in-text", WARN, "engine").says(
    summary='{engine} and the reference disagree on a "▁" in the text',
    cause='some engines write a space as "▁" in their vocabulary, and cannot tell the two apart',
    fix='keep "▁" (U+2581) out of the text',
)
MAPPED_OTHERWISE = Code("normalizers-disagree", FAIL, "engine", "Engines apply one character map differently.").says(
    summary="{engine} normalizes some characters differently from {place}",
    cause="{place}: the Precompiled normalizer maps whole graphemes, "
    "while SentencePiece and llama.cpp map the longest match",
    fix="apply NFKC to text before encoding it",
)


def missing_bytes(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    release = comparison.model.release
    missing = _missing_bytes(release)
    if missing.isdisjoint(difference.text.encode()):
        return
    printable = [byte for byte in sorted(missing) if 0x20 <= byte < 0x7F or byte in b"\t\n\r"]
    names = [f"0x{byte:02X} {quote(chr(byte))}" for byte in printable]
    names += [f"0x{byte:02X}" for byte in sorted(missing) if byte not in printable]

    def without_them(text: str) -> str:
        if missing.isdisjoint(text.encode()):
            return text
        return "".join(char for char in text if missing.isdisjoint(char.encode()))

    finding = BYTES_MISSING.at(Place(release.vocabulary.file), bytes=some(names, limit=6))
    yield Explanation(finding, rewrite=without_them)


def dropped_without_unk(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    model, reference = reference_json(comparison).get("model", {}), comparison.reference

    @functools.cache
    def has_token(char: str) -> bool:
        return char.isspace() or char in reference.decode(reference.encode([char]))[0]

    if "merges" in model and not model.get("unk_token") and not model.get("byte_fallback"):
        finding = DROPPED.at(Place(hf.TOKENIZER, ("model", "unk_token")))
        yield Explanation(finding, rewrite=lambda text: "".join(filter(has_token, text)))


def tied_scores(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    tokenizer = reference_steps(comparison)
    if not tokenizer or pipeline.model_type(tokenizer) != "Unigram":
        return
    entries = tokenizer["model"]["vocab"]

    def spelling_and_score(ids: tuple[int, ...]) -> tuple[str, float]:
        known = [entries[token_id] if token_id < len(entries) else (str(token_id), 0.0) for token_id in ids]
        return "".join(entry[0] for entry in known), math.fsum(entry[1] for entry in known)

    def is_tie(item: Difference) -> bool:
        (first, first_score), (second, second_score) = map(spelling_and_score, (item.expected, item.actual))
        # Engines add scores in single or double precision, so near ties go either way.
        return first == second and math.isclose(first_score, second_score, rel_tol=1e-5)

    yield Explanation(TIED_SCORES.at(), excuse=is_tie)


def unicode_age(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Confirmed when old characters of the same categories agree in the same places."""
    finding = comparison.finding(TABLE_AGE)
    if recent := [age for age in map(_age, difference.text) if age >= _OLDEST_TABLES]:
        pattern = _newer_than(min(recent))
        yield Explanation(finding, rewrite=lambda text: pattern.sub(lambda match: _old_twin(match[0]), text))
    if moved := {ord(char): _old_twin(char) for char in difference.text if _changed_category(char)}:
        yield Explanation(finding, rewrite=lambda text: text.translate(moved))


def rare_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if tolerance(comparison.model).collapses_whitespace:
        yield Explanation(comparison.finding(RARE_WHITESPACE), rewrite=lambda text: _RARE_WHITESPACE.sub(" ", text))


def literal_space_sign(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    markers = comparison.model.vocabulary.marker_pattern.pattern
    yield Explanation(comparison.finding(SPACE_SIGN), rewrite=lambda text: regex.sub(f"({markers})|▁", r"\1", text))


def normalizers_disagree(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Both sides have the same character map, and apply it differently."""
    if pipeline.has_step(reference_steps(comparison), "normalizer", "Precompiled"):
        finding = comparison.finding(MAPPED_OTHERWISE, Place(hf.TOKENIZER))
        yield Explanation(finding, rewrite=lambda text: unicodedata.normalize("NFKC", text))


def _missing_bytes(release: Release) -> set[int]:
    tokenizer = release.folder.json(hf.TOKENIZER) if release.folder else {}
    ids = release.vocabulary.ids
    if tokenizer.get("model", {}).get("byte_fallback"):
        return {byte for byte in range(256) if f"<0x{byte:02X}>" not in ids and chr(byte) not in ids} - _NEVER_IN_UTF8
    if not is_byte_level(release):
        return set()
    return {byte for byte, letter in LETTERS.items() if letter not in ids} - _NEVER_IN_UTF8


def _changed_category(char: str) -> bool:
    """Such as U+1885, a letter until Unicode 9 and a mark since."""
    then, now = unicodedata.ucd_3_2_0.category(char), unicodedata.category(char)
    return then != "Cn" and then[0] != now[0] and ord(char) > 0xFF


def _age(char: str) -> tuple[int, ...]:
    try:
        return tuple(ages.version(ord(char)))
    except ValueError:
        return (99, 0)  # not assigned yet


@functools.cache
def _newer_than(since: tuple[int, ...]) -> regex.Pattern[str]:
    """Matches the code points that were assigned in this version or later, or never."""
    old = [span for span in ages.unicode_age_db.iter_spans() if span[2:] < since]
    return regex.compile("[^" + "".join(f"\\U{start:08x}-\\U{stop:08x}" for start, stop, *_ in old) + "]")


@functools.cache
def _old_twin(char: str) -> str:
    twins = {"L": "x", "N": "7", "P": "!", "Mn": "\u0353", "Z": " "}
    return next((twin for category, twin in twins.items() if regex.match(rf"\p{{{category}}}", char)), "☃")
