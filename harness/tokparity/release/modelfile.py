"""Ollama's Modelfile, read as its parser reads it, and the files that stand for one on the hub."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Literal

from tokparity.core.errors import naming
from tokparity.core.results import Place

_MAIN = ("Modelfile", "modelfile")
_VARIANTS = ("Modelfile.*", "*.Modelfile", "*.modelfile")
# On the hub, these three files stand for a Modelfile.
_HUB_TEMPLATE = "template"
_HUB_SYSTEM = "system"
_HUB_PARAMETERS = "params"
_HUB_FILES = (_HUB_TEMPLATE, _HUB_SYSTEM, _HUB_PARAMETERS)
PATTERNS = (*_MAIN, *_VARIANTS, *_HUB_FILES)
_MAX_BYTES = 2**22

_BLANKS_AND_COMMENTS = re.compile(r"(?:[ \t\r\n]+|#[^\r\n]*)*+")
_NAME = re.compile(
    r"(?i:from|license|template|system|adapter|draft|renderer|parser|requires)[ \t]"
    r"|(?i:parameter)[ \t](?P<parameter>\w+)[ \t]|(?i:message)[ \t](?P<role>system|user|assistant)[ \t]",
    re.ASCII,
)
# A quote closes only at the end of a line, and a backslash escapes nothing.
_VALUE = re.compile(r'[^\S\r\n]*+(?:("""|"(?!""))(.*?)\1[^\S\r\n]*+(?![^\r\n])|(?!")([^\r\n]*))', re.DOTALL)
_FROM_LINE = re.compile(r"^\s*from[ \t]", re.IGNORECASE | re.MULTILINE)
_PATH = re.compile(r"[./~\\{]|[A-Za-z]:[/\\]|.*(\.gguf|\.bin|\.safetensors|/)$", re.IGNORECASE)


@dataclass(frozen=True)
class Instruction:
    """One instruction of a Modelfile, such as TEMPLATE or PARAMETER."""

    name: str  # in capitals
    value: str
    place: Place
    key: str = ""  # a parameter's name, or a message's role

    def place_of(self, offset: int) -> Place:
        """Return the place of the line that holds this character of the value."""
        return replace(self.place, line=(self.place.line or 1) + self.value.count("\n", 0, offset))


@dataclass(frozen=True)
class Flaw:
    """Where `ollama create` would give up on the file, and at what."""

    place: Place
    case: Literal["instruction", "quote", "from", "json"]


@dataclass(frozen=True)
class Modelfile:
    """The instructions of a Modelfile. If it has a flaw, they are those that come before it."""

    file: str
    instructions: tuple[Instruction, ...] = ()
    flaw: Flaw | None = None

    def all(self, name: str) -> list[Instruction]:
        return [instruction for instruction in self.instructions if instruction.name == name]

    def last(self, name: str) -> Instruction | None:
        """Return the last instruction of this name, which is the one that counts, unless its value is empty."""
        instructions = self.all(name)
        return instructions[-1] if instructions and instructions[-1].value else None

    @property
    def stops(self) -> list[Instruction]:
        return [parameter for parameter in self.all("PARAMETER") if parameter.key == "stop"]

    @property
    def inherits(self) -> bool:
        """Whether it is made from another of Ollama's models, whose template and stops hold where it gives none."""
        return not all(_PATH.match(source.value) for source in self.all("FROM"))

    def is_for(self, gguf: str) -> bool:
        """Tell whether a FROM line names a file with this GGUF's name."""
        return any(PureWindowsPath(source.value).name == PureWindowsPath(gguf).name for source in self.all("FROM"))


def read_modelfiles(folder: Path) -> Iterator[Modelfile]:
    paths = [path for pattern in (*_MAIN, *_VARIANTS) for path in sorted(folder.glob(pattern))]
    for path in dict.fromkeys(paths):
        text = _read_text(path)
        # A file such as Modelfile.md may be anything.
        if text is not None and (path.name in _MAIN or _FROM_LINE.search(text)):
            yield parse(path.name, text)
    hub_texts = {name: text for name in _HUB_FILES if (text := _read_text(folder / name))}
    if hub_texts:
        yield _from_hub_files(hub_texts)


def parse(file: str, text: str) -> Modelfile:
    instructions: list[Instruction] = []
    offset = _next_instruction(text, 0)
    line = 1 + text.count("\n", 0, offset)
    while offset < len(text):
        name_match = _NAME.match(text, offset)
        if not name_match:
            return Modelfile(file, tuple(instructions), Flaw(Place(file, line=line), "instruction"))
        name = name_match[0].split()[0].upper()
        key = name_match["parameter"] or name_match["role"] or ""
        place = Place(file, (f"{name} {key}".strip(),), line=line)
        value_match = _VALUE.match(text, name_match.end())
        if not value_match:
            return Modelfile(file, tuple(instructions), Flaw(place, "quote"))
        quote, quoted_value, bare_value = value_match.groups()
        value = quoted_value if quote else bare_value.strip()
        printable = "".join(char for char in value if char.isprintable() or char in "\t\r\n")
        instructions.append(Instruction(name, printable, place, key))
        following = _next_instruction(text, value_match.end())
        line += text.count("\n", offset, following)
        offset = following
    has_source = any(instruction.name == "FROM" for instruction in instructions)
    return Modelfile(file, tuple(instructions), None if has_source else Flaw(Place(file), "from"))


def _next_instruction(text: str, offset: int) -> int:
    skipped = _BLANKS_AND_COMMENTS.match(text, offset)
    return skipped.end() if skipped else offset


def _from_hub_files(texts: dict[str, str]) -> Modelfile:
    """Make the Modelfile that `ollama run hf.co/OWNER/REPO` is given."""
    file = next(iter(texts))
    instructions = [
        Instruction(name.upper(), texts[name], Place(name, line=1))
        for name in (_HUB_TEMPLATE, _HUB_SYSTEM)
        if name in texts
    ]
    parameters = texts.get(_HUB_PARAMETERS, "{}")
    try:
        stops = json.loads(parameters).get("stop", [])
    except (ValueError, RecursionError, AttributeError):
        stops = None
    if not isinstance(stops, list) or not all(isinstance(stop, str) for stop in stops):
        return Modelfile(file, tuple(instructions), Flaw(Place(_HUB_PARAMETERS), "json"))
    for stop in stops:
        offset = max(parameters.find('"stop"'), parameters.find(json.dumps(stop, ensure_ascii=False)))
        place = Place(_HUB_PARAMETERS, ("stop",), line=parameters.count("\n", 0, offset) + 1)
        instructions.append(Instruction("PARAMETER", stop, place, "stop"))
    return Modelfile(file, tuple(instructions))


def _read_text(path: Path) -> str | None:
    with naming(path):
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            return None
        data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
