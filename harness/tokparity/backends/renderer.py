"""Rendering chat templates, which are untrusted code, in a worker."""

from __future__ import annotations

from tokparity.artifacts.declarations import Template
from tokparity.backends.backend import Workers
from tokparity.backends.process import EngineError, call_timeout
from tokparity.backends.protocol import Chat

_TARGET = "tokparity.backends.engines.jinja:Sandbox"
_TIMEOUT = 10.0


class TemplateError(Exception):
    """The template does not parse, or breaks a limit."""

    def __init__(self, template: Template, detail: str) -> None:
        super().__init__(detail)
        self.template = template


class RefusalError(Exception):
    """The template raises on this chat, as many do on a role that they lack, or the sandbox stops it."""

    @property
    def is_deliberate(self) -> bool:
        return str(self).startswith("RefusedError")


def render(workers: Workers, template: Template, chat: Chat) -> str:
    worker = workers.get(_TARGET)
    handle = worker.open(template.source)
    try:
        text, refusal = worker.call(
            handle, "render", {**template.tokens, **chat}, timeout=min(_TIMEOUT, call_timeout())
        )
    except EngineError as error:
        raise TemplateError(template, error.detail) from None
    finally:
        worker.close(handle)
    if text is None:
        raise RefusalError(refusal)
    return str(text)
