"""Engines that are npm packages: a script of ours runs them in Node, and answers a line of JSON with another."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokparity.backends.protocol import AdapterError
from tokparity.backends.runtimes import Runtime, find_program

_MAX_HEAP = 4096  # MiB


@dataclass(frozen=True)
class Node(Runtime):
    script: str  # given --version, it prints those of its packages
    is_cached = False

    def start(self, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
        """Node finds the packages as it always does, and then where `npm install -g --prefix` puts them for us."""
        folders = filter(None, (os.environ.get("NODE_PATH"), str(Path(sys.prefix, "lib", "node_modules"))))
        command = [find_program("node") or "node", f"--max-old-space-size={_MAX_HEAP}", self.script, *arguments]
        environment = os.environ | {"NODE_PATH": os.pathsep.join(folders)}
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, **options)

    def installed_version(self, distribution: str, python: str) -> str | None:
        with suppress(OSError), self.start("--version", stderr=subprocess.DEVNULL) as process:
            return process.communicate()[0].decode().strip() or None
        return None

    def absence(self, distribution: str) -> str:
        return f"Node does not find {distribution}" if find_program("node") else "Node is not installed"


class JavaScriptError(Exception):
    pass


class Script:
    """One that runs, in the worker's process group."""

    def __init__(self, node: Node) -> None:
        self._process = node.start()

    def call(self, method: str, *arguments: object) -> Any:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with suppress(BrokenPipeError):
            requests.write(json.dumps([method, *arguments]).encode() + b"\n")
            requests.flush()
        if not (line := answers.readline()):
            os._exit(self._process.wait() % 256 or 1)  # so that this counts as a crash, and both are started again
        if "error" in (answer := json.loads(line)):
            raise (AdapterError if answer["ours"] else JavaScriptError)(answer["error"])
        return answer["result"]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
