"""A release as one engine sees it, used from the test process."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tokparity.artifacts import folder as hf
from tokparity.artifacts.byte_level import is_byte_level, spelled_out
from tokparity.artifacts.declarations import Place
from tokparity.artifacts.folder import Folder
from tokparity.artifacts.gguf_header import GgufHeader
from tokparity.artifacts.release import Release
from tokparity.artifacts.vocabulary import shifted_sentencepiece_ids
from tokparity.backends.process import EngineError, Worker
from tokparity.backends.protocol import Chat, Description, Ids, Prompt, Reply, Source, unpack
from tokparity.backends.registry import Capability, Column
from tokparity.errors import InapplicableError, OversizeError, UnavailableError

_BATCH_SIZE = 200_000  # characters or ids in one request
_MEMO_SIZE = 24_000_000  # characters whose ids are remembered, since several checks encode the same texts
_GPU_BUILD_TIMEOUT = 3600.0  # ExLlamaV2 compiles its CUDA extension on first use


class Workers:
    """One warm worker for each engine, shared by all the models of a process."""

    def __init__(self) -> None:
        self._workers: dict[tuple[str, str, str], Worker] = {}

    @property
    def incidents(self) -> int:
        return sum(worker.incidents for worker in self._workers.values())

    def get(self, target: str, python: str = sys.executable, name: str = "") -> Worker:
        if (target, python, name) not in self._workers:
            self._workers[target, python, name] = Worker(target, python)
        return self._workers[target, python, name]

    def of(self, column: Column) -> Worker:
        return self.get(column.kind.target, column.python, column.name)

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()


def require_usable(column: Column, release: Release) -> None:
    """Raises if the release has nothing for this engine, or the engine is not here."""
    if column.kind.reads != "gguf":
        _locate(column, release)
    elif not release.gguf:
        raise release.gguf_error or InapplicableError("no GGUF was given")
    if column.version is None:
        raise UnavailableError(f"{column.kind.distribution} is not installed")


def _folder_for(column: Column, release: Release) -> Folder | None:
    return release.exl2 if column.kind.reads == "exl2" and release.exl2 else release.folder


def _locate(column: Column, release: Release) -> Path:
    reads = column.kind.reads
    if reads == "exl2" and release.exl2_error:
        raise release.exl2_error
    folder = _folder_for(column, release)
    if folder is None:
        raise InapplicableError("only a GGUF was given")
    if oversize := next((problem for problem in folder.problems if isinstance(problem, OversizeError)), None):
        raise oversize
    if reads == "folder":
        return folder.path
    if reads == "sentencepiece":
        if not folder.sentencepiece_file:
            raise InapplicableError("the release has no SentencePiece model")
        return folder.path / folder.sentencepiece_file
    if reads == "exl2" and release.exl2:
        return folder.path
    if not folder.has(hf.TOKENIZER):
        raise InapplicableError("the release has no tokenizer.json")
    if reads == "exl2" and (release.architecture != "decoder" or not folder.has(hf.CONFIG)):
        raise InapplicableError(f"{column.kind.title} needs the config.json of a decoder")
    return folder.path if reads == "exl2" else folder.path / hf.TOKENIZER


class Backend:
    """Calls raise EngineError, with the input at fault, when the engine raises, crashes or hangs."""

    def __init__(self, column: Column, release: Release, workers: Workers, scratch: Path) -> None:
        self.column = column
        self.name = column.name
        self.kind = column.kind
        self.release = release
        require_usable(column, release)
        self.path = self.kind.stage(self.header, scratch) if self.header else _locate(column, release)
        self._worker = workers.of(column)
        trusted = bool(release.folder and release.folder.trusted)
        self._handle = self._worker.open(Source(path=str(self.path), trust_remote_code=trusted))
        self._memo: dict[str, bytes] = {}
        self._memo_size = 0

    @property
    def header(self) -> GgufHeader | None:
        """The GGUF's, if that is what this engine reads."""
        return self.release.gguf if self.kind.reads == "gguf" else None

    @property
    def folder(self) -> Folder | None:
        """The folder, if that is what this engine reads."""
        return None if self.kind.reads == "gguf" else _folder_for(self.column, self.release)

    def place(self, file: str, *key: str) -> Place:
        """A field of a file in the folder that this engine reads."""
        return Place(file, key).in_exl2() if self.folder and self.folder is self.release.exl2 else Place(file, key)

    def can(self, capability: Capability) -> bool:
        return capability in self.kind.can

    @cached_property
    def description(self) -> Description:
        description: Description = self._call("describe")
        if self.header:  # for engines that cannot be asked
            description.setdefault("size", len(self.header.tokens))
        return description

    def encode(self, texts: Sequence[str], *, wrap: bool = False) -> list[Ids]:
        return list(map(unpack, self._packed(texts, wrap)))

    def mismatches(
        self, texts: Sequence[str], other: Backend, other_texts: Sequence[str]
    ) -> dict[int, tuple[Ids, Ids]]:
        """By position, our ids and the other engine's wherever they differ. The two work at the same time."""
        found: dict[int, tuple[Ids, Ids]] = {}
        start = 0
        for batch in _batches(texts):
            theirs = other_texts[start : start + len(batch)]
            if other._worker is not self._worker and (new := next(_batches(other._unknown(theirs)), None)):
                other._worker.post(other._handle, "encode_packed", new, False)
            pairs = enumerate(zip(self._packed(batch, False), other._packed(theirs, False), strict=True), start)
            found |= {at: (unpack(one), unpack(two)) for at, (one, two) in pairs if one != two}
            start += len(batch)
        return found

    def _unknown(self, texts: Sequence[str]) -> list[str]:
        return [text for text in dict.fromkeys(texts) if text not in self._memo]

    def _packed(self, texts: Sequence[str], wrap: bool) -> list[bytes]:
        if wrap:
            return self._map("encode_packed", texts, wrap)
        new = self._unknown(texts)
        encoded = dict(zip(new, self._map("encode_packed", new, wrap), strict=True))
        if (size := self._memo_size + sum(map(len, new))) < _MEMO_SIZE:
            self._memo |= encoded
            self._memo_size = size
        return [encoded[text] if text in encoded else self._memo[text] for text in texts]

    def normalize(self, texts: Sequence[str]) -> list[str]:
        return self._map("normalize", texts, False)

    def decode(self, sequences: Sequence[Ids], *, skip_special: bool = False) -> list[str]:
        return self._map("decode", sequences, skip_special)

    def pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        return tuple(self._call("pieces", list(ids)))

    def readable_pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        markers, pieces = self.release.vocabulary.markers, self.pieces(ids)
        if not is_byte_level(self.release):
            return pieces
        return tuple(piece if piece in markers else spelled_out(piece) for piece in pieces)

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        return tuple(self._call("encode_chat", chat, rendered, blamed=rendered))

    def generate(self, probe: Path, prompts: list[Prompt], *, default_stops: bool = False) -> list[Reply]:
        timeout = _GPU_BUILD_TIMEOUT if "device" in self.description else None
        return list(self._call("generate", str(probe), prompts, default_stops, timeout=timeout))

    def unload(self) -> None:
        """Free the engine's memory. A later call loads it again."""
        self._worker.unload(self._handle)

    def close(self) -> None:
        self._worker.close(self._handle)

    def _map(self, method: str, inputs: Sequence[Any], option: bool) -> list[Any]:
        results: list[Any] = []
        for batch in _batches(inputs):
            try:
                answers = self._call(method, batch, option, blamed=batch[0] if len(batch) == 1 else None)
            except EngineError:
                if len(batch) == 1:
                    raise
                # One at a time finds the input at the cost of one more restart; halving would cost a dozen.
                answers = [answer for item in batch for answer in self._call(method, [item], option, blamed=item)]
            if len(answers) != len(batch):
                raise self._blame(EngineError("raised", f"{len(answers)} answers to {len(batch)} inputs"), batch[0])
            results += answers
        return results

    def _call(self, method: str, *arguments: object, blamed: object = None, timeout: float | None = None) -> Any:
        try:
            return self._worker.call(self._handle, method, *arguments, timeout=timeout)
        except EngineError as error:
            raise self._blame(error, blamed) from None

    def _blame(self, error: EngineError, blamed: object) -> EngineError:
        error.engine, error.input = self.kind.title, blamed
        return error


class OffsetBackend(Backend):
    """A SentencePiece model whose ids the release shifts, as XLM-R does. It speaks in the release's ids."""

    def __init__(
        self, column: Column, release: Release, workers: Workers, scratch: Path, release_ids: list[int]
    ) -> None:
        super().__init__(column, release, workers, scratch)
        self._release_ids = release_ids
        self._own_ids = {release_id: own_id for own_id, release_id in enumerate(release_ids)}

    def _packed(self, texts: Sequence[str], wrap: bool) -> list[bytes]:
        shifted = self._release_ids.__getitem__
        return [array("i", map(shifted, unpack(ids))).tobytes() for ids in super()._packed(texts, wrap)]

    def decode(self, sequences: Sequence[Ids], *, skip_special: bool = False) -> list[str]:
        return super().decode([self._own(ids) for ids in sequences], skip_special=skip_special)

    def pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        return super().pieces([self._own_ids.get(token_id, -1) for token_id in ids])

    def _own(self, ids: Ids) -> Ids:
        return tuple(self._own_ids[token_id] for token_id in ids if token_id in self._own_ids)


def open_backend(column: Column, release: Release, workers: Workers, scratch: Path) -> Backend:
    if column.kind.reads == "sentencepiece" and release.folder:
        release_ids = shifted_sentencepiece_ids(release.folder, release.vocabulary)
        if release_ids:
            return OffsetBackend(column, release, workers, scratch, release_ids)
    return Backend(column, release, workers, scratch)


def _batches(inputs: Sequence[Any]) -> Iterator[list[Any]]:
    batch: list[Any] = []
    size = 0
    for item in inputs:
        batch.append(item)
        size += len(item) + 16
        if size >= _BATCH_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
