"""Mistakes in the conversations of --chats themselves, which a template may render without any error."""

from collections.abc import Iterator

from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import Rendering
from tokparity.checks.conversations.prompt import RenderedChat
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.results import Example
from tokparity.core.text import excerpt, quote
from tokparity.facts.chat import renderings
from tokparity.facts.model import Model
from tokparity.facts.template_source import template_words
from tokparity.facts.turns import shared_length
from tokparity.inputs.chat_features import REASONING_KEYS, functions, text_of
from tokparity.inputs.chats import Message

_CONTEXT = 50  # characters of a prompt that an example shows on each side of a difference
_USUAL_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_ROLE_SYNONYMS = {"human": "user", "prompter": "user", **dict.fromkeys(("gpt", "bot", "ai", "model"), "assistant")}
_KEYS_WITHOUT_TEXT = ("role", "type", "name", "id", "tool_call_id", "from")


class OwnChatRoleUnknown(Fault, code="own-chat-role-unknown", grade=FAIL, blame="consumer"):
    """A conversation of --chats has a role that is neither a usual one nor one that the chat template names."""

    hurts = "Whoever trains on such data: a trainer finds no reply to learn, or teaches a header that no prompt has."
    advice = "Give every message one of the roles system, user, assistant and tool, in small letters."

    role: str
    expected: str | None

    def summary(self) -> str:
        return f"the model is taught a role that no client sends: {quote(self.role)}"

    def cause(self) -> str:
        return f"a message has the role {quote(self.role)}, which the chat template does not name"

    def proposed_fix(self) -> Fix:
        return Fix(f"rename that role to {self.expected or 'system, user, assistant or tool'}")

    def values(self) -> dict[str, object]:
        return {"role": self.role}


class OwnChatEmpty(Fault, code="own-chat-empty", grade=FAIL, blame="consumer"):
    """A conversation of --chats has a message with no content, or no reply to train on."""

    hurts = "Whoever trains on such data: the run ends without an error, and the model has learnt nothing."
    advice = "Put each message's text under `content`, and give each conversation a reply with the role assistant."


class TextUnderOtherKey(OwnChatEmpty):
    key: str

    def summary(self) -> str:
        return f"a message's text never reaches the model: it is under {quote(self.key)}"

    def cause(self) -> str:
        return f"a message has no text under `content`, and the chat template does not read {quote(self.key)}"

    def proposed_fix(self) -> Fix:
        return Fix(f"rename {quote(self.key)} to `content`, or to `text` in a content part")

    def values(self) -> dict[str, object]:
        return {"key": self.key}


class OwnRepliesEmpty(OwnChatEmpty):
    def summary(self) -> str:
        return "the conversation teaches the model to say nothing: every reply in it is empty"

    def cause(self) -> str:
        return "no message with the role assistant has text, reasoning or a tool call"

    def proposed_fix(self) -> Fix:
        return Fix("fill in the reply, or remove the conversation")

    def values(self) -> dict[str, object]:
        return {"case": "empty-reply"}


class OwnChatLacksReply(OwnChatEmpty, grade=WARN):
    def summary(self) -> str:
        return "supervised training learns no reply from the conversation: it has none"

    def cause(self) -> str:
        return "no message has the role assistant"

    def proposed_fix(self) -> Fix:
        return Fix("add the reply, unless your trainer takes prompts alone")

    def values(self) -> dict[str, object]:
        return {"case": "no-reply"}


class OwnChatNullKeys(Fault, code="own-chat-null-keys", grade=WARN, blame="consumer"):
    """Keys that a table has filled with null change the prompt of a conversation of --chats, or break its template."""

    hurts = (
        "Whoever trains with a trainer that passes the nulls on, as TRL does, gets an error or teaches other prompts."
    )
    advice = (
        'Remove the null keys, and build the data set with Dataset.from_list(rows, on_mixed_types="use_json"), '
        "which does not fill them in again."
    )

    error: str | None  # what the template raises, if it does

    def summary(self) -> str:
        if self.error:
            return "a trainer that passes on null-filled keys fails: the chat template raises an error on them"
        return "a trainer that passes on null-filled keys teaches another prompt than clients get"

    def cause(self) -> str:
        effect = f"raises {self.error}" if self.error else "writes other text"
        return f"the conversation has keys whose value is null, and only with them the chat template {effect}"

    def proposed_fix(self) -> Fix:
        return Fix(
            'remove the null keys, and build the data set with Dataset.from_list(rows, on_mixed_types="use_json")',
            caveat="nothing is needed if your trainer drops them; TRL does not",
        )

    def values(self) -> dict[str, object]:
        return {"case": "raises" if self.error else "changes"}


def null_key_faults(prompt: RenderedChat) -> list[Fault]:
    """Render the chat again with its null-filled keys, which the other rules never see, and compare."""
    stored = prompt.in_bulk(_renderings_with_nulls) if prompt.with_nulls else None
    if not stored or prompt.rendering.error:
        return []
    if stored.error:
        return [OwnChatNullKeys(error=stored.error, grade=FAIL)]
    if stored.text == prompt.text:
        return []
    shared = shared_length(stored.text, prompt.text)
    example = Example(text=excerpt(stored.text, shared - _CONTEXT, shared + _CONTEXT))
    return [OwnChatNullKeys(error=None, examples=(example,))]


def _renderings_with_nulls(prompts: list[RenderedChat]) -> list[Rendering | None]:
    results = renderings(prompts[0].model, (prompt.with_nulls for prompt in prompts if prompt.with_nulls))
    return [next(results) if prompt.with_nulls else None for prompt in prompts]


def data_faults(model: Model, chat: Chat) -> list[Fault]:
    messages = chat["messages"]
    faults = list(_unknown_roles(model, [message["role"] for message in messages]))
    for message in messages:
        if _has_plain_text(message):
            continue
        unread = [key for key in _keys_with_misplaced_text(message) if key not in template_words(model)]
        if unread:
            faults.append(TextUnderOtherKey(key=unread[0]))
    if faults:
        return faults
    replies = [message for message in messages if message["role"] in ("assistant", "model")]
    if replies and all(map(_is_empty, replies)):
        return [OwnRepliesEmpty()]
    if not replies and "training" in model.uses:
        return [OwnChatLacksReply()]
    return []


def _unknown_roles(model: Model, roles: list[str]) -> Iterator[Fault]:
    for role in dict.fromkeys(roles):
        if role in _USUAL_ROLES or role in template_words(model):
            continue
        normalised = role.strip().lower()
        expected = normalised if normalised in _USUAL_ROLES else _ROLE_SYNONYMS.get(normalised)
        # A third speaker beside a user and an assistant may be deliberate, as in role play.
        may_be_deliberate = not expected and "user" in roles and "assistant" in roles
        yield OwnChatRoleUnknown(role=role, expected=expected, grade=WARN if may_be_deliberate else FAIL)


def _keys_with_misplaced_text(message: Message) -> Iterator[str]:
    """Yield the keys that hold text in a message, or in a text part, which has none where templates look for it."""
    records = [part for part in _content_parts(message) if _is_text_part(part) and not part.get("text")]
    if _is_empty(message):
        records.append(message)
    for record in records:
        for key, value in record.items():
            if key not in _KEYS_WITHOUT_TEXT and isinstance(value, str) and value.strip():
                yield key


def _has_plain_text(message: Message) -> bool:
    content = message.get("content")
    return isinstance(content, str) and bool(content.strip())


def _is_empty(message: Message) -> bool:
    has_media = not all(map(_is_text_part, _content_parts(message)))
    has_reasoning = any(message.get(key) for key in REASONING_KEYS)
    return not (text_of(message).strip() or has_media or has_reasoning or functions(message))


def _content_parts(message: Message) -> list[dict[str, object]]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def _is_text_part(part: dict[str, object]) -> bool:
    return part.get("type", "text") == "text"
