"""Work out which file and key the eole toolkit takes each token setting from.

The user may list a converted model's config.json, or a YAML file for training, prediction or serving. A YAML file leads
to a converted model's folder or to a hub id, whose files hold most of the settings.
"""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from tokparity.checks.consumers.common import ConfigValue, chosen_section, encoding_faults
from tokparity.core.documents import read_json, read_yaml
from tokparity.core.errors import TokparityError
from tokparity.core.faults import Fault
from tokparity.core.results import Place, as_ids
from tokparity.core.text import quote
from tokparity.facts.model import Model
from tokparity.release.hf import folder as hf

_DEFAULT_TOKENS = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<blank>"}
_TOKEN_KEYS = tuple(f"{role}_token" for role in _DEFAULT_TOKENS)


@dataclass(frozen=True)
class EoleToken:
    """The token that eole uses as BOS, EOS, UNK or PAD. It is eole's default unless the config gives one."""

    role: str
    place: Place
    stored: object

    @property
    def is_given(self) -> bool:
        return self.stored is not None

    @property
    def text(self) -> str:
        return str(self.stored) if self.is_given else _DEFAULT_TOKENS[self.role]

    def __str__(self) -> str:
        if self.is_given:
            return f"{self.place} is {quote(self.text)}"
        return f"{self.place} is absent, so it is {quote(self.text)}"


@dataclass(frozen=True)
class EoleSetup:
    """The token settings that eole would run with. An absent one has the place where it would have to be written."""

    special_tokens: dict[str, EoleToken]  # by role
    optional_eos: ConfigValue  # the further stop tokens
    optional_eos_override: ConfigValue  # that key in the listed config itself, which wins over any other
    vocabulary: ConfigValue | None = None
    refused: tuple[ConfigValue, ...] = ()  # keys that eole does not accept in this sort of config
    hub_id: ConfigValue | None = None


def read_setup(model: Model, path: Path, section: str | None, typing_faults: list[Fault]) -> EoleSetup:
    """Tell by its keys what sort of config this is, and follow it to the files that eole would read."""
    if path.is_dir():
        path /= "config.json"
    config = _read_config(path, typing_faults)
    override = config["inference"]["optional_eos"]
    # eole resolves paths from its working folder, which only the user knows.
    roots = [Path(), model.plan.manifest.folder, path.parent]
    if path.suffix.lower() == ".json":
        return _from_configs([config], _read_vocab(path.parent, typing_faults), override)
    if model_paths := config["model_path"].elements():
        # An ensemble takes its tokens from its first model.
        return _for_prediction(model, config, model_paths[0], roots, takes_hub_id=True)
    if served := {str(entry["id"].value): entry for entry in config["models"].elements()}:
        entry = served[chosen_section(path, list(served), section, model.name)]
        downloads = [root / _expanded(config["models_root"]) for root in roots]
        return _for_prediction(model, entry["config"], entry["path"], [*roots, *downloads], takes_hub_id=False)
    if any(config[key].value is not None for key in ("training", "data", "src_vocab")):
        return replace(_for_training(config, roots, override), refused=_present(config, "optional_eos"))
    if not _present(config, "optional_eos", "inference", *_TOKEN_KEYS):
        raise TokparityError(
            f"{path}: this names no model and no token. List the YAML that has model_path or training."
        )
    # The file has token keys alone, to be pasted into either sort of YAML.
    if config["optional_eos"].is_in_file:
        override = config["optional_eos"]
    return _from_configs([config], None, override)


def _for_training(config: ConfigValue, roots: list[Path], override: ConfigValue) -> EoleSetup:
    train_from = config["training"]["train_from"]
    if not train_from.value:
        return _from_configs([config], None, override)
    folder = _model_folder(train_from, roots)
    checkpoint = _read_config(folder / "config.json", config.typing_faults)
    if config["training"]["update_vocab"].is_true:
        return _from_configs([config, checkpoint], None, override)
    return _from_configs([checkpoint], _read_vocab(folder, config.typing_faults), override)


def _for_prediction(
    model: Model, config: ConfigValue, model_path: ConfigValue, roots: list[Path], *, takes_hub_id: bool
) -> EoleSetup:
    override = config["optional_eos"]
    if takes_hub_id and _is_hub_id(_expanded(model_path), roots):
        setup = _from_hub(model, model_path, override)
    else:
        folder = _model_folder(model_path, roots)
        converted = _read_config(folder / "config.json", config.typing_faults)
        setup = _from_configs([converted], _read_vocab(folder, config.typing_faults), override)
    return replace(setup, refused=_present(config, "inference", *_TOKEN_KEYS))


def _is_hub_id(name: str, roots: list[Path]) -> bool:
    """A name whose first part is an existing folder is more likely a mistyped path."""
    has_the_shape = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) is not None
    return has_the_shape and not any((root / name).parent.exists() for root in roots)


def _from_configs(configs: list[ConfigValue], vocab: ConfigValue | None, override: ConfigValue) -> EoleSetup:
    """Take each setting from the first config that has it. The special tokens of vocab.json win over all of them."""
    sources = [vocab["specials"]] if vocab and vocab["specials"].value else configs
    special_tokens = {}
    for role in _DEFAULT_TOKENS:
        setting = _first_given([source[f"{role}_token"] for source in sources])
        special_tokens[role] = EoleToken(role, setting.place, setting.value)
    optional_eos = _first_given([override, *(config["inference"]["optional_eos"] for config in configs)])
    return EoleSetup(special_tokens, optional_eos, override, vocab["src"] if vocab else None)


def _from_hub(model: Model, hub_id: ConfigValue, override: ConfigValue) -> EoleSetup:
    """Find the stop tokens as eole's converter does in a release. It never reads those of generation_config.json."""
    folder = model.release.folder
    if not folder:
        raise TokparityError(f"{hub_id.place}: this is a hub id. Give it to this model as `hf:`, to check it.")
    config = folder.json(hf.CONFIG)
    tokenizer_config = folder.json(hf.TOKENIZER_CONFIG)
    tokens = model.vocabulary.tokens
    eos = hf.token_text((folder.json(hf.SPECIAL_TOKENS_MAP) or tokenizer_config).get("eos_token"))
    eos_ids = (config.get("text_config") or config).get("eos_token_id")
    if isinstance(eos_ids, list) and eos_ids and not folder.sentencepiece_file:
        eos = tokens.get(eos_ids[0])
    further_ids = as_ids(config.get("eos_token_id"))[1:] if "added_tokens_decoder" in tokenizer_config else []
    further_stops = replace(hub_id, value=[tokens.get(token_id, str(token_id)) for token_id in further_ids])
    optional_eos = _first_given([override, further_stops])
    return EoleSetup({"eos": EoleToken("eos", hub_id.place, eos)}, optional_eos, override, hub_id=hub_id)


def _model_folder(model_path: ConfigValue, roots: list[Path]) -> Path:
    name = _expanded(model_path)
    for root in roots:
        if (root / name / "config.json").is_file():
            return root / name
    way_out = "Name the converted model's folder, or set the variable that leads to it."
    if unset := re.search(r"\$\{?(\w+)", name):
        way_out = f"Set {unset[1]}."
    # The path is shown as it was typed, so that no variable's value gets into a published report.
    raise TokparityError(f"{model_path.place}: {model_path.value} has no config.json. {way_out}")


def _expanded(path: ConfigValue) -> str:
    """Expand the environment variables in a path. eole's default for EOLE_MODEL_DIR is its working folder."""
    return re.sub(r"\$(EOLE_MODEL_DIR\b|\{EOLE_MODEL_DIR\})", ".", os.path.expandvars(str(path.value or "")))


def _read_vocab(folder: Path, typing_faults: list[Fault]) -> ConfigValue | None:
    """Read eole's vocab.json. A file of that name with no `src` list belongs to another program."""
    if not (folder / "vocab.json").is_file():
        return None
    vocab = _read_config(folder / "vocab.json", typing_faults)
    return vocab if isinstance(vocab["src"].value, list) else None


def _read_config(path: Path, typing_faults: list[Fault]) -> ConfigValue:
    is_json = path.suffix.lower() == ".json"
    document = read_json(path) if is_json else read_yaml(path)
    if not isinstance(document.data, dict):
        raise TokparityError(f"{path}:1: expected keys and values. Is it an eole config?")
    typing_faults.extend(encoding_faults(path, accepts_mark=not is_json))
    return ConfigValue.root(document, typing_faults)


def _present(config: ConfigValue, *keys: str) -> tuple[ConfigValue, ...]:
    return tuple(config[key] for key in keys if config[key].is_in_file)


def _first_given(settings: list[ConfigValue]) -> ConfigValue:
    """Return the first setting that has a value, or else the very first."""
    return next((setting for setting in settings if setting.value is not None), settings[0])
