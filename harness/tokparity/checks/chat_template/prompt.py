"""The generation prompt is added when asked, only then, and is how a finished turn begins."""

import re
from collections.abc import Iterator

from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.results import Example
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.turns import common_prefix, known_turn_end
from tokparity.inputs.chats import ANSWER, QUESTION

_THOUGHT = re.compile(r"\s*[<\[][^<>\[\]]*(?:think|thought|reason|channel)", re.IGNORECASE)

ALWAYS = Code("generation-prompt-always", WARN, "model", values="text").says(
    meaning="The template ends every chat with the generation prompt.",
    summary="training text ends with an empty assistant turn: the generation prompt is always added",
    cause="{place} writes {text|quoted} although add_generation_prompt is false",
    fix="put that part inside {'{% if add_generation_prompt %}'}",
    hurts="Whoever fine-tunes with this template teaches the model to begin another turn after its reply.",
    advice="Write the generation prompt only when add_generation_prompt is true.",
)
MISSING = Code("generation-prompt-missing", FAIL, "model", values="text").says(
    meaning="The template ignores add_generation_prompt.",
    summary="the model is not told that it is its turn: the chat template ignores add_generation_prompt",
    cause="{place} ignores add_generation_prompt, and a finished turn begins with {text|quoted}",
    fix="end the template with {'{% if add_generation_prompt %}'} and {text|quoted}",
    hurts="Chat users see replies that begin with a role's name, or that go on with their own message.",
    advice="When add_generation_prompt is true, end the prompt with what the template writes before a finished reply.",
)
DIFFERS = Code("generation-prompt-differs", WARN, "model", values="asked opening").says(
    meaning="The generation prompt is not how a finished assistant turn begins.",
    summary="replies start from another prompt than in training: "
    "the generation prompt is not how a finished turn begins",
    cause="{place} writes {asked|quoted} for add_generation_prompt, and {opening|quoted} before a finished reply",
    fix="make the generation prompt {text|quoted}",
    hurts="Chat users may get worse replies, since the model starts from text that it did not see in training.",
    advice="Make the generation prompt and the start of a finished assistant turn the same, "
    "keeping the one that the model was trained on.",
)


def generation_prompt_faults(model: Model) -> Iterator[Fault]:
    chat = conversation(model)
    asked, not_asked, place = chat.after_question(prompt=True), chat.after_question(), chat.template.place
    opening, _, ending = chat.after_question(chat.reply).rpartition(ANSWER)
    # A prompt may open a thought that a finished turn leaves out, so the headers before any thought are compared.
    headers = [_THOUGHT.split(text)[0] for text in (asked, opening)]
    if headers != [asked, opening]:
        headers = [header.rstrip() for header in headers]
    shared = common_prefix(model, *headers)
    extra, lacking = (header[len(shared) :] for header in headers)
    after_the_end = ending.partition(end.text)[2] if (end := known_turn_end(model)) else ending
    examples = (
        Example(text=QUESTION, expected=opening, actual=asked, expected_from="in training", actual_from="in a prompt"),
    )
    if asked == not_asked and after_the_end.strip() and asked.endswith(after_the_end):
        yield ALWAYS.at(place, text=after_the_end)
    elif not (extra + lacking).strip(" "):
        return  # the model writes its own first space
    elif asked == not_asked and lacking.strip():
        # A header of markers alone is one that the model can write unseen.
        status = FAIL if model.vocabulary.added_token_pattern.sub("", lacking).strip() else WARN
        yield MISSING.at(place, text=lacking).but(status=status, examples=examples)
    elif extra or not lacking.strip() or not shared.removeprefix(not_asked).strip():
        header = opening.removeprefix(not_asked)
        yield DIFFERS.at(place, asked=asked, opening=opening, text=header).but(examples=examples)
