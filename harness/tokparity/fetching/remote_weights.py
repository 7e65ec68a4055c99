"""Weights that are not on this machine: read by ranges, or downloaded whole for --weights."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from tokparity.core.errors import TokparityError, UnavailableError
from tokparity.core.memo import remembered
from tokparity.core.storage import cache_path, digest, write_atomically
from tokparity.core.text import public_url
from tokparity.fetching import hub
from tokparity.fetching.gguf_sets import numbered_part
from tokparity.fetching.remote import RemoteFile
from tokparity.release.gguf.tensors import GgufParts
from tokparity.release.hf.matrices import INDEX, MAX_HEADER_BYTES, UNSHARDED, Weights, embedding_names

AT_A_COMMIT = re.compile(r"hf://[^@]+@[0-9a-f]{40}/")
_IN_A_MODEL_REPOSITORY = re.compile(
    r"hf://(?:models/|(?!datasets/|spaces/))(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/(?P<file>.+)"
)
_MOST_FILES = 8  # to search when no index says where the embeddings are
_TIMEOUT = 10.0  # some networks reach the hub and not its storage, and the run can do without


class _RemoteWeights(Weights):
    """Files that are read by ranges. Each range is cached, and no whole file is looked for."""

    offline: bool
    is_remote = True
    is_pinned = True  # the files at these addresses can never change

    def address(self, name: str) -> str:
        raise NotImplementedError

    @remembered
    def read(self, name: str, start: int, length: int) -> bytes:
        cached = self._cached_range(name, start, length)
        self.is_transient |= not self.is_pinned
        if self.is_pinned or self.offline:
            with suppress(OSError):
                data = cached.read_bytes()
                with suppress(OSError):
                    cached.touch()  # the cache removes its oldest files first
                return data
        try:
            if self.offline:
                raise TokparityError(f"they are not in the cache. {hub.GO_ONLINE}")
            with RemoteFile(self.address(name), start, start + length, _TIMEOUT) as remote:
                data = b"".join(iter(remote.read, b""))[:length]
        except TokparityError as error:
            self.is_transient = True
            raise UnavailableError(f"the embedding rows cannot be had: {error}") from error
        with suppress(TokparityError):
            write_atomically(cached, data)
        return data

    def size(self, name: str) -> int:
        if self.offline:
            return self.whole(name, Path()).stat().st_size
        with RemoteFile(self.address(name), 0, 1) as remote:
            return remote.size

    def _cached_range(self, name: str, start: int, length: int) -> Path:
        return cache_path("headers", digest(self.address(name), start, length))


class HubWeights(_RemoteWeights):
    """The weights of a model on the hub, at one commit."""

    def __init__(self, repo: str, snapshot: hub.Snapshot, prefix: str = "", *, offline: bool) -> None:
        super().__init__(snapshot.path.resolve(), prefix)
        self.repo = repo
        self.commit = snapshot.commit
        self.offline = offline
        self._names = sorted(name for name in snapshot.names if "/" not in name)

    def names(self) -> list[str]:
        return self._names

    def address(self, name: str) -> str:
        return f"hf://models/{self.repo}@{self.commit}/{name}"

    @remembered
    def embedding_files(self) -> list[str]:
        files = self.model_files()
        if UNSHARDED in files:
            return [UNSHARDED]
        if INDEX in self._names:
            with suppress(ValueError, TypeError, LookupError, RecursionError):
                file_of = json.loads(self.read(INDEX, 0, MAX_HEADER_BYTES))["weight_map"]
                named = {file_of[name] for name in embedding_names(file_of).values()}
                if named <= set(files):
                    return sorted(named)
        if len(files) > _MOST_FILES:
            raise UnavailableError(f"no {INDEX} says which of {len(files)} files holds the embeddings")
        return files

    def whole(self, name: str, scratch: Path) -> Path:
        return hub.download_file(self.repo, self.commit, name, offline=self.offline)

    def version(self, stamp: Callable[[Path], object]) -> object:
        return self.repo, self.commit

    def _cached_range(self, name: str, start: int, length: int) -> Path:
        """The hub's address stays out of the key, so that --offline finds what a mirror gave."""
        return cache_path("headers", digest(self.repo, self.commit, name, start, length))


class RemoteGguf(_RemoteWeights, GgufParts):
    """The parts of a GGUF at a URL or an hf:// address."""

    def __init__(self, source: str, name: str, *, offline: bool) -> None:
        """`source` and `name` are those of the first part."""
        super().__init__(Path(name))
        self.source = source
        self.offline = offline
        self.is_pinned = bool(AT_A_COMMIT.match(source))

    def address(self, name: str) -> str:
        return numbered_part(self.source, self.names().index(name) + 1)

    def whole(self, name: str, scratch: Path) -> Path:
        address = self.address(name)
        if match := _IN_A_MODEL_REPOSITORY.fullmatch(address):
            revision = match["revision"] and unquote(match["revision"])
            return hub.download_file(match["repo"], revision, match["file"], offline=self.offline)
        if self.offline:
            raise TokparityError(f"{public_url(address)}: weights from a URL are not kept. Download the file yourself.")
        path = scratch / digest(name)
        with RemoteFile(address) as remote, path.open("wb") as stream:
            stream.writelines(iter(remote.read, b""))
        return path
