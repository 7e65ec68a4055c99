"""A kind joins one engine to a format and a runtime, and says what it can do."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Flag, auto

from tokparity.backends.runtimes import Runtime


class Capability(Flag):
    """What an engine can do. A check names the capabilities that it needs, and never an engine."""

    NONE = 0
    MARKERS = auto()  # finds added tokens in text
    WRAP = auto()  # adds BOS and the like by itself
    CHAT = auto()  # gives the ids of a chat
    GENERATE = auto()  # runs a model through its own loop
    RENDER = auto()  # has a template engine of its own
    ANSWER = auto()  # parses a reply into a message
    TEXT = auto()  # tokenizes text in bulk; this follows from Kind.tokenizes
    LIVE = auto()  # is the deployment that --endpoint names
    ADAPTERS = auto()  # serves a PEFT adapter on top of its base, without merging the two
    WEIGHTS = auto()  # runs the model's real weights; this follows from Kind.weights_target
    BUILD = auto()  # builds the model's own class at toy size
    STEPS = auto()  # can be given several tokens in one step, as speculative decoding gives them


TOKENIZES = Capability.MARKERS | Capability.WRAP
EVERYTHING = TOKENIZES | Capability.CHAT | Capability.GENERATE
# The reason that a check does not apply to an engine without each capability.
LACKS = {
    Capability.MARKERS: "special tokens are plain text to {}",
    Capability.WRAP: "adding BOS and EOS is the caller's job in {}",
    Capability.CHAT: "{} has no chat path that gives ids",
    Capability.GENERATE: "{} does not generate",
    Capability.RENDER: "{} has no template engine of its own",
    Capability.ANSWER: "{} does not parse replies",
    Capability.TEXT: "{} offers no way to tokenize text in bulk",
    Capability.LIVE: "{} is not a running deployment",
    Capability.ADAPTERS: "{} is given an adapter only as if it were merged",
    Capability.WEIGHTS: "tokparity does not give {} the real weights",
    Capability.BUILD: "tokparity builds the model's own class in transformers, and not in {}",
    Capability.STEPS: "tokparity cannot choose how many tokens {} streams at a time",
}


@dataclass(frozen=True)
class StopTokens:
    """The tokens at which a model's replies should end."""

    texts: dict[int, str]  # by id, with the end-of-turn token first
    special: frozenset[int]  # those of the ids that are special tokens
    eos: int | None  # the GGUF's EOS, or the release's if no GGUF was given
    in_gguf: tuple[int, ...] | None  # the ids that the GGUF's stop keys hold, or None if no GGUF was given


@dataclass(frozen=True)
class StopSetting:
    """How an engine's user tells it where to stop."""

    write: Callable[[StopTokens], str]
    where: str | None = None  # such as "In each request", or None if `write` gives flags for the start command


IN_GENERATION_CONFIG = StopSetting(
    lambda stops: json.dumps({"eos_token_id": list(stops.texts)}), "In generation_config.json"
)


@dataclass(frozen=True)
class Kind:
    """All that is peculiar to one engine, apart from the adapter that runs it."""

    name: str  # the name of its column
    title: str  # what findings call the engine
    target: str  # the Engine subclass, as module:class
    reads: str  # a key of staging.READABLE
    can: Capability
    runtime: Runtime = Runtime()  # noqa: RUF009 (it is frozen)
    distribution: str = ""  # for a library, the package whose version the report gives
    package: str | None = None  # the library's import name, if that is not the distribution's
    install: str = "reinstall tokparity"  # how to get the engine when it is missing
    supported: str = ""  # the versions of the engine that the adapter is known to fit
    # What the engine itself gets wrong on every model. The self-test leaves that out, so that a check can report it.
    always_fails: Capability = Capability.NONE
    limits: str = ""  # a remark for `tokparity backends`
    by_default: bool = False  # whether it runs without being named
    family: str | None = None  # the engine that it is built on, since agreement within a family proves little
    reads_eot: bool = False  # whether it stops on a GGUF's eot and eom keys as well as on its EOS
    reads_config_ids: bool = False  # whether it takes BOS and EOS from config.json when other files name them too
    tokenizes: bool = True  # if not, it gets only the checks that name one of its capabilities
    program: str = ""  # a library's command, whose interpreter is used if the library is not installed here
    weights_target: str = ""  # the WeightsRunner subclass, as module:class, if it can run real weights
    stand_in: Kind | None = None  # another way to run the same engine, which fills the column if this one is missing

    heading: str = ""  # the heading of its column in reports, where `title` would be unclear
    description: str = ""  # one sentence for readers of a site
    order: int = 1000  # columns run in this order
    is_deployed: bool = False  # people run models with it, so it is more than a tokenizer library
    uses_chat_template: bool = True  # if not, a fault of the Jinja template does not reach its users
    uses_chat_template_since: tuple[int, ...] | None = None  # the version from which it does, if it once did not
    # The command that starts it. It may have {model} for the folder or hub id, {gguf}, {modelfile} and {name}.
    start: str = ""
    start_from_hub: str = ""  # the command for a GGUF on the hub, with {repo} and {file}
    trust_flag: str = ""  # the flag that lets it run a repository's own code
    stop_setting: StopSetting | None = None
    # Where its user must name parsers: for each key of models.yaml, the flag that goes before the parser's name.
    parser_flags: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def column_title(self) -> str:
        return self.heading or self.title

    @property
    def capabilities(self) -> Capability:
        capabilities = self.can
        if self.tokenizes:
            capabilities |= Capability.TEXT
        if self.weights_target:
            capabilities |= Capability.WEIGHTS
        return capabilities

    @property
    def is_built_in(self) -> bool:
        return self.target.startswith("tokparity.")

    @property
    def packages(self) -> set[str]:
        """The import names of the engine's packages. A change to one of them makes cached results stale."""
        names = (self.package or self.distribution.replace("-", "_"), self.family)
        return {name for name in names if name}


def version_numbers(version: str) -> tuple[int, ...]:
    """Turn a version such as "0.30.1-rc2" into numbers that can be compared."""
    return tuple(map(int, re.findall("[0-9]+", version)))


def install_extra(name: str, needs: str = "") -> str:
    """Say how to install one of tokparity's extras."""
    advice = f"install tokparity with its [{name}] extra"
    return f"{advice}, which needs {needs}" if needs else advice
