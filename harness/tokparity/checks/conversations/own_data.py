"""Mistakes in the conversations of --chats themselves, which a template may render without any error."""

from collections.abc import Iterator

from tokparity.backends.protocol import Chat
from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.facts.model import Model
from tokparity.facts.template_source import lines_of_words
from tokparity.inputs import chat_features
from tokparity.inputs.chats import Message

_USUAL_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_MEANT_ROLES = {"human": "user", "prompter": "user", **dict.fromkeys(("gpt", "bot", "ai", "model"), "assistant")}
_NOT_TEXT = ("role", "type", "name", "id", "tool_call_id", "from")

ROLE_UNKNOWN = Code("own-chat-role-unknown", FAIL, "consumer", values="role").says(
    meaning="A conversation of --chats has a role that is neither a usual one nor one that the chat template names.",
    summary="the model is taught a role that no client sends: {role|quoted}",
    cause="a message has the role {role|quoted}, which the chat template does not name",
    fix="rename that role to {meant or 'system, user, assistant or tool'}",
    hurts="Whoever trains on such data: a trainer finds no reply to learn, or teaches a header that no prompt has.",
    advice="Give every message one of the roles system, user, assistant and tool, in small letters.",
)
NO_TEXT = Code("own-chat-empty", FAIL, "consumer", values="key").says(
    meaning="A conversation of --chats has a message with no content, or no reply to train on.",
    summary="a message's text never reaches the model: it is under {key|quoted}",
    cause="a message has no text under `content`, and the chat template does not read {key|quoted}",
    fix="rename {key|quoted} to `content`, or to `text` in a content part",
    hurts="Whoever trains on such data: the run ends without an error, and the model has learnt nothing.",
    advice="Put each message's text under `content`, and give each conversation a reply with the role assistant.",
)
EMPTY_REPLY = NO_TEXT.says(
    case="empty-reply",
    summary="the conversation teaches the model to say nothing: every reply in it is empty",
    cause="no message with the role assistant has text, reasoning or a tool call",
    fix="fill in the reply, or remove the conversation",
    values="",
)
NO_REPLY = EMPTY_REPLY.says(
    case="no-reply",
    status=WARN,
    summary="supervised training learns no reply from the conversation: it has none",
    cause="no message has the role assistant",
    fix="add the reply, unless your trainer takes prompts alone",
)


def data_faults(model: Model, chat: Chat) -> list[Fault]:
    messages, known_words = chat["messages"], lines_of_words(model)
    found = list(_unknown_roles(model, [message["role"] for message in messages]))
    for message in messages:
        if key := next((key for key in _stray_text_keys(message) if key not in known_words), None):
            found.append(NO_TEXT.at(key=key))
    if found:
        return found
    replies = [message for message in messages if message["role"] in ("assistant", "model")]
    if replies and not any(map(_says_something, replies)):
        return [EMPTY_REPLY.at()]
    return [NO_REPLY.at()] if "training" in model.uses and not replies else []


def _unknown_roles(model: Model, roles: list[str]) -> Iterator[Fault]:
    """One more speaker beside a user and an assistant may be meant, as in role play."""
    for role in dict.fromkeys(roles):
        if role not in _USUAL_ROLES and role not in lines_of_words(model):
            plain = role.strip().lower()
            meant = plain if plain in _USUAL_ROLES else _MEANT_ROLES.get(plain)
            may_be_meant = not meant and "user" in roles and "assistant" in roles
            yield ROLE_UNKNOWN.at(role=role, meant=meant).but(status=WARN if may_be_meant else FAIL)


def _stray_text_keys(message: Message) -> Iterator[str]:
    """The keys that hold text in a message, or in a text part, which has none where templates look for it."""
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    records = [part for part in parts if part.get("type", "text") == "text" and not part.get("text")]
    if not _says_something(message):
        records.append(message)
    for record in records:
        for key, value in record.items():
            if key not in _NOT_TEXT and isinstance(value, str) and value.strip():
                yield key


def _says_something(message: Message) -> bool:
    content = message.get("content")
    has_media = isinstance(content, list) and any(part.get("type", "text") != "text" for part in content)
    has_reasoning = any(message.get(key) for key in chat_features.REASONING_KEYS)
    return bool(
        chat_features.text_of(message).strip() or has_media or has_reasoning or chat_features.functions(message)
    )
