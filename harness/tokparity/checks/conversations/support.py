"""Which forms of conversation a template takes, learned by rendering the smallest conversation of each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tokparity.backends.protocol import Chat
from tokparity.checks.conversations import content, history, training
from tokparity.checks.conversations.prompt import prompt_of
from tokparity.core.memo import remembered
from tokparity.core.results import Support
from tokparity.facts.chat import conversation, dialect, reading, template_for
from tokparity.facts.model import Model
from tokparity.facts.template_source import lines_of_words, reasoning_keys, reasoning_tags, switches
from tokparity.inputs import chat_features, chats
from tokparity.inputs.chat_features import ChatFeature
from tokparity.inputs.conversations import PLAIN, SMALLEST, Outline, written


@dataclass(frozen=True)
class Verdict:
    support: Support
    is_claimed: bool = True  # and so held to the rules


def chat_of(model: Model, outline: Outline, *, but: Sequence[ChatFeature] = ()) -> Chat:
    chat, own = written(outline, reasoning_keys(model), reasoning_tags(model)), switches(model)
    chat.update(dict(own[at % len(own)] for at in outline.switches if own))  # type: ignore[typeddict-item]
    return adapt_chat(model, chat, but=but)


def adapt_chat(model: Model, chat: Chat, *, but: Sequence[ChatFeature] = ()) -> Chat:
    """With whatever the template insists on, `but` for the usual forms that are being tried on it."""
    plain, messages = conversation(model), chat["messages"]
    if chats.SYSTEM in plain.opening and messages[0]["role"] != "system":
        messages = [chats.SYSTEM, *messages]
    if plain.reply is chats.THINKING:
        thought = dict.fromkeys(reasoning_keys(model), chats.REASONING)
        messages = [thought | one if one["role"] == "assistant" else one for one in messages]
    unfit = (form for form in dialect(model, template_for(model, chat)) if form not in but)
    return chat_features.without(unfit, {**chat, "messages": messages})


@remembered
def support(model: Model) -> dict[ChatFeature, Verdict]:
    found: dict[ChatFeature, Verdict] = {}
    for form, outline in SMALLEST.items():
        chat = chat_of(model, outline)
        if form in chat_features.OF_CALLS and found[chat_features.CALLS].support is not Support.WORKS:
            found[form] = Verdict(found[chat_features.CALLS].support, is_claimed=False)
        else:
            found[form] = _verdict(model, form, chat)
    return found


def _verdict(model: Model, form: ChatFeature, chat: Chat) -> Verdict:
    words, prompt = lines_of_words(model), prompt_of(model, chat)
    claims = {
        chat_features.PICTURES: chat_features.PICTURES.word in words or "image_url" in words,
        chat_features.TOOLS: chat_features.TOOLS.word in words or chat_features.CALLS.word in words,
        chat_features.CALLS: chat_features.TOOLS.word in words or chat_features.CALLS.word in words,
    }
    if not claims.get(form, True):
        return Verdict(Support.NOT_OFFERED, is_claimed=False)
    if prompt.rendering["error"]:  # a crash is a finding, and the caller is at least told
        return Verdict(Support.REFUSED)
    if form is chat_features.PICTURES and prompt.text == prompt_of(model, adapt_chat(model, form.without(chat))).text:
        return Verdict(Support.WRONG)
    rules = (content.lost_or_altered, content.garbled_arguments, content.printouts)
    return Verdict(Support.WRONG if any(next(rule(prompt), None) for rule in rules) else Support.WORKS)


_BY_FORM = {
    "system prompt": chat_features.SYSTEM,
    "later system message": chat_features.LATER_SYSTEM,
    "developer role": chat_features.DEVELOPER,
    "text parts": chat_features.PARTS,
    "pictures": chat_features.PICTURES,
    "tools": chat_features.CALLS,
    "parallel calls": chat_features.PARALLEL,
    "null content": chat_features.NULL,
    "arguments as text": chat_features.TEXT_ARGUMENTS,
}
MEANINGS = {
    "tools": "Tool definitions, calls and their results.",
    "parallel calls": "Several tool calls in one message.",
    "null content": "A tool call whose message has null content, as OpenAI's clients send it.",
    "arguments as text": "A call's arguments as JSON text. The big servers turn them into a mapping first.",
    "thinking switch": "A variable such as enable_thinking that changes the prompt.",
    "system prompt": "A system message at the start.",
    "later system message": "A system message in the middle of a chat.",
    "developer role": "OpenAI's newer name for the system role.",
    "text parts": "Content as a list of parts. The big servers join them first.",
    "pictures": "Images among the parts of a message.",
    "prefix-preserving": "Each prompt begins with the one before, as caches and reinforcement learning need.",
    "assistant mask": "Generation blocks, by which a trainer learns only from the assistant's text.",
}


def features(model: Model) -> dict[str, Support]:
    found = {name: support(model)[form].support for name, form in _BY_FORM.items()}
    return found | {
        "thinking switch": _thinking(model),
        "prefix-preserving": _prefix(model),
        "assistant mask": _mask(model),
    }


def _thinking(model: Model) -> Support:
    """It works if it changes the prompt of one question. Switches for earlier thoughts do not."""
    own = [(at, name) for at, (name, _) in enumerate(switches(model)) if re.search("think|reason", name)]
    results = [prompt_of(model, chat_of(model, Outline(switches=[at]))).rendering for at, _ in own]
    usual = prompt_of(model, chat_of(model, Outline())).text
    if any(not result["error"] and result["text"] != usual for result in results):
        return Support.WORKS
    if any(result["error"] for result in results):
        return Support.REFUSED
    return Support.WRONG if any(name in ("thinking", "enable_thinking") for _, name in own) else Support.NOT_OFFERED


def _prefix(model: Model) -> Support:
    """With no switch set, over answers, thoughts and the tool calls that work."""
    outlines = [PLAIN[1], Outline(PLAIN[1].steps, frozenset({chat_features.REASONING}))]
    outlines += [SMALLEST[chat_features.CALLS]] * (support(model)[chat_features.CALLS].support is Support.WORKS)
    prompts = (prompt_of(model, chat_of(model, outline)) for outline in outlines)
    return Support.WRONG if any(next(history.broken_prefixes(prompt), None) for prompt in prompts) else Support.WORKS


def _mask(model: Model) -> Support:
    if not reading(model, conversation(model).template)["has_mask"]:
        return Support.NOT_OFFERED
    prompts = (prompt_of(model, chat_of(model, outline)) for outline in PLAIN)
    return Support.WRONG if any(next(training.mask_faults(prompt), None) for prompt in prompts) else Support.WORKS
