"""The rows of the matrix that an entry stands for: its model, and each of its GGUFs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tokparity.backends.registry import Column
from tokparity.config.manifest import Entry, Manifest
from tokparity.core.errors import TokparityError
from tokparity.core.storage import local_path
from tokparity.core.text import public_url
from tokparity.fetching.gguf_sets import Finder, Member, first_part
from tokparity.fetching.sources import CONVERT


@dataclass(frozen=True)
class Row:
    """`NAME` is the model with a GGUF that is listed first, and each other is `NAME+FILE`."""

    name: str
    entry: Entry
    gguf: str | None
    columns: tuple[Column, ...] = ()
    member: Member | None = None  # where its GGUF was found in a folder, by a glob or in a repository
    problem: TokparityError | None = None  # why one of those gave no file

    @classmethod
    def first_of(cls, entry: Entry, columns: tuple[Column, ...]) -> "Row":
        return cls(entry.name, entry, entry.gguf[0] if entry.gguf else None, columns)

    @property
    def is_gguf_elsewhere(self) -> bool:
        """It is no file on this machine."""
        return bool(self.gguf and (self.gguf == CONVERT or "://" in self.gguf))


def rows_of(entry: Entry, manifest: Manifest, finder: Finder, *, finds_ggufs: bool) -> list[Row]:
    """The name of a set's member depends on no other file, so adding one moves no row of a baseline."""
    is_open = entry.hf and "gguf" not in entry.model_fields_set
    if entry.hf and is_open and (source := finder.as_a_set(entry.hf, entry.revision)):
        entry = entry.model_copy(update={"hf": None, "revision": None, "gguf": (source,)})
    listed, members, problems = list[str](), list[Member](), dict[str, TokparityError]()
    if manifest.globbed:
        members = finder.from_the_shell(entry.gguf)
    elif entry.hf and is_open and finds_ggufs:
        members = finder.beside_the_model(entry.hf)
    for source in () if manifest.globbed else entry.gguf:
        try:
            found = None if source == CONVERT else finder.members(source)
        except TokparityError as error:
            found, problems[source] = None, error
        members += found or []
        listed += [] if found else [source]
    rows = [Row(name, entry, source, problem=problems.get(source)) for name, source in _named(entry, listed)]
    if entry.hf and not (rows and rows[0].name == entry.name):
        rows.insert(0, Row(entry.name, entry, None))
    seen = {identity(source, manifest.folder) for source in listed}
    for member in members:
        if (file := identity(member.source, manifest.folder)) not in seen:
            seen.add(file)
            label = member.name if manifest.globbed or len(entry.gguf) < 2 else _in_full(member)
            name = entry.name if manifest.path or entry.hf else _set_name(entry, member)
            rows.append(Row(f"{name}+{label}", entry, member.source, member=member))
    return rows


def identity(gguf: str, base: Path) -> str:
    """The same for every way to write one file."""
    source = first_part(gguf)
    return source if "://" in source else os.path.normpath(local_path(source, base))


def _named(entry: Entry, listed: list[str]) -> Iterator[tuple[str, str]]:
    """The GGUFs that are listed one by one, each with its row's name."""
    file_names = [public_url(source).rpartition("/")[2] for source in listed]
    pairs = list(zip(listed, file_names, strict=True))
    if listed and listed[0] == entry.gguf[0]:
        yield entry.name, pairs.pop(0)[0]
    for source, file_name in dict(pairs).items():
        yield f"{entry.name}+{file_name if file_names.count(file_name) == 1 else public_url(source)}", source


def _set_name(entry: Entry, member: Member) -> str:
    """A glob on the command line goes by its folder, unless --name is given."""
    source = entry.gguf[0]
    if not member.home or entry.name not in (Path(source).name, public_url(source).rpartition("/")[2] or source):
        return entry.name
    return member.source.partition("@")[0].rpartition("/")[2] if member.commit else member.home.resolve().name


def _in_full(member: Member) -> str:
    """Among several sources, where two may have files of one name."""
    return f"{member.of.removeprefix('hf://').rstrip('/')}/{member.name}" if member.commit else member.source
