"""The special tokens, stops and vocabulary that eole would run with."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from tokparity.checks.consumers import common
from tokparity.checks.consumers.common import bad_form, stop_list_faults
from tokparity.checks.consumers.eole_files import DEFAULTS, Setup, setup_of
from tokparity.checks.consumers.nodes import Node
from tokparity.checks.consumers.settings import pad_stand_in, stop_ids
from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Sample
from tokparity.core.results import Place
from tokparity.core.text import quote
from tokparity.facts.model import Model
from tokparity.facts.roles import is_used
from tokparity.facts.stops import terminator

_STATE = "{place} is {'' if given else 'absent, so it is '}{text|quoted}"

VOCABULARY_SHORT = Code("consumer-vocabulary-short", FAIL, "consumer", "eole's vocabulary lacks added tokens.").says(
    summary="eole cannot read or write {tokens.count|counted('added token')}: "
    "its vocabulary lacks {'it' if tokens.count == 1 else 'them'}",
    cause="{place} lacks {tokens|quoted}",
    fix="convert the model again with tokenizer.json in its folder, or add them at their ids",
    values="tokens",
    hurts="eole's users get worse replies, which may not end.",
    advice="Convert the model for eole again, with tokenizer.json in its folder.",
)
NO_PAD = Code("consumer-no-pad", WARN, "consumer", values="given text").says(
    meaning="eole's pad token is not in the vocabulary.",
    summary="eole has nothing to pad batches with: its pad token {text|quoted} is not in the vocabulary",
    cause=_STATE + ", which is not a token",
    fix="set {place.field} to {spare|quoted} in {place.file}, a token that the vocabulary has",
    hurts="Whoever trains or predicts in batches with eole pads with another token than the config says.",
    advice="Set pad_token to the token that the finding suggests, which the vocabulary has.",
)
OTHER_TOKEN = common.ID_DIFFERS.says(
    case="eole",
    summary="eole uses another {role|upper} token than the tokenizer: {text|quoted}",
    cause=_STATE + ", and {declared} is {meant|quoted}",
    fix="set {place.field} to {meant|quoted} in {place.file}",
    values="given text declared meant",
)
NOT_A_TOKEN = common.UNKNOWN_ID.says(
    case="eole-role",
    status=WARN,
    summary="eole has no usable {role|upper} token: {text|quoted} is not in the vocabulary",
    cause=NO_PAD.cause,
    fix='set {place.field} to "" in {place.file}',
    values=NO_PAD.values,
)
NOT_A_STOP = common.UNKNOWN_STOP.says(
    case="eole-stop",
    cause="{place} has {text|quoted}, which is not in the vocabulary, so eole silently takes its default id",
    values="text",
)
LACKS_END = common.RUNS_ON.says(
    case="eole",
    cause=_STATE + ", and optional_eos is {optional|literal}, without {token}",
    values="given text optional token",
)
HUB_LACKS_END = LACKS_END.says(
    case="eole-hub",
    cause="{place} is a hub id, whose files give eole the EOS {text|quoted}, "
    "and optional_eos is {optional|literal}, without {token}",
)
ASSUMED = Code("consumer-model-assumed", NOTE, "consumer", "The config names a hub id, which was not fetched.").says(
    summary="{name} was not fetched, and is assumed to have this model's files",
    cause="{place} is a hub id, and not this model's",
    fix="to check that repository itself, list this config under a model with hf: {name}",
    values="name",
    hurts="Whoever relies on this check may miss a fault, if that repository has other files.",
    advice="List the config in models.yaml under a model whose `hf:` is that repository.",
)


def faults(model: Model, path: Path, section: str | None) -> Iterator[Fault]:
    slips: list[Fault] = []
    setup = setup_of(model, path, section, slips)
    known = set(map(str, setup.vocabulary.value)) if setup.vocabulary else model.vocabulary.ids.keys()
    yield from map(_refusal, setup.refused)
    if setup.hub_id and setup.hub_id.value != model.entry.hf:
        yield ASSUMED.at(setup.hub_id.place, name=setup.hub_id.value)
    for role, node in setup.specials.items():
        if role != "eos":
            yield from _special_faults(model, role, node, known)
    yield from _stop_faults(model, setup, known)
    if setup.vocabulary and (lacking := [text for text in model.vocabulary.added_tokens if text not in known]):
        yield VOCABULARY_SHORT.at(setup.vocabulary.place, tokens=Sample.of(lacking))
    yield from slips


def _refusal(node: Node) -> Fault:
    key = str(node.key[-1]).lower()
    advice = {"optional_eos": "move it under inference", "inference": "move its keys up one level"}
    problem = f"eole refuses this key in a {'training' if key == 'optional_eos' else 'prediction'} config"
    return bad_form(node.place, "refused-key", problem, advice.get(key, "remove it: the model's own files name it"))


def _state(role: str, node: Node) -> dict[str, Any]:
    given = node.value is not None
    return {"role": role, "given": given, "text": str(node.value) if given else DEFAULTS[role]}


def _special_faults(model: Model, role: str, node: Node, known: Collection[str]) -> Iterator[Fault]:
    state, meant = _state(role, node), model.release.roles.get(role)
    if role == "pad":
        if state["text"] not in known:
            yield NO_PAD.at(node.place, spare=pad_stand_in(model), **state)
    elif meant and meant.text and state["text"] != meant.text:
        finding = OTHER_TOKEN.at(node.place, declared=meant.place, meant=meant.text, **state)
        yield finding.but(status=FAIL if role == "bos" and is_used(model, role) else WARN)
    elif node.value and state["text"] not in known:
        yield NOT_A_TOKEN.at(node.place, **state)


def _stop_advice(model: Model, setup: Setup, eos: str) -> str:
    """The two keys are never side by side in a config, so each is named with its own file."""
    right, steps = [model.vocabulary.tokens[token_id] for token_id in stop_ids(model)], []
    meant = (model.release.roles["eos"].text if "eos" in model.release.roles else None) or right[0]
    if eos not in (meant, *right) and not setup.hub_id:
        eos = meant
        steps.append((setup.specials["eos"].place, quote(eos)))
    steps.append((setup.override.place, json.dumps([text for text in right if text != eos], ensure_ascii=False)))
    return "set " + ", and ".join(f"{place.field} to {value} in {place.file}" for place, value in steps)


def _stop_faults(model: Model, setup: Setup, known: Collection[str]) -> Iterator[Fault]:
    vocabulary, eos, optional = model.vocabulary, setup.specials["eos"], setup.optional
    state = _state("eos", eos)
    advice = _stop_advice(model, setup, state["text"])
    if optional.value is not None and not isinstance(optional.value, list):
        yield bad_form(optional.place, "not-a-list", "this must be a list", advice)
    stops: dict[int, Place | None] = {}
    for text, place in [(state["text"], eos.place), *((str(item.value), optional.place) for item in optional.items())]:
        if text in known and text in vocabulary.ids:
            stops[vocabulary.ids[text]] = place
        else:
            yield NOT_A_STOP.at(place, text=text, advice=advice)
    end = vocabulary.token(terminator(model))
    code = HUB_LACKS_END if setup.hub_id else LACKS_END
    runs_on = code.at(eos.place, optional=optional.value, token=end, advice=advice, **state)
    yield from stop_list_faults(model, stops, runs_on)
