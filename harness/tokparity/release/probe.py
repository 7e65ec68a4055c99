"""The probe: one Llama layer over the real vocabulary, whose weights force a sequence of tokens.

With attention and MLP zeroed, the embeddings and the output head are a next-token table.
"""

import itertools
from dataclasses import dataclass
from typing import Any

# Far enough ahead that no temperature or repetition penalty changes the choice.
_LOGIT = 200.0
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


@dataclass(frozen=True)
class Table:
    """Each token's successor. Every other token is followed by `filler`, and so is the filler itself."""

    successors: dict[int, int]
    filler: int
    rows: int

    def width(self, multiple: int) -> int:
        return -(-(len(self.successors) + 1) // multiple) * multiple

    def hyperparameters(self, width: int, head_size: int) -> list[tuple[str, str, float]]:
        """Each with its name in config.json and in GGUF."""
        return [
            ("vocab_size", "vocab_size", self.rows),
            ("hidden_size", "embedding_length", width),
            ("intermediate_size", "feed_forward_length", width),
            ("num_hidden_layers", "block_count", 1),
            ("num_attention_heads", "attention.head_count", width // head_size),
            ("num_key_value_heads", "attention.head_count_kv", width // head_size),
            ("max_position_embeddings", "context_length", 32768),
            ("rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6),
            ("rope_theta", "rope.freq_base", 10000.0),
        ]

    def tensors(self, width: int, norm_type: str) -> list[tuple[str, str, Any]]:
        """Each with its name in safetensors and in GGUF."""
        import numpy as np

        embeddings, head = np.zeros((2, self.rows, width), np.float16)
        weight = _LOGIT / width**0.5  # RMS norm scales a one-hot vector up by the root of its width
        embeddings[:, 0] = 1
        # Where a setting forbids the scripted token, the filler comes next, rather than token 0.
        head[self.filler] = weight / 4
        head[self.filler, 0] = weight
        for state, (token, successor) in enumerate(self.successors.items(), start=1):
            embeddings[token, [0, state]] = 0, 1
            head[successor, state] = weight
        zeros = np.zeros((width, width), np.float16)
        return [
            ("model.embed_tokens", "token_embd", embeddings),
            ("lm_head", "output", head),
            *[(name, other, np.ones(width, norm_type)) for name, other in _NORMS.items()],
            *[(f"model.layers.0.{name}", f"blk.0.{other}", zeros) for name, other in _ZEROED.items()],
        ]


def plan_tables(scripts: list[tuple[int, ...]], filler: int, rows: int) -> list[tuple[Table, list[int]]]:
    """As few tables as will do, each with the indexes of its scripts. No script may repeat a token."""
    groups: list[tuple[dict[int, int], list[int]]] = []
    for index, script in enumerate(scripts):
        steps = dict(itertools.pairwise((*script, filler)))
        group = next((g for g in groups if all(g[0].get(token, to) == to for token, to in steps.items())), None)
        if group is None:
            groups.append(group := ({}, []))
        group[0].update(steps)
        group[1].append(index)
    return [(Table(successors, filler, rows), indexes) for successors, indexes in groups]
