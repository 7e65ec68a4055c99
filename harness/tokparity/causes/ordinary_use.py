"""The settings that can keep transformers from calling, batching or saving a model, or from sending it a picture."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tokparity.backends.protocol import Task, Trial
from tokparity.core.faults import Fix
from tokparity.core.results import Edit, Place, Setting
from tokparity.core.text import as_literal
from tokparity.facts.model import Model
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder

# A processor's key, and the key of the model's config that it must agree with.
_SAME_IN_THE_CONFIG = {
    "feature_size": "num_mel_bins",
    "merge_size": "spatial_merge_size",
    "image_seq_length": "mm_tokens_per_image",
}
_PLACEHOLDERS_FOR_EACH = ("image_seq_len", "image_seq_length", "num_query_tokens", "audio_seq_length")


@dataclass(frozen=True)
class Remedy:
    """A setting and the value that may cure a fault. None removes the setting."""

    setting: Setting
    value: object
    is_safe: bool = True  # if not, the files cannot show that the change is wanted
    along_with: tuple[Edit, ...] = ()

    @property
    def edits(self) -> tuple[Edit, ...]:
        place = self.setting.place
        return (place.removed() if self.value is None else place.set_to(self.value), *self.along_with)

    def as_fix(self) -> Fix:
        changes = [
            f"remove {edit.key[-1]} from {edit.file}"
            if edit.action == "remove"
            else f"set {edit.key[-1]} to {as_literal(edit.value)} in {edit.file}"
            for edit in self.edits
        ]
        if self.is_safe:
            return Fix(", and ".join(changes), self.edits)
        return Fix(f"{', and '.join(changes)}, if that is how the model was trained and is meant to run")


def remedies_for(model: Model, task: Task, trial: Trial) -> Iterable[Remedy]:
    """List the changes to try for a task that has not worked, the likeliest first."""
    folder = model.release.require_folder()
    if task == "process":
        remedies = _processor_remedies(folder, trial)
    elif task == "save_model":
        remedies = _generation_remedies(folder, trial.get("error", ""))
    else:
        remedies = _input_remedies(model, folder)
    return (remedy for remedy in remedies if remedy.value != remedy.setting.stored)


def _input_remedies(model: Model, folder: Folder) -> Iterator[Remedy]:
    yield Remedy(folder.setting(hf.TOKENIZER_CONFIG, "model_input_names"), ["input_ids", "attention_mask"])
    in_config = folder.setting(hf.CONFIG, "pad_token_id")
    pad = model.release.roles.get("pad")
    if pad and pad.by_text and pad.id is not None:
        yield Remedy(in_config, pad.id)
    elif token := pad or model.release.roles.get("eos") or model.release.roles.get("unk"):
        agreeing = () if in_config.stored == token.id else (in_config.place.set_to(token.id),)
        yield Remedy(folder.setting(hf.TOKENIZER_CONFIG, "pad_token"), token.text, is_safe=False, along_with=agreeing)
    side = folder.setting(hf.TOKENIZER_CONFIG, "padding_side")
    if side.stored == "left":
        yield Remedy(side, "right", is_safe=False)


def _generation_remedies(folder: Folder, error: str) -> Iterator[Remedy]:
    """Try removing the settings that the error names. Engines other than transformers may go by them."""
    if "do_sample" in error:
        yield Remedy(folder.setting(hf.GENERATION_CONFIG, "do_sample"), True, is_safe=False)
    for key in folder.json(hf.GENERATION_CONFIG):
        if key in error:
            yield Remedy(folder.setting(hf.GENERATION_CONFIG, key), None, is_safe=False)


def _processor_remedies(folder: Folder, trial: Trial) -> Iterator[Remedy]:
    """Try the values that the model's config has for the processor's settings, and those that the counts suggest."""
    config = folder.json(hf.CONFIG)
    in_config = {**config, **(config.get("vision_config") or {}), **(config.get("audio_config") or {})}
    settings = [setting for file in hf.PROCESSOR_CONFIGS for setting in _plain_settings(Place(file), folder.json(file))]
    for setting in settings:
        key = str(setting.place.key[-1])
        value = in_config.get(key, in_config.get(_SAME_IN_THE_CONFIG.get(key, "")))
        if isinstance(value, int | str) and key != "transformers_version":
            yield Remedy(setting, value)
    for key in ("patch_size", "vision_feature_select_strategy"):
        if folder.has(hf.PROCESSOR_CONFIG) and key not in folder.json(hf.PROCESSOR_CONFIG) and key in in_config:
            yield Remedy(folder.setting(hf.PROCESSOR_CONFIG, key), in_config[key])
    if "counts" in trial and folder.has(hf.PROCESSOR_CONFIG):
        placeholders, features = trial["counts"]
        extra = folder.setting(hf.PROCESSOR_CONFIG, "num_additional_image_tokens")
        yield Remedy(extra, (extra.stored or 0) + features - placeholders, is_safe=abs(features - placeholders) == 1)
        for setting in settings:
            if setting.place.key[-1] in _PLACEHOLDERS_FOR_EACH and isinstance(setting.stored, int) and placeholders:
                yield Remedy(setting, setting.stored * features // placeholders)


def _plain_settings(place: Place, section: Mapping[str, Any]) -> Iterator[Setting]:
    """Yield the numbers and names of a processor's file, with those of its parts."""
    for key, value in section.items():
        if isinstance(value, dict) and not place.key:
            yield from _plain_settings(place.child(key), value)
        elif isinstance(value, int | str):
            yield Setting(place.child(key), value)
