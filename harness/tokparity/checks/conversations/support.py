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
from tokparity.facts.template_source import lines_of_words, switches, thought_keys, thought_tags
from tokparity.inputs import chats, forms
from tokparity.inputs.conversations import SMALLEST, Outline, written
from tokparity.inputs.forms import Form


@dataclass(frozen=True)
class Verdict:
    support: Support
    is_claimed: bool = True  # and so held to the rules


def chat_of(model: Model, outline: Outline, *, but: Sequence[Form] = ()) -> Chat:
    chat, own = written(outline, thought_keys(model), thought_tags(model)), switches(model)
    chat.update(dict(own[at % len(own)] for at in outline.switches if own))  # type: ignore[typeddict-item]
    return takes(model, chat, but=but)


def takes(model: Model, chat: Chat, *, but: Sequence[Form] = ()) -> Chat:
    """With whatever the template insists on, `but` for the usual forms that are being tried on it."""
    plain, messages = conversation(model), chat["messages"]
    if chats.SYSTEM in plain.opening and messages[0]["role"] != "system":
        messages = [chats.SYSTEM, *messages]
    if plain.reply is chats.THINKING:
        thought = dict.fromkeys(thought_keys(model), chats.THOUGHT)
        messages = [thought | one if one["role"] == "assistant" else one for one in messages]
    unfit = (form for form in dialect(model, template_for(model, chat)) if form not in but)
    return forms.without(unfit, {**chat, "messages": messages})


@remembered
def support(model: Model) -> dict[Form, Verdict]:
    found: dict[Form, Verdict] = {}
    for form, outline in SMALLEST.items():
        chat = chat_of(model, outline)
        if form in forms.OF_CALLS and found[forms.CALLS].support is not Support.WORKS:
            found[form] = Verdict(found[forms.CALLS].support, is_claimed=False)
        else:
            found[form] = _verdict(model, form, chat)
    return found


def _verdict(model: Model, form: Form, chat: Chat) -> Verdict:
    words, prompt = lines_of_words(model), prompt_of(model, chat)
    claims = {
        forms.PICTURES: forms.PICTURES.word in words or "image_url" in words,
        forms.TOOLS: forms.TOOLS.word in words or forms.CALLS.word in words,
        forms.CALLS: forms.TOOLS.word in words or forms.CALLS.word in words,
    }
    if not claims.get(form, True):
        return Verdict(Support.NOT_OFFERED, is_claimed=False)
    if prompt.rendering["error"]:  # a crash is a finding, and the caller is at least told
        return Verdict(Support.REFUSED)
    if form is forms.PICTURES and prompt.text == prompt_of(model, takes(model, form.without(chat))).text:
        return Verdict(Support.WRONG)
    rules = (content.lost_or_altered, content.garbled_arguments, content.printouts)
    return Verdict(Support.WRONG if any(next(rule(prompt), None) for rule in rules) else Support.WORKS)
