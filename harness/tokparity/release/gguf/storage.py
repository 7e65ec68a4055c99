"""How a GGUF is stored: what the format allows, and llama.cpp refuses."""

import re
from collections.abc import Iterator

from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, Fault, Sample
from tokparity.release import effects
from tokparity.release.gguf.header import ARRAY, BOOL, FLOAT32, INT32, SCORES, TOKEN_TYPES, UINT32, GgufHeader

_ALIGNMENT = "general.alignment"
_TYPE_NAMES = "UINT8 INT8 UINT16 INT16 UINT32 INT32 FLOAT32 BOOL STRING ARRAY UINT64 INT64 FLOAT64"
# By key, the types that llama.cpp takes.
_TYPES: dict[str, list[tuple[int, ...]]] = {
    rf"tokenizer\.ggml\.(?!cls_)\w+_token_id|{_ALIGNMENT}": [(UINT32,)],
    r"tokenizer\.ggml\.(add_(bos|eos|sep)_token|add_space_prefix|remove_extra_whitespaces|clean_spaces)": [(BOOL,)],
    TOKEN_TYPES: [(ARRAY, INT32)],
    SCORES: [(ARRAY, FLOAT32), (ARRAY, INT32)],
}

STORED_WRONGLY = Code(
    "gguf-stored-wrongly",
    FAIL,
    "conversion",
    "A key of the GGUF is stored with a type or a value that llama.cpp refuses.",
).says(
    summary="the GGUF does not load in llama.cpp: {place.field} is stored wrongly",
    cause="{place} is stored as {stored}, and llama.cpp wants {meant}",
    fix="write it again as {meant}",
    values="stored meant",
    hurts=effects.GGUF_REFUSED,
    advice="Convert the model again, or write the key with the type that the finding names. "
    "`tokparity fix` does that for token ids and token types.",
)
PART_MISSING = Code("gguf-part-missing", FAIL, "conversion", values="parts").says(
    summary="the GGUF does not load: it is split into several files, and some are missing",
    cause="{place} needs {parts} beside it",
    fix="download or upload every part",
    hurts="Everyone who loads the GGUF from that folder gets an error.",
    advice="Put every part beside the first, under the name that it was written with.",
)
BIG_ENDIAN = Code("gguf-big-endian", NOTE, "conversion").says(
    summary="the GGUF loads in llama.cpp only on a big-endian machine, so not on x86 or Arm",
    cause="{place} has its most significant bytes first",
    fix="for x86 and Arm, convert it without --bigendian",
    hurts="Users on x86 and Arm get an error when loading the GGUF.",
    advice="Nothing needs to change if it is meant for such a machine. "
    "Otherwise convert the model again without --bigendian.",
)


def refused_types(header: GgufHeader) -> Iterator[Fault]:
    for key, value in header.metadata.items():
        place, stored = header.place(key), header.stored_type(key)
        taken = next((types for pattern, types in _TYPES.items() if re.fullmatch(pattern, key)), [stored])
        if stored not in taken:
            finding = STORED_WRONGLY.at(place, stored=_name(stored), meant=_name(taken[0]))
            # Written again, these get the right type. What a text or a negative id means is for the user to say.
            is_plain = key == TOKEN_TYPES or (taken == [(UINT32,)] and type(value) is int and 0 <= value < 2**32)
            yield finding.but(edits=(place.set_to(value),)) if is_plain else finding
        elif stored == (ARRAY, ARRAY):
            yield STORED_WRONGLY.at(place, stored=_name(stored), meant="a flat array")
        elif key == _ALIGNMENT and value & (value - 1):
            yield STORED_WRONGLY.says(fix="convert the model again").at(place, stored=value, meant="a power of two")


def file_faults(header: GgufHeader) -> Iterator[Fault]:
    """These leave the tokenizer whole."""
    if header.missing_parts:
        yield PART_MISSING.at(header.place(), parts=Sample.of(header.missing_parts))
    if header.order == ">":
        yield BIG_ENDIAN.at(header.place())


def _name(stored: tuple[int, ...]) -> str:
    return " of ".join(_TYPE_NAMES.split()[kind] for kind in stored)
