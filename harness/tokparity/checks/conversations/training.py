"""What a trainer takes from a conversation: the last reply, and the mask of the assistant's tokens."""

from collections.abc import Iterator

from tokparity.checks.conversations.prompt import Prompt, Violation
from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, WARN
from tokparity.facts.chat import conversation, reading, template_for
from tokparity.facts.template_source import reasoning_keys, reasoning_tags
from tokparity.facts.turns import declared_stops, known_turn_end
from tokparity.inputs import chat_features

THOUGHT_LOST = Code("last-thought-dropped", WARN, "model", "Training text lacks the last reply's reasoning.").says(
    summary="training on reasoning data teaches only the answers: the chat template drops the reasoning",
    cause="{place}{where} cuts the reasoning from the last reply too, in {chat}",
    fix="keep the reasoning of the last reply, or train with a template that does",
    hurts="Whoever fine-tunes on reasoning data gets a model that has not learned the reasoning.",
    advice="Train with a template that keeps the reasoning of the last reply.",
)
MASK_SHORT = Code("mask-too-short", FAIL, "model", "The assistant mask leaves out part of a reply.").says(
    summary="training on the assistant mask never teaches {name}, in {chat}",
    cause="{place}{where} writes {name} outside {'{% generation %}'}",
    fix="put the whole reply, with the token that ends it, inside {'{% generation %}'}",
    values="part",
    hurts="Whoever trains with assistant_only_loss gets a model that has not learned that part; "
    "if it is the end-of-turn token, replies run on.",
    advice="Put the whole reply, with its end-of-turn token, inside the template's generation block.",
)
MASK_LONG = Code("mask-too-long", FAIL, "model", "The assistant mask covers more than the replies.").says(
    summary="training on the assistant mask also teaches {name}, in {chat}",
    cause="{place}{where} writes {name} inside {'{% generation %}'}",
    fix="begin {'{% generation %}'} after the assistant's header, and end it after the token that ends the reply",
    values="part",
    hurts="Whoever trains with assistant_only_loss also teaches the model text that it should never write.",
    advice="Begin the template's generation block after the assistant's header, "
    "and end it after the end-of-turn token.",
)


def lost_reasoning(prompt: Prompt) -> Iterator[Violation]:
    """A template that has a field for thoughts may drop one that is written in the content."""
    model, last = prompt.model, prompt.chat["messages"][-1]
    text, tags = chat_features.text_of(last), reasoning_tags(model)
    inline = text.partition(tags[1])[0].replace(tags[0], "") if tags and tags[1] in text else None
    thought = next(
        (last[key] for key in chat_features.REASONING_KEYS if last.get(key)), None if reasoning_keys(model) else inline
    )
    if (
        "training" in model.uses
        and last["role"] == "assistant"
        and isinstance(thought, str)
        and thought.strip() not in prompt.text
    ):
        span = prompt.span_of(len(prompt.chat["messages"]) - 1)
        yield Violation(THOUGHT_LOST, at=span and span[0], worst=WARN)


def mask_faults(prompt: Prompt) -> Iterator[Violation]:
    model, mask = prompt.model, prompt.rendering["mask"]
    if not reading(model, template_for(model, prompt.chat))["has_mask"]:
        return
    worst, mild = (FAIL, WARN) if "training" in model.uses else (NOTE, NOTE)

    def is_masked(at: int) -> bool:
        return any(start <= at < end for start, end in mask)

    for part, (start, end) in prompt.spans.items():
        if (is_reply := prompt.role(part.message) == "assistant") and not (is_masked(start) and is_masked(end - 1)):
            yield Violation(MASK_SHORT, {"part": f"the {part.kind}"}, start, worst)
        elif not is_reply and is_masked(start):
            yield Violation(MASK_LONG, {"part": f"the {part.kind}"}, start, worst)
    turn_end, header = known_turn_end(model), _header(prompt)
    stops = declared_stops(model) | ({turn_end.id} if turn_end else set())
    for at in range(len(prompt.chat["messages"])):
        if prompt.role(at) != "assistant" or not (span := prompt.span_of(at)):
            continue
        limit = (following := prompt.span_of(at + 1)) and following[0]
        markers = model.vocabulary.added_token_pattern.finditer(prompt.text, span[1], limit or len(prompt.text))
        if stop := next((found for found in markers if model.vocabulary.ids[found[0]] in stops), None):
            if not is_masked(stop.start()):
                yield Violation(MASK_SHORT, {"part": stop[0]}, stop.start(), worst)
            elif beyond := "".join(
                prompt.text[stop.end() : end] for start, end in mask if start <= stop.start()
            ).strip():
                yield Violation(
                    MASK_LONG, {"part": "what follows the reply"}, prompt.text.index(beyond, stop.end()), mild
                )
        if header and (opened := prompt.text.rfind(header, 0, span[0])) >= 0 and is_masked(opened):
            yield Violation(MASK_LONG, {"part": "the assistant's header"}, opened, mild)


def _header(prompt: Prompt) -> str:
    """The first marker of the generation prompt, which the model is given and never writes."""
    chat = conversation(prompt.model)
    added = chat.after_question(prompt=True).removeprefix(chat.after_question())
    return next((marker.text for marker in prompt.model.vocabulary.added_tokens_in(added)), "")
