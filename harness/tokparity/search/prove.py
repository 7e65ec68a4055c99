"""The experiment behind every cause and fix: edit a copy, reload it, and test again."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tokparity.backends.backend import Backend, EngineError, LoadError
from tokparity.core.errors import BrokenFileError, InapplicableError, UnavailableError
from tokparity.core.results import Edit

T = TypeVar("T")


def prove(test: Callable[..., T], *subjects: tuple[Backend, Sequence[Edit]]) -> T | None:
    """What `test` says of these backends, each on a scratch copy with its edits. None if they made matters worse."""
    try:
        return test(*(backend.edited(tuple(edits)) if edits else backend for backend, edits in subjects))
    except (LoadError, EngineError, UnavailableError, InapplicableError, BrokenFileError):
        return None
