"""Renders a chat template with minijinja, set up as mistral.rs sets it up."""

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
    supported="3.1",
    limits="runs only when named; renders, and does not tokenize",
    tokenizes=False,
    description="The chat template in the Jinja of mistral.rs.",
    order=150,
)
_FUEL = 5_000_000  # the most instructions that one rendering may run


class MiniJinjaError(Exception):
    """minijinja could not render the template."""


def _raise_exception(message: str) -> NoReturn:
    raise MiniJinjaError(f"the template calls raise_exception: {message}")


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Stand in for minijinja's own `tojson`, which escapes HTML. mistral.rs replaces it too."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def rendered(source: str, variables: dict[str, Any]) -> str:
    """Render a template. The environment has no loader, so the template can read no file."""
    environment = library.Environment(
        trim_blocks=True,
        lstrip_blocks=True,
        pycompat=True,
        fuel=_FUEL,
        filters={"tojson": _to_json},
        globals={"raise_exception": _raise_exception, "strftime_now": lambda pattern: CLOCK.strftime(pattern)},
    )
    # The variables are set on an added first line. As Python objects they would have methods that no server has.
    first_line = ""
    for name, value in variables.items():
        if name.isidentifier():
            first_line += f"{{% set {name} = {literal(value)} %}}"
    try:
        text = str(environment.render_str(f"{first_line}\n{source}"))
    except library.TemplateError as error:
        problem = error.message.rpartition(" (in ")[0] or error.message
        raise MiniJinjaError(f"line {error.line - 1}: {problem}" if error.line else problem) from None
    if len(text) > MAX_OUTPUT:
        raise MiniJinjaError(f"the output is over the limit of {MAX_OUTPUT:,} characters")
    return text


class MiniJinja(Engine):
    """The adapter for minijinja. It renders chats, and has no tokenizer."""

    def __init__(self, source: Source) -> None:
        limit_memory()
        self.templates = StagedTemplates(source["path"])

    def describe(self) -> Description:
        return {"size": 0}

    def render(self, chat: Chat) -> str:
        return rendered(*self.templates.for_chat(chat))
