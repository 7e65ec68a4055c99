"""An llm-foundry training YAML."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tokparity.checks.consumers.common import ID_DIFFERS, bad_form, encoding_faults
from tokparity.checks.consumers.nodes import Node
from tokparity.checks.consumers.settings import marks_only_bos, sequence_marker
from tokparity.codes import FAIL, WARN, Code, Finding
from tokparity.documents import MAX_DEPTH, read_yaml
from tokparity.errors import TokparityError
from tokparity.facts.model import Model

_ONE_ID_ONLY = ("text", "contrastive_pairs")

BOTH_IDS = Code("consumer-both-ids", FAIL, "consumer", "An llm-foundry loader has both a BOS and an EOS id.").says(
    summary="the {kind} loader refuses both ids at once",
    cause="{place} is set beside eos_token_id",
    fix="remove bos_token_id or eos_token_id",
)
NO_ID = Code("consumer-no-id", WARN, "consumer", "An llm-foundry loader has neither a BOS nor an EOS id.").says(
    summary="packed sequences are not told apart",
    cause="{place} has neither eos_token_id nor bos_token_id",
    fix="add {role}_token_id: {id}"
    "<% if bos is not none %>, or bos_token_id: {bos} if only BOS marks the documents of your data<% endif %>",
)


def faults(model: Model, path: Path) -> Iterator[Finding]:
    slips: list[Finding] = []
    root = Node.root(read_yaml(path), slips)
    root = root["parameters"] if isinstance(root["parameters"].value, dict) else root
    yield from encoding_faults(path, accepts_mark=True)
    named = (_resolved(root, root[key]) for key in ("train_loader", "eval_loader", "eval_loaders"))
    if not (loaders := [_resolved(root, loader) for node in named for loader in node.items()]):
        raise TokparityError(f"{path}: there is no train_loader or eval_loader here. Is it an llm-foundry config?")
    for loader in loaders:
        yield from _loader_faults(model, root, loader)
    yield from slips


def _loader_faults(model: Model, root: Node, loader: Node) -> Iterator[Finding]:
    dataset, kind = _resolved(root, loader["dataset"]), _resolved(root, loader["name"]).value
    nodes = {role: dataset[f"{role}_token_id"] for role in ("eos", "bos")}
    given = {role: node for role, node in nodes.items() if _resolved(root, node).value is not None}
    for role, node in given.items():
        yield from _id_faults(model, root, dataset, role, node, loader["label"].value)
    if len(given) == 2 and kind in _ONE_ID_ONLY:
        yield BOTH_IDS.at(given["bos"].place, kind=kind)
    if not given and kind != "finetuning" and (marker := sequence_marker(model)):
        bos = model.release.role_id("bos") if marker[0] == "eos" and marks_only_bos(model) else None
        yield NO_ID.at(dataset.place, role=marker[0], id=marker[1], bos=bos)


def _id_faults(model: Model, root: Node, dataset: Node, role: str, node: Node, label: object) -> Iterator[Finding]:
    source, meant = _resolved(root, node), _tokenizer_id(model, root, role)
    advice = f"remove {role}_token_id" if meant is None else f"set {role}_token_id to {meant}"
    if not re.fullmatch(r"-?\d+", str(source.value)):
        problem = "{'%r' % (stored,)} is not an id, nor an interpolation of this file that gives one"
        yield bad_form(node.place, "not-an-id", problem, advice, stored=source.value)
        return
    if source.key in source.document.quoted:
        problem = "in quotes the id is text, which equals no id"
        yield bad_form(source.place, "quoted", problem, "remove the quotes", WARN)
    if int(source.value) != meant:
        flag = f"override_{role}_token_id_mismatch_error"
        overridden = str(_resolved(root, dataset[flag]).value).lower() in ("true", "yes", "on")
        words = {"role": role, "label": label, "flag": overridden and flag, "meant": model.vocabulary.token(meant)}
        finding = ID_DIFFERS.at(node.place, stored=source.value, advice=advice, **words)
        yield finding.but(status=WARN if overridden else FAIL)


def _tokenizer_id(model: Model, root: Node, role: str) -> int | None:
    override = _resolved(root, _resolved(root, _resolved(root, root["tokenizer"])["kwargs"])[f"{role}_token"]).value
    if not isinstance(override, str):
        return model.release.role_id(role)
    return model.vocabulary.ids.get(override, model.vocabulary.size)  # transformers appends a token that it lacks


def _resolved(root: Node, node: Node) -> Node:
    """Follows OmegaConf's ${a.b} and ${.sibling}. One that leads nowhere, or to a resolver, stays as it is."""
    for _ in range(MAX_DEPTH):
        match = isinstance(node.value, str) and re.fullmatch(r"\$\{\s*(\.*)([\w.\[\]-]+)\s*\}", node.value)
        if not match:
            break
        start = node.key[len(root.key) : -len(match[1])] if match[1] else ()
        target = replace(root, slips=[])
        for part in (*start, *re.findall(r"[\w-]+", match[2])):
            items = target.items() if isinstance(target.value, list) and str(part).isdecimal() else []
            target = items[int(part)] if items and int(part) < len(items) else target[str(part)]
        if target.key not in root.document.lines:
            break
        node = replace(target, slips=root.slips)
    return node
