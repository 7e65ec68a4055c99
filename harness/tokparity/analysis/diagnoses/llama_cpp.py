"""Where llama.cpp departs from what a GGUF says."""

from __future__ import annotations

from collections.abc import Iterator
from operator import methodcaller

import regex

from tokparity.analysis.comparison import Comparison, Difference, Explanation
from tokparity.analysis.gguf_defects import stored
from tokparity.artifacts import pipeline
from tokparity.artifacts.declarations import gguf_place
from tokparity.results import Finding, Status
from tokparity.text import quote

_WORD_BEYOND_ASCII = regex.compile(r"[A-Za-z]*+[[\p{L}\p{M}]--[A-Za-z]][\p{L}\p{M}]*", regex.VERSION1)
_WIDE_SPACE = regex.compile(r"[\s--\x00-\x7f]", regex.VERSION1)


def wide_space_in_a_range(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    steps = pipeline.steps(comparison.reference.description.get("pipeline", {}), "pre_tokenizer")
    patterns = [step.settings.get("pattern", {}).get("Regex", "") for step in steps]
    ranges = [pattern for pattern in patterns if regex.fullmatch(r"\[[^\\\[\]^]+\]\+", pattern)]
    spaces = "".join(_WIDE_SPACE.findall(difference.text))
    if comparison.backend.kind.name == "gguf" and any(regex.search(pattern, spaces) for pattern in ranges):
        finding = Finding(
            code="split-approximated",
            status=Status.FAIL,
            blame="engine",
            summary="llama.cpp splits text differently at a space outside ASCII, such as the ideographic one",
            cause="a range of the model's split holds such spaces, and llama.cpp matches them only as whitespace",
            fix="for such text, give llama.cpp ids from tokenizer.json; no key of the GGUF changes this",
        )
        yield Explanation(finding, rewrite=lambda text: _WIDE_SPACE.sub(" ", text))


def case_approximated(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    steps = comparison.reference.description.get("pipeline", {}).get("pre_tokenizer")
    if comparison.backend.kind.name == "gguf" and "p{Lu}" in str(steps) and not difference.text.isascii():
        finding = Finding(
            code="split-approximated",
            status=Status.FAIL,
            blame="engine",
            summary="llama.cpp splits a word of mixed case differently when it has a letter outside ASCII",
            cause="the model's split parts words at capitals, "
            "and llama.cpp's version of it knows only the capitals A to Z",
            fix="for such text, give llama.cpp ids from tokenizer.json; no key of the GGUF changes this",
        )
        yield Explanation(
            finding, rewrite=lambda text: _WORD_BEYOND_ASCII.sub(lambda match: _without_capitals(match[0]), text)
        )


def name_changes_markers(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """llama.cpp makes markers swallow whitespace in the families that it knows by general.name."""
    header = comparison.backend.header
    if header and header.metadata.get("general.name") and comparison.model.vocabulary.markers_in(difference.text):
        place, has_source = gguf_place(header, "general.name"), comparison.backend.release.folder is not None
        finding = Finding(
            code="gguf-name-changes-markers",
            status=Status.FAIL if has_source else Status.NOTE,
            blame="engine",
            summary=f"{comparison.backend.kind.title} drops whitespace beside markers because of the model's name",
            cause=f"{stored(header, 'general.name')}, which names a family whose markers swallow whitespace",
            fix=place.advice("model") if has_source else "none is needed if the model is of that family",
            edits=(place.set_to("model"),),
        )
        yield Explanation(finding)


def retyped_by_name(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """llama.cpp makes control tokens of some names, such as </s>, even where they are ordinary text."""
    header, backend = comparison.backend.header, comparison.backend
    for token_id in difference.actual if header else ():
        text = header.token(token_id) if header else None
        is_stop = token_id in backend.description.get("stops", [])
        if text and is_stop and text not in comparison.model.vocabulary.markers:
            finding = Finding(
                code="token-retyped-by-name",
                status=Status.WARN,
                blame="engine",
                summary=f"{backend.kind.title} treats the ordinary token {quote(text)} as a marker",
                cause=f"{backend.kind.title} knows {quote(text)} by name as the end of a reply",
                fix="keep that text out of prompts; no key of the GGUF changes this",
            )
            yield Explanation(finding, rewrite=methodcaller("replace", text, ""))


def _without_capitals(word: str) -> str:
    return regex.sub(r"[\p{Lu}\p{Lt}]", "x", word)
