"""A SentencePiece model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tokparity.core.results import Place
from tokparity.release.formats.in_folder import InFolder
from tokparity.release.gguf.header import ADDED_TYPES, TokenType  # SentencePiece numbers its types as GGUF does
from tokparity.release.hf.added_tokens import with_listed_tokens
from tokparity.release.hf.folder import SENTENCEPIECE_FILES, Json
from tokparity.release.terms import ROLES, AddedToken, Declaration, Purpose, Vocabulary


class SentencePieceModel(InFolder):
    rank = 1
    readers: tuple[str, ...] = ("sentencepiece",)
    absence = "the folder has no SentencePiece model"

    def find(self) -> str | None:
        name = self.folder.sentencepiece_file if self.release.folder else None
        return name if name in SENTENCEPIECE_FILES else None

    @property
    def proto(self) -> Any:
        return self.folder.proto(self.file)

    def own_added_tokens(self) -> list[AddedToken]:
        return [
            AddedToken(token_id, piece.piece, special=piece.type != TokenType.USER_DEFINED)
            for token_id, piece in enumerate(self.proto.pieces if self.proto is not None else ())
            if piece.type in ADDED_TYPES
        ]

    def vocabulary(self) -> Vocabulary | None:
        if (model := self.proto) is None:
            return None
        pieces, markers = [item.piece for item in model.pieces], self.own_added_tokens()
        if self._has_fairseq_ids():
            unknown, bos, eos, *rest = pieces
            pieces = [bos, "<pad>", eos, unknown, *rest]
            markers = [AddedToken(1, "<pad>"), *(replace(item, id=pieces.index(item.text)) for item in markers)]
        return with_listed_tokens(self.folder, str(self.file), dict(enumerate(pieces)), markers)

    def _has_fairseq_ids(self) -> bool:
        """Models from fairseq begin with BOS, PAD, EOS and UNK, so each later id is one more than in the file."""
        spec, size = self.proto.trainer_spec, len(self.proto.pieces)
        stated = [self.folder.model_setting(f"{role}_token_id") for role in ("bos", "pad", "eos")]
        own = [spec.unk_id, spec.bos_id, spec.eos_id]
        return stated == own == [0, 1, 2] and spec.pad_id < 0 and len(own) <= size < (self.release.stated_rows or 0)

    def declarations(self) -> Iterator[Declaration]:
        model = self.proto
        for role in ROLES if model is not None else ():
            if 0 <= (own_id := getattr(model.trainer_spec, f"{role}_id")) < len(model.pieces):
                place, text = Place(str(self.file), ("trainer_spec", f"{role}_id")), model.pieces[own_id].piece
                yield Declaration(role, place, Purpose.BASE, self.release.vocabulary.ids.get(text), text, by_text=True)

    def has_byte_fallback(self) -> bool:
        return bool(self.proto.trainer_spec.byte_fallback)

    def ranking(self) -> list[Any]:
        return [f"{piece.score:.5g}" for piece in (self.proto.pieces if self.proto is not None else ())]

    def release_ids(self) -> list[int] | None:
        """Some releases, such as XLM-R, shift every ordinary piece by the same amount."""
        if (model := self.proto) is None:
            return None
        ids = [self.release.vocabulary.ids.get(piece.piece, -1) for piece in model.pieces]
        shifts = {ids[own_id] - own_id for own_id, piece in enumerate(model.pieces) if piece.type == TokenType.NORMAL}
        return ids if len(shifts) == 1 and shifts != {0} and -1 not in ids else None

    def tokenizer_fields(self) -> dict[Place, Json]:
        return {}


class AnySentencePieceModel(SentencePieceModel):
    """Mistral's too, where the release has no other."""

    def find(self) -> str | None:
        return self.folder.sentencepiece_file if self.release.folder else None
