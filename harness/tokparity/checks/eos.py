"""The faults in an engine's set of stop tokens: it lacks one that should end a reply, or has one that should not."""

from tokparity.backends.backend import Backend
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.results import Place, Setting, Token
from tokparity.core.text import as_stored
from tokparity.facts import stops
from tokparity.facts.model import Model
from tokparity.facts.stops import terminator


class _StopMissing(Fault):
    """The settings that an engine reads lack a token that should end a reply. The place is the main one of them."""

    advice = (
        "Add the token's id to eos_token_id in generation_config.json, and to a GGUF as its eos, eot or eom token id. "
        "`tokparity fix` does so in a copy, and `tokparity stops` prints the settings for servers."
    )

    engine: str
    format_title: str
    token: Token
    is_chat_model: bool
    declared_in: Place | None  # the place that makes it a stop token, unless it is the end-of-turn token
    stored: int | list[int] | None
    reads_one_key: bool
    other_keys: tuple[Setting, ...] | None  # the GGUF's other stop keys that are set; None where there is a list
    remedy: Setting | None  # what to store where; None if every key is needed for another token

    def cause(self) -> str:
        cause = f"{self.place} is {as_stored(self.stored)}"
        if self.reads_one_key:
            return f"{cause}, the only stop key that {self.engine} reads"
        if self.other_keys is None:
            return f"{cause}, without {self.token}"
        for setting in self.other_keys:
            cause += f" and {setting.place.field} is {setting.stored}"
        return f"{cause}, and no key has {self.token}"

    def proposed_fix(self) -> Fix:
        if self.remedy:
            return Fix.setting(self.remedy.place, self.remedy.stored)
        return Fix(f"the {self.format_title} has no free key for another stop token: pass it as a stop string")

    def values(self) -> dict[str, object]:
        others = None
        if self.other_keys is not None:
            others = [(setting.place.field, setting.stored) for setting in self.other_keys]
        only = self.engine if self.reads_one_key else None
        return {"stored": self.stored, "only": only, "others": others, "token": self.token}


class ReplyRunsOn(_StopMissing, code="reply-runs-on", grade=FAIL):
    """The engine does not stop at the end-of-turn token."""

    hurts = "Every user of that engine sees the model go on past its answer, often up to the length limit."

    def summary(self) -> str:
        role = "end-of-turn" if self.is_chat_model else "EOS"
        return f"replies never end in {self.engine}: it does not stop at {self.token}, the {role} token"


class TerminatorIgnored(_StopMissing, code="terminator-ignored", grade=WARN):
    """The engine does not stop at a further stop token."""

    hurts = "Users of that engine see some replies or tool calls run on, which end in other engines."

    def summary(self) -> str:
        return (
            f"replies that end with {self.token} run on in {self.engine}, "
            f"though it is a stop token in {self.declared_in or 'nothing'}"
        )


class ToolCallRunsOn(TerminatorIgnored, grade=FAIL):
    def summary(self) -> str:
        return f"tool calls never end in {self.engine}: it does not stop at {self.token}"


class StopsOnlyByName(_StopMissing, code="stops-only-by-name", grade=WARN):
    """The engine stops only because it knows the token's name."""

    hurts = "Users of engines that go by the file's stop ids alone see replies run on."

    def summary(self) -> str:
        return (
            f"replies may run on in other engines: {self.engine} stops at {self.token} only because it knows that name"
        )


class DefaultStopRunsOn(Fault, code="default-stop-runs-on", grade=WARN):
    """The engine stops only if its caller says where."""

    hurts = "Callers who leave the engine's stop conditions at their default see replies run on."
    advice = "Put the end-of-turn token first in eos_token_id in config.json. `tokparity fix` does so in a copy."

    engine: str
    token: Token
    stored: int | list[int] | None
    reordered: list[int]

    def summary(self) -> str:
        return f"replies run on in {self.engine} unless its caller passes {self.token} as a stop condition"

    def cause(self) -> str:
        stored = as_stored(self.stored)
        return f"{self.place} is {stored}, and by default {self.engine} stops only on the first id there"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, self.reordered)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "engine": self.engine}


class ReplyCutShort(Fault, code="reply-cut-short", grade=FAIL):
    """The engine stops at a word, or at a token that replies contain."""

    hurts = "Users of that engine lose the rest of a reply or a tool call, with no error."
    advice = (
        "Take the token out of the stop ids at the place that the finding names. "
        "If the engine stops at it by name, rename it in every file and in the chat template."
    )

    engine: str
    token: Token

    def summary(self) -> str:
        return f"replies are cut short in {self.engine}: it stops at {self.token}"


class CutShortBySetting(ReplyCutShort):
    is_added_token: bool
    stored: int | list[int]
    kept: int | list[int]

    def cause(self) -> str:
        reason = "replies contain" if self.is_added_token else "is an ordinary word"
        return f"{self.place} is {as_stored(self.stored)}, with {self.token}, which {reason}"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, self.kept)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "token": self.token, "marker": self.is_added_token}


class CutShortByName(ReplyCutShort, blame="engine"):
    def cause(self) -> str:
        return f"{self.engine} takes {self.token} for a stop token because of its name"

    def proposed_fix(self) -> Fix:
        return Fix("rename that token in every file, or keep it out of replies")

    def values(self) -> dict[str, object]:
        return {"case": "by-name", "engine": self.engine, "token": self.token}


def runs_on(model: Model, backend: Backend, token_id: int) -> Fault:
    """Make the fault for a token that should end a reply, and at which this engine does not stop."""
    if token_id == terminator(model):
        return _stop_missing(ReplyRunsOn, model, backend, token_id)
    ends_a_call = any(reply[-1] == token_id for reply in stops.replies(model))
    return _stop_missing(ToolCallRunsOn if ends_a_call else TerminatorIgnored, model, backend, token_id)


def stops_only_by_name(model: Model, backend: Backend) -> Fault:
    """Make the fault for an engine that stops at the end-of-turn token, though its files do not tell it to."""
    return _stop_missing(StopsOnlyByName, model, backend, terminator(model))


def stops_early(model: Model, backend: Backend, token_id: int) -> Fault:
    """Make the fault for a token at which this engine stops, and should not."""
    engine = backend.kind.title
    token = model.token(token_id)
    if token_id not in stops.declared_stops(backend):
        grade = FAIL if token_id in stops.reply_contents(model) else WARN
        return CutShortByName(grade=grade, engine=engine, token=token)
    settings = stops.stop_settings(backend)
    culprit = settings[0]
    if token_id not in culprit.ids:
        holder = next((setting for setting in settings if token_id in setting.ids), settings[-1])
        culprit = Setting(holder.place, token_id)
    return CutShortBySetting(
        place=culprit.place,
        engine=engine,
        token=token,
        is_added_token=token_id in model.vocabulary.added_by_id,
        stored=culprit.stored,
        kept=[other for other in culprit.ids if other != token_id] or terminator(model),
    )


def default_runs_on(model: Model, backend: Backend) -> Fault:
    """Make the fault for an engine that misses the end-of-turn token unless its caller passes that."""
    end = terminator(model)
    setting = stops.stop_settings(backend)[-1]
    return DefaultStopRunsOn(
        place=setting.place,
        engine=backend.kind.title,
        token=model.token(end),
        stored=setting.stored,
        reordered=[end, *(other for other in setting.ids if other != end)],
    )


def _stop_missing(fault_class: type[_StopMissing], model: Model, backend: Backend, token_id: int) -> Fault:
    main, *others = stops.stop_settings(backend)
    remedy: Setting | None
    if backend.format.settings.has_stop_list:
        other_keys = None
        remedy = Setting(main.place, [*main.ids, token_id] if main.ids else token_id)
    else:
        other_keys = tuple(setting for setting in others if setting.ids)
        free = _free_key(model, main, others, token_id)
        remedy = Setting(free.place, token_id) if free else None
    return fault_class(
        place=main.place,
        engine=backend.kind.title,
        format_title=backend.format.title,
        token=model.token(token_id),
        is_chat_model="chat" in model.uses,
        declared_in=stops.other_terminators(model, backend).get(token_id),
        stored=main.stored,
        reads_one_key=not others,
        other_keys=other_keys,
        remedy=remedy,
    )


def _free_key(model: Model, main: Setting, others: list[Setting], token_id: int) -> Setting | None:
    """Choose the key for one more stop id, in a file whose keys each hold one.

    Only the end-of-turn token may push out another stop token.
    """
    ends_the_turn = token_id == terminator(model)
    if not others:
        return main if ends_the_turn else None
    if token_id == model.release.role_id("eos") or main.stored not in model.vocabulary.added_by_id:
        return main
    for setting in others:
        if not setting.ids:
            return setting
    return others[0] if ends_the_turn else None
