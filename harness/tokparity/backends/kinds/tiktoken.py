"""A rank file through `tiktoken`, with the split pattern and special tokens that the release's other files give."""

from __future__ import annotations

import json
import os
from pathlib import Path

from tokparity.backends.kind import Capability, Kind, extra
from tokparity.backends.protocol import Description, Engine, Ids, Source, lazy

library, loading = lazy("tiktoken"), lazy("tiktoken.load")
KIND = Kind(
    name="tiktoken",
    title="tiktoken",
    target=f"{__name__}:Tiktoken",
    reads="ranks",
    can=Capability.MARKERS,
    distribution="tiktoken",
    install=extra("tiktoken"),
    limits="runs on a rank file",
    by_default=True,
    description="The rank file in its own library.",
    order=50,
)


class Tiktoken(Engine):
    def __init__(self, source: Source) -> None:
        os.environ["TIKTOKEN_CACHE_DIR"] = ""  # tiktoken keeps files by their path, and would not see one change
        given = json.loads(Path(source["path"]).read_bytes())
        ranks, special = loading.load_tiktoken_bpe(given["ranks"]), given["special_tokens"]
        self.encoding = library.Encoding("", pat_str=given["pattern"], mergeable_ranks=ranks, special_tokens=special)
        self.ids = {*ranks.values(), *special.values()}
        self.shown = self.ids.difference(given["skipped"])

    def describe(self) -> Description:
        return {"size": self.encoding.n_vocab, "state": ""}

    def encode(self, texts: list[str], wrap: bool) -> list[Ids]:
        return [tuple(self.encoding.encode(text, allowed_special="all", disallowed_special=())) for text in texts]

    def decode(self, sequences: list[Ids], skip_special: bool) -> list[str]:
        kept = self.shown if skip_special else self.ids  # tiktoken leaves the skipping to its caller
        return [self.encoding.decode([token_id for token_id in ids if token_id in kept]) for ids in sequences]
