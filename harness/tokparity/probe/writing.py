"""Writing a probe in an engine's format, with the release's own tokenizer and generation settings."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_writing
from tokparity.artifacts.edits import link_files
from tokparity.artifacts.folder import Folder
from tokparity.artifacts.gguf_header import GgufHeader, TensorInfo
from tokparity.probe.table import Table

_CONTEXT = 32768
_EPSILON = 1e-6
_GGML_TYPES = {"float32": 0, "float16": 1}
# Without generation_config.json, transformers takes these from config.json.
_GENERATION_KEYS = (
    "bos_token_id", "eos_token_id", "pad_token_id", "min_length", "min_new_tokens", "suppress_tokens",
    "begin_suppress_tokens", "bad_words_ids", "forced_bos_token_id", "forced_eos_token_id", "no_repeat_ngram_size",
)  # fmt: skip
# One tensor of the layer: its name in safetensors, and in GGUF.
_ZEROED = {
    "self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output", "mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}  # fmt: skip
_NORMS = {
    "model.layers.0.input_layernorm": "blk.0.attn_norm",
    "model.layers.0.post_attention_layernorm": "blk.0.ffn_norm",
    "model.norm": "output_norm",
}


def write_folder(table: Table, source: Folder, target: Path, *, for_gpu: bool = False) -> Path:
    # ExLlamaV2's kernels need heads of 64 and a width that is a multiple of 128.
    width, head_size = (table.width(128), 64) if for_gpu else (table.width(32), 32)
    link_files(source, target, but=[hf.CONFIG])
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": table.rows,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": width // head_size,
        "num_key_value_heads": width // head_size,
        "max_position_embeddings": _CONTEXT,
        "rms_norm_eps": _EPSILON,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "torch_dtype": "float16" if for_gpu else "float32",
        **_generation_settings(source, table.rows, nested=not for_gpu),
    }
    (target / hf.CONFIG).write_text(json.dumps(config))
    tensors = {f"{name}.weight": array for name, _, array in _tensors(table, width, np.float16)}
    (target / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
    return target


def write_gguf(table: Table, source: GgufHeader, target: Path) -> Path:
    width = table.width(32)
    # general.name can change how llama.cpp tokenizes.
    header = gguf_writing.keeping(source, lambda key: key.startswith("tokenizer.") or key == "general.name")
    architecture = {
        "general.architecture": "llama",
        "llama.context_length": _CONTEXT,
        "llama.block_count": 1,
        "llama.embedding_length": width,
        "llama.feed_forward_length": width,
        "llama.attention.head_count": width // 32,
        "llama.attention.head_count_kv": width // 32,
        "llama.rope.dimension_count": 32,
        "llama.rope.freq_base": 10000.0,
        "llama.vocab_size": table.rows,
        "llama.attention.layer_norm_rms_epsilon": _EPSILON,
    }
    infos, data = [], bytearray()
    for _, name, array in _tensors(table, width, np.float32):
        infos.append(TensorInfo(f"{name}.weight", array.shape[::-1], _GGML_TYPES[array.dtype.name], len(data)))
        data += array.tobytes()  # every size is a multiple of the alignment, since the width is
    header = replace(gguf_writing.with_metadata(header, architecture), tensors=tuple(infos))
    path = target / "probe.gguf"
    with path.open("wb") as stream:
        stream.write(gguf_writing.serialize(header))
        stream.write(data)
    return path


def _tensors(table: Table, width: int, norm_type: Any) -> list[tuple[str, str, Any]]:
    embeddings, head = table.matrices(width)
    square = (width, width)
    return [
        ("model.embed_tokens", "token_embd", embeddings),
        ("lm_head", "output", head),
        *[(name, gguf_name, np.ones(width, norm_type)) for name, gguf_name in _NORMS.items()],
        *[
            (f"model.layers.0.{name}", f"blk.0.{other}", np.zeros(square, np.float16))
            for name, other in _ZEROED.items()
        ],
    ]


def _generation_settings(source: Folder, rows: int, *, nested: bool) -> dict[str, Any]:
    """ExLlamaV2 does not look under `text_config`, so `nested` is off for it."""
    config = source.json(hf.CONFIG)
    stored = {
        key: source.setting(key) if nested and config.get(key) is None else config.get(key) for key in _GENERATION_KEYS
    }
    # Null, or Llama's default ids would stand in for absent ones.
    settings = {key: value for key, value in stored.items() if value is not None or key in _GENERATION_KEYS[:3]}
    if not 0 <= (settings["pad_token_id"] or 0) < rows:
        settings["pad_token_id"] = None  # reported elsewhere; here it would only keep the probe from loading
    return settings
