"""Find the tool-call and reasoning parsers to serve a model with, in an engine such as vLLM whose user names them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from tokparity.backends.backend import Backend
from tokparity.checks.reply.exchanges import Exchange, Parsers, ServedReply, all_exchanges, ask
from tokparity.checks.reply.messages import Diagnosis, ReplyFault, mismatches
from tokparity.config.manifest import parser_key
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.faults import NOTE, WARN, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.core.text import listing
from tokparity.facts.model import Model

_TOOL_PARSER = "tool_call_parser"
_NO_PARSER = ""
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")
_UNANSWERED = 10  # the fault count of a reply that did not come, which is more than any answer can have


@dataclass(frozen=True)
class ParserOptions:
    """A choice of parsers as the user types it: on the server's command line, and in models.yaml."""

    flags: str
    yaml_lines: tuple[str, ...]

    @classmethod
    def of(cls, backend: Backend, parsers: Parsers) -> "ParserOptions":
        kind = backend.kind
        flags = " ".join(f"{kind.parser_flags.get(key, key)} {name}" for key, name in parsers.items())
        return cls(flags, tuple(parser_key(key, kind.name, name) for key, name in parsers.items()))

    def __str__(self) -> str:
        return " and ".join(f"`{line}`" for line in self.yaml_lines) or "no parser"

    def as_fix(self, engine: str) -> Fix:
        return Fix(f"start {engine} with {self.flags or 'no parser'}, and put {self} under the model in models.yaml")


class ParsersFound(Fault, code="parsers-found", grade=NOTE, blame="engine"):
    """A server parses this model's replies with these parsers."""

    hurts = "Whoever starts the server without those flags gets no tool calls, or gets reasoning as plain text."
    advice = (
        "Start the server with the flags in the finding, "
        "and put tool_call_parser and reasoning_parser under the model in models.yaml."
    )

    engine: str
    best: ParserOptions
    alternatives: dict[str, list[str]]  # for each key, the other parsers that do as well
    correct_replies: int
    all_replies: int

    def summary(self) -> str:
        replies = f"{self.correct_replies} of {self.all_replies} replies"
        if self.correct_replies == self.all_replies:
            replies = "every reply"
        return f"start {self.engine} with {self.best.flags}: it then parses {replies} correctly"

    def cause(self) -> str:
        clauses = [f"no parser was named for this model, so those of {self.engine} were tried"]
        clauses += [f"{listing(names)} would also work as {key}" for key, names in self.alternatives.items() if names]
        return "; ".join(clauses)

    def proposed_fix(self) -> Fix:
        return Fix(
            f"start {self.engine} with those flags, "
            f"and put {self.best} under the model in models.yaml to have them checked"
        )

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "flags": self.best.flags}


class ParserForcesSyntax(Fault, code="parser-forces-syntax", grade=WARN, blame="consumer"):
    """A named parser forbids the model's own way to call a tool."""

    hurts = "Agents may get worse tool calls, since the model must write them in a form that it was not trained on."
    advice = "Serve the model with the parser that the finding names, and put that one in models.yaml."

    engine: str
    named: ParserOptions
    best: ParserOptions

    def summary(self) -> str:
        return f"{self.engine} forces the model to write tool calls in another syntax than its chat template's"

    def cause(self) -> str:
        return (
            f"models.yaml has {self.named}, whose grammar forbids the template's syntax, "
            f"and with {self.best} this reply comes back"
        )

    def proposed_fix(self) -> Fix:
        return self.best.as_fix(self.engine)

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "named": str(self.named)}


@dataclass(frozen=True)
class WrongParserNamed(Diagnosis):
    """The parsers that models.yaml names misread the reply, and others read it correctly."""

    case = "named-parser"
    blame = "consumer"

    named: ParserOptions
    best: ParserOptions

    def cause(self, fault: ReplyFault) -> str:
        return f"models.yaml has {self.named}, and with {self.best} this reply comes back"

    def fix(self, fault: ReplyFault) -> Fix:
        return self.best.as_fix(fault.engine)

    def values(self, fault: ReplyFault) -> dict[str, object]:
        return {"engine": fault.engine, "named": str(self.named)}


@dataclass(frozen=True)
class NoParserWorks(Diagnosis):
    """The search found no parsers that read this reply correctly."""

    case = "every-parser"
    blame = "engine"

    total: int
    best: ParserOptions
    lacking_a_library: tuple[str, ...]

    def cause(self, fault: ReplyFault) -> str:
        cause = f"no choice among the {self.total} parsers of {fault.engine} was found that hands back every reply"
        if self.best.flags:
            cause += f"; the nearest is {self.best.flags}"
        if self.lacking_a_library:
            cause += f"; {', '.join(self.lacking_a_library)} could not be tried, for lack of a library"
        return cause

    def fix(self, fault: ReplyFault) -> Fix:
        return Fix(f"write a parser plugin for {fault.engine}, or parse the model's replies in the client")

    def values(self, fault: ReplyFault) -> dict[str, object]:
        return {"engine": fault.engine, "what": fault.detail(), "streamed": fault.streamed}


def parsers_for(model: Model, backend: Backend) -> Parsers:
    """Return exactly the parsers that models.yaml names, or the best ones if it names none."""
    return _named(model, backend) or _without_blanks(_best(model, backend))


def parser_flags(model: Model, backend: Backend) -> str:
    """Return the flags for the parsers in models.yaml if they hand back every reply, or else for the best ones."""
    named = _named(model, backend)
    if named and not any(_fault_counts(model, backend, named)):
        return ParserOptions.of(backend, named).flags
    return _recommended(model, backend).flags


def parser_advice(model: Model, backend: Backend, exchange: Exchange) -> Iterator[Fault]:
    """Recommend the best parsers if models.yaml names none, or names one that forces another syntax on the model.

    A forced syntax is reported here because it leaves no reply to compare.
    """
    engine = backend.kind.title
    if named := _named(model, backend):
        if _served(model, backend, exchange, named).is_overruled and _best_reads(model, backend, exchange):
            options = ParserOptions.of(backend, named)
            yield ParserForcesSyntax(engine=engine, named=options, best=_recommended(model, backend))
    elif _recommended(model, backend).flags and _best_reads(model, backend, exchange):
        counts = _fault_counts(model, backend, _best(model, backend))
        yield ParsersFound(
            engine=engine,
            best=_recommended(model, backend),
            alternatives=_alternatives(model, backend),
            correct_replies=counts.count(0),
            all_replies=len(counts),
        )


def wrong_parser_named(model: Model, backend: Backend, exchange: Exchange) -> WrongParserNamed | None:
    """Tell whether other parsers than those in models.yaml read a reply that came back wrong."""
    named = _named(model, backend)
    if named and _best_reads(model, backend, exchange):
        return WrongParserNamed(ParserOptions.of(backend, named), _recommended(model, backend))
    return None


def no_parser_works(model: Model, backend: Backend, exchange: Exchange) -> NoParserWorks | None:
    """Describe the search that failed to read this reply. Return None for an engine that chooses its own parser."""
    choices = _choices(backend)
    if not choices:
        return None
    lacking_a_library = set()
    for key, names in choices.items():
        sample = _sample(model, key) or exchange
        for name in names:
            if _served(model, backend, sample, {key: name}).whole.get("error_type") in _IMPORT_ERRORS:
                lacking_a_library.add(name)
    total = sum(len(names) for names in choices.values())
    return NoParserWorks(total, _recommended(model, backend), tuple(sorted(lacking_a_library)))


def _choices(backend: Backend) -> dict[str, list[str]]:
    """Return the engine's parsers for each key of models.yaml, with the likeliest first."""
    return backend.description.get("parsers", {})


def _named(model: Model, backend: Backend) -> Parsers:
    named = {}
    for key, names in _choices(backend).items():
        name = model.entry.parser(key, backend.name, backend.kind.name)
        if not name:
            continue
        if name not in names:
            problem = f'{backend.kind.title} has no {key} "{name}", which model "{model.entry.name}" names'
            raise TokparityError(f"{problem}. {suggest(name, sorted(names))}")
        named[key] = name
    return named


@remembered
def _best(model: Model, backend: Backend) -> Parsers:
    """Choose the pair of parsers that reads the most replies correctly. Of equal pairs, the first one wins.

    An engine has thousands of pairs, so only the parsers that help with one sample reply are paired.
    """
    keys = list(_choices(backend))
    if not keys:
        return {}
    candidates = [_candidates(model, backend, key) for key in keys]
    pairs = [dict(zip(keys, names, strict=True)) for names in itertools.product(*candidates)]
    best = pairs[0]
    for pair in pairs[1:]:
        if _beats(model, backend, pair, best):
            best = pair
    # Two parsers of the same name were made for each other, so they win a tie.
    same_name = dict.fromkeys(keys, best.get(_TOOL_PARSER, _NO_PARSER))
    if same_name in pairs and not _beats(model, backend, best, same_name):
        return same_name
    return best


def _beats(model: Model, backend: Backend, challenger: Parsers, best: Parsers) -> bool:
    """Tell whether one choice of parsers costs less than another, and stop asking the server once it cannot."""
    to_beat = _cost(_fault_counts(model, backend, best))
    # The reply that is hardest for one pair is likely to rule out the other at once.
    hardest_first = sorted(all_exchanges(model), key=lambda exchange: -_fault_count(model, backend, exchange, best))
    counts: list[int] = []
    for exchange in hardest_first:
        if _cost(counts) >= to_beat:
            return False
        counts.append(_fault_count(model, backend, exchange, challenger))
    return _cost(counts) < to_beat


def _alternatives(model: Model, backend: Backend) -> dict[str, list[str]]:
    """Return, for each key, the parsers that can take the best one's place with no loss."""
    best = _best(model, backend)
    alternatives = {}
    for key in best:
        others = [name for name in _candidates(model, backend, key) if name not in (best[key], _NO_PARSER)]
        alternatives[key] = [name for name in others if not _beats(model, backend, best, best | {key: name})]
    return alternatives


def _recommended(model: Model, backend: Backend) -> ParserOptions:
    """Return the best parsers, leaving out one that reads nothing and only makes the engine accept tools."""
    best = _without_blanks(_best(model, backend))
    useful = {key: name for key, name in best.items() if _helps(model, backend, key, name)}
    return ParserOptions.of(backend, useful)


def _best_reads(model: Model, backend: Backend, exchange: Exchange) -> bool:
    """Tell whether this reply comes back correctly with the best parsers."""
    return _fault_count(model, backend, exchange, _best(model, backend)) == 0


@remembered
def _candidates(model: Model, backend: Backend, key: str) -> list[str]:
    """List the parsers that are worth trying on every reply. One that models.yaml names comes first."""
    sample = _sample(model, key)
    if not sample:
        return [_NO_PARSER]
    named = model.entry.parser(key, backend.name, backend.kind.name)
    names = sorted(_choices(backend)[key], key=lambda name: name != named)
    helpful = [name for name in names if _helps(model, backend, key, name)]
    if key != _TOOL_PARSER:
        return [*helpful, _NO_PARSER]
    # Without a tool parser the engine refuses a chat with tools, so the least harmful one is better than none.
    return helpful or [min(names, key=lambda name: _fault_count(model, backend, sample, {key: name}))]


def _sample(model: Model, key: str) -> Exchange | None:
    """Choose the reply that depends most on this kind of parser, and least on the other kind."""

    def has_calls(exchange: Exchange) -> bool:
        return bool(exchange.completion.message.calls)

    def has_reasoning(exchange: Exchange) -> bool:
        return bool(exchange.completion.message.reasoning)

    if key == _TOOL_PARSER:
        return min(filter(has_calls, all_exchanges(model)), key=has_reasoning, default=None)
    with_reasoning = list(filter(has_reasoning, all_exchanges(model)))
    return min(with_reasoning or all_exchanges(model), key=has_calls, default=None)


def _helps(model: Model, backend: Backend, key: str, name: str) -> bool:
    """Tell whether a tool parser finds a call in the sample reply, or a reasoning parser lessens its faults."""
    sample = _sample(model, key)
    if not sample:
        return False
    # Some parsers work only together with the parser of the other kind that has the same name.
    trials = [{key: name}, {other_key: name for other_key, names in _choices(backend).items() if name in names}]
    if key == _TOOL_PARSER:
        replies = (_served(model, backend, sample, parsers) for parsers in trials)
        return any(reply.whole.get("calls") or reply.streamed.get("calls") for reply in replies)
    # A template that insists on tools is refused without a tool parser, so any such pair would seem to help.
    base = {}
    if "tools" in sample.chat and (tool_parser := _candidates(model, backend, _TOOL_PARSER)[0]):
        base[_TOOL_PARSER] = tool_parser
    count_without = _fault_count(model, backend, sample, base)
    return any(_fault_count(model, backend, sample, base | parsers) < count_without for parsers in trials)


def _without_blanks(parsers: Parsers) -> Parsers:
    return {key: name for key, name in parsers.items() if name != _NO_PARSER}


def _cost(fault_counts: list[int]) -> tuple[int, int]:
    """Rank a choice of parsers by how many replies come back wrong, and then by how many faults those have."""
    return len(fault_counts) - fault_counts.count(0), sum(fault_counts)


def _fault_counts(model: Model, backend: Backend, parsers: Parsers) -> list[int]:
    return [_fault_count(model, backend, exchange, parsers) for exchange in all_exchanges(model)]


def _fault_count(model: Model, backend: Backend, exchange: Exchange, parsers: Parsers) -> int:
    """Count the faults of one reply. A fault that shows both with and without streaming counts twice."""
    reply = _served(model, backend, exchange, _without_blanks(parsers))
    if reply.is_overruled or "error" in reply.whole or "error" in reply.streamed:
        return _UNANSWERED
    return sum(2 if fault.streamed is None else 1 for fault in mismatches(reply))


@remembered
def _served(model: Model, backend: Backend, exchange: Exchange, parsers: Parsers) -> ServedReply:
    return ask(model, backend, [exchange], parsers)[0]
