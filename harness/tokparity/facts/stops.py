"""The tokens at which a reply should stop, and those at which each engine is set to stop."""

import re

from tokparity.backends.backend import Backend, Ids
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, BlockedError, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.core.results import Place, Setting
from tokparity.facts.model import Model
from tokparity.facts.roles import expected_bos_eos
from tokparity.facts.turns import turn_end, turns
from tokparity.inputs.chats import ANSWER
from tokparity.release.terms import STOP_ROLES, Purpose


class EosUndeclared(Fault, code="eos-undeclared", grade=FAIL):
    """The model generates text, and has no usable EOS token."""

    hurts = "Callers get text that runs to the length limit, or that stops at an ordinary word."
    advice = (
        "Name the token that ended the training documents as eos_token in tokenizer_config.json, "
        "and give its id as eos_token_id in generation_config.json."
    )

    def summary(self) -> str:
        return "generation has nothing to stop on: the model has no usable EOS token"

    def cause(self) -> str:
        return "none of the model's files names an EOS token"

    def proposed_fix(self) -> Fix:
        return Fix(
            "name a special token as eos_token in tokenizer_config.json, and give its id in generation_config.json"
        )


class EosUnfit(EosUndeclared):
    is_word: bool  # if not, the vocabulary lacks it

    def cause(self) -> str:
        return f"{self.place} is {'an ordinary word' if self.is_word else 'not a token'}"

    def values(self) -> dict[str, object]:
        return {"case": "unfit", "word": self.is_word}


class GenerationConfigRefused(Fault, code="generation-config-refused", grade=FAIL):
    """An engine refuses generation_config.json."""

    hurts = "Users of that engine get an error in place of a reply."
    advice = "Correct the setting that the engine's message names."

    engine: str
    detail: str

    def summary(self) -> str:
        return f"{self.engine} cannot generate: it refuses the generation settings"

    def cause(self) -> str:
        return f"{self.place}: {self.detail}"

    def proposed_fix(self) -> Fix:
        return Fix(f"correct the setting that this names in {self.place}")

    def values(self) -> dict[str, object]:
        return {"detail": self.detail}


@remembered
def terminator(model: Model) -> int:
    """Return the id with which the model ends a reply: the end-of-turn token of a chat model, and else its EOS."""
    if not model.uses & {"chat", "completion"}:
        raise InapplicableError("the model does not generate")
    if "chat" in model.uses:
        return turn_end(model).id
    eos = model.release.roles.get("eos")
    if not eos:
        raise BlockedError(EosUndeclared())
    if eos.id is None or eos.text is None or is_word(model, eos.id):
        raise BlockedError(EosUnfit(place=eos.place, is_word=eos.id is not None and bool(eos.text)))
    return eos.id


@remembered
def replies(model: Model) -> tuple[Ids, ...]:
    """Return the ids of a few replies as the model would write them, each with the token that ends it."""
    end = terminator(model)
    reference = model.special_reference
    if "chat" not in model.uses:
        return ((*reference.encode([ANSWER])[0], end),)
    return tuple((*reference.encode([turn.text])[0], turn.end.id) for turn in turns(model))


def reply_contents(model: Model) -> set[int]:
    """Return the ids that stand inside those replies, at which no engine may stop."""
    return {token_id for reply in replies(model) for token_id in reply[:-1]} - {terminator(model)}


def other_terminators(model: Model, backend: Backend) -> dict[int, Place]:
    """Return the other added tokens that should end a reply, each with the place that says so."""
    release = model.release
    end = terminator(model)
    places = {}
    if release.template and "chat" in model.uses:
        places = {reply[-1]: release.template.place for reply in replies(model) if reply[-1] != end}
    excluded = {end, *reply_contents(model), *expected_bos_eos(model).bos}
    stops = [declaration for declaration in release.declarations if declaration.role in STOP_ROLES]
    # These files may be stale, so special.roles compares them with the tokenizer's EOS instead.
    stale = {Purpose.LEGACY, Purpose.BASE}
    if any(stop.purpose is Purpose.GENERATION for stop in stops):
        stale.add(Purpose.MODEL)
    for stop in reversed(stops):  # so that the first place wins
        if stop.id not in release.vocabulary.added_by_id or stop.id in excluded or stop.purpose in stale:
            continue
        # A converter gives its EOS key a default, while the other stop keys are set on purpose.
        is_default = stop.place.converted and stop.role == "eos" and not backend.format.converted
        if not is_default:
            places[stop.id] = stop.place
    return places


def ordinary_stops(model: Model, backend: Backend) -> list[int]:
    """Return the stop ids of this engine that are ordinary words of the vocabulary."""
    vocabulary = model.vocabulary
    eos = model.release.role_id("eos")
    stops = effective_stops(backend) - {terminator(model), *vocabulary.added_by_id}
    known = sorted(token_id for token_id in stops if token_id in vocabulary.tokens)
    return [token_id for token_id in known if token_id != eos or is_word(model, token_id)]


def is_word(model: Model, token_id: int) -> bool:
    """Tell whether a token is ordinary text. Whitespace and a tag such as </s> are not, even if they are not added."""
    text = model.special_reference.decode([(token_id,)])[0].strip()
    return token_id not in model.vocabulary.added_by_id and bool(text) and not re.fullmatch(r"[<\[].+[>\]]", text)


def stop_settings(backend: Backend) -> list[Setting]:
    """Return the settings from which this engine takes stop ids, the main one first."""
    settings = backend.format.settings.stop_settings()
    reads_eot = backend.description.get("reads_eot", backend.kind.reads_eot)
    return settings if backend.format.settings.has_stop_list or reads_eot else settings[:1]


def declared_stops(backend: Backend) -> set[int]:
    """Return the stop ids that the engine's files give it, without those that it adds by itself."""
    settings = stop_settings(backend)
    if backend.format.settings.has_stop_list:
        return set(backend.description.get("stops", settings[0].ids))
    return {token_id for setting in settings for token_id in setting.ids}


def effective_stops(backend: Backend) -> set[int]:
    """Return all the ids at which the engine stops. One that cannot be asked is taken to stop as its files say."""
    description = backend.description
    engine = backend.kind.title
    if error := description.get("stops_error"):
        place = Place(stop_settings(backend)[0].place.file)
        raise BlockedError(GenerationConfigRefused(place=place, engine=engine, detail=error))
    if "stops" not in description:
        backend.format.settings.require_stop_settings(engine)
    return set(description.get("stops", declared_stops(backend)))
