"""The engines that tokparity knows, and what each can do."""

from __future__ import annotations

import functools
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from importlib import metadata
from pathlib import Path
from typing import Literal

from tokparity.artifacts.gguf_header import GgufHeader
from tokparity.backends import staging
from tokparity.errors import TokparityError
from tokparity.results import FILES

ENTRY_POINTS = "tokparity.backends"
NATIVE = "gguf-native"
_ENGINES = "tokparity.backends.engines"


class Capability(Flag):
    NONE = 0
    MARKERS = auto()  # finds added tokens in text
    WRAP = auto()  # adds BOS and the like by itself
    CHAT = auto()
    GENERATE = auto()


_TOKENIZES = Capability.MARKERS | Capability.WRAP
_ALL = _TOKENIZES | Capability.CHAT | Capability.GENERATE

LACKS = {
    Capability.MARKERS: "markers are plain text to {}",
    Capability.WRAP: "adding BOS and EOS is the caller's job in {}",
    Capability.CHAT: "{} has no chat path that gives ids",
    Capability.GENERATE: "{} does not generate",
}


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str
    title: str
    target: str  # the Engine subclass, as module:class
    distribution: str
    reads: Literal["tokenizer.json", "folder", "sentencepiece", "gguf", "exl2"]
    can: Capability
    install: str = "reinstall tokparity"
    limits: str = ""
    by_default: bool = False  # else it runs only when named
    family: str | None = None  # the engine that it is built on: their agreeing proves little
    stage: Callable[[GgufHeader, Path], Path] = staging.header_only
    reads_eot: bool = False  # whether it stops on a GGUF's eot and eom keys as well as on its EOS
    package: str | None = None  # the engine's import name, where that is not the distribution's

    @property
    def packages(self) -> set[str]:
        """Those of the engine and of its adapter, a change to which ends cached results."""
        own = re.split("[.:]", self.target)[0]
        return {self.package or re.sub("[.-]", "_", self.distribution), own} - {"tokparity"}


def _extra(name: str, needs: str = "") -> str:
    return f"install tokparity with its [{name}] extra" + (f", which needs {needs}" if needs else "")


_BUILT_IN = (
    Kind(name="tokenizers", title="tokenizers", target=f"{_ENGINES}.tokenizers:Tokenizers", distribution="tokenizers",
         reads="tokenizer.json", can=_TOKENIZES, by_default=True),
    Kind(name="hf", title="transformers", target=f"{_ENGINES}.transformers:Transformers", distribution="transformers",
         reads="folder", can=_ALL, by_default=True, family="tokenizers", limits="generates if torch is installed"),
    Kind(name="sentencepiece", title="sentencepiece", target=f"{_ENGINES}.sentencepiece:SentencePiece",
         distribution="sentencepiece", reads="sentencepiece", can=Capability.NONE, by_default=True),
    Kind(name="gguf", title="llama.cpp", target=f"{_ENGINES}.llama_cpp:LlamaCpp", distribution="llama-cpp-python",
         reads="gguf", can=_ALL, by_default=True, reads_eot=True, install=_extra("llama-cpp", "a C++ compiler"),
         limits="runs on a GGUF: --gguf FILE or convert", package="llama_cpp"),
    Kind(name=NATIVE, title="the rebuilt tokenizer", target=f"{_ENGINES}.tokenizers:Tokenizers",
         distribution="tokenizers", reads="gguf", can=_TOKENIZES, by_default=True, family="tokenizers",
         stage=staging.rebuilt, limits="runs on a GGUF"),
    Kind(name="exllamav2", title="ExLlamaV2", target=f"{_ENGINES}.exllamav2:ExLlama", distribution="exllamav2",
         reads="exl2", can=_ALL & ~Capability.WRAP, by_default=True, family="tokenizers",
         install=_extra("exllamav2", "torch"), limits="generates only with CUDA"),
    Kind(name="hf-gguf", title="transformers' GGUF loader", target=f"{_ENGINES}.transformers_gguf:TransformersGguf",
         distribution="transformers", reads="gguf", can=_ALL, family="tokenizers", limits="runs only when named"),
    Kind(name="mistralrs", title="mistral.rs", target=f"{_ENGINES}.mistralrs:MistralRs", distribution="mistralrs",
         reads="gguf", can=_ALL & ~Capability.CHAT, family="tokenizers", stage=staging.tiny_model,
         install=_extra("mistralrs"), limits="runs only when named"),
)  # fmt: skip


@functools.cache
def kinds() -> dict[str, Kind]:
    """Ours, and those that other packages register."""
    found = {kind.name: kind for kind in _BUILT_IN}
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            kind = entry.load()
        except Exception as error:
            raise TokparityError(
                f"the backend {entry.value} cannot be imported: {error}. Mend or uninstall it."
            ) from error
        if not isinstance(kind, Kind) or kind.name in (*found, FILES):
            raise TokparityError(f"the backend {entry.value} is not a Kind with a new name. Mend or uninstall it.")
        found[kind.name] = kind
    return found


@dataclass(frozen=True)
class Column:
    """A backend as the matrix shows it: a kind, under its own name or one from models.yaml."""

    name: str
    kind: Kind
    python: str = sys.executable

    @property
    def version(self) -> str | None:
        """None when the engine is not installed."""
        return _installed_version(self.kind.distribution, self.python)

    @property
    def install(self) -> str:
        return (
            self.kind.install
            if self.python == sys.executable
            else f"install {self.kind.distribution} for {self.python}"
        )


@functools.cache
def _installed_version(distribution: str, python: str) -> str | None:
    try:
        if python == sys.executable:
            return metadata.version(distribution)
        command = [python, "-c", "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))", distribution]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=60).strip()
    except (metadata.PackageNotFoundError, OSError, subprocess.SubprocessError):
        return None
