"""The rows of the matrix that an entry stands for: its model, and each of its GGUFs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tokparity.backends.registry import Column
from tokparity.config.manifest import Entry, Manifest
from tokparity.core.errors import TokparityError
from tokparity.core.results import CONVERT
from tokparity.core.storage import local_path
from tokparity.core.text import public_url
from tokparity.fetching.gguf_sets import Finder, Member, first_part


@dataclass(frozen=True)
class Row:
    """One row of the matrix. `NAME` is the model with its first listed GGUF, and each other GGUF is `NAME+FILE`."""

    name: str
    entry: Entry
    gguf: str | None
    columns: tuple[Column, ...] = ()
    member: Member | None = None  # set if the GGUF was found in a folder, by a glob or in a repository
    problem: TokparityError | None = None  # why that folder, glob or repository gave no file

    @classmethod
    def first_of(cls, entry: Entry, columns: tuple[Column, ...]) -> "Row":
        return cls(entry.name, entry, entry.gguf[0] if entry.gguf else None, columns)

    @property
    def is_gguf_elsewhere(self) -> bool:
        """Whether the GGUF is remote or yet to be converted, and so is no file on this machine."""
        return bool(self.gguf and (self.gguf == CONVERT or "://" in self.gguf))


def rows_of(entry: Entry, manifest: Manifest, finder: Finder, *, finds_ggufs: bool) -> list[Row]:
    """Return an entry's rows: first the model, then the GGUFs listed one by one, then those found in sets."""
    has_gguf_key = "gguf" in entry.model_fields_set
    if entry.hf and not has_gguf_key:
        gguf_set = finder.as_a_set(entry.hf, entry.revision)
        if gguf_set:
            entry = entry.model_copy(update={"hf": None, "revision": None, "gguf": (gguf_set,)})

    listed: list[str] = []
    members: list[Member] = []
    problems: dict[str, TokparityError] = {}
    if manifest.globbed:
        members = finder.from_the_shell(entry.gguf)
    else:
        if entry.hf and not has_gguf_key and finds_ggufs:
            members = finder.beside_the_model(entry.hf)
        for source in entry.gguf:
            try:
                found = None if source == CONVERT else finder.members(source)
            except TokparityError as error:
                found = None
                problems[source] = error
            if found:
                members += found
            else:
                listed.append(source)

    rows = [Row(name, entry, source, problem=problems.get(source)) for name, source in _name_listed(entry, listed)]
    if entry.hf and not (rows and rows[0].name == entry.name):
        rows.insert(0, Row(entry.name, entry, None))
    taken = {canonical_source(source, manifest.folder) for source in listed}
    for member in members:
        file = canonical_source(member.source, manifest.folder)
        if file not in taken:
            taken.add(file)
            rows.append(Row(_name_member(entry, member, manifest), entry, member.source, member=member))
    return rows


def is_row_of(row_name: str, entry: Entry) -> bool:
    return row_name == entry.name or row_name.startswith(f"{entry.name}+")


def canonical_source(gguf: str, base: Path) -> str:
    """Spell a GGUF's path or address so that all ways to write one file compare equal."""
    source = first_part(gguf)
    return source if "://" in source else os.path.normpath(local_path(source, base))


def _name_listed(entry: Entry, listed: list[str]) -> Iterator[tuple[str, str]]:
    """Yield a row name and a source for each GGUF that is listed as a single file."""
    file_names = [_last_part(source) for source in listed]
    if listed and listed[0] == entry.gguf[0]:
        yield entry.name, listed[0]
        listed = listed[1:]
    for source in dict.fromkeys(listed):
        is_unique = file_names.count(_last_part(source)) == 1
        label = _last_part(source) if is_unique else public_url(source)
        yield f"{entry.name}+{label}", source


def _name_member(entry: Entry, member: Member, manifest: Manifest) -> str:
    """Name the row of a GGUF in a set. No other file affects the name, so adding one moves no row of a baseline."""
    if manifest.globbed or len(entry.gguf) < 2:
        label = member.name
    elif member.commit:  # two of the entry's sources may have files of one name, so the label includes the source
        label = f"{member.of.removeprefix('hf://').rstrip('/')}/{member.name}"
    else:
        label = member.source
    prefix = entry.name if manifest.path or entry.hf else _name_of_set(entry, member)
    return f"{prefix}+{label}"


def _name_of_set(entry: Entry, member: Member) -> str:
    """Name a set that was given on the command line after its folder or repository, unless --name was given."""
    source = entry.gguf[0]
    has_default_name = entry.name in (Path(source).name, _last_part(source) or source)
    if not member.home or not has_default_name:
        return entry.name
    if member.commit:
        repo = member.source.partition("@")[0]
        return repo.rpartition("/")[2]
    return member.home.resolve().name


def _last_part(source: str) -> str:
    return public_url(source).rpartition("/")[2]
