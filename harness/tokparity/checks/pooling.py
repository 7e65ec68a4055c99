"""Pooling."""

from collections.abc import Iterator

from tokparity.checks.files.folder import require_pooling_config
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.facts.model import Model
from tokparity.facts.roles import expected_bos_eos
from tokparity.release.formats import Format
from tokparity.release.terms import POOLED_SIDES, Pooling

TOKEN_ABSENT = Code("pooled-token-absent", WARN, "model", "The token that is pooled is never added to text.").says(
    summary="embeddings are pooled from the text's {end} word: the tokenizer adds no special token there",
    cause="{place} is {stored|json}, which pools the {end} token, and {source} puts nothing {side} plain text",
    fix="if the model was trained with a special token there, have {target} add it; if it was not, "
    "or callers write it, accept this under `known:`",
    values="end",
    hurts="Users get worse search results with no error, if the model was trained to pool a special token.",
    advice="If it was, have the tokenizer add that token. "
    "If it was not, or callers write the token themselves, accept the finding under `known:`.",
)
DIFFERS = Code("pooling-differs", FAIL, "conversion", "A GGUF pools embeddings differently from its source.").says(
    summary="the {format} gives other embeddings than the original model: it pools differently",
    cause="{place} is {stored|json} ({actual}), and {source} asks for {meant}",
    values="stored meant",
    hurts="The GGUF's users get worse search results, and vectors that do not match those of the original model.",
    advice="Set the GGUF's pooling_type to the mode in 1_Pooling/config.json, unless the model is a reranker. "
    "If there is no such type, pool the tokens' states in your own code.",
)
NO_EQUAL = DIFFERS.says(fix="have the engine return every token's state, and pool them as {source} says")
MAYBE_RERANKER = DIFFERS.says(fix="unless this is a reranker, convert the model again")


def poolings(model: Model) -> list[tuple[Format, Pooling]]:
    """The publisher's own first."""
    require_pooling_config(model.release)
    formats = sorted(model.release.formats, key=lambda files: files.converted)
    if not (found := [(files, pooling) for files in formats if (pooling := files.pooling())]):
        raise InapplicableError("no file says how embeddings are pooled")
    return found


def pooled_tokens(pooling: Pooling) -> list[str]:
    return [mode for mode in pooling.modes if mode in POOLED_SIDES and pooling.takes_plain_text]


def absent_token(model: Model, pooling: Pooling, mode: str) -> Iterator[Fault]:
    role, setting, reference = POOLED_SIDES[mode], pooling.modes[mode], model.wrapping_reference
    if not getattr(expected_bos_eos(model), role):
        words = {"end": "first", "side": "before"} if role == "bos" else {"end": "last", "side": "after"}
        target = reference.format.settings.bos_eos_place(role)
        finding = TOKEN_ABSENT.at(setting.place, stored=setting.stored, source=reference.label, target=target, **words)
        yield finding.but(blame=setting.place.blame)


def other_pooling(meant: Pooling, files: Format, actual: Pooling) -> Iterator[Fault]:
    if actual.modes.keys() != meant.modes.keys():
        setting, source = (next(iter(pooling.modes.values())) for pooling in (actual, meant))
        words = {"format": files.title, "stored": setting.stored, "source": source.place}
        words |= {"actual": list(actual.modes), "meant": list(meant.modes)}
        if "rank" in actual.modes:
            yield MAYBE_RERANKER.at(setting.place, **words)
        elif (value := actual.value_for(list(meant.modes))) is None:
            yield from [] if "none" in actual.modes else [NO_EQUAL.at(setting.place, **words)]
        else:
            yield DIFFERS.at(setting.place, to=value, **words)
