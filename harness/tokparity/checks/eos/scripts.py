"""What the probe is made to say."""

from __future__ import annotations

from collections.abc import Iterator

from tokparity.backends.backend import Backend
from tokparity.backends.probe import Probe, ReplyScript
from tokparity.backends.protocol import Ids, Prompt, Reply
from tokparity.core.errors import UnavailableError
from tokparity.core.memo import remembered
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.probing import probe_rows, require_probes, spare_words, suppressed, take
from tokparity.facts.stops import effective_stops, ordinary_stops, other_terminators, replies, terminator
from tokparity.inputs.chats import QUESTION
from tokparity.inputs.corpus import CODE, PROSE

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
