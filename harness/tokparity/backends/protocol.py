"""The interface of an engine's adapter, and the messages that pass between tokparity and a worker."""

from __future__ import annotations

import importlib
import marshal
import struct
import traceback
from abc import ABC, abstractmethod
from array import array
from datetime import datetime
from enum import IntEnum
from typing import IO, Any, Literal, NotRequired, TypedDict

Ids = tuple[int, ...]

# A template that prints the date is given this time, so that two renderings can be compared.
CLOCK = datetime(2025, 3, 14, 9, 26, 53)

ADAPTER_FOLDER = "adapter"  # where a PEFT adapter is staged, within the folder of its base's weights

# These mean a bug when our code raises them, since an adapter reports a refusal as ValueError or RuntimeError.
_MISTAKES = (TypeError, AttributeError, LookupError, NameError, ImportError, AssertionError, NotImplementedError)
_LENGTH = struct.Struct("<Q")
_MARSHAL_VERSION = 4  # every Python 3 that a worker may run under reads this version

_lazy_modules: list[_LazyModule] = []


class Source(TypedDict, total=False):
    """The model that an adapter is to load."""

    path: str  # a folder or a file, whichever the engine reads
    trust_remote_code: bool
    hub_id: str  # the id by which users load the model, if it is from the hub
    other_files: list[str]  # the names of the weight files and the like, which only a local folder really holds
    url: str  # the server's address, if the engine is a server
    scratch: str  # a folder for a server's state, which tokparity removes however the worker ends
    log: str  # the file with the output of a server that tokparity started


class WeightsSource(TypedDict, total=False):
    """The real weights that a WeightsRunner is to load. It is empty if the runner is only asked about the GPU."""

    path: str  # a folder or a file, whichever the engine reads
    trust_remote_code: bool
    on_gpu: bool
    threads: int
    vocabulary_size: int
    adapter_rows: int  # the rows of the embeddings that a PEFT adapter has saved, or 0


class Description(TypedDict, total=False):
    """What an engine tells about the model that it has loaded."""

    size: int  # the number of tokens
    roles: dict[str, int | None]  # the ids of BOS, EOS and so on; a role that the engine does not have is left out
    stops: list[int]  # the ids at which it stops when the caller passes all that the files name
    default_stops: list[int]  # the ids at which it stops when the caller passes none, if those differ
    stops_error: str  # why it could not read its stop ids
    infill: dict[str, int | None]  # the prefix, suffix and middle tokens, if it builds fill-in-the-middle prompts
    never_decoded: list[int]  # ids that decoding drops even when special tokens are kept
    pipeline: dict[str, Any]  # the loaded tokenizer.json, without vocabulary and merges
    tokenizer_class: str
    lacks: list[str]  # the names of its kind's capabilities that it does not have for this model
    cannot_generate: str  # why it cannot generate on this machine
    adapter_refusal: str  # why it would not serve this PEFT adapter unmerged; empty if it would
    chat_refusal: str  # why only its tokenizer for plain text loaded, and not the one for chats
    device: str  # the GPU on which it generates
    build: str  # the version of the engine itself, where the installed package is only a binding
    # All that it took from outside the tokenizer files, beyond the keys above. Without it, models share no results.
    state: str
    reads_eot: bool  # overrides Kind.reads_eot, where that depends on the model
    # For an engine that runs another template than the Jinja one: whether that is_bare, has_parser, has_calls and
    # has_reasoning, and whether the engine is_outdated, so that a later version would run the Jinja.
    own_template: dict[str, bool]
    always_shows_special: bool  # its decoding cannot skip special tokens
    parsers: dict[str, list[str]]  # the parsers that a user can name, for each key of Kind.parser_flags
    prompts_as_text: bool  # it takes no ids as a prompt, so a script's cue must be a word that it encodes as one token


class Chat(TypedDict, total=False):
    """A conversation, as the arguments of `apply_chat_template`."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    add_generation_prompt: bool


class Prompt(TypedDict):
    """One input to `Engine.generate`."""

    ids: Ids
    limit: int  # the most tokens to generate
    script: Ids  # what the probe writes if nothing stops it, for engines that return text and a count but no ids


class Reply(TypedDict):
    """What an engine generated for one prompt."""

    ids: Ids  # they include the token that stopped the reply
    chunks: list[str] | None  # the text as it was streamed, or None if it was not


class Request(TypedDict):
    """One request to a chat endpoint."""

    chat: Chat  # any further key of it is a variable for the template, such as enable_thinking
    stream: bool
    prompt: Ids  # the chat as the release's own template and tokenizer encode it
    script: Ids  # what the probe answers, including the token that should end the answer
    parsers: dict[str, str]
    cuts: NotRequired[Ids]  # where in the script one step ends and the next begins; by default, after every token


class Answer(TypedDict, total=False):
    """The message that a client gets from a chat endpoint."""

    content: str
    thought: str  # the reasoning
    calls: list[tuple[str, str]]  # each tool call's name, and its arguments as JSON text
    finish: str  # the finish_reason
    error: str
    error_type: str  # the name of the exception's class, where the adapter has caught one
    ids: Ids  # the sampled tokens, including the one that stopped the reply
    tokens: list[str]  # the sampled tokens as text, for a server that gives no ids
    count: int  # the number of sampled tokens
    lacks_parser: str  # the engine's own sign that it cannot parse this model's tool calls
    parser_settings: list[tuple[str, str, str]]  # settings that may give it a parser, each as file, key and value


class ServerTokens(TypedDict, total=False):
    """How a running server tokenized a text or a chat, as far as it tells. This is empty if it tells nothing."""

    ids: Ids
    prompt: str
    count: int
    error: str


class Ending(IntEnum):
    """How a call to a worker ended. The worker sends this with the result, or with the error's type and message."""

    ANSWERED = 0
    UNSUPPORTED = 1
    LIBRARY_MISSING = 2
    ENGINE_RAISED = 3
    ADAPTER_BROKE = 4


class UnsupportedError(Exception):
    """The engine does not claim to run this sort of model."""


class MissingLibraryError(Exception):
    """The engine could load this model, but only with a library that is not installed."""


class AdapterError(Exception):
    """tokparity's own code does not fit this version of the engine."""


def is_our_bug(error: BaseException) -> bool:
    """Tell whether tokparity's own code caused this error, as it does when an engine has changed its interface."""
    if isinstance(error, AdapterError):
        return True
    if isinstance(error, AttributeError) and type(getattr(error, "obj", None)).__module__.startswith("tokparity."):
        return True  # the engine looked for an attribute that one of our stand-in objects lacks
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_raised_by_us = bool(modules) and modules[-1].partition(".")[0] in ("tokparity", "__main__")
    if is_raised_by_us and isinstance(error, _MISTAKES):
        return True
    is_unknown_route = isinstance(error, OSError) and getattr(error, "code", None) in (404, 405)
    return is_unknown_route and "tokparity.backends.web" in modules


Task = Literal["call", "batch", "save_model", "save_tokenizer", "process"]  # the ordinary uses of a model


class Trial(TypedDict, total=False):
    """How one use of a toy model went. It is empty if all went well."""

    not_tried: str  # why nothing can be learnt from it
    error: str
    may_be_ours: bool  # the error may come from the way in which the model was made small
    counts: tuple[int, int]  # the placeholders in the prompt, and the number that the model has features for
    differs: bool  # two outputs that should be equal are not


class Engine(ABC):
    """An adapter: one model's tokenizer, loaded by one engine in a worker. Its methods return plain built-in types."""

    @classmethod
    def prepare(cls) -> None:
        """Import the engine, once, as the worker starts.

        That way several engines import at the same time, and a failed import is not blamed on a model.
        """
        for module in _lazy_modules:
            module._load()

    @classmethod
    def environment(cls, source: Source) -> dict[str, str]:
        """Return the environment variables that the engine's server needs for this model."""
        return {}

    @abstractmethod
    def __init__(self, source: Source) -> None: ...

    def describe(self) -> Description:
        return {}

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        """Encode texts, with added tokens as their ids. `wrap` adds BOS and the like, as the engine does by default."""
        raise UnsupportedError("this engine gives no ids of text")

    def encode_packed(self, texts: list[str], wrap: bool) -> list[bytes]:
        """Encode texts to arrays of 32-bit integers, which can be sent and compared without being unpacked."""
        return [array("i", ids).tobytes() for ids in self.encode(texts, wrap)]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        raise UnsupportedError("this engine gives no text of ids")

    def pieces(self, ids: list[int]) -> list[str]:
        """Return each id's entry in the vocabulary, as it is stored."""
        raise UnsupportedError("this engine does not expose its vocabulary")

    def normalize(self, texts: list[str], _: bool) -> list[str]:
        """Apply the tokenizer's normalizer. The flag is unused, and is there because every bulk call has one."""
        raise UnsupportedError("this engine does not expose its normalizer")

    def render(self, chat: Chat) -> str:
        """Render a chat with the engine's own template engine."""
        raise UnsupportedError("this engine applies no template")

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        """Return the ids that the model is given for a chat. `rendered` is its text, from `render` or else Jinja."""
        return self.encode([rendered], False)[0]

    def prepare_to_generate(self) -> None:  # noqa: B027
        """Do now, in idle time, any slow work that the first call of `generate` would otherwise do."""

    def prepare_to_answer(self) -> None:  # noqa: B027
        """Do now, in idle time, any slow work that the first call of `answer` would otherwise do."""

    def generate(self, probe: str, prompts: list[Prompt], default_stops: bool) -> list[Reply]:
        """Run the probe, a tiny model at this path that writes a set script, through the engine's own loop."""
        raise UnsupportedError("this engine does not generate")

    def answer(self, probe: str, requests: list[Request]) -> list[Answer]:
        """Serve the probe at this path, and ask its chat endpoint. An engine that cannot generate is fed the script."""
        raise UnsupportedError("this engine parses no replies")

    def use_toy_model(self, task: Task, *arguments: object) -> Trial:
        """Build the model's own class at toy size, and do one of the ordinary things with it."""
        raise UnsupportedError("this engine builds no model")

    def close(self) -> None:  # noqa: B027 (most engines hold nothing that needs it)
        """Free whatever garbage collection would not."""


class WeightsRunner(ABC):
    """A model's real weights in one engine, in a worker. They are loaded on first use, as that may take minutes."""

    def __init__(self, source: WeightsSource) -> None:
        self.source = source

    @abstractmethod
    def free_gpu_memory(self) -> int:
        """Return the bytes that are free on the GPU, or 0 if the engine can use none."""

    @abstractmethod
    def missing_tensors(self) -> list[str]:
        """Load the model, and name the tensors that the engine had to make up."""

    @abstractmethod
    def stop_probability(self, ids: Ids, stop_ids: list[int]) -> float:
        """Return the probability that one of `stop_ids` follows these ids."""

    @abstractmethod
    def reply(self, prompt: Ids, stop_ids: list[int], limit: int) -> Ids:
        """Generate greedily, up to and with the first stop token."""

    @abstractmethod
    def close(self) -> None:
        """Free the model's memory."""


class _LazyModule:
    """Stands for a module, and imports it when an attribute is first used."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._module: Any = None

    def _load(self) -> Any:
        if self._module is None:
            self._module = importlib.import_module(self._name)
        return self._module

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(self._load(), attribute)
        vars(self)[attribute] = value  # so that later uses do not come through here
        return value


def lazy(name: str) -> Any:
    """Name a module that only the worker imports, so that one file can hold both a Kind and its adapter."""
    module = _LazyModule(name)
    _lazy_modules.append(module)
    return module


def unpack(packed: bytes) -> Ids:
    """Turn a result of `Engine.encode_packed` into ids."""
    return tuple(array("i", packed))


def send(stream: IO[bytes], message: Any) -> None:
    """Write one message, after its length."""
    # marshal is several times as fast as JSON on lists of ids, and runs no code.
    data = marshal.dumps(message, _MARSHAL_VERSION)
    stream.write(_LENGTH.pack(len(data)))
    stream.write(data)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """Read one message, or raise EOFError if the other process has gone."""
    prefix = stream.read(_LENGTH.size)
    if len(prefix) < _LENGTH.size:
        raise EOFError
    (length,) = _LENGTH.unpack(prefix)
    data = stream.read(length)
    if len(data) < length:
        raise EOFError
    return marshal.loads(data)
