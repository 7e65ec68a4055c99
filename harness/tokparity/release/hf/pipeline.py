"""The steps of a tokenizer.json pipeline, with Sequences flattened."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokparity.core.results import Place
from tokparity.release.hf.folder import TOKENIZER, Json

_CHILDREN = ("normalizers", "pretokenizers", "processors", "decoders")


@dataclass(frozen=True)
class Step:
    place: Place
    settings: Json

    @property
    def type(self) -> str:
        return str(self.settings.get("type"))


def steps(tokenizer: Json, stage: str) -> list[Step]:
    """`stage` is normalizer, pre_tokenizer, post_processor or decoder."""
    return list(_flatten(tokenizer.get(stage), Place(TOKENIZER, (stage,))))


def has_step(tokenizer: Json, stage: str, *types: str) -> bool:
    return any(step.type in types for step in steps(tokenizer, stage))


def model_type(tokenizer: Json) -> str:
    """Old files do not store it."""
    model = tokenizer.get("model", {})
    if "type" in model:
        return str(model["type"])
    return "BPE" if "merges" in model else "Unigram" if isinstance(model.get("vocab"), list) else "WordPiece"


def merges(tokenizer: Json) -> list[str]:
    """As GGUF stores them: the two parts joined by a space, with spaces inside a part as Ġ."""
    return [
        " ".join([str(part).replace(" ", "Ġ") for part in merge]) if isinstance(merge, list) else str(merge)
        for merge in tokenizer.get("model", {}).get("merges", [])
    ]


def _flatten(settings: object, place: Place) -> Iterator[Step]:
    if not isinstance(settings, dict):
        return
    name = next((name for name in _CHILDREN if isinstance(settings.get(name), list)), None)
    if name is None:
        yield Step(place, settings)
    else:
        for index, child in enumerate(settings[name]):
            yield from _flatten(child, place.child(name, index))
