"""The child process: `python worker.py MODULE:CLASS` serves one engine over its standard streams."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import pkgutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any


def _import_own_package() -> None:
    """By location: adding its parent to sys.path would leak our site-packages into another interpreter."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("tokparity", here.parent / "__init__.py")
    if spec and spec.loader:
        sys.modules["tokparity"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["tokparity"])


def _serve(target: str) -> None:
    from tokparity.backends import runtimes
    from tokparity.backends.memory import collect_rarely
    from tokparity.backends.protocol import Ending, MissingLibraryError, UnsupportedError, is_our_bug, receive, send

    # Engines print, so the pipe moves off standard output.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def reply(ending: Ending, result: object = None) -> None:
        send(replies, (int(ending), result))

    gc.disable()
    module, _, name = target.partition(":")
    try:
        engine_class = getattr(importlib.import_module(module), name)
        getattr(engine_class, "prepare", lambda: None)()
    except Exception as error:
        reply(Ending.ENGINE_RAISED, (type(error).__name__, str(error)))
        return
    gc.freeze()
    gc.enable()
    collect_rarely()
    reply(Ending.ANSWERED)
    loaded: dict[int, Any] = {}
    while True:
        try:
            handle, method, arguments = receive(requests)
        except EOFError:
            return
        try:
            result = None
            if method == "load":
                source, runtime, settings = arguments
                loaded[handle] = pkgutil.resolve_name(runtime)(**settings).load(engine_class, source)
            elif method == "close":
                loaded.pop(handle).close()
            else:
                result = getattr(loaded[handle], method)(*arguments)
            reply(Ending.ANSWERED, result)
        except UnsupportedError as error:
            reply(Ending.UNSUPPORTED, str(error))
        except MissingLibraryError as error:
            reply(Ending.LIBRARY_MISSING, str(error))
        except runtimes.StartError as error:
            reply(Ending.ENGINE_RAISED, (None, str(error)))
        except BaseException as error:  # a panic in Rust is not an Exception
            ending = Ending.ADAPTER_BROKE if is_our_bug(error) else Ending.ENGINE_RAISED
            reply(ending, (type(error).__name__, str(error)))


if __name__ == "__main__":
    _import_own_package()
    with suppress(BrokenPipeError):  # tokparity was killed during a call
        _serve(sys.argv[1])
    os.killpg(0, signal.SIGKILL)  # the whole group, with any server that was started
