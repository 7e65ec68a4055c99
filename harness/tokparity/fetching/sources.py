"""From an entry of models.yaml to the files on this machine."""

import io
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from tokparity.core.errors import TokparityError
from tokparity.core.storage import cache_dir, digest, local_path, write_atomically
from tokparity.core.text import public_url
from tokparity.fetching import adapters, converter, hub
from tokparity.fetching.gguf_sets import LOOKS_LIKE_A_PATH, Member, first_part
from tokparity.fetching.hub_weights import HubWeights
from tokparity.fetching.remote import RemoteFile
from tokparity.release import modelfile
from tokparity.release.gguf.header import GgufHeader, parse_header, read_header
from tokparity.release.gguf.writing import serialize
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder
from tokparity.release.hf.matrices import BASE, Weights
from tokparity.release.release import Release

CONVERT = "convert"  # in place of a GGUF's name, it asks for llama.cpp's converter to make one
_AT_A_COMMIT = re.compile(r"hf://[^@]+@[0-9a-f]{40}/")


class Sources(Protocol):
    """The keys of a models.yaml entry that say where the model's files are."""

    @property
    def hf(self) -> str | None: ...
    @property
    def revision(self) -> str | None: ...
    @property
    def exl2(self) -> str | None: ...
    @property
    def trust_remote_code(self) -> bool: ...


def split_revision(source: str, base: Path) -> tuple[str, str | None]:
    """Split `org/name@revision` into its two parts, unless a folder has that whole name."""
    repo, _, revision = source.partition("@")
    return (repo, revision) if repo and revision and not local_path(source, base).exists() else (source, None)


def fetch_release(
    entry: Sources, gguf: str | None, base: Path, *, offline: bool, member: Member | None = None,
    known: hub.Listings | None = None,
) -> Release:  # fmt: skip
    """A GGUF or an `exl2:` folder that cannot be had is recorded, not raised, so that the other backends still run."""
    release, offline = Release(revision=member.commit if member else None), offline or hub.offline_by_environment()
    if entry.hf:
        release = _fetch_model(entry, entry.hf, base, offline, known)
    if entry.exl2:
        try:
            release = replace(release, exl2=_fetch_exl2(entry.exl2, base, offline))
        except TokparityError as error:
            release = replace(release, exl2_error=error)
    if not gguf:
        return release
    if not release.modelfiles and gguf != CONVERT:
        release = replace(release, modelfiles=_modelfiles_for(gguf, base, member.home if member else None))
    try:
        if gguf == CONVERT and release.folder and entry.hf:
            model_name = Path(entry.hf).name if release.revision else release.folder.path.name
            path = converter.convert(release.folder, model_name, offline=offline)
            return replace(release, gguf=read_header(path, "the converted GGUF"))
        return replace(release, gguf=header_at(gguf, base, offline=offline))
    except TokparityError as error:
        return replace(release, gguf_error=error)


def _modelfiles_for(gguf: str, base: Path, home: Path | None) -> tuple[modelfile.Modelfile, ...]:
    """Those that name it. At the top of a set, one that names no file is for them all."""
    folders = dict.fromkeys(filter(None, (None if "://" in gguf else local_path(gguf, base).parent, home)))
    found = ((folder, one) for folder in folders for one in modelfile.read_modelfiles(folder))
    return tuple(one for folder, one in found if one.is_for(gguf) or (folder == home and not one.all("FROM")))


def _fetch_model(entry: Sources, source: str, base: Path, offline: bool, known: hub.Listings | None) -> Release:
    weights, commit = _locate(source, entry.revision, base, entry.trust_remote_code, offline, known)
    folder = Folder(weights.path, trusted=entry.trust_remote_code)
    modelfiles = tuple(modelfile.read_modelfiles(folder.path))
    release = Release(folder=folder, revision=commit, hub_id=commit and source, weights=weights, modelfiles=modelfiles)
    if adapters.is_adapter(folder, weights) and not folder.problems:
        try:
            release = _with_base(release, folder, weights, base, offline)
        except TokparityError as error:
            way_out = f"Set {adapters.BASE_KEY} in {hf.ADAPTER_CONFIG} to its folder or id, or check the merged model."
            problem = f"this is an adapter, and its base cannot be had: {str(error).rstrip('.')}"
            raise TokparityError(f"{source}: {problem}. {way_out}", paths=error.paths) from error
    _require_tokenizer(source, release.folder or folder)
    return release


def _with_base(release: Release, folder: Folder, weights: Weights, beside: Path, offline: bool) -> Release:
    name, revision = adapters.base_of(folder)
    # PEFT takes a path from the working folder, and ignores the revision of one.
    start = next((start for start in (Path.cwd(), beside) if local_path(name, start).is_dir()), None)
    base_weights, _ = _locate(name, None if start else revision, start or beside, folder.trusted, offline, prefix=BASE)
    base = Folder(base_weights.path)
    if adapters.is_adapter(base, base_weights) or not base.has(hf.CONFIG):
        raise TokparityError(f"{name} is an adapter itself, or has no {hf.CONFIG}", paths=[name] if start else [])
    # Findings name the base, and are published.
    merged, adapter = adapters.on_its_base(folder, weights, base, base.path.name if start else name)
    return replace(release, folder=merged, weights=base_weights, adapter=adapter)


def _fetch_exl2(source: str, base: Path, offline: bool) -> Folder:
    folder = Folder(_locate(*split_revision(source, base), base, False, offline)[0].path)
    _require_tokenizer(source, folder)
    return folder


def _locate(
    source: str,
    revision: str | None,
    base: Path,
    trusted: bool,
    offline: bool,
    known: hub.Listings | None = None,
    prefix: str = "",
) -> tuple[Weights, str | None]:
    """Find or download a model's folder. Returns its weights, which know their folder, and its commit on the hub."""
    path = local_path(source, base)
    if path.is_dir():
        if revision:
            raise TokparityError(f"{source}: a revision applies to a hub id, and this is a folder. Remove it.")
        return Weights(path.resolve(), prefix), None
    if path.exists() or LOOKS_LIKE_A_PATH.match(source):
        raise TokparityError(f"{path}: no such folder", paths=[path])
    try:
        patterns = (*hf.FILE_PATTERNS, *modelfile.PATTERNS, *(hf.CODE_PATTERNS if trusted else ()))
        snapshot = hub.download(source, revision, patterns, offline=offline, known=known)
    except TokparityError as error:
        if path.parent.is_dir():  # so it may be a folder's name, mistyped
            raise TokparityError(f"{error} There is no folder of that name either.", paths=error.paths) from error
        raise
    return HubWeights(source, snapshot, prefix, offline=offline), snapshot.commit


def _require_tokenizer(source: str, folder: Folder) -> None:
    if not folder.has_tokenizer and not folder.problems:
        raise TokparityError(f"{source}: no tokenizer here. Expected one of {', '.join(hf.VOCABULARY_FILES[:5])}.")


def header_at(source: str, base: Path, *, offline: bool) -> GgufHeader:
    source = first_part(source)
    if "://" not in source:
        return read_header(local_path(source, base))
    name = unquote(public_url(source).rpartition("/")[2])
    kept = cache_dir("headers") / digest(source)
    if (offline or _AT_A_COMMIT.match(source)) and kept.exists():
        with suppress(OSError):
            kept.touch()  # what was used last is removed last
        return parse_header(io.BytesIO(kept.read_bytes()), 2**62, name)  # the size was checked when it was fetched
    if offline:
        raise TokparityError(f"{public_url(source)}: not in the cache. {hub.GO_ONLINE}")
    with RemoteFile(source) as remote:
        header = parse_header(remote, remote.size, name)
    write_atomically(kept, serialize(header))
    return header
