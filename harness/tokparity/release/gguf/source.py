"""What the tokenizer keys of a GGUF should hold, going by the folder that it was made from."""

from __future__ import annotations

import base64
import itertools
import re
from array import array
from typing import TYPE_CHECKING, Any

from tokparity.core.memo import remembered
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import TokenType
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline

if TYPE_CHECKING:
    from tokparity.release.release import Release

CHARSMAP = "tokenizer.ggml.precompiled_charsmap"
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_FILLER_SCORE = -1000.0


@remembered
def source_value(release: Release, key: str) -> Any:
    """The value for `key`, or None where the folder does not tell. Arrays keep the GGUF's padding."""
    if not release.folder or not release.gguf or not release.vocabulary.tokens:
        return None
    readers = {
        gguf.KIND: _kind,
        gguf.TOKENS: _tokens,
        gguf.TOKEN_TYPES: _token_types,
        gguf.SCORES: _scores,
        gguf.MERGES: lambda release: pipeline.merges(_tokenizer(release)) or None,
        CHARSMAP: _charsmap,
    }
    return readers[key](release)


def differing_indexes(release: Release, key: str) -> list[int]:
    """Where the GGUF's array is not what the source gives."""
    if not release.gguf or (meant := source_value(release, key)) is None:
        return []
    stored = release.gguf.array(key)
    if key == gguf.TOKEN_TYPES and not stored:
        stored = [TokenType.NORMAL] * len(release.gguf.tokens)
    if key == gguf.SCORES:
        meant = array("f", meant).tolist()  # as precise as the GGUF is
    if stored == meant:
        return []
    return [index for index, (ours, theirs) in enumerate(itertools.zip_longest(stored, meant)) if ours != theirs]


def differing_ids(release: Release) -> list[int]:
    """The tokens whose text, type, score or merge is not the source's."""
    if not release.gguf:
        return []
    keys = (gguf.TOKENS, gguf.TOKEN_TYPES, *((gguf.SCORES,) if gguf.SCORES in release.gguf.metadata else ()))
    ids = [token_id for key in keys for token_id in differing_indexes(release, key)]
    if gguf.MERGES in release.gguf.metadata:
        merges, known = source_value(release, gguf.MERGES), release.vocabulary.ids
        results = (merges[at].replace(" ", "", 1) for at in differing_indexes(release, gguf.MERGES) if at < len(merges))
        ids += [known[token] for token in results if token in known]
    return list(dict.fromkeys(ids))


def has_exact_scores(release: Release) -> bool:
    """Scores that are worked out from merges are one of many that give the same ids."""
    return _sentencepiece(release) is not None or pipeline.model_type(_tokenizer(release)) == "Unigram"


def _tokenizer(release: Release) -> hf.Json:
    return release.folder.json(hf.TOKENIZER) if release.folder else {}


def _sentencepiece(release: Release) -> Any:
    return release.folder.sentencepiece if release.folder else None


def _rows(release: Release) -> range:
    return range(max(release.vocabulary.size, len(release.gguf.tokens) if release.gguf else 0))


def _kind(release: Release) -> str | None:
    tokenizer = _tokenizer(release)
    if not tokenizer:
        model = _sentencepiece(release)
        return None if model is None else "t5" if model.trainer_spec.model_type == 1 else "llama"
    if pipeline.model_type(tokenizer) != "BPE":
        return {"WordPiece": "bert", "Unigram": "t5"}.get(pipeline.model_type(tokenizer))
    return "gpt2" if pipeline.has_step(tokenizer, "pre_tokenizer", "ByteLevel") else "llama"


def _tokens(release: Release) -> list[str]:
    vocabulary = release.vocabulary
    stored = release.gguf.tokens if release.gguf else []
    is_wordpiece = _kind(release) == "bert"
    tokens = []
    for token_id in _rows(release):
        text = vocabulary.tokens.get(token_id)
        if text is None:
            is_padding = token_id < len(stored) and stored[token_id] not in vocabulary.ids
            text = stored[token_id] if is_padding else f"[PAD{token_id}]"
        elif token_id in vocabulary.added_by_id:
            # The converter stores the spaces of a user-defined token as spaces.
            text = text if vocabulary.added_by_id[token_id].special else text.replace("▁", " ")
        elif is_wordpiece and not (_bracketed(text) and stored[token_id : token_id + 1] == [text]):
            text = text.removeprefix("##") if text.startswith("##") else f"▁{text}"
        tokens.append(text)
    return tokens


def _bracketed(text: str) -> bool:
    """Converters differ on whether an unused slot such as [unused0] counts as the start of a word."""
    return text.startswith("[") and text.endswith("]")


def _token_types(release: Release) -> list[int]:
    vocabulary, header = release.vocabulary, release.gguf
    has_byte_tokens = _kind(release) in ("llama", "t5")
    types = []
    for token_id in _rows(release):
        stored = header.token_type(token_id) if header else TokenType.NORMAL
        text, marker = vocabulary.tokens.get(token_id), vocabulary.added_by_id.get(token_id)
        if marker:
            meant = TokenType.CONTROL if marker.special else TokenType.USER_DEFINED
            types.append(int(stored if stored in gguf.ADDED_TYPES else meant))
        elif text is None:
            types.append(int(TokenType.UNUSED if stored in gguf.ADDED_TYPES else stored))
        else:
            types.append(int(TokenType.BYTE if has_byte_tokens and _BYTE_TOKEN.fullmatch(text) else TokenType.NORMAL))
    return types


def _scores(release: Release) -> list[float] | None:
    if (model := _sentencepiece(release)) is not None:
        scores = {piece.piece: piece.score for piece in model.pieces}
    elif pipeline.model_type(_tokenizer(release)) == "Unigram":
        scores = {entry[0]: float(entry[1]) for entry in _tokenizer(release)["model"]["vocab"]}
    elif _kind(release) == "llama":
        # llama.cpp merges the pair whose result scores highest, so the first merge that makes a token ranks it.
        ranked = reversed(list(enumerate(pipeline.merges(_tokenizer(release)))))
        scores = {merge.replace(" ", "", 1): -float(rank) for rank, merge in ranked}
    else:
        return None
    stored, vocabulary = release.gguf.array(gguf.SCORES) if release.gguf else [], release.vocabulary
    return [
        float(scores[text])
        if (text := vocabulary.tokens.get(token_id)) in scores and token_id not in vocabulary.added_by_id
        else float(stored[token_id] if token_id < len(stored) else _FILLER_SCORE)
        for token_id in _rows(release)
    ]


def _charsmap(release: Release) -> bytes | None:
    for step in pipeline.steps(_tokenizer(release), "normalizer"):
        if step.type == "Precompiled" and step.settings.get("precompiled_charsmap"):
            return base64.b64decode(step.settings["precompiled_charsmap"])
    model = _sentencepiece(release)
    return None if model is None else bytes(model.normalizer_spec.precompiled_charsmap) or None
