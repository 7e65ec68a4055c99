"""What in the metadata of a GGUF makes llama.cpp refuse it, or abort on it."""

import re
from collections import Counter
from collections.abc import Iterator

from tokparity.causes import effects
from tokparity.causes.gguf_copy import rebuild_edit
from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.results import Edit
from tokparity.core.text import quote
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import ARRAY, BOOL, FLOAT32, INT32, UINT32, GgufHeader
from tokparity.release.release import Release

StoredType = tuple[int, ...]  # a GGUF value type, followed for an array by the type of its items

_ALIGNMENT = "general.alignment"
_TYPE_NAMES = (
    "UINT8", "INT8", "UINT16", "INT16", "UINT32", "INT32", "FLOAT32", "BOOL", "STRING", "ARRAY", "UINT64", "INT64",
    "FLOAT64",
)  # fmt: skip
# The types that llama.cpp accepts, by a pattern for the key.
_ACCEPTED_TYPES: dict[str, list[StoredType]] = {
    rf"tokenizer\.ggml\.(?!cls_)\w+_token_id|{_ALIGNMENT}": [(UINT32,)],
    r"tokenizer\.ggml\.(add_(bos|eos|sep)_token|add_space_prefix|remove_extra_whitespaces|clean_spaces)": [(BOOL,)],
    gguf.TOKEN_TYPES: [(ARRAY, INT32)],
    gguf.SCORES: [(ARRAY, FLOAT32), (ARRAY, INT32)],
}


class _DamagedKey(Fault):
    hurts = effects.GGUF_REFUSED
    advice = (
        "Convert the model again. Or run `tokparity fix` with this file as --gguf, on the very folder that the "
        "GGUF was made from, which corrects the metadata in a copy."
    )

    can_rebuild: bool  # the source folder tells what the key should hold

    def proposed_fix(self) -> Fix:
        edits = (rebuild_edit(self.place.field),) if self.can_rebuild else ()
        return Fix(f"convert the model again, so that {self.place.field} is whole", edits)


class GgufKeyMissing(_DamagedKey, code="gguf-key-missing", grade=FAIL):
    """The GGUF lacks its tokens, its merges or the kind of its tokenizer."""

    def summary(self) -> str:
        return f"the GGUF does not load: it lacks {self.place.field}"

    def cause(self) -> str:
        return f"{self.place} is absent or empty"


class GgufDuplicateToken(_DamagedKey, code="gguf-duplicate-token", grade=FAIL):
    """The GGUF has the same token at two ids."""

    text: str
    ids: tuple[int, int]

    def summary(self) -> str:
        return f"llama.cpp cannot use the GGUF: it has the token {quote(self.text)} twice"

    def cause(self) -> str:
        return f"{self.place} has {quote(self.text)} twice, at ids {self.ids[0]} and {self.ids[1]}"

    def values(self) -> dict[str, object]:
        return {"text": self.text, "ids": self.ids}


class GgufArrayShort(_DamagedKey, code="gguf-array-short", grade=FAIL):
    """The GGUF has fewer token types or scores than tokens."""

    length: int
    token_count: int

    def summary(self) -> str:
        return f"llama.cpp cannot use the GGUF: {self.place.field} has fewer entries than there are tokens"

    def cause(self) -> str:
        return f"{self.place} has {self.length:,} entries for {self.token_count:,} tokens"

    def values(self) -> dict[str, object]:
        return {"length": self.length, "size": self.token_count}


class GgufStoredWrongly(Fault, code="gguf-stored-wrongly", grade=FAIL):
    """A key of the GGUF is stored with a type or a value that llama.cpp refuses."""

    hurts = effects.GGUF_REFUSED
    advice = (
        "Convert the model again, or write the key with the type that the finding names. "
        "`tokparity fix` does that for token ids and token types."
    )

    def stored(self) -> str | int:
        """Say how the key is stored."""
        raise NotImplementedError

    def wanted(self) -> str:
        """Say how llama.cpp wants it stored."""
        raise NotImplementedError

    def summary(self) -> str:
        return f"the GGUF does not load in llama.cpp: {self.place.field} is stored wrongly"

    def cause(self) -> str:
        return f"{self.place} is stored as {self.stored()}, and llama.cpp wants {self.wanted()}"

    def proposed_fix(self) -> Fix:
        return Fix(f"write it again as {self.wanted()}")

    def values(self) -> dict[str, object]:
        return {"stored": self.stored(), "meant": self.wanted()}


class StoredWithOtherType(GgufStoredWrongly):
    stored_type: StoredType
    wanted_type: StoredType
    rewrite: Edit | None  # sets the same value again, if that gives it the right type

    def stored(self) -> str:
        return _type_name(self.stored_type)

    def wanted(self) -> str:
        return _type_name(self.wanted_type)

    def proposed_fix(self) -> Fix:
        return Fix(super().proposed_fix().text, (self.rewrite,) if self.rewrite else ())


class StoredAsNestedArray(GgufStoredWrongly):
    def stored(self) -> str:
        return _type_name((ARRAY, ARRAY))

    def wanted(self) -> str:
        return "a flat array"


class AlignmentNotAPowerOfTwo(GgufStoredWrongly):
    alignment: int

    def stored(self) -> int:
        return self.alignment

    def wanted(self) -> str:
        return "a power of two"

    def proposed_fix(self) -> Fix:
        return Fix("convert the model again")


def refusal_faults(release: Release) -> Iterator[Fault]:
    """Find what makes engines refuse the release's GGUF, or abort on it."""
    header = release.require_gguf()
    tokens = header.tokens

    def can_rebuild(key: str) -> bool:
        return bool(release.expected_metadata.value(key))

    yield from _storage_faults(header)

    required_keys = [gguf.KIND, gguf.TOKENS]
    if header.kind == "gpt2":
        required_keys.append(gguf.MERGES)
    for key in required_keys:
        if not header.metadata.get(key):
            yield GgufKeyMissing(place=header.place(key), can_rebuild=can_rebuild(key))

    duplicate = None
    if len(set(tokens)) < len(tokens):  # this is several times as fast as counting, which few files need
        duplicate = next((token for token, count in Counter(tokens).items() if token and count > 1), None)
    if duplicate:
        first_id = tokens.index(duplicate)
        ids = first_id, tokens.index(duplicate, first_id + 1)
        yield GgufDuplicateToken(
            place=header.place(gguf.TOKENS), text=duplicate, ids=ids, can_rebuild=can_rebuild(gguf.TOKENS)
        )

    for key in (gguf.TOKEN_TYPES, gguf.SCORES):
        length = len(header.array(key))
        if key in header.metadata and length < len(tokens):
            yield GgufArrayShort(
                place=header.place(key), length=length, token_count=len(tokens), can_rebuild=can_rebuild(key)
            )


def _storage_faults(header: GgufHeader) -> Iterator[Fault]:
    """Find what the GGUF format allows and llama.cpp does not."""
    for key, value in header.metadata.items():
        place = header.place(key)
        stored_type = header.stored_type(key)
        accepted = next((types for pattern, types in _ACCEPTED_TYPES.items() if re.fullmatch(pattern, key)), None)
        if accepted and stored_type not in accepted:
            # What a text or a negative id was intended to mean is for the user to say.
            fits_uint32 = accepted == [(UINT32,)] and type(value) is int and 0 <= value < 2**32
            rewrite = place.set_to(value) if fits_uint32 or key == gguf.TOKEN_TYPES else None
            yield StoredWithOtherType(place=place, stored_type=stored_type, wanted_type=accepted[0], rewrite=rewrite)
        elif stored_type == (ARRAY, ARRAY):
            yield StoredAsNestedArray(place=place)
        elif key == _ALIGNMENT and value.bit_count() != 1:
            yield AlignmentNotAPowerOfTwo(place=place, alignment=value)


def _type_name(stored_type: StoredType) -> str:
    return " of ".join(_TYPE_NAMES[number] for number in stored_type)
