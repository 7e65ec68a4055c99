"""models.yaml: its format, and errors that name the line."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)

from tokparity.core.documents import Document, Key, read_yaml
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.results import CONVERT, FILES
from tokparity.core.storage import local_path
from tokparity.core.text import public_url
from tokparity.fetching.gguf_sets import has_tag
from tokparity.fetching.sources import split_revision


def _own_variable(name: str) -> str:
    if not name.isidentifier() or name in ("messages", "tools", "add_generation_prompt"):
        raise ValueError("name a variable of the chat template's own, such as voice")
    return name


T = TypeVar("T")
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Text = Annotated[str, Field(min_length=1)]
_OWNS_PLAIN_PARSER_NAMES = "vllm"
# Servers name their parsers differently, so each has its own. A name that stands alone is vLLM's.
ParserNames = Annotated[
    dict[Text, Text],
    BeforeValidator(lambda value: {_OWNS_PLAIN_PARSER_NAMES: value} if value and isinstance(value, str) else value),
]
VariableName = Annotated[str, AfterValidator(_own_variable)]
Use = Literal["chat", "completion", "embedding", "training"]


class Section(BaseModel):
    """A mapping in models.yaml. It refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, data: Any) -> Any:
        """Give an empty key its default. `known:` is left empty when someone deletes its last entry."""
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields.items()
        has_default = {name for name, field in fields if not field.is_required() and field.default is not None}
        return {key: value for key, value in data.items() if value is not None or key not in has_default}


class Expect(Section):
    """The special tokens that a model must have, each as a text or an id. A role set to null must be absent."""

    bos: Text | None = None
    eos: Text | None = None
    unk: Text | None = None
    pad: Text | None = None
    stops: OneOrMore[Text] = ()


class KnownPlace(Section):
    """The file and field of an accepted finding."""

    file: str = ""
    field: str = ""


class Known(Section):
    """A finding that the user accepts. Each optional key narrows which findings it matches."""

    code: Text
    reason: Text
    backend: OneOrMore[Text] = ()
    check: Text | None = None
    place: KnownPlace | None = None
    values: dict[str, Any] | None = None
    cause: Text | None = None  # words of the finding's cause, where one code can have several
    grade: Literal["warn", "fail"] = "fail"  # the worst that is accepted

    def covers(self, backend: str, check: str) -> bool:
        return (not self.backend or backend in self.backend) and self.check in (None, check)


class Consumer(Section):
    """A server's or trainer's config file, which is checked against the model."""

    kind: Literal["exllama-ini", "llm-foundry", "eole"]
    path: Text
    section: Text | None = None


class Entry(Section):
    """One item under `models:`. docs/models.md describes each key."""

    name: Text
    hf: Text | None = None
    revision: Text | None = None
    gguf: OneOrMore[Text] = ()
    exl2: Text | None = None
    backends: OneOrMore[Text] = ()
    use: OneOrMore[Use] = ()
    reference: Text | None = None
    trust_remote_code: bool = False
    weights: bool = False
    expect: Expect | None = None
    template_variables: dict[VariableName, JsonValue] = {}
    golden: Text | None = None
    against: Text | None = None
    tool_call_parser: ParserNames | None = None
    reasoning_parser: ParserNames | None = None
    consumers: tuple[Consumer, ...] = ()
    known: tuple[Known, ...] = ()

    def parser(self, key: str, column: str, kind: str) -> str | None:
        """Return the parser that one of the two parser keys names for a column, or else for its kind of engine."""
        names: dict[str, str] = getattr(self, key) or {}
        return names.get(column) or names.get(kind)


def parser_key(key: str, kind: str, parser: str) -> str:
    """Write the line of models.yaml that names this parser for this kind of engine."""
    return f"{key}: {parser}" if kind == _OWNS_PLAIN_PARSER_NAMES else f"{key}: {{{kind}: {parser}}}"


class ExtraBackend(Section):
    """A further column for an engine, run from another Python environment or program."""

    kind: Text
    python: Text | None = None
    program: Text | None = None


class Contents(Section):
    """The top level of models.yaml."""

    backends: dict[str, ExtraBackend] = {}
    models: tuple[Entry, ...]


class Manifest(BaseModel):
    """The entries to check, and where they came from. `path` is None for a model named on the command line."""

    model_config = ConfigDict(frozen=True)

    contents: Contents
    path: Path | None = None
    folder: Path  # relative paths start here
    known_places: dict[str, tuple[str, ...]] = {}  # by entry, the file and line of each item of `known:`
    left_out: tuple[str, ...] = ()  # what was ignored in the models.yaml of a model's folder, and how to use it
    globbed: bool = False  # the entry's `gguf` is a glob that a shell has expanded


_SECTIONS: Any = {
    "models": Entry,
    "expect": Expect,
    "known": Known,
    "place": KnownPlace,
    "consumers": Consumer,
    "backends": ExtraBackend,
}


def load_manifest(path: Path, *, kinds: Collection[str]) -> Manifest:
    """Read and validate a models.yaml. `kinds` has the names of the engines that tokparity knows."""
    if not path.exists():
        raise TokparityError(
            f"{path}: no such file. Write one with `tokparity init`, or name a model: tokparity check MODEL"
        )
    document = read_yaml(path)
    if not isinstance(document.data, dict) or document.data.get("models", ()) in (None, []):
        raise TokparityError(f'{document.place(("models",))}: expected "models:" and a list of entries below it.')
    # Users may add a top-level key just to hold YAML anchors.
    anchor_keys = {key[0] for key in document.anchored if key} - Contents.model_fields.keys()
    try:
        contents = Contents.model_validate(
            {key: value for key, value in document.data.items() if key not in anchor_keys}
        )
    except ValidationError as error:
        # A mistyped key also makes the intended one missing: the typo is the better message.
        problem = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise TokparityError(f"{document.place(problem['loc'])}: {_describe(problem, document)}") from error
    _check_columns(contents, document, kinds)
    _check_entries(contents, document, [*kinds, *contents.backends])
    places = {
        entry.name: tuple(document.place(("models", index, "known", number)) for number in range(len(entry.known)))
        for index, entry in enumerate(contents.models)
    }
    return Manifest(contents=contents, path=path, folder=path.absolute().parent, known_places=places)


def single_model(
    model: str, gguf: tuple[str, ...], revision: str | None, against: str | None = None, name: str | None = None
) -> Manifest:
    """Make the manifest for a hub id, folder, GGUF path or URL given on the command line."""
    if "" in (model, against, *gguf):
        raise TokparityError("the model's name is empty. Give a hub id, a folder or a .gguf file.")
    last_part = public_url(model).rpartition("/")[2] if "://" in model else local_path(model, Path()).resolve().name
    entry = entry_for(model, Path(), name or last_part or model)
    if entry.gguf and CONVERT in gguf:
        raise TokparityError(f"{model} is already a GGUF. --gguf convert needs a hub id or a folder.")
    if entry.gguf and revision:
        entry = entry.model_copy(update={"gguf": (_at_revision(model, revision),)})
        revision = None
    keys: dict[str, object] = {"revision": revision or None, "against": against}
    if gguf:  # setting an empty `gguf` would leave a folder's GGUFs out
        keys["gguf"] = (*entry.gguf, *gguf)
    return Manifest(contents=Contents(models=(entry.model_copy(update=keys),)), folder=Path.cwd())


def entry_for(source: str, base: Path, name: str, pinned: bool = False) -> Entry:
    """Make an entry for a GGUF, a folder or a hub id. With `pinned`, a hub id may be `org/name@revision`."""
    path = local_path(source, base)
    has_gguf_name = source.lower().endswith(".gguf") and not path.is_dir() and not has_tag(source, base)
    is_gguf = "://" in source or path.is_file() or has_gguf_name
    hf, revision = split_revision(source, base) if pinned else (source, None)
    return Entry(name=name, gguf=(source,)) if is_gguf else Entry(name=name, hf=hf, revision=revision)


def _at_revision(gguf: str, revision: str) -> str:
    """Put a revision into an address of the form hf://OWNER/REPO/FILE."""
    match = re.fullmatch(r"(hf://(?:(?:model|dataset|space)s/)?[^/]+/[^/]+)(/.+)", gguf)
    if "@" in gguf or not match:
        way_out = "It goes with a hub id, or with hf://OWNER/REPO/FILE that has no @REVISION. Remove it."
        raise TokparityError(f"--revision does not apply to {public_url(gguf)}. {way_out}")
    return f"{match[1]}@{quote(revision, safe='')}{match[2]}"


def _describe(problem: Mapping[str, Any], document: Document) -> str:
    """Put one of pydantic's validation errors into the terms of models.yaml."""
    key: Key = problem["loc"]
    names = [part for part in key if isinstance(part, str)]
    name = names[-1]
    where = _in_model(key, document)
    match problem["type"]:
        case "extra_forbidden":
            if len(key) == 1:
                section = Contents
            elif key[0] == "backends":
                section = _SECTIONS["backends"]
            else:
                section = _SECTIONS[names[-2]]
            return f'unknown key "{name}"{where}. {suggest(name, section.model_fields)}'
        case "missing":
            return f'"{name}" is missing{where}. Add it.'
        case _ if problem["input"] in (None, ""):
            return f'"{name}"{where} is empty. Give it a value, or remove it.'
        case "string_type":
            return f'"{name}"{where} must be one piece of text. Put quotes around a value such as "[CLS]".'
        case "tuple_type":
            return f'"{name}"{where} must be a list. Start each item with "- ".'
        case "model_type" | "dict_type":
            return f'expected keys and values under "{name}"{where}, not {problem["input"]!r}.'
        case _:
            return f'"{name}"{where} is {problem["input"]!r}. {problem["msg"]}.'


def _in_model(key: Key, document: Document) -> str:
    """Return the words that say which model a key belongs to, or nothing if it belongs to none."""
    if len(key) <= 2 or key[0] != "models":
        return ""
    name = document.data["models"][key[1]].get("name")
    return f' in model "{name}"' if isinstance(name, str) else ""


def _check_columns(contents: Contents, document: Document, kinds: Collection[str]) -> None:
    for name, column in contents.backends.items():
        place = document.place(("backends", name))
        if name in (*kinds, FILES) or "/" in name:
            raise TokparityError(f'{place}: "{name}" cannot name a new backend: it is taken, or has a slash.')
        if column.kind not in kinds:
            raise TokparityError(f'{place}: unknown kind "{column.kind}". {suggest(column.kind, kinds)}')


def _check_entries(contents: Contents, document: Document, columns: list[str]) -> None:
    used_at: dict[str, str] = {}
    for index, entry in enumerate(contents.models):
        place = document.place(("models", index))
        if entry.name in used_at:
            raise TokparityError(
                f'{place}: the name "{entry.name}" is already used at {used_at[entry.name]}. Rename one.'
            )
        used_at[entry.name] = place
        if not entry.hf and not entry.gguf:
            raise TokparityError(f'{place}: model "{entry.name}" needs "hf" or "gguf".')
        if not entry.hf and (CONVERT in entry.gguf or entry.revision):
            dependent_key = "revision" if entry.revision else "gguf: convert"
            raise TokparityError(f'{place}: "{dependent_key}" in model "{entry.name}" needs "hf". Add it.')
        for source in entry.gguf:
            is_misspelled = source != CONVERT and unicodedata.normalize("NFKC", source).lower().strip(". ") == CONVERT
            if is_misspelled and not local_path(source, document.path.parent).exists():
                where = document.place(("models", index, "gguf"))
                raise TokparityError(f'{where}: there is no file "{source}". Did you mean "{CONVERT}"?')
        for key, name in _backends_named(entry):
            choices = [*columns, FILES] if key[0] == "known" else columns
            if name not in choices:
                where = document.place(("models", index, *key))
                raise TokparityError(f'{where}: unknown backend "{name}". {suggest(name, choices)}')


def _backends_named(entry: Entry) -> Iterator[tuple[Key, str]]:
    """Yield each backend that an entry names, with the key under which it does."""
    for name in entry.backends:
        yield ("backends",), name
    if entry.reference:
        yield ("reference",), entry.reference
    for parser in ("tool_call_parser", "reasoning_parser"):
        for name in getattr(entry, parser) or ():
            yield (parser, name), name
    for number, known in enumerate(entry.known):
        for name in known.backend:
            yield ("known", number, "backend"), name
