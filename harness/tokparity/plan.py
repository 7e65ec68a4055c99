"""What one run is asked to do: which models, on which backends, and how hard."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tokparity.backends.kind import Capability, Kind
from tokparity.backends.kinds import endpoint as live
from tokparity.backends.protocol import Chat
from tokparity.backends.registry import Column, kinds
from tokparity.errors import TokparityError, suggest
from tokparity.fetching.folder_ggufs import ggufs_in
from tokparity.inputs.user_files import read_chats, read_corpus
from tokparity.manifest import Entry, Manifest
from tokparity.results import FILES, MOST_SHARDS, Profile, Shard
from tokparity.storage import digest, local_path
from tokparity.text import public_url

ALL = "all"  # for --backend: the usual ones, and every other that is installed


@dataclass(frozen=True)
class Effort:
    random_texts: int
    random_sequences: int
    drawn_for_a_property: int
    vocabulary_sample: int | None  # None for every entry
    run_lengths: tuple[int, ...]


EFFORTS: dict[Profile, Effort] = {
    "quick": Effort(25, 50, drawn_for_a_property=3, vocabulary_sample=2000, run_lengths=(300,)),
    "standard": Effort(300, 500, drawn_for_a_property=15, vocabulary_sample=None, run_lengths=(300, 2000)),
    "deep": Effort(5000, 20_000, drawn_for_a_property=400, vocabulary_sample=None, run_lengths=(300, 2000, 50_000)),
}


@dataclass(frozen=True)
class Row:
    """A row of the matrix. An entry has one, and one more for each GGUF after its first."""

    name: str
    entry: Entry
    gguf: str | None
    columns: tuple[Column, ...]

    @classmethod
    def first_of(cls, entry: Entry, columns: tuple[Column, ...]) -> Row:
        return cls(entry.name, entry, entry.gguf[0] if entry.gguf else None, columns)


class Plan(BaseModel):
    """It crosses to xdist's workers as JSON."""

    model_config = ConfigDict(frozen=True)

    manifest: Manifest
    endpoint: str | None = None
    endpoint_model: str | None = None
    only: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    profile: Profile = "standard"
    seed: int = 0
    corpus: Path | None = None
    chats: Path | None = None
    checks: tuple[Path, ...] = ()  # files and folders with the user's own
    shard: Shard | None = None
    no_cache: bool = False
    offline: bool = False
    strict: bool = False
    out: Path = Path("reports")
    finds_ggufs: bool = True  # in the folder of an entry that has no `gguf`

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Every backend that can be named, whether or not it was chosen."""
        columns = {name: Column(name, kind) for name, kind in kinds().items()}
        for name, extra in self.manifest.contents.backends.items():
            # Not resolved: a virtual environment's python is a link, and only the link finds its packages.
            paths = (path and str(local_path(path, self.manifest.folder)) for path in (extra.python, extra.program))
            columns[name] = Column(name, kinds()[extra.kind], *paths)
        if self.endpoint is not None:
            columns[live.KIND.name] = Column(live.KIND.name, self._endpoint_kind(self.endpoint))
        return columns

    @cached_property
    def rows(self) -> list[Row]:
        rows: list[Row] = []
        columns = self.columns.values()
        for entry in self.manifest.contents.models:
            if (self.only and entry.name not in self.only) or not self._is_in_shard(entry):
                continue
            chosen = tuple(column for column in columns if self._is_chosen(column, entry))
            ggufs = self._ggufs(entry)
            rows.append(Row(entry.name, entry, ggufs[0] if ggufs else None, chosen))
            readers = tuple(column for column in chosen if column.format.converted)
            file_names = [public_url(source).rpartition("/")[2] for source in ggufs]
            for source, file_name in dict(zip(ggufs[1:], file_names[1:], strict=True)).items():
                label = file_name if file_names.count(file_name) == 1 else public_url(source)
                rows.append(Row(f"{entry.name}+{label}", entry, source, readers))
        return rows

    @cached_property
    def corpus_texts(self) -> list[str]:
        return read_corpus(self.corpus) if self.corpus else []

    @cached_property
    def own_chats(self) -> dict[int, Chat]:
        return read_chats(self.chats) if self.chats else {}

    def parts(self, size: int) -> Iterator[Plan]:
        """Plans for at most `size` entries each, which together make this one."""
        entries = list({row.entry.name: row.entry for row in self.rows}.values())
        for start in range(0, len(entries), size):
            contents = self.manifest.contents.model_copy(update={"models": tuple(entries[start : start + size])})
            fields = {name: getattr(self, name) for name in Plan.model_fields}
            yield Plan.model_validate(fields | {"manifest": self.manifest.model_copy(update={"contents": contents})})

    def checked(self) -> Plan:
        if self.endpoint is None and self.endpoint_model is not None:
            raise TokparityError("--endpoint-model goes with --endpoint URL.")
        names = [entry.name for entry in self.manifest.contents.models]
        for option, values, choices in (
            ("--only", self.only, names),
            ("--backend", self.backends, [*self.columns, FILES, ALL]),
            ("--require", self.require, list(self.columns)),
        ):
            for value in values:
                if value not in choices:
                    raise TokparityError(f'{option}: there is no "{value}". {suggest(value, choices)}')
        for name in self.require:
            if self.backends and {name, ALL}.isdisjoint(self.backends):
                raise TokparityError(f"--require {name} cannot be met: add --backend {name}.")
        _ = self.corpus_texts, self.own_chats
        return self

    def choices(self, entry: Entry) -> list[tuple[str, ...]]:
        """The lists of backends that a column must be in."""
        return list(filter(None, (() if ALL in self.backends else self.backends, entry.backends)))

    def _endpoint_kind(self, url: str) -> Kind:
        entries = [entry for entry in self.manifest.contents.models if not self.only or entry.name in self.only]
        if len(entries) > 1:
            raise TokparityError("--endpoint is compared with one model. Give MODEL, or --only NAME.")
        names = (name for entry in entries for name in (entry.name, entry.hf, *entry.gguf) if name)
        return live.kind_at(url, self.endpoint_model, tuple(names))

    def _ggufs(self, entry: Entry) -> tuple[str, ...]:
        if self.finds_ggufs and entry.hf and "gguf" not in entry.model_fields_set:
            return ggufs_in(entry.hf, self.manifest.folder)
        return entry.gguf

    def _is_in_shard(self, entry: Entry) -> bool:
        """By name alone, so that adding a model moves no other."""
        return not self.shard or int(digest(entry.name), 16) % self.shard.count == self.shard.index - 1

    def _is_chosen(self, column: Column, entry: Entry) -> bool:
        if Capability.LIVE in column.kind.can:
            return True
        is_named = column.name in (*self.backends, *self.require, *entry.backends, *self.manifest.contents.backends)
        is_chosen = all(column.name in names for names in self.choices(entry))
        return is_chosen and (column.kind.by_default or is_named or (ALL in self.backends and bool(column.version)))


def parse_shard(text: str | None) -> Shard | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,5})/([0-9]{1,5})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MOST_SHARDS:
        raise TokparityError(f'--shard is "{text}". Give I/N with I from 1 to N, such as 2/4.')
    return Shard(index=int(match[1]), count=int(match[2]))


def choose_seed(profile: Profile, given: int | None) -> int:
    return given if given is not None else secrets.randbelow(2**31) if profile == "deep" else 0
