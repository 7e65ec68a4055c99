"""A tiny, healthy release on which every adapter is tried before it judges a model.

Its vocabulary is built by hand, so the right ids are known without asking any engine. A token has the same id in each
of its formats.
"""

import base64
import json
from pathlib import Path
from typing import Any

from tokparity.release.gguf import header as gguf
from tokparity.release.gguf import writing
from tokparity.release.gguf.header import GgufHeader, TokenType
from tokparity.release.gguf.splits import SPLITS
from tokparity.release.hf import folder as hf
from tokparity.release.terms import LETTERS

BOS = "<s>"
TURN_START = "<|im_start|>"
TURN_END = "<|im_end|>"
WORDS = (" river", " town", " water", " east", " west")
GGUF_FILE = "sample.gguf"

_SPECIAL = ("<unk>", BOS, "</s>", TURN_START, TURN_END)
_TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>")  # added tokens that are not special
_MERGED = tuple(dict.fromkeys(word[:length].encode() for word in WORDS for length in range(2, len(word) + 1)))
_ORDINARY = (*(bytes([byte]) for byte in range(256)), *_MERGED)
_TOKENS: tuple[str | bytes, ...] = (*_SPECIAL, *_ORDINARY, *_TAGS)
_IDS = {token: number for number, token in enumerate(_TOKENS)}
SIZE = len(_IDS)
_PRE_TOKENIZER = "llama-bpe"

_TEMPLATE = r"""{{- bos_token }}
{%- if tools %}{{ '<|im_start|>system\n' }}{{ tools | tojson }}{{ '<|im_end|>\n' }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' }}
    {%- if message.reasoning_content %}{{ '<think>\n' + message.reasoning_content + '\n</think>\n\n' }}{% endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
        {%- set tool_call = call.function %}
        {{- '<tool_call>\n{"name": "' + tool_call.name + '", "arguments": ' }}
        {{- tool_call.arguments | tojson }}{{ '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
_MODELFILE = '''FROM ./sample.gguf
TEMPLATE """{{ if .Tools }}<|im_start|>system
{{ .Tools }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}
</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
'''


def ids_of(*parts: str) -> tuple[int, ...]:
    """Return the ids of these parts. Each is one added token, one of WORDS, or a text that has neither in it."""
    ids = []
    for part in parts:
        if part in _IDS:
            ids.append(_IDS[part])
        elif part in WORDS:
            ids.append(_IDS[part.encode()])
        else:
            ids += [_IDS[bytes([byte])] for byte in part.encode()]
    return tuple(ids)


def write(folder: Path, reads: str) -> None:
    """Write the release into an empty folder, with the further file that an engine needs if it reads this format."""
    (bos, turn_end) = ids_of(BOS, TURN_END)
    role_ids = {"bos_token_id": bos, "eos_token_id": turn_end}
    network = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    documents = {
        hf.TOKENIZER: _tokenizer_json(),
        hf.TOKENIZER_CONFIG: {
            "tokenizer_class": hf.PLAIN_CLASS,
            "bos_token": BOS,
            "eos_token": TURN_END,
            "pad_token": "</s>",
            "model_input_names": ["input_ids", "attention_mask"],
            "chat_template": _TEMPLATE,
        },
        hf.CONFIG: {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": SIZE,
            "rms_norm_eps": 1e-5,
            **network,
            **role_ids,
        },
        hf.GENERATION_CONFIG: role_ids,
    }
    if reads == "mistral":
        documents[hf.TEKKEN] = _tekken_json()
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    (folder / "Modelfile").write_text(_MODELFILE)
    (folder / GGUF_FILE).write_bytes(writing.serialize(_gguf_header()))
    if reads == "sentencepiece":
        (folder / "tokenizer.model").write_bytes(_sentencepiece_model())
    elif reads == "ranks":
        (folder / "tokenizer.model").write_text("".join(f"{_base64(token)} {_IDS[token]}\n" for token in _ORDINARY))


def _spelled(token: str | bytes) -> str:
    """Write a token as a byte-level vocabulary stores it."""
    return token if isinstance(token, str) else token.decode("latin-1").translate(LETTERS)


def _base64(token: bytes) -> str:
    return base64.b64encode(token).decode()


def _merges() -> list[str]:
    return [f"{_spelled(token[:-1])} {_spelled(token[-1:])}" for token in _MERGED]


def _pattern() -> str:
    return SPLITS[_PRE_TOKENIZER].patterns[0]


def _tokenizer_json() -> dict[str, Any]:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": _IDS[text], "content": text, "special": text in _SPECIAL, **flags} for text in (*_SPECIAL, *_TAGS)]
    split = {"type": "Split", "pattern": {"Regex": _pattern()}, "behavior": "Isolated", "invert": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    with_bos = [{"SpecialToken": {"id": BOS, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": with_bos,
            "pair": [*with_bos, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {BOS: {"id": BOS, "ids": [_IDS[BOS]], "tokens": [BOS]}},
        },
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {_spelled(token): at for token, at in _IDS.items()}, "merges": _merges()},
    }


def _gguf_header() -> GgufHeader:
    types = [TokenType.CONTROL] * len(_SPECIAL) + [TokenType.NORMAL] * len(_ORDINARY)
    types += [TokenType.USER_DEFINED] * len(_TAGS)
    metadata = {
        gguf.ARCHITECTURE: "llama",
        "general.name": "Sample",
        gguf.KIND: "gpt2",
        gguf.PRE: _PRE_TOKENIZER,
        gguf.TOKENS: [_spelled(token) for token in _IDS],
        gguf.TOKEN_TYPES: [int(token_type) for token_type in types],
        gguf.MERGES: _merges(),
        gguf.ROLE_KEYS["bos"]: _IDS[BOS],
        gguf.ROLE_KEYS["eos"]: _IDS[TURN_END],
        gguf.add_key("bos"): True,
        gguf.TEMPLATE: _TEMPLATE,
    }
    return writing.with_metadata(GgufHeader(GGUF_FILE, "<", {}, {}, (), 0), metadata)


def _tekken_json() -> dict[str, Any]:
    sizes = {"default_vocab_size": len(_SPECIAL) + len(_ORDINARY), "default_num_special_tokens": len(_SPECIAL)}
    return {
        "config": {"pattern": _pattern(), "version": "v7", **sizes},
        "vocab": [{"rank": at, "token_bytes": _base64(token), "token_str": None} for at, token in enumerate(_ORDINARY)],
        "special_tokens": [{"rank": at, "token_str": text, "is_control": True} for at, text in enumerate(_SPECIAL)],
    }


def _sentencepiece_model() -> bytes:
    """Make a Unigram model in which every piece is as likely as any other, so that a whole word always wins."""
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto()
    model.trainer_spec.byte_fallback = True
    model.normalizer_spec.add_dummy_prefix = False
    model.normalizer_spec.remove_extra_whitespaces = False
    for text in _SPECIAL:
        model.pieces.add(piece=text, type=TokenType.UNKNOWN if text == "<unk>" else TokenType.CONTROL)
    for token in _ORDINARY:
        if len(token) == 1:
            model.pieces.add(piece=f"<0x{token[0]:02X}>", type=TokenType.BYTE)
        else:
            model.pieces.add(piece=token.decode().replace(" ", "▁"), score=-1.0)
    return bytes(model.SerializeToString())
