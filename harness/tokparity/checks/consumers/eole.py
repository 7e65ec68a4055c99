"""eole's training and prediction YAML, and the config.json and vocab.json of a model that it converted."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from tokparity.checks.consumers import common
from tokparity.checks.consumers.common import bad_form, encoding_faults, stop_list_faults
from tokparity.checks.consumers.nodes import Node
from tokparity.checks.consumers.settings import pad_stand_in, stop_ids
from tokparity.codes import FAIL, WARN, Code, Finding, Place, some
from tokparity.documents import read_json, read_yaml
from tokparity.errors import TokparityError
from tokparity.facts.bos_eos import is_used
from tokparity.facts.model import Model
from tokparity.facts.stops import terminator
from tokparity.text import quote

_DEFAULTS = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<blank>"}
_STATE = "{place} is {'' if given else 'absent, so it is '}{text|quoted}"

VOCABULARY_SHORT = Code("consumer-vocabulary-short", FAIL, "consumer", "eole lacks the added tokens.").says(
    summary="eole's vocabulary lacks {tokens.count|counted('added token')}",
    cause="{place} lacks {tokens|quoted}",
    fix="convert the model again with tokenizer.json in its folder, or add them at their ids",
    values="tokens",
)
NO_PAD = Code("consumer-no-pad", WARN, "consumer", values="given text").says(
    summary="eole needs a pad token",
    cause=_STATE + ", which is not a token",
    fix="set pad_token to {spare|quoted}, a token that the vocabulary has",
)
OTHER_TOKEN = common.ID_DIFFERS.says(
    case="eole",
    summary="eole's {role|upper} is not the tokenizer's",
    cause=_STATE + ", and {declared} is {meant|quoted}",
    fix="set {role}_token to {meant|quoted}",
    values="given text declared meant",
)
NOT_A_TOKEN = common.UNKNOWN_ID.says(
    case="eole-role",
    status=WARN,
    summary="eole's {role|upper} is not a token",
    cause=NO_PAD.cause,
    fix='set {role}_token to ""',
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


def faults(model: Model, path: Path) -> Iterator[Finding]:
    slips: list[Finding] = []
    own = _open(path / "config.json" if path.is_dir() else path, slips)
    folder = _model_folder(own)
    configs = [own, _open(folder / "config.json", slips)] if folder and own.document.path.parent != folder else [own]
    vocab = _open(folder / "vocab.json", slips) if folder and (folder / "vocab.json").is_file() else None
    vocab = vocab if vocab and isinstance(vocab["src"].value, list) else None  # else it is another program's vocab.json
    known = set(map(str, vocab["src"].value)) if vocab else model.vocabulary.ids.keys()
    sources = [*([vocab["specials"]] if vocab else []), *reversed(configs)]
    specials = {role: _first([source[f"{role}_token"] for source in sources]) for role in _DEFAULTS}
    for role in ("bos", "unk", "pad"):
        yield from _special_faults(model, role, specials[role], known)
    optional = _first([part["optional_eos"] for config in configs for part in (config, config["inference"])])
    yield from _stop_faults(model, specials["eos"], optional, known)
    if vocab and (lacking := [text for text in model.vocabulary.markers if text not in known]):
        yield VOCABULARY_SHORT.at(vocab["src"].place, tokens=some(lacking))
    yield from slips


def _open(path: Path, slips: list[Finding]) -> Node:
    is_json = path.suffix.lower() == ".json"
    document = read_json(path) if is_json else read_yaml(path)
    if not isinstance(document.data, dict):
        raise TokparityError(f"{path}:1: expected keys and values. Is it an eole config?")
    slips += encoding_faults(path, accepts_mark=not is_json)
    return Node.root(document, slips)


def _model_folder(config: Node) -> Path | None:
    """That of a config.json, or the one that a prediction YAML names."""
    path = config.document.path
    if path.suffix.lower() == ".json":
        return path.parent
    named = [path.parent / str(node.value) for node in config["model_path"].items()]
    if named and not (named[0] / "config.json").is_file():
        problem = f"{named[0]} has no config.json. Name the converted model's folder."
        raise TokparityError(f"{config['model_path'].place}: {problem}")
    return named[0] if named else None


def _first(nodes: list[Node]) -> Node:
    return next((node for node in nodes if node.value is not None), nodes[-1])


def _state(role: str, node: Node) -> dict[str, Any]:
    given = node.value is not None
    return {"role": role, "given": given, "text": str(node.value) if given else _DEFAULTS[role]}


def _special_faults(model: Model, role: str, node: Node, known: Collection[str]) -> Iterator[Finding]:
    state, meant = _state(role, node), model.release.roles.get(role)
    if role == "pad":
        if state["text"] not in known:
            yield NO_PAD.at(node.place, spare=pad_stand_in(model), **state)
    elif meant and meant.text and state["text"] != meant.text:
        finding = OTHER_TOKEN.at(node.place, declared=meant.place, meant=meant.text, **state)
        yield finding.but(status=FAIL if role == "bos" and is_used(model, role) else WARN)
    elif node.value and state["text"] not in known:
        yield NOT_A_TOKEN.at(node.place, **state)


def _stop_faults(model: Model, eos: Node, optional: Node, known: Collection[str]) -> Iterator[Finding]:
    vocabulary, state = model.vocabulary, _state("eos", eos)
    right = [vocabulary.tokens[token_id] for token_id in stop_ids(model)]
    meant = model.release.roles["eos"].text if "eos" in model.release.roles else right[0]
    advice = f"set eos_token to {quote(meant or right[0])} and optional_eos to "
    advice += json.dumps([text for text in right if text != meant], ensure_ascii=False)
    if optional.value is not None and not isinstance(optional.value, list):
        yield bad_form(optional.place, "not-a-list", "this must be a list", advice)
    stops: dict[int, Place | None] = {}
    for text, place in [(state["text"], eos.place), *((str(item.value), optional.place) for item in optional.items())]:
        if text in known and text in vocabulary.ids:
            stops[vocabulary.ids[text]] = place
        else:
            yield NOT_A_STOP.at(place, text=text, advice=advice)
    end = vocabulary.token(terminator(model))
    runs_on = LACKS_END.at(eos.place, optional=optional.value, token=end, advice=advice, **state)
    yield from stop_list_faults(model, stops, runs_on)
