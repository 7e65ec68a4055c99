"""Which forms of conversation a template takes, learned by rendering the smallest conversation of each."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokparity.backends.protocol import Chat
from tokparity.checks.conversations import content
from tokparity.checks.conversations.prompt import prompt_of
from tokparity.core.memo import remembered
from tokparity.core.results import Support
from tokparity.facts.chat import conversation, dialect, template_for
from tokparity.facts.model import Model
from tokparity.facts.template_source import lines_of_words, reasoning_keys, reasoning_tags, switches
from tokparity.inputs import chat_features, chats
from tokparity.inputs.chat_features import ChatFeature
from tokparity.inputs.conversations import SMALLEST, Outline, written


@dataclass(frozen=True)
class Verdict:
    support: Support
    is_claimed: bool = True  # and so held to the rules


def chat_of(model: Model, outline: Outline, *, but: Sequence[ChatFeature] = ()) -> Chat:
    chat, own = written(outline, reasoning_keys(model), reasoning_tags(model)), switches(model)
    chat.update(dict(own[at % len(own)] for at in outline.switches if own))  # type: ignore[typeddict-item]
    return takes(model, chat, but=but)


def takes(model: Model, chat: Chat, *, but: Sequence[ChatFeature] = ()) -> Chat:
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
    if form is chat_features.PICTURES and prompt.text == prompt_of(model, takes(model, form.without(chat))).text:
        return Verdict(Support.WRONG)
    rules = (content.lost_or_altered, content.garbled_arguments, content.printouts)
    return Verdict(Support.WRONG if any(next(rule(prompt), None) for rule in rules) else Support.WORKS)
