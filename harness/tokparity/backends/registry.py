"""The engines that tokparity knows, and what each can do."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from enum import Flag, auto
from importlib import metadata
from typing import Literal

_ENGINES = "tokparity.backends.engines"


class Capability(Flag):
    NONE = 0
    MARKERS = auto()  # finds added tokens in text
    WRAP = auto()  # adds BOS and the like by itself
    CHAT = auto()
    GENERATE = auto()


_ALL = Capability.MARKERS | Capability.WRAP | Capability.CHAT | Capability.GENERATE

LACKS = {
    Capability.MARKERS: "markers are plain text to {}",
    Capability.WRAP: "adding BOS and EOS is the caller's job in {}",
    Capability.CHAT: "{} has no chat path",
    Capability.GENERATE: "{} does not generate",
}


@dataclass(frozen=True)
class Kind:
    name: str
    title: str
    target: str  # the Engine subclass, as module:class
    distribution: str
    reads: Literal["tokenizer.json", "folder", "sentencepiece", "gguf", "exl2"]
    can: Capability
    install: str = "reinstall tokparity"
    limits: str = ""
    family: str | None = None  # the engine that it is built on: their agreeing proves little


def _extra(name: str, needs: str) -> str:
    return f"install tokparity with its [{name}] extra, which needs {needs}"


KINDS = {
    kind.name: kind
    for kind in (
        Kind("tokenizers", "tokenizers", f"{_ENGINES}.tokenizers:Tokenizers", "tokenizers", "tokenizer.json",
             Capability.MARKERS | Capability.WRAP),
        Kind("hf", "transformers", f"{_ENGINES}.transformers:Transformers", "transformers", "folder",
             _ALL, limits="generates if torch is installed", family="tokenizers"),
        Kind("sentencepiece", "sentencepiece", f"{_ENGINES}.sentencepiece:SentencePiece", "sentencepiece",
             "sentencepiece", Capability.NONE),
        Kind("gguf", "llama.cpp", f"{_ENGINES}.llama_cpp:LlamaCpp", "llama-cpp-python", "gguf",
             _ALL, _extra("llama-cpp", "a C++ compiler"), "runs on a GGUF: --gguf FILE or convert"),
        Kind("exllamav2", "ExLlamaV2", f"{_ENGINES}.exllamav2:ExLlama", "exllamav2", "exl2",
             _ALL & ~Capability.WRAP, _extra("exllamav2", "torch"), "generates only with CUDA", family="tokenizers"),
    )
}  # fmt: skip


@dataclass(frozen=True)
class Column:
    """A backend as the matrix shows it: a kind, under its own name or one from models.yaml."""

    name: str
    kind: Kind

    @property
    def version(self) -> str | None:
        """None when the engine is not installed."""
        return _installed_version(self.kind.distribution)


@functools.cache
def _installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
