"""Which chat features a template supports, and how to fit and shrink a chat to that template."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tokparity.backends.protocol import Chat
from tokparity.checks.conversations import content, history, training
from tokparity.checks.conversations.prompt import prompt_of
from tokparity.core.memo import remembered
from tokparity.core.results import Support
from tokparity.facts.chat import conversation, parsed, rejected_features, template_for
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_keys, reasoning_tags, switches, template_words
from tokparity.inputs import chat_features, chats
from tokparity.inputs.chat_features import CALLS, PICTURES, TOOLS, ChatFeature
from tokparity.inputs.conversations import ONE_QUESTION, PLAIN, SMALLEST, TWO_QUESTIONS, ChatWriter, Outline

T = TypeVar("T")

# The rows of the report's table of features that are each about one chat feature.
_FEATURE_OF_ROW = {
    "system prompt": chat_features.SYSTEM,
    "later system message": chat_features.LATER_SYSTEM,
    "developer role": chat_features.DEVELOPER,
    "text parts": chat_features.PARTS,
    "pictures": PICTURES,
    "tools": CALLS,
    "parallel calls": chat_features.PARALLEL,
    "null content": chat_features.NULL_CONTENT,
    "arguments as text": chat_features.TEXT_ARGUMENTS,
}
MEANINGS = {
    "tools": "Tool definitions, calls and their results.",
    "parallel calls": "Several tool calls in one message.",
    "null content": "A tool call whose message has null content, as OpenAI's clients send it.",
    "arguments as text": "A call's arguments as JSON text. The big servers turn them into a mapping first.",
    "reasoning": "A field or tags for the model's reasoning.",
    "thinking switch": "A variable such as enable_thinking that changes the prompt.",
    "system prompt": "A system message at the start.",
    "later system message": "A system message in the middle of a chat.",
    "developer role": "OpenAI's newer name for the system role.",
    "text parts": "Content as a list of parts. The big servers join them first.",
    "pictures": "Images among the parts of a message.",
    "prefix-preserving": "Each prompt begins with the one before, as caches and reinforcement learning need.",
    "assistant mask": "Generation blocks, by which a trainer learns only from the assistant's text.",
}


@dataclass(frozen=True)
class FeatureSupport:
    """What the template does with one chat feature."""

    support: Support
    is_claimed: bool = True  # only a feature that the template claims is held to the rules


def chat_of(model: Model, outline: Outline, *, except_for: Sequence[ChatFeature] = ()) -> Chat:
    """Write an outline out as a chat for this model's template. `except_for` is passed to `adapt_chat`."""
    chat = ChatWriter(outline, reasoning_keys(model), reasoning_tags(model)).chat()
    if known := switches(model):
        chat = chats.with_variables(chat, dict(known[index % len(known)] for index in outline.switches))
    return adapt_chat(model, chat, except_for=except_for)


def adapt_chat(model: Model, chat: Chat, *, except_for: Sequence[ChatFeature] = ()) -> Chat:
    """Rewrite a chat into a shape that this template accepts.

    The features in `except_for` are left in the chat even if the template rejects them, so that they can be tested.
    """
    plain = conversation(model)
    messages = chat["messages"]
    if chats.SYSTEM in plain.opening and messages[0]["role"] != "system":
        messages = [chats.SYSTEM, *messages]
    if plain.reply is chats.THINKING:
        reasoning = dict.fromkeys(reasoning_keys(model), chats.REASONING)
        messages = [reasoning | message if message["role"] == "assistant" else message for message in messages]
    rejected = [feature for feature in rejected_features(model, template_for(model, chat)) if feature not in except_for]
    return chat_features.without(rejected, {**chat, "messages": messages})


def shrink_chat(
    model: Model,
    chat: Chat,
    evidence: T,
    reproduce: Callable[[Chat], T | None],
    *,
    except_for: Sequence[ChatFeature] = (),
) -> tuple[Chat, T, list[ChatFeature]]:
    """Remove each feature of a chat that a fault does not need.

    `reproduce` returns the evidence of the same fault in a smaller chat, or None if the fault is gone.
    The result is the smallest chat, its evidence, and the features that had to stay.
    """
    needed = []
    for feature in chat_features.features_in(chat):
        smaller = adapt_chat(model, feature.removed_from(chat), except_for=except_for)
        if smaller == chat:
            continue
        reproduced = reproduce(smaller)
        if reproduced is None:
            needed.append(feature)
        else:
            chat, evidence = smaller, reproduced
    return chat, evidence, needed


@remembered
def support(model: Model) -> dict[ChatFeature, FeatureSupport]:
    """Learn what the template does with each feature, by rendering the smallest chat that has it."""
    table: dict[ChatFeature, FeatureSupport] = {}
    for feature, outline in SMALLEST.items():
        if feature in chat_features.CALL_FEATURES and table[CALLS].support is not Support.WORKS:
            table[feature] = FeatureSupport(table[CALLS].support, is_claimed=False)
        elif not _is_claimed(model, feature):
            table[feature] = FeatureSupport(Support.NOT_OFFERED, is_claimed=False)
        else:
            table[feature] = FeatureSupport(_try_feature(model, feature, chat_of(model, outline)))
    return table


def writes_tools(model: Model) -> bool:
    """Tell whether the template shows the model its tools. Some only write calls, and leave that to a system prompt."""
    conversation(model)  # raises unless there is a template that renders a plain chat
    chat = chat_of(model, SMALLEST[TOOLS])
    prompt = prompt_of(model, chat)
    return not prompt.rendering.error and chat["tools"][0]["function"]["name"] in prompt.text


def writes_calls(model: Model) -> bool:
    conversation(model)
    return support(model)[CALLS].support is Support.WORKS


def _is_claimed(model: Model, feature: ChatFeature) -> bool:
    """A template claims pictures or tools by naming them. Any other feature it must either handle or refuse."""
    words = template_words(model)
    if feature is PICTURES:
        return PICTURES.word in words or "image_url" in words
    if feature in (TOOLS, CALLS):
        return TOOLS.word in words or CALLS.word in words
    return True


def _try_feature(model: Model, feature: ChatFeature, chat: Chat) -> Support:
    prompt = prompt_of(model, chat)
    if prompt.rendering.error:  # a crash counts too: it is a finding of its own, and the caller is at least told
        return Support.REFUSED
    if feature is PICTURES and prompt.text == prompt_of(model, adapt_chat(model, feature.removed_from(chat))).text:
        return Support.WRONG
    return Support.WRONG if content.is_garbled(prompt) else Support.WORKS


def features(model: Model) -> dict[str, Support]:
    """Make the report's table of features for this model."""
    return {
        **{row: support(model)[feature].support for row, feature in _FEATURE_OF_ROW.items()},
        "reasoning": Support.WORKS if reasoning_keys(model) or reasoning_tags(model) else Support.NOT_OFFERED,
        "thinking switch": _thinking_switch_support(model),
        "prefix-preserving": _prefix_support(model),
        "assistant mask": _mask_support(model),
    }


def _thinking_switch_support(model: Model) -> Support:
    """A switch works if it changes the prompt of one question, which a switch for earlier reasoning does not."""
    names = {index: name for index, (name, _) in enumerate(switches(model)) if re.search("think|reason", name)}
    results = [prompt_of(model, chat_of(model, Outline(switches=[index]))).rendering for index in names]
    default = prompt_of(model, chat_of(model, ONE_QUESTION)).text
    if any(not result.error and result.text != default for result in results):
        return Support.WORKS
    if any(result.error for result in results):
        return Support.REFUSED
    return Support.WRONG if {"thinking", "enable_thinking"} & set(names.values()) else Support.NOT_OFFERED


def _prefix_support(model: Model) -> Support:
    """Try answers, reasoning and, if they work, tool calls. No switch is set."""
    outlines = [TWO_QUESTIONS, Outline(TWO_QUESTIONS.steps, frozenset({chat_features.REASONING}))]
    if support(model)[CALLS].support is Support.WORKS:
        outlines.append(SMALLEST[CALLS])
    prompts = (prompt_of(model, chat_of(model, outline)) for outline in outlines)
    return Support.WRONG if any(next(history.broken_prefixes(prompt), None) for prompt in prompts) else Support.WORKS


def _mask_support(model: Model) -> Support:
    if not parsed(model, conversation(model).template)["has_mask"]:
        return Support.NOT_OFFERED
    prompts = (prompt_of(model, chat_of(model, outline)) for outline in PLAIN)
    return Support.WRONG if any(next(training.mask_faults(prompt), None) for prompt in prompts) else Support.WORKS
