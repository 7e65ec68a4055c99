"""Runs tokenizer.json, exactly as it is written, in the `tokenizers` library."""

from __future__ import annotations

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from tokparity.backends.kind import TOKENIZES, Kind
from tokparity.backends.protocol import Description, Engine, Ids, Source, lazy

library = lazy("tokenizers")
KIND = Kind(
    name="tokenizers",
    title="tokenizers",
    target=f"{__name__}:Tokenizers",
    reads="tokenizer.json",
    can=TOKENIZES,
    distribution="tokenizers",
    supported="0.22 to 1.0",
    by_default=True,
    heading="tokenizers library",
    description="tokenizer.json exactly as it is written, in Hugging Face's tokenizers.",
    order=10,
)
_STAGES = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_OPTIONS = ("byte_fallback", "ignore_merges", "fuse_unk", "unk_token", "dropout", "max_input_chars_per_word")
_NEW_FORMAT = re.compile(rb'"version":\s*"2\.0"')


def pipeline_of(tokenizer: Any) -> dict[str, Any]:
    """Return a tokenizer's steps as the library serializes them, so that an old file compares with a loaded class."""
    pipeline = {}
    for name in _STAGES:
        step = getattr(tokenizer, name)
        pipeline[name] = None if step is None else json.loads(step.__getstate__())
    model = {name: getattr(tokenizer.model, name) for name in _OPTIONS if hasattr(tokenizer.model, name)}
    return pipeline | {"model": {"type": type(tokenizer.model).__name__, **model}}


def normalized(tokenizer: Any, texts: list[str]) -> list[str]:
    normalizer = tokenizer.normalizer
    return texts if normalizer is None else [normalizer.normalize_str(text) for text in texts]


class Tokenizers(Engine):
    """The adapter for tokenizers 0.x. Where 1.x is installed, creating one gives a CompiledTokenizers."""

    def __new__(cls, source: Source) -> Tokenizers:
        return super().__new__(CompiledTokenizers if hasattr(library.Tokenizer, "compile") else cls)

    def __init__(self, source: Source) -> None:
        try:
            self.tokenizer = library.Tokenizer.from_file(source["path"])
        except Exception as error:  # it raises nothing narrower, and for format 2.0 it only points at a comma
            if _NEW_FORMAT.search(Path(source["path"]).read_bytes()):
                raise ValueError("the file is in format 2.0, which only 1.x reads. Save it with 0.23") from error
            raise
        # The checks of the files report these settings. Left on, they would make every comparison differ.
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        if getattr(self.tokenizer.model, "dropout", None):
            self.tokenizer.model.dropout = None

    def describe(self) -> Description:
        return {"size": self.tokenizer.get_vocab_size(), "pipeline": pipeline_of(self.tokenizer), "state": ""}

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [tuple(encoding.ids) for encoding in self.tokenizer.encode_batch_fast(texts, add_special_tokens=wrap)]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return list(self.tokenizer.decode_batch(sequences, skip_special_tokens=skip_special))

    def pieces(self, ids: list[int]) -> list[str]:
        return [self.tokenizer.id_to_token(token_id) or "" for token_id in ids]

    def normalize(self, texts: list[str], _: bool) -> list[str]:
        return normalized(self.tokenizer, texts)


class CompiledTokenizers(Tokenizers):
    """The adapter for tokenizers 1.x, where a Tokenizer holds only settings and must be compiled before it runs."""

    def __init__(self, source: Source) -> None:
        settings = library.Tokenizer.from_file(source["path"])
        self.stored = json.loads(Path(source["path"]).read_bytes())
        if self.stored["model"].pop("dropout", None):  # no attribute turns it off
            settings = library.Tokenizer.from_str(json.dumps(self.stored))
        settings.padding = settings.truncation = None
        self.normalizer = settings.normalizer
        self.tokenizer = settings.compile()

    def describe(self) -> Description:
        """Take the steps from the file, since 1.x converts them as it reads and a finding must name a place there."""
        model = {name: value for name, value in self.stored["model"].items() if name in ("type", *_OPTIONS)}
        pipeline = {name: self.stored.get(name) for name in _STAGES} | {"model": model}
        return {"size": self.tokenizer.get_vocab_size(), "pipeline": pipeline, "state": ""}

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [tuple(encoding.ids) for encoding in self.tokenizer.encode_batch(texts, add_special_tokens=wrap)]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        return [self.tokenizer.decode(ids, skip_special_tokens=skip_special) for ids in sequences]

    def normalize(self, texts: list[str], _: bool) -> list[str]:
        return [bytes(encoding.ids).decode() for encoding in self._to_bytes.encode_batch(texts)]

    @cached_property
    def _to_bytes(self) -> Any:
        """A tokenizer whose ids are the bytes of the normalized text, since 1.x cannot call a normalizer alone."""
        vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
        settings = library.Tokenizer(library.models.BPE(vocabulary, [], byte_fallback=True))
        settings.normalizer = self.normalizer
        return settings.compile()
