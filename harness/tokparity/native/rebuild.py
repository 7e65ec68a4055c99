"""A whole tokenizer.json: the steps of the GGUF's kind, its markers, and what it puts around text."""

from __future__ import annotations

from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.folder import Json
from tokparity.artifacts.gguf_header import GgufHeader
from tokparity.artifacts.vocabulary import FLAGS, gguf_vocabulary
from tokparity.errors import UnavailableError
from tokparity.native.kinds import BUILDERS, split_of
from tokparity.text import quote

# The ids that a kind's tokenizers have by convention, for files that do not store them.
CONVENTIONAL_IDS = {"llama": {"bos": 1, "eos": 2}, "t5": {"eos": 1}, "bert": {"bos": 101, "eos": 102}}


def rebuilt_tokenizer(header: GgufHeader) -> Json:
    """Raises UnavailableError for what would have to be guessed."""
    kind = header.metadata.get(gguf.KIND, "")
    if kind not in BUILDERS:
        raise UnavailableError(f"{gguf.KIND} is {quote(kind)}, a kind that tokparity does not rebuild")
    if 0 < len(header.array(gguf.TOKEN_TYPES)) < len(header.tokens):
        raise UnavailableError(f"{gguf.TOKEN_TYPES} is too short")
    try:
        "".join([*header.tokens, *header.array(gguf.MERGES)]).encode()
    except UnicodeError as error:
        raise UnavailableError(
            f"{gguf.TOKENS} has bytes that are not UTF-8, which tokenizer.json cannot hold"
        ) from error
    added = [
        {"id": marker.id, "content": marker.text, "special": marker.special, **dict.fromkeys(FLAGS, False)}
        for marker in gguf_vocabulary(header).markers.values()
        if marker.text
    ]
    return {"version": "1.0", "added_tokens": added, **BUILDERS[kind](header), "post_processor": _wrapping(header)}


def role_ids(header: GgufHeader) -> dict[str, int]:
    stored = {role: header.metadata[key] for role, key in gguf.ROLE_KEYS.items() if key in header.metadata}
    if header.metadata.get(gguf.KIND) == "bert" and gguf.SEPARATOR in header.metadata:
        stored["eos"] = header.metadata[gguf.SEPARATOR]
    ids = CONVENTIONAL_IDS.get(header.metadata.get(gguf.KIND, ""), {}) | stored
    return {role: token_id for role, token_id in ids.items() if isinstance(token_id, int) and header.token(token_id)}


def _wrapping(header: GgufHeader) -> Json:
    metadata, ids = header.metadata, role_ids(header)
    kind = metadata[gguf.KIND]
    by_default = {"bos": kind == "llama" or (kind == "gpt2" and split_of(header).adds_bos), "eos": kind == "t5"}
    added = {
        role: header.tokens[ids[role]]
        for role in ("bos", "eos")
        # BERT always wraps text and RWKV never does, whatever the flags say.
        if role in ids and (kind == "bert" or (kind != "rwkv" and metadata.get(gguf.add_key(role), by_default[role])))
    }

    def around(sequence: str, type_id: int) -> list[Json]:
        before, after = (
            [{"SpecialToken": {"id": added[role], "type_id": type_id}}] if role in added else []
            for role in ("bos", "eos")
        )
        starts = [] if type_id and kind == "bert" else before  # BERT has one [CLS] for a pair
        return [*starts, {"Sequence": {"id": sequence, "type_id": type_id}}, *after]

    return {
        "type": "TemplateProcessing",
        "single": around("A", 0),
        "pair": around("A", 0) + around("B", 1),
        "special_tokens": {text: {"id": text, "ids": [ids[role]], "tokens": [text]} for role, text in added.items()},
    }
