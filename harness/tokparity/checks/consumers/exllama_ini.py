"""Check the stop tokens in the config.ini of an ExLlamaV2 server, which reads it with Python's default ConfigParser."""

import configparser
import re
from collections.abc import Iterator
from pathlib import Path

from tokparity.checks.consumers.common import (
    ConfigLacksTurnEnd,
    ConfigMalformed,
    StopListFault,
    StopTextUnknown,
    chosen_section,
    encoding_faults,
    wrong_stop_faults,
)
from tokparity.checks.consumers.settings import EXLLAMA_STOP_KEY, exllama_line
from tokparity.core.documents import read_text
from tokparity.core.faults import NO_PLACE, WARN, Fault, Fix
from tokparity.core.results import Place, as_ids
from tokparity.core.text import one_line, quote
from tokparity.facts.model import Model
from tokparity.facts.stops import terminator
from tokparity.release.hf import folder as hf

_DEFAULT_EOS_ID = 2


class IniKeyIgnored(StopListFault, code="consumer-key-ignored", grade=WARN):
    """The ExLlamaV2 server does not read that key."""

    hurts = "That server's users see replies run on, if only this key names the end-of-turn token."
    advice = "Give the ids as eos_token_ids, which `tokparity stops --format exllama-ini` prints."

    stored: str

    def summary(self) -> str:
        return f"{self.place.field} stops no reply: the ExLlamaV2 server ignores that key"

    def cause(self) -> str:
        return f"{self.place} is {quote(self.stored)}, and the server reads only eos_token_ids"

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


class IniStopUnknown(StopTextUnknown):
    source: str

    def cause(self) -> str:
        return f"{self.place} has {quote(self.text)}, which {self.source} lacks"

    def values(self) -> dict[str, object]:
        return {"case": "ini", "text": self.text, "source": self.source}


class IniLacksTurnEnd(ConfigLacksTurnEnd):
    stored: str | None
    section: str

    def cause(self) -> str:
        stored = f"absent from [{self.section}]" if self.stored is None else quote(self.stored)
        return f"{self.place} is {stored}, without {self.token}"

    def values(self) -> dict[str, object]:
        section = self.section if self.stored is None else None
        return {"case": "ini", "stored": self.stored, "section": section, "token": self.token}


class IniSyntaxWrong(ConfigMalformed):
    error: str

    def cause(self) -> str:
        return f"{self.place}: {self.error}"

    def proposed_fix(self) -> Fix:
        return Fix("correct that line")

    def values(self) -> dict[str, object]:
        return {"case": "syntax", "detail": self.error}


class IniStopsNotIntegers(StopListFault, ConfigMalformed):
    stored: str

    def cause(self) -> str:
        return f"{self.place}: {quote(self.stored)} is not integers with commas between them, so every request fails"

    def values(self) -> dict[str, object]:
        return {"case": "not-integers", "stored": self.stored}


class _IniSection:
    """The values of one section, and the line of each key, which ConfigParser does not keep."""

    def __init__(self, path: Path, text: str, parser: configparser.ConfigParser, name: str) -> None:
        self.path = path
        self.name = name
        self.values = dict(parser.items(name, raw=True))
        self._lines: dict[tuple[str, str], int] = {}  # by section and key; a section's header has the key ""
        section = ""
        for number, line in enumerate(text.split("\n"), start=1):
            if header := parser.SECTCRE.match(line.strip()):
                section = header["header"]
                key = ""
            else:
                key = re.split("[=:]", line)[0].strip().lower()
            self._lines.setdefault((section, key), number)

    def place(self, key: str) -> Place:
        """Return the place of a key in this section, or else in [DEFAULT], or else that of the section's header."""
        line = self._lines.get((self.name, key)) or self._lines.get((configparser.DEFAULTSECT, key))
        return Place(str(self.path), (key,), line=line or self._lines.get((self.name, ""), 1))


def faults(model: Model, path: Path, requested_section: str | None) -> Iterator[Fault]:
    text = re.sub("\r\n?", "\n", read_text(path))
    yield from encoding_faults(path, accepts_mark=False)
    parser = configparser.ConfigParser()
    try:
        parser.read_string(text, path.name)
    except configparser.Error as error:
        # A ParsingError has a list of (line number, line), and the other errors have one line number.
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
        yield IniSyntaxWrong(place=Place(str(path), line=line), error=one_line(error.message))
        return
    model_sections = [name for name in parser.sections() if name != "settings"]
    section = _IniSection(path, text, parser, chosen_section(path, model_sections, requested_section, model.name))
    yield from _stop_faults(model, section, EXLLAMA_STOP_KEY)
    # A LoRA adapter has a stop list of its own, and does not inherit the model's.
    adapters = [match[0] for key in section.values if (match := re.match(r"lora\d+(?=_)", key))]
    for adapter in dict.fromkeys(adapters):
        yield from _stop_faults(model, section, f"{adapter}_stop_token")


def _stop_faults(model: Model, section: _IniSection, key: str) -> Iterator[Fault]:
    """Check one list of stop ids, to which the server adds the tokenizer's EOS."""
    vocabulary = model.vocabulary
    stops = dict.fromkeys(_tokenizer_eos_ids(model)[:1], NO_PLACE)  # of a list, it takes only the first
    right_stops = Fix(f"write {exllama_line(model, key)} in [{section.name}]")
    place = section.place(key)
    stored = section.values.get(key)
    if stored is not None:
        if not re.fullmatch(r"\s*-?\d+\s*(,\s*-?\d+\s*)*", stored):
            yield IniStopsNotIntegers(place=place, stored=stored, right_stops=right_stops)
        without_comment = re.split("[#;]", stored)[0]
        stops |= {int(number): place for number in re.findall(r"-?\d+", without_comment)}
    if key == EXLLAMA_STOP_KEY:
        # The server ignores these two keys. Their tokens are checked all the same, since the author intends them.
        for ignored_key in ("eos_token", "eos_tokens"):
            if ignored_key not in section.values:
                continue
            ignored_place = section.place(ignored_key)
            yield IniKeyIgnored(place=ignored_place, stored=section.values[ignored_key], right_stops=right_stops)
            for text in _token_texts(model, section, ignored_key):
                if text in vocabulary.ids:
                    stops[vocabulary.ids[text]] = ignored_place
                else:
                    yield IniStopUnknown(
                        place=ignored_place, text=text, source=vocabulary.file, right_stops=right_stops
                    )
    yield from wrong_stop_faults(model, stops, right_stops)
    if terminator(model) not in stops:
        end = vocabulary.token(terminator(model))
        yield IniLacksTurnEnd(place=place, token=end, stored=stored, section=section.name, right_stops=right_stops)


def _token_texts(model: Model, section: _IniSection, key: str) -> Iterator[str]:
    """Yield the tokens that eos_token or eos_tokens names, without any quotes that are not part of the token."""
    stored = section.values[key]
    entries = stored.split(",") if key == "eos_tokens" else [stored]
    for entry in filter(None, map(str.strip, entries)):
        yield entry if entry in model.vocabulary.ids else entry.strip("\"'")


def _tokenizer_eos_ids(model: Model) -> list[int]:
    """Find the EOS as ExLlamaV2 does: at the top of config.json, or else in tokenizer_config.json."""
    release = model.release
    if release.exl2_error:
        raise release.exl2_error
    folder = release.exl2 or release.folder
    if not folder:
        return as_ids(release.role_id("eos")) or [_DEFAULT_EOS_ID]
    if configured := folder.setting(hf.CONFIG, "eos_token_id").ids:
        return configured
    tokenizer_config = folder.json(hf.TOKENIZER_CONFIG)
    if "eos_token" not in tokenizer_config:
        return [_DEFAULT_EOS_ID]
    return as_ids(model.vocabulary.ids.get(hf.token_text(tokenizer_config["eos_token"]) or ""))
