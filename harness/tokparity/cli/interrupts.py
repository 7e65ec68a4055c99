"""Handling Ctrl-C, SIGTERM from a cancelled CI job, and SIGHUP from a terminal that was closed.

Python drops a KeyboardInterrupt that lands in a finalizer, so the signal is also noted, and raised again.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

_received: list[int] = []


@contextmanager
def watched() -> Iterator[None]:
    """Turn these signals into KeyboardInterrupt for the length of the block. A signal that is ignored stays so."""
    with ExitStack() as stack:
        stack.callback(_received.clear)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                old_handler = signal.signal(number, _interrupt)
                stack.callback(signal.signal, number, old_handler)
        yield


def raise_if_interrupted() -> None:
    if _received:
        raise KeyboardInterrupt


def _interrupt(number: int, _: object) -> NoReturn:
    _received.append(number)
    _discard_output_to_closed_terminal()
    raise KeyboardInterrupt


def _discard_output_to_closed_terminal() -> None:
    """A write to a closed terminal would raise, and end the run before its reports are written."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
