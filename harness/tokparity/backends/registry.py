"""The engines that tokparity knows, and the columns that they make."""

import functools
import importlib
import pkgutil
import sys
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from tokparity.backends import kinds as kinds_package
from tokparity.backends.kind import Capability, Kind
from tokparity.backends.runtimes import Runtime, Server, find_program
from tokparity.backends.staging import READABLE, Staging
from tokparity.core.errors import TokparityError, UnavailableError, suggest
from tokparity.core.results import FILES, BackendInfo
from tokparity.release.release import Release

ENTRY_POINTS = "tokparity.backends"


@functools.cache
def built_in_kinds() -> dict[str, Kind]:
    """Return the `KIND` of each module in kinds/, by name. A module that is only part of an adapter starts with _."""
    names = (module.name for module in pkgutil.iter_modules(kinds_package.__path__) if not module.name.startswith("_"))
    found = (importlib.import_module(f"{kinds_package.__name__}.{name}").KIND for name in names)
    return {kind.name: kind for kind in sorted(found, key=lambda kind: kind.order)}


@functools.cache
def kinds() -> dict[str, Kind]:
    """Return the kinds that a backend can be: ours, and those that other packages register."""
    # The endpoint is a column only where --endpoint gives its address.
    found = {name: kind for name, kind in built_in_kinds().items() if Capability.LIVE not in kind.can}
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


def described(kind: Kind) -> BackendInfo:
    """Return what reports say of an engine, whichever version of it is installed."""
    return BackendInfo(
        title=kind.column_title,
        description=kind.description or None,
        order=kind.order,
        is_deployed=kind.is_deployed,
        start=kind.start or None,
    )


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
    def title(self) -> str:
        """A column that models.yaml adds goes by the name that it was given there."""
        return self.named_kind.column_title if self.name == self.named_kind.name else self.name

    @property
    def info(self) -> BackendInfo:
        """What the report says of this column."""
        changes = {"title": self.title, "version": self.version, "install": self.install}
        return described(self.named_kind).model_copy(update=changes)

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
