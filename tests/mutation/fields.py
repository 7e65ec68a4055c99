"""The mutations. They come from walking every file by type, not from a list of faults that someone thought of."""

import copy
import json
import random
from dataclasses import dataclass
from typing import Any

from sentencepiece import sentencepiece_model_pb2

GGUF, PROTO, ABSENT = "gguf", "tokenizer.model", "(absent)"
_ITEMS = 2  # how many items of a long table are changed
_WORDS = {
    "tokenizer_class": ["GPT2Tokenizer", "LlamaTokenizer", "BertTokenizer", "T5Tokenizer"],
    "model_type": ["gpt2", "qwen2"],
    "tokenizer.ggml.model": ["gpt2", "llama", "t5", "bert"],
    "tokenizer.ggml.pre": ["gpt-2", "llama-bpe", "qwen2", "default"],
    "prepend_scheme": ["always", "first", "never"],
}
# Keys that engines read, tried with each value wherever a file lacks them.
_SWITCHES = {
    "tokenizer_config.json": "add_bos_token add_eos_token add_prefix_space clean_up_tokenization_spaces legacy "
    "do_lower_case split_special_tokens",
    GGUF: " ".join(
        f"tokenizer.ggml.{name}"
        for name in ("add_bos_token", "add_eos_token", "add_space_prefix", "remove_extra_whitespaces", "clean_spaces")
    ),
}
_NORMALIZERS = [{"type": "Lowercase"}, {"type": "NFD"}, {"type": "Strip", "strip_left": True, "strip_right": True}]
_PROTO_FIELDS = {
    "normalizer_spec": ("add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces"),
    "trainer_spec": ("byte_fallback", "treat_whitespace_as_suffix", "bos_id", "eos_id"),
}
_NOT_ABOUT_TOKENS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "rms_norm_eps")


@dataclass(frozen=True)
class Mutation:
    file: str
    key: tuple  # empty for the whole file
    value: Any

    def __str__(self):
        return f"{self.file}: {'.'.join(map(str, self.key))} = {json.dumps(self.value, ensure_ascii=False):.70}"

    def apply(self, release):
        if not self.key:
            del release.files[self.file]
        elif self.file == PROTO:
            *parents, name = self.key
            message = proto = _proto(release)
            for part in parents:
                message = message[part] if isinstance(part, int) else getattr(message, part)
            setattr(message, name, self.value)
            release.files[PROTO] = proto.SerializeToString()
        else:
            holder = release.gguf if self.file == GGUF else release.files[self.file]
            for part in self.key[:-1]:
                holder = holder[part]
            if self.value == ABSENT:
                del holder[self.key[-1]]
            else:
                holder[self.key[-1]] = copy.deepcopy(self.value)


def mutations(release, seed):
    walker = _Walker(release, random.Random(seed))
    found = [Mutation(name, (), ABSENT) for name in release.files]
    for name, content in {**release.files, GGUF: release.gguf}.items():
        if isinstance(content, dict):
            found += [Mutation(name, key, value) for key, value in walker.inside(content, ())]
            absent = [key for key in _SWITCHES.get(name, "").split() if key not in content]
            found += [Mutation(name, (key,), value) for key in absent for value in (True, False)]
    found += [Mutation("tokenizer.json", ("normalizer",), step) for step in _NORMALIZERS]
    if PROTO in release.files:
        proto, piece = _proto(release), walker.word_id()
        stored = {
            (spec, name): getattr(getattr(proto, spec), name) for spec in _PROTO_FIELDS for name in _PROTO_FIELDS[spec]
        }
        stored |= {("pieces", piece, name): getattr(proto.pieces[piece], name) for name in ("piece", "score")}
        found += [Mutation(PROTO, key, new) for key, old in stored.items() for new in walker.others(key, old)[:1]]
    return found


def _proto(release):
    return sentencepiece_model_pb2.ModelProto.FromString(release.files[PROTO])


class _Walker:
    def __init__(self, release, chance):
        self.chance, self.size = chance, release.config["vocab_size"]
        self.added_tokens = {record["content"]: record["id"] for record in release.tokenizer["added_tokens"]}

    def inside(self, holder, key):
        names = list(holder) if isinstance(holder, dict) else list(range(len(holder)))
        if len(names) > 50 or key[-1:] in (("added_tokens",), ("added_tokens_decoder",)):
            names = [*self.chance.sample(names[:-3], _ITEMS - 1), names[-3]]  # the last is the end of a turn, if any
        for name in (name for name in names if name not in _NOT_ABOUT_TOKENS):
            own, value = (*key, name), holder[name]
            if len(holder) > 1 or isinstance(holder, dict):  # a GGUF's array cannot be written empty
                yield own, ABSENT
            yield from ((own, other) for other in self.others(own, value) if other != value)
            if isinstance(value, dict | list):
                yield from self.inside(value, own)

    def others(self, key, value):
        if key[-1] in _WORDS:
            return _WORDS[key[-1]]
        if isinstance(value, bool):
            return [not value]
        if isinstance(value, int) and "tokenizer.ggml.token_type" in key:
            return [1, 3, 4, 5]
        if isinstance(value, int) and str(key[-1]).endswith("_id"):
            return [self._other(self.added_tokens.values(), value), self.word_id(), self.size + 7]
        if isinstance(value, int):
            return [value + 1, max(0, value - 1)]
        if isinstance(value, float):
            return [value - 1000.0]
        if isinstance(value, str) and "{%" in value:
            parts = ("{{ bos_token }}", "<|close|>", "<|open|>", "{{ '\\n' }}")
            return [*(value.replace(part, "", 1) for part in parts), value + " ", "{# a comment #}" + value]
        if isinstance(value, str):
            return [self._other(self.added_tokens, value), "<|new|>"] if value in self.added_tokens else [value + "q"]
        return [None] if isinstance(value, dict) and len(key) == 1 else []

    def word_id(self):
        return self.chance.randrange(self.size // 2, self.size * 3 // 4)

    def _other(self, choices, value):
        return self.chance.choice([choice for choice in choices if choice != value])
