"""What the sandbox tells of a template."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, TypedDict

from tokparity.backends.protocol import Chat, UnsupportedError

WITHOUT_PYTHON = "minijinja"  # the other Jinja that the sandbox has
UNDEFINED = ...  # as the value of a variable that a template is not given at all


class Reading(TypedDict):
    variables: dict[str, list[str]]  # those that its caller gives, each with the texts that it is compared with
    literals: list[str]
    lines: dict[str, int]  # where each name, key and literal first stands
    has_mask: bool


class Rendering(TypedDict):
    text: str  # as far as the template came
    error: str | None
    lines: list[tuple[int, int]]  # where each piece of the text starts, and the template's line; last, that of an error
    mask: list[tuple[int, int]]  # what {% generation %} wrote


class Operation(TypedDict):
    line: int
    construct: str  # such as "the method lstrip"
    expression: str  # with the values that it had
    shown: str  # the same, made to print its result
    text: str  # what that prints


MAX_OUTPUT = 1_000_000  # characters


class StagedTemplates:
    def __init__(self, path: str) -> None:
        staged = json.loads(Path(path).read_bytes())
        self.folder, self._templates = staged["folder"], staged["templates"]

    def for_chat(self, chat: Chat) -> tuple[str, dict[str, Any]]:
        """The source and its variables, chosen as transformers does."""
        name = "tool_use" if "tools" in chat and "tool_use" in self._templates else "default"
        if name not in self._templates:
            raise UnsupportedError("the folder has no chat template")
        source, tokens = self._templates[name]
        return source, with_defaults({**tokens, **chat})


def with_defaults(variables: dict[str, Any]) -> dict[str, Any]:
    """Those that transformers and transformers.js pass."""
    given = {"tools": None, "documents": None, "add_generation_prompt": False} | variables
    return {name: value for name, value in given.items() if value is not UNDEFINED}


def literal(value: object) -> str:
    """Raises TypeError for what JSON has no form of."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return "none" if value is None else json.dumps(value, ensure_ascii=False)
