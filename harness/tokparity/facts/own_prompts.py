"""The prompts that an engine's own template engine makes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from tokparity.backends.backend import Backend, EngineError
from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import WITHOUT_PYTHON
from tokparity.core.results import Place
from tokparity.facts.chat import without_python
from tokparity.facts.model import Model
from tokparity.facts.roles import engine_view
from tokparity.release.terms import Template


@dataclass(frozen=True)
class Outcome:
    text: str = ""
    error: str | None = None


@dataclass(frozen=True)
class Renderer:
    """A template engine, and the copies of the template that it has."""

    title: str
    templates: list[Template]
    ask: Callable[[Template, Chat], Outcome]  # the template may be a copy of those with another source
    tokens: dict[str, str] = field(default_factory=dict)  # bos_token and the like, where it tells them
    is_foreign: bool = False  # it runs a template of another language in their place
    stand_in: Place | None = None  # that one, where the release has it

    def template_for(self, chat: Chat) -> Template | None:
        names = ["tool_use"] * ("tools" in chat) + ["default"]
        return next((one for name in names for one in self.templates if one.name == name), None)


def renderer_of(backend: Backend) -> Renderer:
    own = [one for one in backend.release.templates if one.place.converted == backend.format.converted]
    copy: Backend | None = None

    def ask(template: Template, chat: Chat) -> Outcome:
        nonlocal copy
        if template in own:
            return own_prompt(backend, chat)
        earlier, copy = copy, backend.edited((template.place.set_to(template.source),))
        if earlier and earlier is not copy:
            earlier.unload()  # each may be a process
        return own_prompt(copy, chat)

    roles = engine_view(backend).roles.items()
    tokens = {f"{role}_token": one.text for role, one in roles if one.text}
    stand_in = (modelfile := backend.staging.modelfile()) and (modelfile.last("RENDERER") or modelfile.last("TEMPLATE"))
    is_foreign = "own_template" in backend.description
    return Renderer(backend.kind.title, own, ask, tokens, is_foreign, stand_in.place if stand_in else None)


def renderer_without_python(model: Model, templates: list[Template]) -> Renderer:
    return Renderer(WITHOUT_PYTHON, templates, partial(_without_python, model))


def own_prompt(backend: Backend, chat: Chat) -> Outcome:
    try:
        return Outcome(backend.render(chat))
    except EngineError as error:
        if error.how != "raised":
            raise
        return _failure(error.detail)


def with_bos(model: Model, own: Outcome, pythons: str) -> Outcome:
    """A server may leave the template's BOS out of the text, to add it as it tokenizes."""
    bos = (role := model.release.roles.get("bos")) and role.text
    return replace(own, text=bos + own.text) if bos and _leading(bos, own.text) < _leading(bos, pythons) else own


def _leading(token: str, text: str) -> int:
    return text.startswith(token) + text.startswith(token * 2)


def _without_python(model: Model, template: Template, chat: Chat) -> Outcome:
    text, error = without_python(model, template, chat)
    return _failure(error) if error else Outcome(text)


def _failure(detail: str) -> Outcome:
    """Without the name of the exception, which is ours."""
    return Outcome(error=detail.partition(": ")[2] or detail)
