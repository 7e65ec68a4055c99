"""Every turn and block of reasoning that opens is closed."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from tokparity.checks.conversations.prompt import ANSWER, ARGUMENT, ConversationFault, RenderedChat, Span, kind_in_words
from tokparity.core.faults import FAIL, BlockedError, Fix
from tokparity.core.memo import remembered
from tokparity.core.text import quote
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags
from tokparity.facts.turns import added_tokens_in, common_prefix, declared_stops, turns

_END_OF_SOMETHING = re.compile(r"\beo[a-z](?:_id)?\b")  # such as <|eom|>, after which the same speaker goes on


class TurnLeftOpen(ConversationFault, code="turn-left-open", grade=FAIL):
    """A turn begins before the one before it has ended."""

    hurts = (
        "Users who send such chats may get worse replies, and a model trained on them does not learn to end that turn."
    )
    advice = (
        "Write the end-of-turn token in that branch of the template too. "
        "If the model was trained without it, accept the finding under `known:`."
    )

    role: str
    closer: str

    def summary(self) -> str:
        closer = quote(self.closer)
        return f"turns run together: the {self.role} turn is never closed with {closer}, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} opens the next turn without it"

    def proposed_fix(self) -> Fix:
        closer = quote(self.closer)
        return Fix(f"write {closer} at the end of that turn in every branch, unless the model was trained without it")

    def own_values(self) -> dict[str, object]:
        return {"role": self.role, "closer": self.closer}


class ReasoningLeftOpen(ConversationFault, code="thought-left-open", grade=FAIL):
    """A reply or a tool call stands inside unclosed reasoning."""

    hurts = (
        "Users may get worse replies in later turns, and a model trained on such chats answers inside its reasoning."
    )
    advice = "Have the template close the reasoning before the reply or the tool call, or not open it there."

    opening: str
    closing: str
    is_call: bool

    @property
    def _part(self) -> str:
        return "tool call" if self.is_call else kind_in_words(ANSWER)

    def summary(self) -> str:
        return f"the model reads the {self._part} as unfinished reasoning, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} writes {quote(self.opening)} before it, and no {quote(self.closing)}"

    def proposed_fix(self) -> Fix:
        return Fix(f"write {quote(self.closing)} before the {self._part}, or leave {quote(self.opening)} out there")

    def own_values(self) -> dict[str, object]:
        return {"opening": self.opening, "closing": self.closing}


@dataclass(frozen=True)
class _Delimiters:
    """The added tokens with which the template opens and closes the turns of a plain chat."""

    openers: set[str]  # empty if no token clearly opens a turn
    closers: set[str]
    question_closer: str = ""
    reply_closer: str = ""


def open_turns(prompt: RenderedChat) -> Iterator[ConversationFault]:
    delimiters = _delimiters(prompt.model)
    spans = prompt.message_spans
    if delimiters.openers:
        yield from _openers_without_a_closer(prompt, delimiters, spans)
    elif delimiters.reply_closer:
        yield from _replies_without_a_closer(prompt, delimiters, spans)


def _openers_without_a_closer(
    prompt: RenderedChat, delimiters: _Delimiters, spans: dict[int, Span]
) -> Iterator[ConversationFault]:
    """Every opening token but the first must come right after a closing one. Tokens inside messages do not count."""
    turn_starts = [
        token.start()
        for token in prompt.model.vocabulary.added_token_pattern.finditer(prompt.text)
        if token[0] in delimiters.openers and not any(start <= token.start() < end for start, end in spans.values())
    ]
    for turn_start, next_start in itertools.pairwise(turn_starts):
        if prompt.text[:next_start].rstrip().endswith(tuple(delimiters.closers)):
            continue
        messages_in_turn = [index for index, (start, _) in spans.items() if turn_start < start < next_start]
        if messages_in_turn:
            role = prompt.role(messages_in_turn[-1])
        else:
            is_before_every_message = turn_start < min(start for start, _ in spans.values())
            role = "system" if is_before_every_message else "assistant"
        closer = delimiters.reply_closer if role == "assistant" else delimiters.question_closer
        yield TurnLeftOpen(role=role, closer=closer, offset=next_start)


def _replies_without_a_closer(
    prompt: RenderedChat, delimiters: _Delimiters, spans: dict[int, Span]
) -> Iterator[ConversationFault]:
    """A closing token must stand between each reply and a question that follows it."""
    for index, (_, end) in spans.items():
        if index + 1 in spans and prompt.role(index) == "assistant" and prompt.role(index + 1) == "user":
            between = prompt.text[end : spans[index + 1][0]]
            if not any(closer in between for closer in delimiters.closers):
                yield TurnLeftOpen(role="assistant", closer=delimiters.reply_closer, offset=end)


def unclosed_reasoning(prompt: RenderedChat) -> Iterator[ConversationFault]:
    tags = reasoning_tags(prompt.model)
    if not tags:
        return
    opening, closing = tags
    for part, (start, _) in prompt.spans.items():
        previous = prompt.span_of(part.message - 1)
        if part.kind in (ANSWER, ARGUMENT) and previous and previous[1] < start:
            # Only the text since the previous message is read, as instructions may speak of the tags.
            opened = prompt.text.rfind(opening, previous[1], start)
            if opened > prompt.text.rfind(closing, previous[1], start):
                yield ReasoningLeftOpen(opening=opening, closing=closing, is_call=part.kind == ARGUMENT, offset=opened)


@remembered
def _delimiters(model: Model) -> _Delimiters:
    def tokens_in(text: str) -> list[str]:
        return [token.text for token in added_tokens_in(model, text)]

    chat = conversation(model)
    with_prompt = chat.after_question(prompt=True)
    question_ending = common_prefix(model, chat.after_question(), with_prompt)
    generation_prompt = with_prompt.removeprefix(question_ending)
    after_question = tokens_in(question_ending)
    header = tokens_in(generation_prompt)
    between_turns = tokens_in(chat.between_turns())
    closers = _known_closers(model)
    # In some formats the role's name comes before the token, and in others the token opens inner parts too.
    has_opener = header and generation_prompt.lstrip().startswith(header[0]) and header.count(header[0]) == 1
    if has_opener and after_question:
        reply_opener, question_closer = header[0], after_question[-1]
        # The token that opens a question is the one that opens a reply too, or else follows the question's closer.
        split = between_turns.index(reply_opener) if reply_opener in between_turns else 0
        if not split and question_closer in between_turns[:-1]:
            split = between_turns.index(question_closer) + 1
        if split:
            reply_closer, question_opener = between_turns[split - 1], between_turns[split]
            ends = {question_closer, reply_closer}
            return _Delimiters({reply_opener, question_opener} - ends, closers | ends, question_closer, reply_closer)
    if len(between_turns) > 1 and between_turns[0] in closers:
        return _Delimiters(set(), closers, reply_closer=between_turns[0])
    return _Delimiters(set(), closers)


def _known_closers(model: Model) -> set[str]:
    """Return the tokens that are declared as stops, that end the assistant's turns, or that are named like an end."""
    closers = {model.vocabulary.tokens.get(token_id, "") for token_id in declared_stops(model)} - {""}
    closers |= set(filter(_END_OF_SOMETHING.search, model.vocabulary.added_tokens))
    with suppress(BlockedError):  # chat.markers reports a template that ends no turn
        closers |= {turn.end.text for turn in turns(model)}
    return closers
