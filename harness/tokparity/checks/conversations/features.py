"""The table of what a model's chat template does with each feature of conversations."""

import re

from tokparity.checks.conversations import history, training
from tokparity.checks.conversations.prompt import prompt_of
from tokparity.checks.conversations.support import chat_of, support
from tokparity.core.results import Support
from tokparity.facts.chat import conversation, reading
from tokparity.facts.model import Model
from tokparity.facts.template_source import switches
from tokparity.inputs import chat_features
from tokparity.inputs.conversations import PLAIN, SMALLEST, Outline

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
