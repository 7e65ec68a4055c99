"""Real Llama weights whose next token depends only on the last one, so that a test can say what the model writes."""

import numpy as np
import safetensors.numpy

from releases import CLOSE, SPARE, byte_level

WIDTH = 64
NEWLINE = "Ċ"
_LAYER = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_NORMS = {
    "model.norm": "output_norm",
    "model.layers.0.input_layernorm": "blk.0.attn_norm",
    "model.layers.0.post_attention_layernorm": "blk.0.ffn_norm",
}
_HYPERPARAMETERS = {
    "llama.context_length": 2048,
    "llama.embedding_length": WIDTH,
    "llama.block_count": 1,
    "llama.feed_forward_length": WIDTH,
    "llama.attention.head_count": 1,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
}
# A reply is "a." and ends there, as every reply does that ends a sentence.
STOPS = {"a": [NEWLINE], ".": ["a"], CLOSE: [".", "!"]}
RUNS_ON = {"a": [NEWLINE, "."], ".": ["a"]}


def matrices(release, follows):
    """Return the embeddings and the head of a model that writes each key of `follows` after any of its tokens."""
    random = np.random.default_rng(2)
    embeddings, head = random.normal(size=(2, release.config["vocab_size"], WIDTH)).astype(np.float32)
    head *= 0.05
    earlier = list(dict.fromkeys(token for tokens in follows.values() for token in tokens))
    for token, direction in zip(earlier, np.eye(WIDTH), strict=False):
        embeddings[release.id(token)] = direction
    for token, tokens in follows.items():
        head[release.id(token)] = 2 * sum(embeddings[release.id(before)] for before in tokens)
    return embeddings, head


def nearly_copy(release, head, *, source=SPARE, target=CLOSE):
    """Leave two rows as close as training leaves those of tokens that it never saw."""
    head[release.id(target)] = head[release.id(source)] * (1 - 0.008 / np.linalg.norm(head[release.id(source)]))


def tensors(embeddings, head):
    """Return each tensor under its names in transformers and in a GGUF. The layer adds nothing to its input."""
    named = {("model.embed_tokens", "token_embd"): embeddings, ("lm_head", "output"): head}
    named |= {names: np.ones(WIDTH, np.float32) for names in _NORMS.items()}
    for hf_name, gguf_name in _LAYER.items():
        named[f"model.layers.0.{hf_name}", f"blk.0.{gguf_name}"] = np.zeros((WIDTH, WIDTH), np.float32)
    return {(f"{hf_name}.weight", f"{gguf_name}.weight"): array for (hf_name, gguf_name), array in named.items()}


def into_folder(release, embeddings, head, *, without=None):
    by_name = {name: array for (name, _), array in tensors(embeddings, head).items() if name != without}
    release.files["model.safetensors"] = safetensors.numpy.save(by_name, {"format": "pt"})


def into_gguf(release, embeddings, head, kind="F16"):
    release.gguf |= _HYPERPARAMETERS
    release.gguf_tensors = {name: array for (_, name), array in tensors(embeddings, head).items()}
    release.gguf_tensors["output.weight"] = head, kind


def with_weights(follows=STOPS):
    """The byte-level release, with the same weights in its folder and in its GGUF."""
    release = byte_level()
    give(release, *matrices(release, follows))
    return release


def give(release, embeddings, head):
    into_folder(release, embeddings, head)
    into_gguf(release, embeddings, head)
