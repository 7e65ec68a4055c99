"""The ways to reach an engine: as a library, as a server that tokparity starts, or at an address.

In each case the engine's adapter runs in a worker, and that worker starts and owns any server.
"""

from __future__ import annotations

import glob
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
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import IO, Any, ClassVar
from urllib.error import HTTPError

from tokparity.backends import web
from tokparity.backends.protocol import Engine, MissingLibraryError, Source

# llama.cpp counts commits for its build number, and a source archive has none.
_UNNUMBERED_BUILD = re.compile(r"^(?:[01] \(|\S+ \(build [01], commit )(\w+)\)$")
_VERSION_TIMEOUT = 60
_ERROR = re.compile(r"\w*(?:error|exception)\b|\bfailed\b", re.IGNORECASE)
_UNKNOWN_OPTION = re.compile(r"(?:invalid|unknown|unrecognized) (?:arguments?|flag): (-\S+)")
_PLACEHOLDER = re.compile("{(path|port|scratch)}")


class StartError(Exception):
    """A server ended before it was ready."""


class SilentStartError(StartError):
    """A server ended before it was ready, and its log names no error."""


@dataclass(frozen=True)
class Runtime:
    """The default runtime is a library, which the worker imports under our interpreter or another."""

    takes_probes: ClassVar[bool] = True  # whether the engine can be given a model of ours

    def installed_version(self, distribution: str, python: str) -> str | None:
        """Return the engine's version, or None if the engine is missing."""
        if python != sys.executable:
            code = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"
            return _run_version_command([python, "-W", "ignore", "-c", code, distribution])
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(distribution)
        return None

    def why_missing(self, distribution: str) -> str:
        """Give the reason for skipping a check when `installed_version` is None."""
        return f"{distribution} is not installed"

    def files(self) -> list[Path] | None:
        """List what the engine is made of beyond Python's packages, or return None if that cannot be known.

        Results are cached only for as long as these files stay the same.
        """
        return []

    def load(self, adapter: type[Engine], source: Source) -> Any:
        """Load a model, and return the object that takes its calls. This runs in the worker."""
        return adapter(source)


@dataclass(frozen=True)
class Server(Runtime):
    """A program that is started once for each model.

    `{path}`, `{port}` and `{scratch}` are filled in wherever they stand in its arguments and environment.
    """

    command: Sequence[str]
    version: Sequence[str]  # a command that prints the version, on its first line or after the word "version"
    ready: str = "/health"  # this path answers 200 once the model has loaded
    environment: Mapping[str, str] = field(default_factory=dict)
    ignores: Sequence[str] = ()  # prefixes of variables to withhold, because they set up the user's own instance
    on_a_probe: Sequence[str] = ()  # more arguments for a server that generates from a probe model
    reads_files: Sequence[str] = ()  # globs of its libraries and settings, relative to the program's folder

    def __hash__(self) -> int:
        return hash(repr(self))  # the commands may be lists

    def installed_version(self, distribution: str, python: str) -> str | None:
        version_program = find_program(self.version[0])
        if not (find_program(self.command[0]) and version_program):
            return None
        # The command may ask a running server too. It finds none on a port that we hold and do not listen on.
        with socket.socket() as held, tempfile.TemporaryDirectory(prefix="tokparity-") as scratch:
            held.bind(("127.0.0.1", 0))
            placeholders = {"path": "", "port": str(held.getsockname()[1]), "scratch": scratch}
            return _run_version_command([version_program, *self.version[1:]], self.variables(placeholders))

    def files(self) -> list[Path] | None:
        found = find_program(self.command[0])
        if not found:
            return []
        program = Path(found).resolve()
        with program.open("rb") as stream:
            # A script may start anything, and so may a launcher such as snap, which is linked under other names.
            if stream.read(2) == b"#!" or program.name != Path(found).name:
                return None
        matches = (glob.glob(pattern, root_dir=program.parent) for pattern in self.reads_files)  # noqa: PTH207
        return [program, *sorted({(program.parent / name).resolve() for names in matches for name in names})]

    def variables(self, placeholders: Mapping[str, str]) -> dict[str, str]:
        """Return the whole environment in which the server runs."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(tuple(self.ignores))}
        return inherited | {name: _fill(value, placeholders) for name, value in self.environment.items()}

    def why_missing(self, distribution: str) -> str:
        return f"{self.command[0]} is not installed, or does not tell its version"

    def load(self, adapter: type[Engine], source: Source) -> Any:
        # llama-server logs from a thread, and often exits before that has written why. So it gets three tries.
        for _ in range(2):
            with suppress(SilentStartError):
                return Served(self, adapter, source)
        return Served(self, adapter, source)


@dataclass(frozen=True)
class Endpoint(Runtime):
    """A server that already runs. It has a model of its own, so it can be given no probe."""

    url: str
    version: str = "/version"  # this path answers with the version; if empty, the adapter finds out whether it runs
    settings: tuple[tuple[str, Any], ...] = field(default=(), repr=False)  # more keys for the adapter's source
    takes_probes = False

    def files(self) -> None:
        return None

    def installed_version(self, distribution: str, python: str) -> str | None:
        if not self.version:
            return "live"
        with suppress(OSError), web.opened(self.url + self.version, timeout=_VERSION_TIMEOUT) as answer:
            return " ".join(answer.read(200).decode(errors="replace").split())
        return None

    def why_missing(self, distribution: str) -> str:
        return "the endpoint does not answer"

    def load(self, adapter: type[Engine], source: Source) -> Any:
        return adapter({**source, **dict(self.settings), "url": self.url})  # type: ignore[typeddict-item]


def find_program(name: str) -> str | None:
    """Look for a program on the PATH, and then in tokparity's own environment, which need not be activated."""
    return shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))


class Served:
    """A server that runs on a free loopback port, and the adapter that talks to it. Calls go to that adapter."""

    def __init__(self, server: Server, adapter: type[Engine], source: Source) -> None:
        self._server = server
        self._adapter_class = adapter
        self._source = source
        self._scratch = tempfile.mkdtemp(dir=source["scratch"])
        log_path = Path(self._scratch, "server.log")
        self._log = log_path.open("a+b")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        placeholders = {"path": source["path"], "port": str(port), "scratch": self._scratch}
        program, *arguments = server.command
        self._process = subprocess.Popen(
            [find_program(program) or program, *(_fill(argument, placeholders) for argument in arguments)],
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=server.variables(placeholders) | adapter.environment(source),
        )
        url = f"http://127.0.0.1:{port}"
        try:
            while not _is_answering(url + server.ready):  # the time limit of the worker's call ends this
                if self._process.poll() is not None:
                    raise self._start_error()
                time.sleep(0.02)
            self._adapter = adapter({**source, "url": url, "log": str(log_path)})
        except BaseException:
            self._stop()
            raise

    def __getattr__(self, method: str) -> Any:
        if method in ("generate", "answer"):
            return partial(self._call_on_probe, method)
        return partial(self._call, method)

    def close(self) -> None:
        try:
            self._adapter.close()
        finally:
            self._stop()

    def _call_on_probe(self, method: str, probe: str, *arguments: object) -> Any:
        """Start a second server on the probe model, for this one call."""
        server = replace(self._server, command=[*self._server.command, *self._server.on_a_probe])
        with closing(Served(server, self._adapter_class, {**self._source, "path": probe})) as served:
            return served._call(method, probe, *arguments)

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return getattr(self._adapter, method)(*arguments)
        except HTTPError:
            raise
        except OSError:
            # If the server has died, the worker dies the same way. That counts as a crash, and both are started again.
            with suppress(subprocess.TimeoutExpired):
                code = self._process.wait(timeout=0.5)
                print(last_line(self._log), file=sys.stderr, flush=True)
                if code < 0:
                    os.kill(os.getpid(), -code)
                os._exit(code % 256 or 1)
            raise

    def _start_error(self) -> Exception:
        """Explain from its log why the server exited before it was ready."""
        reason = _first_error_line(self._log)
        if not reason:
            return SilentStartError(f"the server did not start: {last_line(self._log)}")
        if option := _UNKNOWN_OPTION.search(reason):  # the server is too old, which says nothing of the model
            return MissingLibraryError(f"{self._server.command[0]} has no option {option[1]}: update it")
        return StartError(f"the server did not start: {reason}")

    def _stop(self) -> None:
        self._process.send_signal(signal.SIGTERM)  # so that it can end its own children
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=2)
        self._process.kill()
        self._log.close()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _fill(text: str, placeholders: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: placeholders[match[1]], text)


def last_line(log: IO[bytes]) -> str:
    size = log.seek(0, os.SEEK_END)
    log.seek(max(0, size - 2000))
    return log.read().decode(errors="replace").strip().rpartition("\n")[2]


def _first_error_line(log: IO[bytes]) -> str | None:
    """The first error gives the cause, and later ones say only that the server gave up."""
    log.seek(0)
    for line in log.read().decode(errors="replace").splitlines():
        if _ERROR.search(line) and not line.startswith(" "):  # an indented line is part of a traceback
            return line.strip()
    return None


def _is_answering(url: str) -> bool:
    with suppress(OSError), web.opened(url):
        return True
    return False


def _run_version_command(command: Sequence[str], env: Mapping[str, str] | None = None) -> str | None:
    """Return what follows the word "version" in the command's output, or else its first line. None means it failed."""
    try:
        done = subprocess.run(command, input=b"", capture_output=True, timeout=_VERSION_TIMEOUT, check=True, env=env)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = (done.stdout or done.stderr).decode(errors="replace").strip().splitlines()
    for line in lines:  # warnings may come first
        version = line.partition("version")[2].strip(": ").removeprefix("is ")
        if version:
            return _UNNUMBERED_BUILD.sub(r"commit \1", version)
    return lines[0] if lines else None
