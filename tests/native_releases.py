"""Small healthy releases in tiktoken's and Mistral's formats, with and without a tokenizer.json beside them."""

import base64

from releases import CONTROL, byte_level, change_proto, sentence_piece
from tokparity.release.gguf.splits import SPLITS
from tokparity.release.terms import LETTERS

BYTES = {letter: byte for byte, letter in LETTERS.items()}
(PATTERN,) = SPLITS["llama-bpe"].patterns
OTHER_PATTERN = r"\p{L}+|\p{N}|\s|[^\s\p{L}\p{N}]"  # no word takes the space before it
_PAIRS = ("INST", "SYSTEM_PROMPT", "AVAILABLE_TOOLS", "TOOL_RESULTS")
SPECIALS = ["<unk>", "<s>", "</s>", *(f"[{end}{name}]" for name in _PAIRS for end in ("", "/"))]
SPECIALS += ["[TOOL_CALLS]", "[TOOL_CONTENT]", "[PREFIX]", "[SUFFIX]", "<pad>"]
SLOTS = 24
MISTRAL_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{% if message.role == 'assistant' %}{{ message.content }}</s>"
    "{% else %}[INST]{{ message.content }}[/INST]{% endif %}{% endfor %}"
)


def encoded(token):
    return base64.b64encode(bytes(BYTES[letter] for letter in token)).decode()


def code_with(pattern):
    """Running it would end the process."""
    return f"raise SystemExit(1)\nPAT_STR = {pattern!r}\nencoding = tiktoken.Encoding('small', pat_str=PAT_STR)\n"


def _split_once():
    r = byte_level()
    split = {"type": "Split", "pattern": {"Regex": PATTERN}, "behavior": "Isolated", "invert": False}
    letters = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    r.tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, letters]}
    vocab = r.tokenizer["model"]["vocab"]
    cuts = ([token[:cut], token[cut:]] for token in vocab for cut in range(len(token) - 1, 0, -1))
    r.tokenizer["model"] |= {"merges": [pair for pair in cuts if set(pair) <= vocab.keys()], "ignore_merges": True}
    merges = [" ".join(pair) for pair in r.tokenizer["model"]["merges"]]
    r.gguf |= {"tokenizer.ggml.pre": "llama-bpe", "tokenizer.ggml.merges": merges, "tokenizer.ggml.clean_spaces": False}
    return r


def ranks_and_json():
    r = _split_once()
    lines = (f"{encoded(token)} {rank}\n" for token, rank in r.tokenizer["model"]["vocab"].items())
    r.files["tokenizer.model"], r.gguf, r.converted = "".join(lines), None, r.gguf
    r.entry["backends"] = ["tokenizers", "tiktoken"]
    return r


def ranks_and_code():
    r = ranks_and_json()
    del r.files["tokenizer.json"]
    r.files["tokenization_small.py"] = code_with(PATTERN)
    r.entry["backends"] = ["tiktoken"]
    return r


def tekken_and_json():
    r = _split_once()
    model = r.tokenizer["model"]
    tokens = [*LETTERS.values(), *(token for token in model["vocab"] if len(token) > 1)]
    specials = [*SPECIALS, *(f"<SPECIAL_{at}>" for at in range(len(SPECIALS), SLOTS))]
    model["vocab"] = {token: at for at, token in enumerate([*specials, *tokens])}
    record = r.tokenizer["added_tokens"][0]
    r.tokenizer["added_tokens"] = [record | {"id": at, "content": text} for at, text in enumerate(specials)]
    r.tokenizer["post_processor"] = None
    r.tokenizer_config.pop("added_tokens_decoder")
    r.tokenizer_config |= {"bos_token": "<s>", "eos_token": "</s>", "chat_template": MISTRAL_TEMPLATE}
    r.tekken = r.files["tekken.json"] = {
        "config": {
            "pattern": PATTERN,
            "default_vocab_size": len(model["vocab"]),
            "default_num_special_tokens": SLOTS,
            "version": "v7",
        },
        "vocab": [{"rank": at, "token_bytes": encoded(token), "token_str": None} for at, token in enumerate(tokens)],
        "special_tokens": [{"rank": at, "token_str": text, "is_control": True} for at, text in enumerate(SPECIALS)],
    }
    return _as_mistral(r, len(model["vocab"]), "tokenizers", "mistral-common")


def tekken_alone():
    r = tekken_and_json()
    r.files = {name: r.files[name] for name in ("tekken.json", "config.json")}
    del r.tekken["special_tokens"]
    r.entry["backends"] = ["mistral-common"]
    return r


def versioned():
    """Mistral's own layout, which has nothing for transformers."""

    def add_markers(proto):
        for text in ("[INST]", "[/INST]"):
            proto.pieces.add(piece=text, type=CONTROL)

    r = sentence_piece()
    change_proto(r, add_markers)
    r.files, r.gguf = {"tokenizer.model.v3": r.files["tokenizer.model"]}, None
    return r


def _as_mistral(r, size, *backends):
    ids = {"bos_token_id": 1, "eos_token_id": 2}
    r.config |= {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "vocab_size": size, **ids}
    r.generation_config |= ids
    r.gguf, r.entry["backends"] = None, list(backends)
    return r
