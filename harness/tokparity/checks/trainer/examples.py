"""A trainer's examples: finding the replies in their ids, and showing one with its trained tokens marked."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypedDict

from tokparity.backends.protocol import Chat, Ids
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import Fault
from tokparity.core.memo import remembered
from tokparity.core.results import TRAINED_END, TRAINED_START, Example, PrivateSource
from tokparity.core.text import counted
from tokparity.facts.chat import conversation, rendered_or_refusal
from tokparity.facts.model import Model
from tokparity.facts.stops import replies, terminator
from tokparity.facts.turns import added_tokens_in, common_prefix, declared_stops
from tokparity.inputs import chats

IGNORED = -100  # the label of a token that is left out of the loss
_TRAINING_DATA = PrivateSource(file="the training data", lines=(), count=0)
_SHOWN_TOKENS = 56
_SHOWN_AFTER = 6  # how many of those follow the token at fault
_ESCAPED_BRACKETS = {ord(sign): sign.encode("unicode_escape").decode() for sign in (TRAINED_START, TRAINED_END)}


@dataclass(frozen=True, eq=False)
class TrainingExample:
    """One sequence of a batch, without its padding. A packed row holds several."""

    ids: Ids
    labels: Ids
    taught_padding: Ids = ()  # the padding of its row that has a label
    row: int | None = None  # its index in the data set, if it has one
    chat: Chat | None = None  # the conversation that it was made from, if the data set still has that

    @cached_property
    def taught(self) -> frozenset[int]:
        """The positions that count in the loss. Nothing comes before the first token, so it is never predicted."""
        return frozenset(position for position, label in enumerate(self.labels) if position and label != IGNORED)

    @cached_property
    def first_wrong_label(self) -> int | None:
        """The first position whose label is another token than the one that stands there."""
        return min((position for position in self.taught if self.labels[position] != self.ids[position]), default=None)


class Sighting(NamedTuple):
    """An example that shows a fault, and the position in it to look at."""

    example: TrainingExample
    position: int


class TrainingDataFault(Fault, blame="consumer"):
    """A fault that `count` of the `total` sampled examples show."""

    private: PrivateSource | None = _TRAINING_DATA
    count: int
    total: int
    row: int | None  # the index of the example that is shown

    @property
    def share(self) -> str:
        share = f"{self.count:,} of {counted(self.total, 'sampled example')}"
        return share if self.row is None else f"{share}, such as train_dataset[{self.row}]"


@dataclass(frozen=True)
class ReplySpan:
    """Where a reply lies in an example. In text that is no chat, each document counts as a reply with no header."""

    opener: int
    start: int
    end: int  # the position of its stop token, or else of whatever comes after its last token
    stop_id: int | None

    def is_taught(self, example: TrainingExample) -> bool:
        after = self.end if self.stop_id is None else self.end + 1
        return not example.taught.isdisjoint(range(self.start, after))


@dataclass(frozen=True)
class ChatIds:
    """The ids by which a chat and its replies are recognised."""

    starts: frozenset[Ids]  # the ways in which the template begins a chat
    opener: Ids  # what stands before every reply
    next_turn_ids: frozenset[int]  # a reply that reaches one of these has ended without a stop token
    stops_every_reply: bool  # some templates write a stop token only after the last reply


@remembered
def stop_ids(model: Model) -> frozenset[int]:
    """Return every id that ends a reply: those of the template's turns, and those that the files declare."""
    return frozenset({terminator(model), *(reply[-1] for reply in replies(model)), *declared_stops(model)})


@remembered
def chat_ids(model: Model) -> ChatIds:
    """Read from the chat template how a chat begins and how a reply opens. Raises if the model is not for chat."""
    between_turns = added_tokens_in(model, conversation(model).between_turns())
    stops = stop_ids(model)
    following = [token.id for token in between_turns if token.special and token.id not in stops]
    bos = model.release.role_id("bos")
    return ChatIds(
        starts=frozenset(_chat_starts(model)),
        opener=_reply_header(model),
        next_turn_ids=frozenset(following[:1] if bos is None else [*following[:1], bos]),
        stops_every_reply=any(token.id in stops for token in between_turns),
    )


def _chat_starts(model: Model) -> Iterator[Ids]:
    """Yield the BOS and the first special token of each kind of chat. Ordinary words may depend on the messages."""
    bos = model.release.role_id("bos")
    for chat in chats.CHATS:
        if prompt := rendered_or_refusal(model, conversation(model).template, chat):
            ids = model.special_reference.encode([prompt])[0]
            length = len(list(itertools.takewhile(lambda token_id: token_id == bos, ids)))
            if not model.vocabulary.added_by_id.keys().isdisjoint(ids[length : length + 1]):
                length += 1
            yield ids[:length]


def _reply_header(model: Model) -> Ids:
    """Return the ids that come before a reply in a generation prompt, in the last turn and in an earlier turn alike."""
    chat = conversation(model)
    text = chat.after_question(prompt=True)
    for later in ([chat.reply], [chat.reply, chats.USER_AGAIN], [chats.THINKING]):
        if finished := chat.after_question(*later):
            text = common_prefix(model, text, finished)
    question_end = common_prefix(model, text, chat.after_question())
    if not text.removeprefix(question_end).strip():
        question_end = ""  # with no generation prompt, as in [INST] ... [/INST], the end of the question opens a reply
    # Whitespace on either side may join the text next to it.
    skipped = len(text) - len(text.removeprefix(question_end).lstrip())
    texts = [chats.QUESTION + text[:skipped], chats.QUESTION + text.rstrip()]
    before, whole = model.special_reference.encode(texts)
    header = whole[shared_count(before, whole) :]
    if not header:
        raise UnavailableError("the chat template writes nothing by which the start of a reply could be found")
    return header


def shared_count(first: Ids, second: Ids) -> int:
    """Count the ids before the first one in which two sequences differ."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((position for position, (one, other) in pairs if one != other), min(len(first), len(second)))


def begins_as_a_chat(model: Model, example: TrainingExample) -> bool:
    """Tell whether an example begins with a special token with which the template opens a chat, BOS aside."""
    if "chat" not in model.uses:
        return False
    bos = model.release.role_id("bos")
    opening_ids = {start[-1] for start in chat_ids(model).starts if start}
    # A BOS alone says nothing, unless it is also the token that opens each turn.
    if bos is not None and bos not in chat_ids(model).opener:
        opening_ids.discard(bos)
    return not opening_ids.isdisjoint(example.ids[:3])


def chat_replies(model: Model, example: TrainingExample) -> list[ReplySpan]:
    """Find the replies in an example. Each runs from the assistant's header to a stop token or to the next turn."""
    if "chat" not in model.uses:
        return []
    known, stops, ids = chat_ids(model), stop_ids(model), example.ids
    size = len(known.opener)
    candidates = (position for position, token_id in enumerate(ids) if token_id == known.opener[0])
    headers = [position for position in candidates if ids[position : position + size] == known.opener]
    ending_ids = stops | known.next_turn_ids
    spans = []
    for header, limit in itertools.pairwise([*headers, len(ids)]):
        start = header + size
        end = next((position for position in range(start, limit) if ids[position] in ending_ids), limit)
        spans.append(ReplySpan(header, start, end, ids[end] if end < len(ids) and ids[end] in stops else None))
    return spans


def documents(model: Model, example: TrainingExample) -> list[ReplySpan]:
    """Cut text that is no chat at its stop tokens. What follows the last of several is the start of another row."""
    stops = stop_ids(model)
    spans = []
    start = 0
    for position, token_id in enumerate(example.ids):
        if token_id in stops:
            if position > start:
                spans.append(ReplySpan(start, start, position, token_id))
            start = position + 1
    return spans or [ReplySpan(0, 0, len(example.ids), None)]


def marked(model: Model, sighting: Sighting) -> Example:
    """Show the part of an example that leads up to a position, with brackets around the tokens that are trained."""
    example = sighting.example
    ids = example.ids + example.taught_padding
    taught = example.taught.union(range(len(example.ids), len(ids)))
    start = max(0, min(sighting.position + _SHOWN_AFTER, len(ids)) - _SHOWN_TOKENS)
    end = min(len(ids), start + _SHOWN_TOKENS)
    special = {token.id for token in model.vocabulary.added_tokens.values() if token.special}
    public = {position for position in range(start, end) if ids[position] in special}
    for reply in chat_replies(model, example):
        public.update(range(reply.opener, reply.start))

    text = outline = "…" if start else ""
    for is_taught, run in itertools.groupby(range(start, end), taught.__contains__):
        positions = list(run)
        opening, closing = (TRAINED_START, TRAINED_END) if is_taught else ("", "")
        text += opening + _text_in_context(model, ids, positions) + closing
        parts = [
            model.special_reference.decode([tuple(ids[position] for position in part)])[0] if is_public else "…"
            for is_public, part in itertools.groupby(positions, public.__contains__)
        ]
        outline += opening + "".join(parts) + closing
    rest = "…" if end < len(ids) else ""
    return Example(text=text + rest, outline=outline + rest)


def _text_in_context(model: Model, ids: Ids, positions: Sequence[int]) -> str:
    """Decode after the token before, since SentencePiece drops a space at the start of a text."""
    context = max(0, positions[0] - 1)
    before, whole = model.special_reference.decode([ids[context : positions[0]], ids[context : positions[-1] + 1]])
    return whole.removeprefix(before).translate(_ESCAPED_BRACKETS)


class Evidence(TypedDict):
    """The fields that every TrainingDataFault takes."""

    count: int
    total: int
    row: int | None
    examples: tuple[Example, ...]


def evidence(model: Model, sightings: Sequence[Sighting], examples: Sequence[TrainingExample]) -> Evidence:
    """Count the examples that show a fault, and show the shortest."""
    shown = shortest(sightings)
    count = len({sighting.example for sighting in sightings})
    return Evidence(count=count, total=len(examples), row=shown.example.row, examples=(marked(model, shown),))


def shortest(sightings: Sequence[Sighting]) -> Sighting:
    return min(sightings, key=lambda sighting: len(sighting.example.ids))
