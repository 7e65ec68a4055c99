"""A backend is a release loaded by one engine. Checks call it here, and it passes each call to a worker."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from tokparity.backends.deployment import MOST_WAITING
from tokparity.backends.kind import Capability
from tokparity.backends.memory import share_of_cores
from tokparity.backends.probe import Probe
from tokparity.backends.process import BrokenAdapterError, EngineError, call_timeout
from tokparity.backends.protocol import (
    Answer,
    Chat,
    Description,
    Ids,
    Prompt,
    Reply,
    Request,
    Source,
    Task,
    Trial,
    unpack,
)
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
_COST_OF_AN_INPUT = 16  # added to each input's length, so that a batch of short inputs is bounded too
_MIN_EXPECTED = 50_000  # characters or ids; an engine is not set to work ahead on fewer
_MAX_REMEMBERED = 24_000_000  # characters whose ids are remembered, since several checks encode the same texts
_MIN_REMEMBERED_DECODING = 10_000  # sequences; a smaller decoding is not worth remembering
_GPU_BUILD_TIMEOUT = 3600.0  # ExLlamaV2 compiles its CUDA extension on first use


class LoadError(Exception):
    """An engine refused the release, or died while loading it."""

    def __init__(self, backend: Backend, error: EngineError) -> None:
        super().__init__(f"{backend.kind.title} {error}")
        self.backend = backend
        self.error = error


def load(column: Column, release: Release, workspace: Workspace) -> Backend:
    """Load a release in a column's engine, or raise LoadError."""
    return staged(column, release, workspace).loaded()


def staged(column: Column, release: Release, workspace: Workspace) -> Backend:
    """Prepare a release's files for a column's engine, which has yet to load them."""
    staging = column.files_of(release)
    backend_class = _RenumberedBackend if staging.release_ids() else Backend
    return backend_class(column, staging, workspace)


class Backend:
    """One release in one engine. If the engine raises, crashes or hangs, a call raises EngineError with its input."""

    def __init__(self, column: Column, staging: Staging, workspace: Workspace) -> None:
        self.column = column
        self.name = column.name
        self.kind = column.kind
        self.staging = staging
        self.format = staging.format
        self.release = release = staging.release
        self.path = staging.stage(workspace.scratch)
        self._workspace = workspace
        self._worker = workspace.workers.of(column)
        source = Source(
            path=str(self.path),
            trust_remote_code=bool(release.folder and release.folder.trusted),
            scratch=str(workspace.server_folder),
            hub_id=release.hub_id or "",
            other_files=release.weights.names() if release.weights else [],
        )
        self._handle = self._worker.open(source, column.runtime)
        self._encoded: dict[str, bytes] = {}
        self._encoded_size = 0
        self._decoded_sequences: list[Ids] = []
        self._decoded_texts: list[str] = []
        workspace.callback(self._close)

    def load_ahead(self) -> None:
        """Set the engine to load the files, and return at once."""
        self._worker.load_ahead(self._handle)

    def loaded(self) -> Backend:
        """Wait until the engine has loaded the files, or raise LoadError."""
        try:
            _ = self.description  # the first call makes the worker load the files
        except EngineError as error:
            raise LoadError(self, error) from None
        return self

    @property
    def label(self) -> str:
        """The name for messages. An engine that just runs one of the publisher's files goes by that file's name."""
        return self.format.file if self.format.file and not self.format.converted else self.kind.title

    @property
    def defines_format(self) -> bool:
        """Whether this engine is the authority on its file format. Any other reader may misread a correct file."""
        return self.kind.name in self.format.readers

    @property
    def templates(self) -> list[Template]:
        """The chat templates in the files that this engine reads."""
        return self.release.templates_in(self.format)

    def can(self, capability: Capability) -> bool:
        """Tell whether the engine has this capability for this release."""
        lacks = self.description.get("lacks", [])
        return capability in self.kind.capabilities and not any(Capability[name] in capability for name in lacks)

    @remembered
    def edited(self, edits: tuple[Edit, ...]) -> Backend:
        """Load the same engine on a scratch copy of the release that has these edits."""
        return load(self.column, edited(self.release, edits, self._workspace.scratch), self._workspace)

    @cached_property
    def description(self) -> Description:
        description: Description = self._call("describe")
        if "size" not in description:
            description["size"] = self._stored_vocabulary.size
        return description

    @cached_property
    def _stored_vocabulary(self) -> Vocabulary:
        """The vocabulary in the files, for engines that cannot be asked about theirs."""
        if (self.format.converted or self.format.stands_alone) and self.format.vocabulary:
            return self.format.vocabulary
        return self.release.vocabulary

    def encode(self, texts: Sequence[str], *, wrap: bool = False, remember: bool = True) -> list[Ids]:
        """Encode each text. `wrap` adds BOS and the like, as the engine does by default.

        Turn `remember` off for texts that no other check encodes.
        """
        return list(map(unpack, self._encode_packed(texts, wrap, remember)))

    def mismatches(
        self, texts: Sequence[str], other: Backend, other_texts: Sequence[str]
    ) -> dict[int, tuple[Ids, Ids]]:
        """Encode `texts` here and `other_texts` in `other`, and return both ids at each position where they differ."""
        differing: dict[int, tuple[Ids, Ids]] = {}
        start = 0
        for batch in _batches(texts):
            other_batch = other_texts[start : start + len(batch)]
            if other._worker is not self._worker:
                other.expect(other_batch)  # so that the two engines work at the same time
            pairs = zip(self._encode_packed(batch, False), other._encode_packed(other_batch, False), strict=True)
            for position, (ours, theirs) in enumerate(pairs, start):
                if ours != theirs:
                    differing[position] = unpack(ours), unpack(theirs)
            start += len(batch)
        return differing

    def expect(self, texts: Sequence[str] = (), sequences: Sequence[Ids] = (), *, decodes_texts: bool = False) -> None:
        """Set the engine to work on texts that will be encoded and ids that will be decoded, and return at once."""
        new_texts = self._not_yet_encoded(texts)
        if share_of_cores() > 1 and sum(map(len, [*new_texts, *sequences])) >= _MIN_EXPECTED:
            self._call("expect", new_texts, list(sequences), decodes_texts)

    def warm_up(self, needs: Capability) -> None:
        """Set the engine to import or start what it needs in order to generate or answer, and return at once."""
        if Capability.GENERATE in needs and "cannot_generate" not in self.description:
            self._worker.call_ahead(self._handle, "prepare_to_generate")
        if Capability.ANSWER in needs:
            self._worker.call_ahead(self._handle, "prepare_to_answer")

    def _not_yet_encoded(self, texts: Sequence[str]) -> list[str]:
        return [text for text in dict.fromkeys(texts) if text not in self._encoded]

    def _encode_packed(self, texts: Sequence[str], wrap: bool, remember: bool = True) -> list[bytes]:
        if wrap or not remember:
            return self._call_in_batches("encode_packed", texts, wrap)
        new_texts = self._not_yet_encoded(texts)
        encoded = dict(zip(new_texts, self._call_in_batches("encode_packed", new_texts, wrap), strict=True))
        size = self._encoded_size + sum(map(len, new_texts))
        if size < _MAX_REMEMBERED:
            self._encoded |= encoded
            self._encoded_size = size
        return [encoded[text] if text in encoded else self._encoded[text] for text in texts]

    def normalize(self, texts: Sequence[str]) -> list[str]:
        return self._call_in_batches("normalize", texts, False)

    def decode(self, sequences: Sequence[Ids], *, skip_special: bool = False) -> list[str]:
        if skip_special or len(sequences) < _MIN_REMEMBERED_DECODING:
            return self._call_in_batches("decode", sequences, skip_special)
        # The last large decoding is remembered, since the reference is asked the same for each column.
        if self._decoded_sequences != sequences:
            self._decoded_texts = self._call_in_batches("decode", sequences, skip_special)
            self._decoded_sequences = list(sequences)
        return list(self._decoded_texts)

    def pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        """Return each id's entry in the engine's vocabulary, or in the file's if the engine does not expose one."""
        with suppress(InapplicableError):
            return tuple(self._call("pieces", list(ids)))
        return tuple(self._stored_vocabulary.tokens.get(token_id, "") for token_id in ids)

    def readable_pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        """Return the pieces with their byte-level spelling undone, so that "Ġthe" reads " the"."""
        added_tokens = self.release.vocabulary.added_tokens
        pieces = self.pieces(ids)
        if not self.release.is_byte_level:
            return pieces
        return tuple(piece if piece in added_tokens else spelled_out(piece) for piece in pieces)

    def render(self, chat: Chat) -> str:
        return str(self._call("render", chat))

    def encode_chat(self, chat: Chat, rendered: str) -> Ids:
        """Return a chat's ids. `rendered` is Jinja's prompt, which serves an engine with no template engine."""
        with suppress(InapplicableError):
            rendered = self._call("render", chat, blamed_input=rendered)
        return tuple(self._call("encode_chat", chat, rendered, blamed_input=rendered))

    def generate(self, probe: Probe, prompts: list[Prompt], *, default_stops: bool = False) -> list[Reply]:
        """Run the probe model on each prompt. With `default_stops`, the engine is not told where to stop."""
        timeout = _GPU_BUILD_TIMEOUT if "device" in self.description else None
        return list(self._call("generate", self._probe_path(probe), prompts, default_stops, timeout=timeout))

    def answer(self, probe: Probe, requests: list[Request]) -> list[Answer]:
        """Serve the probe model, and send each request to the engine's chat endpoint."""
        path = "" if "cannot_generate" in self.description else self._probe_path(probe)
        return list(self._call("answer", path, requests))

    def use_toy_model(self, task: Task, *arguments: object) -> Trial:
        """Build the model's own class at toy size, and run one of the tasks of kinds/_transformers_toy.py."""
        trial: Trial = self._call("use_toy_model", task, *arguments)
        return trial

    def live(self, method: str, *arguments: object) -> Any:
        """Call one of the methods that only the adapter for --endpoint has. They are in kinds/endpoint.py."""
        return self._call(method, *arguments)

    @remembered
    def _probe_path(self, probe: Probe) -> str:
        """Write the probe in this engine's format, once."""
        return str(self.staging.write_probe(probe, self._workspace.scratch()))

    def unload(self) -> None:
        """Free the engine's memory. A later call loads the release again."""
        self._worker.unload(self._handle)

    def _close(self) -> None:
        self._worker.close(self._handle)
        forget(self)

    def _call_in_batches(self, method: str, inputs: Sequence[Any], option: bool) -> list[Any]:
        """Return one result for each input. If a batch fails, find the input that makes it fail."""
        results: list[Any] = []
        for batch in _batches(inputs):
            try:
                answers = self._call(method, batch, option, blamed_input=batch[0] if len(batch) == 1 else None)
            except EngineError:
                if len(batch) == 1:
                    raise
                # One at a time finds the input at the cost of one more restart; halving would cost a dozen.
                answers = []
                for suspect in batch:
                    answers += self._call(method, [suspect], option, blamed_input=suspect)
            if len(answers) != len(batch):
                miscount = EngineError("raised", f"{len(answers)} answers to {len(batch)} inputs")
                raise self._with_context(miscount, batch[0])
            results += answers
        return results

    def _call(self, method: str, *arguments: object, blamed_input: object = None, timeout: float | None = None) -> Any:
        if Capability.LIVE in self.kind.can:  # a busy service may tell its adapter to wait
            timeout = call_timeout() + MOST_WAITING
        try:
            return self._worker.call(self._handle, method, *arguments, timeout=timeout)
        except BrokenAdapterError as error:
            raise BrokenAdapterError(self.column.misfit(str(error))) from error
        except EngineError as error:
            if Capability.LIVE in self.kind.can:  # a server that is down says nothing about the release
                raise TokparityError(f"--endpoint: {one_line(error.message)}") from None
            raise self._with_context(error, blamed_input) from None

    def _with_context(self, error: EngineError, blamed_input: object) -> EngineError:
        error.engine = self.kind.title
        error.input = blamed_input
        error.backend = self
        return error


class _RenumberedBackend(Backend):
    """A backend whose file gives the tokens other ids than the release does. It takes and returns the release's."""

    def __init__(self, column: Column, staging: Staging, workspace: Workspace) -> None:
        super().__init__(column, staging, workspace)
        self._release_ids = staging.release_ids() or []
        self._file_ids = {release_id: file_id for file_id, release_id in enumerate(self._release_ids)}

    def _encode_packed(self, texts: Sequence[str], wrap: bool, remember: bool = True) -> list[bytes]:
        to_release_id = self._release_ids.__getitem__
        file_ids = super()._encode_packed(texts, wrap, remember)
        return [array("i", map(to_release_id, unpack(ids))).tobytes() for ids in file_ids]

    def decode(self, sequences: Sequence[Ids], *, skip_special: bool = False) -> list[str]:
        return super().decode([self._to_file_ids(ids) for ids in sequences], skip_special=skip_special)

    def expect(self, texts: Sequence[str] = (), sequences: Sequence[Ids] = (), *, decodes_texts: bool = False) -> None:
        super().expect(texts, [self._to_file_ids(ids) for ids in sequences], decodes_texts=decodes_texts)

    def pieces(self, ids: Sequence[int]) -> tuple[str, ...]:
        return super().pieces([self._file_ids.get(token_id, -1) for token_id in ids])

    def _to_file_ids(self, ids: Ids) -> Ids:
        return tuple(self._file_ids[token_id] for token_id in ids if token_id in self._file_ids)


def _batches(inputs: Sequence[Any]) -> Iterator[list[Any]]:
    batch: list[Any] = []
    size = 0
    for text_or_ids in inputs:
        batch.append(text_or_ids)
        size += len(text_or_ids) + _COST_OF_AN_INPUT
        if size >= _BATCH_SIZE:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch
