"""Errors whose message is the whole story: they are shown as one line, with no traceback."""

from __future__ import annotations

import difflib
import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class TokparityError(Exception):
    """The usage or the configuration is wrong, or files could not be fetched."""

    def __init__(self, message: str, *, paths: Iterable[object] = ()) -> None:
        """`paths` lists the local paths that the message names, which a published site must not show."""
        super().__init__(message)
        self.paths = tuple(map(str, paths))


class UnavailableError(TokparityError):
    """The work has a meaning, but this machine lacks something that it needs."""


class InapplicableError(TokparityError):
    """The work has no meaning for this model or backend."""


@contextmanager
def naming(path: object, problem: str = "") -> Iterator[None]:
    """Turn a failure to read or write into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise TokparityError(f"{path}: {problem}{error.strerror}", paths=[path]) from error


def explain(error: OSError) -> str:
    """Describe an OSError that reached the top without being given a message."""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    if is_full:
        place = error.filename or f"scratch files in {os.environ.get('TMPDIR') or 'the temporary folder'}"
        return f"{place}: {error.strerror or error}. Make room, or set TMPDIR to a writable folder."
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Write the sentence that follows "unknown X". It offers the nearest choice, or else lists them all."""
    options = list(choices)
    if close := difflib.get_close_matches(word, options, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(options)}."
