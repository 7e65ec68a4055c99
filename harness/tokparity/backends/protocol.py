"""What an engine must do, and how messages cross the pipe to its worker."""

from __future__ import annotations

import importlib
import marshal
import struct
import traceback
from abc import ABC, abstractmethod
from array import array
from datetime import datetime
from enum import IntEnum
from typing import IO, Any, TypedDict

Ids = tuple[int, ...]

# Templates that print the date see this time, so that two copies can be compared.
CLOCK = datetime(2025, 3, 14, 9, 26, 53)

# An adapter passes an engine's refusal on as a ValueError or a RuntimeError, and never as one of these.
_MISTAKES = (TypeError, AttributeError, LookupError, NameError, ImportError, AssertionError, NotImplementedError)
_LENGTH = struct.Struct("<Q")
_MARSHAL_VERSION = 4  # read by every Python 3 that a worker may run under


_lazy_modules: list[_LazyModule] = []


class Source(TypedDict, total=False):
    path: str  # a folder or a file, whichever the engine reads
    trust_remote_code: bool
    hub_id: str  # by which users load the model, if it is from the hub
    other_files: list[str]  # the names of its weights and the like, which are not in the folder unless it is local
    url: str  # of the server, where there is one
    scratch: str  # a folder for a server's state, which tokparity removes however the worker ends
    log: str  # the file that has the output of a server that tokparity started


class Description(TypedDict, total=False):
    size: int
    roles: dict[str, int | None]  # a role that the engine does not have is left out
    stops: list[int]  # where the engine stops when used with care
    default_stops: list[int]  # where it stops if the caller says nothing, when that differs
    stops_error: str
    infill: dict[str, int | None]  # the prefix, suffix and middle markers, if it builds such prompts itself
    never_decoded: list[int]  # ids that decoding drops even when special tokens are kept
    pipeline: dict[str, Any]  # the loaded tokenizer.json, without vocabulary and merges
    tokenizer_class: str
    lacks: list[str]  # the capabilities of its kind that it does not have for this model, by name
    cannot_generate: str
    adapter_refusal: str  # of one that serves PEFT adapters without merging them: why not this one, or else empty
    chat_refusal: str  # why only its tokenizer for plain text loaded
    device: str
    build: str  # of the engine itself, where the distribution only binds it
    # What it took from outside the tokenizer files, beyond the keys above. Without this, no results are shared.
    state: str
    reads_eot: bool  # where that depends on the model: see Kind
    own_template: dict[str, bool]  # of one that runs no Jinja: is_bare, has_parser, has_calls and has_thoughts
    always_shows_special: bool  # its decoding cannot skip special tokens
    parsers: dict[str, list[str]]  # where its user must name them: the choices for each key of an entry
    prompts_as_text: bool  # it generates from text alone, so a script's cue must be a word that it encodes whole


class Chat(TypedDict, total=False):
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    add_generation_prompt: bool


class Prompt(TypedDict):
    ids: Ids
    limit: int
    script: Ids  # what the probe writes if nothing stops it, for engines that give text and a count but no ids


class Reply(TypedDict):
    ids: Ids  # with the token that stopped it
    chunks: list[str] | None  # the text as it was streamed; None if it was not


class Request(TypedDict):
    """One to a chat endpoint."""

    chat: Chat  # any other key of it is a switch of the template
    stream: bool
    prompt: Ids  # as the release's own template and tokenizer make it
    script: Ids  # what the probe answers, with the token that should end it
    parsers: dict[str, str]


class Answer(TypedDict, total=False):
    """The message that a client gets."""

    content: str
    thought: str
    calls: list[tuple[str, str]]  # each name, with its arguments as JSON text
    finish: str
    error: str
    error_type: str  # the name of the exception's class, for a server that runs inside the worker
    ids: Ids  # that were sampled, with the one that stopped it
    tokens: list[str]  # the same as text, for a server that tells no ids
    count: int  # of those, for a server that does not tell which
    lacks_parser: str  # the engine's own sign that it knows no way to read this model's calls
    parser_settings: list[tuple[str, str, str]]  # each a file, a key and a value that may give it a way


class ServerTokens(TypedDict, total=False):
    """What a running deployment tells of a text or a chat. Empty if it tells nothing."""

    ids: Ids
    prompt: str
    count: int
    error: str


class Ending(IntEnum):
    """How a call to a worker ended. It crosses the pipe beside the result, or the error's type and message."""

    ANSWERED = 0
    UNSUPPORTED = 1
    LIBRARY_MISSING = 2
    ENGINE_RAISED = 3
    ADAPTER_BROKE = 4


class UnsupportedError(Exception):
    """The engine does not claim to run this sort of model."""


class MissingLibraryError(Exception):
    """The engine would load this model, with a library that is not installed."""


class AdapterError(Exception):
    """tokparity's own code does not fit this version of the engine."""


def is_our_bug(error: BaseException) -> bool:
    """Whether tokparity's own code raised this by mistake, as when an engine has changed its interface."""
    if isinstance(error, AdapterError):
        return True
    if isinstance(error, AttributeError) and type(getattr(error, "obj", None)).__module__.startswith("tokparity."):
        return True  # the engine looked for something on one of our stand-ins
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_raised_by_us = bool(modules) and modules[-1].partition(".")[0] in ("tokparity", "__main__")
    is_unknown_route = isinstance(error, OSError) and getattr(error, "code", None) in (404, 405)
    return (is_raised_by_us and isinstance(error, _MISTAKES)) or (
        is_unknown_route and "tokparity.backends.web" in modules
    )


class Engine(ABC):
    """One tokenizer, loaded by one engine. Everything returned is made of plain built-in types."""

    @classmethod
    def prepare(cls) -> None:
        """Called once as the worker starts, so that engines import side by side and a failure to is not the model's."""
        for module in _lazy_modules:
            module._load()

    @classmethod
    def environment(cls, source: Source) -> dict[str, str]:
        """The variables that its server needs for this model."""
        return {}

    @abstractmethod
    def __init__(self, source: Source) -> None: ...

    def describe(self) -> Description:
        return {}

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        """Markers in the text become their ids. `wrap` adds BOS and the like, as the engine does by default."""
        raise UnsupportedError("this engine gives no ids of text")

    def encode_packed(self, texts: list[str], wrap: bool) -> list[bytes]:
        """The ids as 32-bit integers, which cross the pipe and compare without being unpacked."""
        return [array("i", ids).tobytes() for ids in self.encode(texts, wrap)]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        raise UnsupportedError("this engine gives no text of ids")

    def pieces(self, ids: list[int]) -> list[str]:
        """Each id's entry in the vocabulary, as stored."""
        raise UnsupportedError("this engine does not expose its vocabulary")

    def normalize(self, texts: list[str], _: bool) -> list[str]:
        """The texts after the normalizer that the tokenizer declares."""
        raise UnsupportedError("this engine does not expose its normalizer")

    def render(self, chat: Chat) -> str:
        """The prompt that the engine's own template engine makes of this chat."""
        raise UnsupportedError("this engine applies no template")

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        """The ids that the model is given for this chat, which `render`, or else Jinja, has made into `rendered`."""
        return self.encode([rendered], False)[0]

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        """Run the probe model at this path through the engine's own loop."""
        raise UnsupportedError("this engine does not generate")

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        """Serve the probe at this path, and ask its chat endpoint. One that cannot generate is fed each script."""
        raise UnsupportedError("this engine parses no replies")

    def close(self) -> None:  # noqa: B027 (most engines hold nothing that needs it)
        """Free what garbage collection does not."""


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name, self._module = name, None

    def _load(self) -> Any:
        self._module = self._module or importlib.import_module(self._name)  # type: ignore[assignment]
        return self._module

    def __getattr__(self, attribute: str) -> Any:
        vars(self)[attribute] = value = getattr(self._load(), attribute)
        return value


def lazy(name: str) -> Any:
    """A module that only the worker imports, so that one file can hold both a Kind and its adapter."""
    _lazy_modules.append(_LazyModule(name))
    return _lazy_modules[-1]


def unpack(packed: bytes) -> Ids:
    return tuple(array("i", packed))


def send(stream: IO[bytes], message: Any) -> None:
    # marshal is several times as fast as JSON on lists of ids, and runs no code.
    data = marshal.dumps(message, _MARSHAL_VERSION)
    stream.write(_LENGTH.pack(len(data)))
    stream.write(data)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """Raises EOFError when the other side has gone."""
    prefix = stream.read(_LENGTH.size)
    if len(prefix) < _LENGTH.size:
        raise EOFError
    (length,) = _LENGTH.unpack(prefix)
    if len(data := stream.read(length)) < length:
        raise EOFError
    return marshal.loads(data)
