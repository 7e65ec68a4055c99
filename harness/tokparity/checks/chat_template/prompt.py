"""The generation prompt is added when asked, only then, and is how a finished turn begins."""

import re
from collections.abc import Iterator

from tokparity.codes import FAIL, WARN, Code, Example, Finding
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.turns import common_prefix, known_turn_end
from tokparity.inputs.chats import ANSWER, QUESTION

_THOUGHT = re.compile(r"\s*[<\[][^<>\[\]]*(?:think|thought|reason|channel)", re.IGNORECASE)

ALWAYS = Code("generation-prompt-always", WARN, "model", values="text").says(
    summary="the template opens a new assistant's turn even after a finished one, which spoils training text",
    cause="{place} writes {text|quoted} although add_generation_prompt is false",
    fix="put that part inside {'{% if add_generation_prompt %}'}",
)
MISSING = Code("generation-prompt-missing", FAIL, "model", values="text").says(
    summary="the template does not open the assistant's turn when asked to",
    cause="{place} ignores add_generation_prompt, and a finished turn begins with {text|quoted}",
    fix="end the template with {'{% if add_generation_prompt %}'} and {text|quoted}",
)
DIFFERS = Code("generation-prompt-differs", WARN, "model", values="asked opening").says(
    summary="the generation prompt is not how a finished turn begins",
    cause="{place} writes {asked|quoted} for add_generation_prompt, and {opening|quoted} before a finished reply",
    fix="make the generation prompt {text|quoted}",
)


def generation_prompt_faults(model: Model) -> Iterator[Finding]:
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
    examples = (Example(text=QUESTION, expected=opening, actual=asked, expected_from="a finished turn"),)
    if asked == not_asked and after_the_end.strip() and asked.endswith(after_the_end):
        yield ALWAYS.at(place, text=after_the_end)
    elif not (extra + lacking).strip(" "):
        return  # the model writes its own first space
    elif asked == not_asked and lacking.strip():
        # A header of markers alone is one that the model can write unseen.
        status = FAIL if model.vocabulary.marker_pattern.sub("", lacking).strip() else WARN
        yield MISSING.at(place, text=lacking).but(status=status, examples=examples)
    elif extra or not lacking.strip() or not shared.removeprefix(not_asked).strip():
        header = opening.removeprefix(not_asked)
        yield DIFFERS.at(place, asked=asked, opening=opening, text=header).but(examples=examples)
