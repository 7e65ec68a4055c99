"""What the probe is made to say. It is a next-token table, so no script repeats a token."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tokparity.analysis.model import Model
from tokparity.analysis.stops import ordinary_stops, other_terminators, replies, terminator
from tokparity.analysis.turns import conversation
from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.backends.backend import Backend
from tokparity.backends.protocol import Ids, Prompt, Reply
from tokparity.errors import UnavailableError
from tokparity.inputs.chats import QUESTION
from tokparity.inputs.corpus import CODE, PROSE
from tokparity.probe.table import plan_tables
from tokparity.probe.writing import write_folder, write_gguf

_FILLER_LENGTH = 6
_WHOLE_WORD = re.compile("[Ġ▁][a-z]{3,}")
# Most of these are split across tokens in the middle of a character.
_STREAMED_WORDS = ("Déjà", " vu", " 🦜", " 鱻", " ☃", " ქ", " ñu", "\n", "ẞ", " done")


@dataclass(frozen=True)
class Script:
    cue: int  # put after the prompt, to choose this script
    reply: Ids  # with the token that should end it


class Scripts:
    """The scripts for one engine, and running them."""

    def __init__(self, model: Model, backend: Backend) -> None:
        self.model, self.backend = model, backend
        end, reference = terminator(model), model.marker_reference
        self.prompt = reference.encode([conversation(model).render(prompt=True) if "chat" in model.uses else QUESTION])[
            0
        ]
        self._spare = self._spare_tokens()
        self.filler = self._take()
        bodies = [
            (*(token for token in dict.fromkeys(reply[:-1]) if token != reply[-1]), reply[-1])
            for reply in replies(model)
        ]
        bodies += [(self._take(), token_id) for token_id in other_terminators(model, backend)]
        bodies += [(self._take(), token_id, end) for token_id in ordinary_stops(model, backend)]
        bodies += [(*dict.fromkeys(ids), self._take(), end) for ids in reference.encode(self._common_stop_strings())]
        self.streaming = Script(self._take(), (*self._streamed_ids(), end))
        self.stopping = [*(Script(self._take(), body) for body in bodies), self.streaming]

    def run(self, scripts: list[Script], backend: Backend | None = None, *, default_stops: bool = False) -> list[Reply]:
        """`backend` may be this engine on edited files."""
        backend = backend or self.backend
        release = backend.release
        results: dict[int, Reply] = {}
        rows = (
            backend.description["size"]
            if backend.kind.reads == "gguf"
            else max(backend.description["size"], release.vocabulary.size)
        )
        if max(token for script in scripts for token in (*self.prompt, *script.reply)) >= rows:
            raise UnavailableError(f"{backend.kind.title} lacks some of the tokens of a reply")
        for table, indexes in plan_tables([(script.cue, *script.reply) for script in scripts], self.filler, rows):
            if backend.header:
                probe = write_gguf(table, backend.header, self.model.scratch())
            else:
                assert backend.folder
                probe = write_folder(table, backend.folder, self.model.scratch(), for_gpu=backend.kind.reads == "exl2")
            run_on = {at: (*scripts[at].reply, *[self.filler] * _FILLER_LENGTH) for at in indexes}
            prompts = [
                Prompt(ids=(*self.prompt, scripts[at].cue), limit=len(run_on[at]), script=run_on[at]) for at in indexes
            ]
            results |= dict(zip(indexes, backend.generate(probe, prompts, default_stops=default_stops), strict=True))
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
        return (
            token_id
            for token_id in sorted(
                words, key=lambda token_id: not _WHOLE_WORD.fullmatch(release.vocabulary.tokens[token_id])
            )
            if token_id not in taken and self._can_cue(token_id)
        )

    def _can_cue(self, token_id: int) -> bool:
        backend = self.backend
        if not backend.description.get("prompts_as_text"):
            return True
        return backend.encode(backend.decode([(token_id,)]))[0][-1:] == (token_id,)

    def _common_stop_strings(self) -> list[str]:
        """Those that ordinary text contains. Others, such as a speaker's name, are meant to end a reply."""
        folder = self.backend.folder
        strings = folder.json(hf.GENERATION_CONFIG).get("stop_strings") if folder else None
        ordinary = " ".join([PROSE["English"], *CODE])
        return [
            text
            for text in (strings if isinstance(strings, list) else [strings])
            if isinstance(text, str) and text and text in ordinary
        ]

    def _suppressed(self) -> set[int]:
        release = self.model.release
        settings = release.folder.json(hf.GENERATION_CONFIG) if release.folder else {}
        in_gguf = release.gguf.array(gguf.SUPPRESSED) if release.gguf else []
        return {*(settings.get("suppress_tokens") or []), *(settings.get("begin_suppress_tokens") or []), *in_gguf}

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
