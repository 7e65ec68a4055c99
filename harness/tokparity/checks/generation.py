"""Testing an engine's real generation loop with a probe, the tiny model that is forced to write a given reply.

A script is one such reply, with the cue token that makes the probe write it.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from tokparity.backends.backend import Backend
from tokparity.backends.probe import Probe, ReplyScript
from tokparity.backends.protocol import Ids, Prompt, Reply
from tokparity.causes.added_tokens import flag_fault
from tokparity.checks.eos import runs_on, stops_early
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.core.results import Edit, Example, Place, Proof, Token
from tokparity.core.text import one_line, quote
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.probing import probe_rows, require_probes, spare_words, suppressed, take
from tokparity.facts.stops import effective_stops, ordinary_stops, other_terminators, replies, terminator
from tokparity.inputs.chats import QUESTION
from tokparity.inputs.corpus import CODE, PROSE
from tokparity.search.examples import ids_example
from tokparity.search.prove import observe, prove

_FILLER_LENGTH = 6  # how many tokens an engine that does not stop may go on for
_LONGEST_PROMPT = 512  # in ids; the probe looks at the last few, and attending to a long prompt would seem a hang
# Most of these are split across tokens in the middle of a character.
_STREAMED_WORDS = ("Déjà", " vu", " 🦜", " 鱻", " ☃", " ქ", " ñu", "\n", "ẞ", " done")


class Misstep(Enum):
    """What an engine did at the token where its reply left the script."""

    RAN_PAST = auto()
    STOPPED_AT = auto()
    AVOIDED = auto()


@dataclass(frozen=True)
class Deviation:
    """The first point at which a generated reply differs from its script."""

    misstep: Misstep
    token_id: int


class SettingDefeatsStopping(Fault, code="setting-defeats-stopping", grade=FAIL):
    """A generation setting overrides the stop ids."""

    hurts = "Users of that engine get replies that run on, end early or lack a token, though the stop ids are right."
    advice = "Remove the setting that the finding names from generation_config.json, or only that token from its list."

    engine: str
    misstep: Misstep
    token: Token
    ends_the_reply: bool

    def summary(self) -> str:
        if self.misstep is Misstep.RAN_PAST:
            return f"replies run on in {self.engine}: it goes past the stop token {self.token}"
        if self.misstep is Misstep.STOPPED_AT:
            return f"replies are cut short in {self.engine}: it stops at {self.token}"
        effect = "a reply cannot end" if self.ends_the_reply else "replies are changed"
        return f"{effect} in {self.engine}: it keeps the model from writing {self.token}"


class DefeatedByKnownSetting(SettingDefeatsStopping):
    stored: str  # as JSON, and cut short if it is long
    remedy: Edit  # it removes the setting, or takes only the token out of its list

    def cause(self) -> str:
        return f"{self.place} is {self.stored}"

    def proposed_fix(self) -> Fix:
        if self.remedy.action == "remove":
            return Fix(f"remove {self.place.field} from {self.place.file}", (self.remedy,))
        return Fix(f"remove {self.token.id} from {self.place.field} in {self.place.file}", (self.remedy,))

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


class DefeatedByUnknownSetting(SettingDefeatsStopping, blame="unknown"):
    def cause(self) -> str:
        return f"unexplained: removing no single generation setting gives the expected reply in {self.engine}"

    def proposed_fix(self) -> Fix:
        return Fix("compare generation_config.json with that of the model that this one was trained from")

    def values(self) -> dict[str, object]:
        return {"case": "unexplained", "engine": self.engine}


class TerminatorLeaks(Fault, code="terminator-leaks", grade=FAIL):
    """The streamed text has the stop token in it."""

    hurts = "Readers of a streamed reply see the stop token as text."
    advice = (
        "Set special to true for that token in tokenizer.json and tokenizer_config.json. "
        "`tokparity fix` does so in a copy if it is an added token."
    )

    engine: str
    text: str
    flag_edits: tuple[Edit, ...]

    def summary(self) -> str:
        return f"users see {quote(self.text)} at the end of replies that {self.engine} streams"

    def cause(self) -> str:
        return f"{self.place}: special is not true for {quote(self.text)}, so it is not skipped"

    def proposed_fix(self) -> Fix:
        text = f"set special to true for {quote(self.text)} in tokenizer.json and tokenizer_config.json"
        return Fix(text, self.flag_edits)

    def values(self) -> dict[str, object]:
        return {"text": self.text}


class StreamGarbled(Fault, code="stream-garbled", grade=FAIL, blame="unknown"):
    """The streamed pieces do not join up to the reply."""

    hurts = "Readers of a streamed reply see missing or wrong characters."
    advice = (
        "Correct what parity.decode finds for that engine. "
        "If it finds nothing, report the example to the engine's project."
    )

    engine: str
    reference: str

    def summary(self) -> str:
        return f"streamed replies are garbled in {self.engine}: the pieces do not join up to the reply"

    def cause(self) -> str:
        return (
            f"unexplained: {self.engine} decodes these tokens one by one to other text "
            f"than {self.reference} does all at once"
        )

    def proposed_fix(self) -> Fix:
        return Fix(f"correct what parity.decode finds for {self.engine}, if anything; else report it to that project")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "source": self.reference}


class Scripts:
    """The replies that one engine is made to generate: `stopping` tests where it stops, and `streaming` its stream."""

    def __init__(self, model: Model, backend: Backend) -> None:
        self.model = model
        self.backend = backend
        end = terminator(model)
        reference = model.special_reference
        prompt = conversation(model).render(prompt=True) if "chat" in model.uses else QUESTION
        self.prompt = reference.encode([prompt])[0][-_LONGEST_PROMPT:]
        streamed = _streamed_ids(model, backend)
        stop_strings = reference.encode(_ordinary_stop_strings(backend))

        taken = {*self.prompt, *streamed, *backend.description.get("stops", [])}
        taken.update(*replies(model), *stop_strings)
        spare = (token_id for token_id in spare_words(model, taken) if _can_be_a_cue(backend, token_id))
        self.filler = take(spare)

        # Each reply should end at its last token. The last two kinds hold something that the engine wrongly stops at.
        bodies = [(*(token_id for token_id in ids if token_id != last), last) for *ids, last in replies(model)]
        bodies += [(take(spare), token_id) for token_id in other_terminators(model, backend)]
        bodies += [(take(spare), token_id, end) for token_id in ordinary_stops(model, backend)]
        bodies += [(*ids, take(spare), end) for ids in stop_strings]
        self.streaming = ReplyScript(take(spare), (*streamed, end))
        self.stopping = [*(ReplyScript(take(spare), body) for body in bodies), self.streaming]

    def run(
        self, scripts: list[ReplyScript], backend: Backend | None = None, *, default_stops: bool = False
    ) -> list[Reply]:
        """Generate a reply for each script. Give `backend` to use the same engine on edited files."""
        backend = backend or self.backend
        needed = set(self.prompt).union(*(script.reply for script in scripts))
        probe = Probe(tuple(scripts), self.filler, probe_rows(backend, needed))
        prompts = []
        for script in scripts:
            unstopped = script.reply + (self.filler,) * _FILLER_LENGTH
            prompts.append(Prompt(ids=(*self.prompt, script.cue), limit=len(unstopped), script=unstopped))
        return backend.generate(probe, prompts, default_stops=default_stops)


@remembered
def scripts_for(model: Model, backend: Backend) -> Scripts:
    """Write the scripts for this engine, or raise the reason why it cannot generate."""
    terminator(model)  # raises if the model has no token that ends a reply
    require_probes(model, backend)
    effective_stops(backend)  # raises if the engine has no generation settings, or refuses them
    if reason := backend.description.get("cannot_generate"):
        raise UnavailableError(reason)
    return Scripts(model, backend)


def _can_be_a_cue(backend: Backend, token_id: int) -> bool:
    """An engine that takes its prompt only as text needs a cue whose text encodes to the same token."""
    if not backend.description.get("prompts_as_text"):
        return True
    return backend.encode(backend.decode([(token_id,)]))[0][-1:] == (token_id,)


def _ordinary_stop_strings(backend: Backend) -> list[str]:
    """List the stop strings that ordinary text contains. The others, such as a speaker's name, rightly end a reply."""
    setting = backend.format.settings.generation_settings().get("stop_strings")
    if not setting:
        return []
    strings = setting.stored if isinstance(setting.stored, list) else [setting.stored]
    ordinary = " ".join([PROSE["English"], *CODE])
    return [text for text in strings if isinstance(text, str) and text and text in ordinary]


def _streamed_ids(model: Model, backend: Backend) -> Ids:
    """Encode a text that is hard to stream, leaving out each word that needs an added, stop or suppressed token."""
    unfit = {*model.vocabulary.added_by_id, *backend.description.get("stops", []), *suppressed(model)}
    text = ""
    best: Ids = ()
    for word in _STREAMED_WORDS:
        for spelling in (word, word.strip()):
            ids = model.special_reference.encode([text + spelling])[0]
            if unfit.isdisjoint(ids):
                text += spelling
                best = ids
                break
    return best


def explain_replies(scripts: Scripts, wrong_replies: list[tuple[ReplyScript, Ids]]) -> Iterator[Fault]:
    """Yield a fault for each different way in which these generated replies leave their scripts."""
    explained = set()
    for script, ids in wrong_replies:
        deviation = _deviation(script, ids)
        if deviation not in explained:
            explained.add(deviation)
            yield with_reply_example(_explain(scripts, script, deviation), scripts.model, script, ids)


def with_reply_example(fault: Fault, model: Model, script: ReplyScript, actual: Ids) -> Fault:
    reference = model.special_reference
    text = reference.decode([script.reply])[0]
    example = ids_example(text, script.reply, actual, source="expected reply", reference=reference, backend=reference)
    return replace(fault, examples=(example,))


def _deviation(script: ReplyScript, ids: Ids) -> Deviation:
    if ids[: len(script.reply)] == script.reply:
        return Deviation(Misstep.RAN_PAST, script.reply[-1])
    if ids and script.reply[: len(ids)] == ids:
        return Deviation(Misstep.STOPPED_AT, ids[-1])
    avoided = (expected for expected, actual in zip(script.reply, ids, strict=False) if expected != actual)
    return Deviation(Misstep.AVOIDED, next(avoided, script.reply[0]))


def _explain(scripts: Scripts, script: ReplyScript, deviation: Deviation) -> Fault:
    """Blame the engine's stop ids if they account for the deviation, and else another generation setting."""
    model, backend = scripts.model, scripts.backend
    is_a_stop = deviation.token_id in effective_stops(backend)
    if deviation.misstep is Misstep.RAN_PAST and not is_a_stop:
        fault = runs_on(model, backend, deviation.token_id)
    elif deviation.misstep is Misstep.STOPPED_AT and is_a_stop:
        fault = stops_early(model, backend, deviation.token_id)
    else:
        return _blame_a_setting(scripts, script, deviation)
    if not fault.fix.edits:
        return fault
    proof = prove(lambda edited: scripts.run([script], edited)[0]["ids"] == script.reply, (backend, fault.fix.edits))
    return fault.with_proof(proof)


def _blame_a_setting(scripts: Scripts, script: ReplyScript, deviation: Deviation) -> Fault:
    """Take each generation setting away in turn, until the deviation goes."""
    model, backend = scripts.model, scripts.backend
    engine = backend.kind.title
    misstep, token = deviation.misstep, model.token(deviation.token_id)
    ends_the_reply = token.id == script.reply[-1]
    # A model that cannot write one of its further stop tokens can still end its turn.
    is_mild = misstep is Misstep.AVOIDED and ends_the_reply and token.id != terminator(model)
    grade = WARN if is_mild else FAIL
    for setting in backend.format.settings.generation_settings().values():
        for edit in _removals(setting.place, setting.stored, deviation.token_id):
            ids = observe(lambda edited: scripts.run([script], edited)[0]["ids"], (backend, [edit]))
            if ids is None or (ids != script.reply and _deviation(script, ids) == deviation):
                continue
            return DefeatedByKnownSetting(
                place=setting.place,
                grade=grade,
                # A setting that is one of two causes gets the reply further, and is not the whole fix.
                proof=Proof.CURED if ids == script.reply else Proof.NOT_CURED,
                engine=engine,
                misstep=misstep,
                token=token,
                ends_the_reply=ends_the_reply,
                stored=one_line(json.dumps(setting.stored), limit=80),
                remedy=edit,
            )
    return DefeatedByUnknownSetting(
        grade=grade, engine=engine, misstep=misstep, token=token, ends_the_reply=ends_the_reply
    )


def _removals(place: Place, stored: object, token_id: int) -> Iterator[Edit]:
    """Yield the ways to undo a setting, the smaller first: take this token out of its list, or remove it whole."""
    if isinstance(stored, list):
        kept = [entry for entry in stored if entry not in (token_id, [token_id])]
        if kept and kept != stored:
            yield place.set_to(kept)
    yield place.removed()


def leaked_stop(model: Model, backend: Backend, text: str, example: Example) -> Fault:
    """Find why the stream shows the text of its stop token."""
    token = model.vocabulary.added_tokens.get(text)
    if token and token.special and "normalized" in token.flags:
        return replace(flag_fault(model.release, "normalized"), examples=(example,))
    edits = model.release.source.settings.flag_edits([token], "special", True) if token else []
    return TerminatorLeaks(
        place=model.vocabulary.place,
        examples=(example,),
        engine=backend.kind.title,
        text=text,
        flag_edits=tuple(edits),
    )
