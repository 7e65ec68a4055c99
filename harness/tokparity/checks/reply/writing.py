"""What a model would write to say a message, learned from its own chat template."""

import json
import re
from dataclasses import dataclass, replace

from tokparity.backends.protocol import Chat
from tokparity.checks.conversations.support import adapt_chat, support
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.memo import remembered
from tokparity.core.results import Support
from tokparity.facts.chat import conversation, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_keys, reasoning_tags, thinking_switches
from tokparity.facts.turns import added_tokens_in, common_prefix, declared_stops, turn_end, turns
from tokparity.inputs import chat_features
from tokparity.inputs.chats import QUESTION, REASONING, Message
from tokparity.inputs.replies import CALL, AssistantMessage

# How a template that writes no calls itself teaches them in its system prompt.
_TAUGHT_CALL = re.compile(r'(<[^<>\s]+>\s*)\{"name": [^{}]*"(arguments|parameters)": [^{}]*\}(\s*</[^<>\s]+>)')


@dataclass(frozen=True)
class Written:
    said: AssistantMessage  # with a thought exactly if the text has one
    chat: Chat  # that asks for it
    text: str  # with the marker that ends it
    is_taught: bool = False  # the template writes no call, so this one follows its instructions


@remembered
def written(model: Model, said: AssistantMessage) -> Written:
    conversation(model)
    if said.calls and (supported := support(model))[chat_features.TOOLS].support is not Support.WORKS:
        raise InapplicableError("the chat template takes no tools")
    if (
        said.calls[1:]
        and supported[chat_features.PARALLEL].is_claimed
        and supported[chat_features.PARALLEL].support is not Support.WORKS
    ):
        raise InapplicableError("the chat template does not write parallel calls")
    chat = _request(model, said)
    asked, whole = _after_question(model, chat), _after_question(model, chat, said.message(reasoning_keys(model)))
    if is_taught := not all(name in whole for name, _ in said.calls):
        lesson = replace(said, content=_taught(model, chat, said), calls=())
        whole = _after_question(model, chat, lesson.message(reasoning_keys(model)))
    text = _continuation(model, asked, whole, wants_thought=bool(said.reasoning))
    if said.reasoning and not said.calls and REASONING not in text:
        raise InapplicableError("the chat template has no place for reasoning")
    said = replace(said, reasoning=REASONING if REASONING in text else "")
    return Written(said, chat, _up_to_the_stop(model, text, said), is_taught)


def prompt_text(model: Model, chat: Chat) -> str:
    return rendered_or_refusal(model, template_for(model, chat), chat) or ""


def _request(model: Model, said: AssistantMessage) -> Chat:
    """It says whether to think, since servers have defaults of their own."""
    chat: Chat = {"messages": [{"role": "user", "content": QUESTION}], "add_generation_prompt": True}
    chat = adapt_chat(model, {**chat, "tools": said.tools} if said.calls else chat)
    switched: Chat = {**chat, **dict.fromkeys(thinking_switches(model), bool(said.reasoning))}  # type: ignore[typeddict-item]
    return switched if prompt_text(model, switched) else chat


def _after_question(model: Model, chat: Chat, *reply: Message) -> str:
    whole: Chat = {**chat, "messages": [*chat["messages"], *reply], "add_generation_prompt": not reply}
    return prompt_text(model, adapt_chat(model, whole)).rpartition(QUESTION)[2]


def _taught(model: Model, chat: Chat, said: AssistantMessage) -> str:
    if not (example := _TAUGHT_CALL.search(prompt_text(model, chat))):
        raise UnavailableError("the chat template neither writes a tool call nor shows one: see chat.content")
    opening, key, closing = example.groups()
    calls = (json.dumps({"name": name, key: arguments}, ensure_ascii=False) for name, arguments in said.calls)
    return "\n".join(opening + call + closing for call in calls)


def _continuation(model: Model, asked: str, whole: str, *, wants_thought: bool) -> str:
    """Many templates open or close a thought in the prompt, and leave it out of a finished turn."""
    tags = reasoning_tags(model) or _around_a_thought(model)
    opening, closing = tags or ("", "")
    is_left_open = tags and asked.rstrip().endswith(opening.rstrip()) and closing not in whole
    if whole.startswith(asked) and not is_left_open and (REASONING in whole or not wants_thought or not tags):
        return whole[len(asked) :]
    thought = rf"({re.escape(opening)}\s*)?({REASONING}\s*)?({re.escape(closing)}\s*)?"
    header = re.sub(rf"{thought}\Z", "", asked, count=1)
    if not whole.startswith(header.rstrip()):
        raise UnavailableError("a finished turn does not begin as the generation prompt does: see chat.prompt")
    rest, begun = (
        whole.removeprefix(header) if whole.startswith(header) else whole[len(header.rstrip()) :],
        asked[len(header) :],
    )
    rest = re.sub(rf"\A\s*{thought}", "", rest, count=1) if tags else rest
    if closing in begun or not (begun or wants_thought):
        return rest
    space = begun[len(begun.rstrip()) :]  # a thought that begins on a line of its own ends on one
    return f"{'' if begun else opening}{REASONING}{space}{closing}{rest}"


@remembered
def _around_a_thought(model: Model) -> tuple[str, str] | None:
    """For tags that are not named as such, and that the template writes only before a call."""
    chat, keys = _request(model, CALL), reasoning_keys(model)
    plain, thinking = (_after_question(model, chat, one.message(keys)) for one in (replace(CALL, reasoning=""), CALL))
    header = common_prefix(model, plain, thinking)
    opening, _, closing = thinking[len(header) :].removesuffix(plain[len(header) :]).partition(REASONING)
    is_inserted = (
        thinking.endswith(plain[len(header) :]) and added_tokens_in(model, opening) and added_tokens_in(model, closing)
    )
    return (opening, closing.strip()) if is_inserted else None


def _up_to_the_stop(model: Model, text: str, said: AssistantMessage) -> str:
    words = [said.content.rpartition("\n")[2], *(word for name, arguments in said.calls for word in (name, *arguments))]
    masked = model.vocabulary.added_token_pattern.sub(lambda marker: " " * len(marker[0]), text)  # a word may be in one
    if any(word not in text for word in words):
        raise UnavailableError("the chat template loses part of the message: see chat.content")
    last, ends = max(0, *map(masked.rfind, filter(None, words))), {turn.end.id for turn in turns(model)}
    if said.calls and any(marker.id in ends for marker in added_tokens_in(model, text[:last])):
        if said.calls[1:]:
            raise InapplicableError("the chat template gives each call a turn of its own")
        raise UnavailableError("the chat template ends the turn before it writes a call, so no reply can hold one")
    stops = (marker for marker in added_tokens_in(model, text[last:]) if marker.id in ends | declared_stops(model))
    if stop := next(stops, None):
        return text[: text.index(stop.text, last) + len(stop.text)]
    return text + (turns(model)[-1].end if said.calls else turn_end(model)).text  # it stands in the next message
