"""tokenizer.json and the chat template through the packages that transformers.js runs in a browser."""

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


_NODE = Node(str(Path(__file__).with_suffix(".cjs")))
KIND = Kind(
    name="huggingface-js",
    title="huggingface.js",
    target=f"{__name__}:HuggingFaceJs",
    reads="tokenizer-and-templates",
    can=TOKENIZES | Capability.CHAT | Capability.RENDER,
    runtime=_NODE,
    distribution="@huggingface/jinja and @huggingface/tokenizers",
    install="npm install @huggingface/jinja @huggingface/tokenizers, and put that node_modules in NODE_PATH",
    limits="runs only when named",
    description="The JavaScript tokenizer and Jinja that run in browsers.",
    order=160,
)


class HuggingFaceJs(Engine):
    def __init__(self, source: Source) -> None:
        self.templates, self.script = StagedTemplates(source["path"]), Script(_NODE)
        self.script.call("open", self.templates.folder, CLOCK.isoformat())

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return list(map(tuple, self.script.call("encode", texts, wrap)))

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return list(self.script.call("decode", sequences, skip_special))

    def render(self, chat: Chat) -> str:
        return str(self.script.call("render", *self.templates.for_chat(chat), MAX_OUTPUT))

    def close(self) -> None:
        self.script.close()
