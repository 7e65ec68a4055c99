"""A report as strangers may see it: with no local path or private text, and with commands that they can run."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

from tokparity.core.results import Cell, ModelInfo, Report
from tokparity.core.storage import digest, folder_of
from tokparity.core.text import shell_word
from tokparity.reporting.private_text import public_cells

_SHELL_WORD = re.compile(r"""(?:\$'(?:\\.|[^'\\])*'|'[^']*'|"'"|[^\s'])+""")
# A report records its folders, but an engine's message or an earlier release's report may name others.
_ROUTES = r"v\d+/|api/"
_ANY_FOLDER = re.compile(rf"""(?:file://|(?<![^\s'"`(\[=,+]))(?:~[\w.-]*/|/(?!{_ROUTES})[^\s/'"`]+/)(?:[^\s/'"`]+/)*""")
_STRING_LITERAL = re.compile(r'("(?:[^"\\]|\\.)*")')
_QUOTED_FILE = re.compile(r'"[/~].*\.\w+"')
_SERVER = re.compile(r"""https?://[^\s/'"\\]+""")
_KEYS_LEFT_ALONE = ("backend", "check", "code", "examples", "chat", "edits", "tokens", "text", "reproduce")
_OPTIONS_THAT_NAME_AN_ENTRY = ("--models", "--only")
_OPTIONS_WITH_A_PATH = ("--models", "--gguf", "--corpus", "--chats", "--checks")
_CHECKS_THAT_NEED_AN_ENTRY = ("special.expect", "parity.golden", "consumers.config", "against.")


def for_the_public(report: Report) -> Report:
    """Return the report without local folders, server addresses or private text. Doing this again changes nothing."""
    ran = {cell.model for cell in report.results if cell.status.ran}
    local_sources = {name: _local_sources(info, was_read=name in ran) for name, info in report.models.items()}
    paths = list(_paths_in_findings(report))
    paths += [path for sources in local_sources.values() for path in sources.values()]
    outside_project = [folder_of(path) for path in paths if path.startswith(("/", "~", ".."))]
    scrub = _Scrubber([*outside_project, *(report.folders or ())])

    public_names = {}
    public_infos = {}
    for name, info in report.models.items():
        # Files of one name may have lain in several folders, so a name that loses its folder gets a digest.
        public_names[name] = name if scrub(name) == name else f"{scrub(name)} ({digest(name)[:6]})"
        sources = {key: _in_working_folder(path) for key, path in local_sources[name].items()}
        public_infos[name] = ModelInfo.model_validate(scrub(info.model_dump()) | sources)

    def public_cell(cell: Cell) -> Cell:
        if not (cell.findings or cell.reason):
            return cell.model_copy(update={"model": public_names[cell.model]})
        data = scrub(cell.model_dump())
        if cell.backend == "endpoint":  # its address is the publisher's own
            data = json.loads(_SERVER.sub("URL", json.dumps(data)))
        is_local = "source" in local_sources[cell.model]
        for finding in data["findings"]:
            command = finding["reproduce"]
            if command:
                rewritten = _public_command(command, cell.check, public_infos[cell.model], is_local)
                finding["reproduce"] = rewritten or scrub(command)
        return Cell.model_validate(data | {"model": public_names[cell.model]})

    data = scrub(report.model_dump(by_alias=True, exclude={"models", "results", "folders"}))
    data["models"] = {public_names[name]: info for name, info in public_infos.items()}
    data["results"] = public_cells(map(public_cell, report.results))
    return Report.model_validate(data)


def _paths_in_findings(report: Report) -> Iterator[str]:
    """Yield the file of each finding's place, and the paths in the command that reproduces it."""
    for cell in report.results:
        for finding in cell.findings:
            if finding.place:
                yield finding.place.file
            for option, word in pairwise(_SHELL_WORD.findall(finding.reproduce or "")):
                if _is_a_path(option, word):
                    yield word.strip("'")


class _Scrubber:
    """Removes the folder from each path in a JSON value.

    The folders that it is given go wherever they stand, even if they have spaces. Others are recognised by their shape.
    """

    def __init__(self, folders: Iterable[str]) -> None:
        longest_first = sorted(set(folders) - {"", "/", "./"}, key=len, reverse=True)
        known = "|".join(map(re.escape, longest_first)) or "(?!)"
        self._known = re.compile(rf"""(?:file://|(?<![\w/.:-]))(?:{known})(?:[^\s/'"`]+/)*""")

    def __call__(self, value: Any) -> Any:
        match value:
            case str() if "/" in value or "\\" in value:
                parts = _STRING_LITERAL.split(self._known.sub("", value))
                return "".join(map(_without_folders, parts))
            case dict():
                return {key: member if key in _KEYS_LEFT_ALONE else self(member) for key, member in value.items()}
            case list() | tuple():
                return [self(member) for member in value]
        return value


def _without_folders(part: str) -> str:
    """Remove what looks like a folder. Text in double quotes is a model's own and stays, unless it is a file's path."""
    is_model_text = _STRING_LITERAL.fullmatch(part) and not _QUOTED_FILE.fullmatch(part)
    return part if is_model_text else _ANY_FOLDER.sub("", part)


def _local_sources(info: ModelInfo, *, was_read: bool) -> dict[str, str]:
    """Return those of a model's `source`, `gguf` and `modelfile` that are paths on the publisher's machine."""
    # A hub id looks like a relative path, but has a revision once it has been read.
    is_folder = info.source.startswith(("/", "~", ".")) or (was_read and not info.revision)
    sources = {"source": info.source if is_folder else "", "gguf": info.gguf or "", "modelfile": info.modelfile or ""}
    return {key: source for key, source in sources.items() if "/" in source and "://" not in source}


def _public_command(command: str, check: str, info: ModelInfo, is_local: bool) -> str | None:
    """Rewrite a finding's command so that a reader can run it. Return None if it is no command of tokparity.

    The new command names the model itself, unless the check is about what models.yaml says of it.
    """
    words = _SHELL_WORD.findall(command)
    if words[:1] != ["tokparity"] or len(words) < 3:
        return None
    verb, *rest = words[1:]
    model = [] if rest[0].startswith("--") else [rest.pop(0)]
    text = []  # the input of `diff` or `render`, which may look like an option and must stay as it is
    if verb != "check":
        text = rest[:2] if rest[:1] == ["--json"] else rest[:1]
    option_words = rest[len(text) :]
    pairs = list(pairwise(["", *option_words]))  # each word, after the word that comes before it
    model_options: list[str] = []
    if "--models" in option_words and not check.startswith(_CHECKS_THAT_NEED_AN_ENTRY):
        model = [shell_word(info.source)]
        model_options = [shell_word(word) for word in _options_for_model(info)]
        pairs = [pair for pair in pairs if set(pair).isdisjoint(_OPTIONS_THAT_NAME_AN_ENTRY)]
    elif is_local and "--models" not in rest:
        model = [shell_word(_in_working_folder(word.strip("'"))) for word in model]
    options = [_public_word(previous, word) for previous, word in pairs]
    return " ".join(["tokparity", verb, *model, *text, *model_options, *options])


def _options_for_model(info: ModelInfo) -> list[str]:
    """Return the options that say what a model's entry in models.yaml said."""
    options = []
    is_only_a_gguf = info.gguf == info.source
    if info.gguf and not is_only_a_gguf:
        options += ["--gguf", info.gguf]
    if info.revision and not is_only_a_gguf:
        options += ["--revision", info.revision]
    if info.use:
        options += ["--use", ",".join(info.use)]
    return options


def _public_word(option: str, word: str) -> str:
    """Return one word of a command without its address or folder. `option` is the word before it."""
    if option == "--endpoint":
        return "URL"
    if not _is_a_path(option, word):
        return word
    # An earlier release often has the name of the model.
    return "./earlier" if option == "--against" else shell_word(_in_working_folder(word.strip("'")))


def _is_a_path(option: str, word: str) -> bool:
    if "/" not in word or "://" in word:
        return False
    if option == "--against":  # it may also be a hub id
        return word.lstrip("$'").startswith(("/", "~", ".")) or word.count("/") > 1
    return option in _OPTIONS_WITH_A_PATH


def _in_working_folder(path: str) -> str:
    name = PurePosixPath(path).name
    return "." if name in ("", "..") else f"./{name}"
