"""The GGUFs that a folder, a glob or a hub repository stands for."""

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from tokparity.core.errors import TokparityError, naming
from tokparity.core.storage import cache_path, digest, local_path, write_atomically
from tokparity.fetching import hub
from tokparity.fetching.remote import RemoteFile
from tokparity.release import modelfile
from tokparity.release.gguf.header import parse_header
from tokparity.release.hf import folder as hf

LOOKS_LIKE_A_PATH = re.compile(r"[./~\\]|[A-Za-z]:")
# Of a split model, only the first part holds the tokenizer.
_PART_NUMBER = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf(?:$|\?))")
_WILDCARD = re.compile(r"[*?[]")
_REPO = r"(?P<repo>[\w.-]+/[\w.-]+)"
_HUB_ID = re.compile(rf"{_REPO}(?:@(?P<revision>.+))?(?P<path>)")
_ON_THE_HUB = re.compile(
    rf"hf://(?:models/|(?!datasets/|spaces/)){_REPO}(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/?(?P<path>.*)"
)
# With one of these, a folder is a model in its own right, even if it has lost its tokenizer.
_OF_A_MODEL = (
    *hf.VOCABULARY_FILES, "tokenizer.model.v*", "*tiktoken*", hf.ADAPTER_CONFIG, "*.safetensors", "pytorch_model*",
)  # fmt: skip
_HEAD = 2**20  # a header that is longer has a vocabulary in it


@dataclass(frozen=True)
class Member:
    """One GGUF of a set."""

    source: str
    name: str  # its path within the set
    of: str  # the set, as it was written
    home: Path | None = None  # where the set's other files are
    commit: str | None = None


@dataclass(frozen=True)
class Finder:
    base: Path
    offline: bool
    listings: hub.Listings

    def members(self, source: str) -> list[Member] | None:
        """None if the source is one file. Only models count, and a split one goes by its first part."""
        path = local_path(source, self.base)
        if "://" in source:
            found = self._on_the_hub(source, match) if (match := _ON_THE_HUB.fullmatch(source)) else None
        elif path.is_dir():
            found = self._here(source, source, _files_under(path))
        elif self.is_glob(source):
            found = self._matching(source)
        elif os.path.lexists(path) or _is_gguf(source) or LOOKS_LIKE_A_PATH.match(source):
            return None
        else:
            found = self._on_the_hub(source, match) if (match := _HUB_ID.fullmatch(source)) else None
        if found == []:
            raise TokparityError(f"{source}: no GGUF of a language model is there. Check the name, or name a file.")
        return found

    def is_glob(self, source: str) -> bool:
        """A file or a folder that has that very name is none."""
        return bool(_WILDCARD.search(source)) and not os.path.lexists(local_path(source, self.base))

    def beside_the_model(self, source: str) -> list[Member]:
        """Those directly in a folder."""
        paths = local_path(source, self.base).glob("*")
        return self._here(source, source, (path.name for path in paths if not path.is_dir()))

    def with_the_model(self, source: str, revision: str | None) -> list[Member]:
        """Those anywhere in its folder or repository."""
        with suppress(TokparityError):
            is_here = local_path(source, self.base).is_dir()
            if is_here or ggufs_among(self._names_on_the_hub(source, revision)):
                return self.members(source if is_here else _address(source, revision)) or []
        return []

    def as_a_set(self, source: str, revision: str | None) -> str | None:
        """For what was given as the model itself: the same as a `gguf` source, if it is nothing but GGUFs."""
        if not (path := local_path(source, self.base)).is_dir() and not self.is_glob(source):
            names = self._names_on_the_hub(source, revision)
            is_a_model = hub.matching([name for name in names if "/" not in name], _OF_A_MODEL)
            return _address(source, revision) if ggufs_among(names) and not is_a_model else None
        if revision or not path.is_dir():
            return None if revision else source
        with suppress(OSError, TokparityError):  # its row reports it
            if not hub.matching([one.name for one in path.iterdir()], _OF_A_MODEL) and ggufs_among(_files_under(path)):
                return source
        return None

    def from_the_shell(self, sources: Sequence[str]) -> list[Member]:
        """What a glob that the shell has expanded would have matched."""
        paths = [Path(os.path.abspath(local_path(source, self.base))) for source in sources]  # noqa: PTH100 (keeps links)
        if lost := [source for source, path in zip(sources, paths, strict=True) if not os.path.lexists(path)]:
            raise TokparityError(f"{lost[0]}: no such file or folder. Give any other source its own --gguf.")
        root = Path(os.path.commonpath([path.parent for path in paths]))
        shown = root if Path(sources[0]).is_absolute() else os.path.relpath(root, self.base)
        names = _with_contents(root, (path.relative_to(root).as_posix() for path in paths))
        if not (found := self._here(str(shown), str(shown), names)):
            raise TokparityError(f"none of the {len(sources)} files given is a GGUF of a language model")
        return found

    def _names_on_the_hub(self, repo: str, revision: str | None) -> list[str]:
        """Empty if it cannot be had, which its row then reports."""
        with suppress(OSError, TokparityError):
            if not (LOOKS_LIKE_A_PATH.match(repo) or local_path(repo, self.base).exists()):
                return hub.listing(repo, revision, self.listings, offline=self.offline)[1]
        return []

    def _matching(self, pattern: str) -> list[Member]:
        root = next((one for one in Path(pattern).parents if local_path(str(one), self.base).is_dir()), Path())
        folder = local_path(str(root), self.base)
        names = glob.glob(str(Path(pattern).relative_to(root)), root_dir=folder, recursive=True)  # noqa: PTH207
        return self._here(pattern, str(root), _with_contents(folder, names))

    def _here(self, of: str, root: str, names: Iterable[str]) -> list[Member]:
        home = local_path(root, self.base)
        found = (Member(str(Path(root, name)), name, of, home) for name in ggufs_among(names))
        return [one for one in found if self._is_a_model(one)]

    def _on_the_hub(self, source: str, match: re.Match[str]) -> list[Member] | None:
        repo, revision, path = match["repo"], match["revision"] and unquote(match["revision"]), match["path"].strip("/")
        if _is_gguf(path) and not _WILDCARD.search(path):
            return None
        try:
            commit, names = hub.listing(repo, revision, self.listings, offline=self.offline)
        except TokparityError as error:
            if path and "*" not in path:
                return None  # it may be a file, whose header is in the cache
            raise TokparityError(f"{error}{' There is no such folder either.' * ('://' not in source)}") from error
        if path in names:
            return None
        home = hub.download(repo, revision, modelfile.PATTERNS, offline=self.offline, known=self.listings).path
        chosen = (name for name in names if not path or name.startswith(f"{path}/") or _matches(name, path))
        # By commit, so that a push in the middle of the run changes nothing.
        found = (Member(f"hf://{repo}@{commit}/{name}", name, source, home, commit) for name in ggufs_among(chosen))
        return [one for one in found if self._is_a_model(one)]

    def _is_a_model(self, member: Member) -> bool:
        """A projector, an adapter or an importance matrix is none. A model that has lost its tokenizer is one, and so
        is a file that cannot be read, so that its row says what is wrong."""
        try:
            head = self._head(member)
            header = parse_header(io.BytesIO(head), len(head) if len(head) < _HEAD else 2**62, member.name)
        except (OSError, TokparityError):
            return True
        if header.metadata.get("general.type", "model") != "model" or header.metadata.get("split.no"):
            return False
        return bool(header.tokens) or (header.embedding_rows is not None and header.kind not in ("none", "no_vocab"))

    def _head(self, member: Member) -> bytes:
        path = cache_path("headers", digest(member.source, _HEAD))
        if not member.commit:
            path = local_path(member.source, self.base)
        elif not (path.is_file() or self.offline):
            with RemoteFile(member.source, 0, _HEAD) as remote:
                write_atomically(path, b"".join(iter(remote.read, b"")))
        if not path.is_file():  # opening a pipe would wait for ever
            return b""
        with path.open("rb") as stream:
            return stream.read(_HEAD)


def first_part(source: str) -> str:
    return _PART_NUMBER.sub("-00001", source)


def ggufs_among(names: Iterable[str]) -> list[str]:
    # A hidden file is none of the publisher's, like the ._NAME that macOS writes.
    return sorted({first_part(name) for name in names if _is_gguf(name) and PurePosixPath(name).name[0] != "."})


def _address(repo: str, revision: str | None) -> str:
    return f"hf://{repo}" + (f"@{quote(revision, safe='')}" if revision else "")


def _is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def _matches(name: str, pattern: str) -> bool:
    """As in the hub's own patterns, `*` also matches a slash."""
    return any(fnmatchcase(name, one) for one in (pattern, f"{pattern}/*", pattern.replace("**/", "")))


def _with_contents(root: Path, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        is_folder = (root / name).is_dir()
        yield from (Path(name, inner).as_posix() for inner in _files_under(root / name)) if is_folder else [name]


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Through links too, but not into hidden folders."""
    with naming(folder):
        paths, above = sorted(folder.iterdir()), (*above, folder.resolve())
    for path in paths:
        if not path.is_dir():
            yield path.name
        elif path.name[0] != "." and not any(one.is_relative_to(path.resolve()) for one in above):
            yield from (f"{path.name}/{name}" for name in _files_under(path, above))
