"""The data loaders of an llm-foundry YAML."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tokparity.checks.consumers.common import ID_DIFFERS, bad_form, encoding_faults
from tokparity.checks.consumers.nodes import Node
from tokparity.checks.consumers.settings import marks_only_bos, sequence_marker
from tokparity.codes import Code
from tokparity.core.documents import MAX_DEPTH, read_yaml
from tokparity.core.errors import TokparityError
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.facts.model import Model
from tokparity.release.hf import folder as hf

_ONE_ID_ONLY = ("text", "contrastive_pairs")
_FLAG = "attn_uses_sequence_id"
_OWN_MODELS = ("mpt_causal_lm", "hf_causal_lm", "hf_t5", "contrastive_lm", "finetune_embedding_model")

BOTH_IDS = Code("consumer-both-ids", FAIL, "consumer", "An llm-foundry loader has both a BOS and an EOS id.").says(
    summary="llm-foundry does not start: its {kind} loader refuses a BOS id and an EOS id at once",
    cause="{place} is set beside eos_token_id",
    fix="remove bos_token_id or eos_token_id",
    hurts="Whoever starts the run gets an error as the loader is built.",
    advice="Keep only the id of the token that parts the documents in your data.",
)
NO_ID = Code("consumer-no-id", WARN, "consumer", "An llm-foundry loader has neither a BOS nor an EOS id.").says(
    summary="llm-foundry cannot tell packed documents apart: its loader has neither an EOS id nor a BOS id",
    cause="{place} has neither eos_token_id nor bos_token_id",
    fix="add {role}_token_id: {id}"
    "<% if bos is not none %>, or bos_token_id: {bos} if only BOS marks the documents of your data<% endif %>",
    hurts="Whoever trains gets attention across the documents of a sequence, or an error at the first step.",
    advice="Give the loader's dataset the id of the token that parts the documents in your data. "
    "`tokparity stops MODEL --format llm-foundry` prints it.",
)
ID_NEEDED = NO_ID.says(
    status=FAIL,
    summary="training stops at its first step: llm-foundry's loader has neither an EOS id nor a BOS id",
    cause=f"{NO_ID.cause}, and the model has {_FLAG}, which needs one",
    fix=f"<% if role %>{NO_ID.fix}<% else %>set {_FLAG} to false<% endif %>",
)


def faults(model: Model, path: Path) -> Iterator[Fault]:
    slips: list[Fault] = []
    root = Node.root(read_yaml(path), slips)
    root = root["parameters"] if isinstance(root["parameters"].value, dict) else root
    yield from encoding_faults(path, accepts_mark=True)
    training, *others = (_resolved(root, root[key]) for key in ("train_loader", "eval_loader", "eval_loaders"))
    loaders = [(_resolved(root, item), node is training) for node in (training, *others) for item in node.items()]
    if not loaders:
        problem = "there is no train_loader or eval_loader here, and only their token ids are checked"
        raise TokparityError(f"{path}: {problem}. List an llm-foundry config that has one.")
    for loader, trains in loaders:
        yield from _loader_faults(model, root, loader, trains)
    yield from slips


def _loader_faults(model: Model, root: Node, loader: Node, trains: bool) -> Iterator[Fault]:
    dataset, kind = _resolved(root, loader["dataset"]), _resolved(root, loader["name"]).value
    nodes = {role: dataset[f"{role}_token_id"] for role in ("eos", "bos")}
    given = {role: node for role, node in nodes.items() if _resolved(root, node).value is not None}
    for role, node in given.items():
        yield from _id_faults(model, root, dataset, role, node, loader["label"].value)
    if len(given) == 2 and kind in _ONE_ID_ONLY:
        yield BOTH_IDS.at(given["bos"].place, kind=kind)
    if not given and kind != "finetuning" and (uses_ids := _uses_sequence_ids(model, root)) is not False:
        role, token_id = sequence_marker(model) or ("", None)
        bos = model.release.role_id("bos") if role == "eos" and marks_only_bos(model) else None
        if (is_needed := uses_ids and trains and kind == "text") or role:
            yield (ID_NEEDED if is_needed else NO_ID).at(dataset.place, role=role, id=token_id, bos=bos)


def _uses_sequence_ids(model: Model, root: Node) -> bool | None:
    """None where the file does not tell. llm-foundry's own models ignore the ids without the flag."""
    section = _resolved(root, root["model"])
    for parents in (("attn_config",), ("config_overrides", "attn_config")):
        if (flag := _under(root, section, *parents, _FLAG)).value is not None:
            return None if "${" in str(flag.value) else flag.is_true
    if (name := _under(root, section, "name").value) not in _OWN_MODELS:
        return None
    # Only an MPT that is built from this file has no pretrained config to inherit from.
    folder = model.release.folder if name != "mpt_causal_lm" else None
    inherited = folder.json(hf.CONFIG).get("attn_config") if folder else None
    return isinstance(inherited, dict) and bool(inherited.get(_FLAG))


def _id_faults(model: Model, root: Node, dataset: Node, role: str, node: Node, label: object) -> Iterator[Fault]:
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
        overridden = _under(root, dataset, flag).is_true
        words = {"role": role, "label": label, "flag": overridden and flag, "meant": model.vocabulary.token(meant)}
        finding = ID_DIFFERS.at(node.place, stored=source.value, advice=advice, **words)
        yield finding.but(status=WARN if overridden else FAIL)


def _tokenizer_id(model: Model, root: Node, role: str) -> int | None:
    override = _under(root, root, "tokenizer", "kwargs", f"{role}_token").value
    if not isinstance(override, str):
        return model.release.role_id(role)
    return model.vocabulary.ids.get(override, model.vocabulary.size)  # transformers appends a token that it lacks


def _under(root: Node, node: Node, *keys: str) -> Node:
    for key in keys:
        node = _resolved(root, node[key])
    return node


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
