"""Make the test model write each assistant message through a server's chat endpoint.

The chat template shows which text the real model would write for a message. One test model holds all of those texts,
and a rare word in the question, the cue, tells it which one to write.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tokparity.backends.backend import Backend
from tokparity.backends.probe import Probe, ReplyScript
from tokparity.backends.protocol import Answer, Chat, Ids, Request
from tokparity.checks.conversations.support import adapt_chat, support
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.memo import remembered
from tokparity.core.results import Support
from tokparity.facts.chat import conversation, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.facts.probing import probe_rows, spare_words, take
from tokparity.facts.stops import terminator
from tokparity.facts.template_source import reasoning_keys, reasoning_tags, thinking_switches
from tokparity.facts.turns import added_tokens_in, common_prefix, declared_stops, turn_end, turns
from tokparity.inputs import chat_features
from tokparity.inputs.chats import QUESTION, REASONING, Message
from tokparity.inputs.replies import CALL, REPLIES, AssistantMessage

Parsers = dict[str, str]  # a parser's name for each key of models.yaml, such as tool_call_parser
# Some templates never write a tool call, and only show the model an example like this one in the system prompt.
_EXAMPLE_CALL = re.compile(r'(<[^<>\s]+>\s*)\{"name": [^{}]*"(arguments|parameters)": [^{}]*\}(\s*</[^<>\s]+>)')


@dataclass(frozen=True)
class Completion:
    """The text that a model with this chat template generates for one assistant message."""

    message: AssistantMessage  # it has reasoning only if the text does
    chat: Chat  # the request that it answers
    text: str  # up to and including the stop token
    follows_example: bool  # the template writes no tool call, so the text copies the example in its system prompt


@dataclass(frozen=True)
class Exchange:
    """A request to a server, and the script that makes the test model answer it with a completion."""

    completion: Completion
    chat: Chat  # the completion's chat, with the script's cue added to the question
    script: ReplyScript


@dataclass(frozen=True)
class ServedReply:
    """What a server answered to one exchange, both without and with streaming."""

    engine: str
    exchange: Exchange
    whole: Answer
    streamed: Answer

    @property
    def is_overruled(self) -> bool:
        """Whether the server sampled other tokens than the script's, as a grammar can. Such a reply proves nothing."""
        script = self.exchange.script.reply
        answers = (self.whole, self.streamed)
        sampled = next((answer["ids"] for answer in answers if "ids" in answer), script)
        if any(expected != actual for expected, actual in zip(script, sampled, strict=False)):
            return True
        for answer in answers:
            count = len(answer["ids"]) if "ids" in answer else answer.get("count")
            if "error" not in answer and count != len(sampled):
                return True
        return False


def ask(model: Model, backend: Backend, chosen: Sequence[Exchange], parsers: Parsers) -> list[ServedReply]:
    """Serve the test model with these parsers, and send each chosen request twice: without and with streaming."""
    requests = []
    for exchange in chosen:
        requests += [request_for(exchange, parsers, stream=False), request_for(exchange, parsers, stream=True)]
    answers = backend.answer(probe_for(model, backend), requests)
    return [
        ServedReply(backend.kind.title, exchange, whole, streamed)
        for exchange, whole, streamed in zip(chosen, answers[::2], answers[1::2], strict=True)
    ]


def request_for(exchange: Exchange, parsers: Parsers, *, stream: bool) -> Request:
    script = exchange.script
    return Request(chat=exchange.chat, stream=stream, prompt=script.before, script=script.reply, parsers=parsers)


def probe_for(model: Model, backend: Backend) -> Probe:
    """Make the test model that holds the scripts of all the exchanges."""
    scripts = tuple(exchange.script for exchange in all_exchanges(model))
    rows = probe_rows(backend, (token for script in scripts for token in (*script.before, *script.reply)))
    return Probe(scripts, _filler(model), rows)


def exchange_for(model: Model, message: AssistantMessage) -> Exchange:
    completion = completion_for(model, message)
    return next(exchange for exchange in all_exchanges(model) if exchange.completion is completion)


@remembered
def all_exchanges(model: Model) -> list[Exchange]:
    """Return an exchange for each of our assistant messages that the chat template can write."""
    terminator(model)  # raises unless the end-of-turn token is known
    # The rarest words make the safest cues, since a server may put text of its own in a prompt.
    cues = spare_words(model, {*_used_ids(model), _filler(model)}, rarest=True)
    return [_exchange(model, completion, cues) for completion in _completions(model)]


def _completions(model: Model) -> Iterator[Completion]:
    for message in REPLIES:
        with suppress(InapplicableError, UnavailableError):  # the check of that message reports the reason
            yield completion_for(model, message)


@remembered
def _used_ids(model: Model) -> set[int]:
    texts = [_prompt(model, completion.chat) + completion.text for completion in _completions(model)]
    return {token_id for ids in model.special_reference.encode(texts) for token_id in ids}


@remembered
def _filler(model: Model) -> int:
    """Choose the word that the test model writes when it is in no script."""
    return take(spare_words(model, _used_ids(model)))


def _exchange(model: Model, completion: Completion, cues: Iterator[int]) -> Exchange:
    """Take cues until one of them stays a single token when it is added to the question."""
    reference = model.special_reference
    while True:
        cue = take(cues)
        word = reference.decode([(cue,)])[0].strip()
        chat = json.loads(json.dumps(completion.chat).replace(QUESTION, f"{QUESTION} {word}"))
        prompt = _prompt(model, chat)
        (prompt_ids,) = reference.encode([prompt])
        if cue in prompt_ids:
            reply_ids = _reply_ids(model, prompt, prompt_ids, completion.text)
            return Exchange(completion, chat, ReplyScript(cue, reply_ids, prompt_ids))


def _reply_ids(model: Model, prompt: str, prompt_ids: Ids, reply: str) -> Ids:
    """Encode a reply after its prompt if that keeps the prompt's ids. Alone, some tokenizers put a space before it."""
    together, alone = model.special_reference.encode([prompt + reply, reply])
    return together[len(prompt_ids) :] if together[: len(prompt_ids)] == prompt_ids else alone


@remembered
def completion_for(model: Model, message: AssistantMessage) -> Completion:
    """Render a chat with and without the message. What the message adds is what the model would generate."""
    conversation(model)  # raises unless there is a template that renders a plain chat
    _require_tool_support(model, message)
    chat = _request(model, message)
    prompt = _after_question(model, chat)
    finished = _after_question(model, chat, message.message(reasoning_keys(model)))
    follows_example = any(name not in finished for name, _ in message.calls)
    if follows_example:
        as_content = replace(message, content=_calls_as_in_example(model, chat, message), calls=())
        finished = _after_question(model, chat, as_content.message(reasoning_keys(model)))
    text = _continuation(model, prompt, finished, wants_reasoning=bool(message.reasoning))
    if message.reasoning and not message.calls and REASONING not in text:
        raise InapplicableError("the chat template has no place for reasoning")
    message = replace(message, reasoning=REASONING if REASONING in text else "")
    return Completion(message, chat, _up_to_the_stop(model, text, message), follows_example)


def _require_tool_support(model: Model, message: AssistantMessage) -> None:
    if not message.calls:
        return
    if support(model)[chat_features.TOOLS].support is not Support.WORKS:
        raise InapplicableError("the chat template takes no tools")
    parallel = support(model)[chat_features.PARALLEL]
    if len(message.calls) > 1 and parallel.is_claimed and parallel.support is not Support.WORKS:
        raise InapplicableError("the chat template does not write parallel calls")


def _prompt(model: Model, chat: Chat) -> str:
    """Render a chat with the release's own template. The result is empty if the template refuses it."""
    return rendered_or_refusal(model, template_for(model, chat), chat) or ""


def _request(model: Model, message: AssistantMessage) -> Chat:
    """Make the chat that the message answers. It turns thinking on or off, since servers have their own defaults."""
    chat: Chat = {"messages": [{"role": "user", "content": QUESTION}], "add_generation_prompt": True}
    if message.calls:
        chat["tools"] = message.tools
    chat = adapt_chat(model, chat)
    switches = dict.fromkeys(thinking_switches(model), bool(message.reasoning))
    switched: Chat = {**chat, **switches}  # type: ignore[typeddict-item]
    return switched if _prompt(model, switched) else chat


def _after_question(model: Model, chat: Chat, *reply: Message) -> str:
    """Render the chat with this reply, or else with the generation prompt, and return what follows the question."""
    answered: Chat = {**chat, "messages": [*chat["messages"], *reply], "add_generation_prompt": not reply}
    return _prompt(model, adapt_chat(model, answered)).rpartition(QUESTION)[2]


def _calls_as_in_example(model: Model, chat: Chat, message: AssistantMessage) -> str:
    example = _EXAMPLE_CALL.search(_prompt(model, chat))
    if not example:
        raise UnavailableError("the chat template neither writes a tool call nor shows one: see chat.content")
    opening, key, closing = example.groups()
    calls = (json.dumps({"name": name, key: arguments}, ensure_ascii=False) for name, arguments in message.calls)
    return "\n".join(opening + call + closing for call in calls)


def _continuation(model: Model, prompt: str, finished: str, *, wants_reasoning: bool) -> str:
    """Return the text that a model generates after the generation prompt, to arrive at a finished turn.

    That is usually the rest of the finished turn. But many templates open or close a reasoning block in the prompt and
    leave it out of a finished turn, so the block must then be written here.
    """
    tags = reasoning_tags(model) or _reasoning_tags_before_a_call(model)
    opening, closing = tags or ("", "")
    is_left_open = tags and prompt.rstrip().endswith(opening.rstrip()) and closing not in finished
    lacks_reasoning = tags and wants_reasoning and REASONING not in finished
    if finished.startswith(prompt) and not is_left_open and not lacks_reasoning:
        return finished.removeprefix(prompt)

    block = rf"({re.escape(opening)}\s*)?({REASONING}\s*)?({re.escape(closing)}\s*)?"
    header = re.sub(rf"{block}\Z", "", prompt, count=1)
    block_in_prompt = prompt.removeprefix(header)
    if not finished.startswith(header):
        header = header.rstrip()
    if not finished.startswith(header):
        raise UnavailableError("a finished turn does not begin as the generation prompt does: see chat.prompt")
    answer = finished.removeprefix(header)
    if tags:
        answer = re.sub(rf"\A\s*{block}", "", answer, count=1)

    if closing in block_in_prompt:
        return answer
    if block_in_prompt:
        # Reasoning that begins on a line of its own also ends on one.
        space = block_in_prompt.removeprefix(block_in_prompt.rstrip())
        return REASONING + space + closing + answer
    return opening + REASONING + closing + answer if wants_reasoning else answer


@remembered
def _reasoning_tags_before_a_call(model: Model) -> tuple[str, str] | None:
    """Find reasoning tags with unusual names, which the template writes only before a tool call."""
    chat = _request(model, CALL)
    plain = _after_question(model, chat, replace(CALL, reasoning="").message(reasoning_keys(model)))
    with_reasoning = _after_question(model, chat, CALL.message(reasoning_keys(model)))
    header = common_prefix(model, plain, with_reasoning)
    call = plain[len(header) :]
    opening, _, closing = with_reasoning[len(header) :].removesuffix(call).partition(REASONING)
    if with_reasoning.endswith(call) and added_tokens_in(model, opening) and added_tokens_in(model, closing):
        return opening, closing.strip()
    return None


def _up_to_the_stop(model: Model, text: str, message: AssistantMessage) -> str:
    """Cut the text after the first stop token that follows the last word of the message."""
    words = [message.content.rpartition("\n")[2]]
    for name, arguments in message.calls:
        words += [name, *arguments]
    if any(word not in text for word in words):
        raise UnavailableError("the chat template loses part of the message: see chat.content")
    # An added token may contain one of the words, as <|end_of_text|> contains "text".
    masked = model.vocabulary.added_token_pattern.sub(lambda match: " " * len(match[0]), text)
    last_word = max(0, *(masked.rfind(word) for word in words if word))
    turn_ends = {turn.end.id for turn in turns(model)}
    if message.calls and any(token.id in turn_ends for token in added_tokens_in(model, text[:last_word])):
        if len(message.calls) > 1:
            raise InapplicableError("the chat template gives each call a turn of its own")
        raise UnavailableError("the chat template ends the turn before it writes a call, so no reply can hold one")
    for token in added_tokens_in(model, text[last_word:]):
        if token.id in turn_ends or token.id in declared_stops(model):
            return text[: text.index(token.text, last_word) + len(token.text)]
    # This template writes the stop token only at the start of the next message.
    stop = turns(model)[-1].end if message.calls else turn_end(model)
    return text + stop.text
