"""Why a server does not hand a message back: a token's type, the template, or its parser."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tokparity.backends.backend import Backend, EngineError
from tokparity.checks.conversations import content
from tokparity.checks.conversations.prompt import prompt_of
from tokparity.checks.conversations.support import adapt_chat
from tokparity.checks.eos import runs_on, stops_early
from tokparity.checks.modelfile.served import unread_by_own_template
from tokparity.checks.reply.exchanges import Answers, Exchange, ask, exchange_for, exchanges
from tokparity.checks.reply.messages import (
    CALL_ALTERED,
    NOT_A_CALL,
    REASONING_NOT_PARSED,
    REFUSED,
    Mismatch,
    is_overruled,
    mismatches,
)
from tokparity.checks.reply.parsers import advice, parser_fault, parsers_for
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import WARN, Fault, Sample
from tokparity.core.memo import remembered
from tokparity.core.results import Edit, Place
from tokparity.core.text import one_line, quote
from tokparity.facts.chat import template_for
from tokparity.facts.model import Model
from tokparity.facts.probing import require_probes
from tokparity.facts.stops import effective_stops
from tokparity.facts.template_source import reasoning_tags, thinking_switches
from tokparity.inputs.replies import AssistantMessage
from tokparity.release.terms import AddedToken
from tokparity.search.prove import observe

_HIDDEN = {
    "case": "token",
    "cause": "{place} makes {tokens|quoted} special, so {engine} drops it from the text before it parses",
    "fix": "make {tokens|quoted} an added token that is not special, in {place.file}: the flag special: false, "
    "or the token type USER_DEFINED",
    "values": "tokens",
}
_STALE = {
    "case": "copy",
    "blame": "conversion",
    "cause": "{engine} works out its parser from {place}, which is not the template of {original}",
    "fix": "replace {place} with the template of {original}",
    "values": "engine",
}
_UNWRITTEN = {
    "case": "unwritten",
    "blame": "model",
    "cause": "{place} tells the model how to call a tool but never writes tool_calls, "
    "and {engine} finds no parser for it: {sign}",
    "fix": "have the template write each of a message's tool_calls as it tells the model to",
    "values": "engine",
}
_UNNAMED = {
    "case": "setting",
    "cause": "{engine} has a parser for these calls, and does not choose it unless {place} names it",
    "values": "engine to",
}
_GARBLED = {
    "case": "garbled",
    "blame": "model",
    "cause": "{place} does not write these arguments as they were given: see chat.content",
    "fix": "correct the template, so that the model is trained and prompted on calls that can be read back",
    "values": "engine",
}
_NO_PARSER = {
    "case": "no-parser",
    "cause": "{engine} has no parser for this chat template's tool calls: {sign}",
    "fix": "serve the model with another engine, or parse its replies in the client",
    "values": "engine",
}
_ERROR = {
    "case": "error",
    "cause": "{engine} says: {error}",
    "fix": "change what this names in the chat template, or try a later {engine}",
    "values": "engine what",
}
_PARSER = {
    "case": "parser",
    "cause": "the test model wrote the reply as the chat template does, and {engine}'s parser misreads it",
    "fix": "try a later {engine}, or report this reply to its project",
    "values": "engine what streamed",
}


def reply_faults(model: Model, backend: Backend, said: AssistantMessage) -> Iterator[Fault]:
    require_probes(model, backend)
    exchange = exchange_for(model, said)
    try:
        answers = _answers(model, backend)[exchanges(model).index(exchange)]
    except EngineError:  # any one of the requests may have brought the server down
        (answers,) = ask(model, backend, [exchange], parsers_for(model, backend))
    yield from advice(model, backend, exchange)
    if is_overruled(exchange, answers):
        raise UnavailableError(_overruled(model, backend, exchange, answers))
    if fault := _stopping_fault(model, backend, exchange, answers):
        yield fault
        return
    for mismatch in mismatches(exchange, answers):
        finding = _explained(model, backend, exchange, answers, mismatch).but(examples=(mismatch.example,))
        # Where thinking cannot be turned off, the model may never write a reply without a thought.
        is_doubtful = mismatch.difference.code is REASONING_NOT_PARSED and not exchange.written.said.reasoning
        yield (
            finding.but(status=WARN)
            if is_doubtful and reasoning_tags(model) and not thinking_switches(model)
            else finding
        )
        if finding.proved:  # its edit brings the whole message back
            return


@remembered
def _answers(model: Model, backend: Backend) -> list[Answers]:
    return ask(model, backend, exchanges(model), parsers_for(model, backend))


def _overruled(model: Model, backend: Backend, exchange: Exchange, answers: Answers) -> str:
    script, ids = exchange.script.reply, answers[0].get("ids", ())
    at = next((at for at, pair in enumerate(zip(script, ids, strict=False)) if pair[0] != pair[1]), None)
    if at is None:
        return (
            f"{backend.kind.title} did not sample the test model's {len(script)} tokens, so its answer proves nothing"
        )
    before, meant = map(quote, model.special_reference.decode([script[max(0, at - 4) : at], script[at : at + 3]]))
    return f"{backend.kind.title} did not let the test model write {meant} after {before}, as the template does"


def _stopping_fault(model: Model, backend: Backend, exchange: Exchange, answers: Answers) -> Fault | None:
    script, stops = exchange.script.reply, effective_stops(backend)
    ids = answers[0].get("ids", script)
    if len(ids) > len(script) and script[-1] not in stops:
        return runs_on(model, backend, script[-1])
    return stops_early(model, backend, ids[-1]) if 0 < len(ids) < len(script) and ids[-1] in stops else None


def _explained(model: Model, backend: Backend, exchange: Exchange, answers: Answers, mismatch: Mismatch) -> Fault:
    code, template = mismatch.difference.code, template_for(model, exchange.chat)
    error, sign = (answers[bool(mismatch.streamed)].get(key) for key in ("error", "lacks_parser"))
    words = {"engine": backend.kind.title, "streamed": mismatch.streamed, "sign": sign, **vars(mismatch.difference)}
    if finding := unread_by_own_template(backend, code, bool(exchange.written.said.calls), words):
        return finding
    goes_with = partial(_goes_with, model, backend, exchange, mismatch)
    own = next((one for one in backend.templates if one.name == template.name), template)
    if own.place.converted and own.text != template.text and goes_with([own.place.set_to(template.text)]):
        return code.says(**_STALE).at(own.place, original=template.place, to=template.text, **words).but(proved=True)
    for file, key, value in answers[0].get("parser_settings", ()) if code is NOT_A_CALL else ():
        if goes_with([(place := Place(file, (key,))).set_to(value)]):
            return code.says(**_UNNAMED).at(place, to=value, **words).but(proved=True)
    if code is NOT_A_CALL and sign and exchange.written.is_taught:
        return code.says(**_UNWRITTEN).at(template.place, **words)
    if code is NOT_A_CALL and sign:
        return code.says(**_NO_PARSER).at(**words)
    if hidden := _hidden_added_tokens(model, backend, exchange, goes_with):
        place, edits = (
            backend.format.settings.flag_place(hidden[0], backend.release.vocabulary),
            tuple(_shown(backend, hidden)),
        )
        finding = code.says(**_HIDDEN).at(place, tokens=Sample.of(marker.text for marker in hidden), **words)
        return finding.but(edits=edits, proved=True, blame=place.blame)
    if code in (NOT_A_CALL, CALL_ALTERED) and _is_garbled(model, exchange):
        return code.says(**_GARBLED).at(template.place, **words)
    if fault := parser_fault(model, backend, exchange, code, words):
        return fault
    return code.says(**_ERROR if code is REFUSED else _PARSER).at(error=one_line(str(error)), **words)


def _goes_with(model: Model, backend: Backend, exchange: Exchange, mismatch: Mismatch, edits: Sequence[Edit]) -> bool:
    """The whole message must come back, or showing a marker would pass for a cure of the call that it spoils."""

    def comes_back(copy: Backend) -> bool:
        (answers,) = ask(model, copy, [exchange], parsers_for(model, copy))
        return not is_overruled(exchange, answers) and not mismatches(exchange, answers)

    return bool(edits and observe(comes_back, (backend, edits)))


def _hidden_added_tokens(
    model: Model, backend: Backend, exchange: Exchange, goes_with: Callable[[Sequence[Edit]], bool]
) -> list[AddedToken]:
    """The fewest special tokens of the reply that the parser has to see."""
    vocabulary = (backend.format.converted and backend.format.vocabulary) or model.vocabulary
    needed = [one for one in vocabulary.added_tokens.values() if one.special and one.id in exchange.script.reply[:-1]]
    if not goes_with(_shown(backend, needed)):
        return []
    for marker in list(needed):
        if goes_with(_shown(backend, fewer := [other for other in needed if other is not marker])):
            needed = fewer
    return needed


def _shown(backend: Backend, markers: list[AddedToken]) -> list[Edit]:
    return list(backend.format.settings.flag_edits(markers, "special", False)) if markers else []


def _is_garbled(model: Model, exchange: Exchange) -> bool:
    messages = [*exchange.written.chat["messages"], exchange.written.said.message([])]
    prompt = prompt_of(
        model, adapt_chat(model, {**exchange.written.chat, "messages": messages, "add_generation_prompt": False})
    )
    rules = (content.lost_or_altered, content.garbled_arguments, content.printouts)
    return not exchange.written.is_taught and any(next(rule(prompt), None) for rule in rules)
