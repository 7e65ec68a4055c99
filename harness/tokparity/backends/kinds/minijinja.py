"""A chat template through minijinja, which the servers that are written in Rust use."""

from __future__ import annotations

import json
from typing import Any, NoReturn

from tokparity.backends.kind import Capability, Kind
from tokparity.backends.memory import limit_memory
from tokparity.backends.protocol import CLOCK, Chat, Description, Engine, Source, lazy
from tokparity.backends.rendering import MAX_OUTPUT, StagedTemplates, literal

library = lazy("minijinja")
KIND = Kind(
    name="minijinja",
    title="minijinja",
    target=f"{__name__}:MiniJinja",
    reads="templates",
    can=Capability.RENDER,
    distribution="minijinja",
    limits="runs only when named; renders, and does not tokenize",
    tokenizes=False,
    description="The chat template in the Jinja of servers that are written in Rust.",
    order=150,
)
_FUEL = 5_000_000  # instructions


class TemplateError(Exception):
    pass


def _refuse(message: str) -> NoReturn:
    raise TemplateError(f"the template calls raise_exception: {message}")


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Servers replace minijinja's own filter, which escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def rendered(source: str, variables: dict[str, Any]) -> str:
    """With no loader, so that a template can read no file."""
    environment = library.Environment(
        trim_blocks=True, lstrip_blocks=True, pycompat=True, fuel=_FUEL, filters={"tojson": _to_json},
        globals={"raise_exception": _refuse, "strftime_now": lambda pattern: CLOCK.strftime(pattern)},
    )  # fmt: skip
    # Passed as Python's objects, they would bring along Python's methods, which no server has.
    given = "".join(
        f"{{% set {name} = {literal(value)} %}}" for name, value in variables.items() if name.isidentifier()
    )
    try:
        text = str(environment.render_str(f"{given}\n{source}"))
    except library.TemplateError as error:
        problem = error.message.rpartition(" (in ")[0] or error.message
        raise TemplateError(f"line {error.line - 1}: {problem}" if error.line else problem) from None
    if len(text) > MAX_OUTPUT:
        raise TemplateError(f"the output is over the limit of {MAX_OUTPUT:,} characters")
    return text


class MiniJinja(Engine):
    def __init__(self, source: Source) -> None:
        limit_memory()
        self.templates = StagedTemplates(source["path"])

    def describe(self) -> Description:
        return {"size": 0}

    def render(self, chat: Chat) -> str:
        return rendered(*self.templates.for_chat(chat))
