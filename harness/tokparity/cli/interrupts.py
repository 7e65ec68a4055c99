"""Ctrl-C, and SIGTERM from a cancelled CI job.

Python drops a KeyboardInterrupt that lands in a finalizer, so the signal is also noted, and raised again.
"""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

_received: list[int] = []


@contextmanager
def watched() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_received.clear)
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, _interrupt))
        yield


def raise_if_interrupted() -> None:
    if _received:
        raise KeyboardInterrupt


def _interrupt(number: int, _: object) -> NoReturn:
    _received.append(number)
    raise KeyboardInterrupt
