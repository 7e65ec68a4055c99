"""The worker process: `python worker.py MODULE:CLASS` runs one engine's adapter, and answers calls on a pipe.

Each call names a handle, which stands for one loaded model. process.py holds the other end of the pipe.
"""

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
    """Import tokparity by its path, since adding its parent to sys.path would leak our packages to another Python."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("tokparity", here.parent / "__init__.py")
    if spec and spec.loader:
        sys.modules["tokparity"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["tokparity"])


def _serve(target: str) -> None:
    """Import the adapter, say whether that worked, and then answer calls until the pipe closes."""
    from tokparity.backends.ahead import WorkingAhead
    from tokparity.backends.memory import collect_rarely
    from tokparity.backends.protocol import Ending, MissingLibraryError, UnsupportedError, is_our_bug, receive, send
    from tokparity.backends.runtimes import StartError

    # Engines print, so the pipe moves off the standard streams.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def reply(ending: Ending, result: object = None) -> None:
        send(replies, (int(ending), result))

    gc.disable()  # what an import creates stays in use, so collecting would only cost time
    module, _, name = target.partition(":")
    try:
        engine_class = getattr(importlib.import_module(module), name)
        if hasattr(engine_class, "prepare"):
            engine_class.prepare()
    except Exception as error:
        reply(Ending.ENGINE_RAISED, (type(error).__name__, str(error)))
        return
    gc.freeze()
    gc.enable()
    collect_rarely()
    reply(Ending.ANSWERED)

    loaded: dict[int, Any] = {}

    def perform(handle: int, method: str, arguments: tuple[Any, ...]) -> object:
        if method == "load":
            if handle not in loaded:
                source, runtime_class, runtime_fields = arguments
                runtime = pkgutil.resolve_name(runtime_class)(**runtime_fields)
                loaded[handle] = runtime.load(engine_class, source)
        elif method == "expect":
            if not isinstance(loaded[handle], WorkingAhead):
                loaded[handle] = WorkingAhead(loaded[handle])
            loaded[handle].expect(*arguments)
        elif method == "close":
            loaded.pop(handle).close()
        else:
            return getattr(loaded[handle], method)(*arguments)
        return None

    while True:
        for engine in loaded.values():
            if isinstance(engine, WorkingAhead):
                engine.work_until_asked(requests)
        try:
            handle, method, arguments = receive(requests)
        except EOFError:
            return
        if method == "ahead":  # no one waits for an answer, and the call that needs this work will meet any error
            with suppress(BaseException):
                perform(handle, *arguments)
            continue
        try:
            reply(Ending.ANSWERED, perform(handle, method, arguments))
        except UnsupportedError as error:
            reply(Ending.UNSUPPORTED, str(error))
        except MissingLibraryError as error:
            reply(Ending.LIBRARY_MISSING, str(error))
        except StartError as error:
            reply(Ending.ENGINE_RAISED, (None, str(error)))
        except BaseException as error:  # a panic in Rust is not an Exception
            ending = Ending.ADAPTER_BROKE if is_our_bug(error) else Ending.ENGINE_RAISED
            reply(ending, (type(error).__name__, str(error)))


if __name__ == "__main__":
    _import_own_package()
    with suppress(BrokenPipeError):  # tokparity was killed during a call
        _serve(sys.argv[1])
    os.killpg(0, signal.SIGKILL)  # this ends the whole group, with any server that was started
