"""Causes that lie in particular characters."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import regex

from tokparity.causes import effects
from tokparity.causes.tokenizer_json import reference_json, reference_steps
from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, WARN, Sample
from tokparity.core.results import Place
from tokparity.core.text import quote
from tokparity.facts.tolerance import tolerance
from tokparity.release.formats import SentencePieceModel
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.release import Release
from tokparity.release.terms import LETTERS
from tokparity.search.comparison import Comparison, Difference, Explanation

_RARE_WHITESPACE = regex.compile(r"[\x0b\x0c\x1c-\x1f\x85\u2028\u2029]")
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}
_ONLY_IN_RARE_TEXT = {*range(0x20), 0x7F, *range(0xF1, 0xF5)} - set(b"\t\n\r")

BYTES_MISSING = Code("byte-tokens-missing", FAIL, "model", values="bytes").says(
    summary="the model never sees some characters: their bytes have no token, and they vanish without an UNK",
    cause="{place}: the vocabulary lacks {bytes.count|counted('byte')} that UTF-8 uses: {bytes}",
    fix="add the missing byte tokens and train their rows, or keep such characters from the model",
    hurts="Users who send those characters: the model answers a prompt that lacks them, with no error.",
    advice="Add the missing byte tokens and train their embeddings, or keep such characters out of prompts.",
)
DROPPED = Code("characters-dropped", FAIL, "model").says(
    summary="the model never sees characters outside its vocabulary: they vanish without an UNK",
    cause="{place} is null and model.byte_fallback is false",
    fix="set model.byte_fallback to true if the vocabulary has byte tokens, else name an unk_token",
    hurts=BYTES_MISSING.hurts,
    advice="In tokenizer.json, set model.byte_fallback to true if the vocabulary has byte tokens. "
    "Otherwise name a token of the vocabulary as model.unk_token.",
)
TIED_SCORES = Code("tied-scores", NOTE, "engine").says(
    summary="engines split a few texts differently, where two ways to split them have the same score",
    cause="a Unigram model does not say which of two equally likely splits to take",
    fix="none is needed",
    hurts=effects.NOBODY,
    advice=effects.NOTHING_TO_DO,
)
RARE_WHITESPACE = Code(
    "rare-whitespace", WARN, "engine", "Engines disagree on whether a control character such as U+000B is whitespace."
).says(
    summary="text with a rare whitespace character gets other ids in {engine} than in {source}",
    cause="engines differ on whether control characters such as U+000B and U+0085 separate words, "
    "vanish or are unknown",
    fix="replace such characters with spaces before encoding",
    hurts=effects.WORSE_ON_SUCH_TEXT,
    advice="Replace such characters with spaces before you encode the text.",
)
SPACE_SIGN = Code(
    "space-sign-in-text", WARN, "engine", 'Engines disagree on text that holds "▁", which vocabularies use for a space.'
).says(
    summary='text with a "▁" in it gets other ids in {engine} than in {source}',
    cause='some engines write a space as "▁" in their vocabulary, and cannot tell the two apart',
    fix='keep "▁" (U+2581) out of the text',
    hurts=effects.WORSE_ON_SUCH_TEXT,
    advice='Keep "▁" (U+2581) out of prompts. The files need no change.',
)
MAPPED_OTHERWISE = Code(
    "normalizers-disagree", FAIL, "engine", "Engines apply SentencePiece's normalization table differently."
).says(
    summary="prompts get other ids in {engine}: it normalizes some characters differently from {place}",
    cause="{place}: the Precompiled normalizer of tokenizers maps whole graphemes, "
    "while SentencePiece and llama.cpp map the longest match",
    fix="apply NFKC to text before encoding it",
    hurts=effects.WORSE_ON_SUCH_TEXT,
    advice="Apply NFKC to text before you encode it. The files need no change.",
)


def missing_bytes(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    release = comparison.model.release
    missing = _missing_bytes(release)
    # Two faults, so that accepting the rare bytes does not accept the loss of a letter.
    for part in (missing - _ONLY_IN_RARE_TEXT, missing & _ONLY_IN_RARE_TEXT):
        if not part.isdisjoint(difference.text.encode()):
            printable = [byte for byte in sorted(part) if 0x20 <= byte < 0x7F or byte in b"\t\n\r"]
            names = [f"0x{byte:02X} {quote(chr(byte))}" for byte in printable]
            names += [f"0x{byte:02X}" for byte in sorted(part) if byte not in printable]
            finding = BYTES_MISSING.at(Place(release.vocabulary.file), bytes=Sample.of(names, limit=6))
            yield Explanation(finding, rewrite=functools.partial(_without_bytes, part))


def _without_bytes(lost: set[int], text: str) -> str:
    return text if lost.isdisjoint(text.encode()) else "".join(char for char in text if lost.isdisjoint(char.encode()))


def dropped_without_unk(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    model, reference = reference_json(comparison).get("model", {}), comparison.reference

    @functools.cache
    def has_token(char: str) -> bool:
        return char.isspace() or char in reference.decode(reference.encode([char]))[0]

    if "merges" in model and not model.get("unk_token") and not model.get("byte_fallback"):
        finding = DROPPED.at(Place(hf.TOKENIZER, ("model", "unk_token")))
        yield Explanation(finding, rewrite=lambda text: "".join(filter(has_token, text)))


def tied_scores(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if not (entries := _unigram_entries(comparison)):
        return

    def spelling_and_score(ids: tuple[int, ...]) -> tuple[str, float]:
        known = [entries.get(token_id, (str(token_id), 0.0)) for token_id in ids]
        return "".join(entry[0] for entry in known), math.fsum(entry[1] for entry in known)

    def is_tie(item: Difference) -> bool:
        (first, first_score), (second, second_score) = map(spelling_and_score, (item.expected, item.actual))
        # Engines add scores in single or double precision, so near ties go either way.
        return first == second and math.isclose(first_score, second_score, rel_tol=1e-5)

    yield Explanation(TIED_SCORES.at(), excuse=is_tie)


def _unigram_entries(comparison: Comparison) -> dict[int, Any]:
    """By id, each token's text and score. Empty unless the reference is a Unigram model."""
    if isinstance(files := comparison.reference.format, SentencePieceModel):
        spec, ids = files.proto.trainer_spec, comparison.model.vocabulary.ids
        pieces = files.proto.pieces if spec.model_type == spec.UNIGRAM else ()
        return {ids[item.piece]: (item.piece, item.score) for item in pieces if item.piece in ids}
    tokenizer = reference_steps(comparison)
    return dict(enumerate(tokenizer["model"]["vocab"])) if pipeline.model_type(tokenizer) == "Unigram" else {}


def rare_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if tolerance(comparison.model).collapses_whitespace:
        yield Explanation(comparison.finding(RARE_WHITESPACE), rewrite=lambda text: _RARE_WHITESPACE.sub(" ", text))


def literal_space_sign(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """An added token that is a run of spaces is written so too, and no text spells it that way."""
    pattern = re.compile(f"▁|({comparison.model.vocabulary.added_token_pattern.pattern})")
    yield Explanation(comparison.finding(SPACE_SIGN), rewrite=lambda text: pattern.sub(r"\1", text))


def normalizers_disagree(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Both sides have the same character map, and apply it differently."""
    steps, file = reference_steps(comparison), hf.TOKENIZER
    if isinstance(comparison.reference.format, SentencePieceModel):  # the engine may have converted it
        steps, file = comparison.backend.description.get("pipeline", {}), comparison.reference.label
    if pipeline.has_step(steps, "normalizer", "Precompiled"):
        finding = comparison.finding(MAPPED_OTHERWISE, Place(file))
        yield Explanation(finding, rewrite=lambda text: unicodedata.normalize("NFKC", text))


def _missing_bytes(release: Release) -> set[int]:
    tokenizer = release.folder.json(hf.TOKENIZER) if release.folder else {}
    ids = release.vocabulary.ids
    if tokenizer.get("model", {}).get("byte_fallback"):
        return {byte for byte in range(256) if f"<0x{byte:02X}>" not in ids and chr(byte) not in ids} - _NEVER_IN_UTF8
    if not release.is_byte_level:
        return set()
    return {byte for byte, letter in LETTERS.items() if letter not in ids} - _NEVER_IN_UTF8
