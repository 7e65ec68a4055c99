"""An llm-foundry training YAML."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tokparity.analysis.model import Model
from tokparity.consumers.common import encoding_faults, fault, unreadable_form
from tokparity.consumers.keys import Node
from tokparity.consumers.settings import marks_only_bos, sequence_marker
from tokparity.documents import MAX_DEPTH, read_yaml
from tokparity.errors import TokparityError
from tokparity.results import Finding, Status

_ONE_ID_ONLY = ("text", "contrastive_pairs")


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
    given = {
        role: node for role in ("eos", "bos") if _resolved(root, node := dataset[f"{role}_token_id"]).value is not None
    }
    for role, node in given.items():
        yield from _id_faults(model, root, dataset, role, node, loader["label"].value)
    if len(given) == 2 and kind in _ONE_ID_ONLY:
        cause = f"{given['bos'].place} is set beside eos_token_id"
        yield fault(
            "consumer-both-ids",
            f"the {kind} loader refuses both ids at once",
            cause,
            "remove bos_token_id or eos_token_id",
        )
    if not given and kind != "finetuning" and (marker := sequence_marker(model)):
        fix = f"add {marker[0]}_token_id: {marker[1]}"
        if marker[0] == "eos" and marks_only_bos(model):
            fix += f", or bos_token_id: {model.release.role_id('bos')} if only BOS marks the documents of your data"
        cause = f"{dataset.place} has neither eos_token_id nor bos_token_id"
        yield fault("consumer-no-id", "packed sequences are not told apart", cause, fix, Status.WARN)


def _id_faults(model: Model, root: Node, dataset: Node, role: str, node: Node, label: object) -> Iterator[Finding]:
    source, meant = _resolved(root, node), _tokenizer_id(model, root, role)
    fix = f"remove {role}_token_id" if meant is None else f"set {role}_token_id to {meant}"
    if not re.fullmatch(r"-?\d+", str(source.value)):
        yield unreadable_form(
            node.place, f"{source.value!r} is not an id, nor an interpolation of this file that gives one", fix
        )
        return
    if source.key in source.document.quoted:
        yield unreadable_form(
            source.place, "in quotes the id is text, which equals no id", "remove the quotes", Status.WARN
        )
    if int(source.value) != meant:
        flag = f"override_{role}_token_id_mismatch_error"
        overridden = str(_resolved(root, dataset[flag]).value).lower() in ("true", "yes", "on")
        has = f"no {role.upper()}" if meant is None else model.vocabulary.show(meant)
        yield fault(
            "consumer-id-differs",
            f"the {role.upper()} id of the loader{f' {label}' if label else ''} is not the tokenizer's"
            + (f", which {flag} allows" if overridden else ", so training does not start"),
            f"{node.place} is {source.value}, and the tokenizer has {has}",
            fix,
            Status.WARN if overridden else Status.FAIL,
        )


def _tokenizer_id(model: Model, root: Node, role: str) -> int | None:
    override = _resolved(root, _resolved(root, _resolved(root, root["tokenizer"])["kwargs"])[f"{role}_token"]).value
    if not isinstance(override, str):
        return model.release.role_id(role)
    return model.vocabulary.ids.get(override, model.vocabulary.size)  # transformers appends a token that it lacks


def _resolved(root: Node, node: Node) -> Node:
    """Follows OmegaConf's ${a.b} and ${.sibling}. One that leads nowhere, or to a resolver, stays as it is."""
    for _ in range(MAX_DEPTH):
        if not isinstance(node.value, str) or not (
            match := re.fullmatch(r"\$\{\s*(\.*)([\w.\[\]-]+)\s*\}", node.value)
        ):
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
