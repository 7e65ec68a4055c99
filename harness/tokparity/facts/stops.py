"""Where a reply should stop, and where each engine is set to."""

import re

from tokparity.backends.backend import Backend, Ids
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, BlockedError
from tokparity.core.memo import remembered
from tokparity.core.results import Place, Setting
from tokparity.facts.model import Model
from tokparity.facts.roles import expected_bos_eos
from tokparity.facts.turns import turn_end, turns
from tokparity.inputs.chats import ANSWER
from tokparity.release.terms import STOP_ROLES, Purpose

NO_EOS = Code("eos-undeclared", FAIL, "model", "The model generates text, and has no usable EOS token.").says(
    summary="generation has nothing to stop on: the model has no usable EOS token",
    cause="none of the model's files names an EOS token",
    fix="name a special token as eos_token in tokenizer_config.json, and give its id in generation_config.json",
    hurts="Callers get text that runs to the length limit, or that stops at an ordinary word.",
    advice="Name the token that ended the training documents as eos_token in tokenizer_config.json, "
    "and give its id as eos_token_id in generation_config.json.",
)
UNFIT_EOS = NO_EOS.says(case="unfit", cause="{place} is {'an ordinary word' if word else 'not a token'}", values="word")
SETTINGS_REFUSED = Code("generation-config-refused", FAIL, "model", values="detail").says(
    meaning="An engine refuses generation_config.json.",
    summary="{engine} cannot generate: it refuses the generation settings",
    cause="{place}: {detail}",
    fix="correct the setting that this names in {place}",
    hurts="Users of that engine get an error in place of a reply.",
    advice="Correct the setting that the engine's message names.",
)


@remembered
def terminator(model: Model) -> int:
    """The id with which the model ends a reply."""
    if not model.uses & {"chat", "completion"}:
        raise InapplicableError("the model does not generate")
    if "chat" in model.uses:
        return turn_end(model).id
    eos = model.release.roles.get("eos")
    if eos and eos.id is not None and eos.text is not None and not is_word(model, eos.id):
        return eos.id
    raise BlockedError(UNFIT_EOS.at(eos.place, word=bool(eos.text and eos.id is not None)) if eos else NO_EOS.at())


@remembered
def replies(model: Model) -> tuple[Ids, ...]:
    """Replies as the model would write them, each with its terminator last."""
    end, reference = terminator(model), model.special_reference
    if "chat" not in model.uses:
        return ((*reference.encode([ANSWER])[0], end),)
    return tuple((*reference.encode([turn.text])[0], turn.end.id) for turn in turns(model))


def reply_contents(model: Model) -> set[int]:
    return {token_id for reply in replies(model) for token_id in reply[:-1]} - {terminator(model)}


def other_terminators(model: Model, backend: Backend) -> dict[int, Place]:
    """The markers besides the terminator that the release says end a reply."""
    release, found = model.release, {}
    if release.template and "chat" in model.uses:
        found = {reply[-1]: release.template.place for reply in replies(model) if reply[-1] != terminator(model)}
    not_these = {terminator(model), *reply_contents(model), *expected_bos_eos(model).bos}
    stops = [item for item in reversed(release.declarations) if item.role in STOP_ROLES]
    # These are judged against the tokenizer's EOS instead, and may be stale.
    stale = {Purpose.LEGACY, Purpose.BASE, *(Purpose.MODEL for item in stops if item.purpose is Purpose.GENERATION)}
    for item in stops:
        # A converter gives its EOS key a default, while the other stop keys are set on purpose.
        is_default = item.place.converted and item.role == "eos" and not backend.format.converted
        is_marker = item.id in release.vocabulary.added_by_id and item.id not in not_these
        if item.id is not None and is_marker and item.purpose not in stale and not is_default:
            found[item.id] = item.place
    return found


def ordinary_stops(model: Model, backend: Backend) -> list[int]:
    """Stop ids of this engine that are words of the vocabulary."""
    vocabulary, eos = model.vocabulary, model.release.role_id("eos")
    stops = effective_stops(backend) - {terminator(model), *vocabulary.added_by_id}
    return sorted(at for at in stops if at in vocabulary.tokens and (at != eos or is_word(model, at)))


def is_word(model: Model, token_id: int) -> bool:
    """An EOS need not be an added token: it may be whitespace, or a tag such as </s> in the plain vocabulary."""
    text = model.special_reference.decode([(token_id,)])[0].strip()
    return token_id not in model.vocabulary.added_by_id and bool(text) and not re.fullmatch(r"[<\[].+[>\]]", text)


def stop_settings(backend: Backend) -> list[Setting]:
    """Those that this engine reads."""
    settings = backend.format.settings.stop_settings()
    reads_eot = backend.description.get("reads_eot", backend.kind.reads_eot)
    return settings if backend.format.settings.has_stop_list or reads_eot else settings[:1]


def declared_stops(backend: Backend) -> set[int]:
    """As the engine's files give them, before it adds any of its own."""
    settings = stop_settings(backend)
    if backend.format.settings.has_stop_list:
        return set(backend.description.get("stops", settings[0].ids))
    return {token_id for setting in settings for token_id in setting.ids}


def effective_stops(backend: Backend) -> set[int]:
    """An engine that cannot be asked is expected to stop as its files say, and the probe shows whether it does."""
    description, engine = backend.description, backend.kind.title
    if error := description.get("stops_error"):
        place = Place(stop_settings(backend)[0].place.file)
        raise BlockedError(SETTINGS_REFUSED.at(place, engine=engine, detail=error))
    if "stops" not in description:
        backend.format.settings.require_stop_settings(engine)
    return set(description.get("stops", declared_stops(backend)))
