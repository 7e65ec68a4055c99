"""The child process: `python worker.py MODULE:CLASS PARENT_PID` serves one engine over its standard streams."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        # The kernel's signal also ends an engine that hangs while it holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _import_own_package() -> None:
    """By location: adding its parent to sys.path would leak our site-packages into another interpreter."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("tokparity", here.parent / "__init__.py")
    if spec and spec.loader:
        sys.modules["tokparity"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["tokparity"])


def _serve(target: str) -> None:
    from tokparity.backends.protocol import UnsupportedError, receive, send

    # Engines print, so the pipe moves off standard output.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    module, _, name = target.partition(":")
    try:
        engine_class = getattr(importlib.import_module(module), name)
    except Exception as error:
        send(replies, ("raised", f"{type(error).__name__}: {error}"))
        return
    send(replies, ("ok", None))
    loaded: dict[int, Any] = {}
    while True:
        try:
            handle, method, arguments = receive(requests)
        except EOFError:
            return
        try:
            result = None
            if method == "load":
                loaded[handle] = engine_class(*arguments)
            elif method == "close":
                loaded.pop(handle).close()
            else:
                result = getattr(loaded[handle], method)(*arguments)
            send(replies, ("ok", result))
        except UnsupportedError as error:
            send(replies, ("unsupported", str(error)))
        except BaseException as error:  # a panic in Rust is not an Exception
            send(replies, ("raised", f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    _die_with(int(sys.argv[2]))
    _import_own_package()
    _serve(sys.argv[1])
    os._exit(0)
