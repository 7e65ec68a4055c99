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
# A word is a run of letters and digits, or any one other character. BERT parts ideographs as it does punctuation.
_WORD = regex.compile(r"[[\p{L}\p{N}\p{M}]--\p{Han}]+|\S", regex.VERSION1)


@dataclass(frozen=True)
class Tolerance:
    """The changes that one tokenizer makes to text by design. They are learned from its reference engine."""

    reference: Backend
    added_tokens: re.Pattern[str]
    adds_prefix_space: bool
    collapses_whitespace: bool
    forgets_spacing: bool  # "a,b" and "a , b" get the same ids
    unknown_ids: frozenset[int]

    def alike(self, first: str, second: str) -> bool:
        """Tell whether two texts differ only by those changes."""
        first, second = _INVALID.sub("\ufffd", first), _INVALID.sub("\ufffd", second)
        if self.adds_prefix_space or self.reference.encode(["▁"]) == self.reference.encode([" "]):
            first, second = first.replace("▁", " "), second.replace("▁", " ")
        if self.forgets_spacing:
            return _WORD.findall(first) == _WORD.findall(second)
        first_parts, second_parts = self.added_tokens.split(first), self.added_tokens.split(second)
        if len(first_parts) != len(second_parts):
            return False
        return all(map(self._alike_between_added_tokens, first_parts, second_parts))

    def alike_once_normalized(self, pairs: list[tuple[str, str]]) -> list[bool]:
        """Tell, for each pair of texts, whether they differ only by a loss that the normalizer declares."""
        texts = [text for pair in pairs for text in pair]
        try:
            normalized = self.reference.normalize(texts)
        except InapplicableError:
            # With no normalizer to ask, a tokenizer that discards whitespace is taken to declare its other losses too.
            ids = self.reference.encode(texts)
            return [self.collapses_whitespace and a == b for a, b in zip(ids[::2], ids[1::2], strict=True)]
        return list(map(self.alike, normalized[::2], normalized[1::2]))

    def _alike_between_added_tokens(self, first: str, second: str) -> bool:
        if self.collapses_whitespace:
            return first.split() == second.split()
        return first == second or (self.adds_prefix_space and (first == f" {second}" or second == f" {first}"))


@remembered
def tolerance(model: Model) -> Tolerance:
    """Learn what the model's tokenizer does to text, by giving its reference engine a few short texts."""
    reference = model.reference
    letter, one_space, two_spaces, tight, loose = reference.encode(["a", "a b", "a  b", "a,b", "a , b"])
    keeps_words_apart = len(reference.decode([one_space])[0].replace("▁", " ").split()) == 2
    added = model.vocabulary.added_token_pattern.pattern
    return Tolerance(
        reference=reference,
        added_tokens=re.compile(f"({added}|{added.replace('▁', ' ')})"),
        adds_prefix_space="".join(reference.pieces(letter))[:1] in ("▁", "Ġ", " "),
        collapses_whitespace=keeps_words_apart and one_space == two_spaces,
        forgets_spacing=keeps_words_apart and tight == loose,
        unknown_ids=_unknown_ids(model),
    )


def _unknown_ids(model: Model) -> frozenset[int]:
    ids = set(model.vocabulary.unknown_ids)
    for declaration in model.release.declarations:
        if declaration.role == "unk" and declaration.id is not None:
            ids.add(declaration.id)
    # A tokenizer class of transformers may have an UNK that no file names.
    ids.update(as_ids(model.reference.description.get("roles", {}).get("unk")))
    return frozenset(ids)
