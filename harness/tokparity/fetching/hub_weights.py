"""The weights of a hub model, read by ranges. What is read is kept by commit, and whole files are never looked for."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tokparity.core.errors import TokparityError, UnavailableError
from tokparity.core.memo import remembered
from tokparity.core.storage import cache_path, digest, write_atomically
from tokparity.fetching import hub
from tokparity.fetching.remote import RemoteFile
from tokparity.release.hf.matrices import INDEX, MAX_HEADER_BYTES, Weights, embedding_names

_SINGLE = "model.safetensors"
_MOST_FILES = 8  # to search when no index says where the embeddings are
_TIMEOUT = 10.0  # some networks reach the hub and not its storage, and the run can do without


class HubWeights(Weights):
    def __init__(self, repo: str, snapshot: hub.Snapshot, prefix: str = "", *, offline: bool) -> None:
        super().__init__(snapshot.path.resolve(), prefix)
        self.repo, self.commit, self.offline = repo, snapshot.commit, offline
        self._names = sorted(name for name in snapshot.names if "/" not in name)

    def names(self) -> list[str]:
        return self._names

    @remembered
    def embedding_files(self) -> list[str]:
        files = self.model_files()
        if _SINGLE in files:
            return [_SINGLE]
        if INDEX in self._names:
            with suppress(ValueError, TypeError, LookupError, RecursionError):
                homes = json.loads(self.read(INDEX, 0, MAX_HEADER_BYTES))["weight_map"]
                if (named := {homes[name] for name in embedding_names(homes).values()}) <= set(files):
                    return sorted(named)
        if len(files) > _MOST_FILES:
            raise UnavailableError(f"no {INDEX} says which of {len(files)} files holds the embeddings")
        return files

    @remembered
    def read(self, name: str, start: int, length: int) -> bytes:
        kept = cache_path("headers", digest(self.repo, self.commit, name, start, length))
        with suppress(OSError):
            data = kept.read_bytes()
            with suppress(OSError):
                kept.touch()  # what was used last is removed last
            return data
        try:
            data = self._download(name, start, length)
        except TokparityError as error:
            self.failed = True
            raise UnavailableError(f"the embedding rows cannot be had: {error}") from error
        with suppress(TokparityError):
            write_atomically(kept, data)
        return data

    def version(self, stamp: Callable[[Path], object]) -> object:
        return self.repo, self.commit

    def _download(self, name: str, start: int, length: int) -> bytes:
        from huggingface_hub import hf_hub_url

        if self.offline:
            raise TokparityError(f"they are not in the cache. {hub.GO_ONLINE}")
        with RemoteFile(hf_hub_url(self.repo, name, revision=self.commit), start, start + length, _TIMEOUT) as remote:
            return b"".join(iter(remote.read, b""))[:length]
