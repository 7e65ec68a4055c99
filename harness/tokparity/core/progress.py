"""Lets a long step tell the progress display what it is doing. Nothing is shown from a process that has no display."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Listener = Callable[[str, bool], None]  # it is given the words, and whether they are worth a line in a log
_listeners: list[Listener] = []


def announce(step: str) -> None:
    """Say which step begins now."""
    for listener in _listeners:
        listener(step, True)


def count(how_far: str) -> None:
    """Say how far a step has come. This may be called often."""
    for listener in _listeners:
        listener(how_far, False)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def muted() -> Iterator[None]:
    """Hide the steps of work that is not about the user's model."""
    listeners = _listeners.copy()
    _listeners.clear()
    try:
        yield
    finally:
        _listeners.extend(listeners)
