"""What a chat template's source shows that it offers."""

import re

from tokparity.backends.protocol import Chat
from tokparity.core.memo import remembered
from tokparity.facts.chat import conversation, reading, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.inputs.chat_features import OWN_KEYS, REASONING_KEYS

_TAG = re.compile(r"<[^<>\s]*(?:think|thought)[^<>\s]*>|\[/?THINK\]", re.IGNORECASE)
_CLOSING = re.compile(r"^.\W?/|end|close|stop", re.IGNORECASE)
_NAMED_AS_A_SWITCH = re.compile(r"(enable|add|use|keep|preserve|clear|truncate|drop|skip|include)_\w+|thinking")
_NO_SWITCHES = re.compile(rf"{'|'.join(OWN_KEYS)}|documents|strftime_now|\w+_token")
_THINKING = re.compile("(enable_|use_)?(thinking|reasoning)")
_MOST_CHOICES = 4


@remembered
def lines_of_words(model: Model) -> dict[str, int]:
    """The names, keys and literals of the templates that chats go through, each with the line that first has it."""
    templates = (template_for(model, chat) for chat in _SAMPLES)
    return {word: line for template in templates for word, line in reading(model, template)["lines"].items()}


def literal_text(model: Model) -> str:
    return "\n".join(text for chat in _SAMPLES for text in reading(model, template_for(model, chat))["literals"])


def reasoning_keys(model: Model) -> list[str]:
    """The fields of a message from which the template takes a thought."""
    return [key for key in REASONING_KEYS if key in lines_of_words(model)]


@remembered
def reasoning_tags(model: Model) -> tuple[str, str] | None:
    tags = list(dict.fromkeys(_TAG.findall(literal_text(model))))
    for closing in filter(_CLOSING.search, tags):
        opening = (tag for tag in tags if not _CLOSING.search(tag))
        return next(opening, closing.replace("/", "")), closing
    return None


@remembered
def switches(model: Model) -> list[tuple[str, bool | str]]:
    """The template's own variables, each with the values that it knows."""
    template, found = conversation(model).template, list[tuple[str, bool | str]]()
    for name, choices in reading(model, template)["variables"].items():
        if _NO_SWITCHES.fullmatch(name):
            continue
        if any(choices):
            found += [(name, choice) for choice in choices[:_MOST_CHOICES] if choice]
        elif _NAMED_AS_A_SWITCH.fullmatch(name) or _acts_as_a_switch(model, name):
            found += [(name, False), (name, True)]
    return found


def thinking_switches(model: Model) -> list[str]:
    return [name for name, value in switches(model) if value is True and _THINKING.fullmatch(name)]


def _acts_as_a_switch(model: Model, name: str) -> bool:
    """A variable for text, such as a date, is printed or breaks the template when it is given true."""
    template = conversation(model).template
    off, on = (rendered_or_refusal(model, template, {**_SAMPLES[1], name: value}) for value in (False, True))  # type: ignore[misc]
    return off is not None and on is not None and off != on and off.lower().count("true") == on.lower().count("true")


_SAMPLES: tuple[Chat, ...] = (
    {"messages": [chats.USER], "tools": chats.TOOLS},
    {"messages": [chats.USER, chats.THINKING, chats.USER_AGAIN], "add_generation_prompt": True},
)
