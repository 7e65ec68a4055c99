"""How a chat template opens and ends the assistant's turn, and which added tokens it uses for that."""

import itertools
import os
from dataclasses import dataclass

from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, BlockedError, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.core.results import Example
from tokparity.core.text import quote
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.inputs.chats import ANSWER, REASONING, Message
from tokparity.release.terms import STOP_ROLES, AddedToken


class _NoEndOfTurnToken(Fault):
    hurts = "Chat users see the model go on past its answer, often into a next turn that it makes up."

    eos: str | None

    def _fix(self, alternative: str) -> Fix:
        eos = "the EOS token" if self.eos is None else quote(self.eos)
        return Fix(
            f"end the turn with {eos} in the template{alternative}; "
            "for a base model, set `use: completion` in models.yaml"
        )


class TurnNeverEnds(_NoEndOfTurnToken, code="turn-never-ends", grade=FAIL):
    """The chat template writes nothing after a reply."""

    advice = (
        "End the assistant's turn in the template with the token that the model was trained to end it with. "
        "For a base model, set `use: completion` in models.yaml."
    )

    next_turn_token: str | None  # the first added token of the turn that follows

    def summary(self) -> str:
        return "engines cannot tell where a reply ends: the chat template writes nothing after it"

    def cause(self) -> str:
        return f"{self.place} writes nothing after a reply"

    def proposed_fix(self) -> Fix:
        if not self.next_turn_token:
            return self._fix("")
        return self._fix(f", or list {quote(self.next_turn_token)} as a stop token if the model writes that")


class TurnEndNotAToken(_NoEndOfTurnToken, code="turn-end-not-a-token", grade=FAIL):
    """The template ends a reply with plain text."""

    advice = (
        "Before training, end the turn with the EOS token, or add the text with `tokparity add-tokens --stop`. "
        "If the model was trained on the plain text, its callers must pass that as a stop string."
    )

    text: str

    def summary(self) -> str:
        return (
            f"engines have no token to stop on: the chat template ends a reply with the plain text {quote(self.text)}"
        )

    def cause(self) -> str:
        return f"{self.place} writes {quote(self.text)} after a reply, and that is not an added token"

    def proposed_fix(self) -> Fix:
        return self._fix(f", or add {quote(self.text)} to the vocabulary and the stop lists and train it")

    def values(self) -> dict[str, object]:
        return {"text": self.text}


@dataclass(frozen=True)
class Turn:
    """The text that the model writes in one turn, and the token after it that should stop generation."""

    text: str
    end: AddedToken


@remembered
def turn_end(model: Model) -> AddedToken:
    """Find the token that ends the assistant's turn. Raises BlockedError if the template writes none."""
    chat = conversation(model)
    stops = declared_stops(model)
    after_last_reply = added_tokens_in(model, chat.after_last_reply())
    between_turns = added_tokens_in(model, chat.between_turns())
    if not after_last_reply:
        # Some families have no closing token, and stop on the one that opens the next turn.
        if between_turns and between_turns[0].id in stops:
            return between_turns[0]
        raise BlockedError(_why_no_turn_end(model, between_turns))
    # What follows only the last turn, such as a document's EOS, is not what the model writes after every turn.
    pairs = zip(after_last_reply, between_turns, strict=False)
    after_every_reply = [token for token, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
    candidates = after_every_reply or after_last_reply
    for token in candidates:
        if token.id in stops:
            return token
    after_question = model.vocabulary.added_tokens_in(chat.after_question())
    # A token that also parts the reasoning from the answer would cut replies short.
    before_answer = chat.after_question(chats.THINKING).partition(REASONING)[2].rpartition(ANSWER)[0]
    after_reasoning = model.vocabulary.added_tokens_in(before_answer)
    for token in candidates:
        if token in after_question and token not in after_reasoning:
            return token
    return candidates[-1]


def _why_no_turn_end(model: Model, between_turns: list[AddedToken]) -> Fault:
    chat = conversation(model)
    place, ending = chat.template.place, chat.after_last_reply()
    declaration = model.release.roles.get("eos")
    eos = declaration.text if declaration else None
    examples = (Example(text=ANSWER + ending),)
    if ending.strip():
        return TurnEndNotAToken(place=place, eos=eos, text=ending.strip(), examples=examples)
    next_turn_token = between_turns[0].text if between_turns else None
    return TurnNeverEnds(place=place, eos=eos, next_turn_token=next_turn_token, examples=examples)


def known_turn_end(model: Model) -> AddedToken | None:
    """Return the end-of-turn token, or None. The chat and stopping checks report why a model has none."""
    try:
        return turn_end(model)
    except (BlockedError, InapplicableError, UnavailableError):
        return None


@remembered
def turns(model: Model) -> tuple[Turn, ...]:
    """Return a plain reply and, if the template writes them, a reply with reasoning and a tool call."""
    found = [_turn_of(model, message) for message in (chats.ASSISTANT, chats.THINKING, chats.TOOL_CALL)]
    return tuple(dict.fromkeys(turn for turn in found if turn))


def _turn_of(model: Model, message: Message) -> Turn | None:
    chat = conversation(model)
    usual_end = turn_end(model)
    is_call = message is chats.TOOL_CALL
    rendered = chat.after_question(message, tools=is_call)
    before, last_words, after = rendered.rpartition(chats.ARGUMENT if is_call else ANSWER)
    if not last_words:
        return None
    # The question's own ending and the assistant's header are in the prompt, and the model does not write them.
    prompt = chat.after_question(prompt=True, tools=is_call)
    before = before.removeprefix(common_prefix(model, prompt, before)).rpartition(usual_end.text)[2]
    end: AddedToken | None = usual_end
    if is_call:
        if not _first_stop_in(model, after):
            # Some templates end a call only with the token that hands over to the tool.
            after = _between_call_and_result(model) or after
        end = _first_stop_in(model, after) or _undeclared_call_end(model, after)
    if not end:
        return None
    rest = after.partition(end.text)[0] if end.text in after else ""
    return Turn(before + last_words + rest, end)


def _first_stop_in(model: Model, text: str) -> AddedToken | None:
    stops = declared_stops(model) | {turn_end(model).id}
    return next((token for token in added_tokens_in(model, text) if token.id in stops), None)


def _between_call_and_result(model: Model) -> str:
    rendered = conversation(model).after_question(chats.TOOL_CALL, chats.TOOL_RESULT, tools=True)
    between, result, _ = rendered.rpartition(chats.ARGUMENT)[2].partition(chats.TOOL_RESULT["content"])
    return between if result else ""


def _undeclared_call_end(model: Model, after_call: str) -> AddedToken | None:
    """Find the special token that ends a tool call, when no stop token follows the call."""
    chat = conversation(model)
    after_reply = added_tokens_in(model, chat.after_last_reply())
    rendered_call = chat.after_question(chats.TOOL_CALL, tools=True)
    after_last_call = added_tokens_in(model, rendered_call.rpartition(chats.ARGUMENT)[2])
    # A template that closes no reply closes no call either, so there the first token of the result ends the call.
    opening_result = added_tokens_in(model, after_call)[len(after_last_call) :]
    candidates = after_last_call[-1:] if after_reply else opening_result[:1]
    return next((token for token in candidates if token.special and token not in after_reply), None)


def common_prefix(model: Model, first: str, second: str) -> str:
    """Return the start that two texts share, cut back so that it does not end inside an added token."""
    length = shared_length(first, second)
    for text in (first, second):
        for match in model.vocabulary.added_token_pattern.finditer(text):
            if match.start() < length < match.end():
                length = match.start()
    return first[:length]


def shared_length(first: str, second: str) -> int:
    """Count the characters before the first one in which two texts differ."""
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071 (they are not paths)


def added_tokens_in(model: Model, text: str) -> list[AddedToken]:
    """List a text's added tokens, except runs of whitespace: those end nothing, unless they are declared as stops."""
    stops = declared_stops(model)
    return [token for token in model.vocabulary.added_tokens_in(text) if token.text.strip() or token.id in stops]


def declared_stops(model: Model) -> set[int]:
    """Return every id that some file of the release declares as a stop token."""
    declarations = model.release.declarations
    return {declared.id for declared in declarations if declared.role in STOP_ROLES and declared.id is not None}


@remembered
def tokens_in_templates(model: Model) -> set[str]:
    """Return the added tokens that some template can write, as text or through a variable such as eos_token."""
    templates = model.release.templates
    texts = [template.source for template in templates]
    for template in templates:
        texts += [text for name, text in template.tokens.items() if name in template.source]
    return {token.text for token in model.vocabulary.added_tokens_in("\n".join(texts))}


@remembered
def framing_tokens(model: Model) -> set[str]:
    """Return the added tokens that the template writes around a question, and that no reply contains."""
    try:
        in_replies = model.vocabulary.added_tokens_in("\n".join(turn.text for turn in turns(model)))
        around_question = model.vocabulary.added_tokens_in(conversation(model).render())
    except (BlockedError, InapplicableError, UnavailableError):
        return set()
    return {token.text for token in around_question if token not in in_replies}
