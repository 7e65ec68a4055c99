"""How a chat template opens and ends the assistant's turn, found by rendering it."""

import itertools
from contextlib import suppress
from dataclasses import dataclass

from tokparity.codes import Code
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, BlockedError, Fault
from tokparity.core.memo import remembered
from tokparity.core.results import Example
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.inputs.chats import ANSWER, FOLLOW_UP, REASONING
from tokparity.release.terms import STOP_ROLES, AddedToken

_OR_BASE = "; for a base model, set `use: completion` in models.yaml"
_NO_STOP_HURTS = "Chat users see the model go on past its answer, often into a next turn that it makes up."

NEVER_ENDS = Code("turn-never-ends", FAIL, "model", "The chat template writes nothing after a reply.").says(
    summary="engines cannot tell where a reply ends: the chat template writes nothing after it",
    cause="{place} writes nothing after a reply",
    fix="end the turn with {eos|quoted('the EOS token')} in the template"
    "<% if following %>, or list {following|quoted} as a stop token if the model writes that<% endif %>" + _OR_BASE,
    hurts=_NO_STOP_HURTS,
    advice="End the assistant's turn in the template with the token that the model was trained to end it with. "
    "For a base model, set `use: completion` in models.yaml.",
)
END_NOT_A_TOKEN = Code("turn-end-not-a-token", FAIL, "model", "The template ends a reply with plain text.").says(
    summary="engines have no token to stop on: the chat template ends a reply with the plain text {text|quoted}",
    cause="{place} writes {text|quoted} after a reply, and that is not an added token",
    fix="end the turn with {eos|quoted('the EOS token')} in the template, "
    "or add {text|quoted} to the vocabulary and the stop lists and train it" + _OR_BASE,
    values="text",
    hurts=_NO_STOP_HURTS,
    advice="Before training, end the turn with the EOS token, or add the text with `tokparity add-tokens --stop`. "
    "If the model was trained on the plain text, its callers must pass that as a stop string.",
)


@dataclass(frozen=True)
class Turn:
    """What the model writes, up to the marker that should stop it."""

    text: str
    end: AddedToken


@remembered
def turn_end(model: Model) -> AddedToken:
    chat, vocabulary = conversation(model), model.vocabulary
    declared = declared_stops(model)
    tail = chat.after_question(chat.reply).rpartition(ANSWER)[2]
    before_next = chat.after_question(chat.reply, chats.USER_AGAIN).rpartition(ANSWER)[2].partition(FOLLOW_UP)[0]
    at_the_end, in_the_middle = added_tokens_in(model, tail), added_tokens_in(model, before_next)
    # What follows only the last turn, such as a document's EOS, is not what the model writes after every turn.
    pairs = zip(at_the_end, in_the_middle, strict=False)
    shared = [marker for marker, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
    closing = shared or at_the_end
    if stop := next((marker for marker in closing if marker.id in declared), None):
        return stop
    # Some families have no closing marker, and stop on the one that opens the next turn.
    if not closing and in_the_middle and in_the_middle[0].id in declared:
        return in_the_middle[0]
    if not closing:
        raise BlockedError(_endless(model, tail, in_the_middle))
    after_user = vocabulary.added_tokens_in(chat.after_question())
    # What also parts a thought from its answer would cut replies short.
    inside = vocabulary.added_tokens_in(
        chat.after_question(chats.THINKING).partition(REASONING)[2].rpartition(ANSWER)[0]
    )
    return next((marker for marker in closing if marker in after_user and marker not in inside), closing[-1])


@remembered
def turns(model: Model) -> tuple[Turn, ...]:
    """A plain reply and, where the template writes them, one with a thought and one with a tool call."""
    chat, end = conversation(model), turn_end(model)
    stops = declared_stops(model) | {end.id}
    found: list[Turn] = []
    for message in (chats.ASSISTANT, chats.THINKING, chats.TOOL_CALL):
        last_words = chats.ARGUMENT if (tools := message is chats.TOOL_CALL) else ANSWER
        before, words, after = chat.after_question(message, tools=tools).rpartition(last_words)
        if not words:
            continue
        # The question's own ending and the assistant's header are in the prompt, and the model does not write them.
        prompt = chat.after_question(prompt=True, tools=tools)
        before = before[len(common_prefix(model, prompt, before)) :].rpartition(end.text)[2]
        if tools and not any(marker.id in stops for marker in added_tokens_in(model, after)):
            after = _up_to_the_result(model) or after
        closer = _tool_call_end(model, after, stops) if tools else end
        if closer:
            rest = after.partition(closer.text)[0] if closer.text in after else ""
            found.append(Turn(before + words + rest, closer))
    return tuple(dict.fromkeys(found))


def _up_to_the_result(model: Model) -> str:
    """Some templates end a call only with the marker that hands over to the tool."""
    whole = conversation(model).after_question(chats.TOOL_CALL, chats.TOOL_RESULT, tools=True)
    between, result, _ = whole.rpartition(chats.ARGUMENT)[2].partition(chats.TOOL_RESULT["content"])
    return between if result else ""


def _tool_call_end(model: Model, after: str, stops: set[int]) -> AddedToken | None:
    """A stop; else the special token that ends the call where it is last, or the first that comes with its result."""
    chat, markers = conversation(model), added_tokens_in(model, after)
    if stop := next((marker for marker in markers if marker.id in stops), None):
        return stop
    plain = added_tokens_in(model, chat.after_question(chat.reply).rpartition(ANSWER)[2])
    own = added_tokens_in(model, chat.after_question(chats.TOOL_CALL, tools=True).rpartition(chats.ARGUMENT)[2])
    choices = own[-1:] if plain else markers[len(own) :][:1]
    return next((marker for marker in choices if marker.special and marker not in plain), None)


def known_turn_end(model: Model) -> AddedToken | None:
    """For checks that can do without it. The chat and stopping checks report why there is none."""
    with suppress(BlockedError, InapplicableError, UnavailableError):
        return turn_end(model)
    return None


def common_prefix(model: Model, first: str, second: str) -> str:
    """It never ends inside a marker."""
    length = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
    for text in (first, second):
        for match in model.vocabulary.added_token_pattern.finditer(text):
            length = match.start() if match.start() < length < match.end() else length
    return first[:length]


def added_tokens_in(model: Model, text: str) -> list[AddedToken]:
    """Some vocabularies add runs of whitespace as tokens, which end nothing unless they are declared to."""
    markers, stops = model.vocabulary.added_tokens_in(text), declared_stops(model)
    return [marker for marker in markers if marker.text.strip() or marker.id in stops]


def declared_stops(model: Model) -> set[int]:
    return {item.id for item in model.release.declarations if item.role in STOP_ROLES and item.id is not None}


def _endless(model: Model, tail: str, following: list[AddedToken]) -> Fault:
    code, eos = END_NOT_A_TOKEN if tail.strip() else NEVER_ENDS, model.release.roles.get("eos")
    words = {"text": tail.strip(), "eos": eos and eos.text, "following": following and following[0].text}
    return code.at(conversation(model).template.place, **words).but(examples=(Example(text=ANSWER + tail),))


@remembered
def tokens_in_templates(model: Model) -> set[str]:
    """All that some template can write, by their text or through a variable such as eos_token."""
    texts = [item.source for item in model.release.templates]
    texts += [text for item in model.release.templates for name, text in item.tokens.items() if name in item.source]
    return {marker.text for marker in model.vocabulary.added_tokens_in("\n".join(texts))}


@remembered
def framing_tokens(model: Model) -> set[str]:
    """Those that stand around a question, and inside no reply."""
    with suppress(BlockedError, InapplicableError, UnavailableError):
        inside = model.vocabulary.added_tokens_in("\n".join(turn.text for turn in turns(model)))
        return {
            item.text for item in model.vocabulary.added_tokens_in(conversation(model).render()) if item not in inside
        }
    return set()
