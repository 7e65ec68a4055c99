"""Real generation."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from tokparity.backends.backend import Backend
from tokparity.backends.probe import Probe, ReplyScript
from tokparity.backends.protocol import Ids, Prompt, Reply
from tokparity.causes.added_tokens import flag_fault
from tokparity.checks.eos import default_runs_on, runs_on, stops_early
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.memo import remembered
from tokparity.core.results import Example, Place
from tokparity.core.text import one_line
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.probing import probe_rows, require_probes, spare_words, suppressed, take
from tokparity.facts.stops import effective_stops, ordinary_stops, other_terminators, replies, terminator
from tokparity.facts.tolerance import tolerance
from tokparity.inputs.chats import QUESTION
from tokparity.inputs.corpus import CODE, PROSE
from tokparity.search.examples import ids_example
from tokparity.search.prove import observe

_FILLER_LENGTH = 6
_LONGEST_PROMPT = 512  # ids: the probe looks at the last few, and attending to a long prompt would seem a hang
# Most of these are split across tokens in the middle of a character.
_STREAMED_WORDS = ("Déjà", " vu", " 🦜", " 鱻", " ☃", " ქ", " ñu", "\n", "ẞ", " done")


@remembered
def scripts_for(model: Model, backend: Backend) -> Scripts:
    terminator(model)
    require_probes(model, backend)
    effective_stops(backend)  # raises if the engine has no generation settings, or refuses them
    if reason := backend.description.get("cannot_generate"):
        raise UnavailableError(reason)
    return Scripts(model, backend)


class Scripts:
    """The scripts for one engine, and running them."""

    def __init__(self, model: Model, backend: Backend) -> None:
        self.model, self.backend = model, backend
        end, reference = terminator(model), model.special_reference
        prompt = conversation(model).render(prompt=True) if "chat" in model.uses else QUESTION
        self.prompt = reference.encode([prompt])[0][-_LONGEST_PROMPT:]
        self._spare = self._spare_tokens()
        self.filler = self._take()
        bodies = [(*(token for token in ids if token != last), last) for *ids, last in replies(model)]
        bodies += [(self._take(), token_id) for token_id in other_terminators(model, backend)]
        bodies += [(self._take(), token_id, end) for token_id in ordinary_stops(model, backend)]
        bodies += [(*ids, self._take(), end) for ids in reference.encode(self._common_stop_strings())]
        self.streaming = ReplyScript(self._take(), (*self._streamed_ids(), end))
        self.stopping = [*(ReplyScript(self._take(), body) for body in bodies), self.streaming]

    def run(
        self, scripts: list[ReplyScript], backend: Backend | None = None, *, default_stops: bool = False
    ) -> list[Reply]:
        """`backend` may be this engine on edited files."""
        backend = backend or self.backend
        rows = probe_rows(backend, (token for script in scripts for token in (*self.prompt, *script.reply)))
        run_on = [(*script.reply, *[self.filler] * _FILLER_LENGTH) for script in scripts]
        pairs = zip(scripts, run_on, strict=True)
        prompts = [Prompt(ids=(*self.prompt, script.cue), limit=len(ids), script=ids) for script, ids in pairs]
        return backend.generate(Probe(tuple(scripts), self.filler, rows), prompts, default_stops=default_stops)

    def _take(self) -> int:
        return take(self._spare)

    def _spare_tokens(self) -> Iterator[int]:
        taken = {*self.prompt, *self.backend.description.get("stops", []), *self._streamed_ids()}
        texts = self.model.special_reference.encode(self._common_stop_strings())
        taken |= {token for ids in (*replies(self.model), *texts) for token in ids}
        return filter(self._can_cue, spare_words(self.model, taken))

    def _can_cue(self, token_id: int) -> bool:
        backend = self.backend
        if not backend.description.get("prompts_as_text"):
            return True
        return backend.encode(backend.decode([(token_id,)]))[0][-1:] == (token_id,)

    def _common_stop_strings(self) -> list[str]:
        """Those that ordinary text contains. Others, such as a speaker's name, are meant to end a reply."""
        setting = self.backend.format.settings.generation_settings().get("stop_strings")
        strings = setting.stored if setting else None
        ordinary = " ".join([PROSE["English"], *CODE])
        listed = strings if isinstance(strings, list) else [strings]
        return [text for text in listed if isinstance(text, str) and text and text in ordinary]

    def _streamed_ids(self) -> Ids:
        reference = self.model.special_reference
        unfit = {
            *self.model.vocabulary.added_by_id,
            *self.backend.description.get("stops", []),
            *suppressed(self.model),
        }
        text = ""
        best: Ids = ()
        for word in _STREAMED_WORDS:
            for spelling in (word, word.strip()):
                ids = reference.encode([text + spelling])[0]
                if unfit.isdisjoint(ids):
                    text, best = text + spelling, ids
                    break
        return best


DEFEATED = Code("setting-defeats-stopping", FAIL, "model", "A generation setting overrides the stop ids.").says(
    summary="<% if what == 'ran past' %>replies run on in {engine}: it goes past the stop token {token}"
    "<% elif what == 'stopped at' %>replies are cut short in {engine}: it stops at {token}"
    "<% else %>{'a reply cannot end' if last else 'replies are changed'} in {engine}: "
    "it keeps the model from writing {token}<% endif %>",
    cause="{place} is {stored}",
    fix="remove {place.field} from {place.file}",
    values="stored",
    hurts="Users of that engine get replies that run on, end early or lack a token, though the stop ids are right.",
    advice="Remove the setting that the finding names from generation_config.json, or only that token from its list.",
)
DEFEATED_BY_ITEM = DEFEATED.says(fix="remove {token.id} from {place.field} in {place.file}")
DEFEATED_SOMEHOW = DEFEATED.says(
    case="unexplained",
    blame="unknown",
    cause="unexplained: removing no single generation setting gives the expected reply in {engine}",
    fix="compare generation_config.json with that of the model that this one was trained from",
    values="engine",
)
LEAKS = Code("terminator-leaks", FAIL, "model", "The streamed text has the stop token in it.").says(
    summary="users see {text|quoted} at the end of replies that {engine} streams",
    cause="{place}: special is not true for {text|quoted}, so it is not skipped",
    fix="set special to true for {text|quoted} in tokenizer.json and tokenizer_config.json",
    values="text",
    hurts="Readers of a streamed reply see the stop token as text.",
    advice="Set special to true for that token in tokenizer.json and tokenizer_config.json. "
    "`tokparity fix` does so in a copy if it is an added token.",
)
GARBLED = Code("stream-garbled", FAIL, "unknown", values="engine source").says(
    meaning="The streamed pieces do not join up to the reply.",
    summary="streamed replies are garbled in {engine}: the pieces do not join up to the reply",
    cause="unexplained: {engine} decodes these tokens one by one to other text than {source} does all at once",
    fix="correct what parity.decode finds for {engine}, if anything; else report it to that project",
    hurts="Readers of a streamed reply see missing or wrong characters.",
    advice="Correct what parity.decode finds for that engine. "
    "If it finds nothing, report the example to the engine's project.",
)


def stopping_faults(scripts: Scripts) -> Iterator[Fault]:
    seen = set()
    for script, reply in zip(scripts.stopping, scripts.run(scripts.stopping), strict=True):
        if reply["ids"] != script.reply and (fault := _fault(script, reply["ids"])) not in seen:
            seen.add(fault)
            yield _shown(_explain(scripts, script, *fault), scripts, script, reply["ids"])
    first = scripts.stopping[0]
    if "default_stops" in scripts.backend.description and not seen:
        (reply,) = scripts.run([first], default_stops=True)
        if reply["ids"] != first.reply:
            yield _shown(default_runs_on(scripts.model, scripts.backend), scripts, first, reply["ids"])


def streaming_faults(scripts: Scripts) -> Iterator[Fault]:
    model, engine, script = scripts.model, scripts.backend.kind.title, scripts.streaming
    (reply,) = scripts.run([script])
    if reply["chunks"] is None:
        raise InapplicableError(f"{engine} does not stream these replies")
    if reply["ids"] != script.reply:
        raise UnavailableError("the reply does not end where it should: see eos.generation")
    expected, streamed = model.special_reference.decode([script.reply[:-1]])[0], "".join(reply["chunks"])
    examples = (Example(text=expected, expected=expected, actual=streamed),)
    end = model.vocabulary.tokens[script.reply[-1]]
    marker, leaks = model.vocabulary.added_tokens.get(end), bool(end.strip()) and end in streamed
    if leaks and marker and marker.special and "normalized" in marker.flags:
        yield flag_fault(model.release, "normalized").but(examples=examples)
    elif leaks:
        edits = tuple(model.release.source.settings.flag_edits([marker], "special", True)) if marker else ()
        yield LEAKS.at(Place(model.vocabulary.file), engine=engine, text=end).but(examples=examples, edits=edits)
    elif not tolerance(model).alike(expected, streamed):
        yield GARBLED.at(engine=engine, source=model.special_reference.label).but(examples=examples)


def _fault(script: ReplyScript, ids: Ids) -> tuple[str, int]:
    if ids[: len(script.reply)] == script.reply:
        return "ran past", script.reply[-1]
    if ids and script.reply[: len(ids)] == ids:
        return "stopped at", ids[-1]
    avoided = (wanted for wanted, got in zip(script.reply, ids, strict=False) if wanted != got)
    return "avoided", next(avoided, script.reply[0])


def _explain(scripts: Scripts, script: ReplyScript, what: str, token_id: int) -> Fault:
    model, backend = scripts.model, scripts.backend

    def reply_with(finding: Fault) -> Ids | None:
        return observe(lambda copy: scripts.run([script], copy)[0]["ids"], (backend, finding.edits))

    def tried(finding: Fault) -> Fault:
        return finding.but(proved=bool(finding.edits) and reply_with(finding) == script.reply)

    if what == "ran past" and token_id not in effective_stops(backend):
        return tried(runs_on(model, backend, token_id))
    if what == "stopped at" and token_id in effective_stops(backend):
        return tried(stops_early(model, backend, token_id))
    is_last = token_id == script.reply[-1]
    words = {"engine": backend.kind.title, "token": model.vocabulary.token(token_id), "what": what, "last": is_last}
    finding = DEFEATED_SOMEHOW.at(**words)
    for removal in _removals(backend, token_id, words):
        # A setting that is one of two causes gets the reply further, and is not the whole fix.
        if (ids := reply_with(removal)) is not None and (
            ids == script.reply or _fault(script, ids) != (what, token_id)
        ):
            finding = removal.but(proved=ids == script.reply)
            break
    return finding.but(status=WARN) if what == "avoided" and is_last and token_id != terminator(model) else finding


def _removals(backend: Backend, token_id: int, words: dict[str, Any]) -> Iterator[Fault]:
    """Each generation setting in turn. From a list, only this token goes if that is enough."""
    for setting in backend.format.settings.generation_settings().values():
        place, stored = setting.place, setting.stored
        shown = one_line(json.dumps(stored), limit=80)
        kept = [item for item in stored if item not in (token_id, [token_id])] if isinstance(stored, list) else []
        if kept and kept != stored:
            yield DEFEATED_BY_ITEM.at(place, stored=shown, to=kept, **words)
        yield DEFEATED.at(place, stored=shown, **words).but(edits=(place.removed(),))


def _shown(finding: Fault, scripts: Scripts, script: ReplyScript, actual: Ids) -> Fault:
    reference = scripts.model.special_reference
    text = reference.decode([script.reply])[0]
    example = ids_example(text, script.reply, actual, source="expected reply", reference=reference, backend=reference)
    return finding.but(examples=(example,))
