"""Statuses, places, findings and the report. The pydantic classes here define report.json."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tokparity.core.storage import digest
from tokparity.core.text import quote

FILES = "files"  # the column of the checks that need no engine
FILES_TITLE = "model files"
GGUF = "gguf"  # stands for the converted file in an Edit, whatever it is called
IN_MEMORY = "in memory"  # the source of a model that has no files
CONVERT = "convert"  # in place of a GGUF's name, it asks for llama.cpp's converter to make one
MOST_SHARDS = 10_000
WITHHELD = "withheld"
MOST_LINES = 8
TRAINED_START, TRAINED_END = "⟦", "⟧"  # they enclose the tokens of an example that count in the loss

Blame = Literal["model", "conversion", "engine", "consumer", "unknown"]
Profile = Literal["quick", "standard", "deep"]


class Status(StrEnum):
    """A grade, listed from least to most alarming. Findings use note, known, warn and fail; cells use all but note."""

    INAPPLICABLE = "inapplicable"
    SKIPPED = "skipped"
    PASS = "pass"
    NOTE = "note"
    KNOWN = "known"
    WARN = "warn"
    FAIL = "fail"
    ERROR = "error"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @property
    def ran(self) -> bool:
        return self not in (Status.INAPPLICABLE, Status.SKIPPED, Status.ERROR)


_RANKS = {status: rank for rank, status in enumerate(Status)}


class Support(StrEnum):
    """What a chat template does with one feature of conversations."""

    WORKS = "works"
    REFUSED = "refused"
    WRONG = "silently wrong"
    NOT_OFFERED = "not offered"


class Proof(StrEnum):
    """What happened when a fix's edits were applied to a scratch copy of the release."""

    CURED = "cured"
    NOT_CURED = "not cured"
    COULD_NOT_TRY = "could not try"


def mildest(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=_RANKS.__getitem__)


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=_RANKS.__getitem__, default=Status.INAPPLICABLE)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)


class Example(Frozen):
    """An input, with the ids or the text that it should give and what it gave."""

    text: str
    expected: tuple[int, ...] | str | None = None
    actual: tuple[int, ...] | str | None = None
    expected_pieces: tuple[str, ...] | None = None
    actual_pieces: tuple[str, ...] | None = None
    expected_from: str | None = None
    actual_from: str | None = Field(default=None, description="What gave `actual`, if not the cell's engine.")
    outline: str | None = Field(
        default=None,
        description="For a trainer's example, `text` without the user's words. Both have ⟦ ⟧ around trained tokens.",
    )


class Edit(Frozen):
    """One change to a release. `file` is a file of its folder, or "gguf".

    `rebuild` copies from the source. `splice` puts `value` in place of a span of the string at `key`, or of the whole
    file where the key is empty.
    """

    file: str
    key: tuple[str | int, ...]
    action: Literal["set", "remove", "rebuild", "splice"] = "set"
    value: Any = None
    span: tuple[int, int] | None = Field(
        default=None, description="A splice's character offsets in the unedited string. A file's CRLF counts as one."
    )

    def clashes_with(self, other: Edit) -> bool:
        """Tell whether two edits change the same thing. Separate spans of one string do not."""
        if (self.file, self.key) != (other.file, other.key):
            return False
        if self.span is None or other.span is None:
            return True
        return self.span[0] <= other.span[1] and other.span[0] <= self.span[1]


@dataclass(frozen=True)
class Place:
    """A file of a release, and the path of keys to a value in it."""

    file: str
    key: tuple[str | int, ...] = ()
    converted: bool = False  # a converter made this file from the others
    line: int | None = None

    @property
    def field(self) -> str:
        return ".".join(map(str, self.key))

    @property
    def blame(self) -> Blame:
        return "conversion" if self.converted else "model"

    def __str__(self) -> str:
        location = f"{self.file}:{self.line}" if self.line else self.file
        return f"{location}: {self.field}" if self.key else location

    def child(self, *key: str | int) -> Place:
        return replace(self, key=(*self.key, *key))

    def set_to(self, value: Any) -> Edit:
        return Edit(file=GGUF if self.converted else self.file, key=self.key, value=value)

    def removed(self) -> Edit:
        return Edit(file=GGUF if self.converted else self.file, key=self.key, action="remove")

    def spliced(self, start: int, end: int, text: str) -> Edit:
        """Make the edit that replaces the characters from `start` up to `end` of the string here with `text`."""
        file = GGUF if self.converted else self.file
        return Edit(file=file, key=self.key, action="splice", span=(start, end), value=text)


@dataclass(frozen=True)
class Setting:
    """A place, and the value that it holds. None means that the field is absent."""

    place: Place
    stored: Any

    @property
    def ids(self) -> list[int]:
        return as_ids(self.stored)


def as_ids(value: int | list[int] | None) -> list[int]:
    """Read a field such as eos_token_id, which may be absent, one id or a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, list) else [value]


class FindingPlace(Frozen):
    """The file and the field at fault. Both are empty where the fault is an engine's."""

    file: str = ""
    field: str = ""
    line: int | None = None


def identity_of(code: str, place: FindingPlace | None, values: dict[str, Any] | None) -> tuple[str, str]:
    """A finding is identified by its code, place and values, and never by its words."""
    return code, json.dumps([place and dict(place), values], sort_keys=True)


class PrivateSource(Frozen):
    """The lines of a user's own file that a finding quotes: --chats, --corpus or a golden file."""

    file: str
    lines: tuple[int, ...] = Field(description="The first few line numbers.")
    count: int
    unit: Literal["line", "row"] = Field(default="line", description="Parquet and a JSON array have rows, from 1.")

    @classmethod
    def of(cls, path: Path, lines: Iterable[int], unit: Literal["line", "row"] = "line") -> PrivateSource:
        ordered = sorted(set(lines))
        return cls(file=path.name, lines=tuple(ordered[:MOST_LINES]), count=len(ordered), unit=unit)

    def __str__(self) -> str:
        if not self.lines:
            return self.file
        more = f" and {self.count - len(self.lines):,} more" if self.count > len(self.lines) else ""
        return f"{self.file}, {self.unit}{'' if self.count == 1 else 's'} {', '.join(map(str, self.lines))}{more}"


SOME_PRIVATE_TEXT = PrivateSource(file="your own text", lines=(), count=0)  # where the lines are not known


class Identified(Frozen):
    """A finding is identified by its code, place and values. One that has neither is identified by its cause."""

    code: str
    status: Status
    cause: str
    place: FindingPlace | None = None
    values: dict[str, Any] | None = None
    grade: Status | None = Field(default=None, description="The status that a known finding would otherwise have.")

    @property
    def has_values(self) -> bool:
        return self.place is not None or self.values is not None

    @property
    def withheld_values(self) -> dict[str, Any]:
        """A digest that stands in for the values wherever they might show private text."""
        if self.values and WITHHELD in self.values:
            return self.values
        text = json.dumps(self.values, sort_keys=True) if self.has_values else self.cause
        return {WITHHELD: digest(text)[:12]}

    @property
    def identity(self) -> tuple[str, str]:
        """The key by which findings are compared. It is the same whether or not the values are withheld."""
        return identity_of(self.code, self.place, self.withheld_values)


class Finding(Identified):
    """One cause of trouble. `proved` means that the fault went when `edits` were applied to a scratch copy."""

    blame: Blame
    summary: str
    fix: str
    examples: tuple[Example, ...] = ()
    chat: dict[str, Any] | None = Field(default=None, description="The smallest conversation that shows it.")
    reproduce: str | None = None
    edits: tuple[Edit, ...] = ()
    risk: str | None = Field(default=None, description="Why the edits are unsafe. Without it they are safe.")
    proof: Proof | None = Field(default=None, description="Absent if no check tries such edits.")
    proved: bool = False
    odd_one_out: str | None = None
    accepted: str | None = Field(default=None, description="The reason that models.yaml gives for a known finding.")

    private: PrivateSource | None = None
    anchor: str | None = Field(
        default=None, description="Its link on a site of 0.2.0 or before, if its values are withheld."
    )

    @property
    def gravity(self) -> Status:
        """The grade, whether or not the finding is accepted. One that was accepted before 0.2.0 counts as a failure."""
        return (self.grade or Status.FAIL) if self.status is Status.KNOWN else self.status

    @property
    def safety(self) -> Literal["safe", "unsafe", "manual"]:
        """`tokparity fix` applies a safe fix, and an unsafe one only when asked. A manual fix has no edits."""
        if not self.edits:
            return "manual"
        return "unsafe" if self.risk else "safe"

    def but(self, **changes: object) -> Finding:
        return self.model_copy(update=changes)


class Cell(Frozen):
    """The result of one check on one model and backend. A cell that did not run has a reason."""

    model: str
    backend: str
    check: str
    status: Status
    inputs: int = 0
    seconds: float = 0.0
    reason: str | None = None
    findings: tuple[Finding, ...] = ()
    cached: bool = Field(default=False, description="It was reused from an earlier run, or a model with these files.")
    started: str | None = Field(default=None, description="In a site's report, the run that last made this check.")

    @property
    def place(self) -> tuple[str, str, str]:
        return self.model, self.backend, self.check


def cell_status(findings: Iterable[Finding]) -> Status:
    """Return the worst grade among a cell's findings. A cell with only notes passes."""
    status = worst(finding.status for finding in findings)
    return status if status.rank > Status.NOTE.rank else Status.PASS


class Token(Frozen):
    """A token as a file or an engine names it. The id or the text is absent if the vocabulary has no match."""

    id: int | None = None
    text: str | None = None

    def __str__(self) -> str:
        return f"{self.id} {'(not in the vocabulary)' if self.text is None else quote(self.text)}"


class TokenView(Frozen):
    """The special tokens and the stop set, as one file or one engine has them."""

    roles: dict[str, Token] = {}
    stops: tuple[Token, ...] | None = None


class Overview(Frozen):
    """What a check adds to the report beside its findings. The fields are those of ModelInfo and BackendInfo."""

    tokens: dict[str, TokenView] = {}
    fingerprints: dict[str, str] | None = None
    features: dict[str, Support] | None = None
    settings: dict[str, dict[str, str]] | None = None
    flags: dict[str, dict[str, str]] | None = None
    build: str | None = None


class ModelInfo(Frozen):
    """What a run has learned about one model, apart from its findings."""

    source: str
    revision: str | None = None
    is_pinned: bool | None = Field(default=None, description="The user asked for this revision.")
    gguf: str | None = None
    modelfile: str | None = Field(
        default=None, description="The path of the GGUF's Modelfile. It is empty for one that is not a local file."
    )
    seed: int | None = Field(default=None, description="In a merged report, its seed if that is not the run's.")
    tokens: dict[str, TokenView] = Field(default={}, description="Its special tokens, by file name or backend.")
    fingerprints: dict[str, str] | None = Field(
        default=None, description="Digests of what the gate keeps from changing."
    )
    files: dict[str, str] | None = Field(default=None, description="Digests of the folder and of the GGUF's header.")
    is_adapter: bool | None = Field(default=None, description="Engines were given it as if merged into its base.")
    features: dict[str, Support] | None = Field(default=None, description="What its chat template supports.")
    use: tuple[str, ...] | None = Field(default=None, description="What the model is for, if the user said so.")
    settings: dict[str, dict[str, str]] | None = Field(
        default=None, description="By backend: the settings that make it stop and parse correctly, and where they go."
    )
    flags: dict[str, dict[str, str]] | None = Field(
        default=None, description="By backend: the flags that its start command needs, for stops and for parsers."
    )
    narrowed: Literal["some checks", "own checks"] | None = Field(
        default=None, description="The run chose among the checks, or ran only the user's own."
    )
    started: str | None = Field(default=None, description="In a site's report, the run that it is taken from.")
    versions: dict[str, str] | None = Field(default=None, description="In a site's report, the engines of that run.")
    unchecked: tuple[str, ...] | None = Field(default=None, description="What the run left out, and how to check it.")

    def joined(self, other: ModelInfo) -> ModelInfo:
        """Add what another cell, or another part of the run, has learned about the model."""
        learned = {name: getattr(self, name) or getattr(other, name) for name in ("fingerprints", "files", "features")}
        for name in ("settings", "flags"):
            ours, theirs = getattr(self, name) or {}, getattr(other, name) or {}
            by_column = {column: ours.get(column, {}) | theirs.get(column, {}) for column in ours | theirs}
            learned[name] = by_column or None

        return self.model_copy(update=learned | {"tokens": self.tokens | other.tokens})


class BackendInfo(Frozen):
    """The version and description of one engine."""

    version: str | None = None
    build: str | None = Field(default=None, description="The engine's own version, if `version` is a binding's.")
    install: str | None = Field(default=None, description="How to get a backend that is not installed.")
    title: str | None = Field(default=None, description="What readers call the engine.")
    description: str | None = None
    order: int | None = Field(default=None, description="Its place among the columns.")
    is_deployed: bool | None = Field(default=None, description="People run models with it.")
    reads: Literal["folder", "gguf"] | None = Field(default=None, description="Which of a release's files it loads.")
    uses_chat_template: bool | None = Field(default=None, description="Its prompts come from the Jinja template.")
    start: str | None = Field(default=None, description="The command that starts it, with {model} or {gguf}.")
    start_from_hub: str | None = Field(default=None, description="The same for a hub's GGUF, with {repo} and {file}.")

    @property
    def full_version(self) -> str:
        version = self.version or ""
        return f"{version} ({self.build})" if self.build else version

    @classmethod
    def joined(cls, infos: Collection[BackendInfo]) -> BackendInfo:
        """Describe results that are not all from one version, by listing every version."""
        listed = {key: {getattr(info, key) for info in infos} - {None} for key in ("version", "build", "install")}
        first = next(iter(infos))
        return first.model_copy(update={key: ", ".join(sorted(values)) or None for key, values in listed.items()})


class Shard(Frozen):
    """Part `index` of `count`. The shards of one run have the same `selection`: a digest of what was asked for."""

    index: int = Field(ge=1)
    count: int = Field(ge=1, le=MOST_SHARDS)
    selection: str = ""

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


class RunInfo(Frozen):
    """When and how a run was made."""

    tokparity: str
    started: str
    profile: Profile
    seed: int
    seconds: float = 0.0
    shard: Shard | None = None


class StaleKnown(Frozen):
    """A `known:` entry that matched no finding."""

    model: str
    code: str
    place: str


class Report(Frozen):
    """Everything that a run found. Every other output is made from this."""

    schema_version: Literal[1] = Field(alias="schema")
    complete: bool
    run: RunInfo
    backends: dict[str, BackendInfo]
    models: dict[str, ModelInfo]
    checks: dict[str, str] = Field(default={}, description="The rule of each check, by id.")
    results: tuple[Cell, ...]
    stale: tuple[StaleKnown, ...] = ()
    folders: tuple[str, ...] | None = Field(
        default=None, description="The local folders that it names. A site has none."
    )

    def title(self, column: str) -> str:
        """Return what readers call a column. Ids such as `hf` are for commands and files."""
        if column == FILES:
            return FILES_TITLE
        return self.backends.get(column, BackendInfo()).title or column

    def naming_folders(self, candidates: Iterable[str]) -> Report:
        """Record which of these local folders the report mentions, so that `publish` can take them out."""
        cells_with_text = tuple(cell for cell in self.results if cell.findings or cell.reason)
        text = json.dumps(self.model_copy(update={"results": cells_with_text, "folders": None}).model_dump())
        mentioned = sorted(folder for folder in set(candidates) if json.dumps(folder)[1:-1] in text)
        return self.model_copy(update={"folders": tuple(mentioned) or None})
