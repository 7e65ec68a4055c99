"""A model under test: its files, its backends and what has been worked out about it."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from tokparity.artifacts.declarations import Template
from tokparity.artifacts.edits import edited
from tokparity.artifacts.release import Release
from tokparity.artifacts.sources import fetch_release
from tokparity.artifacts.vocabulary import Vocabulary
from tokparity.backends import renderer
from tokparity.backends.backend import Backend, Workers, open_backend, require_usable
from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Chat
from tokparity.backends.registry import NATIVE, Capability, Column
from tokparity.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.plan import Plan, Row
from tokparity.results import Edit, Finding

T = TypeVar("T")
REFERENCES = ("tokenizers", "sentencepiece", "hf")  # what the publisher wrote down comes first


class LoadError(Exception):
    """An engine refused the release, or died on it."""

    def __init__(self, backend: Backend, error: EngineError) -> None:
        super().__init__(f"{backend.kind.title} {error}")
        self.backend = backend
        self.error = error


class BlockedError(Exception):
    """A check cannot run because of a fault, which is reported once."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.finding = finding


class Model:
    def __init__(self, row: Row, plan: Plan, workers: Workers) -> None:
        self.name = row.name
        self.row = row
        self.entry = row.entry
        self.plan = plan
        self.workers = workers
        self._remembered: dict[object, Any] = {}
        self._opened: list[Backend] = []
        self._scratch: list[Path] = []
        self.siblings: list[Model] = []
        self._earlier_incidents = workers.incidents

    @property
    def release(self) -> Release:
        plan = self.plan
        return self.once(
            "release", lambda: fetch_release(self.entry, self.row.gguf, plan.manifest.folder, offline=plan.offline)
        )

    @property
    def vocabulary(self) -> Vocabulary:
        return self.release.vocabulary

    @cached_property
    def uses(self) -> frozenset[str]:
        """As models.yaml gives them. With none, or `training` alone, the kind of model is inferred."""
        given = frozenset(self.entry.use)
        if given - {"training"}:
            return given
        if self.release.architecture == "encoder":
            return given | {"embedding"}
        return given | {"chat" if self.release.template else "completion"}

    @property
    def met_trouble(self) -> bool:
        """Whether an engine has crashed, hung or failed to start since this model was opened."""
        return self.workers.incidents > self._earlier_incidents

    def backend(self, name: str) -> Backend:
        return self.once(("backend", name), lambda: self.load(self.plan.columns[name], self.release))

    @property
    def reference(self) -> Backend:
        if not self.entry.reference:
            return self._first_backend(Capability.NONE)
        try:
            return self.backend(self.entry.reference)
        except (InapplicableError, UnavailableError) as error:
            raise TokparityError(f"`reference: {self.entry.reference}` cannot be used: {error}. Remove it.") from error

    @property
    def marker_reference(self) -> Backend:
        """The reference for text with markers, which SentencePiece cannot be."""
        return self.reference if self.reference.can(Capability.MARKERS) else self._first_backend(Capability.MARKERS)

    def name_of(self, backend: Backend) -> str:
        """A backend that only runs one file goes by that file's name."""
        return backend.path.name if backend.kind.reads in ("tokenizer.json", "sentencepiece") else backend.kind.title

    def loaded_backends(self) -> Iterator[Backend]:
        for column in self.row.columns:
            with suppress(TokparityError, LoadError):
                yield self.backend(column.name)

    def load(self, column: Column, release: Release) -> Backend:
        backend = open_backend(column, release, self.workers, self.scratch())
        self._opened.append(backend)
        try:
            _ = backend.description
        except EngineError as error:
            raise LoadError(backend, error) from None
        return backend

    def with_edits(self, backend: Backend, edits: Sequence[Edit]) -> Backend:
        """The same engine on a scratch copy of its files."""
        key = ("edited", backend, repr(edits))
        return self.once(key, lambda: self.load(backend.column, edited(backend.release, edits, self.scratch())))

    def render(self, template: Template, chat: Chat) -> str:
        key = ("render", template.source, repr(template.tokens), repr(chat))
        return self.once(key, lambda: renderer.render(self.workers, template, chat))

    def warm(self, columns: Sequence[Column]) -> None:
        """Start these engines now, so that they import side by side."""
        for column in columns:
            with suppress(TokparityError):
                require_usable(column, self.release)
                self.workers.of(column).start()

    def sibling(self, row: Row) -> Model:
        """Another release on the same workers, which is closed with this one."""
        self.siblings.append(Model(row, self.plan, self.workers))
        return self.siblings[-1]

    def scratch(self) -> Path:
        self._scratch.append(Path(tempfile.mkdtemp(prefix="tokparity-")))
        return self._scratch[-1]

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """The result of `compute`, or its exception, the same each time."""
        if key not in self._remembered:
            try:
                self._remembered[key] = (compute(), None)
            except Exception as error:
                self._remembered[key] = (None, error)
        result, raised = self._remembered[key]
        if raised:
            raise raised
        return cast(T, result)

    def close(self) -> None:
        for sibling in self.siblings:
            sibling.close()
        for backend in self._opened:
            backend.close()
        for folder in self._scratch:
            shutil.rmtree(folder, ignore_errors=True)
        self._remembered.clear()
        self._opened.clear()

    def _first_backend(self, capability: Capability) -> Backend:
        for name in REFERENCES:
            if capability in self.plan.columns[name].kind.can:
                with suppress(InapplicableError):
                    return self.backend(name)
        try:
            return self.backend(NATIVE)
        except UnavailableError:
            return self.backend("gguf")  # enough for the checks that need ids but compare nothing


def per_model(compute: Callable[[Model], T]) -> Callable[[Model], T]:
    """Work that several checks share is done once for each model."""

    @wraps(compute)
    def remembered(model: Model) -> T:
        return model.once(compute, lambda: compute(model))

    return remembered
