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
from tokparity.core.memo import remembered
from tokparity.core.storage import cache_path, digest, local_path, write_atomically
from tokparity.core.text import listing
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
_HUB_ID = re.compile(rf"{_REPO}(?::(?P<tag>[\w.-]+))?(?:@(?P<revision>.+))?(?P<path>)")
_DEFAULT_TAG = "Q4_K_M"  # what the hub gives Ollama for the tag "latest"
_ON_THE_HUB = re.compile(
    rf"hf://(?:models/|(?!datasets/|spaces/)){_REPO}(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/?(?P<path>.*)"
)
# With one of these, a folder is a model in its own right, even if it has lost its tokenizer.
_MODEL_FILES = (
    *hf.VOCABULARY_FILES, "tokenizer.model.v*", "*tiktoken*", hf.ADAPTER_CONFIG, "*.safetensors", "pytorch_model*",
)  # fmt: skip
_HEAD_BYTES = 2**20  # a header that is longer has a vocabulary in it


@dataclass(frozen=True)
class Member:
    """One GGUF of a set. A set is a folder, a glob or a hub repository."""

    source: str
    name: str  # its path within the set
    of: str  # the set, as it was written
    home: Path | None = None  # where the set's other files are
    commit: str | None = None


@dataclass(frozen=True)
class Finder:
    """Finds the GGUFs of sets. Relative paths start at `base`, and `listings` caches the hub's answers."""

    base: Path
    offline: bool
    listings: hub.Listings

    def members(self, source: str) -> list[Member] | None:
        """List the language models in a set, each by its first part. Return None if the source is a single file."""
        path = local_path(source, self.base)
        if "://" in source:
            found = self._on_the_hub(source, _ON_THE_HUB)
        elif path.is_dir():
            found = self._in_folder(source, source, _files_under(path))
        elif self.is_glob(source):
            found = self._matching(source)
        elif has_tag(source, self.base):
            found = self._on_the_hub(source, _HUB_ID)
        elif os.path.lexists(path) or _is_gguf(source) or LOOKS_LIKE_A_PATH.match(source):
            return None
        else:
            found = self._on_the_hub(source, _HUB_ID)
        if found == []:
            raise TokparityError(f"{source}: no GGUF of a language model is there. Check the name, or name a file.")
        return found

    def is_glob(self, source: str) -> bool:
        """Tell whether a source has a wildcard, and is not the exact name of a file or a folder."""
        return bool(_WILDCARD.search(source)) and not os.path.lexists(local_path(source, self.base))

    def beside_the_model(self, source: str) -> list[Member]:
        """List the GGUFs that lie directly in a model's folder."""
        paths = local_path(source, self.base).glob("*")
        return self._in_folder(source, source, (path.name for path in paths if not path.is_dir()))

    def with_the_model(self, source: str, revision: str | None) -> list[Member]:
        """List the GGUFs anywhere in a model's folder or repository."""
        with suppress(TokparityError):
            if local_path(source, self.base).is_dir():
                return self.members(source) or []
            if ggufs_among(self._names_on_the_hub(source, revision)):
                return self.members(_address(source, revision)) or []
        return []

    def as_a_set(self, source: str, revision: str | None) -> str | None:
        """If what was given as the model has GGUFs and no model files, return it as a `gguf` source."""
        path = local_path(source, self.base)
        if has_tag(source, self.base):
            return f"{source}@{revision}" if revision else source
        if not path.is_dir() and not self.is_glob(source):
            names = self._names_on_the_hub(source, revision)
            has_model_files = hub.matching([name for name in names if "/" not in name], _MODEL_FILES)
            return _address(source, revision) if ggufs_among(names) and not has_model_files else None
        if revision:
            return None
        if not path.is_dir():  # it is a glob
            return source
        with suppress(OSError, TokparityError):  # the model's row reports the error
            has_model_files = hub.matching([child.name for child in path.iterdir()], _MODEL_FILES)
            if not has_model_files and ggufs_among(_files_under(path)):
                return source
        return None

    def from_the_shell(self, sources: Sequence[str]) -> list[Member]:
        """Treat the paths to which a shell has expanded a glob as the set that the glob stands for."""
        paths = [Path(os.path.abspath(local_path(source, self.base))) for source in sources]  # noqa: PTH100 (keeps links)
        for source, path in zip(sources, paths, strict=True):
            if not os.path.lexists(path):
                raise TokparityError(f"{source}: no such file or folder. Give any other source its own --gguf.")
        root = Path(os.path.commonpath([path.parent for path in paths]))
        shown = root if Path(sources[0]).is_absolute() else os.path.relpath(root, self.base)
        names = _with_contents(root, (path.relative_to(root).as_posix() for path in paths))
        found = self._in_folder(str(shown), str(shown), names)
        if not found:
            raise TokparityError(f"none of the {len(sources)} files given is a GGUF of a language model")
        return found

    def _names_on_the_hub(self, repo: str, revision: str | None) -> list[str]:
        """List a repository's files. Return none if that fails, since the model's row reports the error."""
        with suppress(OSError, TokparityError):
            if not (LOOKS_LIKE_A_PATH.match(repo) or local_path(repo, self.base).exists()):
                return hub.listing(repo, revision, self.listings, offline=self.offline)[1]
        return []

    def _matching(self, pattern: str) -> list[Member]:
        parents = Path(pattern).parents
        root = next((parent for parent in parents if local_path(str(parent), self.base).is_dir()), Path())
        folder = local_path(str(root), self.base)
        names = glob.glob(str(Path(pattern).relative_to(root)), root_dir=folder, recursive=True)  # noqa: PTH207
        return self._in_folder(pattern, str(root), _with_contents(folder, names))

    def _in_folder(self, source: str, root: str, names: Iterable[str]) -> list[Member]:
        """Make members of the set `source` from these files, whose names are relative to `root`."""
        home = local_path(root, self.base)
        found = (Member(str(Path(root, name)), name, source, home) for name in ggufs_among(names))
        return list(filter(self._is_a_model, found))

    def _on_the_hub(self, source: str, syntax: re.Pattern[str]) -> list[Member] | None:
        """List a set on the hub. Return None if the source is one file, or is not written in this syntax."""
        match = syntax.fullmatch(source)
        if not match:
            return None
        repo = match["repo"]
        revision = match["revision"] and unquote(match["revision"])
        path = match["path"].strip("/")
        if _is_gguf(path) and not _WILDCARD.search(path):
            return None
        try:
            commit, names = hub.listing(repo, revision, self.listings, offline=self.offline)
        except TokparityError as error:
            if path and "*" not in path:
                return None  # it may be a file, whose header is in the cache
            hint = "" if "://" in source else " There is no such folder either."
            raise TokparityError(f"{error}{hint}") from error
        if path in names:
            return None
        home = hub.download(repo, revision, modelfile.PATTERNS, offline=self.offline, known=self.listings).path
        chosen = [name for name in names if not path or name.startswith(f"{path}/") or _matches(name, path)]
        if tag := match.groupdict().get("tag"):
            chosen = _with_tag(source, ggufs_among(names), tag)
        # By commit, so that a push in the middle of the run changes nothing.
        found = (Member(f"hf://{repo}@{commit}/{name}", name, source, home, commit) for name in ggufs_among(chosen))
        return list(filter(self._is_a_model, found))

    @remembered
    def _is_a_model(self, member: Member) -> bool:
        """Tell a language model from a projector, an adapter or an importance matrix.

        A model that has lost its tokenizer counts, and so does an unreadable file, so that its row says what is wrong.
        """
        try:
            head = self._head(member)
            file_size = len(head) if len(head) < _HEAD_BYTES else 2**62  # the size of a longer file is not known
            header = parse_header(io.BytesIO(head), file_size, member.name)
        except (OSError, TokparityError):
            return True
        if header.metadata.get("general.type", "model") != "model" or header.metadata.get("split.no"):
            return False
        return bool(header.tokens) or (header.embedding_rows is not None and header.kind not in ("none", "no_vocab"))

    def _head(self, member: Member) -> bytes:
        """Return the first bytes of a member. Those of a file on the hub are cached."""
        path = cache_path("headers", digest(member.source, _HEAD_BYTES))
        if not member.commit:
            path = local_path(member.source, self.base)
        elif not (path.is_file() or self.offline):
            with RemoteFile(member.source, 0, _HEAD_BYTES) as remote:
                write_atomically(path, b"".join(iter(remote.read, b"")))
        if not path.is_file():  # opening a pipe would wait for ever
            return b""
        with path.open("rb") as stream:
            return stream.read(_HEAD_BYTES)


def has_tag(source: str, base: Path) -> bool:
    """Tell whether a source names a quantisation as llama.cpp and Ollama do, as in OWNER/REPO:Q4_K_M."""
    match = _HUB_ID.fullmatch(source)
    is_local = LOOKS_LIKE_A_PATH.match(source) or os.path.lexists(local_path(source, base))
    return bool(match and match["tag"] and not is_local)


def _with_tag(source: str, names: list[str], tag: str) -> list[str]:
    """Choose the files by llama.cpp's rule, under which F16 does not match BF16. Ollama also takes a file's name."""
    wanted = _DEFAULT_TAG if tag == "latest" else tag
    pattern = re.compile(rf"(^|[-./]){re.escape(wanted)}([.-]|\Z)", re.IGNORECASE)
    chosen = list(filter(pattern.search, names))
    if names and not chosen:
        raise TokparityError(f"{source}: no GGUF has {wanted} in its name. There are: {listing(names, limit=40)}")
    return chosen


def first_part(source: str) -> str:
    """Given any part of a split GGUF, name its first part. Any other name is returned as it is."""
    return numbered_part(source, 1)


def numbered_part(source: str, number: int) -> str:
    return _PART_NUMBER.sub(f"-{number:05}", source)


def ggufs_among(names: Iterable[str]) -> list[str]:
    # A hidden file is none of the publisher's, like the ._NAME that macOS writes.
    return sorted({first_part(name) for name in names if _is_gguf(name) and PurePosixPath(name).name[0] != "."})


def _address(repo: str, revision: str | None) -> str:
    return f"hf://{repo}" + (f"@{quote(revision, safe='')}" if revision else "")


def _is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def _matches(name: str, pattern: str) -> bool:
    """Match as the hub's own patterns do, where `*` also matches a slash."""
    return any(fnmatchcase(name, variant) for variant in (pattern, f"{pattern}/*", pattern.replace("**/", "")))


def _with_contents(root: Path, names: Iterable[str]) -> Iterator[str]:
    """Yield these names, with each folder replaced by the files under it."""
    for name in names:
        if (root / name).is_dir():
            yield from (Path(name, inner).as_posix() for inner in _files_under(root / name))
        else:
            yield name


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the relative path of each file. Links are followed, except in a loop, and hidden folders are skipped."""
    with naming(folder):
        paths = sorted(folder.iterdir())
        above = (*above, folder.resolve())

    for path in paths:
        if not path.is_dir():
            yield path.name
        elif path.name[0] != "." and not any(parent.is_relative_to(path.resolve()) for parent in above):
            yield from (f"{path.name}/{name}" for name in _files_under(path, above))
