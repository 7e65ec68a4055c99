"""The model, normalizer, pre-tokenizer and decoder for each value of tokenizer.ggml.model."""

import base64
import codecs
from collections.abc import Callable, Iterable
from typing import Any

from tokparity.core.errors import UnavailableError
from tokparity.core.text import quote
from tokparity.release.byte_level import LETTERS, added_token_guards
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import ADDED_TYPES, GgufHeader, TokenType
from tokparity.release.gguf.source import CHARSMAP
from tokparity.release.hf.folder import Json
from tokparity.release.rebuild.splits import SPLITS, Split

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_PREPEND_SCHEME = "tokenizer.ggml.metaspace.prepend_scheme"


def split_of(header: GgufHeader) -> Split:
    name = header.metadata.get(gguf.PRE)
    if name not in SPLITS:
        what = "is absent" if name is None else f"is {quote(name)}"
        raise UnavailableError(f"{gguf.PRE} {what}, and tokparity does not guess a split that it does not know")
    return SPLITS[name]


def byte_level_split(patterns: Iterable[str]) -> Json:
    return {"type": "Sequence", "pretokenizers": [*map(_isolating, patterns), _BYTE_LEVEL]}


def merges_from_scores(scores: dict[str, float]) -> list[list[str]]:
    """SentencePiece joins the pair whose result scores highest, and of equals the leftmost.

    Taking longer left parts first makes a merge list do the same, which shows in runs of spaces.
    """
    ranked = sorted(
        (-score, -cut, -len(token), token)
        for token, score in scores.items()
        for cut in range(1, len(token))
        if token[:cut] in scores and token[cut:] in scores
    )
    return [[token[:-minus_cut], token[-minus_cut:]] for _, minus_cut, _, token in ranked]


def _gpt2(header: GgufHeader) -> Json:
    split = split_of(header)
    return {
        "model": _stored_bpe(header) | {"ignore_merges": split.ignore_merges},
        "pre_tokenizer": byte_level_split(split.patterns),
        "decoder": _byte_decoder(header),
    }


def _gemma4(header: GgufHeader) -> Json:
    """SentencePiece's spelling with stored merges. It has no split, and never a prefix space."""
    if (scheme := header.metadata.get(_PREPEND_SCHEME, "never")) != "never":
        raise UnavailableError(f"{_PREPEND_SCHEME} is {quote(str(scheme))}, which tokparity does not rebuild")
    return _sentencepiece(header, _stored_bpe(header) | _byte_fallback(header), has_prefix=False)


def _stored_bpe(header: GgufHeader) -> Json:
    ids = _ids(header.tokens)
    pairs = ([merge[: (at := merge.find(" ", 1))], merge[at + 1 :]] for merge in _required(header, gguf.MERGES))
    merges = [pair for pair in pairs if pair[0] in ids and pair[1] in ids and pair[0] + pair[1] in ids]
    return {"type": "BPE", "vocab": ids, "merges": merges}


def _byte_fallback(header: GgufHeader) -> Json:
    return {"unk_token": header.token(_unknown_id(header)), "fuse_unk": True, "byte_fallback": True}


def _llama(header: GgufHeader) -> Json:
    scored = enumerate(zip(header.tokens, _required(header, gguf.SCORES), strict=False))
    scores = {token: score for token_id, (token, score) in scored if header.token_type(token_id) == TokenType.NORMAL}
    if len(set(scores.values())) <= 1:
        raise UnavailableError(f"{gguf.SCORES} is the same for every token, so it gives no order of merges")
    model = {"type": "BPE", "vocab": _ids(header.tokens), "merges": merges_from_scores(scores)} | _byte_fallback(header)
    return _sentencepiece(header, model, has_prefix=header.metadata.get(gguf.SPACE_PREFIX, True))


def _unigram(header: GgufHeader) -> Json:
    _ids(header.tokens)
    vocab = [[token, float(score)] for token, score in zip(header.tokens, _required(header, gguf.SCORES), strict=False)]
    has_bytes = TokenType.BYTE in header.array(gguf.TOKEN_TYPES)
    model = {"type": "Unigram", "vocab": vocab, "unk_id": _unknown_id(header), "byte_fallback": has_bytes}
    return _sentencepiece(header, model, has_prefix=header.metadata.get(gguf.SPACE_PREFIX, header.kind != "t5"))


def _sentencepiece(header: GgufHeader, model: Json, *, has_prefix: bool) -> Json:
    metadata = header.metadata
    steps: list[Json] = [{"type": "NFC"}] if metadata.get("tokenizer.ggml.normalizer.nfc") else []
    if model["type"] == "Unigram" and (charsmap := header.array(CHARSMAP)):
        encoded = base64.b64encode(bytes(byte % 256 for byte in charsmap)).decode()
        steps.append({"type": "Precompiled", "precompiled_charsmap": encoded})
    if model["type"] == "Unigram" and metadata.get(gguf.MERGE_SPACES):
        steps += [_replacing({"Regex": r" {2,}"}, " "), _replacing({"Regex": r"\A | \z"}, "")]
    decoders: list[Json] = [_replacing({"String": "▁"}, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if has_prefix:
        steps.append({"type": "Prepend", "prepend": "▁"})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "model": model,
        "normalizer": {"type": "Sequence", "normalizers": [*steps, _replacing({"String": " "}, "▁")]},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _bert(header: GgufHeader) -> Json:
    def wordpiece(token_id: int, token: str) -> str:
        """GGUF marks the start of a word, where WordPiece marks what continues one."""
        is_whole = header.token_type(token_id) in ADDED_TYPES or (token.startswith("[") and token.endswith("]"))
        return token if is_whole else token[1:] if token.startswith("▁") else f"##{token}"

    tokens = [wordpiece(*entry) for entry in enumerate(header.tokens)]
    lowercase = header.metadata.get("tokenizer.ggml.normalizer.lowercase", True)
    unknown = header.token(_unknown_id(header)) or "[UNK]"
    return {
        "model": {
            "type": "WordPiece",
            "vocab": _ids(tokens),
            "unk_token": unknown,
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
    """Greedy longest match, as one pattern over byte letters. WordPiece matches so too, but in cubic time."""

    def spelled(token_id: int, token: str) -> str:
        if header.token_type(token_id) in ADDED_TYPES:
            return token
        return "".join(LETTERS[ord(char)] for char in codecs.decode(token.encode(), "unicode_escape"))

    try:
        tokens = [spelled(*entry) for entry in enumerate(header.tokens)]
    except (UnicodeError, KeyError) as error:
        raise UnavailableError(f"{gguf.TOKENS} has a token that is not escaped bytes") from error
    words = [token for token_id, token in enumerate(tokens) if header.token_type(token_id) == TokenType.NORMAL]
    return {
        "model": {"type": "BPE", "vocab": _ids(tokens), "merges": [], "ignore_merges": True},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [_BYTE_LEVEL, _isolating(_longest_of(words))]},
        "decoder": _byte_decoder(header),
    }


def _longest_of(words: Iterable[str]) -> str:
    """A pattern in the shape of a trie, whose greedy match is the longest of these words."""
    by_first: dict[str, list[str]] = {}
    for word in words:
        by_first.setdefault(word[:1], []).append(word[1:])
    may_end = by_first.pop("", None) is not None
    branches = ["\\" * (first in "\\^$.|?*+()[]{}") + first + _longest_of(rests) for first, rests in by_first.items()]
    if not branches or (len(branches) == 1 and not may_end):
        return "".join(branches)
    return f"(?:{'|'.join(branches)}){'?' if may_end else ''}"


def _byte_decoder(header: GgufHeader) -> Json:
    guards = added_token_guards(token for at, token in enumerate(header.tokens) if header.token_type(at) in ADDED_TYPES)
    return {"type": "Sequence", "decoders": [*guards, _BYTE_LEVEL]} if guards else _BYTE_LEVEL


def _ids(tokens: list[str]) -> dict[str, int]:
    ids = {token or f"[EMPTY_{token_id}]": token_id for token_id, token in enumerate(tokens)}
    if len(ids) < len(tokens):
        raise UnavailableError(f"{gguf.TOKENS} has a token twice")
    return ids


def _required(header: GgufHeader, key: str) -> list[Any]:
    if len(header.array(key)) < (len(header.tokens) if key == gguf.SCORES else 1):
        raise UnavailableError(f"{key} is absent or too short")
    return header.array(key)


def _unknown_id(header: GgufHeader) -> int | None:
    named = header.metadata.get(gguf.ROLE_KEYS["unk"])
    types = header.array(gguf.TOKEN_TYPES)
    return named if header.token(named) else types.index(TokenType.UNKNOWN) if TokenType.UNKNOWN in types else None


def _isolating(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _replacing(pattern: Json, content: str) -> Json:
    return {"type": "Replace", "pattern": pattern, "content": content}


BUILDERS: dict[str, Callable[[GgufHeader], Json]] = {
    "gpt2": _gpt2,
    "gemma4": _gemma4,
    "llama": _llama,
    "replit": _unigram,
    "t5": _unigram,
    "bert": _bert,
    "rwkv": _rwkv,
}
