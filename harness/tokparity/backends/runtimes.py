"""The ways to reach an engine. Its adapter always runs in a worker, which also starts and owns any server."""

from __future__ import annotations

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import IO, Any, ClassVar
from urllib.error import HTTPError

from tokparity.backends import web
from tokparity.backends.protocol import Engine, MissingLibraryError, Source

_VERSION_TIMEOUT = 60
_ERROR = re.compile(r"\w*(?:error|exception)\b|\bfailed\b", re.IGNORECASE)
_UNKNOWN_OPTION = re.compile(r"(?:invalid|unknown|unrecognized) (?:arguments?|flag): (-\S+)")


class StartError(Exception):
    """A server ended before it was ready."""


class SilentStartError(StartError):
    """Its log names no error."""


@dataclass(frozen=True)
class Runtime:
    """A library, which the worker imports under our interpreter or another."""

    is_cached: ClassVar[bool] = True  # whether a change to the engine can be seen, so that its results may be kept
    takes_probes: ClassVar[bool] = True

    def installed_version(self, distribution: str, python: str) -> str | None:
        """None when the engine is not there."""
        if python != sys.executable:
            code = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"
            return _version_from([python, "-W", "ignore", "-c", code, distribution])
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
    """A program that is started on each file. `{path}`, `{port}` and `{scratch}` are filled in."""

    command: Sequence[str]
    version: Sequence[str]  # a command that prints the version: first, or after the word "version"
    ready: str = "/health"  # answers 200 once it has loaded
    environment: Mapping[str, str] = field(default_factory=dict)
    ignores: Sequence[str] = ()  # prefixes of the variables that set up the user's own instance
    on_a_probe: Sequence[str] = ()  # more arguments, for the server that generates
    is_cached = False

    def __hash__(self) -> int:
        return hash(repr(self))  # the commands may be lists

    def installed_version(self, distribution: str, python: str) -> str | None:
        program, asked = find_program(self.command[0]), find_program(self.version[0])
        if not (program and asked):
            return None
        # The command may ask a server too. On a port that we hold and do not listen on, it finds none.
        with socket.socket() as held, tempfile.TemporaryDirectory(prefix="tokparity-") as scratch:
            held.bind(("127.0.0.1", 0))
            return _version_from(
                [asked, *self.version[1:]], self.variables(_filler("", held.getsockname()[1], scratch))
            )

    def variables(self, fill: Callable[[str], str]) -> dict[str, str]:
        kept = {name: value for name, value in os.environ.items() if not name.startswith(tuple(self.ignores))}
        return kept | {name: fill(value) for name, value in self.environment.items()}

    def absence(self, distribution: str) -> str:
        return f"{self.command[0]} is not installed, or does not tell its version"

    def load(self, adapter: type[Engine], source: Source) -> Any:
        for _ in range(2):  # llama-server logs from a thread, and often exits before that has written why
            with suppress(SilentStartError):
                return Served(self, adapter, source)
        return Served(self, adapter, source)


@dataclass(frozen=True)
class Endpoint(Runtime):
    """A server that already runs. It has a model of its own, so it can be given no probe."""

    url: str
    version: str = "/version"  # answers with the version, as text; empty if the adapter is to find out whether it runs
    settings: tuple[tuple[str, Any], ...] = field(default=(), repr=False)  # more keys for the adapter's source
    is_cached = takes_probes = False

    def installed_version(self, distribution: str, python: str) -> str | None:
        if not self.version:
            return "live"
        with suppress(OSError), web.opened(self.url + self.version, timeout=_VERSION_TIMEOUT) as answer:
            return " ".join(answer.read(200).decode(errors="replace").split())
        return None

    def absence(self, distribution: str) -> str:
        return "the endpoint does not answer"

    def load(self, adapter: type[Engine], source: Source) -> Any:
        return adapter({**source, **dict(self.settings), "url": self.url})  # type: ignore[typeddict-item]


def find_program(name: str) -> str | None:
    """Also beside tokparity itself, whose environment need not be activated."""
    return shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))


class Served:
    """An adapter, with a server of its own on a free loopback port."""

    def __init__(self, server: Server, adapter: type[Engine], source: Source) -> None:
        self._again = partial(Served, replace(server, command=[*server.command, *server.on_a_probe]), adapter)
        self._source = source
        self._scratch = scratch = tempfile.mkdtemp(dir=source["scratch"])
        self._log = (log := Path(scratch, "server.log")).open("a+b")
        with socket.create_server(("127.0.0.1", 0)) as free:
            fill = _filler(source["path"], port := free.getsockname()[1], scratch)
        self._process = subprocess.Popen(
            [find_program(server.command[0]) or server.command[0], *map(fill, server.command[1:])],
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=server.variables(fill) | adapter.environment(source),
        )
        try:
            while not _answers((url := f"http://127.0.0.1:{port}") + server.ready):  # the call's time limit ends this
                if self._process.poll() is not None:
                    error = StartError if (reason := _reason(self._log)) else SilentStartError
                    if option := _UNKNOWN_OPTION.search(reason or ""):  # which says nothing of the model
                        raise MissingLibraryError(f"{server.command[0]} has no option {option[1]}: update it")
                    raise error(f"the server did not start: {reason or last_line(self._log)}")
                time.sleep(0.02)
            self._adapter = adapter({**source, "url": url, "log": str(log)})
        except BaseException:
            self._stop()
            raise

    def __getattr__(self, method: str) -> Any:
        return partial(self._on_probe if method in ("generate", "answer") else self._call, method)

    def _on_probe(self, method: str, probe: str, *arguments: object) -> Any:
        with closing(self._again({**self._source, "path": probe})) as on_probe:
            return on_probe._call(method, probe, *arguments)

    def close(self) -> None:
        try:
            self._adapter.close()
        finally:
            self._stop()

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return getattr(self._adapter, method)(*arguments)
        except HTTPError:
            raise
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
        shutil.rmtree(self._scratch, ignore_errors=True)


def _filler(path: str, port: int, scratch: str) -> Callable[[str], str]:
    words = {"path": path, "port": str(port), "scratch": scratch}
    return partial(re.compile("{(path|port|scratch)}").sub, lambda match: words[match[1]])


def last_line(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
    return log.read().decode(errors="replace").strip().rpartition("\n")[2]


def _reason(log: IO[bytes]) -> str | None:
    """The first line that tells of an error, as those after it tell only of giving up."""
    log.seek(0)
    lines = log.read().decode(errors="replace").splitlines()
    told = (line.strip() for line in lines if _ERROR.search(line) and not line.startswith(" "))
    return next(told, None)


def _answers(url: str) -> bool:
    with suppress(OSError), web.opened(url):
        return True
    return False


def _version_from(command: Sequence[str], env: Mapping[str, str] | None = None) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, input=b"", capture_output=True, timeout=_VERSION_TIMEOUT, check=True, env=env)
        lines = (done.stdout or done.stderr).decode(errors="replace").strip().splitlines()
        told = (line.partition("version")[2].strip(": ").removeprefix("is ") for line in lines)  # after any warnings
        return next(filter(None, told), None) or next(iter(lines), None)
    return None
