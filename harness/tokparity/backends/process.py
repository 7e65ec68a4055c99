"""Starts, calls and stops a worker process. A crash or a hang becomes an exception, and the next call restarts it."""

from __future__ import annotations

import contextlib
import itertools
import os
import selectors
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Any, Literal

from tokparity.backends.memory import share_of_cores
from tokparity.backends.protocol import Ending, receive, send
from tokparity.backends.runtimes import Runtime, last_line
from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.core.text import one_line

TIMEOUT_VARIABLE = "TOKPARITY_TIMEOUT"
_DEFAULT_TIMEOUT = 60.0
_START_TIMEOUT = 300.0
_ENVIRONMENT = {
    "GGML_NO_BACKTRACE": "1",  # otherwise an abort starts gdb
    "HF_HUB_OFFLINE": "1",  # every file is local by now
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "OMP_NUM_THREADS": "1",  # a probe is too small to gain from threads
}
# These come from outside, as when another program takes the memory. They say nothing of the model, so we try again.
_OUTSIDE_SIGNALS = ("SIGKILL", "SIGTERM")
# The guard kills the worker's process group when its own input closes, which happens however tokparity ends.
# A thread in the worker could not do that while an engine holds the GIL.
_GUARD = ("/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"')
_handles = itertools.count()

_Call = tuple[int, str, tuple[object, ...]]  # a handle, a method and its arguments


class EngineError(Exception):
    """An engine raised, crashed or hung."""

    def __init__(self, how: Literal["raised", "crashed", "hung"], message: str, error_type: str | None = None) -> None:
        """`error_type` is the name of the exception's class in the worker, or of the signal that ended the worker."""
        self.how = how
        self.message = message
        self.error_type = error_type
        self.detail = one_line(f"{error_type}: {message}") if error_type and how == "raised" else one_line(message)
        super().__init__(f"{how}: {self.detail}")
        # The backend that made the call fills these in.
        self.engine = "the engine"
        self.input: Any = None  # the single input that causes the error, if that is known
        self.backend: Any = None


class BrokenAdapterError(TokparityError):
    """tokparity's own code failed in a worker, which says nothing about the model."""


def call_timeout() -> float:
    """Return the number of seconds that an engine has to answer one call."""
    text = os.environ.get(TIMEOUT_VARIABLE)
    with contextlib.suppress(ValueError):
        seconds = float(text or _DEFAULT_TIMEOUT)
        if 0 < seconds < 86_400:
            return seconds
    raise TokparityError(f"{TIMEOUT_VARIABLE} is {text!r}. Give a number of seconds, less than a day.")


def _speed_settings() -> dict[str, str]:
    """Return environment variables that affect only speed, so the user's own values may override them."""
    settings = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # large pages halve the page faults
    # Idle threads of `tokenizers` spin, so each parallel job keeps to its share of the cores.
    cores = share_of_cores()
    if cores > 1:
        settings["RAYON_NUM_THREADS"] = str(cores)
    else:
        settings["TOKENIZERS_PARALLELISM"] = "false"
    return settings


class Worker:
    """A process that runs worker.py for one engine. It can hold several models, each under a handle."""

    def __init__(self, target: str, python: str = sys.executable) -> None:
        self.target = target  # the adapter, as module:class
        self.python = python
        self.incidents = 0  # crashes, hangs, failed imports and adapter bugs
        self._process: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._has_imported = False
        self._import_error: str | None = None
        self._works_ahead = False  # it may be at work between calls
        self._load_arguments: dict[int, tuple[object, ...]] = {}  # by handle
        self._loaded: set[int] = set()
        self._loading_ahead: set[int] = set()

    def start(self) -> subprocess.Popen[bytes]:
        """Start the process unless it is running. This does not wait, so several engines can import at once."""
        if self._process and self._process.poll() is not None:
            self.stop()
        if self._process is None:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (stop() closes it)
            self._process = subprocess.Popen(
                [self.python, str(Path(__file__).with_name("worker.py")), self.target],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=_speed_settings() | os.environ | _ENVIRONMENT,
                start_new_session=True,  # Ctrl-C must reach us alone, or it would look like a crash
            )
            self._guard = subprocess.Popen(
                [*_GUARD, str(self._process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return self._process

    def open(self, source: object, runtime: Runtime | None = None) -> int:
        """Return a handle for a model. The worker loads it on the first call, and again after a restart."""
        handle = next(_handles)
        runtime = runtime or Runtime()
        runtime_class = f"{type(runtime).__module__}:{type(runtime).__name__}"
        self._load_arguments[handle] = source, runtime_class, vars(runtime)
        return handle

    def load_ahead(self, handle: int) -> None:
        """Have the worker begin to load a model, and return at once."""
        self.call_ahead(handle, "load", *self._load_arguments[handle])
        self._loading_ahead.add(handle)

    def call_ahead(self, handle: int, method: str, *arguments: object) -> None:
        """Have the worker do something that a later call needs, and return at once. It reports no result or error."""
        process = self.start()
        assert process.stdin
        self._works_ahead = True
        with contextlib.suppress(OSError):  # the next call finds that the worker has died
            send(process.stdin, (handle, "ahead", (method, arguments)))

    def close(self, handle: int) -> None:
        """Unload a model, and give up its handle."""
        self._load_arguments.pop(handle, None)
        self.unload(handle)

    def unload(self, handle: int) -> None:
        """Free a model's memory. Its handle stays valid."""
        if handle in self._loading_ahead:  # nothing has needed the model, so its loading is not worth waiting for
            self.stop()
        if handle in self._loaded:
            self._loaded.remove(handle)
            with contextlib.suppress(EngineError, BrokenAdapterError):
                self._exchange((handle, "close", ()), call_timeout())

    def call(self, handle: int, method: str, *arguments: object, timeout: float | None = None) -> Any:
        """Call a method of a model's adapter. If the worker dies and this call may not be the cause, try once more."""
        works_ahead = self._works_ahead
        try:
            return self._call_once(handle, method, arguments, timeout)
        except EngineError as error:
            may_be_of_other_work = works_ahead and error.how != "raised"
            if error.error_type not in _OUTSIDE_SIGNALS and not may_be_of_other_work:
                raise
        return self._call_once(handle, method, arguments, timeout)

    def _call_once(self, handle: int, method: str, arguments: tuple[object, ...], timeout: float | None) -> Any:
        self._await_import()
        if handle not in self._loaded:
            self._loading_ahead.discard(handle)
            self._exchange((handle, "load", self._load_arguments[handle]), timeout or call_timeout())
            self._loaded.add(handle)
        self._works_ahead |= method == "expect"
        return self._exchange((handle, method, arguments), timeout or call_timeout())

    def stop(self) -> None:
        process, self._process = self._process, None
        guard, self._guard = self._guard, None
        self._works_ahead = False
        self._has_imported = False
        self._loaded.clear()
        self._loading_ahead.clear()
        if not process:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # the whole group, as an engine may start a compiler or a server
        if guard:
            with guard:
                guard.kill()
        process.wait()
        for stream in (process.stdin, process.stdout, self._log):
            with contextlib.suppress(OSError):
                if stream:
                    stream.close()

    def _await_import(self, *, may_retry: bool = True) -> None:
        """Wait until the worker has imported its engine. An import that has raised is not tried again."""
        if not self._import_error:
            self.start()
            try:
                if not self._has_imported:
                    self._exchange(None, _START_TIMEOUT)
                    self._has_imported = True
                return None
            except EngineError as error:
                self.stop()
                if error.error_type in _OUTSIDE_SIGNALS and may_retry:
                    return self._await_import(may_retry=False)
                if error.how != "raised":
                    problem = f"the worker for {self.target} {error.how} as it started: {error.detail}"
                    raise TokparityError(problem) from error
                self._import_error = error.detail
        self.incidents += 1
        raise UnavailableError(f"the engine cannot be imported: {self._import_error}")

    def _exchange(self, call: _Call | None, timeout: float) -> Any:
        """Send a call, if one is given. Return the worker's next result, or raise its error."""
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            if call is not None:
                send(process.stdin, call)
            with selectors.DefaultSelector() as selector:  # select.poll is missing from some Pythons for macOS
                selector.register(process.stdout, selectors.EVENT_READ)
                if not selector.select(timeout):
                    raise TimeoutError
            ending, result = receive(process.stdout)
        except (EOFError, OSError) as cause:
            self.incidents += 1
            if isinstance(cause, TimeoutError):
                error = EngineError("hung", f"no answer in {timeout:g} s")
            else:
                error = self._crash_error(process)
            self.stop()
            raise error from None
        except BaseException:
            self.stop()  # an interrupted exchange leaves the pipe out of step
            raise
        if ending == Ending.UNSUPPORTED:
            raise InapplicableError(result)
        if ending == Ending.LIBRARY_MISSING:
            raise UnavailableError(one_line(result))
        if ending == Ending.ADAPTER_BROKE:
            self.incidents += 1
            raise BrokenAdapterError(one_line(": ".join(result)))
        if ending == Ending.ENGINE_RAISED:
            error_type, message = result
            raise EngineError("raised", message, error_type)
        return result

    def _crash_error(self, process: subprocess.Popen[bytes]) -> EngineError:
        """Describe a dead worker by its signal or exit code, and by its last line of output if that may say why."""
        code = process.wait()
        cause = signal.Signals(-code).name if -code in set(signal.Signals) else f"exit code {code}"
        had_no_warning = code in (-signal.SIGSEGV, -signal.SIGKILL, -signal.SIGTERM)
        line = last_line(self._log) if self._log and not had_no_warning else ""
        if not line:
            return EngineError("crashed", cause, cause)
        without_build_path = line.rpartition("/src/")[2]
        return EngineError("crashed", f"{cause} ({one_line(without_build_path)})", cause)
