"""What one run is asked to do: which models, on which backends, and how hard."""

from __future__ import annotations

import os
import re
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError, field_validator, model_validator

from tokparity.backends.kind import Capability, Kind
from tokparity.backends.kinds import endpoint as live
from tokparity.backends.registry import Column, kinds
from tokparity.config.manifest import Entry, Manifest
from tokparity.config.rows import Row, canonical_source, is_row_of, rows_of
from tokparity.core import progress
from tokparity.core.blame import PARTIES, parties_in
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.memo import remembered
from tokparity.core.results import FILES, FILES_TITLE, MOST_SHARDS, Profile, Shard
from tokparity.core.storage import cache_path, digest, local_path
from tokparity.core.text import listing, public_url
from tokparity.fetching import hub
from tokparity.fetching.gguf_sets import Finder
from tokparity.fetching.sources import fetch_release
from tokparity.inputs.chat_rows import OwnChat, read_chats
from tokparity.inputs.data_files import DataFile
from tokparity.inputs.user_files import read_corpus
from tokparity.release.release import Release

ALL = "all"  # for --backend: the usual ones, and every other that is installed


@dataclass(frozen=True)
class Effort:
    """How many inputs a profile tries."""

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


class Plan(BaseModel):
    """The models and options of one run. It is sent to xdist's workers as JSON."""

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
    chat_count: int = 0  # the conversations in `chats`, which `checked` counts
    max_length: PositiveInt | None = None
    checks: tuple[Path, ...] = ()  # files and folders with the user's own checks
    shard: Shard | None = None
    no_cache: bool = False
    offline: bool = False
    strict: bool = False
    fail_on: tuple[str, ...] = PARTIES
    out: Path = Path("reports")
    is_in_memory: bool = False  # the model's folder is a scratch copy, which no command may name
    finds_ggufs: bool = True  # whether to look for GGUFs in the folder of an entry that has no `gguf`
    listings: hub.Listings = {}  # filled as the rows are made

    @field_validator("fail_on")
    @classmethod
    def _read_parties(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        return parties_in(given)

    @model_validator(mode="before")
    @classmethod
    def _mark_listings_as_set(cls, data: Any) -> Any:
        """Pydantic leaves unset fields out of the JSON, and other processes need the listings."""
        return {"listings": {}} | data

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Every backend that can be named, whether or not it was chosen."""
        columns = {name: Column(name, kind) for name, kind in kinds().items()}
        for name, extra in self.manifest.contents.backends.items():
            # Not resolved: a virtual environment's python is a link, and only the link finds its packages.
            python = extra.python and str(local_path(extra.python, self.manifest.folder))
            program = extra.program and str(local_path(extra.program, self.manifest.folder))
            columns[name] = Column(name, kinds()[extra.kind], python, program)
        if self.endpoint is not None:
            columns[live.KIND.name] = Column(live.KIND.name, self._endpoint_kind(self.endpoint))
        return columns

    @cached_property
    def rows(self) -> list[Row]:
        return [row for entry in self._entries for row in self._rows_of(entry)]

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.manifest.folder, self.offline or hub.offline_by_environment(), self.listings)

    def title(self, column: str) -> str:
        """Return what readers call a column."""
        return FILES_TITLE if column == FILES else self.columns[column].title

    def rows_named(self, name: str) -> list[Row]:
        """Return all the rows of the entry with this name, or else the one row with this name."""
        entries = self.manifest.contents.models
        rows = [row for entry in entries if is_row_of(name, entry) for row in self._rows_of(entry)]
        found = [row for row in rows if row.entry.name == name] or [row for row in rows if row.name == name]
        if not found:
            names = [row.name for row in rows] or [entry.name for entry in entries]
            raise TokparityError(f'{self.manifest.path}: there is no model "{name}". {suggest(name, names)}')
        return found

    def one_row(self, rows: list[Row]) -> Row:
        """Pick the row for a command that takes one GGUF, and give it the columns of all these rows."""
        with_gguf = [row for row in rows if row.gguf]
        # Where models.yaml lists several files, the first stands for the entry.
        has_main_gguf = self.manifest.path and rows and rows[0].gguf and not rows[0].member
        if len(with_gguf) > 1 and not has_main_gguf:
            names = (row.name if self.manifest.path else public_url(str(row.gguf)) for row in with_gguf)
            problem = f"this command takes one GGUF, and there are {len(with_gguf)}"
            raise TokparityError(f"{problem}. Name one of them: {listing(names, limit=40)}")
        used = {column.name for row in rows for column in row.columns}
        columns = tuple(column for column in self.columns.values() if column.name in used)
        return replace((with_gguf or rows)[0], columns=columns)

    @remembered
    def left_out(self, name: str) -> list[str]:
        """List the GGUFs in an entry's folder or repository that none of its rows checks."""
        rows = [row for row in self.rows if row.entry.name == name]
        entry = rows[0].entry
        base = self.manifest.folder
        checked = {canonical_source(row.gguf, base) for row in rows if row.gguf}
        found = self.finder.with_the_model(entry.hf, entry.revision) if entry.hf else []
        return [member.name for member in found if canonical_source(member.source, base) not in checked]

    def release_of(self, row: Row) -> Release:
        """Fetch and open a row's files."""
        gguf = None if row.problem else row.gguf
        base = self.manifest.folder
        release = fetch_release(row.entry, gguf, base, offline=self.offline, member=row.member, known=self.listings)
        return replace(release, gguf_error=row.problem) if row.problem else release

    @cached_property
    def corpus_lines(self) -> dict[str, int]:
        """Each text of --corpus, with the line on which it first starts."""
        return read_corpus(self.corpus) if self.corpus else {}

    @property
    def corpus_texts(self) -> list[str]:
        return list(self.corpus_lines)

    def local_paths(self) -> Iterator[str]:
        """Yield the paths that this run was given or works in, in each way that a message may spell them."""
        base = self.manifest.folder
        given: list[Path | str | None] = [self.manifest.path, self.corpus, self.chats, *self.checks]
        for extra in self.manifest.contents.backends.values():
            given += [extra.python, extra.program]
        for entry in self.manifest.contents.models:
            given += [entry.hf, *entry.gguf, entry.exl2, entry.golden, entry.against]
            given += [consumer.path for consumer in entry.consumers]
        for source in (str(path) for path in given if path):
            if "://" in source:
                continue
            yield str(local_path(source, base))
            yield os.path.realpath(local_path(source, base))
            if source.startswith(("/", "~", "..")):  # any other is a hub id, or part of the project
                yield source
        for folder in (base, Path.cwd(), Path.home(), cache_path(), tempfile.gettempdir(), sys.prefix):
            yield f"{folder}/file"  # the caller takes each path's folder

    def own_chats(self) -> Iterator[OwnChat]:
        """Read the conversations of --chats, one at a time."""
        return read_chats(DataFile(self.chats)) if self.chats else iter(())

    def parts(self, size: int) -> Iterator[Plan]:
        """Split this plan into plans of at most `size` entries each."""
        entries = self._entries
        for start in range(0, len(entries), size):
            contents = self.manifest.contents.model_copy(update={"models": tuple(entries[start : start + size])})
            fields = {name: getattr(self, name) for name in Plan.model_fields}
            yield Plan.model_validate(fields | {"manifest": self.manifest.model_copy(update={"contents": contents})})

    def checked(self) -> Plan:
        """Return this plan, or raise if its options or the user's input files are wrong."""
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
        if self.max_length and not self.chats:
            raise TokparityError("--max-length goes with --chats FILE, which has the examples that it would cut.")
        _ = self.corpus_texts  # reading the user's files raises if they are malformed
        chat_count = self._count_chats()
        if not self.manifest.path:
            for row in self.rows:
                if row.problem:
                    raise row.problem
        elif self.finds_ggufs:
            # This fills `listings`. In models.yaml a row's problem is an error of one entry, and the others still run.
            _ = self.rows
        return self.model_copy(update={"chat_count": chat_count}) if chat_count else self

    def _count_chats(self) -> int:
        count = 0
        for count, _ in enumerate(self.own_chats(), start=1):
            if count % 1000 == 0:
                progress.count(f"reading: {count:,} conversations")
        return count

    def choices(self, entry: Entry) -> list[tuple[str, ...]]:
        """Return the limits that --backend and the entry's `backends:` set. A column runs only if it is in each."""
        from_option = () if ALL in self.backends else self.backends
        return [names for names in (from_option, entry.backends) if names]

    def _endpoint_kind(self, url: str) -> Kind:
        """Describe the server at --endpoint, with every name under which it might serve the model."""
        entries = [entry for entry in self.manifest.contents.models if not self.only or entry.name in self.only]
        if len(entries) > 1:
            raise TokparityError("--endpoint is compared with one model. Give MODEL, or --only NAME.")
        names: list[str | None] = []
        for entry in entries:
            names += [entry.name, entry.hf, *(row.gguf for row in self._rows_without_columns(entry))]
        return live.kind_at(url, self.endpoint_model, tuple(name for name in names if name))

    @cached_property
    def _entries(self) -> list[Entry]:
        entries = self.manifest.contents.models
        return [entry for entry in entries if (not self.only or entry.name in self.only) and self._is_in_shard(entry)]

    def _rows_of(self, entry: Entry) -> list[Row]:
        """Return an entry's rows with their columns. An engine that reads the model's folder runs only in the first."""
        first, *later = self._rows_without_columns(entry)
        chosen = tuple(column for column in self.columns.values() if self._is_chosen(column, entry))
        for_ggufs = tuple(column for column in chosen if column.staging.converted)
        for_first = chosen
        if first.member:  # the entry is a set of GGUFs, with no folder of its own
            for_ggufs = tuple(column for column in chosen if column in for_ggufs or Capability.LIVE in column.kind.can)
            for_first = for_ggufs
        elif later and not first.gguf:
            for_first = tuple(column for column in chosen if column not in for_ggufs)
        return [replace(first, columns=for_first), *(replace(row, columns=for_ggufs) for row in later)]

    def _rows_without_columns(self, entry: Entry) -> list[Row]:
        return rows_of(entry, self.manifest, self.finder, finds_ggufs=self.finds_ggufs)

    def _is_in_shard(self, entry: Entry) -> bool:
        """The shard depends on the entry's name alone, so that adding a model moves no other."""
        return not self.shard or int(digest(entry.name), 16) % self.shard.count == self.shard.index - 1

    def _is_chosen(self, column: Column, entry: Entry) -> bool:
        if Capability.LIVE in column.kind.can:
            return True
        is_named = column.name in (*self.backends, *self.require, *entry.backends, *self.manifest.contents.backends)
        if not all(column.name in names for names in self.choices(entry)):
            return False
        return column.kind.by_default or is_named or (ALL in self.backends and bool(column.version))


@contextmanager
def checking_options() -> Iterator[None]:
    """Turn a value that pydantic refuses into an error that names the option."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        raise TokparityError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def parse_shard(text: str | None) -> Shard | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,5})/([0-9]{1,5})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MOST_SHARDS:
        raise TokparityError(f'--shard is "{text}". Give I/N with I from 1 to N, such as 2/4.')
    return Shard(index=int(match[1]), count=int(match[2]))


def choose_seed(profile: Profile, given: int | None) -> int:
    if given is not None:
        return given
    return secrets.randbelow(2**31) if profile == "deep" else 0
