"""A report as strangers may see it: with no path of the publisher's disk, and with commands that they can run."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

from tokparity.manifest import CONVERT
from tokparity.results import Cell, ModelInfo, Report
from tokparity.storage import digest
from tokparity.text import shell_word

_WORD = re.compile(r"""(?:\$'(?:\\.|[^'\\])*'|'[^']*'|"'"|[^\s'])+""")
_FOLDERS = re.compile(r"""(?<![^\s'"`(=+])(?:~[\w.-]*|/[^\s/'"`]+|\.\.)/(?:[^\s/'"`]+/)*""")
_QUOTED = r'"(?:\\.|[^"\\])*"'  # a model's own text, which may look like a path
_LEFT_ALONE = ("backend", "check", "code", "examples", "chat", "edits", "tokens", "reproduce")
_NAME_THE_MODEL = ("--models", "--only", "--gguf", "--revision", "--use")
_TAKE_A_PATH = ("--models", "--gguf", "--against", "--corpus", "--checks")
_NEED_THE_ENTRY = ("special.expect", "parity.golden", "consumers.config", "against.")


def for_the_public(report: Report) -> Report:
    """Doing it again changes nothing."""
    commands = (item.reproduce or "" for cell in report.results for item in cell.findings)
    paths = [path for command in commands if "/" in command for path in _paths_in(command)]
    paths += [source or "" for info in report.models.values() for source in (info.source, info.gguf)]
    scrub = _Scrubber(paths)
    names = _distinct({name: scrub(name) for name in report.models})
    models = {name: ModelInfo.model_validate(scrub(_without_folders(info))) for name, info in report.models.items()}

    def public(cell: Cell) -> Cell:
        if not (cell.findings or cell.reason):
            return cell.model_copy(update={"model": names[cell.model]})
        data = scrub(cell.model_dump())
        for item in data["findings"]:
            item["reproduce"] = item["reproduce"] and scrub.command(item["reproduce"], cell, models[cell.model])
        return Cell.model_validate(data | {"model": names[cell.model]})

    rest = scrub(report.model_dump(by_alias=True, exclude={"models", "results"}))
    results = tuple(map(public, report.results))
    return Report.model_validate(
        rest | {"models": {names[old]: one for old, one in models.items()}, "results": results}
    )


class _Scrubber:
    def __init__(self, paths: Iterable[str]) -> None:
        """The folders of these are known, so they go even where they have spaces."""
        folders = {str(PurePosixPath(path).parent) for path in paths if _is_local(path)} - {".", "/"}
        known = (rf"(?<![\w/.]){re.escape(folder)}/" for folder in sorted(folders, key=len, reverse=True))
        self._pattern = re.compile("|".join([*known, f"(?P<quoted>{_QUOTED})", _FOLDERS.pattern]))
        self._known = re.compile("|".join(map(re.escape, (f"{one}/" for one in sorted(folders)[::-1]))) or "(?!)")

    def __call__(self, value: Any) -> Any:
        match value:
            case str() if "/" in value:
                return self._pattern.sub(lambda found: self._known.sub("", found["quoted"] or ""), value)
            case dict():
                return {key: item if key in _LEFT_ALONE else self(item) for key, item in value.items()}
            case list() | tuple():
                return [self(item) for item in value]
        return value

    def command(self, command: str, cell: Cell, info: ModelInfo) -> str:
        """It names the model itself, unless the fault is in what models.yaml says of it."""
        words = _WORD.findall(command)
        if words[:1] != ["tokparity"] or len(words) < 3:
            return str(self(command))
        if "--models" in words and cell.check.startswith(_NEED_THE_ENTRY):
            return " ".join(_with_file_names(words))
        verb, rest = words[1], words[2:] if words[2].startswith("--") else words[3:]
        text = [] if verb == "check" else rest[: 1 + (rest[:1] == ["--json"])]
        options = rest[len(text) :]
        kept = [word for before, word in pairwise(["", *options]) if {before, word}.isdisjoint(_NAME_THE_MODEL)]
        source, *about = map(shell_word, _naming(info, words))
        return " ".join(["tokparity", verb, source, *text, *about, *_with_file_names(kept)])


def _naming(info: ModelInfo, words: list[str]) -> list[str]:
    use = ",".join(info.use or ()) or dict(pairwise(words)).get("--use")
    is_alone = info.gguf == info.source
    return [
        info.source,
        *(["--gguf", info.gguf] if info.gguf and not is_alone else []),
        *(["--revision", info.revision] if info.revision and not is_alone else []),
        *(["--use", use] if use else []),
    ]


def _without_folders(info: ModelInfo) -> dict[str, Any]:
    """A hub id has a revision, unless it could not be fetched."""
    data = info.model_dump()
    for key in ("source", "gguf"):
        if (source := data[key]) and source != CONVERT and _is_local(source):
            data[key] = f"./{name}" if (name := PurePosixPath(source).name) not in ("", "..") else "."
    return data


def _is_local(source: str) -> bool:
    return source.startswith(("/", "~", "."))


def _paths_in(command: str) -> list[str]:
    words = _WORD.findall(command)
    return [word.strip("'") for before, word in pairwise(words) if before in _TAKE_A_PATH]


def _with_file_names(words: list[str]) -> list[str]:
    pairs = ((before in _TAKE_A_PATH and _is_local(word.lstrip("$'")), word) for before, word in pairwise(["", *words]))
    return [shell_word(PurePosixPath(word.strip("'")).name or ".") if is_path else word for is_path, word in pairs]


def _distinct(names: dict[str, str]) -> dict[str, str]:
    """Files of one name may have lain in several folders."""
    counts = Counter(names.values())
    return {old: new if counts[new] == 1 or old == new else f"{new} ({digest(old)[:6]})" for old, new in names.items()}
