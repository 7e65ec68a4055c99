"""Rebuilding a tokenizer.json from the metadata of a GGUF alone."""

import base64
import codecs
from collections.abc import Callable, Iterable
from typing import Any

from tokparity.core.errors import UnavailableError
from tokparity.core.text import quote
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import ADDED_TYPES, GgufHeader, TokenType
from tokparity.release.gguf.splits import SPLITS, Split
from tokparity.release.hf.folder import Json
from tokparity.release.hf.pipeline import added_token_guards
from tokparity.release.terms import FLAGS, LETTERS

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_PREPEND_SCHEME = "tokenizer.ggml.metaspace.prepend_scheme"
_REGEX_SIGNS = "\\^$.|?*+()[]{}"
# By kind, whether llama.cpp adds BOS and EOS whatever the file's flags say.
_FORCED_ADDITIONS = {
    "bert": {"bos": True, "eos": True},
    "rwkv": {"bos": False, "eos": False},
    "gemma4": {"bos": True},  # early conversions store false
}


def rebuilt_tokenizer(header: GgufHeader) -> Json:
    """Build the content of a tokenizer.json. Raises UnavailableError if a part of it would have to be guessed."""
    if header.kind not in _BUILDERS:
        raise UnavailableError(f"{gguf.KIND} is {quote(header.kind)}, a kind that tokparity does not rebuild")
    if 0 < len(header.array(gguf.TOKEN_TYPES)) < len(header.tokens):
        raise UnavailableError(f"{gguf.TOKEN_TYPES} is too short")
    try:
        "".join([*header.tokens, *header.array(gguf.MERGES)]).encode()
    except UnicodeError as error:
        problem = "has bytes that are not UTF-8, which tokenizer.json cannot hold"
        raise UnavailableError(f"{gguf.TOKENS} {problem}") from error
    added_tokens = [
        {"id": token.id, "content": token.text, "special": token.special, **dict.fromkeys(FLAGS, False)}
        for token in header.vocabulary().added_tokens.values()
        if token.text
    ]
    return {
        "version": "1.0",
        **dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer")),  # some readers need these keys
        "added_tokens": added_tokens,
        **_BUILDERS[header.kind](header),
        "post_processor": _post_processor(header),
    }


def role_ids(header: GgufHeader) -> dict[str, int]:
    """Return the ids that llama.cpp takes for BOS, EOS, UNK and PAD, leaving out any that no token has."""
    ids = dict(gguf.CONVENTIONAL_IDS.get(header.kind, {}))
    ids |= {role: header.metadata[key] for role, key in gguf.ROLE_KEYS.items() if key in header.metadata}
    if header.kind == "bert" and gguf.SEPARATOR in header.metadata:
        ids["eos"] = header.metadata[gguf.SEPARATOR]
    return {role: token_id for role, token_id in ids.items() if isinstance(token_id, int) and header.token(token_id)}


def byte_level_split(patterns: Iterable[str]) -> Json:
    """Build the pre-tokenizer that splits by each pattern in turn, and then spells the pieces in byte letters."""
    return {"type": "Sequence", "pretokenizers": [*map(_split_step, patterns), _BYTE_LEVEL]}


def merges_from_scores(scores: dict[str, float]) -> list[list[str]]:
    """List the merges with which BPE gives the tokens that SentencePiece gives with these scores.

    SentencePiece joins the pair whose result scores highest, and of equals the leftmost. Taking longer left parts
    first makes a merge list do the same, which shows in runs of spaces.
    """
    ranked = sorted(
        (-score, -cut, -len(token), token)
        for token, score in scores.items()
        for cut in range(1, len(token))
        if token[:cut] in scores and token[cut:] in scores
    )
    return [[token[:-minus_cut], token[-minus_cut:]] for _, minus_cut, _, token in ranked]


def _post_processor(header: GgufHeader) -> Json:
    ids = role_ids(header)
    texts = {role: header.tokens[ids[role]] for role in _added_roles(header) if role in ids}

    def wrapped(sequence: str, type_id: int) -> list[Json]:
        entries: list[Json] = [{"Sequence": {"id": sequence, "type_id": type_id}}]
        is_second_for_bert = type_id == 1 and header.kind == "bert"  # BERT has one [CLS] for a pair
        if "bos" in texts and not is_second_for_bert:
            entries.insert(0, {"SpecialToken": {"id": texts["bos"], "type_id": type_id}})
        if "eos" in texts:
            entries.append({"SpecialToken": {"id": texts["eos"], "type_id": type_id}})
        return entries

    return {
        "type": "TemplateProcessing",
        "single": wrapped("A", 0),
        "pair": wrapped("A", 0) + wrapped("B", 1),
        "special_tokens": {text: {"id": text, "ids": [ids[role]], "tokens": [text]} for role, text in texts.items()},
    }


def _added_roles(header: GgufHeader) -> list[str]:
    """Tell which of BOS and EOS llama.cpp puts around text."""
    kind = header.kind
    defaults = {"bos": kind == "llama" or (kind == "gpt2" and _split_of(header).adds_bos), "eos": kind == "t5"}
    is_added = {role: header.metadata.get(gguf.add_key(role), default) for role, default in defaults.items()}
    is_added |= _FORCED_ADDITIONS.get(kind, {})
    return [role for role in is_added if is_added[role]]


# Each builder gives the model, normalizer, pre-tokenizer and decoder for a value of tokenizer.ggml.model.


def _gpt2(header: GgufHeader) -> Json:
    split = _split_of(header)
    return {
        "model": _stored_bpe(header) | {"ignore_merges": split.ignore_merges},
        "pre_tokenizer": byte_level_split(split.patterns),
        "decoder": _byte_decoder(header),
    }


def _gemma4(header: GgufHeader) -> Json:
    """Build BPE with SentencePiece's spelling and stored merges. It has no split, and never a prefix space."""
    scheme = header.metadata.get(_PREPEND_SCHEME, "never")
    if scheme != "never":
        raise UnavailableError(f"{_PREPEND_SCHEME} is {quote(str(scheme))}, which tokparity does not rebuild")
    return _sentencepiece(header, _stored_bpe(header) | _byte_fallback(header), has_prefix=False)


def _llama(header: GgufHeader) -> Json:
    scores = {}
    for token_id, (token, score) in enumerate(_scored_tokens(header)):
        if header.token_type(token_id) == TokenType.NORMAL:
            scores[token] = score
    if len(set(scores.values())) <= 1:
        raise UnavailableError(f"{gguf.SCORES} is the same for every token, so it gives no order of merges")
    model = {"type": "BPE", "vocab": _ids(header.tokens), "merges": merges_from_scores(scores)} | _byte_fallback(header)
    return _sentencepiece(header, model, has_prefix=header.metadata.get(gguf.SPACE_PREFIX, True))


def _unigram(header: GgufHeader) -> Json:
    _ids(header.tokens)  # raises if a token is there twice
    model = {
        "type": "Unigram",
        "vocab": [[token, float(score)] for token, score in _scored_tokens(header)],
        "unk_id": _unknown_id(header),
        "byte_fallback": TokenType.BYTE in header.array(gguf.TOKEN_TYPES),
    }
    return _sentencepiece(header, model, has_prefix=header.metadata.get(gguf.SPACE_PREFIX, header.kind != "t5"))


def _bert(header: GgufHeader) -> Json:
    # GGUF marks the start of a word, where WordPiece marks what continues one.
    tokens = []
    for token_id, token in enumerate(header.tokens):
        if header.token_type(token_id) in ADDED_TYPES or (token.startswith("[") and token.endswith("]")):
            tokens.append(token)
        else:
            tokens.append(token[1:] if token.startswith("▁") else f"##{token}")
    lowercase = header.metadata.get("tokenizer.ggml.normalizer.lowercase", True)
    return {
        "model": {
            "type": "WordPiece",
            "vocab": _ids(tokens),
            "unk_token": header.token(_unknown_id(header)) or "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "lowercase": lowercase,
            "strip_accents": header.metadata.get("tokenizer.ggml.normalizer.strip_accents", lowercase),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }


def _rwkv(header: GgufHeader) -> Json:
    """Build a greedy longest match as one pattern over byte letters. WordPiece matches so too, but in cubic time."""
    tokens = []
    for token_id, token in enumerate(header.tokens):
        tokens.append(token if header.token_type(token_id) in ADDED_TYPES else _unescaped_letters(token))
    words = [token for token_id, token in enumerate(tokens) if header.token_type(token_id) == TokenType.NORMAL]
    return {
        "model": {"type": "BPE", "vocab": _ids(tokens), "merges": [], "ignore_merges": True},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [_BYTE_LEVEL, _split_step(_trie_pattern(words))]},
        "decoder": _byte_decoder(header),
    }


_BUILDERS: dict[str, Callable[[GgufHeader], Json]] = {
    "gpt2": _gpt2,
    "gemma4": _gemma4,
    "llama": _llama,
    "replit": _unigram,
    "t5": _unigram,
    "bert": _bert,
    "rwkv": _rwkv,
}


def _sentencepiece(header: GgufHeader, model: Json, *, has_prefix: bool) -> Json:
    """Give a model the normalizer and decoder with which SentencePiece writes a space as "▁"."""
    normalizers: list[Json] = []
    if header.metadata.get("tokenizer.ggml.normalizer.nfc"):
        normalizers.append({"type": "NFC"})
    if model["type"] == "Unigram":
        if charsmap := header.charsmap:
            normalizers.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()})
        if header.metadata.get(gguf.MERGE_SPACES):
            normalizers += [_replace_step({"Regex": r" {2,}"}, " "), _replace_step({"Regex": r"\A | \z"}, "")]
    decoders: list[Json] = [_replace_step({"String": "▁"}, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if has_prefix:
        normalizers.append({"type": "Prepend", "prepend": "▁"})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    normalizers.append(_replace_step({"String": " "}, "▁"))
    return {
        "model": model,
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _split_of(header: GgufHeader) -> Split:
    name = header.metadata.get(gguf.PRE)
    if name not in SPLITS:
        stored = "absent" if name is None else quote(name)
        raise UnavailableError(f"{gguf.PRE} is {stored}, and tokparity does not guess a split that it does not know")
    return SPLITS[name]


def _stored_bpe(header: GgufHeader) -> Json:
    """Build a BPE model from the stored merges, leaving out any whose parts or result are not tokens."""
    ids = _ids(header.tokens)
    merges = []
    for merge in _required_array(header, gguf.MERGES, length=1):
        cut = merge.find(" ", 1)
        left = merge[:cut]
        right = merge[cut + 1 :]
        if left in ids and right in ids and left + right in ids:
            merges.append([left, right])
    return {"type": "BPE", "vocab": ids, "merges": merges}


def _byte_fallback(header: GgufHeader) -> Json:
    return {"unk_token": header.token(_unknown_id(header)), "fuse_unk": True, "byte_fallback": True}


def _byte_decoder(header: GgufHeader) -> Json:
    added = (token for token_id, token in enumerate(header.tokens) if header.token_type(token_id) in ADDED_TYPES)
    guards = added_token_guards(added)
    return {"type": "Sequence", "decoders": [*guards, _BYTE_LEVEL]} if guards else _BYTE_LEVEL


def _unescaped_letters(token: str) -> str:
    """Respell in byte letters a token that RWKV stores as escaped bytes."""
    try:
        return "".join(LETTERS[ord(char)] for char in codecs.decode(token.encode(), "unicode_escape"))
    except (UnicodeError, KeyError) as error:
        raise UnavailableError(f"{gguf.TOKENS} has a token that is not escaped bytes") from error


def _trie_pattern(words: Iterable[str]) -> str:
    """Build a pattern in the shape of a trie, whose greedy match is the longest of these words."""
    rests_by_first: dict[str, list[str]] = {}
    for word in words:
        rests_by_first.setdefault(word[:1], []).append(word[1:])
    may_end = rests_by_first.pop("", None) is not None
    branches = []
    for first, rests in rests_by_first.items():
        escaped = f"\\{first}" if first in _REGEX_SIGNS else first
        branches.append(escaped + _trie_pattern(rests))
    if not branches or (len(branches) == 1 and not may_end):
        return "".join(branches)
    group = f"(?:{'|'.join(branches)})"
    return f"{group}?" if may_end else group


def _ids(tokens: list[str]) -> dict[str, int]:
    ids = {token or f"[EMPTY_{token_id}]": token_id for token_id, token in enumerate(tokens)}
    if len(ids) < len(tokens):
        raise UnavailableError(f"{gguf.TOKENS} has a token twice")
    return ids


def _scored_tokens(header: GgufHeader) -> Iterable[tuple[str, float]]:
    return zip(header.tokens, _required_array(header, gguf.SCORES, length=len(header.tokens)), strict=False)


def _required_array(header: GgufHeader, key: str, *, length: int) -> list[Any]:
    if len(header.array(key)) < length:
        raise UnavailableError(f"{key} is absent or too short")
    return header.array(key)


def _unknown_id(header: GgufHeader) -> int | None:
    named_id: int | None = header.metadata.get(gguf.ROLE_KEYS["unk"])
    if header.token(named_id):
        return named_id
    types = header.array(gguf.TOKEN_TYPES)
    return types.index(TokenType.UNKNOWN) if TokenType.UNKNOWN in types else None


def _split_step(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _replace_step(pattern: Json, content: str) -> Json:
    return {"type": "Replace", "pattern": pattern, "content": content}
