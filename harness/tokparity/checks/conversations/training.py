"""What a trainer takes from a conversation: the last reply, and the mask of the assistant's tokens."""

import re
from collections.abc import Iterator

from tokparity.checks.conversations.prompt import ConversationFault, RenderedChat, kind_in_words
from tokparity.core.faults import FAIL, NOTE, WARN, Fix
from tokparity.core.memo import remembered
from tokparity.facts.chat import conversation, parsed
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_keys, reasoning_tags
from tokparity.facts.turns import declared_stops, known_turn_end
from tokparity.inputs import chat_features
from tokparity.inputs.chats import Message

_MASK_TAG = "{% generation %}"


class LastReasoningDropped(ConversationFault, code="last-thought-dropped", grade=WARN):
    """Training text lacks the last reply's reasoning."""

    hurts = "Whoever fine-tunes on reasoning data gets a model that has not learned the reasoning."
    advice = "Train with a template that keeps the reasoning of the last reply."

    def summary(self) -> str:
        return "training on reasoning data teaches only the answers: the chat template drops the reasoning"

    def cause(self) -> str:
        return f"{self.where} cuts the reasoning from the last reply too, in {self.kind_of_chat}"

    def proposed_fix(self) -> Fix:
        return Fix("keep the reasoning of the last reply, or train with a template that does")


class _MaskFault(ConversationFault):
    """The mask is wrong about a part of a message, or about some of the template's own text."""

    part: str  # in a message, a kind such as "content"; otherwise a token, or words such as "the assistant's header"
    is_in_a_message: bool = False

    @property
    def subject(self) -> str:
        return f"the {kind_in_words(self.part)}" if self.is_in_a_message else self.part

    def whom_it_affects(self) -> str:
        return super().whom_it_affects() or "this affects only those who train with assistant_only_loss"

    def own_values(self) -> dict[str, object]:
        return {"part": f"the {self.part}" if self.is_in_a_message else self.part}


class MaskTooShort(_MaskFault, code="mask-too-short", grade=FAIL):
    """The assistant mask leaves out part of a reply."""

    hurts = (
        "Whoever trains with assistant_only_loss gets a model that has not learned that part; "
        "if it is the end-of-turn token, replies run on."
    )
    advice = "Put the whole reply, with its end-of-turn token, inside the template's generation block."

    def summary(self) -> str:
        return f"training on the assistant mask never teaches {self.subject}, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} writes {self.subject} outside {_MASK_TAG}"

    def proposed_fix(self) -> Fix:
        return Fix(f"put the whole reply, with the token that ends it, inside {_MASK_TAG}")


class MaskTooLong(_MaskFault, code="mask-too-long", grade=FAIL):
    """The assistant mask covers more than the replies."""

    hurts = "Whoever trains with assistant_only_loss also teaches the model text that it should never write."
    advice = (
        "Begin the template's generation block after the assistant's header, and end it after the end-of-turn token."
    )

    def summary(self) -> str:
        return f"training on the assistant mask also teaches {self.subject}, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} writes {self.subject} inside {_MASK_TAG}"

    def proposed_fix(self) -> Fix:
        return Fix(f"begin {_MASK_TAG} after the assistant's header, and end it after the token that ends the reply")


def lost_reasoning(prompt: RenderedChat) -> Iterator[ConversationFault]:
    last = prompt.messages[-1]
    if "training" not in prompt.model.uses or last["role"] != "assistant":
        return
    reasoning = _reasoning_to_keep(prompt.model, last)
    if isinstance(reasoning, str) and reasoning.strip() not in prompt.text:
        span = prompt.span_of(len(prompt.messages) - 1)
        yield LastReasoningDropped(offset=span[0] if span else None)


def _reasoning_to_keep(model: Model, reply: Message) -> object:
    for key in chat_features.REASONING_KEYS:
        if reply.get(key):
            return reply[key]
    tags = reasoning_tags(model)
    # A template that has a field for reasoning is allowed to drop reasoning that is written in the content.
    if not tags or reasoning_keys(model):
        return None
    reasoning, closing, _ = chat_features.text_of(reply).partition(tags[1])
    return reasoning.replace(tags[0], "") if closing else None


def mask_faults(prompt: RenderedChat) -> Iterator[ConversationFault]:
    """Check that the template's generation blocks hold each reply with its stop token, and nothing else."""
    model, mask = prompt.model, prompt.rendering.mask
    if not parsed(model, prompt.template)["has_mask"]:
        return
    grave, mild = (FAIL, WARN) if "training" in model.uses else (NOTE, NOTE)

    def is_masked(offset: int) -> bool:
        return any(start <= offset < end for start, end in mask)

    for part, (start, end) in prompt.spans.items():
        if prompt.role(part.message) != "assistant":
            if is_masked(start):
                yield MaskTooLong(part=part.kind, is_in_a_message=True, offset=start, grade=grave)
        elif not (is_masked(start) and is_masked(end - 1)):
            yield MaskTooShort(part=part.kind, is_in_a_message=True, offset=start, grade=grave)
    header = _assistant_header(model)
    for index in range(len(prompt.messages)):
        span = prompt.span_of(index)
        if prompt.role(index) != "assistant" or not span:
            continue
        stop = stop_token_after(prompt, index, span[1])
        if stop and not is_masked(stop.start()):
            yield MaskTooShort(part=stop[0], offset=stop.start(), grade=grave)
        elif stop:
            # This is the masked text after the stop token. A span that ends before the token gives an empty slice.
            excess = "".join(prompt.text[stop.end() : end] for start, end in mask if start <= stop.start()).strip()
            if excess:
                offset = prompt.text.index(excess, stop.end())
                yield MaskTooLong(part="what follows the reply", offset=offset, grade=mild)
        header_offset = prompt.text.rfind(header, 0, span[0]) if header else -1
        if header_offset >= 0 and is_masked(header_offset):
            yield MaskTooLong(part="the assistant's header", offset=header_offset, grade=mild)


def stop_token_after(prompt: RenderedChat, message: int, message_end: int) -> re.Match[str] | None:
    """Find the first stop token between this message and the next."""
    model = prompt.model
    stops = _stop_ids(model)
    following = prompt.span_of(message + 1)
    limit = following[0] if following and following[0] else len(prompt.text)
    tokens = model.vocabulary.added_token_pattern.finditer(prompt.text, message_end, limit)
    return next((token for token in tokens if model.vocabulary.ids[token[0]] in stops), None)


@remembered
def _stop_ids(model: Model) -> set[int]:
    turn_end = known_turn_end(model)
    return declared_stops(model) | ({turn_end.id} if turn_end else set())


@remembered
def _assistant_header(model: Model) -> str | None:
    """Return the first added token of the generation prompt, which the model is given and never writes."""
    chat = conversation(model)
    generation_prompt = chat.after_question(prompt=True).removeprefix(chat.after_question())
    tokens = model.vocabulary.added_tokens_in(generation_prompt)
    return tokens[0].text if tokens else None
