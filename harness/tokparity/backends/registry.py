"""The engines that tokparity knows, and the columns that they make."""

import functools
import importlib
import sys
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from tokparity.backends.kind import Kind
from tokparity.backends.runtimes import Runtime, Server, find_program
from tokparity.backends.staging import READABLE, Staging
from tokparity.core.errors import TokparityError, UnavailableError, suggest
from tokparity.core.results import FILES
from tokparity.release.release import Release

ENTRY_POINTS = "tokparity.backends"
# The modules of kinds/, in the order of their columns.
_BUILT_IN = (
    "tokenizers", "transformers", "sentencepiece", "mistral_common", "tiktoken", "llama_cpp", "rebuilt", "exllamav2",
    "transformers_gguf", "mistralrs", "llama_server", "ollama", "vllm", "mlx", "minijinja", "huggingface_js",
)  # fmt: skip


@functools.cache
def kinds() -> dict[str, Kind]:
    """Ours, and those that other packages register."""
    ours = (importlib.import_module(f"tokparity.backends.kinds.{name}").KIND for name in _BUILT_IN)
    found = {kind.name: kind for kind in ours}
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        backend, way_out = f"the backend {entry.value}", "Correct or uninstall it."
        try:
            kind = entry.load()
        except Exception as error:
            raise TokparityError(f"{backend} cannot be imported: {error}. {way_out}") from error
        if not isinstance(kind, Kind) or kind.name in (*found, FILES):
            raise TokparityError(f"{backend} is not a Kind with a new name. {way_out}")
        if kind.reads not in READABLE:
            raise TokparityError(f'{backend} reads the unknown format "{kind.reads}". {suggest(kind.reads, READABLE)}')
        found[kind.name] = kind
    return found


@dataclass(frozen=True)
class Column:
    """A backend as the matrix shows it: a kind, under its own name or one from models.yaml."""

    name: str
    named_kind: Kind
    named_python: str | None = None
    named_program: str | None = None

    @functools.cached_property
    def kind(self) -> Kind:
        """The one that runs."""
        if (other := self.named_kind.stand_in) and not self.named_python:
            return next(filter(_is_here, (self.named_kind, other)), self.named_kind)
        return self.named_kind

    @property
    def is_stood_in(self) -> bool:
        return self.kind is not self.named_kind

    @property
    def python(self) -> str:
        return self.named_python or _interpreter(self.kind)

    @property
    def runtime(self) -> Runtime:
        runtime, program = self.kind.runtime, self.named_program
        if not (program and isinstance(runtime, Server)):
            return runtime
        return replace(runtime, command=[program, *runtime.command[1:]], version=[program, *runtime.version[1:]])

    @property
    def staging(self) -> type[Staging]:
        return READABLE[self.kind.reads]

    @property
    def version(self) -> str | None:
        """None when the engine is not installed."""
        return _version(self.runtime, self.kind.distribution, self.python)

    @property
    def install(self) -> str | None:
        """How to get the engine, if it is missing."""
        elsewhere = f"install {self.kind.distribution} for {self.python}"
        return None if self.version else self.kind.install if self.python == sys.executable else elsewhere

    def files_of(self, release: Release) -> Staging:
        """Raises if the release has nothing for this engine, or the engine is not here."""
        staging = self.staging(release)
        if self.version is None:
            raise UnavailableError(self.runtime.absence(self.kind.distribution))
        return staging


@functools.cache
def _version(runtime: Runtime, distribution: str, python: str) -> str | None:
    return runtime.installed_version(distribution, python)


def _is_here(kind: Kind) -> bool:
    return _version(kind.runtime, kind.distribution, sys.executable) is not None


@functools.cache
def _interpreter(kind: Kind) -> str:
    """Ours, unless the engine is in an environment of its own and has its command on the PATH."""
    program = kind.program and not _is_here(kind) and find_program(kind.program)
    return str(Path(program).resolve().with_name("python")) if program else sys.executable
