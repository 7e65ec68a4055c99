"""Ollama's Modelfile, read as its parser reads it, and the files that stand for one on the hub."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from tokparity.core.errors import naming
from tokparity.core.results import Place

_MAIN, _VARIANTS = ("Modelfile", "modelfile"), ("Modelfile.*", "*.Modelfile", "*.modelfile")
_HUB_TEMPLATE, _HUB_SYSTEM, _HUB_PARAMETERS = _HUB_FILES = ("template", "system", "params")
PATTERNS = (*_MAIN, *_VARIANTS, *_HUB_FILES)

_MAX_BYTES = 2**22
_BETWEEN = re.compile(r"(?:[ \t\r\n]+|#[^\r\n]*)*+")
_NAME = re.compile(
    r"(?i:from|license|template|system|adapter|draft|renderer|parser|requires)[ \t]"
    r"|(?i:parameter)[ \t](?P<parameter>\w+)[ \t]|(?i:message)[ \t](?P<role>system|user|assistant)[ \t]",
    re.ASCII,
)
# A quote closes only at the end of a line, and a backslash escapes nothing.
_VALUE = re.compile(r'[^\S\r\n]*+(?:("""|"(?!""))(.*?)\1[^\S\r\n]*+(?![^\r\n])|(?!")([^\r\n]*))', re.DOTALL)
_FROM_LINE = re.compile(r"^\s*from[ \t]", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Instruction:
    name: str  # in capitals
    value: str
    place: Place
    key: str = ""  # a parameter's name, or a message's role

    def place_of(self, offset: int) -> Place:
        """Of a character of its value."""
        return replace(self.place, line=(self.place.line or 1) + self.value.count("\n", 0, offset))


@dataclass(frozen=True)
class Flaw:
    """Why `ollama create` refuses the file."""

    place: Place
    case: str


@dataclass(frozen=True)
class Modelfile:
    file: str
    instructions: tuple[Instruction, ...] = ()
    flaw: Flaw | None = None

    def all(self, name: str) -> list[Instruction]:
        return [one for one in self.instructions if one.name == name]

    def last(self, name: str) -> Instruction | None:
        """The one that counts."""
        return next((one for one in reversed(self.all(name)[-1:]) if one.value), None)

    @property
    def stops(self) -> list[Instruction]:
        return [one for one in self.all("PARAMETER") if one.key == "stop"]

    @property
    def inherits(self) -> bool:
        """It is made from another of Ollama's models, whose template and stops hold where it gives none."""
        is_path = re.compile(r"[./~\\{]|[A-Za-z]:[/\\]|.*(\.gguf|\.bin|\.safetensors|/)$", re.IGNORECASE).match
        return not all(is_path(one.value) for one in self.all("FROM"))

    def is_for(self, gguf: str) -> bool:
        return PureWindowsPath(gguf).name in (PureWindowsPath(one.value).name for one in self.all("FROM"))


def read_modelfiles(folder: Path) -> Iterator[Modelfile]:
    for path in dict.fromkeys(path for pattern in (*_MAIN, *_VARIANTS) for path in sorted(folder.glob(pattern))):
        # One such as Modelfile.md may be anything.
        if (text := _text(path)) is not None and (path.name in _MAIN or _FROM_LINE.search(text)):
            yield parse(path.name, text)
    if texts := {name: text for name in _HUB_FILES if (text := _text(folder / name))}:
        yield _from_the_hub(texts)


def parse(file: str, text: str) -> Modelfile:
    found: list[Instruction] = []
    at, line, counted = 0, 1, 0
    while (between := _BETWEEN.match(text, at)) and (at := between.end()) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        if not (name := _NAME.match(text, at)):
            return Modelfile(file, tuple(found), Flaw(Place(file, line=line), "instruction"))
        word, key = name[0].split()[0].upper(), name["parameter"] or name["role"] or ""
        place = Place(file, (f"{word} {key}".strip(),), line=line)
        if not (value := _VALUE.match(text, name.end())):
            return Modelfile(file, tuple(found), Flaw(place, "quote"))
        written = value[2] if value[1] else value[3].strip()
        kept = "".join(char for char in written if char.isprintable() or char in "\t\r\n")
        found.append(Instruction(word, kept, place, key))
        at = value.end()
    has_source = any(one.name == "FROM" for one in found)
    return Modelfile(file, tuple(found), None if has_source else Flaw(Place(file), "from"))


def _from_the_hub(texts: dict[str, str]) -> Modelfile:
    """What `ollama run hf.co/OWNER/REPO` is given."""
    named = (name for name in (_HUB_TEMPLATE, _HUB_SYSTEM) if name in texts)
    found, file = [Instruction(name.upper(), texts[name], Place(name, line=1)) for name in named], next(iter(texts))
    try:
        stops = json.loads(text := texts.get(_HUB_PARAMETERS, "{}")).get("stop", [])
    except (ValueError, RecursionError, AttributeError):
        stops = None
    if not (isinstance(stops, list) and all(isinstance(stop, str) for stop in stops)):
        return Modelfile(file, tuple(found), Flaw(Place(_HUB_PARAMETERS), "json"))
    for stop in stops:
        at = max(text.find('"stop"'), text.find(json.dumps(stop, ensure_ascii=False)))
        place = Place(_HUB_PARAMETERS, ("stop",), line=text.count("\n", 0, at) + 1)
        found.append(Instruction("PARAMETER", stop, place, "stop"))
    return Modelfile(file, tuple(found))


def _text(path: Path) -> str | None:
    with naming(path):
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            return None
        data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
