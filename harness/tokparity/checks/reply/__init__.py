"""Ask a server for each reply, and find out why one comes back wrong: a token's type, the template, or the parser."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from tokparity.backends.backend import Backend, EngineError
from tokparity.checks.conversations import content
from tokparity.checks.conversations.prompt import prompt_of
from tokparity.checks.conversations.support import adapt_chat
from tokparity.checks.eos import runs_on, stops_early
from tokparity.checks.reply.exchanges import Exchange, ServedReply, all_exchanges, ask, exchange_for
from tokparity.checks.reply.messages import (
    CallAltered,
    CallNotParsed,
    ChatGetsError,
    Diagnosis,
    ReasoningNotParsed,
    ReplyFault,
    mismatches,
)
from tokparity.checks.reply.parsers import no_parser_works, parsers_for, wrong_parser_named
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import WARN, Fault, Fix, Sample
from tokparity.core.memo import remembered
from tokparity.core.results import Blame, Edit, Place, Proof
from tokparity.core.text import one_line, quote
from tokparity.facts.chat import template_for
from tokparity.facts.model import Model
from tokparity.facts.probing import require_probes
from tokparity.facts.stops import effective_stops
from tokparity.facts.template_source import reasoning_tags, thinking_switches
from tokparity.inputs.replies import AssistantMessage
from tokparity.release import go_template
from tokparity.release.terms import AddedToken
from tokparity.search.prove import observe


@dataclass(frozen=True)
class TokensHiddenFromParser(Diagnosis):
    """Tokens that the parser must see are special, so the server skips them when it decodes."""

    case = "token"

    tokens: Sample
    edits: tuple[Edit, ...]

    def cause(self, fault: ReplyFault) -> str:
        return (
            f"{fault.place} makes {self.tokens.quoted()} special, "
            f"so {fault.engine} drops it from the text before it parses"
        )

    def fix(self, fault: ReplyFault) -> Fix:
        text = (
            f"make {self.tokens.quoted()} an added token that is not special, in {fault.place.file}: "
            "the flag special: false, or the token type USER_DEFINED"
        )
        return Fix(text, self.edits)

    def values(self, fault: ReplyFault) -> dict[str, object]:
        return {"tokens": self.tokens}


@dataclass(frozen=True)
class ParserFromStaleTemplate(Diagnosis):
    """The converted file has another chat template than the release."""

    case = "copy"

    original: Place
    original_text: str

    def cause(self, fault: ReplyFault) -> str:
        return f"{fault.engine} works out its parser from {fault.place}, which is not the template of {self.original}"

    def fix(self, fault: ReplyFault) -> Fix:
        edit = fault.place.set_to(self.original_text)
        return Fix(f"replace {fault.place} with the template of {self.original}", (edit,))


@dataclass(frozen=True)
class ParserNotSelected(Diagnosis):
    """The server has the right parser, and needs a setting in the model's files to choose it."""

    case = "setting"
    blame = "engine"

    parser: str

    def cause(self, fault: ReplyFault) -> str:
        return f"{fault.engine} has a parser for these calls, and does not choose it unless {fault.place} names it"

    def fix(self, fault: ReplyFault) -> Fix:
        return Fix.setting(fault.place, self.parser)

    def values(self, fault: ReplyFault) -> dict[str, object]:
        return {"engine": fault.engine, "to": self.parser}


@dataclass(frozen=True)
class EngineLacksParser(Diagnosis):
    """The server itself says that it cannot read this model's tool calls."""

    case = "no-parser"
    blame: ClassVar[Blame | None] = "engine"

    sign: str  # how it says so

    def cause(self, fault: ReplyFault) -> str:
        return f"{fault.engine} has no parser for this chat template's tool calls: {self.sign}"

    def fix(self, fault: ReplyFault) -> Fix:
        return Fix("serve the model with another engine, or parse its replies in the client")


class TemplateWritesNoCalls(EngineLacksParser):
    """The server has no parser because the template gives it no tool call to learn the syntax from."""

    case = "unwritten"
    blame = None  # the template is at fault

    def cause(self, fault: ReplyFault) -> str:
        return (
            f"{fault.place} tells the model how to call a tool but never writes tool_calls, "
            f"and {fault.engine} finds no parser for it: {self.sign}"
        )

    def fix(self, fault: ReplyFault) -> Fix:
        return Fix("have the template write each of a message's tool_calls as it tells the model to")


@dataclass(frozen=True)
class TemplateGarblesCall(Diagnosis):
    """The call is already wrong in the text that the template writes, so no parser could read it back."""

    case = "garbled"

    def cause(self, fault: ReplyFault) -> str:
        return f"{fault.place} does not write these arguments as they were given: see chat.content"

    def fix(self, fault: ReplyFault) -> Fix:
        return Fix("correct the template, so that the model is trained and prompted on calls that can be read back")


@dataclass(frozen=True)
class ServerGivesReason(Diagnosis):
    """The server's error message is all that is known."""

    case = "error"
    blame = "engine"

    error: str

    def cause(self, fault: ReplyFault) -> str:
        return f"{fault.engine} says: {one_line(self.error)}"

    def fix(self, fault: ReplyFault) -> Fix:
        return Fix(f"change what this names in the chat template, or try a later {fault.engine}")

    def values(self, fault: ReplyFault) -> dict[str, object]:
        return {"engine": fault.engine, "what": fault.detail()}


@dataclass(frozen=True)
class ModelfileTemplateUnfit(Diagnosis):
    """Ollama derives its parser from a Go template, and the Modelfile's lacks these fields or writes them otherwise."""

    case = "own-template"

    fields: str
    has_fields: bool

    def template(self, fault: ReplyFault) -> str:
        return str(fault.place)

    def cause(self, fault: ReplyFault) -> str:
        how = " as the chat template does" if self.has_fields else ""
        return (
            f"{self.template(fault)} does not write {self.fields}{how}, "
            f"and {fault.engine} works out its parser from that"
        )

    def fix(self, fault: ReplyFault) -> Fix:
        return Fix(
            f"in a Modelfile, have TEMPLATE write {self.fields} as the chat template does, or name this family's PARSER"
        )

    def values(self, fault: ReplyFault) -> dict[str, object]:
        return {"engine": fault.engine, "field": self.fields}


class BuiltInTemplateUnfit(ModelfileTemplateUnfit):
    """No Modelfile gives a Go template, and the one that Ollama picks does not fit."""

    blame = "engine"

    def template(self, fault: ReplyFault) -> str:
        return f"the template that {fault.engine} picks for this model"


@dataclass(frozen=True)
class CallTagNotFound(Diagnosis):
    """Ollama takes the first text inside `{{ if .ToolCalls }}` for the tag of a call, and there is none."""

    case = "call-tag"

    def cause(self, fault: ReplyFault) -> str:
        return (
            f"{fault.place} writes .ToolCalls outside any {{{{ if .ToolCalls }}}}, "
            f"and {fault.engine} looks only there for the tag that opens a call"
        )

    def fix(self, fault: ReplyFault) -> Fix:
        return Fix("put {{ if .ToolCalls }} and {{ end }} around the range over .ToolCalls and the tag before it")


def serve(model: Model, backend: Backend, message: AssistantMessage) -> ServedReply:
    """Have the test model write this message, and return what the server makes of it."""
    require_probes(model, backend)
    exchange = exchange_for(model, message)
    try:
        return next(reply for reply in serve_all(model, backend) if reply.exchange is exchange)
    except EngineError:  # the request for another message may have brought the server down
        return ask(model, backend, [exchange], parsers_for(model, backend))[0]


@remembered
def serve_all(model: Model, backend: Backend) -> list[ServedReply]:
    return ask(model, backend, all_exchanges(model), parsers_for(model, backend))


def require_script_followed(model: Model, reply: ServedReply) -> None:
    """Skip the check if the server made the test model write other tokens than its script."""
    if not reply.is_overruled:
        return
    script = reply.exchange.script.reply
    for index, (expected, sampled) in enumerate(zip(script, reply.whole.get("ids", ()), strict=False)):
        if expected != sampled:
            spans = [script[max(0, index - 4) : index], script[index : index + 3]]
            before, refused = map(quote, model.special_reference.decode(spans))
            raise UnavailableError(
                f"{reply.engine} did not let the test model write {refused} after {before}, as the template does"
            )
    raise UnavailableError(
        f"{reply.engine} did not sample the test model's {len(script)} tokens, so its answer proves nothing"
    )


def stop_fault(model: Model, backend: Backend, reply: ServedReply) -> Fault | None:
    """Return the fault if the server's stop tokens made the reply run on, or end early."""
    script = reply.exchange.script.reply
    sampled = reply.whole.get("ids", script)
    stops = effective_stops(backend)
    if len(sampled) > len(script) and script[-1] not in stops:
        return runs_on(model, backend, script[-1])
    if 0 < len(sampled) < len(script) and sampled[-1] in stops:
        return stops_early(model, backend, sampled[-1])
    return None


def diagnosed(model: Model, backend: Backend, reply: ServedReply, faults: list[ReplyFault]) -> Iterator[ReplyFault]:
    """Give each fault its cause, and stop at one whose fix brings the whole message back."""
    for symptom in faults:
        fault = _unfit_go_template(backend, symptom) or _diagnose(model, backend, reply, symptom)
        # A model that cannot turn thinking off may never write a reply without reasoning.
        is_unlikely = isinstance(fault, ReasoningNotParsed) and not reply.exchange.completion.message.reasoning
        if is_unlikely and reasoning_tags(model) and not thinking_switches(model):
            fault = replace(fault, grade=WARN)
        yield fault
        if fault.proof is Proof.CURED:
            return


def _unfit_go_template(backend: Backend, fault: ReplyFault) -> ReplyFault | None:
    """Diagnose a fault in an engine that runs a Go template in place of the chat template, if that explains it."""
    features = backend.description.get("own_template")
    if not features:
        return None
    if isinstance(fault, ReasoningNotParsed):
        fields, has_fields = ".Thinking", features["has_reasoning"]
    elif isinstance(fault, CallNotParsed | ChatGetsError):
        fields, has_fields = ".Tools and .ToolCalls", features["has_calls"]
    else:
        return None
    if isinstance(fault, ChatGetsError) and (has_fields or not fault.has_tools):
        return None
    if has_fields and features["has_parser"]:
        return None
    modelfile = backend.staging.modelfile()
    if modelfile and (template := modelfile.last("TEMPLATE")):
        writes_calls = has_fields and "ToolCalls" in go_template.fields(template.value)
        if isinstance(fault, CallNotParsed) and writes_calls and not go_template.has_if_on(template.value, "ToolCalls"):
            return replace(fault, place=template.place, diagnosis=CallTagNotFound())
        return replace(fault, place=template.place, diagnosis=ModelfileTemplateUnfit(fields, has_fields))
    return replace(fault, diagnosis=BuiltInTemplateUnfit(fields, has_fields))


class _ReplyExperiments:
    """Serves one reply again from edited copies of the release, and remembers whether any of them failed to run."""

    def __init__(self, model: Model, backend: Backend, exchange: Exchange) -> None:
        self._model = model
        self._backend = backend
        self._exchange = exchange
        self.could_not_try = False

    def is_cured_by(self, edits: Sequence[Edit]) -> bool:
        if not edits:
            return False
        # `prove` would count a server that does not start as "not cured". A server that runs answers with its errors.
        is_cured = observe(self._comes_back_whole, (self._backend, edits))
        if is_cured is None:
            self.could_not_try = True
        return bool(is_cured)

    def _comes_back_whole(self, edited: Backend) -> bool:
        """Every fault must go, or an edit that only trades one fault for another would pass for a cure."""
        (reply,) = ask(self._model, edited, [self._exchange], parsers_for(self._model, edited))
        return not reply.is_overruled and not mismatches(reply)


def _diagnose(model: Model, backend: Backend, reply: ServedReply, fault: ReplyFault) -> ReplyFault:
    """Try each known cause in turn. An engine is blamed only if every experiment ran, and none was a cure."""
    exchange = reply.exchange
    template = template_for(model, exchange.chat)
    answer = reply.streamed if fault.streamed else reply.whole
    experiments = _ReplyExperiments(model, backend, exchange)

    def proved(diagnosis: Diagnosis, place: Place = fault.place) -> ReplyFault:
        return replace(fault, diagnosis=diagnosis, place=place, proof=Proof.CURED)

    def inferred(diagnosis: Diagnosis, place: Place = fault.place) -> ReplyFault:
        proof = Proof.COULD_NOT_TRY if experiments.could_not_try else None
        return replace(fault, diagnosis=diagnosis, place=place, proof=proof)

    copy = next((copy for copy in backend.templates if copy.name == template.name), template)
    is_stale = copy.place.converted and copy.text != template.text
    if is_stale and experiments.is_cured_by([copy.place.set_to(template.text)]):
        return proved(ParserFromStaleTemplate(template.place, template.text), copy.place)
    if isinstance(fault, CallNotParsed):
        for file, key, parser in reply.whole.get("parser_settings", ()):
            setting = Place(file, (key,))
            if experiments.is_cured_by([setting.set_to(parser)]):
                return proved(ParserNotSelected(parser), setting)
        if sign := answer.get("lacks_parser"):
            if exchange.completion.follows_example:
                return inferred(TemplateWritesNoCalls(sign), template.place)
            return inferred(EngineLacksParser(sign))
    if hidden := _hidden_tokens(model, backend, exchange, experiments):
        place = backend.format.settings.flag_place(hidden[0], backend.release.vocabulary)
        texts = Sample.of(token.text for token in hidden)
        return proved(TokensHiddenFromParser(texts, _not_special(backend, hidden)), place)
    if isinstance(fault, CallNotParsed | CallAltered) and _template_garbles_call(model, exchange):
        return inferred(TemplateGarblesCall(), template.place)
    if wrong_parser := wrong_parser_named(model, backend, exchange):
        return proved(wrong_parser)
    if isinstance(fault, ChatGetsError):
        return inferred(ServerGivesReason(answer["error"]))
    return inferred(no_parser_works(model, backend, exchange) or fault.diagnosis)


def _hidden_tokens(
    model: Model, backend: Backend, exchange: Exchange, experiments: _ReplyExperiments
) -> list[AddedToken]:
    """Find the fewest special tokens of the reply that must stop being special for it to come back."""
    vocabulary = (backend.format.converted and backend.format.vocabulary) or model.vocabulary
    before_the_stop = exchange.script.reply[:-1]
    needed = [token for token in vocabulary.added_tokens.values() if token.special and token.id in before_the_stop]
    if not experiments.is_cured_by(_not_special(backend, needed)):
        return []
    for token in list(needed):
        fewer = [other for other in needed if other is not token]
        if experiments.is_cured_by(_not_special(backend, fewer)):
            needed = fewer
    return needed


def _not_special(backend: Backend, tokens: list[AddedToken]) -> tuple[Edit, ...]:
    """Make the edits that take the special flag from these tokens."""
    return tuple(backend.format.settings.flag_edits(tokens, "special", False)) if tokens else ()


def _template_garbles_call(model: Model, exchange: Exchange) -> bool:
    """Tell whether the rules of chat.content find the message damaged in the template's own rendering."""
    completion = exchange.completion
    if completion.follows_example:
        return False
    messages = [*completion.chat["messages"], completion.message.message([])]
    chat = adapt_chat(model, {**completion.chat, "messages": messages, "add_generation_prompt": False})
    prompt = prompt_of(model, chat)
    rules = (content.lost_or_altered, content.garbled_arguments, content.printouts)
    return any(next(rule(prompt), None) for rule in rules)
