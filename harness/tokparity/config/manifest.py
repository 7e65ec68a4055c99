"""models.yaml: its format, and errors that name the line."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from tokparity.core.documents import Document, Key, read_yaml
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.results import FILES
from tokparity.core.storage import local_path
from tokparity.core.text import public_url
from tokparity.fetching.sources import CONVERT, split_revision

T = TypeVar("T")
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Text = Annotated[str, Field(min_length=1)]
_OWNS_PLAIN_PARSER_NAMES = "vllm"
# Servers name their parsers differently, so each has its own. A name that stands alone is vLLM's.
ParserNames = Annotated[
    dict[Text, Text],
    BeforeValidator(lambda value: {_OWNS_PLAIN_PARSER_NAMES: value} if value and isinstance(value, str) else value),
]
Use = Literal["chat", "completion", "embedding", "training"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, data: Any) -> Any:
        """As `known:` is once its last entry has been deleted."""
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields.items()
        defaulted = (name for name, field in fields if not field.is_required() and field.default is not None)
        empty = {name for name in defaulted if data.get(name, "") is None}
        return {key: value for key, value in data.items() if key not in empty}


class Expect(Section):
    """Each value is a token's text or its id. A role set to null must be absent."""

    bos: Text | None = None
    eos: Text | None = None
    unk: Text | None = None
    pad: Text | None = None
    stops: OneOrMore[Text] = ()


class KnownPlace(Section):
    file: str = ""
    field: str = ""


class Known(Section):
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
    kind: Literal["exllama-ini", "llm-foundry", "eole"]
    path: Text
    section: Text | None = None


class Entry(Section):
    name: Text
    hf: Text | None = None
    revision: Text | None = None
    gguf: OneOrMore[Text] = ()
    exl2: Text | None = None
    backends: OneOrMore[Text] = ()
    use: OneOrMore[Use] = ()
    reference: Text | None = None
    trust_remote_code: bool = False
    expect: Expect | None = None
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
    kind: Text
    python: Text | None = None
    program: Text | None = None


class Contents(Section):
    backends: dict[str, ExtraBackend] = {}
    models: tuple[Entry, ...]


class Manifest(BaseModel):
    """The entries to check. `path` is None for a model named on the command line."""

    model_config = ConfigDict(frozen=True)

    contents: Contents
    path: Path | None = None
    folder: Path
    known_places: dict[str, tuple[str, ...]] = {}
    left_out: tuple[str, ...] = ()  # of the models.yaml in a model's folder, each with the way to use it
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
    if not path.exists():
        raise TokparityError(
            f"{path}: no such file. Write one with `tokparity init`, or name a model: tokparity check MODEL"
        )
    document = read_yaml(path)
    if not isinstance(document.data, dict) or document.data.get("models", ()) in (None, []):
        raise TokparityError(f'{document.place(("models",))}: expected "models:" and a list of entries below it.')
    # A key of the user's own may hold what the entries refer to.
    holders = {key[0] for key in document.anchored if key} - Contents.model_fields.keys()
    try:
        contents = Contents.model_validate({key: value for key, value in document.data.items() if key not in holders})
    except ValidationError as error:
        # A mistyped key also makes the intended one missing: the typo is the better message.
        problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        raise TokparityError(f"{document.place(problem['loc'])}: {_describe(problem, document)}") from error
    _check_columns(contents, document, kinds)
    _check_entries(contents, document, [*kinds, *contents.backends])
    places = {
        entry.name: tuple(document.place(("models", index, "known", n)) for n in range(len(entry.known)))
        for index, entry in enumerate(contents.models)
    }
    return Manifest(contents=contents, path=path, folder=path.absolute().parent, known_places=places)


def single_model(
    model: str, gguf: tuple[str, ...], revision: str | None, against: str | None = None, name: str | None = None
) -> Manifest:
    """The manifest for a hub id, folder, GGUF path or URL given on the command line."""
    if "" in (model, against, *gguf):
        raise TokparityError("the model's name is empty. Give a hub id, a folder or a .gguf file.")
    last_part = public_url(model).rpartition("/")[2] if "://" in model else local_path(model, Path()).resolve().name
    entry = entry_for(model, Path(), name or last_part or model)
    if entry.gguf and CONVERT in gguf:
        raise TokparityError(f"{model} is already a GGUF. --gguf convert needs a hub id or a folder.")
    if entry.gguf and revision:
        entry, revision = entry.model_copy(update={"gguf": (_at_revision(model, revision),)}), None
    named = {"gguf": (*entry.gguf, *gguf)} if gguf else {}  # an empty `gguf` would leave a folder's GGUFs out
    entry = entry.model_copy(update={"revision": revision or None, "against": against, **named})
    return Manifest(contents=Contents(models=(entry,)), folder=Path.cwd())


def entry_for(source: str, base: Path, name: str, pinned: bool = False) -> Entry:
    """Tells a GGUF from a folder or a hub id, which may be `pinned` as in `org/name@revision`."""
    path = local_path(source, base)
    is_gguf = "://" in source or path.is_file() or (source.lower().endswith(".gguf") and not path.is_dir())
    hf, revision = split_revision(source, base) if pinned else (source, None)
    return Entry(name=name, gguf=(source,)) if is_gguf else Entry(name=name, hf=hf, revision=revision)


def _at_revision(gguf: str, revision: str) -> str:
    if "@" in gguf or not (match := re.fullmatch(r"(hf://(?:(?:model|dataset|space)s/)?[^/]+/[^/]+)(/.+)", gguf)):
        way_out = "It goes with a hub id, or with hf://OWNER/REPO/FILE that has no @REVISION. Remove it."
        raise TokparityError(f"--revision does not apply to {public_url(gguf)}. {way_out}")
    return f"{match[1]}@{quote(revision, safe='')}{match[2]}"


def _describe(problem: Mapping[str, Any], document: Document) -> str:
    key: Key = problem["loc"]
    names = [part for part in key if isinstance(part, str)]
    name, where = names[-1], _in_model(key, document)
    match problem["type"]:
        case "extra_forbidden":
            section = Contents if len(key) == 1 else _SECTIONS["backends" if key[0] == "backends" else names[-2]]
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
    if len(key) > 2 and key[0] == "models" and isinstance(name := document.data["models"][key[1]].get("name"), str):
        return f' in model "{name}"'
    return ""


def _check_columns(contents: Contents, document: Document, kinds: Collection[str]) -> None:
    for name, column in contents.backends.items():
        place = document.place(("backends", name))
        if name in (*kinds, FILES) or "/" in name:
            raise TokparityError(f'{place}: "{name}" cannot name a new backend: it is taken, or has a slash.')
        if column.kind not in kinds:
            raise TokparityError(f'{place}: unknown kind "{column.kind}". {suggest(column.kind, kinds)}')


def _check_entries(contents: Contents, document: Document, columns: list[str]) -> None:
    seen: dict[str, str] = {}
    for index, entry in enumerate(contents.models):
        place = document.place(("models", index))
        if entry.name in seen:
            raise TokparityError(f'{place}: the name "{entry.name}" is already used at {seen[entry.name]}. Rename one.')
        seen[entry.name] = place
        if not entry.hf and not entry.gguf:
            raise TokparityError(f'{place}: model "{entry.name}" needs "hf" or "gguf".')
        if not entry.hf and (CONVERT in entry.gguf or entry.revision):
            needy = "revision" if entry.revision else "gguf: convert"
            raise TokparityError(f'{place}: "{needy}" in model "{entry.name}" needs "hf". Add it.')
        for source in entry.gguf:
            is_misspelled = source != CONVERT and unicodedata.normalize("NFKC", source).lower().strip(". ") == CONVERT
            if is_misspelled and not local_path(source, document.path.parent).exists():
                where = document.place(("models", index, "gguf"))
                raise TokparityError(f'{where}: there is no file "{source}". Did you mean "{CONVERT}"?')
        named: list[tuple[Key, str, list[str]]] = [(("backends",), name, columns) for name in entry.backends]
        named += [(("reference",), entry.reference, columns)] if entry.reference else []
        for parser in ("tool_call_parser", "reasoning_parser"):
            named += [((parser, name), name, columns) for name in getattr(entry, parser) or ()]
        for at, known in enumerate(entry.known):
            named += [(("known", at, "backend"), name, [*columns, FILES]) for name in known.backend]
        for key, name, choices in named:
            if name not in choices:
                where = document.place(("models", index, *key))
                raise TokparityError(f'{where}: unknown backend "{name}". {suggest(name, choices)}')
