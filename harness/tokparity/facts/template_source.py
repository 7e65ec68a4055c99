"""What a chat template offers, judging by its source: fields and tags for reasoning, and switches."""

import re

from tokparity.backends.protocol import Chat
from tokparity.core.memo import remembered
from tokparity.facts.chat import conversation, parsed, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.inputs.chat_features import OWN_KEYS, REASONING_KEYS
from tokparity.release.terms import Template

_REASONING_TAG = re.compile(r"<[^<>\s]*(?:think|thought)[^<>\s]*>|\[/?THINK\]", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"^.\W?/|end|close|stop", re.IGNORECASE)
_SWITCH_NAME = re.compile(r"(enable|add|use|keep|preserve|clear|truncate|drop|skip|include)_\w+|thinking")
_NEVER_A_SWITCH = re.compile(rf"{'|'.join(OWN_KEYS)}|documents|strftime_now|\w+_token")
_THINKING_SWITCH = re.compile("(enable_|use_)?(thinking|reasoning)")
_MOST_CHOICES = 4
_WITH_TOOLS: Chat = {"messages": [chats.USER], "tools": chats.TOOLS}
_WITH_REASONING: Chat = {"messages": [chats.USER, chats.THINKING, chats.USER_AGAIN], "add_generation_prompt": True}


def _templates_in_use(model: Model) -> list[Template]:
    """Return the template for chats with tools and the one for other chats, which are usually the same."""
    return [template_for(model, _WITH_TOOLS), template_for(model, _WITH_REASONING)]


@remembered
def template_words(model: Model) -> set[str]:
    """Return every name, key and literal in the templates."""
    return {word for template in _templates_in_use(model) for word in parsed(model, template)["lines"]}


@remembered
def literal_text(model: Model) -> str:
    """Return all the fixed text that the templates can write."""
    return "\n".join(text for template in _templates_in_use(model) for text in parsed(model, template)["literals"])


def reasoning_keys(model: Model) -> list[str]:
    """List the fields of a message from which the template reads reasoning."""
    return [key for key in REASONING_KEYS if key in template_words(model)]


@remembered
def reasoning_tags(model: Model) -> tuple[str, str] | None:
    """Return the tags that open and close reasoning, such as <think> and </think>."""
    tags = _REASONING_TAG.findall(literal_text(model))
    closing = next((tag for tag in tags if _CLOSING_TAG.search(tag)), None)
    if not closing:
        return None
    opening = next((tag for tag in tags if not _CLOSING_TAG.search(tag)), closing.replace("/", ""))
    return opening, closing


@remembered
def switches(model: Model) -> list[tuple[str, bool | str]]:
    """List the template's own variables, such as enable_thinking, once for each value that the template knows."""
    settings: list[tuple[str, bool | str]] = []
    for name, choices in parsed(model, conversation(model).template)["variables"].items():
        if _NEVER_A_SWITCH.fullmatch(name):
            continue
        if any(choices):
            settings += [(name, choice) for choice in choices[:_MOST_CHOICES] if choice]
        elif _SWITCH_NAME.fullmatch(name) or _acts_as_a_switch(model, name):
            settings += [(name, False), (name, True)]
    return settings


def thinking_switches(model: Model) -> list[str]:
    """List the variables that turn reasoning on and off."""
    return [name for name, value in switches(model) if value is True and _THINKING_SWITCH.fullmatch(name)]


def _acts_as_a_switch(model: Model, name: str) -> bool:
    """Tell a switch from a variable for text, such as a date: given True, that is printed or breaks the template."""
    template = conversation(model).template
    off = rendered_or_refusal(model, template, chats.with_variables(_WITH_REASONING, {name: False}))
    on = rendered_or_refusal(model, template, chats.with_variables(_WITH_REASONING, {name: True}))
    if off is None or on is None:
        return False
    is_printed = off.lower().count("true") != on.lower().count("true")
    return off != on and not is_printed
