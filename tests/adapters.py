"""Small adapters, and the bases that they go on. The tensors have the names that PEFT gives them."""

import numpy as np
import safetensors.numpy

from planting import Cases
from releases import CLOSE, byte_level

INPUT, OUTPUT = "base_model.model.model.embed_tokens", "base_model.model.lm_head"
NEW = "<|done|>"


def matrix(rows=607, zero=()):
    values = np.random.default_rng(rows).normal(size=(rows, 8)).astype(np.float32)
    values[list(zero)] = 0
    return values


def base(**options):
    release = byte_level()
    release.gguf = None
    tensors = {"model.embed_tokens.weight": matrix(606, **options), "lm_head.weight": matrix(606)}
    release.files["model.safetensors"] = safetensors.numpy.save(tensors)
    return release


def adapter():
    release = byte_level()
    release.gguf = None
    del release.files["config.json"], release.files["generation_config.json"]
    release.files["adapter_config.json"] = {"peft_type": "LORA", "base_model_name_or_path": "base", "revision": None}
    save(release, {})
    return release


def save(r, tensors):
    usual = {"base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight": matrix(2)}
    r.files["adapter_model.safetensors"] = safetensors.numpy.save(usual | tensors)


def append(r):
    r.gguf = byte_level().gguf
    r.append(NEW)
    r.gguf = None


def drop_the_tokenizer(r):
    del r.files["tokenizer.json"], r.files["tokenizer_config.json"]


class OnBases(Cases):
    def write(self, folder):
        base().write(folder / "base")
        base(zero=[byte_level().id(CLOSE)]).write(folder / "untrained")
        tied = base()
        tied.add_weights()
        tied.write(folder / "tied")
        broken = base()
        broken.tokenizer["truncation"] = {"max_length": 8, "strategy": "LongestFirst", "stride": 0}
        broken.write(folder / "truncating")
        super().write(folder)
