"""What the formats that stand in a Hugging Face folder share: its config files."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tokparity.core.errors import InapplicableError
from tokparity.core.results import Edit, Place, Setting
from tokparity.release.formats.base import Format, Ids
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.hf.added_tokens import flag_edits
from tokparity.release.hf.folder import Folder
from tokparity.release.probe import Probe
from tokparity.release.terms import AddedToken, Declaration, Template

_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")
_FOR_PROCESSORS = (hf.TEMPLATE_JSON, hf.PROCESSOR_CONFIGS[0])
_NOT_SETTINGS = (*_IDS, "transformers_version", "_from_model_config")
# Without generation_config.json, transformers takes these from config.json.
_GENERATION_KEYS = (
    *_IDS, "min_length", "min_new_tokens", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids",
    "forced_bos_token_id", "forced_eos_token_id", "no_repeat_ngram_size",
)  # fmt: skip


class InFolder(Format):
    probe_type = "float32"
    reads_text_config = True

    @property
    def folder(self) -> Folder:
        if not self.release.folder:
            raise InapplicableError(Format.absence)
        return self.release.folder

    def setting(self, file: str, key: str) -> Setting:
        return self.folder.setting(file, key)

    def own_templates(self) -> list[Template]:
        """In the order in which transformers prefers them."""
        folder = self.folder
        tokens = {f"{role}_token": item.text for role, item in self.release.roles.items() if item.text}
        for file in (hf.SPECIAL_TOKENS_MAP, hf.TOKENIZER_CONFIG):
            tokens |= hf.named_tokens((self.release.folder or folder).json(file))
        files = {hf.TEMPLATE_FILE: "default"}
        for path in sorted(folder.path.glob(hf.NAMED_TEMPLATES)):
            files[f"{path.parent.name}/{path.name}"] = path.stem
        found = [(Place(file), name, source) for file, name in files.items() if (source := folder.text(file))]
        for file in (hf.TOKENIZER_CONFIG, *_FOR_PROCESSORS):
            place, stored = Place(file, ("chat_template",)), folder.json(file).get("chat_template")
            if isinstance(stored, list):
                found += [
                    (place.child(at, "template"), item["name"], item["template"]) for at, item in enumerate(stored)
                ]
            elif isinstance(stored, dict):
                found += [(place.child(name), name, source) for name, source in stored.items()]
            elif stored:
                found.append((place, "default", stored))
        return [Template(*item, tokens, for_processor=item[0].file in _FOR_PROCESSORS) for item in found]

    def require(self) -> None:
        self.folder.require_safe()
        super().require()

    def stage(self, scratch: Callable[[], Path]) -> Path:
        return self.folder.path / (self.file or "")

    def write_probe(self, probe: Probe, scratch: Path) -> Path:
        import safetensors.numpy

        folder = self.folder
        folder.link_into(scratch, but=[hf.CONFIG])
        config: hf.Json = {name: value for name, _, value in probe.hyperparameters()}
        config |= {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
        config |= {"tie_word_embeddings": False, "torch_dtype": self.probe_type}
        for key in _GENERATION_KEYS:
            value = folder.json(hf.CONFIG).get(key)
            value = folder.model_setting(key) if value is None and self.reads_text_config else value
            if value is not None or key in _IDS:  # null, or Llama's default ids would stand in for absent ones
                config[key] = value
        if config["pad_token_id"] not in range(probe.rows):
            config["pad_token_id"] = None  # reported elsewhere; here it would only keep the probe from loading
        (scratch / hf.CONFIG).write_text(json.dumps(config))
        tensors = {f"{name}.weight": array for name, _, array in probe.tensors(self.probe_type, interleaved=False)}
        (scratch / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
        return scratch

    def stop_settings(self) -> list[Setting]:
        return [self.setting(file, "eos_token_id") for file in (self._generation_file, hf.CONFIG)]

    def require_stop_settings(self, engine: str) -> None:
        if not self.folder.has(self._generation_file):
            raise InapplicableError(f"the folder has no config.json or generation_config.json for {engine} to stop by")

    def generation_settings(self) -> dict[str, Setting]:
        file = self._generation_file
        return {key: self.setting(file, key) for key in self.folder.json(file) if key not in _NOT_SETTINGS}

    def role_setting(self, meant: Declaration) -> tuple[Place, Any] | None:
        return None if meant.role == "pad" else (Place(hf.TOKENIZER_CONFIG, (f"{meant.role}_token",)), meant.text)

    def bos_eos_place(self, role: str) -> Place:
        return Place(hf.TOKENIZER, ("post_processor",))

    def bos_eos_remedies(self, role: str, meant: Ids, actual: Ids) -> Iterator[tuple[Setting, Any]]:
        yield self.setting(hf.TOKENIZER_CONFIG, f"add_{role}_token"), bool(meant)
        if meant and actual:
            yield self.setting(hf.TOKENIZER_CONFIG, f"{role}_token"), self.release.vocabulary.tokens.get(meant[0])
        yield self.setting(hf.TOKENIZER_CONFIG, "tokenizer_class"), hf.PLAIN_CLASS

    def flag_edits(self, markers: list[AddedToken], flag: str, value: bool) -> Iterable[Edit]:
        return flag_edits(self.folder, markers, flag, value)

    def patterns(self) -> Iterator[tuple[Setting, Edit]]:
        for stage in ("normalizer", "pre_tokenizer"):
            for step in pipeline.steps(self.folder.json(hf.TOKENIZER), stage):
                if "Regex" in (pattern := step.settings.get("pattern") or {}):
                    place = step.place.child("pattern")
                    yield Setting(place, pattern["Regex"]), place.set_to({"String": "\0"})

    def tokenizer_fields(self) -> dict[Place, hf.Json]:
        tokenizer, place = self.folder.json(hf.TOKENIZER), Place(hf.TOKENIZER)
        sections = {place: tokenizer | {"model": None}, place.child("model"): tokenizer["model"]} if tokenizer else {}
        configs = () if self.file else (hf.TOKENIZER_CONFIG, hf.CONFIG)
        return sections | {Place(file): self.folder.json(file) for file in configs}

    @property
    def _generation_file(self) -> str:
        return hf.GENERATION_CONFIG if self.folder.has(hf.GENERATION_CONFIG) else hf.CONFIG
