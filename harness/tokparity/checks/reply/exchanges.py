"""Having the probe say each reply through a server's chat endpoint. One probe holds them all."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tokparity.backends.backend import Backend
from tokparity.backends.probe import Probe, ReplyScript
from tokparity.backends.protocol import Answer, Chat, Ids, Request
from tokparity.checks.reply.writing import Written, prompt_text, written
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.memo import remembered
from tokparity.facts.model import Model
from tokparity.facts.probing import probe_rows, spare_words, take
from tokparity.facts.stops import terminator
from tokparity.inputs.chats import QUESTION
from tokparity.inputs.replies import REPLIES, AssistantMessage

Answers = tuple[Answer, Answer]  # whole, and streamed


@dataclass(frozen=True)
class Exchange:
    written: Written
    chat: Chat  # with the script's cue in its question
    script: ReplyScript


def exchange_for(model: Model, said: AssistantMessage) -> Exchange:
    own = written(model, said)
    return next(exchange for exchange in exchanges(model) if exchange.written is own)


@remembered
def exchanges(model: Model) -> list[Exchange]:
    """For the replies that the template can write."""
    terminator(model)
    cues = _cues(model)
    return [_exchange(model, one, cues) for one in _all_written(model)]


def ask(model: Model, backend: Backend, chosen: Sequence[Exchange], parsers: dict[str, str]) -> list[Answers]:
    """`backend` may be an engine on edited files."""
    scripts = tuple(exchange.script for exchange in exchanges(model))
    rows = probe_rows(backend, (token for script in scripts for token in (*script.before, *script.reply)))
    requests = [
        Request(chat=one.chat, stream=stream, prompt=one.script.before, script=one.script.reply, parsers=parsers)
        for one in chosen
        for stream in (False, True)
    ]
    answers = backend.answer(Probe(scripts, _filler(model), rows), requests)
    return list(zip(answers[::2], answers[1::2], strict=True))


def _all_written(model: Model) -> Iterator[Written]:
    for said in REPLIES:
        with suppress(InapplicableError, UnavailableError):  # that reply's own check says why
            yield written(model, said)


@remembered
def _taken(model: Model) -> set[int]:
    texts = [prompt_text(model, one.chat) + one.text for one in _all_written(model)]
    return {token_id for ids in model.special_reference.encode(texts) for token_id in ids}


@remembered
def _filler(model: Model) -> int:
    return take(spare_words(model, _taken(model)))


def _cues(model: Model) -> Iterator[int]:
    """The rarest words, as a server may put text of its own in a prompt."""
    return spare_words(model, {*_taken(model), _filler(model)}, rarest=True)


def _exchange(model: Model, one: Written, cues: Iterator[int]) -> Exchange:
    reference = model.special_reference
    while True:
        word = reference.decode([(cue := take(cues),)])[0].strip()
        chat = json.loads(json.dumps(one.chat).replace(QUESTION, f"{QUESTION} {word}"))
        if cue in (prompt := reference.encode([text := prompt_text(model, chat)])[0]):
            return Exchange(one, chat, ReplyScript(cue, _reply_ids(model, text, prompt, one.text), prompt))


def _reply_ids(model: Model, prompt_text: str, prompt: Ids, text: str) -> Ids:
    """Encoded after its prompt where that stays as it is, or some tokenizers would put a space first."""
    together, alone = model.special_reference.encode([prompt_text + text, text])
    return together[len(prompt) :] if together[: len(prompt)] == prompt else alone
