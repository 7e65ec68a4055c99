"""The ways in which text may come back changed from a healthy tokenizer."""

import re
from dataclasses import dataclass

import regex

from tokparity.backends.backend import Backend
from tokparity.core.errors import InapplicableError
from tokparity.core.memo import remembered
from tokparity.core.results import as_ids
from tokparity.facts.model import Model

_INVALID = re.compile("\ufffd+")
# A run of letters and digits, or any one other character. BERT parts ideographs as it does punctuation.
_words = regex.compile(r"[[\p{L}\p{N}\p{M}]--\p{Han}]+|\S", regex.VERSION1).findall


@dataclass(frozen=True)
class Tolerance:
    """Learned by asking the reference, so that a tokenizer is excused only what it is built to do."""

    reference: Backend
    added_tokens: re.Pattern[str]
    adds_prefix_space: bool
    collapses_whitespace: bool
    forgets_spacing: bool  # "a,b" and "a , b" get the same ids
    unknown_ids: frozenset[int]

    def alike(self, first: str, second: str) -> bool:
        first, second = _INVALID.sub("\ufffd", first), _INVALID.sub("\ufffd", second)
        if self.adds_prefix_space or self.reference.encode(["▁"]) == self.reference.encode([" "]):
            first, second = first.replace("▁", " "), second.replace("▁", " ")
        if self.forgets_spacing:
            return _words(first) == _words(second)
        ours, theirs = self.added_tokens.split(first), self.added_tokens.split(second)
        return len(ours) == len(theirs) and all(map(self._alike_between_added_tokens, ours, theirs))

    def alike_once_normalized(self, pairs: list[tuple[str, str]]) -> list[bool]:
        """Whether each pair differs only by a loss that the normalizer declares."""
        texts = [text for pair in pairs for text in pair]
        try:
            forms = self.reference.normalize(texts)
        except InapplicableError:
            # With no normalizer to ask, a tokenizer that discards whitespace is taken to declare its other losses too.
            ids = self.reference.encode(texts)
            return [self.collapses_whitespace and ids[at] == ids[at + 1] for at in range(0, len(ids), 2)]
        return [self.alike(*forms[at : at + 2]) for at in range(0, len(forms), 2)]

    def _alike_between_added_tokens(self, first: str, second: str) -> bool:
        if self.collapses_whitespace:
            return first.split() == second.split()
        return first == second or (self.adds_prefix_space and (first == f" {second}" or second == f" {first}"))


@remembered
def tolerance(model: Model) -> Tolerance:
    reference, vocabulary = model.reference, model.vocabulary
    letter, one_space, two_spaces, tight, loose = reference.encode(["a", "a b", "a  b", "a,b", "a , b"])
    keeps_words_apart = len(reference.decode([one_space])[0].replace("▁", " ").split()) == 2
    markers = vocabulary.added_token_pattern.pattern
    return Tolerance(
        reference=reference,
        added_tokens=re.compile(f"({markers}|{markers.replace('▁', ' ')})"),
        adds_prefix_space="".join(reference.pieces(letter))[:1] in ("▁", "Ġ", " "),
        collapses_whitespace=keeps_words_apart and one_space == two_spaces,
        forgets_spacing=keeps_words_apart and tight == loose,
        unknown_ids=vocabulary.unknown_ids.union(
            (item.id for item in model.release.declarations if item.role == "unk" and item.id is not None),
            as_ids(reference.description.get("roles", {}).get("unk")),  # a class has one that no file names
        ),
    )
