"""Runs a SentencePiece model in the `sentencepiece` library."""

from __future__ import annotations

from tokparity.backends.kind import Capability, Kind
from tokparity.backends.protocol import Description, Engine, Ids, Source, lazy

library = lazy("sentencepiece")
KIND = Kind(
    name="sentencepiece",
    title="sentencepiece",
    target=f"{__name__}:SentencePiece",
    reads="sentencepiece",
    can=Capability.NONE,
    distribution="sentencepiece",
    supported="0.2",
    by_default=True,
    description="The SentencePiece model in its own library.",
    order=30,
)


class SentencePiece(Engine):
    """The adapter for sentencepiece, which leaves added tokens, BOS and EOS to its caller."""

    def __init__(self, source: Source) -> None:
        self.processor = library.SentencePieceProcessor(model_file=source["path"])

    def describe(self) -> Description:
        return {"size": self.processor.vocab_size(), "state": ""}

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [tuple(ids) for ids in self.processor.encode(texts, num_threads=1)]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return [self.processor.decode(list(ids)) if ids else "" for ids in sequences]

    def pieces(self, ids: list[int]) -> list[str]:
        size = self.processor.vocab_size()
        return [self.processor.id_to_piece(token_id) if 0 <= token_id < size else "" for token_id in ids]

    def normalize(self, texts: list[str], _: bool) -> list[str]:
        return [self.processor.normalize(text) for text in texts]
