"""The probe, or test model: one Llama layer over the real vocabulary, whose weights force a script after any prompt.

Each token of a script has a code of +1 and -1 in its embedding. One attention head finds the cue, a word anywhere in
the prompt that chooses the script. Each other head looks a fixed number of tokens back, by RoPE alone. They copy the
codes that they find, and the MLP has a neuron for each cue and context, which writes the code of the next token.

The hidden state holds a constant 1, a flag for cues, and then these slots of one code each: the present token's,
each earlier token's, the cue's, and the next token's.
"""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tokparity.release.gguf import writing
from tokparity.release.gguf.header import ALIGNMENT, ARCHITECTURE, GgufHeader, TensorInfo
from tokparity.release.hf import folder as hf

Ids = tuple[int, ...]

_ROPE_THETA = 100_000.0
_NORM_EPSILON = 1e-6
_SHARPNESS = 48.0  # scales attention scores, so that each head attends to a single token
_GATE = 16.0  # scales the MLP's gate, so that a neuron is either off or fully on
# The logit of the next token. Those of the script's other tokens are below zero, so that no temperature or penalty
# changes the choice.
_LOGIT = 200.0
# Positions in the hidden state.
_ONE = 0
_IS_CUE = 1
_FIRST_SLOT = 2

_GGML_TYPES = {"float32": 0, "float16": 1}
_Q8_0 = 8
_ID_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")
# Without generation_config.json, transformers takes these from config.json.
_GENERATION_KEYS = (
    *_ID_KEYS, "min_length", "min_new_tokens", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids",
    "forced_bos_token_id", "forced_eos_token_id", "no_repeat_ngram_size",
)  # fmt: skip


class _Named(NamedTuple):
    """A tensor or a hyperparameter, with its name in each of the two formats."""

    hf_name: str
    gguf_name: str
    value: Any


@dataclass(frozen=True)
class ReplyScript:
    """A reply that the probe gives to any prompt that holds the cue."""

    cue: int  # a token that is in no other script, and in the prompt of no other
    reply: Ids  # with the token that should end it
    before: Ids = ()  # the end of its prompt, which matters where the reply repeats that

    def successors(self, context_length: int, filler: int) -> dict[Ids, int] | None:
        """Map each context of up to this many tokens to the next token. The longest context that matches counts.

        Returns None if one context would need two different next tokens.
        """
        successors: dict[Ids, int] = {(filler,): filler}
        tokens = (*self.reply, filler)
        for start in ((), self.before):
            for position, token in enumerate(tokens):
                context = (*start, *tokens[:position])[-context_length:]
                if successors.setdefault(context, token) != token:
                    return None
        return successors


@dataclass(frozen=True)
class Probe:
    """A model that follows these scripts.

    It repeats `filler` for ever after a script, without a cue, and where a setting forbids the next token.
    """

    scripts: tuple[ReplyScript, ...]
    filler: int
    rows: int
    head_size: int = 16  # the widths are multiples of twice this

    def write_gguf(self, header: GgufHeader, path: Path) -> None:
        """Write the probe as a GGUF with this header's tokenizer."""
        # general.name can change how llama.cpp tokenizes.
        header = writing.with_only_keys(header, lambda key: key.startswith("tokenizer.") or key == "general.name")
        network = {f"llama.{setting.gguf_name}": setting.value for setting in self._hyperparameters()}
        header = writing.with_metadata(header, {ARCHITECTURE: "llama", **network})
        infos = []
        data = bytearray()
        for _, name, array in self._tensors("float32", interleaved=True):
            if name == "output":  # it takes nearly all of a token's time, and a third as much of it in Q8_0
                ggml_type = _Q8_0
                stored = _as_q8_0(array)
            else:
                ggml_type = _GGML_TYPES[array.dtype.name]
                stored = array
            infos.append(TensorInfo(f"{name}.weight", array.shape[::-1], ggml_type, len(data)))
            data += stored.tobytes() + bytes(-stored.nbytes % ALIGNMENT)
        path.write_bytes(writing.serialize(replace(header, tensors=tuple(infos))) + data)

    def write_folder(self, folder: hf.Folder, target: Path, *, dtype: str, reads_text_config: bool) -> None:
        """Write the probe as a Hugging Face folder with this folder's tokenizer, templates and generation settings."""
        import safetensors.numpy

        folder.link_into(target, but=[hf.CONFIG])
        config: hf.Json = {setting.hf_name: setting.value for setting in self._hyperparameters()}
        config |= {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
        config |= {"tie_word_embeddings": False, "torch_dtype": dtype}
        for key in _GENERATION_KEYS:
            value = folder.json(hf.CONFIG).get(key)
            if value is None and reads_text_config:
                value = folder.model_setting(key)
            if value is not None or key in _ID_KEYS:  # an absent id is written as null, or Llama's default would hold
                config[key] = value
        if config["pad_token_id"] not in range(self.rows):
            config["pad_token_id"] = None  # another check reports it, and here it would keep the probe from loading
        (target / hf.CONFIG).write_text(json.dumps(config))
        tensors = {f"{tensor.hf_name}.weight": tensor.value for tensor in self._tensors(dtype, interleaved=False)}
        (target / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))

    # The plan of the network.

    @cached_property
    def _context_length(self) -> int:
        """The fewest tokens of context that tell the next token everywhere in every script."""
        length = 2
        while not all(script.successors(length, self.filler) for script in self.scripts):
            length += 1
        return length

    @cached_property
    def _successors_by_cue(self) -> dict[int, dict[Ids, int]]:
        return {script.cue: script.successors(self._context_length, self.filler) or {} for script in self.scripts}

    @cached_property
    def _codes(self) -> dict[int | None, Any]:
        """A vector of +1 and -1 for each token of the scripts. That of None serves for every other token."""
        import numpy as np

        tokens: list[int | None] = [None, self.filler, *self._successors_by_cue]
        for script in self.scripts:
            tokens += [*script.reply, *script.before[-self._context_length :]]
        distinct = dict.fromkeys(tokens)
        bits = np.arange(len(distinct).bit_length())
        return {token: (number >> bits & 1) * 2.0 - 1 for number, token in enumerate(distinct)}

    @property
    def _code_length(self) -> int:
        return len(self._codes[None])

    @property
    def _cue_slot(self) -> int:
        return self._context_length

    @property
    def _next_slot(self) -> int:
        return self._context_length + 1

    def _slot(self, number: int) -> slice:
        start = _FIRST_SLOT + number * self._code_length
        return slice(start, start + self._code_length)

    @property
    def _width(self) -> int:
        """The hidden size. The heads fill it exactly, as several engines presume."""
        return self._rounded_up(max(self._slot(self._next_slot).stop, self._context_length * self.head_size))

    @property
    def _neurons(self) -> int:
        return self._rounded_up(max(1, sum(map(len, self._successors_by_cue.values()))))

    def _rounded_up(self, size: int) -> int:
        step = 2 * self.head_size
        return math.ceil(size / step) * step

    def _hyperparameters(self) -> list[_Named]:
        heads = self._width // self.head_size
        return [
            _Named("vocab_size", "vocab_size", self.rows),
            _Named("hidden_size", "embedding_length", self._width),
            _Named("intermediate_size", "feed_forward_length", self._neurons),
            _Named("num_hidden_layers", "block_count", 1),
            _Named("num_attention_heads", "attention.head_count", heads),
            _Named("num_key_value_heads", "attention.head_count_kv", heads),
            _Named("head_dim", "rope.dimension_count", self.head_size),
            _Named("max_position_embeddings", "context_length", 32768),
            _Named("rms_norm_eps", "attention.layer_norm_rms_epsilon", _NORM_EPSILON),
            _Named("rope_theta", "rope.freq_base", _ROPE_THETA),
        ]

    # Its weights.

    def _tensors(self, norm_type: str, *, interleaved: bool) -> list[_Named]:
        """Make all the weights.

        RoPE turns the dimensions (0, 1), (2, 3) and so on if `interleaved`, and else each half against the other.
        """
        matrices = self._attention(interleaved) + self._mlp()
        layer = [matrix._replace(value=matrix.value.astype("float16")) for matrix in matrices]
        layer.append(_Named("input_layernorm", "attn_norm", self._norm(1, norm_type)))
        layer.append(_Named("post_attention_layernorm", "ffn_norm", self._norm(self._next_slot, norm_type)))
        return [
            *self._embeddings_and_head(),
            _Named("model.norm", "output_norm", self._norm(self._next_slot + 1, norm_type)),
            *[_Named(f"model.layers.0.{hf_name}", f"blk.0.{gguf_name}", array) for hf_name, gguf_name, array in layer],
        ]

    def _norm(self, filled_slots: int, dtype: str) -> Any:
        """Make the weights that undo an RMS norm, which is possible since every state has as many entries of ±1.

        A long context needs float32 for them.
        """
        import numpy as np

        return np.full(self._width, (self._slot(filled_slots).start / self._width) ** 0.5, dtype)

    def _embeddings_and_head(self) -> list[_Named]:
        import numpy as np

        embeddings, head = np.zeros((2, self.rows, self._width), np.float16)
        embeddings[:, : self._slot(0).stop] = np.array([1, -1, *self._codes[None]], np.float16)
        for token, code in self._codes.items():
            if token is None:
                continue
            embeddings[token, self._slot(0)] = code
            embeddings[token, _IS_CUE] = 1 if token in self._successors_by_cue else -1
            head[token, self._slot(self._next_slot)] = _LOGIT * code
            head[token, _ONE] = _LOGIT * (1 - len(code))
        head[self.filler] = 0
        head[self.filler, _ONE] = _LOGIT / 4  # always the second choice
        return [_Named("model.embed_tokens", "token_embd", embeddings), _Named("lm_head", "output", head)]

    def _attention(self, interleaved: bool) -> list[_Named]:
        import numpy as np

        query, key, value, output = np.zeros((4, self._width, self._width))
        pairs = np.arange(self.head_size // 2)
        # The two dimensions of each pair that RoPE turns.
        first = 2 * pairs if interleaved else pairs
        second = first + (1 if interleaved else self.head_size // 2)
        scale = (_SHARPNESS * self.head_size**0.5) ** 0.5
        for slot in range(1, self._cue_slot + 1):
            head_start = (slot - 1) * self.head_size
            if slot == self._cue_slot:  # the last pair hardly turns, so the cue is found at any distance
                key[head_start + first[-1], _IS_CUE] = scale
                query[head_start + first[-1], _ONE] = scale
            else:  # the query is turned so that it meets the key of the token that is `slot` positions back
                angles = slot * _ROPE_THETA ** (-2 * pairs / self.head_size)
                key[head_start + first, _ONE] = scale
                query[head_start + first, _ONE] = scale * np.cos(angles)
                query[head_start + second, _ONE] = -scale * np.sin(angles)
            carried = slice(head_start, head_start + self._code_length)
            value[carried, self._slot(0)] = np.eye(self._code_length)
            output[self._slot(slot), carried] = np.eye(self._code_length)
        return [
            _Named("self_attn.q_proj", "attn_q", query),
            _Named("self_attn.k_proj", "attn_k", key),
            _Named("self_attn.v_proj", "attn_v", value),
            _Named("self_attn.o_proj", "attn_output", output),
        ]

    def _mlp(self) -> list[_Named]:
        import numpy as np

        gate, up = np.zeros((2, self._neurons, self._width))
        down = np.zeros((self._width, self._neurons))
        cases = [(cue, context) for cue, successors in self._successors_by_cue.items() for context in successors]
        for neuron, (cue, context) in enumerate(cases):
            # The gate is positive only if the cue and every token of the context have the right code.
            for slot, token in enumerate(reversed(context)):
                gate[neuron, self._slot(slot)] = _GATE * self._codes[token]
            gate[neuron, self._slot(self._cue_slot)] = _GATE * self._codes[cue]
            gate[neuron, _ONE] = _GATE * (1 - self._code_length * (len(context) + 1))
            up[neuron, _ONE] = 1 / _GATE
            successors = self._successors_by_cue[cue]
            down[self._slot(self._next_slot), neuron] = self._codes[successors[context]]
            # The neurons of shorter contexts fire too, so what the longest of those writes is taken back.
            for start in range(1, len(context) + 1):
                if context[start:] in successors:
                    down[self._slot(self._next_slot), neuron] -= self._codes[successors[context[start:]]]
                    break
        return [
            _Named("mlp.gate_proj", "ffn_gate", gate),
            _Named("mlp.up_proj", "ffn_up", up),
            _Named("mlp.down_proj", "ffn_down", down),
        ]


def _as_q8_0(matrix: Any) -> Any:
    """Quantize a float16 matrix. This is exact where its few entries are small multiples of the least of them."""
    import numpy as np

    blocks = np.zeros((len(matrix), matrix.shape[1] // 32), [("scale", "<f2"), ("steps", "i1", 32)])
    is_used = matrix.view(np.uint16).any(axis=1)
    rows = matrix[is_used]
    scale = abs(rows[rows != 0]).min()
    blocks["scale"] = scale
    blocks["steps"][is_used] = (rows / scale).reshape(len(rows), -1, 32)
    return blocks
