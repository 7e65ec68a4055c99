"""A whole tokenizer.json: the steps of the GGUF's kind, its markers, and what it puts around text."""

from tokparity.core.errors import UnavailableError
from tokparity.core.text import quote
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader
from tokparity.release.hf.folder import Json
from tokparity.release.rebuild.builders import BUILDERS, split_of
from tokparity.release.terms import FLAGS

# The ids that a kind's tokenizers have by convention, for files that do not store them.
CONVENTIONAL_IDS = {"llama": {"bos": 1, "eos": 2}, "t5": {"eos": 1}, "bert": {"bos": 101, "eos": 102}}
_WHATEVER_THE_FLAGS = {
    "bert": {"bos": True, "eos": True},
    "rwkv": {"bos": False, "eos": False},
    "gemma4": {"bos": True},  # early conversions store false, which llama.cpp overrules too
}


def rebuilt_tokenizer(header: GgufHeader) -> Json:
    """Raises UnavailableError for what would have to be guessed."""
    kind = header.kind
    if kind not in BUILDERS:
        raise UnavailableError(f"{gguf.KIND} is {quote(kind)}, a kind that tokparity does not rebuild")
    if 0 < len(header.array(gguf.TOKEN_TYPES)) < len(header.tokens):
        raise UnavailableError(f"{gguf.TOKEN_TYPES} is too short")
    try:
        "".join([*header.tokens, *header.array(gguf.MERGES)]).encode()
    except UnicodeError as error:
        problem = "has bytes that are not UTF-8, which tokenizer.json cannot hold"
        raise UnavailableError(f"{gguf.TOKENS} {problem}") from error
    added = [
        {"id": marker.id, "content": marker.text, "special": marker.special, **dict.fromkeys(FLAGS, False)}
        for marker in header.vocabulary().added_tokens.values()
        if marker.text
    ]
    steps = {**BUILDERS[kind](header), "post_processor": _post_processor(header)}
    absent = dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer"))  # some readers index these
    return {"version": "1.0", **absent, "added_tokens": added, **steps}


def role_ids(header: GgufHeader) -> dict[str, int]:
    stored = {role: header.metadata[key] for role, key in gguf.ROLE_KEYS.items() if key in header.metadata}
    if header.kind == "bert" and gguf.SEPARATOR in header.metadata:
        stored["eos"] = header.metadata[gguf.SEPARATOR]
    ids = CONVENTIONAL_IDS.get(header.kind, {}) | stored
    return {role: token_id for role, token_id in ids.items() if isinstance(token_id, int) and header.token(token_id)}


def _post_processor(header: GgufHeader) -> Json:
    metadata, ids = header.metadata, role_ids(header)
    kind = metadata[gguf.KIND]
    by_default = {"bos": kind == "llama" or (kind == "gpt2" and split_of(header).adds_bos), "eos": kind == "t5"}
    adds = {role: metadata.get(gguf.add_key(role), default) for role, default in by_default.items()}
    adds |= _WHATEVER_THE_FLAGS.get(kind, {})
    added = {role: header.tokens[ids[role]] for role in adds if adds[role] and role in ids}

    def around(sequence: str, type_id: int) -> list[Json]:
        entries = {role: [{"SpecialToken": {"id": token, "type_id": type_id}}] for role, token in added.items()}
        before, after = entries.get("bos", []), entries.get("eos", [])
        starts = [] if type_id and kind == "bert" else before  # BERT has one [CLS] for a pair
        return [*starts, {"Sequence": {"id": sequence, "type_id": type_id}}, *after]

    return {
        "type": "TemplateProcessing",
        "single": around("A", 0),
        "pair": around("A", 0) + around("B", 1),
        "special_tokens": {text: {"id": text, "ids": [ids[role]], "tokens": [text]} for role, text in added.items()},
    }
