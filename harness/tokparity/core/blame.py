"""Whose faults a run fails on."""

from collections.abc import Iterable

from tokparity.core.errors import TokparityError, suggest

PARTIES = ("model", "conversion", "engine")


def parties_in(given: Iterable[str]) -> tuple[str, ...]:
    """Read the values of --fail-on, each of which may be a list with commas. No value at all means every party."""
    words = [word.strip() for value in given for word in value.split(",")]
    for word in words:
        if word not in PARTIES:
            raise TokparityError(
                f'--fail-on takes model, conversion and engine, not "{word}". {suggest(word, PARTIES)}'
            )
    return tuple(dict.fromkeys(words)) or PARTIES
