"""Errors whose message is the whole story: they are shown as one line, with no traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class TokparityError(Exception):
    """Bad usage or configuration, or files that could not be had."""


class UnavailableError(TokparityError):
    """The work has a meaning, but this machine lacks something that it needs."""


class InapplicableError(TokparityError):
    """The work has no meaning for this model or backend."""


class BrokenFileError(TokparityError):
    """A file of a release cannot be read. That is the release's fault, so it becomes a finding."""

    def __init__(self, file: str, problem: str, fix: str = "download or export the file again") -> None:
        super().__init__(f"{file}: {problem}")
        self.file = file
        self.fix = fix


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest choice, or else all of them."""
    options = list(choices)
    if close := difflib.get_close_matches(word, options, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(options)}."
