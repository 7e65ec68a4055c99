"""What every use of the probe needs: words that mean nothing to the release, and an engine that can take it."""

import re
from collections.abc import Collection, Iterable, Iterator

from tokparity.backends.backend import Backend
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.memo import remembered
from tokparity.facts.model import Model

_WHOLE_WORD = re.compile("[Ġ▁][a-z]{3,}")


def require_probes(model: Model, backend: Backend) -> None:
    if model.release.architecture == "encoder-decoder":
        raise InapplicableError("the test model is a decoder, so only eos.declared checks an encoder-decoder model")
    if not backend.kind.runtime.takes_probes:
        raise InapplicableError(f"{backend.kind.title} runs a model of its own, and cannot load the test model")


def probe_rows(backend: Backend, needed: Iterable[int]) -> int:
    rows = max(backend.description["size"], 0 if backend.format.converted else backend.release.vocabulary.size)
    if max(needed) >= rows:
        raise UnavailableError(f"{backend.kind.title} lacks some of the tokens of a reply")
    return rows


def spare_words(model: Model, taken: Collection[int], *, rarest: bool = False) -> Iterator[int]:
    """Whole words come first: they read best in a finding, and can be given as text to an engine that takes no ids."""
    unfit = {
        *taken,
        *model.vocabulary.added_by_id,
        *suppressed(model),
        *(item.id for item in model.release.declarations),
    }
    ranked = (token_id for ids in _words(model) for token_id in (reversed(ids) if rarest else ids))
    return (token_id for token_id in ranked if token_id not in unfit)


def take(words: Iterator[int]) -> int:
    if (token_id := next(words, None)) is None:
        raise UnavailableError("the vocabulary has too few ordinary tokens for a test model")
    return token_id


def suppressed(model: Model) -> set[int]:
    settings = (item for files in model.release.formats for item in files.settings.generation_settings().items())
    return {token_id for name, setting in settings if name.endswith("suppress_tokens") for token_id in setting.ids}


@remembered
def _words(model: Model) -> tuple[list[int], list[int]]:
    whole, others = [], []
    for token_id, text in model.vocabulary.tokens.items():
        if _WHOLE_WORD.fullmatch(text):
            whole.append(token_id)
        elif text.lstrip("Ġ▁").isalpha():
            others.append(token_id)
    return whole, others
