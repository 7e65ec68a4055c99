"""The steps of a tokenizer.json pipeline, with Sequences flattened."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tokparity.core.results import Place
from tokparity.release.hf.folder import TOKENIZER, Json
from tokparity.release.terms import BYTE_OF_LETTER, in_letters

_SEQUENCE_KEYS = ("normalizers", "pretokenizers", "processors", "decoders")


@dataclass(frozen=True)
class Step:
    """One normalizer, pre-tokenizer, post-processor or decoder."""

    place: Place
    settings: Json

    @property
    def type(self) -> str:
        return str(self.settings.get("type"))


def steps(tokenizer: Json, stage: str) -> list[Step]:
    """List the steps of one stage: normalizer, pre_tokenizer, post_processor or decoder."""
    return list(_flatten(tokenizer.get(stage), Place(TOKENIZER, (stage,))))


def has_step(tokenizer: Json, stage: str, *types: str) -> bool:
    return any(step.type in types for step in steps(tokenizer, stage))


def model_type(tokenizer: Json) -> str:
    """Return the type of the model, which old files do not store."""
    model = tokenizer.get("model", {})
    if "type" in model:
        return str(model["type"])
    if "merges" in model:
        return "BPE"
    return "Unigram" if isinstance(model.get("vocab"), list) else "WordPiece"


def merges(tokenizer: Json) -> list[str]:
    """List the merges as GGUF stores them: the two parts joined by a space, with Ġ for a space inside a part."""
    joined = []
    for merge in tokenizer.get("model", {}).get("merges", []):
        if isinstance(merge, list) and len(merge) == 2 and (text := f"{merge[0]} {merge[1]}").count(" ") == 1:
            joined.append(text)  # nearly all are such, and this is three times as fast
        elif isinstance(merge, list):
            joined.append(" ".join([str(part).replace(" ", "Ġ") for part in merge]))
        else:
            joined.append(str(merge))
    return joined


def added_token_guards(added_tokens: Iterable[str]) -> list[Json]:
    """Make the decoder steps that keep ByteLevel from taking an added token, such as "ÿ", for bytes.

    They go before the ByteLevel step.
    """
    guards = []
    for text in added_tokens:
        if not text.isascii() and all(letter in BYTE_OF_LETTER for letter in text):
            pattern = {"Regex": rf"\A{re.escape(text)}\z"}
            guards.append({"type": "Replace", "pattern": pattern, "content": in_letters(text.encode())})
    return guards


def _flatten(settings: object, place: Place) -> Iterator[Step]:
    if not isinstance(settings, dict):
        return
    key = next((key for key in _SEQUENCE_KEYS if isinstance(settings.get(key), list)), None)
    if key is None:
        yield Step(place, settings)
        return
    for index, child in enumerate(settings[key]):
        yield from _flatten(child, place.child(key, index))
