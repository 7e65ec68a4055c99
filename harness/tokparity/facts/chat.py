"""Rendering a model's chat template with Python's Jinja. A template is untrusted code, so it runs in a worker."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, cast

from tokparity.backends.process import EngineError, call_timeout
from tokparity.backends.protocol import CLOCK, Chat
from tokparity.backends.rendering import Operation, ParsedTemplate, Rendering, template_name_for
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, WARN, BlockedError, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.inputs.chat_features import (
    MAPPING_ARGUMENTS,
    NO_TOOLS,
    STRING_CONTENT,
    ChatFeature,
    absence_of,
    without,
)
from tokparity.inputs.chats import ANSWER, FOLLOW_UP, QUESTION, Message
from tokparity.release.terms import Template

_SANDBOX = "tokparity.backends.sandbox:Sandbox"
_TIMEOUT = 10.0
_MESSAGES_AT_ONCE = 1000
_USUAL_FEATURES = ((), (STRING_CONTENT,), (NO_TOOLS,), (STRING_CONTENT, NO_TOOLS))  # the sets that may be rejected
# The tokenizer gives a variable such as bos_token, and one such as `message` is a mistake of the template.
_NOT_FROM_THE_CALLER = re.compile(r"\w+_token|messages?|tools|role|content|system_message|add_generation_prompt")


class TemplateBroken(Fault, code="template-broken", grade=FAIL):
    """The chat template does not parse, or fails on a plain chat."""

    hurts = "Anyone who chats with the model gets an error, or a prompt without their text."
    advice = "Correct the template at the place that the finding names, and try it with `tokparity render`."

    def summary(self) -> str:
        return "a plain chat gets no usable prompt: the chat template is broken"

    def proposed_fix(self) -> Fix:
        return Fix("correct the template so that it renders a question and its answer")


class TemplateRaises(TemplateBroken):
    error: str
    roles: tuple[str, ...] | None = None  # of the messages, if only some plain chats make it raise

    def cause(self) -> str:
        cause = f"{self.place}: {self.error}"
        return f"{cause}, when the messages are from {', '.join(self.roles)}" if self.roles else cause

    def values(self) -> dict[str, object]:
        return {"detail": self.error, "roles": self.roles}


class TemplateLosesText(TemplateBroken):
    def cause(self) -> str:
        return f"{self.place}: it refuses or leaves out the text of a user's or an assistant's message"

    def values(self) -> dict[str, object]:
        return {"case": "text-lost"}


class TemplateMissing(Fault, code="template-missing", grade=FAIL):
    """The model, or its GGUF, lacks a chat template."""

    hurts = "Chat users get an error from transformers, and poor replies from engines that fall back on another format."
    advice = (
        "Put the template that the model was trained with in chat_template.jinja, "
        "and in the GGUF's tokenizer.chat_template. For a base model, set `use: completion` in models.yaml."
    )

    def summary(self) -> str:
        return "engines refuse a chat or guess its format: the model has no chat template"

    def cause(self) -> str:
        return "none of the model's files has a default chat_template"

    def proposed_fix(self) -> Fix:
        return Fix("save the template that the model was trained with as chat_template.jinja")


class TemplateNeedsVariable(Fault, code="template-needs-variable", grade=WARN):
    """The chat template renders nothing unless its caller sets a variable of the template's own."""

    hurts = "Clients that send only messages get an error. The other checks ran with a value that tokparity chose."
    advice = (
        "If callers must choose a value, as for the voice of a speech model, give one under `template_variables:` "
        "in models.yaml. Otherwise give the variable a default in the template."
    )

    variables: dict[str, str]

    def summary(self) -> str:
        return f"a chat gets an error unless the caller sets {' and '.join(self.variables)}"

    def cause(self) -> str:
        return f"{self.place} raises on a plain chat, and renders it with {json.dumps(self.variables)}"

    def proposed_fix(self) -> Fix:
        return Fix("give it a default in the template, or name a value under `template_variables:` in models.yaml")

    def values(self) -> dict[str, object]:
        return {"names": list(self.variables)}


class BrokenTemplateError(BlockedError):
    """The template does not parse, or breaks a limit of the sandbox."""


class NoPromptError(Exception):
    """The template refuses a chat, as many do for a role that they lack, or crashes on it."""

    def __init__(self, result: Rendering) -> None:
        super().__init__(result.error)
        self.is_refusal = result.is_refusal


def template_among(templates: Sequence[Template], chat: Chat) -> Template | None:
    """Return the first of these templates that has the name which engines choose for this chat."""
    name = template_name_for(chat, [template.name for template in templates])
    return next((template for template in templates if template.name == name), None)


def template_for(model: Model, chat: Chat) -> Template:
    """Return the release's template for this chat. The caller must know that the release has one."""
    template = template_among(model.release.templates, chat)
    assert template
    return template


def parsed(model: Model, template: Template) -> ParsedTemplate:
    return cast(ParsedTemplate, _call(model, template, "parse"))


def rendering(model: Model, template: Template, chat: Chat, time: datetime = CLOCK) -> Rendering:
    """Render the chat exactly as it is given. `time` is what strftime_now gives the template."""
    return Rendering(**_call(model, template, "render", {**template.tokens, **chat}, time.isoformat()))


def renderings(
    model: Model, many: Iterable[Chat], time: datetime = CLOCK, *, with_masks: bool = False
) -> Iterator[Rendering]:
    """Render many chats in a few calls, each with the release's template for it.

    Unlike `rendering`, this remembers nothing and notes no template lines.
    """
    waiting: list[Chat] = []
    messages = 0
    for chat in many:
        waiting.append(chat)
        messages += len(chat["messages"])
        if messages >= _MESSAGES_AT_ONCE:
            yield from _render_together(model, waiting, time, with_masks)
            waiting, messages = [], 0
    yield from _render_together(model, waiting, time, with_masks)


def _render_together(model: Model, many: list[Chat], time: datetime, with_masks: bool) -> list[Rendering]:
    results: dict[int, Rendering] = {}
    for has_tools in (False, True):  # nothing else decides which template a chat gets
        indexes = [index for index, chat in enumerate(many) if ("tools" in chat) == has_tools]
        if indexes:
            template = template_for(model, many[indexes[0]])
            variables = [{**template.tokens, **many[index]} for index in indexes]
            answers = _call(model, template, "render_many", variables, time.isoformat(), with_masks, remember=False)
            results |= {index: Rendering(**fields) for index, fields in zip(indexes, answers, strict=True)}
    return [results[index] for index in range(len(many))]


def traced(
    model: Model, template: Template, chat: Chat, time: datetime, overrides: dict[str, str]
) -> tuple[Rendering, list[Operation]]:
    """Render, and list the operations evaluated. `overrides` forces the results of some, by their expressions."""
    fields, operations = _call(model, template, "trace", {**template.tokens, **chat}, time.isoformat(), overrides)
    return Rendering(**fields), operations


def render_without_python(model: Model, template: Template, chat: Chat) -> tuple[str, str | None]:
    """Return the text and the error of a Jinja that is not Python's. Raises EngineError if it crashes or hangs."""
    answer = _remembered_call(model, _handle(model, template), "render_without_python", {**template.tokens, **chat})
    return cast(tuple[str, str | None], answer)


def _call(model: Model, template: Template, method: str, *arguments: object, remember: bool = True) -> Any:
    call = _remembered_call if remember else _call_worker
    try:
        return call(model, _handle(model, template), method, *arguments)
    except EngineError as error:
        raise BrokenTemplateError(TemplateRaises(place=template.place, error=error.detail)) from None


def _call_worker(model: Model, handle: int, method: str, *arguments: object) -> object:
    return model.workspace.workers.get(_SANDBOX).call(handle, method, *arguments, timeout=min(_TIMEOUT, call_timeout()))


_remembered_call = remembered(_call_worker)


def _handle(model: Model, template: Template) -> int:
    """Return the number by which the worker knows this template, after opening it there if need be."""
    worker = model.workspace.workers.get(_SANDBOX)
    handles = _handles_by_source(model)
    if template.text not in handles:
        handles[template.text] = worker.open(template.text)
        model.workspace.callback(worker.close, handles[template.text])
    return handles[template.text]


@remembered
def _handles_by_source(model: Model) -> dict[str, int]:
    # `remembered` takes the repr of its arguments, which is too slow for a whole template.
    return {}


@remembered
def rejected_features(model: Model, template: Template) -> tuple[ChatFeature, ...]:
    """Find which of the usual chat features, such as content as a string, this template rejects. Most reject none.

    Leaving out a variable that the template needs, or that models.yaml sets, counts as such a feature.
    """
    variables = {**model.entry.template_variables, **needed_variables(model, template)}
    absences = tuple(absence_of(name, value) for name, value in variables.items())

    def writes(text: str, messages: list[Message], avoided: tuple[ChatFeature, ...]) -> bool:
        for opening in ([], [chats.SYSTEM]):
            result = rendering(model, template, without(avoided, {"messages": opening + messages}))
            if not result.error and text in result.text:
                return True
        return False

    def writes_a_plain_chat(avoided: tuple[ChatFeature, ...]) -> bool:
        if not writes(QUESTION, [chats.USER], avoided):
            return False
        return any(writes(ANSWER, [chats.USER, reply], avoided) for reply in (chats.ASSISTANT, chats.THINKING))

    candidates = [(*absences, *usual) for usual in _USUAL_FEATURES]
    rejected = next(filter(writes_a_plain_chat, candidates), absences)
    for avoided in (rejected, (*rejected, MAPPING_ARGUMENTS)):
        if writes(chats.ARGUMENT, [chats.USER, chats.TOOL_CALL, chats.TOOL_RESULT], (*avoided, NO_TOOLS)):
            return avoided
    return rejected


@remembered
def needed_variables(model: Model, template: Template) -> dict[str, str]:
    """Find the variables without which the template renders no question, each with a value that it takes."""

    def renders(variables: dict[str, str]) -> bool:
        for usual, opening in itertools.product(_USUAL_FEATURES, ([], [chats.SYSTEM])):
            question = without(usual, {"messages": [*opening, chats.USER], "add_generation_prompt": True})
            chat = chats.with_variables(question, {**model.entry.template_variables, **variables})
            result = rendering(model, template, chat)
            if not result.error and QUESTION in result.text:
                return True
        return False

    if renders({}):
        return {}
    needed = {
        name: next(filter(None, choices), "value")
        for name, choices in parsed(model, template)["variables"].items()
        if not _NOT_FROM_THE_CALLER.fullmatch(name) and name not in model.entry.template_variables
    }
    for name, value in needed.items():
        if renders({name: value}):
            return {name: value}
    if not renders(needed):
        return {}
    for name in list(needed):
        fewer = {other: value for other, value in needed.items() if other != name}
        needed = fewer if renders(fewer) else needed
    return needed


def without_rejected_features(model: Model, template: Template, chat: Chat) -> Chat:
    return without(rejected_features(model, template), chat)


def render(model: Model, template: Template, chat: Chat) -> str:
    """Render a chat, rewritten to avoid the features that the template rejects. Raises NoPromptError."""
    result = rendering(model, template, without_rejected_features(model, template, chat))
    if result.error:
        raise NoPromptError(result)
    return result.text


def rendered_or_refusal(model: Model, template: Template, chat: Chat) -> str | None:
    """Do what `render` does, but return None if the template refuses the chat or crashes on it."""
    try:
        return render(model, template, chat)
    except NoPromptError:
        return None


def plain_prompts(model: Model) -> list[str]:
    """Return the prompt of each plain chat that the template takes."""
    template = conversation(model).template
    prompts = [rendered_or_refusal(model, template, chat) for chat in chats.PLAIN_CHATS]
    return [prompt for prompt in prompts if prompt]


@dataclass(frozen=True)
class Conversation:
    """A chat that has come as far as one question. It renders that question with whatever messages follow it."""

    model: Model
    template: Template
    opening: tuple[Message, ...]  # the question, after a system message if the template requires one

    @property
    def reply(self) -> Message:
        """The plainest reply that the template takes. A few templates refuse a reply that has no reasoning."""
        return chats.ASSISTANT if self.after_question(chats.ASSISTANT) else chats.THINKING

    def render(self, *later: Message, prompt: bool = False, tools: bool = False) -> str:
        """Render the question and the later messages. `prompt` is add_generation_prompt."""
        chat: Chat = {"messages": [*self.opening, *later], "add_generation_prompt": prompt}
        if tools:
            chat["tools"] = chats.TOOLS
        return render(self.model, self.template, chat)

    def after_question(self, *later: Message, prompt: bool = False, tools: bool = False) -> str:
        """Return what the template writes after the question's text, or "" if it does not take these messages."""
        try:
            return self.render(*later, prompt=prompt, tools=tools).rpartition(QUESTION)[2]
        except NoPromptError:
            return ""

    def after_last_reply(self) -> str:
        """Return what the template writes after the text of a reply that ends the chat."""
        return self.after_question(self.reply).rpartition(ANSWER)[2]

    def between_turns(self) -> str:
        """Return what the template writes between the text of a reply and the text of the next question."""
        return self.after_question(self.reply, chats.USER_AGAIN).rpartition(ANSWER)[2].partition(FOLLOW_UP)[0]


@remembered
def conversation(model: Model) -> Conversation:
    """Start a chat with the model's main template. Raises unless that renders a question and its answer."""
    if "chat" not in model.uses:
        raise InapplicableError("the model is not used for chat")
    template = model.release.template
    if not template:
        raise BlockedError(TemplateMissing())
    _require_a_chat_template(model, template)
    requires_system = rendered_or_refusal(model, template, chats.PLAIN_CHATS[0]) is None
    chat = Conversation(model, template, (chats.SYSTEM, chats.USER) if requires_system else (chats.USER,))
    try:
        prompt = chat.render(prompt=True)
    except NoPromptError as error:
        if error.is_refusal and "type" in parsed(model, template)["lines"]:
            problem = f"the chat template takes only content parts of its own types, and says: {error}"
            raise UnavailableError(problem) from None
        raise BlockedError(TemplateRaises(place=template.place, error=str(error))) from None
    if QUESTION not in prompt or ANSWER not in chat.after_question(chat.reply):
        raise BlockedError(TemplateLosesText(place=template.place))
    return chat


def _require_a_chat_template(model: Model, template: Template) -> None:
    """Raise for a template that only prepares one text with its engine's own functions, as a speech model's does."""
    source = parsed(model, template)
    functions = [name for name in source["functions"] if name != "strftime_now"]
    if functions and "role" not in source["lines"]:
        problem = f"the template reads no roles and calls {functions[0]}, which only its own engine has"
        raise UnavailableError(f"{problem}, so it cannot be tried as a chat template")


@remembered
def crash_on_plain_chat(model: Model) -> TemplateRaises | None:
    """A template may refuse a plain chat by calling raise_exception. Any other error on one is a fault."""
    main = conversation(model)
    if main.reply is not chats.ASSISTANT or main.opening != (chats.USER,):
        return None  # the plain chats lack something that this template requires
    for chat in chats.PLAIN_CHATS:
        try:
            render(model, main.template, chat)
        except NoPromptError as error:
            if not error.is_refusal:
                roles = tuple(message["role"] for message in chat["messages"])
                return TemplateRaises(place=main.template.place, error=str(error), roles=roles)
    return None
