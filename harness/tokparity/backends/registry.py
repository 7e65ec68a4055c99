"""Finds the engines that tokparity knows, and describes the columns that they make in a report."""

import functools
import importlib
import pkgutil
import sys
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from tokparity.backends import kinds as kinds_package
from tokparity.backends.kind import Capability, Kind, version_numbers
from tokparity.backends.runtimes import Runtime, Server, find_program
from tokparity.backends.staging import READABLE, Staging
from tokparity.core.errors import TokparityError, UnavailableError, suggest
from tokparity.core.results import FILES, BackendInfo
from tokparity.release.release import Release

ENTRY_POINTS = "tokparity.backends"


@functools.cache
def built_in_kinds() -> dict[str, Kind]:
    """Return the `KIND` of each module in kinds/, by name. A module that is only part of an adapter starts with _."""
    found = []
    for module in pkgutil.iter_modules(kinds_package.__path__):
        if not module.name.startswith("_"):
            found.append(importlib.import_module(f"{kinds_package.__name__}.{module.name}").KIND)
    return {kind.name: kind for kind in sorted(found, key=lambda kind: kind.order)}


@functools.cache
def kinds() -> dict[str, Kind]:
    """Return the kinds that a backend can be: ours, and those that other packages register."""
    # The endpoint is a column only where --endpoint gives its address.
    found = {name: kind for name, kind in built_in_kinds().items() if Capability.LIVE not in kind.can}
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        backend = f"the backend {entry.value}"
        way_out = "Correct or uninstall it."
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
        reads="gguf" if READABLE[kind.reads].converted else "folder",
        uses_chat_template=kind.uses_chat_template,
        start=kind.start or None,
        start_from_hub=kind.start_from_hub or None,
    )


@dataclass(frozen=True)
class Column:
    """One column of the report: an engine, under its kind's name or under a name that models.yaml gives it."""

    name: str
    named_kind: Kind  # the kind that was asked for, which may not be the one that runs
    named_python: str | None = None  # the interpreter, if models.yaml names one
    named_program: str | None = None  # the server's program, if models.yaml names one

    @functools.cached_property
    def kind(self) -> Kind:
        """The kind that runs: the named one, or its stand-in if only that is installed."""
        stand_in = self.named_kind.stand_in
        if stand_in and not self.named_python and not _is_installed(self.named_kind) and _is_installed(stand_in):
            return stand_in
        return self.named_kind

    @property
    def title(self) -> str:
        """The heading in reports. A column that models.yaml adds goes by the name that it was given there."""
        return self.named_kind.column_title if self.name == self.named_kind.name else self.name

    @property
    def info(self) -> BackendInfo:
        """What the report says of this column."""
        changes = {
            "title": self.title,
            "version": self.version,
            "install": self.install,
            "uses_chat_template": self.uses_chat_template,
        }
        return described(self.named_kind).model_copy(update=changes)

    @property
    def reads_modelfile(self) -> bool:
        return self.kind.reads == "gguf-modelfile"

    @property
    def uses_chat_template(self) -> bool:
        """Whether the installed version runs Jinja templates. With none installed, the current one is meant."""
        since = self.kind.uses_chat_template_since
        if since is None:
            return self.kind.uses_chat_template
        return self.version is None or version_numbers(self.version) >= since

    @property
    def is_stood_in(self) -> bool:
        return self.kind is not self.named_kind

    @property
    def python(self) -> str:
        return self.named_python or _interpreter(self.kind)

    @property
    def runtime(self) -> Runtime:
        """The kind's runtime, with the program from models.yaml in place of the usual one."""
        runtime = self.kind.runtime
        program = self.named_program
        if not (program and isinstance(runtime, Server)):
            return runtime
        return replace(runtime, command=[program, *runtime.command[1:]], version=[program, *runtime.version[1:]])

    @property
    def staging(self) -> type[Staging]:
        return READABLE[self.kind.reads]

    @property
    def version(self) -> str | None:
        """The engine's version, or None if it is not installed."""
        return _version(self.runtime, self.kind.distribution, self.python)

    @property
    def install(self) -> str | None:
        """How to get the engine, or None if it is installed."""
        if self.version:
            return None
        if self.python == sys.executable:
            return self.kind.install
        return f"install {self.kind.distribution} for {self.python}"

    def misfit(self, problem: str) -> str:
        """Say that the adapter does not work with the installed version of the engine, and which versions would do."""
        title, supported = self.kind.title, self.kind.supported
        way_out = f"Use {title} {supported}, or update tokparity." if supported else "Update its adapter."
        return f"the adapter does not work with {title} {self.version} ({problem}). No model is at fault. {way_out}"

    def files_of(self, release: Release) -> Staging:
        """Return the files that this engine reads. Raise if the release has none, or if the engine is missing."""
        staging = self.staging(release)
        if self.version is None:
            raise UnavailableError(self.runtime.why_missing(self.kind.distribution))
        return staging


@functools.cache
def _version(runtime: Runtime, distribution: str, python: str) -> str | None:
    return runtime.installed_version(distribution, python)


def _is_installed(kind: Kind) -> bool:
    return _version(kind.runtime, kind.distribution, sys.executable) is not None


@functools.cache
def _interpreter(kind: Kind) -> str:
    """Return our interpreter, unless the engine is in an environment of its own and has its command on the PATH."""
    if kind.program and not _is_installed(kind) and (program := find_program(kind.program)):
        return str(Path(program).resolve().with_name("python"))
    return sys.executable
