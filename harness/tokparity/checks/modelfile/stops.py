"""Check that the stop strings of Ollama's Modelfile end the assistant's turn, and nothing before it."""

import re
from collections.abc import Iterator
from typing import Literal

from tokparity.backends.backend import LoadError
from tokparity.causes.effects import quote_or_nothing
from tokparity.checks.modelfile.template import chat_format, token_pattern
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Place, Token
from tokparity.core.text import quote
from tokparity.facts.model import Model
from tokparity.facts.turns import declared_stops, known_turn_end, turns
from tokparity.inputs.corpus import CODE, PROSE
from tokparity.release.formats import Format
from tokparity.release.modelfile import Modelfile
from tokparity.release.terms import AddedToken

_ORDINARY_TEXT = " ".join([PROSE["English"], *CODE, "\n\n\n```\n### \n---\n"])


class StopStringCutsShort(Fault, code="modelfile-stop-cuts-short", grade=FAIL):
    """A Modelfile has a stop string that replies contain."""

    hurts = "Ollama's users lose the rest of any reply that has that text, with no error."
    advice = "Remove that PARAMETER stop line."

    text: str
    found_in: Literal["text", "template", "word"]

    def summary(self) -> str:
        return f"replies are cut short in Ollama: it stops at {quote(self.text)}"

    def cause(self) -> str:
        reasons = {
            "text": "ordinary text contains",
            "template": "the chat template writes inside a reply",
            "word": "is an ordinary word",
        }
        return f"{self.place} is {quote(self.text)}, which {reasons[self.found_in]}"

    def proposed_fix(self) -> Fix:
        return Fix("remove that stop string")

    def values(self) -> dict[str, object]:
        return {"text": self.text}


class StopStringNeverWritten(Fault, code="modelfile-stop-foreign", grade=WARN):
    """A Modelfile has a stop string that the model never writes."""

    hurts = "Nobody, unless it was meant to end the turn: then replies end only if the GGUF's own stop ids are right."
    advice = "Replace the stop lines with those that `tokparity stops --format ollama` prints."

    texts: Sample
    source: str
    missing_end: str | None  # the end-of-turn token, if no stop string has it

    def summary(self) -> str:
        return f"the stop string {self.texts.quoted()} does nothing in Ollama: the model never writes it"

    def cause(self) -> str:
        cause = f"{self.place} has {self.texts.quoted()}, which is neither in {self.source} nor in the chat template"
        if self.missing_end:
            cause += f", and no stop has {quote(self.missing_end)}, so only the GGUF's own stop ids end a reply"
        return cause

    def proposed_fix(self) -> Fix:
        if self.missing_end:
            return Fix(f"make it {quote(self.missing_end)}, with nothing but double quotes around it")
        return Fix("remove it")

    def values(self) -> dict[str, object]:
        return {"texts": self.texts}


class ModelfileRunsOn(Fault, code="modelfile-runs-on", grade=FAIL):
    """The GGUF does not stop at the end-of-turn token, and no stop string of its Modelfile makes up for that."""

    hurts = "Ollama's users see the model go on past its answer."
    advice = (
        "Give the GGUF the token as its eos or eot token id, as `tokparity fix` does. A stop string works only for "
        "a token that is not special, and `tokparity stops --format ollama` prints those."
    )

    token: Token
    gguf: Place | None  # None if the release has no GGUF yet
    eos: str | None

    def summary(self) -> str:
        return f"replies never end in Ollama unless it knows {self.token} by name: no stop string has it"

    def cause(self) -> str:
        why = f"{self.gguf} does not stop there either" if self.gguf else self._eos_of_any_gguf
        return f"{self.place} has no stop for {quote_or_nothing(self.token.text)}, and {why}"

    def proposed_fix(self) -> Fix:
        return Fix(f"add the stop {quote_or_nothing(self.token.text)} to {self.place.file}")

    def values(self) -> dict[str, object]:
        return {"token": self.token}

    @property
    def _eos_of_any_gguf(self) -> str:
        return f"a GGUF gets the tokenizer's EOS, {quote_or_nothing(self.eos)}"


class RunsPastSpecialToken(ModelfileRunsOn):
    """The end-of-turn token is special, so a stop string could not help."""

    def summary(self) -> str:
        return f"replies never end in Ollama unless llama.cpp knows {self.token} by name: the GGUF does not stop there"

    def cause(self) -> str:
        text = quote_or_nothing(self.token.text)
        why = f"{self.gguf} does not stop at {text}" if self.gguf else self._eos_of_any_gguf
        return f"{why}, and since Ollama 0.30 no stop string in {self.place.file} sees a special token"

    def proposed_fix(self) -> Fix:
        return Fix(f"give the GGUF {self.token.id} as its eos or eot token id, as `tokparity fix` does with the GGUF")


def early_stop_faults(model: Model, modelfile: Modelfile) -> Iterator[Fault]:
    """Find the stop strings that can end a reply before its turn is over."""
    replies = [turn.text for turn in turns(model)] if known_turn_end(model) else []
    for stop in modelfile.stops:
        text = stop.value
        is_word = bool(re.fullmatch(r"\s*[a-z]+\s*", text))
        # A chat format without special tokens begins a turn with text such as "###", and must stop there.
        begins_a_turn = text.strip() and not is_word and text in chat_format(model).between_messages
        if text in _ORDINARY_TEXT and not begins_a_turn:
            yield StopStringCutsShort(place=stop.place, text=text, found_in="text")
        elif any(text in reply for reply in replies):
            yield StopStringCutsShort(place=stop.place, text=text, found_in="template")
        elif is_word:
            yield StopStringCutsShort(place=stop.place, text=text, found_in="word", grade=WARN)


def missing_stop_faults(model: Model, modelfile: Modelfile) -> Iterator[Fault]:
    """Yield a fault if neither a stop string nor the GGUF's own stop ids end the turn."""
    end = known_turn_end(model)
    if not end:
        return
    # Since Ollama 0.30, stop strings are matched against text from which special tokens have been removed.
    if _has_stop_string(modelfile, end) and not end.special:
        return
    if modelfile.inherits and not modelfile.stops:  # the stop strings are then those of a model that we do not have
        return
    conversion = next(iter(model.release.conversions), None)
    if _gguf_stops_at(model, conversion, end):
        return
    place = Place(modelfile.file)
    if modelfile.stops:
        first_stop = modelfile.stops[0].place
        place = Place(first_stop.file, line=first_stop.line)
    eos = model.release.roles.get("eos")
    fault_class = RunsPastSpecialToken if end.special else ModelfileRunsOn
    yield fault_class(
        place=place,
        # Some converters take the stop ids of generation_config.json along.
        grade=WARN if not conversion and end.id in declared_stops(model) else FAIL,
        token=Token(id=end.id, text=model.vocabulary.tokens.get(end.id)),
        gguf=Place(conversion.file, converted=True) if conversion and conversion.file else None,
        eos=eos.text if eos else None,
    )


def useless_stop_faults(model: Model, modelfile: Modelfile) -> Iterator[Fault]:
    """Yield one fault for all the stop strings that the model never writes."""
    useless = [stop for stop in modelfile.stops if _is_never_written(model, stop.value)]
    if not useless:
        return
    end = known_turn_end(model)
    missing_end = end.text if end and not _has_stop_string(modelfile, end) else None
    yield StopStringNeverWritten(
        place=useless[0].place,
        grade=WARN if missing_end else NOTE,
        texts=Sample.of(stop.value for stop in useless),
        source=model.vocabulary.file,
        missing_end=missing_end,
    )


def _has_stop_string(modelfile: Modelfile, token: AddedToken) -> bool:
    return any(stop.value and stop.value in token.text for stop in modelfile.stops)


def _is_never_written(model: Model, text: str) -> bool:
    """Tell whether a stop string is another model's token, or a mistyped one. Plain text, such as "User:", is not."""

    def is_known(part: str) -> bool:
        return part in model.vocabulary.ids or part in chat_format(model).all_text

    tokens = token_pattern(model).findall(text)
    if is_known(text) or not tokens:
        return False
    around_the_tokens = token_pattern(model).sub("", text)
    is_misquoted = re.search(r"""['",#]|\\n""", around_the_tokens) is not None
    return is_misquoted or text != text.rstrip() or not all(map(is_known, tokens))


def _gguf_stops_at(model: Model, conversion: Format | None, token: AddedToken) -> bool:
    """Tell whether the release's GGUF stops at a token. Without a GGUF, tell whether one that is made from it would."""
    if not conversion:
        eos = model.release.roles.get("eos")
        return eos is not None and eos.id == token.id
    if any(token.id in setting.ids for setting in conversion.settings.stop_settings()):
        return True
    # Ollama has the stop rule of llama.cpp, which also knows some tokens by their names.
    try:
        return token.id in model.backend(conversion.readers[-1]).description["stops"]
    except (UnavailableError, LoadError):
        return False


def stop_rule_version(model: Model) -> list[str | None]:
    """Return the version of the engine that `_gguf_stops_at` asks, so that a cached result ends when it changes."""
    conversions = model.release.conversions if model.release.modelfiles else []
    return [model.plan.columns[conversion.readers[-1]].version for conversion in conversions]
