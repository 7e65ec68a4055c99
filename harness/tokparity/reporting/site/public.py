"""A report as strangers may see it: with no local path or private text, and with commands that they can run."""

import json
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

from tokparity.core.results import Cell, ModelInfo, Report
from tokparity.core.storage import digest, folder_of
from tokparity.core.text import shell_word
from tokparity.reporting.private_text import public_cells

_WORD = re.compile(r"""(?:\$'(?:\\.|[^'\\])*'|'[^']*'|"'"|[^\s'])+""")
# A report records its folders, but an engine's message or an earlier release's report may name others.
_ROUTES = r"v\d+/|api/"
_ANY_FOLDER = re.compile(rf"""(?:file://|(?<![^\s'"`(\[=,+]))(?:~[\w.-]*/|/(?!{_ROUTES})[^\s/'"`]+/)(?:[^\s/'"`]+/)*""")
_MODEL_TEXT = re.compile(r'("(?:[^"\\]|\\.)*")')
_QUOTED_FILE = re.compile(r'"[/~].*\.\w+"')
_SERVER = re.compile(r"""https?://[^\s/'"\\]+""")
_LEFT_ALONE = ("backend", "check", "code", "examples", "chat", "edits", "tokens", "text", "reproduce")
_NAME_THE_MODEL = ("--models", "--only")
_TAKE_A_PATH = ("--models", "--gguf", "--corpus", "--chats", "--checks")
_NEED_THE_ENTRY = ("special.expect", "parity.golden", "consumers.config", "against.")


def for_the_public(report: Report) -> Report:
    """Doing it again changes nothing."""
    ran = {cell.model for cell in report.results if cell.status.ran}
    own = {name: _local_sources(info, was_read=name in ran) for name, info in report.models.items()}
    commands = (item.reproduce or "" for cell in report.results for item in cell.findings)
    given = (pair for command in commands for pair in pairwise(_WORD.findall(command)))
    paths = [word.strip("'") for option, word in given if _is_a_path(option, word)]
    paths += [path for sources in own.values() for path in sources.values()]
    paths += [item.place.file for cell in report.results for item in cell.findings if item.place]
    outside = [folder_of(path) for path in paths if path.startswith(("/", "~", ".."))]
    scrub = _Scrubber([*outside, *(report.folders or ())])
    # Files of one name may have lain in several folders.
    names = {name: name if scrub(name) == name else f"{scrub(name)} ({digest(name)[:6]})" for name in report.models}
    models = {
        name: ModelInfo.model_validate(scrub(info.model_dump()) | {key: _here(own[name][key]) for key in own[name]})
        for name, info in report.models.items()
    }

    def public(cell: Cell) -> Cell:
        if not (cell.findings or cell.reason):
            return cell.model_copy(update={"model": names[cell.model]})
        data = scrub(cell.model_dump())
        if cell.backend == "endpoint":  # whose address is the publisher's own
            data = json.loads(_SERVER.sub("URL", json.dumps(data)))
        for item in filter(lambda item: item["reproduce"], data["findings"]):
            is_here = "source" in own[cell.model]
            item["reproduce"] = _command(item["reproduce"], cell, models[cell.model], is_here) or scrub(
                item["reproduce"]
            )
        return Cell.model_validate(data | {"model": names[cell.model]})

    rest = scrub(report.model_dump(by_alias=True, exclude={"models", "results", "folders"}))
    results = public_cells(map(public, report.results))
    return Report.model_validate(rest | {"models": {names[old]: models[old] for old in models}, "results": results})


class _Scrubber:
    def __init__(self, folders: Iterable[str]) -> None:
        """These go wherever they stand, and even where they have spaces."""
        longest_first = sorted(set(folders) - {"", "/", "./"}, key=len, reverse=True)
        known = "|".join(map(re.escape, longest_first)) or "(?!)"
        self._known = re.compile(rf"""(?:file://|(?<![\w/.:-]))(?:{known})(?:[^\s/'"`]+/)*""")

    def __call__(self, value: Any) -> Any:
        match value:
            case str() if "/" in value or "\\" in value:
                return "".join(map(_without_folders, _MODEL_TEXT.split(self._known.sub("", value))))
            case dict():
                return {key: item if key in _LEFT_ALONE else self(item) for key, item in value.items()}
            case list() | tuple():
                return [self(item) for item in value]
        return value


def _without_folders(part: str) -> str:
    """What stands in double quotes is a model's own text, unless it is the path of a file."""
    is_model_text = _MODEL_TEXT.fullmatch(part) and not _QUOTED_FILE.fullmatch(part)
    return part if is_model_text else _ANY_FOLDER.sub("", part)


def _local_sources(info: ModelInfo, *, was_read: bool) -> dict[str, str]:
    """A hub id looks like a relative path, but has a revision once it has been read."""
    is_folder = info.source.startswith(("/", "~", ".")) or (was_read and not info.revision)
    sources = {"source": info.source if is_folder else "", "gguf": info.gguf or ""}
    return {key: source for key, source in sources.items() if "/" in source and "://" not in source}


def _command(command: str, cell: Cell, info: ModelInfo, is_here: bool) -> str:
    """It names the model itself, unless the fault is in what models.yaml says of it. Empty if it is not ours."""
    words = _WORD.findall(command)
    if words[:1] != ["tokparity"] or len(words) < 3:
        return ""
    verb, model, rest = (words[1], [], words[2:]) if words[2].startswith("--") else (words[1], words[2:3], words[3:])
    text = [] if verb == "check" else rest[: 1 + (rest[:1] == ["--json"])]
    options = list(pairwise(["", *rest[len(text) :]]))
    about: list[str] = []
    if "--models" in rest[len(text) :] and not cell.check.startswith(_NEED_THE_ENTRY):
        source, *about = map(shell_word, _naming(info))
        model, options = [source], [pair for pair in options if set(pair).isdisjoint(_NAME_THE_MODEL)]
    elif is_here and "--models" not in rest:
        model = [shell_word(_here(word.strip("'"))) for word in model]
    return " ".join(["tokparity", verb, *model, *text, *about, *(_public_word(*pair) for pair in options)])


def _naming(info: ModelInfo) -> list[str]:
    is_alone = info.gguf == info.source
    return [
        info.source,
        *(["--gguf", info.gguf] if info.gguf and not is_alone else []),
        *(["--revision", info.revision] if info.revision and not is_alone else []),
        *(["--use", ",".join(info.use)] if info.use else []),
    ]


def _public_word(option: str, word: str) -> str:
    if option == "--endpoint":
        return "URL"
    if not _is_a_path(option, word):
        return word
    # An earlier release often has the name of the model.
    return "./earlier" if option == "--against" else shell_word(_here(word.strip("'")))


def _is_a_path(option: str, word: str) -> bool:
    is_plain = word.lstrip("$'").startswith(("/", "~", ".")) or word.count("/") > 1
    return "/" in word and "://" not in word and (option in _TAKE_A_PATH or (option == "--against" and is_plain))


def _here(path: str) -> str:
    return f"./{name}" if (name := PurePosixPath(path).name) not in ("", "..") else "."
