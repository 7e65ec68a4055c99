"""Runs tekken.json, or a versioned SentencePiece model, in `mistral-common`."""

from __future__ import annotations

from tokparity.backends.kind import Capability, Kind, install_extra
from tokparity.backends.protocol import Description, Engine, Ids, Source, lazy

base = lazy("mistral_common.tokens.tokenizers.base")
mistral = lazy("mistral_common.tokens.tokenizers.mistral")
tekken = lazy("mistral_common.tokens.tokenizers.tekken")
KIND = Kind(
    name="mistral-common",
    title="mistral-common",
    target=f"{__name__}:MistralCommon",
    reads="mistral",
    can=Capability.NONE,
    distribution="mistral-common",
    supported="1.11.7 to 1.13",
    install=install_extra("mistral-common"),
    by_default=True,
    limits="runs on tekken.json or a versioned tokenizer.model",
    description="Mistral's tokenizer file in its own library.",
    order=40,
)


class MistralCommon(Engine):
    """The adapter for mistral-common. If a file lacks a token that chats need, it loads for plain text alone."""

    def __init__(self, source: Source) -> None:
        self.is_tekken = source["path"].endswith(".json")
        self.chat_refusal = ""
        try:
            self.tokenizer = mistral.MistralTokenizer.from_file(source["path"]).instruct_tokenizer.tokenizer
        except ValueError as error:
            if not (self.is_tekken and "Unknown control token" in str(error)):
                raise
            self.tokenizer = tekken.Tekkenizer.from_file(source["path"])
            self.chat_refusal = str(error)

    def describe(self) -> Description:
        return {"size": self.tokenizer.n_words, "state": "", "chat_refusal": self.chat_refusal}

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        # The library leaves BOS to the caller, and starts every request that it builds itself with one.
        return [tuple(self.tokenizer.encode(text, bos=wrap, eos=False)) for text in texts]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        # Asked to keep special tokens, a SentencePiece model gives its raw pieces and not text.
        policy = base.SpecialTokenPolicy.KEEP if self.is_tekken and not skip_special else base.SpecialTokenPolicy.IGNORE
        size = self.tokenizer.n_words
        known = ([token_id for token_id in ids if token_id < size] for ids in sequences)
        return [self.tokenizer.decode(ids, special_token_policy=policy) if ids else "" for ids in known]
