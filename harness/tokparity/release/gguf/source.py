"""What the tokenizer keys of a GGUF should hold, going by the folder that it was made from."""

import base64
import itertools
import re
from array import array
from typing import Any

from tokparity.core.memo import remembered
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader, TokenType
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.terms import Vocabulary

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_FILLER_SCORE = -1000.0


class ExpectedMetadata:
    """The metadata that a right conversion of a folder has. Where converters may differ, the GGUF's choice is kept."""

    def __init__(self, header: GgufHeader, folder: hf.Folder | None, vocabulary: Vocabulary) -> None:
        self.header = header
        self._folder = folder
        self._vocabulary = vocabulary

    @remembered
    def value(self, key: str) -> Any:
        """Return the value for `key`, or None where the folder does not tell. Arrays keep the GGUF's padding."""
        if not self._folder or not self._vocabulary.tokens:
            return None
        readers = {
            gguf.KIND: self._kind,
            gguf.TOKENS: self._tokens,
            gguf.TOKEN_TYPES: self._token_types,
            gguf.SCORES: self._scores,
            gguf.MERGES: lambda: pipeline.merges(self._tokenizer) or None,
            gguf.CHARSMAP: self._charsmap,
        }
        return readers[key]()

    def differing_indexes(self, key: str) -> list[int]:
        """List the positions at which the GGUF's array for this key is not as expected."""
        expected = self.value(key)
        if expected is None:
            return []
        stored = self.header.array(key)
        if key == gguf.TOKEN_TYPES and not stored:
            stored = [TokenType.NORMAL] * len(self.header.tokens)
        if key == gguf.SCORES:
            expected = array("f", expected).tolist()  # as precise as the GGUF is
        if stored == expected:
            return []
        pairs = itertools.zip_longest(stored, expected)
        return [index for index, (stored_value, expected_value) in enumerate(pairs) if stored_value != expected_value]

    def differing_ids(self) -> list[int]:
        """List the tokens whose text, type, score or merge is not as expected."""
        ids = self.differing_indexes(gguf.TOKENS) + self.differing_indexes(gguf.TOKEN_TYPES)
        if gguf.SCORES in self.header.metadata:
            ids += self.differing_indexes(gguf.SCORES)
        if gguf.MERGES in self.header.metadata:
            merges = self.value(gguf.MERGES)
            results = [_result_of(merges[rank]) for rank in self.differing_indexes(gguf.MERGES) if rank < len(merges)]
            ids += [self._vocabulary.ids[token] for token in results if token in self._vocabulary.ids]
        return list(dict.fromkeys(ids))

    @property
    def has_exact_scores(self) -> bool:
        """Whether the folder stores scores. Those that are worked out from merges are one choice among many."""
        return self._sentencepiece is not None or pipeline.model_type(self._tokenizer) == "Unigram"

    @property
    def _tokenizer(self) -> hf.Json:
        return self._folder.json(hf.TOKENIZER) if self._folder else {}

    @property
    def _sentencepiece(self) -> Any:
        return self._folder.sentencepiece if self._folder else None

    @property
    def _all_ids(self) -> range:
        return range(max(self._vocabulary.size, len(self.header.tokens)))

    def _kind(self) -> str | None:
        if not self._tokenizer:
            model = self._sentencepiece
            if model is None:
                return None
            return "t5" if model.trainer_spec.model_type == model.trainer_spec.UNIGRAM else "llama"
        model_type = pipeline.model_type(self._tokenizer)
        if model_type != "BPE":
            return {"WordPiece": "bert", "Unigram": "t5"}.get(model_type)
        return "gpt2" if pipeline.has_step(self._tokenizer, "pre_tokenizer", "ByteLevel") else "llama"

    def _tokens(self) -> list[str]:
        vocabulary = self._vocabulary
        is_wordpiece = self._kind() == "bert"
        tokens = []
        for token_id in self._all_ids:
            text = vocabulary.tokens.get(token_id)
            if text is None:
                text = self._padding_token(token_id)
            elif token_id in vocabulary.added_by_id:
                if not vocabulary.added_by_id[token_id].special:
                    text = text.replace("▁", " ")  # the converter stores the spaces of a user-defined token as spaces
            elif is_wordpiece:
                text = self._wordpiece_token(token_id, text)
            tokens.append(text)
        return tokens

    def _padding_token(self, token_id: int) -> str:
        """Name an id that the folder has no token for. Any name will do that is not another token's."""
        stored = self.header.token(token_id)
        return f"[PAD{token_id}]" if stored is None or stored in self._vocabulary.ids else stored

    def _wordpiece_token(self, token_id: int, text: str) -> str:
        """Respell a token, since GGUF marks the start of a word where WordPiece marks what continues one."""
        # Converters differ on whether an unused slot such as [unused0] counts as the start of a word.
        if text.startswith("[") and text.endswith("]") and self.header.token(token_id) == text:
            return text
        return text.removeprefix("##") if text.startswith("##") else f"▁{text}"

    def _token_types(self) -> list[int]:
        vocabulary = self._vocabulary
        has_byte_tokens = self._kind() in ("llama", "t5")
        types = []
        for token_id in self._all_ids:
            text = vocabulary.tokens.get(token_id)
            if token_id in vocabulary.added_by_id:
                token_type = self.header.token_type(token_id)
                if token_type not in gguf.ADDED_TYPES:
                    is_special = vocabulary.added_by_id[token_id].special
                    token_type = TokenType.CONTROL if is_special else TokenType.USER_DEFINED
            elif text is None:
                token_type = self.header.token_type(token_id)
                if token_type in gguf.ADDED_TYPES:
                    token_type = TokenType.UNUSED
            elif has_byte_tokens and _BYTE_TOKEN.fullmatch(text):
                token_type = TokenType.BYTE
            else:
                token_type = TokenType.NORMAL
            types.append(int(token_type))
        return types

    def _scores(self) -> list[float] | None:
        scores_by_text = self._scores_by_text()
        if scores_by_text is None:
            return None
        vocabulary = self._vocabulary
        stored = self.header.array(gguf.SCORES)
        scores = []
        for token_id in self._all_ids:
            text = vocabulary.tokens.get(token_id)
            if text in scores_by_text and token_id not in vocabulary.added_by_id:
                scores.append(scores_by_text[text])
            else:
                scores.append(float(stored[token_id]) if token_id < len(stored) else _FILLER_SCORE)
        return scores

    def _scores_by_text(self) -> dict[str, float] | None:
        if self._sentencepiece is not None:
            return {piece.piece: piece.score for piece in self._sentencepiece.pieces}
        if pipeline.model_type(self._tokenizer) == "Unigram":
            return {entry[0]: float(entry[1]) for entry in self._tokenizer["model"]["vocab"]}
        if self._kind() != "llama":
            return None
        # llama.cpp merges the pair whose result scores highest, so the first merge that makes a token ranks it.
        scores: dict[str, float] = {}
        for rank, merge in enumerate(pipeline.merges(self._tokenizer)):
            scores.setdefault(_result_of(merge), -float(rank))
        return scores

    def _charsmap(self) -> bytes | None:
        for step in pipeline.steps(self._tokenizer, "normalizer"):
            if step.type == "Precompiled" and step.settings.get("precompiled_charsmap"):
                return base64.b64decode(step.settings["precompiled_charsmap"])
        if self._sentencepiece is None:
            return None
        return bytes(self._sentencepiece.normalizer_spec.precompiled_charsmap) or None


def _result_of(merge: str) -> str:
    return merge.replace(" ", "", 1)
