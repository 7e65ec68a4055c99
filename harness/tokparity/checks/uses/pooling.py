"""An embedding is pooled from a token that is there, and alike in every format."""

from collections.abc import Iterator

from tokparity.codes import FAIL, WARN, Code, Finding
from tokparity.errors import InapplicableError
from tokparity.facts.bos_eos import meant_ids
from tokparity.facts.model import Model
from tokparity.release.formats.base import Format
from tokparity.release.uses import POOLED_SIDES, Pooling

TOKEN_ABSENT = Code("pooled-token-absent", WARN, "model", "The token that is pooled is never added to text.").says(
    summary="the embedding is taken from the text's {end} word, and not from a marker",
    cause="{place} is {stored|json}, which pools the {end} token, and {source} puts nothing {side} plain text",
    fix="if the model was trained with a marker there, have {target} add it; "
    "if it was not, or callers write it, accept this under `known:`",
    values="end",
)
DIFFERS = Code("pooling-differs", FAIL, "conversion", "A conversion pools otherwise than its source.").says(
    summary="the {format} pools otherwise than its source, so its embeddings are other ones",
    cause="{place} is {stored|json} ({actual}), and {source} asks for {meant}",
    values="stored meant",
)
NO_EQUAL = DIFFERS.says(fix="have the engine return every token's state, and pool them as {source} says")
MAYBE_RERANKER = DIFFERS.says(fix="unless this is a reranker, convert the model again")


def poolings(model: Model) -> list[tuple[Format, Pooling]]:
    """The publisher's own first."""
    formats = sorted(model.release.formats, key=lambda files: files.converted)
    if not (found := [(files, pooling) for files in formats if (pooling := files.pooling())]):
        raise InapplicableError("no file says how embeddings are pooled")
    return found


def pooled_tokens(pooling: Pooling) -> list[str]:
    return [mode for mode in pooling.modes if mode in POOLED_SIDES and pooling.takes_plain_text]


def absent_token(model: Model, pooling: Pooling, mode: str) -> Iterator[Finding]:
    role, setting, reference = POOLED_SIDES[mode], pooling.modes[mode], model.wrapping_reference
    if not getattr(meant_ids(model), role):
        words = {"end": "first", "side": "before"} if role == "bos" else {"end": "last", "side": "after"}
        target = reference.format.bos_eos_place(role)
        finding = TOKEN_ABSENT.at(setting.place, stored=setting.stored, source=reference.label, target=target, **words)
        yield finding.but(blame=setting.place.blame)


def other_pooling(meant: Pooling, files: Format, actual: Pooling) -> Iterator[Finding]:
    if actual.modes.keys() != meant.modes.keys():
        setting, source = (next(iter(pooling.modes.values())) for pooling in (actual, meant))
        words = {"format": files.title, "stored": setting.stored, "source": source.place}
        words |= {"actual": list(actual.modes), "meant": list(meant.modes)}
        if "rank" in actual.modes:
            yield MAYBE_RERANKER.at(setting.place, **words)
        elif (value := files.pooling_value(list(meant.modes))) is None:
            yield from [] if "none" in actual.modes else [NO_EQUAL.at(setting.place, **words)]
        else:
            yield DIFFERS.at(setting.place, to=value, **words)
