"""eole's training and prediction YAML, and the config.json and vocab.json of a model that it converted."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from pathlib import Path

from tokparity.analysis.model import Model
from tokparity.analysis.roles import is_used
from tokparity.consumers.common import encoding_faults, fault, stop_list_faults, unreadable_form
from tokparity.consumers.keys import Node
from tokparity.consumers.settings import pad_stand_in, stop_ids
from tokparity.documents import read_json, read_yaml
from tokparity.errors import TokparityError
from tokparity.results import Finding, Status
from tokparity.text import counted, listing, quote

_DEFAULTS = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<blank>"}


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
    optional = _first(
        [node for config in configs for node in (config["optional_eos"], config["inference"]["optional_eos"])]
    )
    yield from _stop_faults(model, specials["eos"], optional, known)
    if vocab and (lacking := [text for text in model.vocabulary.markers if text not in known]):
        yield fault(
            "consumer-vocabulary-short",
            f"eole's vocabulary lacks {counted(len(lacking), 'added token')}",
            f"{vocab['src'].place} lacks {listing(map(quote, lacking))}",
            "convert the model again with tokenizer.json in its folder, or add them at their ids",
        )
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
        raise TokparityError(
            f"{config['model_path'].place}: {named[0]} has no config.json. Name the converted model's folder."
        )
    return named[0] if named else None


def _first(nodes: list[Node]) -> Node:
    return next((node for node in nodes if node.value is not None), nodes[-1])


def _text_and_state(role: str, node: Node) -> tuple[str, str]:
    if node.value is None:
        return _DEFAULTS[role], f"{node.place} is absent, so it is {quote(_DEFAULTS[role])}"
    return str(node.value), f"{node.place} is {quote(str(node.value))}"


def _special_faults(model: Model, role: str, node: Node, known: Collection[str]) -> Iterator[Finding]:
    (text, state), meant = _text_and_state(role, node), model.release.roles.get(role)
    if role == "pad":
        if text not in known:
            fix = f"set pad_token to {quote(pad_stand_in(model))}, a token that the vocabulary has"
            yield fault("consumer-no-pad", "eole needs a pad token", f"{state}, which is not a token", fix, Status.WARN)
    elif meant and meant.text and text != meant.text:
        status = Status.FAIL if role == "bos" and is_used(model, role) else Status.WARN
        cause = f"{state}, and {meant.place} is {quote(meant.text)}"
        yield fault(
            "consumer-id-differs",
            f"eole's {role.upper()} is not the tokenizer's",
            cause,
            f"set {role}_token to {quote(meant.text)}",
            status,
        )
    elif node.value and text not in known:
        cause = f"{state}, which is not a token"
        yield fault(
            "consumer-token-unknown",
            f"eole's {role.upper()} is not a token",
            cause,
            f'set {role}_token to ""',
            Status.WARN,
        )


def _stop_faults(model: Model, eos: Node, optional: Node, known: Collection[str]) -> Iterator[Finding]:
    vocabulary, (eos_text, eos_state) = model.vocabulary, _text_and_state("eos", eos)
    right = [vocabulary.tokens[token_id] for token_id in stop_ids(model)]
    meant = model.release.roles["eos"].text if "eos" in model.release.roles else right[0]
    advice = f"set eos_token to {quote(meant or right[0])} and optional_eos to "
    advice += json.dumps([text for text in right if text != meant], ensure_ascii=False)
    if optional.value is not None and not isinstance(optional.value, list):
        yield unreadable_form(optional.place, "this must be a list", advice)
    stops = {}
    for text, place in [(eos_text, eos.place), *((str(item.value), optional.place) for item in optional.items())]:
        if text in known and text in vocabulary.ids:
            stops[vocabulary.ids[text]] = place
        else:
            cause = f"{place} has {quote(text)}, which is not in the vocabulary, so eole silently takes its default id"
            yield fault("consumer-token-unknown", f"the stop {quote(text)} is not a token of this model", cause, advice)
    state = f"{eos_state}, and optional_eos is {json.dumps(optional.value, ensure_ascii=False)}"
    yield from stop_list_faults(model, stops, place=state, advice=advice)
