"""Other template engines make the prompts that Python's Jinja makes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from tokparity.backends.backend import Backend, Capability
from tokparity.backends.protocol import Chat
from tokparity.checks.chat_template.constructs import (
    IgnoredError,
    construct_at_fault,
    line_of_error,
    refused_mask_tag,
)
from tokparity.checks.chat_template.trials import Trial, described, grade, samples, smallest, tried_as_served
from tokparity.checks.conversations.prompt import Prompt
from tokparity.codes import Code
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, NOTE, Fault, Findings
from tokparity.core.results import Example
from tokparity.facts.chat import rendering_at
from tokparity.facts.model import Model
from tokparity.facts.own_prompts import Renderer, renderer_of
from tokparity.search.shrink import text_of_line

_AROUND = 40  # characters of the prompt on each side of a difference
_AT = "{place}<% if line %>, line {line}<% endif %>"

NOT_PORTABLE = Code("template-not-portable", FAIL, "model").says(
    meaning="The template renders in Python's Jinja, and raises in another.",
    summary="requests fail in {engine}: it cannot render {chat}, which transformers can",
    cause=_AT + ", uses {construct}: in {engine}, {evidence}. It says: {error}",
    fix="do without {construct} there, or serve the model with an engine that runs Python's Jinja",
    values="construct",
    hurts="Users of servers that are not written in Python get an error for such chats.",
    advice="Rewrite the line that the finding names in plainer Jinja, and confirm with `tokparity render` that the "
    "prompt stays the same. Or serve the model with an engine that runs Python's Jinja.",
)
MASK_TAGS = NOT_PORTABLE.says(
    case="mask",
    cause=_AT + ", has {'{% generation %}'}, a tag that transformers adds to Jinja, and {engine} says: {error}",
    fix="take {'{% generation %}'} and {'{% endgeneration %}'} out of the copy that is served: they are for training",
    values="",
)
RAISES = NOT_PORTABLE.says(
    case="error",
    cause=_AT + ": {engine} says: {error}<% if source %>; that line is {source|quoted}<% endif %>",
    fix="write that part with plainer Jinja, or serve the model with an engine that runs Python's Jinja",
    values="engine error",
)
DIFFERS = Code("template-renders-otherwise", FAIL, "engine", "An engine makes another prompt than transformers.").says(
    summary="the model gets {'a prompt that lacks text' if loses else 'another prompt'} in "
    "{engine}{'' if loses else ' than in transformers'}, for {chat}",
    cause=_AT + ", uses {construct}: in {engine}, {evidence}",
    fix="do without {construct} there, and report the difference to that project",
    values="engine construct",
    hurts="Users of that engine may get worse replies, from a prompt that the model was not trained on.",
    advice="Compare the prompts with `tokparity render`, "
    "and rewrite the part that the finding names so that the engine gives the prompt of transformers.",
)
LINE_ENDS = DIFFERS.says(
    case="line-ends",
    blame="model",
    cause="{place} has CRLF line ends, which Python's Jinja makes LF and {engine} does not",
    fix="save it with LF line ends",
    values="engine",
)
UNEXPLAINED = DIFFERS.says(
    case="unexplained",
    blame="unknown",
    cause="unexplained: the prompts first differ in what " + _AT + " writes<% if source %>: {source|quoted}<% endif %>",
    fix="compare the two prompts with the command below; the engine may change the chat before it renders it",
    values="engine line",
)
IGNORED = DIFFERS.says(
    case="ignored",
    cause="{engine} does not run {place}, but a template of its own",
    fix="give {engine} a template of its own kind that writes the same prompts",
    values="engine",
)
STAND_IN = DIFFERS.says(
    case="stand-in",
    blame="model",
    cause="{engine} runs {place} in place of the chat template",
    fix="have {place} write the prompts that the chat template writes",
    values="engine",
)
CONVERTS = Code("server-converts-chat", NOTE, "engine").says(
    meaning="A server changes the chat or the template's variables before it renders.",
    summary="the model gets another prompt in {engine} than in transformers: it {does}",
    cause="{place} gives that prompt in transformers too, when it is passed the same",
    fix="none is needed if the model takes both prompts; else have the template write one prompt for both",
    values="engine does",
    hurts="Usually nobody; but where the template then raises, or loses text or a special token, "
    "that server's users do.",
    advice="A note needs nothing if the model takes both prompts. "
    "Otherwise have the template give one prompt for both forms of input.",
)
CONVERSION_RAISES = CONVERTS.says(
    case="raises",
    summary="requests fail in {engine}: it cannot render {chat}, because it {does}",
    cause=_AT + ", raises in transformers too, when it is passed the same: {error}",
    fix="have the template take that form as well",
)
CONVERSION_LOSES = CONVERTS.says(
    case="loses",
    summary="the prompt loses text in {engine}, because it {does}",
    fix=CONVERSION_RAISES.fix,
)
OWN_JSON = CONVERTS.says(
    case="json",
    summary="JSON in the prompt has other spacing, escapes or order of keys in {engine} than in transformers",
    cause="it does not run {place}, and its templates have one way to write JSON",
    fix="none is possible; the values are the same",
    values="engine",
)
OTHER_VARIABLE = CONVERTS.says(case="variable", fix="write the template so that it does not rely on that variable")


def rendering_faults(model: Model, backend: Backend, found: Findings) -> None:
    """Against Python's rendering of the engine's own copy, as chat.copies compares the copies."""
    chats, renderer = samples(model), renderer_of(backend)
    if backend.can(Capability.ANSWER):  # only trainers end a chat with a reply; a server takes it for a prefill
        chats = [chat for chat in chats if chat["add_generation_prompt"]]
    if not renderer.template_for({}):
        raise UnavailableError(f"the {backend.format.title} has no chat template: see chat.copies")
    attempt = partial(tried_as_served, model, renderer, adds_bos=backend.can(Capability.CHAT) or renderer.is_foreign)
    trials = list(filter(None, map(attempt, chats)))
    found.inputs = len(trials)
    found.extend(finding for trial in trials for finding in _conversions(model, renderer, trial))
    found.extend(faults(model, renderer, trials, attempt))


def faults(
    model: Model, renderer: Renderer, trials: list[Trial], attempt: Callable[[Chat], Trial | None]
) -> Iterator[Fault]:
    """One for each symptom, on the smallest chat that shows it."""
    graded: dict[object, int] = {}
    for whole in trials:
        if whole.agrees or graded.get(whole.symptom) == FAIL.rank:
            continue
        trial, needs = smallest(model, whole, attempt)
        if (status := grade(needs)).rank <= graded.get(trial.symptom, -1):
            continue
        graded[trial.symptom] = status.rank
        words = {"engine": renderer.title, "chat": described(needs), "loses": _loses_text(model, trial)}
        shown = {"status": status, "chat": dict(trial.chat), "examples": () if trial.own.error else _pieces(trial)}
        try:
            yield _explained(model, renderer, trial, words).but(**shown)
        except IgnoredError:
            yield IGNORED.at(trial.template.place, **words).but(**shown)
            return


def _explained(model: Model, renderer: Renderer, trial: Trial, words: dict[str, object]) -> Fault:
    place, error = trial.template.place, trial.own.error
    if error and trial.habits:
        lines = rendering_at(model, trial.template, trial.given.chat, trial.given.time)["lines"]
        return CONVERSION_RAISES.at(place, line=lines[-1][1], error=error, does=trial.habits[0].does, **words)
    if renderer.is_foreign:
        return IGNORED.at(place, **words) if not renderer.stand_in else STAND_IN.at(renderer.stand_in, **words)
    if line := refused_mask_tag(renderer, trial):
        return MASK_TAGS.at(place, line=line, error=error, **words)
    unix = replace(trial.template, source=trial.template.source.replace("\r\n", "\n"))
    if unix != trial.template and renderer.ask(unix, trial.chat).text.count("\r") < trial.own.text.count("\r"):
        return LINE_ENDS.at(place, **words)
    if construct := construct_at_fault(model, renderer, trial):
        words = words | {"construct": construct.name, "line": construct.line, "evidence": construct.evidence}
        return (NOT_PORTABLE if error else DIFFERS).at(place, error=error, **words)
    line = line_of_error(renderer, trial) if error else trial.line
    source = text_of_line(trial.template.source, line)
    return (RAISES if error else UNEXPLAINED).at(place, line=line, source=source, error=error, **words)


def _conversions(model: Model, renderer: Renderer, trial: Trial) -> Iterator[Fault]:
    if trial.has_own_json:
        yield OWN_JSON.at(trial.template.place, engine=renderer.title).but(examples=_pieces(trial))
    for habit in trial.habits:
        if habit.does and not trial.own.error:
            as_sent = replace(trial, python=rendering_at(model, trial.template, trial.chat, trial.given.time))
            code, status = (CONVERTS if habit.status is NOTE else OTHER_VARIABLE), habit.status
            if status is NOTE and _loses_text(model, as_sent):
                code, status = CONVERSION_LOSES, FAIL
            finding = code.at(trial.template.place, engine=renderer.title, does=habit.does)
            yield finding.but(status=status, chat=dict(trial.chat), examples=_pieces(as_sent))


def _loses_text(model: Model, trial: Trial) -> bool:
    own = Prompt(model, trial.chat, trial.python | {"text": trial.own.text})
    return not Prompt(model, trial.chat, trial.python).spans.keys() <= own.spans.keys()


def _pieces(trial: Trial) -> tuple[Example]:
    """What the two share before they part, and how each goes on."""
    start, at = max(0, trial.shared - _AROUND), trial.shared
    expected, actual = (text[at : at + _AROUND] for text in (trial.python["text"], trial.own.text))
    return (Example(text=trial.own.text[start:at], expected=expected, actual=actual, expected_from="transformers"),)
