"""What is needed to build a probe, the tiny test model that writes a given reply: spare tokens, and a fit engine."""

import re
from collections.abc import Collection, Iterable, Iterator

from tokparity.backends.backend import Backend
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.memo import remembered
from tokparity.facts.model import Model

_WHOLE_WORD = re.compile("[Ġ▁][a-z]{3,}")


def require_probes(model: Model, backend: Backend) -> None:
    """Raise InapplicableError unless a probe can stand for this model in this engine."""
    if model.release.architecture == "encoder-decoder":
        raise InapplicableError("the test model is a decoder, so only eos.declared checks an encoder-decoder model")
    if not backend.kind.runtime.takes_probes:
        raise InapplicableError(f"{backend.kind.title} runs a model of its own, and cannot load the test model")


def probe_rows(backend: Backend, needed: Iterable[int]) -> int:
    """Return how many embedding rows the probe has in this engine. Raises if a needed id is beyond them."""
    rows = backend.description["size"]
    if not backend.format.converted:
        rows = max(rows, backend.release.vocabulary.size)
    if max(needed) >= rows:
        raise UnavailableError(f"{backend.kind.title} lacks some of the tokens of a reply")
    return rows


def spare_words(model: Model, taken: Collection[int], *, rarest: bool = False) -> Iterator[int]:
    """Yield ordinary tokens that are not taken, and to which no file of the release gives a meaning.

    Whole words come first: they read best in a finding, and can be given as text to an engine that takes no ids.
    """
    declared = {declaration.id for declaration in model.release.declarations}
    unfit = {*taken, *declared, *model.vocabulary.added_by_id, *suppressed(model)}
    for ids in _words_and_fragments(model):
        for token_id in reversed(ids) if rarest else ids:
            if token_id not in unfit:
                yield token_id


def take(words: Iterator[int]) -> int:
    """Return the next of the spare words. Raises UnavailableError if none is left."""
    token_id = next(words, None)
    if token_id is None:
        raise UnavailableError("the vocabulary has too few ordinary tokens for a test model")
    return token_id


def suppressed(model: Model) -> set[int]:
    """Return the ids that some generation setting keeps the model from writing."""
    ids: set[int] = set()
    for files in model.release.formats:
        for name, setting in files.settings.generation_settings().items():
            if name.endswith("suppress_tokens"):
                ids.update(setting.ids)
    return ids


@remembered
def _words_and_fragments(model: Model) -> tuple[list[int], list[int]]:
    """Return the ids of whole lower-case words, and those of the other tokens that are made of letters."""
    words, fragments = [], []
    for token_id, text in model.vocabulary.tokens.items():
        if _WHOLE_WORD.fullmatch(text):
            words.append(token_id)
        elif text.lstrip("Ġ▁").isalpha():
            fragments.append(token_id)
    return words, fragments
