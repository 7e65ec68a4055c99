"""Running a property that changes one value of a request, and compares the two prompts."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tokparity.backends.protocol import Chat
from tokparity.checks.conversations.content import TemplateCrashes
from tokparity.checks.conversations.prompt import ConversationFault, RenderedChat, prompt_of
from tokparity.checks.conversations.support import adapt_chat
from tokparity.core.faults import Findings
from tokparity.core.results import Example, Status
from tokparity.core.text import excerpt
from tokparity.facts.chat import BrokenTemplateError, renderings
from tokparity.facts.model import Model
from tokparity.search.properties import Subject, Test, UnfitError, ViolationError

_CONTEXT = 70  # characters of the prompt that an example shows on each side of a fault


class RequestFault(ConversationFault):
    """A fault that shows on a kind of request which no chat feature names."""

    request: str = ""  # such as "a tool that has no parameters"

    @property
    def kind_of_chat(self) -> str:
        return self.request

    def shown_in(self, prompt: RenderedChat, offset: int) -> "RequestFault":
        """Add the place, the chat and an excerpt of its prompt."""
        shown = excerpt(prompt.text, offset - _CONTEXT, offset + _CONTEXT)
        return replace(
            self,
            place=prompt.template.place,
            line=prompt.rendering.line_at(offset),
            examples=() if prompt.rendering.error else (Example(text=shown),),
            chat=dict(prompt.chat),
        )


class CrashesOnRequest(RequestFault, TemplateCrashes):
    def whom_it_affects(self) -> str:
        return "this affects only direct callers of the template, as the big servers send no such request"


class Requests(Subject):
    """Renders the requests of one property, and fails it on each fault that is new."""

    def __init__(self, model: Model, found: Findings, examples: Iterable[Any]) -> None:
        self.model = model
        self.found = found
        self._examples = examples
        self._reported: set[object] = set()

    def render(self, chat: Chat) -> RenderedChat:
        return prompt_of(self.model, adapt_chat(self.model, chat))

    def same_prompts(self, prompt: RenderedChat, others: Iterable[Chat]) -> list[bool]:
        """Tell for each of the other chats whether it gives this very prompt."""
        adapted = [adapt_chat(self.model, chat) for chat in others]
        return [not other.error and other.text == prompt.text for other in renderings(self.model, adapted)]

    def prompt(self, chat: Chat, request: str, grade_of_a_crash: Status) -> RenderedChat:
        """Render a chat. A crash fails the property, and a chat that the template refuses is skipped."""
        try:
            prompt = self.render(chat)
        except BrokenTemplateError as broken:  # it breaks a limit of the sandbox, as by recursing without end
            error = getattr(broken.fault, "error", "")
            fields: dict[str, Any] = {"place": broken.fault.place, "chat": dict(chat)}
            self.forbid([CrashesOnRequest(error=error, request=request, grade=grade_of_a_crash, **fields)])
            raise UnfitError from None
        if not prompt.rendering.error:
            return prompt
        if not prompt.rendering.is_refusal:
            crash = CrashesOnRequest(error=prompt.rendering.error, request=request, grade=grade_of_a_crash)
            self.forbid([crash.shown_in(prompt, len(prompt.text))])
        raise UnfitError

    def forbid(self, faults: Iterable[RequestFault]) -> None:
        for fault in faults:
            if _cause_of(fault) not in self._reported:
                raise ViolationError(fault)

    def examples(self) -> Iterable[Any]:
        return self._examples

    def set_aside(self, test: Test, value: Any, fault: RequestFault) -> None:
        self._reported.add(_cause_of(fault))
        self.found.add(fault)


def _cause_of(fault: RequestFault) -> object:
    """One line of a template that crashes is one cause, though its error may depend on the request."""
    return fault.line if isinstance(fault, CrashesOnRequest) else fault.identity
