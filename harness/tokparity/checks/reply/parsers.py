"""Which parsers to serve a release with, in an engine whose user must name them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from tokparity.backends.backend import Backend
from tokparity.checks.reply.exchanges import Answers, Exchange, ask, exchanges
from tokparity.checks.reply.messages import REFUSED, is_overruled, mismatches
from tokparity.codes import Code
from tokparity.config.manifest import parser_key
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.faults import NOTE, WARN, Fault
from tokparity.core.memo import remembered
from tokparity.facts.model import Model

Parsers = dict[str, str]  # by the key of an entry
_TOOLS, _THOUGHTS = "tool_call_parser", "reasoning_parser"
_USE = "start {engine} with {flags or 'no parser'}, and put {keys} under the model in models.yaml"
_NO_LIBRARY = ("ImportError", "ModuleNotFoundError")
_UNANSWERED = 10  # more faults than any answer can have

FOUND = Code("parsers-found", NOTE, "engine", "A server parses this model's replies with these parsers.").says(
    summary="start {engine} with {flags}: "
    "it then parses {'every reply' if works == all else works ~ ' of ' ~ all ~ ' replies'} correctly",
    cause="no parser was named for this model, so those of {engine} were tried"
    "<% for key, names in equals.items() if names %>; as {key}, {names} did as well<% endfor %>",
    fix="start {engine} with those flags, and put {keys} under the model in models.yaml to have them checked",
    values="engine flags",
    hurts="Whoever starts the server without those flags gets no tool calls, or gets reasoning as plain text.",
    advice="Start the server with the flags in the finding, "
    "and put tool_call_parser and reasoning_parser under the model in models.yaml.",
)
FORCED = Code("parser-forces-syntax", WARN, "model", "A named parser forbids the model's own way to call a tool.").says(
    summary="{engine} forces the model to write tool calls in another syntax than its chat template's",
    cause="models.yaml has {named}, whose grammar forbids the template's syntax, and with {keys} this reply comes back",
    fix=_USE,
    values="engine named",
    hurts="Agents may get worse tool calls, since the model must write them in a form that it was not trained on.",
    advice="Serve the model with the parser that the finding names, and put that one in models.yaml.",
)
_MISNAMED = {
    "case": "named-parser",
    "blame": "model",
    "cause": "models.yaml has {named}, and with {keys} this reply comes back",
    "fix": _USE,
    "values": "engine named",
}
_NONE_WORKS = {
    "case": "every-parser",
    "cause": "no choice among the {total} parsers of {engine} was found that hands back every reply"
    "<% if flags %>; the nearest is {flags}<% endif %>"
    "<% if unimported %>; {unimported} could not be tried, for lack of a library<% endif %>",
    "fix": "write a parser plugin for {engine}, or parse the model's replies in the client",
    "values": "engine what streamed",
}


@dataclass(frozen=True)
class _Choice:
    parsers: Parsers
    equals: dict[str, list[str]]  # for each key, the other names that do as well


def parsers_for(model: Model, backend: Backend) -> Parsers:
    """Exactly those that the entry names, or else the best that there are."""
    return _named(model, backend) or _best(model, backend).parsers


def parser_flags(model: Model, backend: Backend) -> str:
    """The flags for those that the entry names if they hand back every reply, or else for the best."""
    named, flags = _named(model, backend), backend.kind.parser_flags
    if named and not any(_faults(model, backend, named)):
        return " ".join(f"{flags.get(key, key)} {name}" for key, name in named.items())
    return _best_in_words(model, backend)["flags"]


def advice(model: Model, backend: Backend, exchange: Exchange) -> Iterator[Fault]:
    """The parsers that were found. Named ones that force another syntax on the model give no mismatch to explain."""
    if named := _named(model, backend):
        if is_overruled(exchange, _answers(model, backend, exchange, named)) and _cures(model, backend, exchange):
            yield FORCED.at(named=_as_keys(backend, named), **_best_in_words(model, backend))
    elif (best := _best(model, backend)).parsers and _cures(model, backend, exchange):
        faults, words = _faults(model, backend, best.parsers), _best_in_words(model, backend)
        if words["flags"]:
            yield FOUND.at(works=faults.count(0), all=len(faults), equals=best.equals, **words)


def parser_fault(model: Model, backend: Backend, exchange: Exchange, code: Code, words: dict[str, Any]) -> Fault | None:
    """None where no parser can be named, or where the engine's own error says more."""
    if not (choices := backend.description.get("parsers")):
        return None
    named, words = _named(model, backend), words | _best_in_words(model, backend)
    if named and _cures(model, backend, exchange):
        return code.says(**_MISNAMED).at(named=_as_keys(backend, named), **words).but(proved=True)
    if code is REFUSED:
        return None
    tried = [
        (name, _answers(model, backend, _sample(model, key) or exchange, {key: name}))
        for key in choices
        for name in choices[key]
    ]
    unimported = sorted({name for name, (whole, _) in tried if whole.get("error_type") in _NO_LIBRARY})
    return code.says(**_NONE_WORKS).at(total=len(tried), unimported=unimported, **words)


def _cures(model: Model, backend: Backend, exchange: Exchange) -> bool:
    return not _count(exchange, _answers(model, backend, exchange, _best(model, backend).parsers))


def _named(model: Model, backend: Backend) -> Parsers:
    choices = backend.description.get("parsers", {})
    named = {key: name for key in choices if (name := model.entry.parser(key, backend.name, backend.kind.name))}
    for key, name in named.items():
        if name not in choices[key]:
            problem = f'{backend.kind.title} has no {key} "{name}", which model "{model.entry.name}" names'
            raise TokparityError(f"{problem}. {suggest(name, sorted(choices[key]))}")
    return named


@remembered
def _best(model: Model, backend: Backend) -> _Choice:
    """There are thousands of pairs. So each parser is tried on one reply, and then one key is changed at a time."""
    options = {key: _candidates(model, backend, key) for key in backend.description.get("parsers", {})}
    if not options:
        return _Choice({}, {})

    def cost(parsers: Parsers) -> tuple[int, int]:
        faults = _faults(model, backend, {key: name for key, name in parsers.items() if name})
        return len(faults) - faults.count(0), sum(faults)

    def variants(parsers: Parsers, key: str) -> list[Parsers]:
        return [parsers | {key: name} for name in options[key]]

    # Some work only beside their namesake.
    namesakes = [name for name in options.get(_TOOLS, []) if all(name in names for names in options.values())]
    starts = [{key: names[0] for key, names in options.items()}, *(dict.fromkeys(options, name) for name in namesakes)]
    best, before = min(starts, key=cost), None
    while best != before:
        before = best
        for key in options:
            best = min(variants(best, key), key=cost)
    if best.get(_TOOLS) in namesakes:
        best = min(dict.fromkeys(options, best[_TOOLS]), best, key=cost)
    equals = {
        key: [other[key] for other in variants(best, key) if other != best and other[key] and cost(other) == cost(best)]
        for key in options
    }
    return _Choice({key: name for key, name in best.items() if name}, equals)


@remembered
def _candidates(model: Model, backend: Backend, key: str) -> list[str]:
    """In the engine's order, after any that the entry names. "" is no parser."""
    own = model.entry.parser(key, backend.name, backend.kind.name)
    names = sorted(backend.description["parsers"][key], key=lambda name: name != own)
    if not (sample := _sample(model, key)):
        return [""]
    promising = [name for name in names if _is_promising(model, backend, key, name)]
    if key != _TOOLS:
        return [*promising, ""]
    # Without one, a chat with tools is refused.
    return promising or [min(names, key=lambda name: _count(sample, _answers(model, backend, sample, {key: name})))]


def _sample(model: Model, key: str) -> Exchange | None:
    """The reply that depends most on this parser, and least on the other."""
    said = [(one, bool(one.written.said.reasoning), bool(one.written.said.calls)) for one in exchanges(model)]
    if key == _TOOLS:
        return next(
            (one for wanted in (False, True) for one, thinks, calls in said if calls and thinks == wanted), None
        )
    return min(said, key=lambda item: (not item[1], item[2]))[0] if said else None


def _is_promising(model: Model, backend: Backend, key: str, name: str) -> bool:
    if not (sample := _sample(model, key)):
        return False
    namesakes = {other: name for other, names in backend.description["parsers"].items() if name in names}
    answers = partial(_answers, model, backend, sample)
    if key == _TOOLS:
        return any(answer.get("calls") for parsers in ({key: name}, namesakes) for answer in answers(parsers))
    # A template that insists on tools is refused without a tool parser, so any namesake would seem to help.
    base = {_TOOLS: tool} if "tools" in sample.chat and (tool := _candidates(model, backend, _TOOLS)[0]) else {}
    without = _count(sample, answers(base))
    return any(_count(sample, answers(parsers)) < without for parsers in (base | {key: name}, base | namesakes))


@remembered
def _answers(model: Model, backend: Backend, exchange: Exchange, parsers: Parsers) -> Answers:
    return ask(model, backend, [exchange], parsers)[0]


def _faults(model: Model, backend: Backend, parsers: Parsers) -> list[int]:
    """For each reply."""
    return [_count(one, _answers(model, backend, one, parsers)) for one in exchanges(model)]


def _count(exchange: Exchange, answers: Answers) -> int:
    """A fault counts for each way that has it."""
    if is_overruled(exchange, answers) or any("error" in answer for answer in answers):
        return _UNANSWERED
    return sum(2 if one.streamed is None else 1 for one in mismatches(exchange, answers))


def _best_in_words(model: Model, backend: Backend) -> dict[str, str]:
    """Without a parser that reads nothing, and is only there for the engine to take tools."""
    best, flags = _best(model, backend).parsers, backend.kind.parser_flags
    useful = {key: name for key, name in best.items() if _is_promising(model, backend, key, name)}
    typed = " ".join(f"{flags.get(key, key)} {name}" for key, name in useful.items())
    return {"engine": backend.kind.title, "flags": typed, "keys": _as_keys(backend, useful)}


def _as_keys(backend: Backend, parsers: Parsers) -> str:
    keys = (f"`{parser_key(key, backend.kind.name, name)}`" for key, name in parsers.items())
    return " and ".join(keys) or "no parser"
