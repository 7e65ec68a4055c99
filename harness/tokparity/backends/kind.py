"""A kind joins one engine to a format and a runtime, and says what it can do."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Flag, auto

from tokparity.backends.runtimes import Runtime


class Capability(Flag):
    NONE = 0
    MARKERS = auto()  # finds added tokens in text
    WRAP = auto()  # adds BOS and the like by itself
    CHAT = auto()
    GENERATE = auto()
    RENDER = auto()  # has a template engine of its own
    ANSWER = auto()  # parses a reply into a message
    TEXT = auto()  # see Kind.tokenizes
    LIVE = auto()  # is the deployment that --endpoint names
    ADAPTERS = auto()  # serves a PEFT adapter on top of its base, without merging the two


TOKENIZES = Capability.MARKERS | Capability.WRAP
EVERYTHING = TOKENIZES | Capability.CHAT | Capability.GENERATE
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

    name: str
    title: str
    target: str  # the Engine subclass, as module:class
    reads: str  # a key of staging.READABLE
    can: Capability
    runtime: Runtime = Runtime()  # noqa: RUF009 (it is frozen)
    distribution: str = ""  # for a library
    package: str | None = None  # its import name, where that is not the distribution's
    install: str = "reinstall tokparity"
    limits: str = ""
    by_default: bool = False  # else it runs only when named
    family: str | None = None  # the engine that it is built on: their agreeing proves little
    reads_eot: bool = False  # whether it stops on a GGUF's eot and eom keys as well as on its EOS
    reads_config_ids: bool = False  # whether it takes BOS and EOS from config.json when other files name them too
    tokenizes: bool = True  # else it gets only the checks that name one of its capabilities
    program: str = ""  # a library's command: where the library is not installed here, its interpreter is used
    stand_in: Kind | None = None  # the same engine in another form, which fills the column where this one is missing

    heading: str = ""  # of its column in reports, where `title` alone would be unclear
    description: str = ""  # one sentence for readers of a site
    order: int = 1000  # columns run in this order
    is_deployed: bool = False  # people run models with it, so it is more than a tokenizer library
    start: str = ""  # the command that starts it, with {model} for the folder or hub id and {gguf} for the GGUF
    stop_setting: StopSetting | None = None
    # Where its user must name parsers: for each key of models.yaml, the flag that goes before the parser's name.
    parser_flags: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def column_title(self) -> str:
        return self.heading or self.title

    @property
    def capabilities(self) -> Capability:
        return self.can | Capability.TEXT if self.tokenizes else self.can

    @property
    def is_cached(self) -> bool:
        """Another package's adapter may run a program or load a library, a change to which would go unseen."""
        return self.runtime.is_cached and self.target.startswith("tokparity.")

    @property
    def packages(self) -> set[str]:
        """Those of the engine, a change to which ends cached results."""
        return {self.package or self.distribution.replace("-", "_"), self.family or ""} - {""}


def extra(name: str, needs: str = "") -> str:
    return f"install tokparity with its [{name}] extra" + (f", which needs {needs}" if needs else "")
