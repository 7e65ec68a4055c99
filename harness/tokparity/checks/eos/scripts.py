"""What the probe is made to say. It is a next-token table, so no script repeats a token."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tokparity.backends.backend import Backend
from tokparity.backends.protocol import Ids, Prompt, Reply
from tokparity.errors import InapplicableError, UnavailableError
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.stops import effective_stops, ordinary_stops, other_terminators, replies, terminator
from tokparity.inputs.chats import QUESTION
from tokparity.inputs.corpus import CODE, PROSE
from tokparity.memo import remembered
from tokparity.release.probe import plan_tables

_FILLER_LENGTH = 6
_WHOLE_WORD = re.compile("[Ġ▁][a-z]{3,}")
# Most of these are split across tokens in the middle of a character.
_STREAMED_WORDS = ("Déjà", " vu", " 🦜", " 鱻", " ☃", " ქ", " ñu", "\n", "ẞ", " done")


@dataclass(frozen=True)
class Script:
    cue: int  # put after the prompt, to choose this script
    reply: Ids  # with the token that should end it


@remembered
def scripts_for(model: Model, backend: Backend) -> Scripts:
    terminator(model)
    if model.release.architecture == "encoder-decoder":
        raise InapplicableError("the probe is a decoder, so an encoder-decoder model gets eos.declared alone")
    if not backend.kind.runtime.takes_probes:
        raise InapplicableError(f"{backend.kind.title} runs a model of its own, and cannot be given the probe")
    effective_stops(backend)  # raises if the engine has no generation settings, or refuses them
    if reason := backend.description.get("cannot_generate"):
        raise UnavailableError(reason)
    return Scripts(model, backend)


class Scripts:
    """The scripts for one engine, and running them."""

    def __init__(self, model: Model, backend: Backend) -> None:
        self.model, self.backend = model, backend
        end, reference = terminator(model), model.marker_reference
        prompt = conversation(model).render(prompt=True) if "chat" in model.uses else QUESTION
        (self.prompt,) = reference.encode([prompt])
        self._spare = self._spare_tokens()
        self.filler = self._take()
        bodies = [(*(token for token in dict.fromkeys(ids) if token != last), last) for *ids, last in replies(model)]
        bodies += [(self._take(), token_id) for token_id in other_terminators(model, backend)]
        bodies += [(self._take(), token_id, end) for token_id in ordinary_stops(model, backend)]
        bodies += [(*dict.fromkeys(ids), self._take(), end) for ids in reference.encode(self._common_stop_strings())]
        self.streaming = Script(self._take(), (*self._streamed_ids(), end))
        self.stopping = [*(Script(self._take(), body) for body in bodies), self.streaming]

    def run(self, scripts: list[Script], backend: Backend | None = None, *, default_stops: bool = False) -> list[Reply]:
        """`backend` may be this engine on edited files."""
        backend = backend or self.backend
        results: dict[int, Reply] = {}
        rows = max(backend.description["size"], 0 if backend.format.converted else backend.release.vocabulary.size)
        if max(token for script in scripts for token in (*self.prompt, *script.reply)) >= rows:
            raise UnavailableError(f"{backend.kind.title} lacks some of the tokens of a reply")
        for table, indexes in plan_tables([(script.cue, *script.reply) for script in scripts], self.filler, rows):
            run_on = {at: (*scripts[at].reply, *[self.filler] * _FILLER_LENGTH) for at in indexes}
            prompts = [
                Prompt(ids=(*self.prompt, scripts[at].cue), limit=len(run_on[at]), script=run_on[at]) for at in indexes
            ]
            results |= dict(zip(indexes, backend.generate(table, prompts, default_stops=default_stops), strict=True))
        return [results[at] for at in range(len(scripts))]

    def _take(self) -> int:
        if (token := next(self._spare, None)) is None:
            raise UnavailableError("the vocabulary has too few ordinary tokens for a probe")
        return token

    def _spare_tokens(self) -> Iterator[int]:
        """Plain words that neither the replies nor the release's settings have a use for."""
        model, release = self.model, self.model.release
        taken = {*self.prompt, *model.vocabulary.marker_ids, *self.backend.description.get("stops", [])}
        taken |= {token for ids in (*replies(model), self._streamed_ids()) for token in ids} | self._suppressed()
        words = [token_id for token_id, text in release.vocabulary.tokens.items() if text.lstrip("Ġ▁").isalpha()]
        # Whole words come first: they read best in a finding, and can be given as text to an engine that takes no ids.
        ranked = sorted(words, key=lambda token_id: not _WHOLE_WORD.fullmatch(release.vocabulary.tokens[token_id]))
        return (token_id for token_id in ranked if token_id not in taken and self._can_cue(token_id))

    def _can_cue(self, token_id: int) -> bool:
        backend = self.backend
        if not backend.description.get("prompts_as_text"):
            return True
        return backend.encode(backend.decode([(token_id,)]))[0][-1:] == (token_id,)

    def _common_stop_strings(self) -> list[str]:
        """Those that ordinary text contains. Others, such as a speaker's name, are meant to end a reply."""
        setting = self.backend.format.generation_settings().get("stop_strings")
        strings = setting.stored if setting else None
        ordinary = " ".join([PROSE["English"], *CODE])
        listed = strings if isinstance(strings, list) else [strings]
        return [text for text in listed if isinstance(text, str) and text and text in ordinary]

    def _suppressed(self) -> set[int]:
        settings = (item for files in self.model.release.formats for item in files.generation_settings().items())
        return {token_id for name, setting in settings if name.endswith("suppress_tokens") for token_id in setting.ids}

    def _streamed_ids(self) -> Ids:
        reference = self.model.marker_reference
        unfit = {*self.model.vocabulary.marker_ids, *self.backend.description.get("stops", []), *self._suppressed()}
        text = ""
        best: Ids = ()
        for word in _STREAMED_WORDS:
            for spelling in (word, word.strip()):
                ids = reference.encode([text + spelling])[0]
                if len(set(ids)) == len(ids) and unfit.isdisjoint(ids):
                    text, best = text + spelling, ids
                    break
        return best
