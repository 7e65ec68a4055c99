"""Starting, calling and ending a worker. A crash or a hang becomes an exception, and the next call restarts it."""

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

from tokparity.backends.protocol import Ending, receive, send
from tokparity.backends.runtimes import Runtime, last_line
from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.core.text import one_line

TIMEOUT_VARIABLE = "TOKPARITY_TIMEOUT"
_DEFAULT_TIMEOUT = 60.0
_START_TIMEOUT = 300.0
_ENVIRONMENT = {
    "GGML_NO_BACKTRACE": "1",  # or an abort starts gdb
    "HF_HUB_OFFLINE": "1",  # every file is local by now
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "OMP_NUM_THREADS": "1",  # a probe is too small to gain from threads
}
# As when another program takes the memory. They say nothing of the model, so the call is made once more.
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM")
# Its input ends when we do, however we do. A thread in the worker could not act while an engine holds the GIL.
_GUARD = ("/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"')
_handles = itertools.count()


class EngineError(Exception):
    """An engine raised, crashed or hung. `input` is the one input that does it, once that is known."""

    def __init__(self, how: Literal["raised", "crashed", "hung"], message: str, error_type: str | None = None) -> None:
        """`error_type` is the name of the exception's class in the worker, or of the signal that ended the worker."""
        self.how = how
        self.message = message
        self.error_type = error_type
        self.detail = one_line(f"{error_type}: {message}") if error_type and how == "raised" else one_line(message)
        super().__init__(f"{how}: {self.detail}")
        self.engine = "the engine"
        self.input: Any = None
        self.backend: Any = None


class BrokenAdapterError(TokparityError):
    """tokparity's own code failed in a worker, which says nothing about the model."""


def call_timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE)
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(text or _DEFAULT_TIMEOUT)) < 86_400:
            return seconds
    raise TokparityError(f"{TIMEOUT_VARIABLE} is {text!r}. Give a number of seconds, less than a day.")


def own_cores() -> int:
    """This job's share of the machine."""
    return max(1, (os.cpu_count() or 1) // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))


def _tuning() -> dict[str, str]:
    """For speed alone, so the user's own settings win."""
    # Idle threads of `tokenizers` spin on cores that another job could use.
    threads = {"RAYON_NUM_THREADS": str(own_cores())} if own_cores() > 1 else {"TOKENIZERS_PARALLELISM": "false"}
    return threads | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # large pages halve the page faults


class Worker:
    def __init__(self, target: str, python: str = sys.executable) -> None:
        self.target, self.python = target, python
        self._process: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._ready = False
        self._posted: object = None
        self.incidents = 0  # crashes, hangs and failures to import
        self._import_error: str | None = None
        self._sources: dict[int, tuple[object, ...]] = {}
        self._loaded: set[int] = set()

    def start(self) -> subprocess.Popen[bytes]:
        """Returns at once, so that several engines can import at the same time."""
        if self._process and self._posted is None and self._process.poll() is not None:
            self.stop()
        if self._process is None:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (stop() closes it)
            self._process = subprocess.Popen(
                [self.python, str(Path(__file__).with_name("worker.py")), self.target],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=_tuning() | os.environ | _ENVIRONMENT,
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
        """A handle for the source, which is loaded on the first call and again after a restart."""
        handle = next(_handles)
        way = type(runtime := runtime or Runtime())
        self._sources[handle] = source, f"{way.__module__}:{way.__name__}", vars(runtime)
        return handle

    def close(self, handle: int) -> None:
        self._sources.pop(handle, None)
        self.unload(handle)

    def unload(self, handle: int) -> None:
        self._drop_posted()
        if handle in self._loaded:
            self._loaded.remove(handle)
            with contextlib.suppress(EngineError, BrokenAdapterError):
                self._exchange((handle, "close", ()), call_timeout())

    def call(self, handle: int, method: str, *arguments: object, timeout: float | None = None) -> Any:
        try:
            return self._call(handle, method, arguments, timeout)
        except EngineError as error:
            if error.error_type not in _FROM_OUTSIDE:
                raise
        return self._call(handle, method, arguments, timeout)

    def _call(self, handle: int, method: str, arguments: tuple[object, ...], timeout: float | None) -> Any:
        if self._posted is not None and self._posted != (handle, method, arguments):
            self._drop_posted()
        self._await_import()
        if handle not in self._loaded:
            self._exchange((handle, "load", self._sources[handle]), call_timeout())
            self._loaded.add(handle)
        return self._exchange((handle, method, arguments), timeout or call_timeout())

    def post(self, handle: int, method: str, *arguments: object) -> None:
        """Set the engine to work on a call that is about to be made, while the caller does something else."""
        if self._process and self._process.stdin and handle in self._loaded and self._posted is None:
            try:
                send(self._process.stdin, request := (handle, method, arguments))
                self._posted = request
            except OSError:
                pass  # the call finds out why
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        self._posted = None
        process, self._process, self._ready = self._process, None, False
        guard, self._guard = self._guard, None
        self._loaded.clear()
        if process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # the group, as an engine may start a compiler or a server
            if guard:
                with guard:
                    guard.kill()
            process.wait()
            for stream in (process.stdin, process.stdout, self._log):
                with contextlib.suppress(OSError):
                    if stream:
                        stream.close()

    def _drop_posted(self) -> None:
        if self._posted is not None:
            with contextlib.suppress(EngineError, TokparityError):
                self._exchange(self._posted, call_timeout())

    def _await_import(self, *, may_retry: bool = True) -> None:
        if not self._import_error:
            self.start()
            try:
                if not self._ready:
                    self._exchange(None, _START_TIMEOUT)
                    self._ready = True
                return None
            except EngineError as error:
                self.stop()
                if error.error_type in _FROM_OUTSIDE and may_retry:
                    return self._await_import(may_retry=False)
                if error.how != "raised":
                    problem = f"the worker for {self.target} {error.how} as it started: {error.detail}"
                    raise TokparityError(problem) from error
                self._import_error = error.detail
        self.incidents += 1
        raise UnavailableError(f"the engine cannot be imported: {self._import_error}")

    def _exchange(self, request: object, timeout: float) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            if request is not None and self._posted is None:
                send(process.stdin, request)
            self._posted = None
            with selectors.DefaultSelector() as answer:  # select.poll is missing from some Pythons for macOS
                answer.register(process.stdout, selectors.EVENT_READ)
                if not answer.select(timeout):
                    raise TimeoutError
            ending, result = receive(process.stdout)
        except (EOFError, OSError) as cause:
            self.incidents += 1
            is_late = isinstance(cause, TimeoutError)
            error = EngineError("hung", f"no answer in {timeout:g} s") if is_late else self._crash(process)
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

    def _crash(self, process: subprocess.Popen[bytes]) -> EngineError:
        code = process.wait()
        ending = signal.Signals(-code).name if -code in set(signal.Signals) else f"exit code {code}"
        last_words = ""
        if self._log and code not in (-signal.SIGSEGV, -signal.SIGKILL, -signal.SIGTERM):
            last_words = f" ({one_line(line.rpartition('/src/')[2])})" if (line := last_line(self._log)) else ""
        return EngineError("crashed", ending + last_words, ending)
