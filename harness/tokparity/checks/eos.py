"""Each engine's stop set, against where a reply should stop."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.results import Setting
from tokparity.facts import stops
from tokparity.facts.model import Model
from tokparity.facts.stops import terminator

_LACKING = {
    "cause": "{place} is {stored|json}<% if only %>, the only stop key that {only} reads"
    "<% elif others is none %>, without {token}"
    "<% else %><% for key, id in others %> and {key} is {id}<% endfor %>, and no key has {token}<% endif %>",
    "values": "stored only others token",
}
_NO_KEY_LEFT = "the {format} has no free key for another stop token: pass it as a stop string"
_ADD_THE_STOP = (
    "Add the token's id to eos_token_id in generation_config.json, and to a GGUF as its eos, eot or eom token id. "
    "`tokparity fix` does so in a copy, and `tokparity stops` prints the settings for servers."
)

RUNS_ON = Code("reply-runs-on", FAIL, "model", "The engine does not stop at the end-of-turn token.").says(
    summary="replies never end in {engine}: it does not stop at {token}, the {'end-of-turn' if chat else 'EOS'} token",
    hurts="Every user of that engine sees the model go on past its answer, often up to the length limit.",
    advice=_ADD_THE_STOP,
    **_LACKING,
)
IGNORED = Code("terminator-ignored", WARN, "model", "The engine does not stop at a further stop token.").says(
    summary="replies that end with {token} run on in {engine}, though it is a stop token in {declared}",
    hurts="Users of that engine see some replies or tool calls run on, which end in other engines.",
    advice=_ADD_THE_STOP,
    **_LACKING,
)
CALL_RUNS_ON = IGNORED.says(status=FAIL, summary="tool calls never end in {engine}: it does not stop at {token}")
ONLY_BY_NAME = Code("stops-only-by-name", WARN, "model").says(
    meaning="The engine stops only because it knows the token's name.",
    summary="replies may run on in other engines: {engine} stops at {token} only because it knows that name",
    hurts="Users of engines that go by the file's stop ids alone see replies run on.",
    advice=_ADD_THE_STOP,
    **_LACKING,
)
DEFAULT_RUNS_ON = Code("default-stop-runs-on", WARN, "model", "The engine stops only if its caller says where.").says(
    summary="replies run on in {engine} unless its caller passes {token} as a stop condition",
    cause="{place} is {stored|json}, and by default {engine} stops only on the first id there",
    values="stored engine",
    hurts="Callers who leave the engine's stop conditions at their default see replies run on.",
    advice="Put the end-of-turn token first in eos_token_id in config.json. `tokparity fix` does so in a copy.",
)
CUT_SHORT = Code("reply-cut-short", FAIL, "model").says(
    meaning="The engine stops at a word, or at a token that replies contain.",
    summary="replies are cut short in {engine}: it stops at {token}",
    cause="{place} is {stored|json}, with {token}, which {'replies contain' if marker else 'is an ordinary word'}",
    values="stored token marker",
    hurts="Users of that engine lose the rest of a reply or a tool call, with no error.",
    advice="Take the token out of the stop ids at the place that the finding names. "
    "If the engine stops at it by name, rename it in every file and in the chat template.",
)
CUT_BY_NAME = CUT_SHORT.says(
    case="by-name",
    blame="engine",
    cause="{engine} takes {token} for a stop token because of its name",
    fix="rename that token in every file, or keep it out of replies",
    values="engine token",
)


def stop_set_faults(model: Model, backend: Backend) -> Iterator[Fault]:
    end, effective, description = terminator(model), stops.effective_stops(backend), backend.description
    if "stops" not in description:
        raise InapplicableError(f"{backend.kind.title} does not tell its stop tokens: see eos.generation")
    for token_id in (end, *stops.other_terminators(model, backend)):
        if token_id not in effective:
            yield runs_on(model, backend, token_id)
    for token_id in (*sorted(stops.reply_contents(model) & effective), *stops.ordinary_stops(model, backend)):
        yield stops_early(model, backend, token_id)
    if end in effective and end not in stops.declared_stops(backend):
        yield runs_on(model, backend, end, ONLY_BY_NAME)
    if end in effective and end not in description.get("default_stops", [end]):
        yield default_runs_on(model, backend)


def runs_on(model: Model, backend: Backend, token_id: int, code: Code | None = None) -> Fault:
    main, *others = stops.stop_settings(backend)
    is_main, has_list = token_id == terminator(model), backend.format.settings.has_stop_list
    ends_a_call = not is_main and any(reply[-1] == token_id for reply in stops.replies(model))
    code = code or (RUNS_ON if is_main else CALL_RUNS_ON if ends_a_call else IGNORED)
    words = {
        "engine": backend.kind.title,
        "format": backend.format.title,
        "token": model.vocabulary.token(token_id),
        "chat": "chat" in model.uses,
        "declared": stops.other_terminators(model, backend).get(token_id),
        "stored": main.stored,
        "only": None if others else backend.kind.title,
        "others": None if has_list else [(item.place.field, item.stored) for item in others if item.ids],
    }
    if has_list:
        words["to"] = [*main.ids, token_id] if main.ids else token_id
    elif free := _free_key(model, main, others, token_id):
        words |= {"target": free.place, "to": token_id}
    else:
        code = code.says(fix=_NO_KEY_LEFT)
    return code.at(main.place, **words).but(blame=main.place.blame)


def stops_early(model: Model, backend: Backend, token_id: int) -> Fault:
    words = {"engine": backend.kind.title, "token": model.vocabulary.token(token_id)}
    if token_id not in stops.declared_stops(backend):
        return CUT_BY_NAME.at(**words).but(status=FAIL if token_id in stops.reply_contents(model) else WARN)
    main, *_ = settings = stops.stop_settings(backend)
    if token_id not in main.ids:
        main = Setting(next((item for item in settings if token_id in item.ids), settings[-1]).place, token_id)
    kept = [other for other in main.ids if other != token_id] or terminator(model)
    is_marker = token_id in model.vocabulary.added_by_id
    return CUT_SHORT.at(main.place, stored=main.stored, marker=is_marker, to=kept, **words)


def default_runs_on(model: Model, backend: Backend) -> Fault:
    end, default = terminator(model), stops.stop_settings(backend)[-1]
    words = {"engine": backend.kind.title, "token": model.vocabulary.token(end), "stored": default.stored}
    return DEFAULT_RUNS_ON.at(default.place, to=[end, *(other for other in default.ids if other != end)], **words)


def _free_key(model: Model, main: Setting, others: list[Setting], token_id: int) -> Setting | None:
    """Where each key holds one id. Only the turn's end may take the place of another stop."""
    is_main = token_id == terminator(model)
    if not others:
        return main if is_main else None
    if token_id == model.release.role_id("eos") or main.stored not in model.vocabulary.added_by_id:
        return main
    return next((item for item in others if not item.ids), others[0] if is_main else None)
