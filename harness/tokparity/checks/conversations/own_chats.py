"""Going through the conversations of --chats, in batches, so that memory does not grow with the file."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tokparity.checks.conversations.prompt import PromptBatch, RenderedChat
from tokparity.core import progress
from tokparity.core.errors import TokparityError
from tokparity.core.faults import Fault
from tokparity.core.results import MOST_LINES, PrivateSource
from tokparity.facts.chat import BrokenTemplateError, renderings
from tokparity.facts.model import Model
from tokparity.inputs.chat_features import text_of
from tokparity.inputs.chat_rows import OwnChat
from tokparity.inputs.data_files import DataFile

_CHATS_AT_ONCE = 128
_CHARACTERS_AT_ONCE = 500_000


@dataclass
class LineTally:
    """The first few lines of --chats that show something, and the number of them all."""

    first: list[int] = field(default_factory=list)
    count: int = 0
    _last: int = 0

    def add(self, number: int) -> None:
        """Count a line once. Lines must come in order."""
        if number == self._last:
            return
        self._last = number
        self.count += 1
        if len(self.first) < MOST_LINES:
            self.first.append(number)

    def source(self, model: Model) -> PrivateSource:
        assert model.plan.chats
        unit = DataFile(model.plan.chats).unit
        return PrivateSource(file=model.plan.chats.name, lines=tuple(self.first), count=self.count, unit=unit)

    def attached_to(self, fault: Fault, model: Model) -> Fault:
        """Mark a fault as private, and as found on these lines."""
        return replace(fault, is_in_own_chats=True, private=self.source(model))


class UnrenderedLines:
    """The lines that met a limit of the sandbox. Other chats have rendered, so the template is not at fault."""

    def __init__(self) -> None:
        self._lines = LineTally()
        self._cause = ""

    def add(self, number: int, error: BrokenTemplateError) -> None:
        self._lines.add(number)
        self._cause = self._cause or error.fault.cause()

    def raise_if_any(self, model: Model) -> None:
        if self._cause:
            problem = f"{self._lines.source(model)} could not be rendered: {self._cause}"
            raise TokparityError(f"{problem}. Shorten it or take it out. The other lines were checked.")


def own_prompts(model: Model, doing: str) -> Iterator[tuple[OwnChat, RenderedChat | BrokenTemplateError]]:
    """Yield each conversation with its prompt, or with the limit that it met. `doing` is for the progress display."""
    done = 0
    for chats in _batches(model.plan.own_chats()):
        progress.count(f"{doing}: {done:,} of {model.plan.chat_count:,} conversations")
        batch = PromptBatch()
        results = _render(model, chats, batch)
        batch.prompts = [result for result in results if isinstance(result, RenderedChat)]
        yield from zip(chats, results, strict=True)
        batch.prompts = []  # each prompt refers back to its batch, so only the garbage collector could free them
        done += len(chats)


def _batches(chats: Iterator[OwnChat]) -> Iterator[list[OwnChat]]:
    batch: list[OwnChat] = []
    characters = 0
    for own in chats:
        batch.append(own)
        characters += sum(len(text_of(message)) for message in own.chat["messages"])
        if len(batch) >= _CHATS_AT_ONCE or characters >= _CHARACTERS_AT_ONCE:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _render(model: Model, chats: list[OwnChat], batch: PromptBatch) -> list[RenderedChat | BrokenTemplateError]:
    """Render the chats together. If that breaks a limit, render each alone to learn which of them does."""
    try:
        results = list(renderings(model, [own.chat for own in chats], with_masks=True))
    except BrokenTemplateError as error:
        if len(chats) == 1:
            return [error]
        return [result for own in chats for result in _render(model, [own], batch)]
    return [
        RenderedChat(model, own.chat, result, is_users_own=True, batch=batch, with_nulls=own.with_nulls)
        for own, result in zip(chats, results, strict=True)
    ]
