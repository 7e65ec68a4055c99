"""Texts in which added tokens stand next to letters, whitespace and each other."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable

from tokparity.inputs.corpus import WHITESPACE
from tokparity.inputs.packing import SEPARATOR
from tokparity.release.terms import AddedToken

_MOST_REPRESENTATIVES = 32
# An engine tries every added token on each text, so the time for a family goes with the square of its size.
_MOST_SINGLY = 256
_PACK = 50


def plain_frames(token: str) -> list[str]:
    """Return an added token alone, and between letters, spaces and newlines."""
    return [token, f"a{token}b", f"a {token} b", f"a\n{token}\nb"]


def representatives(tokens: Iterable[AddedToken]) -> list[AddedToken]:
    """Pick one token of each family, such as <extra_id_N>. Those with flags such as lstrip come first."""
    families: dict[object, AddedToken] = {}
    for token in tokens:
        families.setdefault(_family(token), token)
    return sorted(families.values(), key=lambda token: not token.flags)[:_MOST_REPRESENTATIVES]


def singly_and_packed(tokens: Iterable[AddedToken]) -> tuple[list[AddedToken], dict[str, list[AddedToken]]]:
    """Return the tokens to try one at a time, and shared texts for the later tokens of each large family.

    Each shared text maps to its tokens, which stand in it between letters and between spaces.
    """
    family_sizes = Counter[object]()
    singly, rest = [], []
    for token in tokens:
        if not token.text:
            continue
        family = _family(token)
        family_sizes[family] += 1
        if family_sizes[family] <= _MOST_SINGLY:
            singly.append(token)
        else:
            rest.append(token)
    packs = {}
    for start in range(0, len(rest), _PACK):
        pack = rest[start : start + _PACK]
        packs[SEPARATOR.join(f"a{token.text}b{SEPARATOR}a {token.text} b" for token in pack)] = pack
    return singly, packs


def _family(token: AddedToken) -> object:
    """Return a key that is equal for tokens that differ only in their digits."""
    return re.sub(r"\d+", "", token.text), token.special, token.flags


def added_token_inputs(tokens: list[AddedToken], *, every: bool) -> list[str]:
    """Put whitespace of each kind around the representatives, or with `every` around all the tokens.

    The representatives are also tried with each pair of kinds, next to another token, cut short and doubled.
    """
    chosen = representatives(tokens)
    spaces = ("", *WHITESPACE[:3], "  ", "\n\n")
    texts = [text for token in tokens for text in plain_frames(token.text)]
    spaced = tokens if every else chosen
    texts += [f"a{space}{token.text}{space}b" for token in spaced for space in WHITESPACE]
    for token in chosen:
        texts += [f"{left}{token.text}{right}" for left, right in itertools.product(spaces, repeat=2)]
        texts += [f"{token.text}{space}{chosen[0].text}1" for space in spaces]
        texts += [token.text[:-1], f"{token.text}{token.text[1:]}"]
    return texts
