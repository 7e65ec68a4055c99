"""The findings and rules that every consumer shares."""

import json
from collections.abc import Iterator
from pathlib import Path

from tokparity.codes import Code
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.results import Place, Status
from tokparity.facts.model import Model
from tokparity.facts.stops import is_word, reply_contents, terminator

PRINT_THE_LINES = "Replace the setting with what `tokparity stops MODEL --format KIND` prints for that program."

FORM = Code("consumer-form", FAIL, "consumer").says(
    meaning="A server's or trainer's config is written in a form that it cannot read.",
    summary="the program that reads {place.file} fails on it, or misreads it",
    fix="write it as the finding says",
    hurts="Whoever starts that server or trainer gets an error, or a setting that has no effect.",
    advice="Correct the line that the finding names.",
)
RUNS_ON = Code("consumer-runs-on", FAIL, "consumer", "A server's config lacks the end-of-turn token.").says(
    summary="replies never end: {place.file} does not make the server stop at {token}",
    fix="{advice}",
    hurts="That server's users see the model go on past its answer.",
    advice=PRINT_THE_LINES,
)
CUTS_SHORT = Code("consumer-cuts-short", FAIL, "consumer", values="token").says(
    meaning="A server's config stops at a token that replies contain.",
    summary="the server cuts replies short: it stops at {token}",
    cause='{place or "the tokenizer\'s EOS, which the server always adds,"} has {token}, which replies contain',
    fix="{advice}",
    hurts="That server's users lose the rest of a reply, with no error.",
    advice="Take the token out of the setting that the finding names. `tokparity stops` prints the right stop tokens.",
)
UNKNOWN_ID = Code("consumer-token-unknown", FAIL, "consumer", "The config names a token that this model lacks.").says(
    summary="the stop id {id} never ends a reply: it is not a token of this model",
    cause='{place or "the tokenizer\'s EOS, which the server always adds,"} has {id}, '
    "and the vocabulary has {size|number} tokens",
    fix="{advice}",
    values="id size",
    hurts="Whoever runs that program gets a setting that does not do what it says, "
    "often one copied from another model.",
    advice=PRINT_THE_LINES,
)
UNKNOWN_STOP = UNKNOWN_ID.says(
    summary="the stop token {text|quoted} never ends a reply: it is not a token of this model"
)
ID_DIFFERS = Code("consumer-id-differs", FAIL, "consumer", "The config's BOS, EOS or UNK is not the tokenizer's.").says(
    summary="{'packed documents are split at another token' if flag else 'training does not start'}: "
    "the {role|upper} id of the loader{' ' ~ label if label else ''} is not the tokenizer's"
    "{', which ' ~ flag ~ ' allows' if flag else ''}",
    cause="{place} is {stored}, and the tokenizer has {meant or 'no ' ~ role|upper}",
    fix="{advice}",
    values="stored meant role",
    hurts="Whoever trains or serves with that config gets an error, or other special tokens than the model knows.",
    advice="Give the config the tokenizer's token, which `tokparity stops` prints. "
    "If your data was tokenized with the other one on purpose, accept the finding under `known:`.",
)


def bad_form(place: Place, case: str, problem: str, advice: str, status: Status = FAIL, **values: object) -> Fault:
    code = FORM.says(case=case, status=status, cause="{place}: " + problem, fix="{advice}", values=" ".join(values))
    return code.at(place, advice=advice, **values)


def encoding_faults(path: Path, *, accepts_mark: bool) -> Iterator[Fault]:
    """These programs open their files as UTF-8. YAML allows a byte-order mark there, and INI and JSON do not."""
    if json.detect_encoding(path.read_bytes()) not in ("utf-8", "utf-8-sig" if accepts_mark else None):
        problem, advice = "the file has a byte-order mark, or is not UTF-8", "save it as UTF-8 with no byte-order mark"
        yield bad_form(Place(str(path), line=1), "encoding", problem, advice, WARN)


def chosen_section(path: Path, sections: list[str], section: str | None, model: str) -> str:
    """Of a config that serves several models."""
    if section is None and (len(sections) == 1 or model in sections):
        return model if model in sections else sections[0]
    if section is None or section not in sections:
        problem = "say which section is this model's with `section:`" if section is None else f"there is no [{section}]"
        raise TokparityError(f"{path}: {problem}. {suggest(section or model, sections)}")
    return section


def stop_list_faults(model: Model, stops: dict[int, Place | None], runs_on: Fault) -> Iterator[Fault]:
    """`stops` has the place of each id, and `runs_on` is the finding should the turn's end not be among them."""
    end, vocabulary = terminator(model), model.vocabulary
    for token_id, place in stops.items():
        # No list in the server's config takes away the engine's own EOS.
        advice = runs_on.fix.text if place else f"set eos_token_id to {end} at the top level of config.json"
        if token_id not in vocabulary.tokens:
            yield UNKNOWN_ID.at(place, id=token_id, size=vocabulary.size, advice=advice)
        elif token_id != end and (token_id in reply_contents(model) or is_word(model, token_id)):
            yield CUTS_SHORT.at(place, token=vocabulary.token(token_id), advice=advice)
    if end not in stops:
        yield runs_on
