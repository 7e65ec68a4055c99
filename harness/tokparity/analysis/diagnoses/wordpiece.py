"""Where llama.cpp's WordPiece departs from BERT's."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator

import regex

from tokparity.analysis.comparison import Comparison, Difference, Explanation
from tokparity.artifacts import gguf_header as gguf
from tokparity.results import Finding, Status


def long_words(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    limit = comparison.reference.description.get("pipeline", {}).get("model", {}).get("max_input_chars_per_word")
    if limit and len(difference.text) > limit:
        title = comparison.backend.kind.title
        finding = Finding(
            code="long-word-limit",
            status=Status.WARN,
            blame="engine",
            summary=f"{title} splits a very long word that WordPiece makes an UNK",
            cause=f"tokenizer.json: model.max_input_chars_per_word is {limit}, and {title} has no such limit",
            fix=f"break up words of more than {limit} characters before encoding",
        )
        yield Explanation(finding, rewrite=lambda text: regex.sub(rf"\S{{{limit // 3}}}(?=\S)", r"\g<0> ", text))


def other_normalization(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Each is confirmed by doing to the reference's input what llama.cpp is thought to do."""
    header = comparison.backend.header
    if not header or header.metadata.get(gguf.KIND) != "bert":
        return
    for code, summary, cause, imitation in (
        (
            "wordpiece-drops-marks",
            "llama.cpp drops spacing marks, such as the vowel signs of Indic scripts",
            "llama.cpp strips every combining mark as an accent, where BertNormalizer strips only non-spacing ones",
            # All of them: some that are non-spacing now, such as U+A9BD, are spacing in BertNormalizer's old tables.
            lambda text: regex.sub(r"\p{M}", "", text),
        ),
        (
            "wordpiece-truncates-decomposition",
            "llama.cpp keeps only the first part of a character that decomposes, so Hangul loses its vowels",
            "llama.cpp's NFD maps each character to one code point, where BertNormalizer keeps all of its parts",
            lambda text: "".join(unicodedata.normalize("NFD", char)[0] for char in text),
        ),
    ):
        finding = Finding(
            code=code,
            status=Status.FAIL,
            blame="engine",
            summary=summary,
            cause=cause,
            fix="for such text, give llama.cpp ids from tokenizer.json; no key of the GGUF changes this",
        )
        yield Explanation(finding, imitation=imitation)
