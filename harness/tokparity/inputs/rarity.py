"""How ordinary a text is. A difference is graded by the most ordinary text that it hits."""

import unicodedata
from enum import IntEnum

import regex

from tokparity.core.results import Status
from tokparity.inputs import corpus


class Rarity(IntEnum):
    """How rare a text is. A difference fails on ordinary text, warns on unusual, and is a note on unassigned."""

    ORDINARY = 0
    UNUSUAL = 1
    UNASSIGNED = 2

    @property
    def status(self) -> Status:
        return (Status.FAIL, Status.WARN, Status.NOTE)[self]


LONG_RUN = 100

# The scripts that Unicode's UAX #31 lists as in modern use, widely or within a community.
_LIVING_SCRIPTS = """
    Latin Greek Cyrillic Armenian Georgian Hebrew Arabic Thaana Ethiopic Devanagari Bengali Gurmukhi Gujarati Oriya
    Tamil Telugu Kannada Malayalam Sinhala Thai Lao Khmer Myanmar Tibetan Han Hiragana Katakana Bopomofo Hangul
    Adlam Balinese Bamum Batak Canadian_Aboriginal Chakma Cham Cherokee Javanese Kayah_Li Lepcha Limbu Lisu Mandaic
    Meetei_Mayek Miao Mongolian New_Tai_Lue Newa Nko Ol_Chiki Osage Saurashtra Sundanese Syloti_Nagri Syriac Tai_Le
    Tai_Tham Tai_Viet Tifinagh Vai Yi
"""
_IN_PROSE = regex.escape("".join(sorted(set("".join([*corpus.PROSE.values(), *corpus.EMOJI, *corpus.CODE])))))
_LIVING = "".join(rf"\p{{Script={script}}}" for script in _LIVING_SCRIPTS.split())
_COMMON = (
    r"\t\n\r\x20-\x7e\xa1-\xac\xae-\xff\u0300-\u030c\u064b-\u0652\u2010-\u2027\u2030-\u203a\u20a0-\u20bf"
    r"\u2190-\u22ff\u2500-\u25ff\u3001-\u301f\u30fb\u30fc\p{Emoji}"
)
# Compatibility forms, SentencePiece's space, conjoining jamo, radicals and the ideographs outside the basic plane.
_RARE = r"\p{NFKC_QC=N}\p{Cf}\u2581\u1100-\u11ff\ua960-\ua97f\ud7b0-\ud7ff\u2e80-\u2fdf\U00020000-\U0003ffff"
_FULL_WIDTH_PUNCTUATION = r"\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
_ORDINARY_CHARACTERS = regex.compile(
    rf"[[[{_LIVING}{_COMMON}]--[{_RARE}]]{_IN_PROSE}{_FULL_WIDTH_PUNCTUATION}\u2009\u0eb3]*", regex.VERSION1
)
_UNASSIGNED = regex.compile(r"\p{Cn}")
_MARK_WITHOUT_BASE = regex.compile(r"(?<![\p{L}\p{M}\p{Emoji}\u200c\u200d])\p{M}")
_LONG = regex.compile(rf"(..)\1{{{LONG_RUN // 2 - 1},}}|[A-Za-z0-9]{{{LONG_RUN + 1}}}", regex.DOTALL)


def rarity(text: str) -> Rarity:
    if not (text.isascii() and text.isprintable()):
        if not _ORDINARY_CHARACTERS.fullmatch(text):
            return Rarity.UNASSIGNED if _UNASSIGNED.search(text) else Rarity.UNUSUAL
        if not unicodedata.is_normalized("NFC", text) or _MARK_WITHOUT_BASE.search(text):
            return Rarity.UNUSUAL
    return Rarity.UNUSUAL if len(text) >= LONG_RUN and _LONG.search(text) else Rarity.ORDINARY
