"""The faults and rules that the configs of several servers and trainers share, and a way to look up their keys."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tokparity.core.documents import Document, Key
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.faults import FAIL, NO_PLACE, WARN, Fault, Fix
from tokparity.core.results import Place, Token
from tokparity.core.text import quote
from tokparity.facts.model import Model
from tokparity.facts.stops import is_word, reply_contents, terminator

_PRINT_THE_LINES = "Replace the setting with what `tokparity stops` prints for that program."


class ConfigMalformed(Fault, code="consumer-form", grade=FAIL, blame="consumer"):
    """A server's or trainer's config is written in a form that it cannot read."""

    hurts = "Whoever starts that server or trainer gets an error, or a setting that has no effect."
    advice = "Correct the line that the finding names."

    def summary(self) -> str:
        return f"the program that reads {self.place.file} fails on it, or misreads it"


class ConfigEncodingWrong(ConfigMalformed, grade=WARN):
    def cause(self) -> str:
        return f"{self.place}: the file has a byte-order mark, or is not UTF-8"

    def proposed_fix(self) -> Fix:
        return Fix("save it as UTF-8 with no byte-order mark")

    def values(self) -> dict[str, object]:
        return {"case": "encoding"}


class KeyInWrongCase(ConfigMalformed, grade=WARN):
    expected: str

    def cause(self) -> str:
        return f"{self.place}: the key is read only in lower case"

    def proposed_fix(self) -> Fix:
        return Fix(f"write it as {self.expected}")

    def values(self) -> dict[str, object]:
        return {"case": "key-case"}


class StopListFault(Fault, blame="consumer"):
    """A fault in a server's stop tokens. Each is cured by writing the right list in that server's syntax."""

    right_stops: Fix

    def proposed_fix(self) -> Fix:
        return self.right_stops


class ConfigLacksTurnEnd(StopListFault, code="consumer-runs-on", grade=FAIL):
    """A server's config lacks the end-of-turn token."""

    hurts = "That server's users see the model go on past its answer."
    advice = _PRINT_THE_LINES

    token: Token | None

    def summary(self) -> str:
        return f"replies never end: {self.place.file} does not make the server stop at {self.token}"


class ConfigStopsInsideReplies(StopListFault, code="consumer-cuts-short", grade=FAIL):
    """A server's config stops at a token that replies contain."""

    hurts = "That server's users lose the rest of a reply, with no error."
    advice = "Take the token out of the setting that the finding names. `tokparity stops` prints the right stop tokens."

    token: Token | None

    def summary(self) -> str:
        return f"the server cuts replies short: it stops at {self.token}"

    def cause(self) -> str:
        return f"{_source_of_stop(self.place)} has {self.token}, which replies contain"

    def values(self) -> dict[str, object]:
        return {"token": self.token}


class ConfigTokenUnknown(Fault, code="consumer-token-unknown", grade=FAIL, blame="consumer"):
    """The config names a token that this model lacks."""

    hurts = (
        "Whoever runs that program gets a setting that does not do what it says, often one copied from another model."
    )
    advice = _PRINT_THE_LINES


class StopIdUnknown(StopListFault, ConfigTokenUnknown):
    token_id: int
    vocabulary_size: int

    def summary(self) -> str:
        return f"the stop id {self.token_id} never ends a reply: it is not a token of this model"

    def cause(self) -> str:
        source = _source_of_stop(self.place)
        return f"{source} has {self.token_id}, and the vocabulary has {self.vocabulary_size:,} tokens"

    def values(self) -> dict[str, object]:
        return {"id": self.token_id, "size": self.vocabulary_size}


class StopTextUnknown(StopListFault, ConfigTokenUnknown):
    text: str

    def summary(self) -> str:
        return f"the stop token {quote(self.text)} never ends a reply: it is not a token of this model"


class ConfigSpecialTokenDiffers(Fault, code="consumer-id-differs", grade=FAIL, blame="consumer"):
    """The config's BOS, EOS or UNK is not the tokenizer's."""

    hurts = "Whoever trains or serves with that config gets an error, or other special tokens than the model knows."
    advice = (
        "Give the config the tokenizer's token, which `tokparity stops` prints. "
        "If your data was tokenized with the other one on purpose, accept the finding under `known:`."
    )


def _source_of_stop(place: Place) -> str:
    return "the tokenizer's EOS, which the server always adds," if place == NO_PLACE else str(place)


@dataclass(frozen=True)
class ConfigValue:
    """A value in a YAML or JSON config, with its place. `value` is None where the key is absent.

    Indexing never raises. It also finds a key that was typed in the wrong case, and adds a fault to `typing_faults`.
    """

    document: Document
    key: Key
    value: Any
    typing_faults: list[Fault]  # shared by all the values of one config

    @classmethod
    def root(cls, document: Document, typing_faults: list[Fault]) -> Self:
        return cls(document, (), document.data, typing_faults)

    def __getitem__(self, name: str) -> "ConfigValue":
        mapping = self.value if isinstance(self.value, dict) else {}
        as_typed = name
        if name not in mapping:
            as_typed = next((key for key in mapping if key.lower() == name.lower()), name)
        child = self._child(as_typed, mapping.get(as_typed))
        if as_typed != name:
            self.typing_faults.append(KeyInWrongCase(place=child.place, expected=name))
        return child

    def elements(self) -> list["ConfigValue"]:
        """Return the elements of a list. Any other value that is present counts as a list of one."""
        if isinstance(self.value, list):
            return [self._child(index, element) for index, element in enumerate(self.value)]
        return [] if self.value is None else [self]

    @property
    def is_true(self) -> bool:
        return str(self.value).lower() in ("true", "yes", "on", "1")

    @property
    def is_in_file(self) -> bool:
        """Whether the key is written down, even with a null value."""
        return self.key in self.document.lines

    @property
    def place(self) -> Place:
        return Place(str(self.document.path), self.key, line=self.document.line(self.key))

    def _child(self, key: str | int, value: Any) -> "ConfigValue":
        return ConfigValue(self.document, (*self.key, key), value, self.typing_faults)


def encoding_faults(path: Path, *, accepts_mark: bool) -> Iterator[Fault]:
    """These programs open their files as UTF-8. YAML allows a byte-order mark there, and INI and JSON do not."""
    accepted = ("utf-8", "utf-8-sig") if accepts_mark else ("utf-8",)
    if json.detect_encoding(path.read_bytes()) not in accepted:
        yield ConfigEncodingWrong(place=Place(str(path), line=1))


def chosen_section(path: Path, sections: list[str], requested: str | None, model_name: str) -> str:
    """Choose this model's section in a config that may serve several models."""
    if requested is not None:
        if requested in sections:
            return requested
        problem = f"there is no [{requested}]"
    elif model_name in sections:
        return model_name
    elif len(sections) == 1:
        return sections[0]
    else:
        problem = "say which section is this model's with `section:`"
    raise TokparityError(f"{path}: {problem}. {suggest(requested or model_name, sections)}")


def wrong_stop_faults(model: Model, stops: dict[int, Place], right_stops: Fix) -> Iterator[Fault]:
    """Find the stop ids that are not tokens, or that replies contain. The server's built-in EOS has NO_PLACE."""
    end = terminator(model)
    vocabulary = model.vocabulary
    for token_id, place in stops.items():
        fix = right_stops
        if place == NO_PLACE:  # no list in the server's config takes that EOS away
            fix = Fix(f"set eos_token_id to {end} at the top level of config.json")
        if token_id not in vocabulary.tokens:
            yield StopIdUnknown(place=place, token_id=token_id, vocabulary_size=vocabulary.size, right_stops=fix)
        elif token_id != end and (token_id in reply_contents(model) or is_word(model, token_id)):
            yield ConfigStopsInsideReplies(place=place, token=vocabulary.token(token_id), right_stops=fix)
