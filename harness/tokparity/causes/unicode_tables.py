"""Engines with Unicode tables of different ages. That is harmless, so it takes more proof than other causes."""

import functools
import json
import unicodedata
from collections.abc import Iterator

import regex
import unicode_age as ages

from tokparity.causes import effects
from tokparity.codes import Code
from tokparity.core.faults import NOTE
from tokparity.search.comparison import Comparison, Difference, Explanation

Age = tuple[int, ...]

# The oldest tables in use are those of BertNormalizer in tokenizers, which has Unicode 8.
_OLDEST_TABLES, _UNASSIGNED = (8, 0), (99, 0)
# For each class that a split tells apart, a character that every table has.
_TWINS = {r"\p{L}": "x", r"\p{N}": "7", r"\p{P}": "!", r"\p{Mn}": "\u0353", r"\p{Z}": " ", "(?s).": "☃"}
_FRAMES = ("a{}'s", "1 {} 2", "a{}b", "a{}...")
_NEAR, _MOST_PEERS = 0x100, 64

TABLE_AGE = Code(
    "unicode-table-age",
    NOTE,
    "engine",
    "Engines disagree on characters that Unicode added or reclassified lately.",
    values="engine source",
).says(
    summary="characters that Unicode added or reclassified lately get other ids in {engine} than in {source}",
    cause="{engine} and {source} are run with Unicode tables of different ages",
    fix="none is needed; an update of the older engine ends it",
    hurts=effects.NOBODY,
    advice="Nothing needs to change. An update of the engine with the older Unicode tables ends it.",
)


def other_age(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """The difference must go with an old character of the same class, and show with other new ones."""
    finding = comparison.finding(TABLE_AGE)
    written = json.dumps(comparison.reference.description.get("pipeline"), ensure_ascii=False)
    chars = [char for char in dict.fromkeys(difference.text) if char not in written]  # else the release singles it out
    recent = [char for char in chars if _age(char) >= _OLDEST_TABLES]
    if lacking := {(_age(char), _twin(char)) for char in recent if _peers_differ(comparison, difference.text, char)}:
        yield Explanation(finding, rewrite=functools.partial(_with_twins, lacking))
    if moved := {ord(char): _twin(char) for char in chars if _changed_category(char)}:
        yield Explanation(finding, rewrite=lambda text: text.translate(moved))


def _peers_differ(comparison: Comparison, text: str, char: str) -> bool:
    """A table that lacks a character lacks the others of its age, and the later ones, in every block."""
    if _age(char) == _UNASSIGNED:
        return True
    peers = [peer for peer in _class_since(_age(char), _twin(char)) if abs(ord(peer) - ord(char)) > _NEAR]
    peers = peers[:: max(1, len(peers) // _MOST_PEERS)]
    for frame in (text.replace(char, "{}"), *_FRAMES):
        differing = comparison.differences([frame.replace("{}", one) for one in (_twin(char), *peers)])
        if differing and frame.replace("{}", _twin(char)) not in differing:
            return True
    return False


def _with_twins(lacking: set[tuple[Age, str]], text: str) -> str:
    for age, twin in lacking:
        text = _since(age).sub(lambda match: twin if _twin(match[0]) == twin else match[0], text)  # noqa: B023
    return text


def _changed_category(char: str) -> bool:
    """Such as U+1885, a letter until Unicode 9 and a mark since."""
    then, now = unicodedata.ucd_3_2_0.category(char), unicodedata.category(char)
    return then != "Cn" and then[0] != now[0] and ord(char) > 0xFF


def _age(char: str) -> Age:
    try:
        return tuple(ages.version(ord(char)))
    except ValueError:
        return _UNASSIGNED


@functools.cache
def _since(age: Age) -> regex.Pattern[str]:
    """Matches the code points that were assigned in this version or later, or never."""
    old = [span for span in ages.unicode_age_db.iter_spans() if span[2:] < age]
    return regex.compile("[^" + "".join(f"\\U{start:08x}-\\U{stop:08x}" for start, stop, *_ in old) + "]")


@functools.cache
def _class_since(age: Age, twin: str) -> list[str]:
    """The first and the last of each range, so that the large blocks of ideographs do not crowd out the rest."""
    ends = {chr(end) for span in ages.unicode_age_db.iter_spans() if span[2:] >= age for end in span[:2]}
    return sorted(char for char in ends if _twin(char) == twin)


@functools.cache
def _twin(char: str) -> str:
    return next(twin for pattern, twin in _TWINS.items() if regex.match(pattern, char))
