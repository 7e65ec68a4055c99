"""Causes that lie in particular characters."""

from __future__ import annotations

import functools
import math
import unicodedata
from collections.abc import Iterator

import regex
import unicode_age as ages

from tokparity.analysis.comparison import Comparison, Difference, Explanation
from tokparity.analysis.diagnoses.pipeline import reference_json, reference_steps
from tokparity.analysis.harmless import tolerance
from tokparity.artifacts import folder as hf
from tokparity.artifacts import pipeline
from tokparity.artifacts.byte_level import LETTERS, is_byte_level
from tokparity.artifacts.release import Release
from tokparity.backends.protocol import Ids
from tokparity.results import Finding, Status
from tokparity.text import counted, listing, quote

# The oldest tables in use are those of BertNormalizer in tokenizers, which has Unicode 8.
_OLDEST_TABLES = (8, 0)
_RARE_WHITESPACE = regex.compile(r"[\x0b\x0c\x1c-\x1f\x85\u2028\u2029]")
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


def missing_bytes(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    release = comparison.model.release
    missing = _missing_bytes(release)
    if missing.isdisjoint(difference.text.encode()):
        return
    printable = [byte for byte in sorted(missing) if 0x20 <= byte < 0x7F or byte in b"\t\n\r"]
    names = [f"0x{byte:02X} {quote(chr(byte))}" for byte in printable]
    names += [f"0x{byte:02X}" for byte in sorted(missing) if byte not in printable]
    finding = Finding(
        code="byte-tokens-missing",
        status=Status.FAIL,
        blame="model",
        summary="characters vanish without an UNK, because their bytes have no token",
        cause=f"{release.vocabulary.file}: the vocabulary lacks {counted(len(missing), 'byte')} that UTF-8 uses: "
        f"{listing(names, limit=6)}",
        fix="add the missing byte tokens and train their rows, or keep such characters from the model",
    )

    def without_them(text: str) -> str:
        if missing.isdisjoint(text.encode()):
            return text
        return "".join(char for char in text if missing.isdisjoint(char.encode()))

    yield Explanation(finding, rewrite=without_them)


def dropped_without_unk(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    model = reference_json(comparison).get("model", {})
    if "merges" not in model or model.get("unk_token") or model.get("byte_fallback"):
        return
    reference = comparison.reference

    @functools.cache
    def has_token(char: str) -> bool:
        return char.isspace() or char in reference.decode(reference.encode([char]))[0]

    finding = Finding(
        code="characters-dropped",
        status=Status.FAIL,
        blame="model",
        summary="characters outside the vocabulary vanish without an UNK",
        cause=f"{hf.TOKENIZER}: model.unk_token is null and model.byte_fallback is false",
        fix="set model.byte_fallback to true if the vocabulary has byte tokens, else name an unk_token",
    )
    yield Explanation(finding, rewrite=lambda text: "".join(filter(has_token, text)))


def tied_scores(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    tokenizer = reference_steps(comparison)
    if not tokenizer or pipeline.model_type(tokenizer) != "Unigram":
        return
    entries = tokenizer["model"]["vocab"]

    def spelling_and_score(ids: Ids) -> tuple[str, float]:
        known = [entries[token_id] if token_id < len(entries) else (str(token_id), 0.0) for token_id in ids]
        return "".join(entry[0] for entry in known), math.fsum(entry[1] for entry in known)

    def is_tie(item: Difference) -> bool:
        (first, first_score), (second, second_score) = map(spelling_and_score, (item.expected, item.actual))
        # Engines add scores in single or double precision, so near ties go either way.
        return first == second and math.isclose(first_score, second_score, rel_tol=1e-5)

    finding = Finding(
        code="tied-scores",
        status=Status.NOTE,
        blame="engine",
        summary="two splits of the same text score the same, and engines choose differently",
        cause="a Unigram model does not say which of two equally likely splits to take",
        fix="none is needed",
    )
    yield Explanation(finding, excuse=is_tie)


def unicode_age(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Confirmed when old characters of the same categories agree in the same places."""
    title, source = comparison.backend.kind.title, comparison.model.name_of(comparison.reference)
    finding = Finding(
        code="unicode-table-age",
        status=Status.NOTE,
        blame="engine",
        summary=f"{title} and {source} disagree on code points that Unicode added or reclassified lately",
        cause=f"{title} and {source} are run with Unicode tables of different ages",
        fix="none is needed; an update of the older engine ends it",
    )
    if recent := [age for age in map(_age, difference.text) if age >= _OLDEST_TABLES]:
        pattern = _newer_than(min(recent))
        yield Explanation(finding, rewrite=lambda text: pattern.sub(lambda match: _old_twin(match[0]), text))
    if moved := {ord(char): _old_twin(char) for char in difference.text if _changed_category(char)}:
        yield Explanation(finding, rewrite=lambda text: text.translate(moved))


def rare_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if tolerance(comparison.model).collapses_whitespace:
        source = comparison.model.name_of(comparison.reference)
        finding = Finding(
            code="rare-whitespace",
            status=Status.WARN,
            blame="engine",
            summary=f"{comparison.backend.kind.title} and {source} disagree on a character that is part whitespace",
            cause="engines differ on whether controls such as U+000B and U+0085 part words, vanish or are unknown",
            fix="replace such characters with spaces before encoding",
        )
        yield Explanation(finding, rewrite=lambda text: _RARE_WHITESPACE.sub(" ", text))


def literal_space_sign(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    finding = Finding(
        code="space-sign-in-text",
        status=Status.WARN,
        blame="engine",
        summary=f'{comparison.backend.kind.title} and the reference disagree on a "▁" in the text',
        cause='some engines write a space as "▁" in their vocabulary, and cannot tell the two apart',
        fix='keep "▁" (U+2581) out of the text',
    )
    markers = comparison.model.vocabulary.marker_pattern.pattern
    yield Explanation(finding, rewrite=lambda text: regex.sub(f"({markers})|▁", r"\1", text))


def normalizers_disagree(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Both sides have the same character map, and apply it differently."""
    tokenizer = reference_steps(comparison)
    if not pipeline.has_step(tokenizer, "normalizer", "Precompiled"):
        return
    finding = Finding(
        code="normalizers-disagree",
        status=Status.FAIL,
        blame="engine",
        summary=f"{comparison.backend.kind.title} normalizes some characters differently from {hf.TOKENIZER}",
        cause=f"{hf.TOKENIZER}: the Precompiled normalizer maps whole graphemes, "
        "while SentencePiece and llama.cpp map the longest match",
        fix="apply NFKC to text before encoding it",
    )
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
