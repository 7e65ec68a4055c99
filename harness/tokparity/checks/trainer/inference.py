"""Whether a trainer's ids are those that the model will be given at inference."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import datetime

from tokparity.backends.protocol import Chat, Ids
from tokparity.checks.trainer.examples import (
    Evidence,
    Sighting,
    TrainingDataFault,
    TrainingExample,
    begins_as_a_chat,
    chat_ids,
    chat_replies,
    evidence,
    shared_count,
    shortest,
)
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault, Fix, Sample
from tokparity.core.results import Example, Token
from tokparity.core.text import quote
from tokparity.facts.chat import conversation, rendering, template_for
from tokparity.facts.model import Model
from tokparity.facts.stops import terminator

_EDGE = 3  # this many tokens at a cut may be split in another way than in the whole text
_COMPARED_TOKENS = 10


class BosTwice(TrainingDataFault, code="bos-twice", grade=FAIL):
    """A trainer's examples begin with two BOS tokens."""

    hurts = "The model is trained on another start than it gets at inference, and answers worse."
    advice = "Pass add_special_tokens=False when you tokenize text that the chat template has rendered."

    token: Token

    def summary(self) -> str:
        return f"training text begins with {self.token} twice, and a prompt at inference does not"

    def cause(self) -> str:
        return f"the first two ids are both the BOS, in {self.share}"

    def proposed_fix(self) -> Fix:
        return Fix("pass add_special_tokens=False when you tokenize text that already begins with the BOS")


class StartDiffers(TrainingDataFault, code="start-differs", grade=WARN):
    """A trainer's examples begin otherwise than the chat template begins a chat."""

    hurts = "The model is trained on another start than it gets at inference, and may answer worse."
    advice = (
        "Tokenize with apply_chat_template, and truncate at the end. "
        'If you pack, use packing_strategy="bfd", since "wrapped" cuts chats in two.'
    )

    expected: Sample

    def summary(self) -> str:
        return f"training text does not begin with {self.expected}, as a prompt at inference does"

    def cause(self) -> str:
        return f"a chat begins with other ids, in {self.share}"

    def proposed_fix(self) -> Fix:
        return Fix('tokenize with apply_chat_template and truncate at the end; if you pack, use packing_strategy="bfd"')


class NoReplyFound(TrainingDataFault, code="no-reply-found", grade=WARN):
    """A trainer's examples are not in the format of the model's chat template."""

    hurts = "The model is trained in one format and served in another, so chat users get little of what it learnt."
    advice = (
        "Give the trainer messages, or render the text with apply_chat_template. "
        'For continued pretraining, pass use=["completion", "training"].'
    )

    opener: str

    def summary(self) -> str:
        return "training text is not in the format of the chat template, which engines will use"

    def cause(self) -> str:
        return f"no reply opens with {quote(self.opener)}, in {self.share}"

    def proposed_fix(self) -> Fix:
        return Fix(
            "give the trainer messages, or render the text with apply_chat_template; "
            'if it is not meant to be a chat, pass use=["completion", "training"]'
        )


class IdsNotCanonical(TrainingDataFault, code="ids-not-canonical", grade=WARN):
    """A trainer's ids split a text in another way than the tokenizer does."""

    hurts = "The model is trained on sequences of tokens that it rarely saw before, and that no prompt will have."
    advice = "Tokenize a prompt and its reply as one text, or move a space at the end of the prompt into the reply."

    def summary(self) -> str:
        return "training text is split into other tokens than the tokenizer gives for the same text"

    def cause(self) -> str:
        return f"parts of the text seem to have been tokenized apart, in {self.share}"

    def proposed_fix(self) -> Fix:
        return Fix("tokenize a prompt and its reply as one text, or move a space at the prompt's end into the reply")


class TrainingTextDiffers(TrainingDataFault, code="training-text-differs", grade=WARN):
    """A trainer's ids are not what the chat template gives for the messages of the same row."""

    hurts = "The model is trained on prompts that it will not get, as with another system prompt or other reasoning."
    advice = "Make the ids with apply_chat_template, and save the template that you train with in the tokenizer."

    def summary(self) -> str:
        return "the model is trained on different text than the chat template gives at inference"

    def cause(self) -> str:
        return f"the ids differ from what the tokenizer's template gives for the row's messages, in {self.share}"

    def proposed_fix(self) -> Fix:
        return Fix("make the ids with apply_chat_template, or set tokenizer.chat_template to the format that you train")


def format_faults(model: Model, examples: Sequence[TrainingExample]) -> Iterator[Fault]:
    """Judge what the ids show by themselves: how they begin, whether they are a chat, and how they are split."""
    doubled = [Sighting(example, 0) for example in examples if _has_extra_bos(model, example)]
    if doubled:
        bos = doubled[0].example.ids[0]
        # Where the BOS is also the EOS, a block of packed text may begin between two documents.
        is_chance = bos == terminator(model) and len(doubled) < len(examples) / 2
        yield BosTwice(**evidence(model, doubled, examples), token=model.token(bos), grade=WARN if is_chance else FAIL)
    if "chat" in model.uses:
        yield from _chat_format_faults(model, examples)
    yield from _other_splits(model, examples)


def _has_extra_bos(model: Model, example: TrainingExample) -> bool:
    twice = (model.release.role_id("bos"),) * 2
    is_as_at_inference = "chat" in model.uses and any(start[:2] == twice for start in chat_ids(model).starts)
    return example.ids[:2] == twice and not is_as_at_inference


def _chat_format_faults(model: Model, examples: Sequence[TrainingExample]) -> Iterator[Fault]:
    known = chat_ids(model)
    other_starts, no_chats = [], []
    for example in examples:
        starts_right = any(example.ids[: len(start)] == start for start in known.starts)
        if not chat_replies(model, example) and not begins_as_a_chat(model, example):
            no_chats.append(Sighting(example, 0))
        elif not starts_right and not _has_extra_bos(model, example):
            other_starts.append(Sighting(example, 0))
    if other_starts:
        yield StartDiffers(
            **evidence(model, other_starts, examples), expected=model.vocabulary.sample(min(known.starts))
        )
    if no_chats:
        header = model.special_reference.decode([known.opener])[0]
        yield NoReplyFound(**evidence(model, no_chats, examples), opener=header)


def _other_splits(model: Model, examples: Sequence[TrainingExample]) -> Iterator[Fault]:
    reference = model.special_reference
    encoded_again = reference.encode(reference.decode([example.ids for example in examples]))
    expected_by_sighting = {}
    for example, again in zip(examples, encoded_again, strict=True):
        if again != example.ids and (difference := _first_other_split(model, example.ids, again)):
            position, expected = difference
            expected_by_sighting[Sighting(example, position)] = expected
    if expected_by_sighting:
        yield IdsNotCanonical(**_compared(model, expected_by_sighting, examples, "the tokenizer"))


def _first_other_split(model: Model, ids: Ids, again: Ids) -> tuple[int, Ids] | None:
    """Find where the same characters are split differently, and return that position and the tokenizer's ids there.

    Text between added tokens is compared only if decoding has kept it exactly. SentencePiece may add a space to it.
    """
    vocabulary = model.vocabulary

    def stretches(sequence: Ids) -> list[Ids]:
        return [tuple(run) for _, run in itertools.groupby(sequence, vocabulary.added_by_id.__contains__)]

    def spelling(sequence: Ids) -> str:
        return "".join(vocabulary.tokens.get(token_id, "") for token_id in sequence)

    start = 0
    for actual, expected in zip(stretches(ids), stretches(again), strict=False):
        if actual != expected and spelling(actual) == spelling(expected):
            shared = shared_count(actual, expected)
            if _EDGE <= start + shared < len(ids) - _EDGE:
                return start + shared, expected[shared:]
        start += len(actual)
    return None


def rendering_faults(model: Model, examples: Sequence[TrainingExample]) -> Iterator[Fault]:
    """Compare each example that still has its messages with what the tokenizer's own template gives for them."""
    conversation(model)  # raises unless there is a chat template
    compared = []
    expected_by_sighting = {}
    for example in examples:
        expected = _inference_ids(model, example.chat, datetime.now()) if example.chat else None
        if not example.chat or not expected:
            continue
        offset = 1 if _has_extra_bos(model, example) else 0  # which is reported by itself
        ids = example.ids[offset:]
        shared = shared_count(ids, expected)
        is_truncated_or_same = shared == min(len(ids), len(expected)) or expected[-len(ids) :] == ids
        if not is_truncated_or_same:
            if _is_at_a_date(model, example.chat, expected, shared):
                continue
            expected_by_sighting[Sighting(example, offset + shared)] = expected[shared:]
        compared.append(example)
    if not compared:
        raise UnavailableError("no sampled example has its messages beside its ids, as text that the template renders")
    if expected_by_sighting:
        yield TrainingTextDiffers(**_compared(model, expected_by_sighting, compared, "inference"))


def _inference_ids(model: Model, chat: Chat, time: datetime) -> Ids | None:
    result = rendering(model, template_for(model, chat), chat, time)
    return None if result.error else model.special_reference.encode([result.text])[0]


def _is_at_a_date(model: Model, chat: Chat, expected: Ids, position: int) -> bool:
    """Tell whether the template writes the date here. The data set may have been tokenized on another day."""
    now = datetime.now()
    another_time = datetime(1999, now.month % 12 + 1, 1 if now.day > 9 else 28, (now.hour + 12) % 24)
    other = _inference_ids(model, chat, another_time)
    if not other or other == expected:
        return False
    first, after_last = shared_count(expected, other), len(expected) - shared_count(expected[::-1], other[::-1])
    return first - _EDGE <= position < after_last + _EDGE


def _compared(
    model: Model, expected_by_sighting: dict[Sighting, Ids], examples: Sequence[TrainingExample], expected_from: str
) -> Evidence:
    """Show an example, and beside it the ids that it has and should have from the first position where they differ."""
    sightings = list(expected_by_sighting)
    shown = shortest(sightings)
    actual = shown.example.ids[shown.position :][:_COMPARED_TOKENS]
    expected = expected_by_sighting[shown][:_COMPARED_TOKENS]
    reference = model.special_reference
    comparison = Example(
        text=reference.decode([actual])[0],
        expected=expected,
        actual=actual,
        expected_pieces=reference.pieces(expected),
        actual_pieces=reference.pieces(actual),
        expected_from=expected_from,
        actual_from="training",
    )
    fields = evidence(model, sightings, examples)
    fields["examples"] += (comparison,)
    return fields
