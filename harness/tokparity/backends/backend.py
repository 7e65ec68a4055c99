"""A release as one engine sees it, used from the test process."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from tokparity.backends.kind import Capability
from tokparity.backends.probe import Probe
from tokparity.backends.process import BrokenAdapterError, EngineError
from tokparity.backends.protocol import Answer, Chat, Description, Ids, Prompt, Reply, Request, Source, unpack
from tokparity.backends.registry import Column
from tokparity.backends.staging import Staging
from tokparity.backends.workspace import Workspace
from tokparity.core.errors import InapplicableError, TokparityError
from tokparity.core.memo import forget, remembered
from tokparity.core.results import Edit
from tokparity.core.text import one_line
from tokparity.release.edits import edited
from tokparity.release.release import Release
from tokparity.release.terms import Template, Vocabulary, spelled_out

__all__ = ["Backend", "Capability", "EngineError", "Ids", "LoadError", "load"]

_BATCH_SIZE = 200_000  # characters or ids in one request
_MEMO_SIZE = 24_000_000  # characters whose ids are remembered, since several checks encode the same texts
_WORTH_KEEPING = 10_000  # sequences to decode
_GPU_BUILD_TIMEOUT = 3600.0  # ExLlamaV2 compiles its CUDA extension on first use


class LoadError(Exception):
    """An engine refused the release, or died on it."""

    def __init__(self, backend: Backend, error: EngineError) -> None:
        super().__init__(f"{backend.kind.title} {error}")
        self.backend, self.error = backend, error


def load(column: Column, release: Release, workspace: Workspace) -> Backend:
    staging = column.files_of(release)
    backend = (_ShiftedBackend if staging.release_ids() else Backend)(column, staging, workspace)
    try:
        _ = backend.description
    except EngineError as error:
        raise LoadError(backend, error) from None
    return backend


class Backend:
    """Calls raise EngineError, with the input at fault, when the engine raises, crashes or hangs."""

    def __init__(self, column: Column, staging: Staging, workspace: Workspace) -> None:
        self.column, self.name, self.kind = column, column.name, column.kind
        self.staging, self.format, self.release = staging, staging.format, staging.release
        self.path = staging.stage(workspace.scratch)
        self._workspace, self._worker = workspace, workspace.workers.of(column)
        trusted = bool(self.release.folder and self.release.folder.trusted)
        source = Source(path=str(self.path), trust_remote_code=trusted, scratch=str(workspace.state))
        source["hub_id"] = self.release.hub_id or ""
        source["other_files"] = self.release.weights.names() if self.release.weights else []
        self._handle = self._worker.open(source, column.runtime)
        self._memo: dict[str, bytes] = {}
        self._memo_size = 0
        self._decoded: tuple[list[Ids], list[str]] = [], []
        workspace.callback(self._close)

    @property
    def label(self) -> str:
        """An engine that only runs one file goes by that file's name."""
        return self.format.file if self.format.file and not self.format.converted else self.kind.title

    @property
    def defines_format(self) -> bool:
        """Else it is one more reader of the file, and may misread a right one."""
        return self.kind.name in self.format.readers

    @property
    def templates(self) -> list[Template]:
        """The chat templates in the files that this engine reads."""
        return self.release.templates_in(self.format)

    def can(self, capability: Capability) -> bool:
        lacks = self.description.get("lacks", [])
        return capability in self.kind.capabilities and not any(Capability[name] in capability for name in lacks)

    @remembered
    def edited(self, edits: tuple[Edit, ...]) -> Backend:
        """The same engine on a scratch copy of its files."""
        return load(self.column, edited(self.release, edits, self._workspace.scratch), self._workspace)

    @cached_property
    def description(self) -> Description:
        description: Description = self._call("describe")
        if "size" not in description:
            description["size"] = self._stored_vocabulary.size
        return description

    @cached_property
    def _stored_vocabulary(self) -> Vocabulary:
        """For engines that cannot be asked about theirs."""
        has_its_own = self.format.converted or self.format.stands_alone
        return (has_its_own and self.format.vocabulary) or self.release.vocabulary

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
        if skip_special or len(sequences) < _WORTH_KEEPING:
            return self._map("decode", sequences, skip_special)
        if self._decoded[0] != sequences:  # the reference is asked the same for each column
            self._decoded = list(sequences), self._map("decode", sequences, skip_special)
        return list(self._decoded[1])

    def pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        with suppress(InapplicableError):
            return tuple(self._call("pieces", list(ids)))
        return tuple(self._stored_vocabulary.tokens.get(token_id, "") for token_id in ids)

    def readable_pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        markers, pieces = self.release.vocabulary.added_tokens, self.pieces(ids)
        if not self.release.is_byte_level:
            return pieces
        return tuple(piece if piece in markers else spelled_out(piece) for piece in pieces)

    def render(self, chat: Chat) -> str:
        return str(self._call("render", chat))

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        """`rendered` is Jinja's prompt, for engines with no template engine of their own."""
        with suppress(InapplicableError):
            rendered = self._call("render", chat, blamed=rendered)
        return tuple(self._call("encode_chat", chat, rendered, blamed=rendered))

    def generate(self, probe: Probe, prompts: list[Prompt], *, default_stops: bool = False) -> list[Reply]:
        timeout = _GPU_BUILD_TIMEOUT if "device" in self.description else None
        return list(self._call("generate", self._written(probe), prompts, default_stops, timeout=timeout))

    def answer(self, probe: Probe, requests: list[Request]) -> list[Answer]:
        path = "" if "cannot_generate" in self.description else self._written(probe)
        return list(self._call("answer", path, requests))

    def live(self, method: str, *arguments: object) -> Any:
        """One of the few calls that a running deployment takes."""
        return self._call(method, *arguments)

    @remembered
    def _written(self, probe: Probe) -> str:
        return str(self.staging.write_probe(probe, self._workspace.scratch()))

    def unload(self) -> None:
        """Free the engine's memory. A later call loads it again."""
        self._worker.unload(self._handle)

    def _close(self) -> None:
        self._worker.close(self._handle)
        forget(self)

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
        except BrokenAdapterError as error:
            problem = f"tokparity's own code does not work with {self.kind.title} {self.column.version} ({error})"
            way_out = "This is no fault of the model. Update tokparity, or use the version that its manual names."
            raise BrokenAdapterError(f"{problem}. {way_out}") from None
        except EngineError as error:
            if Capability.LIVE in self.kind.can:  # that it is down says nothing of the release
                raise TokparityError(f"--endpoint: {one_line(error.message)}") from None
            raise self._blame(error, blamed) from None

    def _blame(self, error: EngineError, blamed: object) -> EngineError:
        error.engine, error.input, error.backend = self.kind.title, blamed, self
        return error


class _ShiftedBackend(Backend):
    """On a file that numbers its tokens otherwise than the release. It speaks in the release's ids."""

    def __init__(self, column: Column, staging: Staging, workspace: Workspace) -> None:
        super().__init__(column, staging, workspace)
        self._release_ids = staging.release_ids() or []
        self._own_ids = {release_id: own_id for own_id, release_id in enumerate(self._release_ids)}

    def _packed(self, texts: Sequence[str], wrap: bool) -> list[bytes]:
        shifted = self._release_ids.__getitem__
        return [array("i", map(shifted, unpack(ids))).tobytes() for ids in super()._packed(texts, wrap)]

    def decode(self, sequences: Sequence[Ids], *, skip_special: bool = False) -> list[str]:
        return super().decode([self._own(ids) for ids in sequences], skip_special=skip_special)

    def pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        return super().pieces([self._own_ids.get(token_id, -1) for token_id in ids])

    def _own(self, ids: Ids) -> Ids:
        return tuple(self._own_ids[token_id] for token_id in ids if token_id in self._own_ids)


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
