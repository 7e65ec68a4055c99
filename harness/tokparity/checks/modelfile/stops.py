"""A Modelfile's stop strings end the turn, and nothing before it."""

import re
from collections.abc import Iterator

from tokparity.backends.backend import LoadError
from tokparity.checks.modelfile.chat_format import added_token_pattern, chat_format
from tokparity.codes import Code
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Sample
from tokparity.core.results import Place, as_ids
from tokparity.facts.model import Model
from tokparity.facts.turns import declared_stops, known_turn_end, turns
from tokparity.inputs.corpus import CODE, PROSE
from tokparity.release.formats import Format
from tokparity.release.modelfile import Instruction, Modelfile
from tokparity.release.terms import AddedToken

_ORDINARY = " ".join([PROSE["English"], *CODE, "\n\n\n```\n### \n---\n"])

CUTS_SHORT = Code("modelfile-stop-cuts-short", FAIL, "model", values="text").says(
    meaning="A Modelfile has a stop string that replies contain.",
    summary="replies are cut short in Ollama: it stops at {text|quoted}",
    cause="{place} is {text|quoted}, which {where}",
    fix="remove that stop string",
    hurts="Ollama's users lose the rest of any reply that has that text, with no error.",
    advice="Remove that PARAMETER stop line.",
)
FOREIGN = Code("modelfile-stop-foreign", WARN, "model").says(
    meaning="A Modelfile has a stop string that the model never writes.",
    summary="the stop string {texts|quoted} does nothing in Ollama: the model never writes it",
    cause="{place} has {texts|quoted}, which is neither in {source} nor in the chat template"
    "<% if end %>, and no stop has {end|quoted}, so only the GGUF's own stop ids end a reply<% endif %>",
    fix="<% if end %>make it {end|quoted}, with nothing but double quotes around it<% else %>remove it<% endif %>",
    values="texts",
    hurts="Nobody, unless it was meant to end the turn: then replies end only if the GGUF's own stop ids are right.",
    advice="Replace the stop lines with those that `tokparity stops MODEL --format ollama` prints.",
)
RUNS_ON = Code("modelfile-runs-on", FAIL, "model").says(
    meaning="The GGUF does not stop at the end-of-turn token, and no stop string of its Modelfile makes up for that.",
    summary="replies never end in Ollama unless it knows {token} by name: no stop string has it",
    cause="{place} has no stop for {token.text|quoted}, and <% if converted %>{converted} does not stop there either"
    "<% else %>a GGUF gets the tokenizer's EOS, {eos|quoted}<% endif %>",
    fix="add the stop {token.text|quoted} to {place.file}: `tokparity stops MODEL --format ollama` prints the lines",
    values="token",
    hurts="Ollama's users see the model go on past its answer.",
    advice="Give the GGUF the token as its eos or eot token id, as `tokparity fix` does. A stop string works only for "
    "a token that is not special, and `tokparity stops MODEL --format ollama` prints those.",
)
RUNS_PAST_SPECIAL = RUNS_ON.says(
    summary="replies never end in Ollama unless llama.cpp knows {token} by name: the GGUF does not stop there",
    cause="<% if converted %>{converted} does not stop at {token.text|quoted}"
    "<% else %>a GGUF gets the tokenizer's EOS, {eos|quoted}<% endif %>, "
    "and since Ollama 0.30 no stop string in {place.file} sees a special token",
    fix="give the GGUF {token.id} as its eos or eot token id, as `tokparity fix` does with the GGUF",
)


def stop_faults(model: Model, modelfile: Modelfile) -> Iterator[Fault]:
    yield from early_stops(model, modelfile)
    end, stops = known_turn_end(model), modelfile.stops
    is_listed = not end or any(one.value and one.value in end.text for one in stops)
    is_seen = is_listed and not (end and end.special)  # since Ollama 0.30, a special token is no text
    if end and not is_seen and (stops or not modelfile.inherits) and (fault := _runs_on(model, modelfile, end)):
        yield fault
    if dead := [one for one in stops if _is_dead(model, one.value)]:
        words = {"texts": Sample.of(one.value for one in dead), "end": end and not is_listed and end.text}
        finding = FOREIGN.at(dead[0].place, source=model.vocabulary.file, **words)
        yield finding.but(status=NOTE) if is_listed else finding


def early_stops(model: Model, modelfile: Modelfile) -> Iterator[Fault]:
    replies = [turn.text for turn in turns(model)] if known_turn_end(model) else []
    return filter(None, (_cuts_short(model, stop, replies) for stop in modelfile.stops))


def _cuts_short(model: Model, stop: Instruction, replies: list[str]) -> Fault | None:
    text = stop.value
    is_word = bool(re.fullmatch(r"\s*[a-z]+\s*", text))
    # Formats with no markers begin a turn with text such as "###", and must stop there.
    begins_a_turn = text.strip() and not is_word and text in chat_format(model).between
    if text in _ORDINARY and not begins_a_turn:
        return CUTS_SHORT.at(stop.place, text=text, where="ordinary text contains")
    if any(text in reply for reply in replies):
        return CUTS_SHORT.at(stop.place, text=text, where="the chat template writes inside a reply")
    return CUTS_SHORT.at(stop.place, text=text, where="is an ordinary word").but(status=WARN) if is_word else None


def _is_dead(model: Model, text: str) -> bool:
    """Plain text, such as a speaker's name, may be meant."""
    is_known = text in chat_format(model).text or text in model.vocabulary.ids
    markers = added_token_pattern(model).findall(text)
    is_misquoted = bool(re.search(r"""['",#]|\\n""", added_token_pattern(model).sub("", text)))
    has_unknown = any(one not in model.vocabulary.ids and one not in chat_format(model).text for one in markers)
    return not is_known and bool(markers) and (has_unknown or is_misquoted or text != text.rstrip())


def stop_rule_version(model: Model) -> list[str | None]:
    """That of the engine which `_stops_by_name` asks, for the key of a cached result."""
    conversions = model.release.conversions if model.release.modelfiles else []
    return [model.plan.columns[files.readers[-1]].version for files in conversions]


def _stops_by_name(model: Model, conversion: Format, end: AddedToken) -> bool:
    """Ollama has the stop rule of llama.cpp, which knows some tokens by their names."""
    try:
        return end.id in model.backend(conversion.readers[-1]).description["stops"]
    except (UnavailableError, LoadError):
        return False


def _runs_on(model: Model, modelfile: Modelfile, end: AddedToken) -> Fault | None:
    conversion, eos = next(iter(model.release.conversions), None), model.release.roles.get("eos")
    sets = (
        [setting.ids for setting in conversion.settings.stop_settings()]
        if conversion
        else [as_ids(eos.id if eos else None)]
    )
    if any(end.id in ids for ids in sets) or (conversion and _stops_by_name(model, conversion, end)):
        return None
    place = Place(modelfile.stops[0].place.file, line=modelfile.stops[0].place.line) if modelfile.stops else None
    words = {"token": model.vocabulary.token(end.id), "converted": conversion and conversion.file}
    finding = (RUNS_PAST_SPECIAL if end.special else RUNS_ON).at(
        place or Place(modelfile.file), eos=eos and eos.text, **words
    )
    # Some converters take the stops of generation_config.json along.
    return finding.but(status=WARN) if not conversion and end.id in declared_stops(model) else finding
