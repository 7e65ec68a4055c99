"""What all template engines share: which template a chat gets, and with which variables.

The records here are what the sandbox returns. That is the process in which a model's untrusted template is run.
"""

from __future__ import annotations

import bisect
import json
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from tokparity.backends.protocol import Chat, UnsupportedError

MINIJINJA = "minijinja"  # beside Python's Jinja, the sandbox runs this one, which is written in Rust
UNDEFINED = ...  # the value of a variable that the template must not be given at all
MAX_OUTPUT = 1_000_000  # a template that writes more characters than this is stopped with an error


class RefusedError(Exception):
    """The template called raise_exception. Findings store this class's name, so it cannot change."""


class ParsedTemplate(TypedDict):
    """What a template's source contains."""

    variables: dict[str, list[str]]  # the variables that a caller can pass, with the strings that each is compared to
    functions: list[str]  # those of the variables that the template calls
    literals: list[str]
    lines: dict[str, int]  # the first line of each name, key and literal
    has_mask: bool  # it has a {% generation %} block


@dataclass(frozen=True)
class Rendering:
    """What Python's Jinja made of one chat."""

    text: str  # after an error, this is what the template had written until then
    lines: list[tuple[int, int]]  # the offset and template line of each piece of text, and then of the error
    mask: list[tuple[int, int]]  # the spans that {% generation %} blocks wrote
    error_type: str | None  # the name of the class of the exception that the template raised
    error_message: str

    @property
    def error(self) -> str | None:
        return f"{self.error_type}: {self.error_message}" if self.error_type else None

    @property
    def is_refusal(self) -> bool:
        """Whether the error came from the template's own raise_exception. Any other error is a crash."""
        return self.error_type == RefusedError.__name__

    def line_at(self, offset: int) -> int | None:
        """Return the template line that wrote this offset of the text. At the text's end, that is the error's line."""
        if not self.lines:
            return None
        following = bisect.bisect_right(self.lines, offset, key=lambda piece: piece[0])
        return self.lines[max(0, following - 1)][1]


class Operation(TypedDict):
    """One filter, test, method or operator that a template evaluated, in a form that another engine can repeat."""

    line: int
    construct: str  # such as "the method lstrip"
    expression: str  # with the values of its operands written as literals
    printing: str  # `expression`, wrapped so that every engine should print its result in the same way
    printed: str  # what `printing` prints in Python


def template_name_for(chat: Chat, names: Container[str]) -> str:
    """Choose among named templates as transformers does: a chat with tools gets tool_use, if there is one."""
    return "tool_use" if "tools" in chat and "tool_use" in names else "default"


class StagedTemplates:
    """A folder's templates, for an engine that cannot find them by itself.

    staging.py writes them to a JSON file, in which each name has its source and its special-token variables.
    """

    def __init__(self, path: str) -> None:
        staged = json.loads(Path(path).read_bytes())
        self.folder = staged["folder"]
        self._templates = staged["templates"]

    def for_chat(self, chat: Chat) -> tuple[str, dict[str, Any]]:
        """Return the source that renders this chat, and the variables to give it."""
        name = template_name_for(chat, self._templates)
        if name not in self._templates:
            raise UnsupportedError("the folder has no chat template")
        source, tokens = self._templates[name]
        return source, with_defaults({**tokens, **chat})


def with_defaults(variables: dict[str, Any]) -> dict[str, Any]:
    """Add the variables that transformers always passes, and drop those that are UNDEFINED."""
    given = {"tools": None, "documents": None, "add_generation_prompt": False} | variables
    return {name: value for name, value in given.items() if value is not UNDEFINED}


def literal(value: object) -> str:
    """Write a value as a Jinja literal. Raises TypeError for a value that JSON cannot hold."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{literal(key)}: {literal(member)}" for key, member in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return "none" if value is None else json.dumps(value, ensure_ascii=False)
