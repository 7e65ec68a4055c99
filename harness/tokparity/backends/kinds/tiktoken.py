"""Runs a rank file in `tiktoken`, with the split pattern and special tokens from the release's other files."""

from __future__ import annotations

import json
import os
from pathlib import Path

from tokparity.backends.kind import Capability, Kind, install_extra
from tokparity.backends.protocol import Description, Engine, Ids, Source, lazy

library = lazy("tiktoken")
loading = lazy("tiktoken.load")
KIND = Kind(
    name="tiktoken",
    title="tiktoken",
    target=f"{__name__}:Tiktoken",
    reads="ranks",
    can=Capability.MARKERS,
    distribution="tiktoken",
    supported="0.9 to 0.14",
    install=install_extra("tiktoken"),
    limits="runs on a rank file",
    by_default=True,
    description="The rank file in its own library.",
    order=50,
)


class Tiktoken(Engine):
    """The adapter for tiktoken. Its source is a JSON file with the rank file's path, pattern and special tokens."""

    def __init__(self, source: Source) -> None:
        os.environ["TIKTOKEN_CACHE_DIR"] = ""  # tiktoken caches files by path, and would miss a change to one
        staged = json.loads(Path(source["path"]).read_bytes())
        ranks = loading.load_tiktoken_bpe(staged["ranks"])
        special = staged["special_tokens"]
        self.encoding = library.Encoding("", pat_str=staged["pattern"], mergeable_ranks=ranks, special_tokens=special)
        self.ids = {*ranks.values(), *special.values()}
        self.ids_after_skipping = self.ids.difference(staged["skipped"])

    def describe(self) -> Description:
        return {"size": self.encoding.n_vocab, "state": ""}

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [tuple(self.encoding.encode(text, allowed_special="all", disallowed_special=())) for text in texts]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        kept = self.ids_after_skipping if skip_special else self.ids  # tiktoken leaves skipping to its caller
        return [self.encoding.decode([token_id for token_id in ids if token_id in kept]) for ids in sequences]
