"""Added tokens in the company of letters, whitespace and each other."""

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


def plain_frames(marker: str) -> list[str]:
    return [marker, f"a{marker}b", f"a {marker} b", f"a\n{marker}\nb"]


def representatives(markers: Iterable[AddedToken]) -> list[AddedToken]:
    """One of each numbered family, such as <extra_id_N>, and of each set of flags."""
    families: dict[object, AddedToken] = {}
    for marker in markers:
        families.setdefault(_family(marker), marker)
    return sorted(families.values(), key=lambda marker: not marker.flags)[:_MOST_REPRESENTATIVES]


def singly_and_packed(markers: Iterable[AddedToken]) -> tuple[list[AddedToken], dict[str, list[AddedToken]]]:
    """The later ones of a large family share texts, in which each stands between letters and between spaces."""
    seen, singly, rest = Counter[object](), list[AddedToken](), list[AddedToken]()
    for marker in filter(lambda marker: marker.text, markers):
        seen[family := _family(marker)] += 1
        (singly if seen[family] <= _MOST_SINGLY else rest).append(marker)
    packs = (rest[start : start + _PACK] for start in range(0, len(rest), _PACK))
    return singly, {
        SEPARATOR.join(text for one in pack for text in plain_frames(one.text)[1:3]): pack for pack in packs
    }


def _family(marker: AddedToken) -> object:
    return re.sub(r"\d+", "", marker.text), marker.special, marker.flags


def added_token_inputs(markers: list[AddedToken], *, every: bool) -> list[str]:
    """Each kind of whitespace on both sides of a marker, and for representatives each pair of kinds too."""
    chosen = representatives(markers)
    spaces = ("", *WHITESPACE[:3], "  ", "\n\n")
    texts = [text for marker in markers for text in plain_frames(marker.text)]
    texts += [f"a{space}{marker.text}{space}b" for marker in (markers if every else chosen) for space in WHITESPACE]
    for marker in chosen:
        texts += [f"{left}{marker.text}{right}" for left, right in itertools.product(spaces, repeat=2)]
        texts += [f"{marker.text}{space}{chosen[0].text}1" for space in spaces]
        texts += [marker.text[:-1], f"{marker.text}{marker.text[1:]}"]
    return texts
