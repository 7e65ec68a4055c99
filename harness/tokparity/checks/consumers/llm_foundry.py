"""Check the BOS and EOS ids by which the data loaders of an llm-foundry YAML tell packed documents apart."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tokparity.checks.consumers.common import ConfigMalformed, ConfigSpecialTokenDiffers, ConfigValue, encoding_faults
from tokparity.checks.consumers.settings import DocumentSeparator, document_separator
from tokparity.core.documents import MAX_DEPTH, read_yaml
from tokparity.core.errors import TokparityError
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.results import Token
from tokparity.facts.model import Model
from tokparity.release.hf import folder as hf

_LOADERS_WITH_ONE_ID = ("text", "contrastive_pairs")
_SEQUENCE_ID_FLAG = "attn_uses_sequence_id"
_BUILT_IN_MODELS = ("mpt_causal_lm", "hf_causal_lm", "hf_t5", "contrastive_lm", "finetune_embedding_model")
_INTERPOLATION = re.compile(r"\$\{\s*(?P<dots>\.*)(?P<path>[\w.\[\]-]+)\s*\}")


class LoaderHasBothIds(Fault, code="consumer-both-ids", grade=FAIL, blame="consumer"):
    """An llm-foundry loader has both a BOS and an EOS id."""

    hurts = "Whoever starts the run gets an error as the loader is built."
    advice = "Keep only the id of the token that parts the documents in your data."

    loader: str

    def summary(self) -> str:
        return f"llm-foundry does not start: its {self.loader} loader refuses a BOS id and an EOS id at once"

    def cause(self) -> str:
        return f"{self.place} is set beside eos_token_id"

    def proposed_fix(self) -> Fix:
        return Fix("remove bos_token_id or eos_token_id")


class LoaderHasNoId(Fault, code="consumer-no-id", grade=WARN, blame="consumer"):
    """An llm-foundry loader has neither a BOS nor an EOS id."""

    hurts = "Whoever trains gets attention across the documents of a sequence, or an error at the first step."
    advice = (
        "Give the loader's dataset the id of the token that parts the documents in your data. "
        "`tokparity stops --format llm-foundry` prints it."
    )

    separator: DocumentSeparator | None

    def summary(self) -> str:
        return "llm-foundry cannot tell packed documents apart: its loader has neither an EOS id nor a BOS id"

    def cause(self) -> str:
        return f"{self.place} has neither eos_token_id nor bos_token_id"

    def proposed_fix(self) -> Fix:
        if not self.separator:
            return Fix(f"set {_SEQUENCE_ID_FLAG} to false")
        text = f"add {self.separator.yaml_line}"
        if self.separator.alternative_bos is not None:
            text += f", or bos_token_id: {self.separator.alternative_bos} if only BOS marks the documents of your data"
        return Fix(text)


class TrainingNeedsAnId(LoaderHasNoId, grade=FAIL):
    def summary(self) -> str:
        return "training stops at its first step: llm-foundry's loader has neither an EOS id nor a BOS id"

    def cause(self) -> str:
        return f"{super().cause()}, and the model has {_SEQUENCE_ID_FLAG}, which needs one"


class _LoaderIdWrong(Fault):
    """A loader's BOS or EOS id should be the tokenizer's, or be absent if the tokenizer has none."""

    role: str
    stored: object
    expected: Token | None

    def proposed_fix(self) -> Fix:
        if self.expected is None:
            return Fix(f"remove {self.role}_token_id")
        return Fix(f"set {self.role}_token_id to {self.expected.id}")


class LoaderIdDiffers(_LoaderIdWrong, ConfigSpecialTokenDiffers):
    label: object  # the loader's own name for itself, if it has one
    is_allowed: bool  # the config turns off llm-foundry's own error for this

    def summary(self) -> str:
        loader = f"the loader {self.label}" if self.label else "the loader"
        mismatch = f"the {self.role.upper()} id of {loader} is not the tokenizer's"
        if self.is_allowed:
            return f"packed documents are split at another token: {mismatch}, which {_override_flag(self.role)} allows"
        return f"training does not start: {mismatch}"

    def cause(self) -> str:
        expected = self.expected or f"no {self.role.upper()}"
        return f"{self.place} is {self.stored}, and the tokenizer has {expected}"

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "meant": self.expected, "role": self.role}


class LoaderIdNotANumber(_LoaderIdWrong, ConfigMalformed):
    def cause(self) -> str:
        return f"{self.place}: {self.stored!r} is not an id, nor an interpolation of this file that gives one"

    def values(self) -> dict[str, object]:
        return {"case": "not-an-id", "stored": self.stored}


class LoaderIdQuoted(ConfigMalformed, grade=WARN):
    def cause(self) -> str:
        return f"{self.place}: in quotes the id is text, which equals no id"

    def proposed_fix(self) -> Fix:
        return Fix("remove the quotes")

    def values(self) -> dict[str, object]:
        return {"case": "quoted"}


def _override_flag(role: str) -> str:
    return f"override_{role}_token_id_mismatch_error"


def faults(model: Model, path: Path) -> Iterator[Fault]:
    root = ConfigValue.root(read_yaml(path), typing_faults=[])
    if isinstance(root["parameters"].value, dict):  # a job's file holds the config under this key
        root = root["parameters"]
    yield from encoding_faults(path, accepts_mark=True)
    loaders = {key: _lookup(root, root, key).elements() for key in ("train_loader", "eval_loader", "eval_loaders")}
    if not any(loaders.values()):
        problem = "there is no train_loader or eval_loader here, and only their token ids are checked"
        raise TokparityError(f"{path}: {problem}. List an llm-foundry config that has one.")
    for key, listed in loaders.items():
        for loader in listed:
            yield from _loader_faults(model, root, _resolved(root, loader), is_for_training=key == "train_loader")
    yield from root.typing_faults


def _loader_faults(model: Model, root: ConfigValue, loader: ConfigValue, *, is_for_training: bool) -> Iterator[Fault]:
    dataset = _lookup(root, loader, "dataset")
    loader_name = _lookup(root, loader, "name").value
    settings = {role: dataset[f"{role}_token_id"] for role in ("eos", "bos")}
    given = {role: setting for role, setting in settings.items() if _resolved(root, setting).value is not None}
    for role, setting in given.items():
        yield from _id_faults(model, root, dataset, role, setting, loader["label"].value)
    if len(given) == 2 and loader_name in _LOADERS_WITH_ONE_ID:
        yield LoaderHasBothIds(place=given["bos"].place, loader=loader_name)
    if given or loader_name == "finetuning":
        return
    uses_sequence_ids = _uses_sequence_ids(model, root)
    if uses_sequence_ids is False:
        return
    separator = document_separator(model)
    if uses_sequence_ids and is_for_training and loader_name == "text":
        yield TrainingNeedsAnId(place=dataset.place, separator=separator)
    elif separator:
        yield LoaderHasNoId(place=dataset.place, separator=separator)


def _uses_sequence_ids(model: Model, root: ConfigValue) -> bool | None:
    """Tell whether the model's attention stays within each packed document, or return None if the file does not say."""
    section = _lookup(root, root, "model")
    for parents in (("attn_config",), ("config_overrides", "attn_config")):
        flag = _lookup(root, section, *parents, _SEQUENCE_ID_FLAG)
        if flag.value is not None:
            return None if "${" in str(flag.value) else flag.is_true
    name = _lookup(root, section, "name").value
    if name not in _BUILT_IN_MODELS:  # only those are known to ignore the ids without the flag
        return None
    # An MPT is built from this file alone. The other models inherit the flag from their pretrained config.
    if name == "mpt_causal_lm" or not model.release.folder:
        return False
    inherited = model.release.folder.json(hf.CONFIG).get("attn_config")
    return isinstance(inherited, dict) and bool(inherited.get(_SEQUENCE_ID_FLAG))


def _id_faults(
    model: Model, root: ConfigValue, dataset: ConfigValue, role: str, setting: ConfigValue, label: object
) -> Iterator[Fault]:
    stored = _resolved(root, setting)
    expected_id = _tokenizer_id(model, root, role)
    expected = model.vocabulary.token(expected_id)
    if not re.fullmatch(r"-?\d+", str(stored.value)):
        yield LoaderIdNotANumber(place=setting.place, role=role, stored=stored.value, expected=expected)
        return
    if stored.key in stored.document.quoted:
        yield LoaderIdQuoted(place=stored.place)
    if int(stored.value) != expected_id:
        is_allowed = _lookup(root, dataset, _override_flag(role)).is_true
        yield LoaderIdDiffers(
            place=setting.place,
            grade=WARN if is_allowed else FAIL,
            role=role,
            stored=stored.value,
            expected=expected,
            label=label,
            is_allowed=is_allowed,
        )


def _tokenizer_id(model: Model, root: ConfigValue, role: str) -> int | None:
    """Return the id of BOS or EOS in the tokenizer as this config loads it, since its kwargs may replace the token."""
    replacement = _lookup(root, root, "tokenizer", "kwargs", f"{role}_token").value
    if not isinstance(replacement, str):
        return model.release.role_id(role)
    return model.vocabulary.ids.get(replacement, model.vocabulary.size)  # transformers appends a token that it lacks


def _lookup(root: ConfigValue, start: ConfigValue, *keys: str) -> ConfigValue:
    """Go down through these keys, and follow any interpolation on the way."""
    found = start
    for key in keys:
        found = _resolved(root, found[key])
    return found


def _resolved(root: ConfigValue, setting: ConfigValue) -> ConfigValue:
    """Follow OmegaConf's ${a.b} and ${.sibling}. One that leads nowhere, or calls a resolver, stays as it is."""
    for _ in range(MAX_DEPTH):
        match = isinstance(setting.value, str) and _INTERPOLATION.fullmatch(setting.value)
        if not match:
            break
        # Each leading dot goes up one level from the setting. Without any, the path starts at the root.
        levels_up = len(match["dots"])
        parents = setting.key[len(root.key) : -levels_up] if levels_up else ()
        target = replace(root, typing_faults=[])  # the case of the keys on this path is not reported
        for key in [*map(str, parents), *re.findall(r"[\w-]+", match["path"])]:
            is_index = isinstance(target.value, list) and key.isdecimal() and int(key) < len(target.value)
            target = target.elements()[int(key)] if is_index else target[key]
        if not target.is_in_file:
            break
        setting = replace(target, typing_faults=root.typing_faults)
    return setting
