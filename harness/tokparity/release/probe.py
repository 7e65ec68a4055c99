"""The probe: one Llama layer over the real vocabulary, whose weights make it say a script after any prompt.

Each token of a script has a code of +1 and -1 in its embedding. One attention head finds the cue, a word anywhere in
the prompt that chooses the script. Each other head looks a fixed number of tokens back, by RoPE alone. They copy the
codes that they find, and the MLP has a neuron for each cue and context, which writes the code of the next token.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Ids = tuple[int, ...]
Tensor = tuple[str, str, Any]  # with its name in safetensors and in GGUF

_THETA, _EPSILON = 100_000.0, 1e-6
_SHARPNESS, _GATE = 48.0, 16.0
_LOGIT = 200.0  # and below zero for the script's other tokens, so that no temperature or penalty changes the choice
_ONE, _IS_CUE, _CODES = 0, 1, 2  # where these stand in the hidden state


@dataclass(frozen=True)
class Script:
    cue: int  # in no other script, and in the prompt of no other
    reply: Ids  # with the token that should end it
    before: Ids = ()  # the end of its prompt, which matters where the reply repeats that

    def successors(self, order: int, filler: int) -> dict[Ids, int] | None:
        """By context of up to `order` tokens, of which the longest counts. None if that is too few to tell."""
        found: dict[Ids, int] = {(filler,): filler}
        said = (*self.reply, filler)
        for start, at in itertools.product(((), self.before), range(len(said))):
            if found.setdefault((*start, *said[:at])[-order:], said[at]) != said[at]:
                return None
        return found


@dataclass(frozen=True)
class Probe:
    """After a script, without a cue, and where a setting forbids the next token, it says `filler` for ever."""

    scripts: tuple[Script, ...]
    filler: int
    rows: int
    head_size: int = 16  # the widths are multiples of twice this

    def hyperparameters(self) -> list[tuple[str, str, float]]:
        """Each with its name in config.json and in GGUF."""
        width, inner = self._sizes()
        return [
            ("vocab_size", "vocab_size", self.rows),
            ("hidden_size", "embedding_length", width),
            ("intermediate_size", "feed_forward_length", inner),
            ("num_hidden_layers", "block_count", 1),
            ("num_attention_heads", "attention.head_count", width // self.head_size),
            ("num_key_value_heads", "attention.head_count_kv", width // self.head_size),
            ("head_dim", "rope.dimension_count", self.head_size),
            ("max_position_embeddings", "context_length", 32768),
            ("rms_norm_eps", "attention.layer_norm_rms_epsilon", _EPSILON),
            ("rope_theta", "rope.freq_base", _THETA),
        ]

    def tensors(self, norm_type: str, *, interleaved: bool) -> list[Tensor]:
        """RoPE turns the dimensions (0, 1), (2, 3) and so on if `interleaved`, and else each half against the other."""
        import numpy as np

        width, inner = self._sizes()

        def norm(slots: int) -> Any:
            """Every state has as many entries of ±1, so this undoes the RMS norm. A long context needs float32."""
            return np.full(width, (self._slot(slots).start / width) ** 0.5, norm_type)

        matrices = (*self._attention(width, interleaved), *self._mlp(width, inner))
        layer = [(name, other, matrix.astype(np.float16)) for name, other, matrix in matrices]
        layer += [("input_layernorm", "attn_norm", norm(1)), ("post_attention_layernorm", "ffn_norm", norm(self._next))]
        return [
            *self._ends(width),
            ("model.norm", "output_norm", norm(self._next + 1)),
            *[(f"model.layers.0.{name}", f"blk.0.{other}", array) for name, other, array in layer],
        ]

    @cached_property
    def _order(self) -> int:
        fits = (n for n in itertools.count(2) if all(script.successors(n, self.filler) for script in self.scripts))
        return next(fits)

    @cached_property
    def _steps(self) -> dict[int, dict[Ids, int]]:
        return {script.cue: script.successors(self._order, self.filler) or {} for script in self.scripts}

    @cached_property
    def _codes(self) -> dict[int | None, Any]:
        """None has the code of every other token."""
        import numpy as np

        seen = (token for script in self.scripts for token in (*script.reply, *script.before[-self._order :]))
        tokens = dict.fromkeys([None, self.filler, *self._steps, *seen])
        bits = np.arange(len(tokens).bit_length())
        return {token: (number >> bits & 1) * 2.0 - 1 for number, token in enumerate(tokens)}

    @property
    def _next(self) -> int:
        """The slot of the next token. Before it are the present token's, each earlier one's, and the cue's."""
        return self._order + 1

    def _slot(self, number: int) -> slice:
        bits = len(self._codes[None])
        return slice(_CODES + number * bits, _CODES + (number + 1) * bits)

    def _sizes(self) -> tuple[int, int]:
        """The heads fill the width exactly, as several engines presume."""
        step, neurons = 2 * self.head_size, max(1, sum(map(len, self._steps.values())))
        width = max(self._slot(self._next).stop, self._order * self.head_size)
        return -(-width // step) * step, -(-neurons // step) * step

    def _ends(self, width: int) -> Iterator[Tensor]:
        import numpy as np

        embeddings, head = np.zeros((2, self.rows, width), np.float16)
        embeddings[:, : self._slot(0).stop] = np.array([1, -1, *self._codes[None]], np.float16)
        for token, code in self._codes.items():
            if token is not None:
                embeddings[token, self._slot(0)], embeddings[token, _IS_CUE] = code, 1 if token in self._steps else -1
                head[token, self._slot(self._next)], head[token, _ONE] = _LOGIT * code, _LOGIT * (1 - len(code))
        head[self.filler] = 0
        head[self.filler, _ONE] = _LOGIT / 4
        yield from (("model.embed_tokens", "token_embd", embeddings), ("lm_head", "output", head))

    def _attention(self, width: int, interleaved: bool) -> Iterator[Tensor]:
        import numpy as np

        (query, key, value, output), head = np.zeros((4, width, width)), self.head_size
        pairs = np.arange(head // 2)
        first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + head // 2)
        size, copy = (_SHARPNESS * head**0.5) ** 0.5, np.eye(len(self._codes[None]))
        for back in range(1, self._order + 1):
            start = (back - 1) * head
            if back < self._order:
                angles = back * _THETA ** (-2 * pairs / head)
                key[start + first, _ONE] = size
                query[start + first, _ONE], query[start + second, _ONE] = size * np.cos(angles), -size * np.sin(angles)
            else:  # the last pair hardly turns, so the cue is found at any distance
                key[start + first[-1], _IS_CUE] = query[start + first[-1], _ONE] = size
            own = slice(start, start + len(copy))
            value[own, self._slot(0)] = output[self._slot(back), own] = copy
        for letter, other, matrix in zip("qkvo", ("q", "k", "v", "output"), (query, key, value, output), strict=True):
            yield f"self_attn.{letter}_proj", f"attn_{other}", matrix

    def _mlp(self, width: int, inner: int) -> Iterator[Tensor]:
        import numpy as np

        (gate, up), down = np.zeros((2, inner, width)), np.zeros((width, inner))
        codes = defaultdict(lambda: 0.0, self._codes)
        neurons = ((cue, context, steps) for cue, steps in self._steps.items() for context in steps)
        for neuron, (cue, context, steps) in enumerate(neurons):
            for slot, token in (*enumerate(reversed(context)), (self._order, cue)):
                gate[neuron, self._slot(slot)] = _GATE * codes[token]
            gate[neuron, _ONE], up[neuron, _ONE] = _GATE * (1 - len(codes[cue]) * (len(context) + 1)), 1 / _GATE
            # Shorter contexts fire too, so what the longest of them writes is taken back.
            shorter = next((steps[context[at:]] for at in range(1, len(context) + 1) if context[at:] in steps), -1)
            down[self._slot(self._next), neuron] = codes[steps[context]] - codes[shorter]
        for name, matrix in (("gate", gate), ("up", up), ("down", down)):
            yield f"mlp.{name}_proj", f"ffn_{name}", matrix
