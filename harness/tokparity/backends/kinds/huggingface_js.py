"""Runs tokenizer.json and the chat template in the JavaScript packages that transformers.js uses.

They run in Node, in huggingface_js.cjs, which answers each line of JSON with another.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokparity.backends.kind import TOKENIZES, Capability, Kind
from tokparity.backends.protocol import CLOCK, AdapterError, Chat, Engine, Ids, Source
from tokparity.backends.rendering import MAX_OUTPUT, StagedTemplates
from tokparity.backends.runtimes import Runtime, find_program

_SCRIPT = str(Path(__file__).with_suffix(".cjs"))
_MAX_HEAP = 4096  # MiB


def _start_script(*arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start Node, which looks for packages in its usual places and then in tokparity's own environment."""
    our_packages = Path(sys.prefix, "lib", "node_modules")  # where `npm install -g --prefix` puts them
    folders = filter(None, (os.environ.get("NODE_PATH"), str(our_packages)))
    environment = os.environ | {"NODE_PATH": os.pathsep.join(folders)}
    command = [find_program("node") or "node", f"--max-old-space-size={_MAX_HEAP}", _SCRIPT, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, **options)


@dataclass(frozen=True)
class NodeRuntime(Runtime):
    """The runtime of an engine that is installed with npm."""

    def installed_version(self, distribution: str, python: str) -> str | None:
        with suppress(OSError), _start_script("--version", stderr=subprocess.DEVNULL) as process:
            return process.communicate()[0].decode().strip() or None
        return None

    def files(self) -> list[Path]:
        with suppress(OSError), _start_script("--files", stderr=subprocess.DEVNULL) as process:
            return [Path(line) for line in process.communicate()[0].decode().splitlines()]
        return []

    def why_missing(self, distribution: str) -> str:
        return f"Node does not find {distribution}" if find_program("node") else "Node is not installed"


KIND = Kind(
    name="huggingface-js",
    title="huggingface.js",
    target=f"{__name__}:HuggingFaceJs",
    reads="tokenizer-and-templates",
    can=TOKENIZES | Capability.CHAT | Capability.RENDER,
    runtime=NodeRuntime(),
    distribution="@huggingface/jinja and @huggingface/tokenizers",
    supported="with jinja 0.5 and tokenizers 0.2",
    install="npm install @huggingface/jinja @huggingface/tokenizers, and put that node_modules in NODE_PATH",
    limits="runs only when named",
    description="The JavaScript tokenizer and Jinja that run in browsers.",
    order=160,
)


class JavaScriptError(Exception):
    """One of the JavaScript packages threw an error."""


class HuggingFaceJs(Engine):
    """The adapter for huggingface.js. It starts a Node process for each model, in the worker's process group."""

    def __init__(self, source: Source) -> None:
        self.templates = StagedTemplates(source["path"])
        self.process = _start_script()
        self._call("open", self.templates.folder, CLOCK.isoformat())

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return list(map(tuple, self._call("encode", texts, wrap)))

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return list(self._call("decode", sequences, skip_special))

    def render(self, chat: Chat) -> str:
        return str(self._call("render", *self.templates.for_chat(chat), MAX_OUTPUT))

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()

    def _call(self, method: str, *arguments: object) -> Any:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps([method, *arguments]).encode() + b"\n")
            self.process.stdin.flush()
        line = self.process.stdout.readline()
        if not line:
            # Node has died, so the worker does too. That counts as a crash, and both are started again.
            os._exit(self.process.wait() % 256 or 1)
        answer = json.loads(line)
        if "error" not in answer:
            return answer["result"]
        if answer["ours"]:
            raise AdapterError(answer["error"])
        raise JavaScriptError(answer["error"])
