"""The prompts that engines make with template engines of their own, in place of Python's Jinja."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tokparity.backends.backend import Backend, Capability, EngineError
from tokparity.backends.protocol import Chat, Ids
from tokparity.backends.rendering import MINIJINJA
from tokparity.core.results import Place
from tokparity.facts.chat import render_without_python
from tokparity.facts.model import Model
from tokparity.facts.roles import engine_view
from tokparity.release.terms import Template


@dataclass(frozen=True)
class EnginePrompt:
    """What an engine made of a chat: a prompt, or an error."""

    text: str = ""
    error: str | None = None
    ids: Ids | None = None  # a running server may tell the prompt's ids,
    count: int | None = None  # or only how many there are


@dataclass(frozen=True)
class Renderer:
    """A template engine, with the copies of the chat template that it reads."""

    title: str
    templates: list[Template]
    render: Callable[[Template, Chat], EnginePrompt]  # takes one of `templates`, or a copy of it with another source
    tokens: dict[str, str] = field(default_factory=dict)  # bos_token and the like, if the engine reports them
    adds_bos: bool = False  # it may leave BOS out of the text, and add it when it tokenizes
    ignores_jinja: bool = False  # it runs a template in another language
    other_template: Place | None = None  # where that template is, if the release has it


def renderer_of(backend: Backend) -> Renderer:
    templates = templates_read_by(backend)
    latest_copy: Backend | None = None

    def render(template: Template, chat: Chat) -> EnginePrompt:
        nonlocal latest_copy
        if template in templates:
            return engine_prompt(backend, chat)
        copy = backend.edited((template.place.set_to(template.source),))
        if latest_copy and latest_copy is not copy:
            latest_copy.unload()  # each copy may be a process
        latest_copy = copy
        return engine_prompt(copy, chat)

    modelfile = backend.staging.modelfile()
    other_template = (modelfile.last("RENDERER") or modelfile.last("TEMPLATE")) if modelfile else None
    return Renderer(
        backend.kind.title,
        templates,
        render,
        tokens={f"{role}_token": token.text for role, token in engine_view(backend).roles.items() if token.text},
        adds_bos=backend.can(Capability.CHAT) or backend.format.converted,
        ignores_jinja="own_template" in backend.description,
        other_template=other_template.place if other_template else None,
    )


def renderer_without_python(model: Model, templates: list[Template]) -> Renderer:
    def render(template: Template, chat: Chat) -> EnginePrompt:
        return EnginePrompt(*render_without_python(model, template, chat))

    return Renderer(MINIJINJA, templates, render)


def templates_read_by(backend: Backend) -> list[Template]:
    """List the converted copies of the templates if the engine reads a conversion, and otherwise the folder's."""
    return [template for template in backend.release.templates if template.place.converted == backend.format.converted]


def engine_prompt(backend: Backend, chat: Chat) -> EnginePrompt:
    """Have the engine render a chat. Raises EngineError only if it crashes or hangs."""
    try:
        return EnginePrompt(backend.render(chat))
    except EngineError as error:
        if error.how != "raised":
            raise
        # The exception's class is our adapter's, and tells users nothing.
        return EnginePrompt(error=error.detail.removeprefix(f"{error.error_type}: "))


def with_bos_restored(model: Model, text: str, expected: str) -> str:
    """Put back a BOS that Python's prompt starts with, and that a server left out to add it when it tokenizes."""
    declaration = model.release.roles.get("bos")
    if not declaration or not declaration.text:
        return text
    bos = declaration.text
    lacks_one = any(expected.startswith(start) and not text.startswith(start) for start in (bos, bos + bos))
    return bos + text if lacks_one else text
