"""What a template makes of chats with none, one and several pictures, videos or sounds."""

import re
from collections import Counter
from dataclasses import dataclass

from tokparity.facts.chat import rendered_or_refusal
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.inputs.chats import Message
from tokparity.release.terms import Template

_PARTS_BY_QUESTION = ((1,), (0,), (2,), (1, 1), (1, 0), (0, 3))
_TAG = r"<[^\s<>]{1,60}>|\[[A-Z_]{3,60}\]"


@dataclass(frozen=True)
class Prompts:
    template: Template
    rendered: tuple[tuple[int, str], ...] = ()  # each with its number of parts; a refused chat is left out
    tags: tuple[str, ...] = ()  # the markers, and what looks like one, that a part brings with it

    @property
    def is_refused(self) -> bool:
        return not self.rendered


def media_prompts(model: Model, template: Template, medium: str) -> Prompts:
    for opening in ([], [_in_parts(chats.SYSTEM)]):
        prompts = {counts: _render(model, template, opening, medium, counts) for counts in _PARTS_BY_QUESTION}
        if (one := prompts[1,]) is not None:
            tag = re.compile(f"{model.vocabulary.added_token_pattern.pattern}|{_TAG}")
            # A template that has no chat without a picture shows what a picture brings by a second one.
            more, fewer = (one, prompts[0,]) if prompts[0,] is not None else (prompts[2,] or one, prompts[2,] and one)
            added = Counter(tag.findall(more)) - Counter(tag.findall(fewer or ""))
            rendered = tuple((sum(counts), text) for counts, text in prompts.items() if text is not None)
            return Prompts(template, rendered, tuple(filter(str.strip, added)))
    return Prompts(template)


def _render(
    model: Model, template: Template, opening: list[Message], medium: str, counts: tuple[int, ...]
) -> str | None:
    messages = list(opening)
    for count, question in zip(counts, (chats.USER, chats.USER_AGAIN), strict=False):
        # Templates know a part by its type, or by the key that holds its address.
        parts = [{"type": medium, medium: f"river{at}"} for at in range(count)]
        messages += [_in_parts(question, *parts), _in_parts(chats.ASSISTANT)]
    return rendered_or_refusal(model, template, {"messages": messages[:-1], "add_generation_prompt": True})


def _in_parts(message: Message, *media: dict[str, str]) -> Message:
    return message | {"content": [*media, {"type": "text", "text": message["content"]}]}
