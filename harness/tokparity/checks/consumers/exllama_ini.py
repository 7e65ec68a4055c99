"""config.ini of an ExLlamaV2 server, which Python's ConfigParser reads with its defaults."""

import configparser
import re
from collections.abc import Generator, Iterator
from pathlib import Path

from tokparity.checks.consumers.common import (
    RUNS_ON,
    UNKNOWN_STOP,
    bad_form,
    chosen_section,
    encoding_faults,
    stop_list_faults,
)
from tokparity.checks.consumers.settings import exllama_line
from tokparity.codes import Code
from tokparity.core.documents import read_text
from tokparity.core.faults import WARN, Fault
from tokparity.core.results import Place, as_ids
from tokparity.core.text import one_line
from tokparity.facts.model import Model
from tokparity.facts.stops import terminator
from tokparity.release.hf import folder as hf

_IDS = "eos_token_ids"

KEY_IGNORED = Code("consumer-key-ignored", WARN, "consumer", "The ExLlamaV2 server does not read that key.").says(
    summary="{place.field} stops no reply: the ExLlamaV2 server ignores that key",
    cause="{place} is {stored|quoted}, and the server reads only eos_token_ids",
    fix="{advice}",
    values="stored",
    hurts="That server's users see replies run on, if only this key names the end-of-turn token.",
    advice="Give the ids as eos_token_ids, which `tokparity stops MODEL --format exllama-ini` prints.",
)
NOT_A_STOP = UNKNOWN_STOP.says(
    case="ini", cause="{place} has {text|quoted}, which {source} lacks", values="text source"
)
LACKS_END = RUNS_ON.says(
    case="ini",
    cause="{place} is {stored|quoted('absent from [' ~ section ~ ']')}, without {token}",
    values="stored section token",
)


class _Section:
    def __init__(self, path: Path, text: str, parser: configparser.ConfigParser, name: str) -> None:
        self.path, self.name, self.values = path, name, dict(parser.items(name, raw=True))
        self._lines: dict[tuple[str, str], int] = {}
        inside = ""
        for number, line in enumerate(text.split("\n"), start=1):
            if header := parser.SECTCRE.match(line.strip()):
                inside = header["header"]
            self._lines.setdefault((inside, "" if header else re.split("[=:]", line)[0].strip().lower()), number)

    def place(self, key: str) -> Place:
        candidates = ((self.name, key), (configparser.DEFAULTSECT, key), (self.name, ""))
        return Place(str(self.path), (key,), line=next((self._lines[at] for at in candidates if at in self._lines), 1))


def faults(model: Model, path: Path, section: str | None) -> Iterator[Fault]:
    text, parser = re.sub("\r\n?", "\n", read_text(path)), configparser.ConfigParser()
    yield from encoding_faults(path, accepts_mark=False)
    try:
        parser.read_string(text, path.name)
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
        place = Place(str(path), line=line)
        yield bad_form(place, "syntax", "{detail}", "correct that line", detail=one_line(error.message))
        return
    sections = [name for name in parser.sections() if name != "settings"]
    values = _Section(path, text, parser, chosen_section(path, sections, section, model.name))
    always: dict[int, Place | None] = dict.fromkeys(_tokenizer_eos(model)[:1])
    advice = f"write {exllama_line(model)} in [{values.name}]"
    stops = always | (yield from _ids(values, _IDS, advice)) | (yield from _named(model, values, advice))
    yield from stop_list_faults(model, stops, _lacks_end(model, values, _IDS, advice))
    # An adapter does not inherit the model's list.
    for adapter in dict.fromkeys(match[0] for key in values.values if (match := re.match(r"lora\d+(?=_)", key))):
        key = f"{adapter}_stop_token"
        own_advice = advice.replace(_IDS, key)
        stops = always | (yield from _ids(values, key, own_advice))
        yield from stop_list_faults(model, stops, _lacks_end(model, values, key, own_advice))


def _tokenizer_eos(model: Model) -> list[int]:
    """As ExLlamaV2 finds it: at the top of config.json, else in tokenizer_config.json, else 2. It uses the first."""
    release = model.release
    if release.exl2_error:
        raise release.exl2_error
    if not (folder := release.exl2 or release.folder):
        return as_ids(release.role_id("eos")) or [2]
    if configured := folder.setting(hf.CONFIG, "eos_token_id").ids:
        return configured
    if "eos_token" not in (config := folder.json(hf.TOKENIZER_CONFIG)):
        return [2]
    return as_ids(model.vocabulary.ids.get(hf.token_text(config["eos_token"]) or ""))


def _lacks_end(model: Model, values: _Section, key: str, advice: str) -> Fault:
    stored, end = values.values.get(key), model.vocabulary.token(terminator(model))
    section = values.name if stored is None else None
    return LACKS_END.at(values.place(key), stored=stored, section=section, token=end, advice=advice)


def _ids(values: _Section, key: str, advice: str) -> Generator[Fault, None, dict[int, Place]]:
    if (value := values.values.get(key)) is None:
        return {}
    if not re.fullmatch(r"\s*-?\d+\s*(,\s*-?\d+\s*)*", value):
        problem = "{stored|quoted} is not integers with commas between them, so every request fails"
        yield bad_form(values.place(key), "not-integers", problem, advice, stored=value)
    return dict.fromkeys(map(int, re.findall(r"-?\d+", re.split("[#;]", value)[0])), values.place(key))


def _named(model: Model, values: _Section, advice: str) -> Generator[Fault, None, dict[int, Place]]:
    stops, ids = {}, model.vocabulary.ids
    for key in ("eos_token", "eos_tokens"):
        if (value := values.values.get(key)) is None:
            continue
        yield KEY_IGNORED.at(values.place(key), stored=value, advice=advice)
        for written in filter(None, map(str.strip, value.split(",") if key == "eos_tokens" else [value])):
            if (text := written if written in ids else written.strip("\"'")) in ids:
                stops[ids[text]] = values.place(key)
            else:
                yield NOT_A_STOP.at(values.place(key), text=text, source=model.vocabulary.file, advice=advice)
    return stops
