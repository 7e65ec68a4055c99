"""The ways to reach an engine. Its adapter always runs in a worker, which also starts and owns any server."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import IO, Any, ClassVar

from tokparity.backends.protocol import Engine, Prompt, Reply, Source

_PR_SET_PDEATHSIG = 1
_VERSION_TIMEOUT = 60


@dataclass(frozen=True)
class Runtime:
    """A library, which the worker imports under our interpreter or another."""

    is_cached: ClassVar[bool] = True  # whether a change to the engine can be seen, so that its results may be kept
    takes_probes: ClassVar[bool] = True

    def installed_version(self, distribution: str, python: str) -> str | None:
        """None when the engine is not there."""
        if python != sys.executable:
            code = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"
            return _first_line([python, "-W", "ignore", "-c", code, distribution])
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(distribution)
        return None

    def absence(self, distribution: str) -> str:
        return f"{distribution} is not installed"

    def load(self, adapter: type[Engine], source: Source) -> Any:
        """In the worker."""
        return adapter(source)


@dataclass(frozen=True)
class Server(Runtime):
    """A program that is started on each file. `{path}` and `{port}` in its command are filled in."""

    command: Sequence[str]
    version: Sequence[str]  # a command whose first line is the version
    ready: str = "/health"  # answers 200 once it has loaded
    is_cached = False

    def __hash__(self) -> int:
        return hash(repr(self))  # the commands may be lists

    def installed_version(self, distribution: str, python: str) -> str | None:
        return _first_line(self.version) if shutil.which(self.command[0]) else None

    def absence(self, distribution: str) -> str:
        return f"{self.command[0]} is not installed, or does not tell its version"

    def load(self, adapter: type[Engine], source: Source) -> Any:
        return _Served(self, adapter, source)


@dataclass(frozen=True)
class Endpoint(Runtime):
    """A server that already runs. It has a model of its own, so it can be given no probe."""

    url: str
    version: str = "/version"  # answers with the version, as text
    is_cached = takes_probes = False

    def installed_version(self, distribution: str, python: str) -> str | None:
        with suppress(OSError), _open(self.url + self.version, timeout=_VERSION_TIMEOUT) as answer:
            return " ".join(answer.read(200).decode(errors="replace").split())
        return None

    def absence(self, distribution: str) -> str:
        return "the endpoint does not answer"

    def load(self, adapter: type[Engine], source: Source) -> Any:
        return adapter({**source, "url": self.url})


def post(url: str, body: object) -> Any:
    """Send JSON, and return the JSON of the answer."""
    with _open(url, json.dumps(body).encode()) as answer:
        return json.load(answer)


def die_with_parent(signal_number: int) -> None:
    """The kernel's signal also ends an engine that hangs while it holds the GIL. 0 takes it back."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal_number)


class _Served:
    """An adapter, with a server of its own on a free loopback port."""

    def __init__(self, server: Server, adapter: type[Engine], source: Source) -> None:
        die_with_parent(0)  # the worker must outlive tokparity by the moment that it takes to end its process group
        self._again = partial(_Served, server, adapter)
        self._source, self._log = source, tempfile.TemporaryFile()  # noqa: SIM115 (close() does)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [word.replace("{port}", str(port)).replace("{path}", source["path"]) for word in server.command]
        self._process = subprocess.Popen(command, stdout=self._log, stderr=subprocess.STDOUT)
        try:
            while not _answers((url := f"http://127.0.0.1:{port}") + server.ready):  # the call's time limit ends this
                if self._process.poll() is not None:
                    raise RuntimeError(f"the server did not start: {last_line(self._log)}")
                time.sleep(0.02)
            self._adapter = adapter({**source, "url": url})
        except BaseException:
            self._stop()
            raise

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        with closing(self._again({**self._source, "path": probe})) as on_probe:
            return list(on_probe._call("generate", probe, prompts, default_stops))

    def close(self) -> None:
        try:
            self._adapter.close()
        finally:
            self._stop()

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return getattr(self._adapter, method)(*arguments)
        except OSError:
            # A server that died takes its worker along, so that this counts as a crash and both are started again.
            with suppress(subprocess.TimeoutExpired):
                code = self._process.wait(timeout=0.5)
                print(last_line(self._log), file=sys.stderr, flush=True)
                if code < 0:
                    os.kill(os.getpid(), -code)
                os._exit(code % 256 or 1)
            raise

    def _stop(self) -> None:
        self._process.send_signal(signal.SIGTERM)  # so that it can end its own children
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=2)
        self._process.kill()
        self._log.close()


def last_line(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
    return log.read().decode(errors="replace").strip().rpartition("\n")[2]


def _open(url: str, data: bytes | None = None, timeout: float | None = None) -> Any:
    from urllib import request

    no_proxy = [request.ProxyHandler({})] if url.startswith("http://127.0.0.1:") else []
    headers = {"Content-Type": "application/json"}
    return request.build_opener(*no_proxy).open(request.Request(url, data, headers), timeout=timeout)


def _answers(url: str) -> bool:
    with suppress(OSError), _open(url):
        return True
    return False


def _first_line(command: Sequence[str]) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, input=b"", capture_output=True, timeout=_VERSION_TIMEOUT, check=True)
        return (done.stdout or done.stderr).decode(errors="replace").strip().partition("\n")[0] or None
    return None
