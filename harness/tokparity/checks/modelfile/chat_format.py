"""The release's own chat format, in the terms that a Modelfile is compared in."""

import re
from dataclasses import dataclass

from tokparity.core.memo import remembered
from tokparity.facts.chat import conversation, plain_prompts
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags
from tokparity.facts.turns import tokens_in_templates
from tokparity.inputs import chats
from tokparity.inputs.chats import ANSWER, FOLLOW_UP, QUESTION

BARRED = r"<[|｜][^\s<>]{1,60}>|<[^\s<>]{1,60}[|｜]>"
SHAPE = rf"{BARRED}|</?[A-Za-z]+(?:_[A-Za-z]+)+>|\[/?[A-Z_]{{3,}}\]|<</?[A-Z]+>>|</?(?:s|bos|eos)>"


@dataclass(frozen=True)
class ChatFormat:
    text: str = ""  # all that the chat template has or writes
    between: str = ""  # what it writes between messages
    needed: tuple[str, ...] = ()  # the markers and words there that even the first prompt has


@remembered
def chat_format(model: Model) -> ChatFormat:
    """Empty without a chat template."""
    if "chat" not in model.uses or not model.release.template:
        return ChatFormat()
    chat = conversation(model)
    to_reply, _, rest = chat.after_question(chat.reply, chats.USER_AGAIN).partition(ANSWER)
    to_question, (opening, _, asking) = rest.partition(FOLLOW_UP)[0], chat.render(prompt=True).rpartition(QUESTION)
    # Ollama's tokenizer adds the BOS, and whether to open a thought is the publisher's choice.
    left_out = {
        *(reasoning_tags(model) or ()),
        *(role.text for name, role in model.release.roles.items() if name == "bos"),
    }
    needed = (
        part
        for later, first in ((to_question, opening), (to_reply, asking))
        for part in parts(model, later)
        if part in parts(model, first) and part not in left_out
    )
    texts = [
        *(template.source for template in model.release.templates),
        *plain_prompts(model),
        *tokens_in_templates(model),
    ]
    return ChatFormat("\0".join(texts), f"{to_reply}\0{to_question}\0{asking}", tuple(dict.fromkeys(needed)))


def parts(model: Model, text: str) -> list[str]:
    """Markers and words."""
    return [part for part in _pattern(model, r"[^\W\d_]+").findall(text) if part.strip()]


def added_token_pattern(model: Model) -> re.Pattern[str]:
    """Of the added tokens, and of text that looks like one."""
    return _pattern(model, "(?!)")


@remembered
def _pattern(model: Model, more: str) -> re.Pattern[str]:
    return re.compile(f"{model.vocabulary.added_token_pattern.pattern}|{SHAPE}|{more}")
