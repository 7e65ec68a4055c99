"""Rendering the chat template, which is untrusted code, in a worker."""

from dataclasses import dataclass

from tokparity.backends.process import EngineError, call_timeout
from tokparity.backends.protocol import Chat
from tokparity.codes import FAIL, Code, Finding
from tokparity.errors import BlockedError, InapplicableError
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.inputs.chats import ANSWER, QUESTION, Message
from tokparity.memo import remembered
from tokparity.release.terms import Template

_SANDBOX = "tokparity.backends.sandbox:Sandbox"
_TIMEOUT = 10.0

BROKEN = Code("template-broken", FAIL, "model", values="detail roles").says(
    summary="the chat template does not render a plain chat",
    cause="{place}: {detail}<% if roles %>, on a chat of {roles}<% endif %>",
    fix="correct the template so that it renders a question and its answer",
)
LOSES_TEXT = BROKEN.says(
    case="text-lost",
    cause="{place}: it refuses or leaves out the text of a user's or an assistant's message",
    values="",
)
MISSING = Code("template-missing", FAIL, "model", "The release, or one of its formats, lacks a chat template.").says(
    summary="the model is used for chat and has no chat template",
    cause="no file of the release has a default chat_template",
    fix="save the template that the model was trained with as chat_template.jinja",
)


class TemplateError(BlockedError):
    """The template does not parse, or breaks a limit."""


class RefusalError(Exception):
    """The template raises on this chat, as many do on a role that they lack, or the sandbox stops it."""

    @property
    def is_deliberate(self) -> bool:
        return str(self).startswith("RefusedError")


def broken(template: Template, detail: str, roles: list[str] | None = None) -> Finding:
    return BROKEN.at(template.place, detail=detail, roles=roles).but(blame=template.place.blame)


@remembered
def render(model: Model, template: Template, chat: Chat) -> str:
    worker, timeout = model.workspace.workers.get(_SANDBOX), min(_TIMEOUT, call_timeout())
    handle = worker.open(template.meant)
    try:
        text, refusal = worker.call(handle, "render", {**template.tokens, **chat}, timeout=timeout)
    except EngineError as error:
        raise TemplateError(broken(template, error.detail)) from None
    finally:
        worker.close(handle)
    if text is None:
        raise RefusalError(refusal)
    return str(text)


def rendered_or_refusal(model: Model, template: Template, chat: Chat) -> str | None:
    try:
        return render(model, template, chat)
    except RefusalError:
        return None


def template_for(model: Model, chat: Chat) -> Template:
    """Engines switch to the one named tool_use when tools are given."""
    own = (item for item in model.release.templates if "tools" in chat and item.name == "tool_use")
    template = next(own, model.release.template)
    assert template
    return template


def plain_prompts(model: Model) -> list[str]:
    template = conversation(model).template
    return list(filter(None, (rendered_or_refusal(model, template, chat) for chat in chats.PLAIN_CHATS)))


@dataclass(frozen=True)
class Conversation:
    """Renders the messages that follow one question."""

    model: Model
    template: Template
    opening: tuple[Message, ...]

    @property
    def reply(self) -> Message:
        """A few templates refuse a reply that has no thought."""
        return chats.ASSISTANT if self.after_question(chats.ASSISTANT) else chats.THINKING

    def render(self, *later: Message, prompt: bool = False, tools: bool = False) -> str:
        chat: Chat = {"messages": [*self.opening, *later], "add_generation_prompt": prompt}
        return render(self.model, self.template, {**chat, "tools": chats.TOOLS} if tools else chat)

    def after_question(self, *later: Message, prompt: bool = False, tools: bool = False) -> str:
        """Empty if the template refuses these messages."""
        try:
            return self.render(*later, prompt=prompt, tools=tools).rpartition(QUESTION)[2]
        except RefusalError:
            return ""


@remembered
def conversation(model: Model) -> Conversation:
    if "chat" not in model.uses:
        raise InapplicableError("the model is not used for chat")
    if not (template := model.release.template):
        raise BlockedError(MISSING.at())
    insists_on_system = rendered_or_refusal(model, template, chats.PLAIN_CHATS[0]) is None
    chat = Conversation(model, template, (chats.SYSTEM, chats.USER) if insists_on_system else (chats.USER,))
    try:
        prompt = chat.render(prompt=True)
    except RefusalError as error:
        raise BlockedError(broken(template, str(error))) from None
    if QUESTION not in prompt or ANSWER not in chat.after_question(chat.reply):
        raise BlockedError(LOSES_TEXT.at(template.place).but(blame=template.place.blame))
    return chat
