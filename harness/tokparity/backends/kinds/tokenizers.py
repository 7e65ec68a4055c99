"""tokenizer.json, exactly as written, through the `tokenizers` library."""

from __future__ import annotations

import json
from typing import Any

from tokparity.backends.kind import TOKENIZES, Kind
from tokparity.backends.protocol import Description, Engine, Ids, Source, lazy

library = lazy("tokenizers")
KIND = Kind(
    name="tokenizers", title="tokenizers", target=f"{__name__}:Tokenizers", reads="tokenizer.json", can=TOKENIZES,
    distribution="tokenizers", by_default=True,
)  # fmt: skip


def pipeline_of(tokenizer: Any) -> dict[str, Any]:
    """The steps in the library's present spelling, so that those of an old file and a loaded class compare."""
    steps = {name: getattr(tokenizer, name) for name in ("normalizer", "pre_tokenizer", "post_processor", "decoder")}
    pipeline = {name: None if step is None else json.loads(step.__getstate__()) for name, step in steps.items()}
    options = ("byte_fallback", "ignore_merges", "fuse_unk", "unk_token", "dropout", "max_input_chars_per_word")
    model = {name: getattr(tokenizer.model, name) for name in options if hasattr(tokenizer.model, name)}
    return pipeline | {"model": {"type": type(tokenizer.model).__name__, **model}}


def normalized(tokenizer: Any, texts: list[str]) -> list[str]:
    normalizer = tokenizer.normalizer
    return texts if normalizer is None else [normalizer.normalize_str(text) for text in texts]


class Tokenizers(Engine):
    def __init__(self, source: Source) -> None:
        self.tokenizer = library.Tokenizer.from_file(source["path"])
        # These are reported from the file. Left on, they would make every comparison differ.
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
