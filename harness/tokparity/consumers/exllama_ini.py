"""config.ini of an ExLlamaV2 server, which Python's ConfigParser reads with its defaults."""

from __future__ import annotations

import configparser
import re
from collections.abc import Generator, Iterator
from pathlib import Path

from tokparity.analysis.model import Model
from tokparity.artifacts import folder as hf
from tokparity.artifacts.declarations import as_ids
from tokparity.consumers.common import encoding_faults, fault, stop_list_faults, unreadable_form
from tokparity.consumers.settings import exllama_line
from tokparity.documents import read_text
from tokparity.errors import TokparityError, suggest
from tokparity.results import Finding, Status
from tokparity.text import one_line, quote

_IDS = "eos_token_ids"


class _Section:
    def __init__(self, path: Path, text: str, parser: configparser.ConfigParser, name: str) -> None:
        self.path, self.name, self.values = path, name, dict(parser.items(name, raw=True))
        self._lines: dict[tuple[str, str], int] = {}
        inside = ""
        for number, line in enumerate(text.split("\n"), start=1):
            if header := parser.SECTCRE.match(line.strip()):
                inside = header["header"]
            self._lines.setdefault((inside, "" if header else re.split("[=:]", line)[0].strip().lower()), number)

    def place(self, key: str) -> str:
        candidates = ((self.name, key), (configparser.DEFAULTSECT, key), (self.name, ""))
        return f"{self.path}:{next((self._lines[at] for at in candidates if at in self._lines), 1)}: {key}"

    def state(self, key: str) -> str:
        return f"{self.place(key)} is {quote(self.values[key]) if key in self.values else f'absent from [{self.name}]'}"


def faults(model: Model, path: Path, section: str | None) -> Iterator[Finding]:
    text, parser = re.sub("\r\n?", "\n", read_text(path)), configparser.ConfigParser()
    yield from encoding_faults(path, accepts_mark=False)
    try:
        parser.read_string(text, path.name)
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
        yield unreadable_form(f"{path}:{line}", one_line(error.message), "correct that line")
        return
    values = _Section(path, text, parser, _chosen(path, parser, section, model.name))
    always = {_tokenizer_eos(model): "the tokenizer's EOS, which the server always adds,"}
    advice = f"write {exllama_line(model)} in [{values.name}]"
    stops = always | (yield from _ids(values, _IDS, advice)) | (yield from _named(model, values, advice))
    yield from stop_list_faults(model, stops, place=values.state(_IDS), advice=advice)
    # An adapter does not inherit the model's list.
    for adapter in dict.fromkeys(match[0] for key in values.values if (match := re.match(r"lora\d+(?=_)", key))):
        key = f"{adapter}_stop_token"
        own_advice = advice.replace(_IDS, key)
        stops = always | (yield from _ids(values, key, own_advice))
        yield from stop_list_faults(model, stops, place=values.state(key), advice=own_advice)


def _chosen(path: Path, parser: configparser.ConfigParser, section: str | None, model: str) -> str:
    sections = [name for name in parser.sections() if name != "settings"]
    if section is None and (len(sections) == 1 or model in sections):
        return model if model in sections else sections[0]
    if section is None or section not in sections:
        problem = "say which section is this model's with `section:`" if section is None else f"there is no [{section}]"
        raise TokparityError(f"{path}: {problem}. {suggest(section or model, sections)}")
    return section


def _tokenizer_eos(model: Model) -> int:
    """As ExLlamaV2 finds it: the first in config.json, else the tokenizer's, else 2."""
    folder = model.release.exl2 or model.release.folder
    configured = as_ids(folder.json(hf.CONFIG).get("eos_token_id")) if folder else []
    return [*configured, *as_ids(model.release.role_id("eos")), 2][0]


def _ids(values: _Section, key: str, advice: str) -> Generator[Finding, None, dict[int, str]]:
    if (value := values.values.get(key)) is None:
        return {}
    if not re.fullmatch(r"\s*-?\d+\s*(,\s*-?\d+\s*)*", value):
        problem = f"{quote(value)} is not integers with commas between them, so every request fails"
        yield unreadable_form(values.place(key), problem, advice)
    return dict.fromkeys(map(int, re.findall(r"-?\d+", re.split("[#;]", value)[0])), values.place(key))


def _named(model: Model, values: _Section, advice: str) -> Generator[Finding, None, dict[int, str]]:
    stops, ids = {}, model.vocabulary.ids
    for key in ("eos_token", "eos_tokens"):
        if (value := values.values.get(key)) is None:
            continue
        cause = f"{values.state(key)}, and the server reads only {_IDS}"
        yield fault("consumer-key-ignored", f"today's server ignores {key}", cause, advice, Status.WARN)
        for written in filter(None, map(str.strip, value.split(",") if key == "eos_tokens" else [value])):
            if (text := written if written in ids else written.strip("\"'")) in ids:
                stops[ids[text]] = values.place(key)
            else:
                cause = f"{values.place(key)} has {quote(text)}, which {model.vocabulary.file} lacks"
                yield fault(
                    "consumer-token-unknown", f"the stop {quote(text)} is not a token of this model", cause, advice
                )
    return stops
