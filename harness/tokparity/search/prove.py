"""The experiment behind every cause and fix: edit a scratch copy, load it again, and repeat the test."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tokparity.backends.backend import Backend, EngineError, LoadError
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import BrokenFileError
from tokparity.core.results import Edit, Proof

T = TypeVar("T")
EditedBackend = tuple[Backend, Sequence[Edit]]


def prove(is_cured: Callable[..., bool], *subjects: EditedBackend) -> Proof:
    """Load each backend on a copy with its edits, and ask `is_cured` about those copies."""
    try:
        return Proof.CURED if is_cured(*_copies(subjects)) else Proof.NOT_CURED
    except BrokenFileError:
        return Proof.NOT_CURED
    except EngineError as error:
        return Proof.NOT_CURED if error.how == "raised" else Proof.COULD_NOT_TRY
    except (LoadError, UnavailableError, InapplicableError):
        return Proof.COULD_NOT_TRY


def observe(measure: Callable[..., T], *subjects: EditedBackend) -> T | None:
    """Return what `measure` says of the edited copies, or None if they do not run. None is evidence of nothing."""
    try:
        return measure(*_copies(subjects))
    except (BrokenFileError, EngineError, LoadError, UnavailableError, InapplicableError):
        return None


def _copies(subjects: Sequence[EditedBackend]) -> list[Backend]:
    return [backend.edited(tuple(edits)) if edits else backend for backend, edits in subjects]
