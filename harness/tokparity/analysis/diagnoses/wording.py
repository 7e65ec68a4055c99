"""Putting a shrunk input into words."""

from __future__ import annotations

import itertools

from tokparity.analysis.comparison import Comparison


def describe(text: str) -> str:
    """Such as "whitespace before a digit"."""
    kinds = [kind for kind, _ in itertools.groupby(map(_kind, text))]
    if len(kinds) == 1:
        return {"a digit": "numbers", "a letter": "words"}.get(kinds[0], kinds[0])
    return " before ".join(kinds) if len(kinds) == 2 else "some text"


def splits_differently(comparison: Comparison, text: str) -> str:
    source = comparison.model.name_of(comparison.reference)
    return f"{comparison.backend.kind.title} splits {describe(text)} differently from {source}"


def _kind(char: str) -> str:
    return (
        "whitespace"
        if char.isspace()
        else "a digit"
        if char.isdigit()
        else "a letter"
        if char.isalpha()
        else "punctuation"
    )
