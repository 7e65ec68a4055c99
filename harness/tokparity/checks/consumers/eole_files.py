"""Which file and key eole takes each token setting from, for each sort of config."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from tokparity.checks.consumers.common import chosen_section, encoding_faults
from tokparity.checks.consumers.nodes import Node
from tokparity.core.documents import read_json, read_yaml
from tokparity.core.errors import TokparityError
from tokparity.core.faults import Fault
from tokparity.core.results import as_ids
from tokparity.facts.model import Model
from tokparity.release.hf import folder as hf

DEFAULTS = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<blank>"}


@dataclass(frozen=True)
class Setup:
    """An absent value stands where it would have to be written."""

    specials: dict[str, Node]  # by role
    optional: Node
    override: Node  # the optional_eos of the listed config itself, which comes before any other
    vocabulary: Node | None = None
    refused: tuple[Node, ...] = ()  # keys that this sort of config does not have
    hub_id: Node | None = None


def setup_of(model: Model, path: Path, section: str | None, slips: list[Fault]) -> Setup:
    own = _open(path / "config.json" if path.is_dir() else path, slips)
    path, override = own.document.path, own["inference"]["optional_eos"]
    # eole starts from its working folder, which only the user knows.
    roots = [Path(), model.plan.manifest.folder, path.parent]
    if path.suffix.lower() == ".json":
        return _from_files([own], _vocabulary(path.parent, slips), override)
    if own["model_path"].items():
        named = own["model_path"].items()[0]  # an ensemble goes by its first model
        return _prediction(model, own, named, roots, takes_hub_id=True)
    if served := {str(item["id"].value): item for item in own["models"].items()}:
        entry = served[chosen_section(path, list(served), section, model.name)]
        downloads = [root / _expanded(own["models_root"]) for root in roots]
        return _prediction(model, entry["config"], entry["path"], [*roots, *downloads], takes_hub_id=False)
    if any(own[key].value is not None for key in ("training", "data", "src_vocab")):
        return replace(_training(own, roots, override), refused=_written(own, "optional_eos"))
    if not _written(own, "optional_eos", "inference", *(f"{role}_token" for role in DEFAULTS)):
        raise TokparityError(
            f"{path}: this names no model and no token. List the YAML that has model_path or training."
        )
    # Token keys alone, to be pasted into either sort of YAML.
    return _from_files([own], None, own["optional_eos"] if _written(own, "optional_eos") else override)


def _training(own: Node, roots: list[Path], override: Node) -> Setup:
    if not (named := own["training"]["train_from"]).value:
        return _from_files([own], None, override)
    folder = _model_folder(named, roots)
    checkpoint = _open(folder / "config.json", own.slips)
    if own["training"]["update_vocab"].is_true:
        return _from_files([own, checkpoint], None, override)
    return _from_files([checkpoint], _vocabulary(folder, own.slips), override)


def _prediction(model: Model, settings: Node, named: Node, roots: list[Path], *, takes_hub_id: bool) -> Setup:
    name, override = _expanded(named), settings["optional_eos"]
    # Where its first part is a folder, it is more likely a path, mistyped.
    if (
        takes_hub_id
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)
        and not any((at / name).parent.exists() for at in roots)
    ):
        setup = _from_hub(model, named, override)
    else:
        folder = _model_folder(named, roots)
        setup = _from_files([_open(folder / "config.json", named.slips)], _vocabulary(folder, named.slips), override)
    return replace(setup, refused=_written(settings, "inference", *(f"{role}_token" for role in DEFAULTS)))


def _from_files(configs: list[Node], vocab: Node | None, override: Node) -> Setup:
    sources = [vocab["specials"]] if vocab and vocab["specials"].value else configs
    specials = {role: _first([source[f"{role}_token"] for source in sources]) for role in DEFAULTS}
    optional = _first([override, *(config["inference"]["optional_eos"] for config in configs)])
    return Setup(specials, optional, override, vocab["src"] if vocab else None)


def _from_hub(model: Model, named: Node, override: Node) -> Setup:
    """The stops as eole's converter finds them in a release. It never looks at generation_config.json's."""
    if not (folder := model.release.folder):
        raise TokparityError(f"{named.place}: this is a hub id. Give it to this model as `hf:`, to check it.")
    config, tokens = folder.json(hf.CONFIG), model.vocabulary.tokens
    eos = hf.token_text((folder.json(hf.SPECIAL_TOKENS_MAP) or folder.json(hf.TOKENIZER_CONFIG)).get("eos_token"))
    if isinstance(ids := (config.get("text_config") or config).get("eos_token_id"), list) and ids:
        eos = eos if folder.sentencepiece_file else tokens.get(ids[0])
    listed = as_ids(config.get("eos_token_id")) if "added_tokens_decoder" in folder.json(hf.TOKENIZER_CONFIG) else []
    others = replace(named, value=[tokens.get(token_id, str(token_id)) for token_id in listed[1:]])
    return Setup({"eos": replace(named, value=eos)}, _first([override, others]), override, hub_id=named)


def _model_folder(named: Node, roots: list[Path]) -> Path:
    name = _expanded(named)
    if folder := next((root / name for root in roots if (root / name / "config.json").is_file()), None):
        return folder
    # As it was typed, so that no variable's value gets into a published report.
    unset = re.search(r"\$\{?(\w+)", name)
    way_out = (
        f"Set {unset[1]}." if unset else "Name the converted model's folder, or set the variable that leads to it."
    )
    raise TokparityError(f"{named.place}: {named.value} has no config.json. {way_out}")


def _expanded(node: Node) -> str:
    """eole gives EOLE_MODEL_DIR its working folder as a default."""
    return re.sub(r"\$(EOLE_MODEL_DIR\b|\{EOLE_MODEL_DIR\})", ".", os.path.expandvars(str(node.value or "")))


def _vocabulary(folder: Path, slips: list[Fault]) -> Node | None:
    vocab = _open(folder / "vocab.json", slips) if (folder / "vocab.json").is_file() else None
    return vocab if vocab and isinstance(vocab["src"].value, list) else None  # else it is another program's vocab.json


def _open(path: Path, slips: list[Fault]) -> Node:
    is_json = path.suffix.lower() == ".json"
    document = read_json(path) if is_json else read_yaml(path)
    if not isinstance(document.data, dict):
        raise TokparityError(f"{path}:1: expected keys and values. Is it an eole config?")
    slips += encoding_faults(path, accepts_mark=not is_json)
    return Node.root(document, slips)


def _written(config: Node, *keys: str) -> tuple[Node, ...]:
    return tuple(config[key] for key in keys if config[key].key in config.document.lines)


def _first(nodes: list[Node]) -> Node:
    return next((node for node in nodes if node.value is not None), nodes[0])
