"""Rendering the chat template, which is untrusted code, in a worker."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from tokparity.backends.process import EngineError, call_timeout
from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import Operation, Reading, Rendering
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, BlockedError, Fault
from tokparity.core.memo import remembered
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.inputs.chat_features import MAPPING, NO_TOOLS, STRING, ChatFeature, without
from tokparity.inputs.chats import ANSWER, QUESTION, Message
from tokparity.release.terms import Template

_SANDBOX = "tokparity.backends.sandbox:Sandbox"
_TIMEOUT = 10.0
_NOT_THE_CALLERS = re.compile(r"\w+_token|messages?|tools|role|content|system_message|add_generation_prompt")

BROKEN = Code("template-broken", FAIL, "model", values="detail roles").says(
    meaning="The chat template does not parse, or fails on a plain chat.",
    summary="a plain chat gets no usable prompt: the chat template is broken",
    cause="{place}: {detail}<% if roles %>, when the messages are from {roles}<% endif %>",
    fix="correct the template so that it renders a question and its answer",
    hurts="Anyone who chats with the model gets an error, or a prompt without their text.",
    advice="Correct the template at the place that the finding names, and try it with `tokparity render`.",
)
LOSES_TEXT = BROKEN.says(
    case="text-lost",
    cause="{place}: it refuses or leaves out the text of a user's or an assistant's message",
    values="",
)
MISSING = Code("template-missing", FAIL, "model", "The model, or its GGUF, lacks a chat template.").says(
    summary="engines refuse a chat or guess its format: the model has no chat template",
    cause="none of the model's files has a default chat_template",
    fix="save the template that the model was trained with as chat_template.jinja",
    hurts="Chat users get an error from transformers, and poor replies from engines that fall back on another format.",
    advice="Put the template that the model was trained with in chat_template.jinja, "
    "and in the GGUF's tokenizer.chat_template. For a base model, set `use: completion` in models.yaml.",
)


class BrokenTemplateError(BlockedError):
    """The template does not parse, or breaks a limit."""


class RefusalError(Exception):
    """The template raises on this chat, as many do on a role that they lack, or the sandbox stops it."""


def is_refusal(error: object) -> bool:
    """By the template's own raise_exception. Any other error is a crash."""
    return str(error).startswith("RefusedError")


def broken(template: Template, detail: str, roles: list[str] | None = None) -> Fault:
    return BROKEN.at(template.place, detail=detail, roles=roles).but(blame=template.place.blame)


def reading(model: Model, template: Template) -> Reading:
    return cast(Reading, _ask(model, template, "read"))


def rendering(model: Model, template: Template, chat: Chat, is_later: bool = False) -> Rendering:
    """Of the chat just as it is given, on the fixed clock or on a later day."""
    return cast(Rendering, _ask(model, template, "render", {**template.tokens, **chat}, is_later))


def rendering_at(model: Model, template: Template, chat: Chat, time: datetime) -> Rendering:
    return cast(Rendering, _ask(model, template, "render_at", {**template.tokens, **chat}, time.isoformat()))


def traced(
    model: Model, template: Template, chat: Chat, time: datetime, imitated: dict[str, str]
) -> tuple[Rendering, list[Operation]]:
    """`imitated` has, by their expressions, the operations that are to give another result."""
    answer = _ask(model, template, "trace", {**template.tokens, **chat}, time.isoformat(), imitated)
    return cast(tuple[Rendering, list[Operation]], answer)


def without_python(model: Model, template: Template, chat: Chat) -> tuple[str, str | None]:
    """The text or the error of a Jinja that is not Python's. Raises EngineError if it crashes or hangs."""
    answer = _answer(model, _handle(model, template), "render_without_python", {**template.tokens, **chat})
    return cast(tuple[str, str | None], answer)


def _ask(model: Model, template: Template, method: str, *arguments: object) -> object:
    try:
        return _answer(model, _handle(model, template), method, *arguments)
    except EngineError as error:
        raise BrokenTemplateError(broken(template, error.detail)) from None


@remembered
def _answer(model: Model, handle: int, method: str, *arguments: object) -> object:
    return model.workspace.workers.get(_SANDBOX).call(handle, method, *arguments, timeout=min(_TIMEOUT, call_timeout()))


def _handle(model: Model, template: Template) -> int:
    worker, handles = model.workspace.workers.get(_SANDBOX), _handles(model)
    if template.text not in handles:
        handles[template.text] = handle = worker.open(template.text)
        model.workspace.callback(worker.close, handle)
    return handles[template.text]


@remembered
def _handles(model: Model) -> dict[str, int]:
    """By source, as a template is too long to be remembered by its repr."""
    return {}


@remembered
def dialect(model: Model, template: Template) -> tuple[ChatFeature, ...]:
    """The usual forms that this template does not take. For most, none."""

    def shows(unfit: tuple[ChatFeature, ...], text: str, *messages: Message) -> bool:
        tried = (without(unfit, {"messages": [*opening, *messages]}) for opening in ((), (chats.SYSTEM,)))
        results = (rendering(model, template, chat) for chat in tried)
        return any(not result["error"] and text in result["text"] for result in results)

    def takes_a_reply(unfit: tuple[ChatFeature, ...]) -> bool:
        replies = (shows(unfit, ANSWER, chats.USER, reply) for reply in (chats.ASSISTANT, chats.THINKING))
        return shows(unfit, QUESTION, chats.USER) and any(replies)

    found = next(filter(takes_a_reply, ((), (STRING,), (NO_TOOLS,), (STRING, NO_TOOLS))), ())
    for unfit in (found, (*found, MAPPING)):
        if shows((*unfit, NO_TOOLS), chats.ARGUMENT, chats.USER, chats.TOOL_CALL, chats.TOOL_RESULT):
            return unfit
    return found


def adapted(model: Model, template: Template, chat: Chat) -> Chat:
    return without(dialect(model, template), chat)


def render(model: Model, template: Template, chat: Chat) -> str:
    """In the form that the template takes."""
    result = rendering(model, template, adapted(model, template, chat))
    if result["error"]:
        raise RefusalError(result["error"])
    return result["text"]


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
        if is_refusal(error) and "type" in reading(model, template)["lines"]:
            raise UnavailableError(
                f"the chat template takes only content parts of its own types, and says: {error}"
            ) from None
        if variable := _needed_variable(model, template, chat):
            problem = f"the chat template needs its own variable {variable}, and tokparity does not know its values"
            raise UnavailableError(problem) from None
        raise BlockedError(broken(template, str(error))) from None
    if QUESTION not in prompt or ANSWER not in chat.after_question(chat.reply):
        raise BlockedError(LOSES_TEXT.at(template.place).but(blame=template.place.blame))
    return chat


def _needed_variable(model: Model, template: Template, chat: Conversation) -> str | None:
    """A variable with which the template renders a question, such as a speech model's voice."""
    question: Chat = {"messages": list(chat.opening), "add_generation_prompt": True}
    # One such as bos_token is for the tokenizer to give, and one such as `message` is a mistake of the template.
    own = (name for name in reading(model, template)["variables"] if not _NOT_THE_CALLERS.fullmatch(name))
    for name in own:
        if QUESTION in (rendered_or_refusal(model, template, cast(Chat, {**question, name: "value"})) or ""):
            return name
    return None


@remembered
def plain_crash(model: Model) -> Fault | None:
    """A template may refuse a chat by calling raise_exception. Any other error on a plain chat is a fault."""
    plain = conversation(model)
    for chat in chats.PLAIN_CHATS if plain.reply is chats.ASSISTANT and plain.opening == (chats.USER,) else ():
        try:
            render(model, plain.template, chat)
        except RefusalError as error:
            if not is_refusal(error):
                return broken(plain.template, str(error), [message["role"] for message in chat["messages"]])
    return None
