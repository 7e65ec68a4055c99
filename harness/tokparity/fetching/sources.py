"""From an entry of models.yaml to the files on this machine."""

import io
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from tokparity.errors import TokparityError
from tokparity.fetching import converter, hub
from tokparity.fetching.remote import RemoteFile
from tokparity.manifest import CONVERT, Entry, split_revision
from tokparity.release.gguf.header import GgufHeader, parse_header, read_header
from tokparity.release.gguf.writing import serialize
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release
from tokparity.storage import cache_dir, digest, local_path, write_atomically
from tokparity.text import public_url

# Of a split model, only the first part holds the tokenizer.
_PART_NUMBER = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf(?:$|\?))")
_LOOKS_LIKE_A_PATH = re.compile(r"[./~\\]|[A-Za-z]:")


def fetch_release(entry: Entry, gguf: str | None, base: Path, *, offline: bool) -> Release:
    """A GGUF or an `exl2:` folder that cannot be had is recorded, not raised, so that the other backends still run."""
    release, offline = Release(), offline or hub.offline_by_environment()
    if entry.hf:
        folder, revision = _fetch_folder(entry.hf, entry.revision, base, entry.trust_remote_code, offline)
        release = Release(folder=folder, revision=revision)
    if entry.exl2:
        try:
            release = replace(release, exl2=_fetch_folder(*split_revision(entry.exl2, base), base, False, offline)[0])
        except TokparityError as error:
            release = replace(release, exl2_error=error)
    if not gguf:
        return release
    try:
        if gguf == CONVERT and release.folder and entry.hf:
            model_name = Path(entry.hf).name if release.revision else release.folder.path.name
            path = converter.convert(release.folder, model_name, offline=offline)
            return replace(release, gguf=read_header(path, "the converted GGUF"))
        return replace(release, gguf=header_at(gguf, base, offline=offline))
    except TokparityError as error:
        return replace(release, gguf_error=error)


def _fetch_folder(
    source: str, revision: str | None, base: Path, trusted: bool, offline: bool
) -> tuple[Folder, str | None]:
    path, commit = local_path(source, base), None
    if path.is_dir():
        if revision:
            raise TokparityError(f"{source}: a revision applies to a hub id, and this is a folder. Remove it.")
    elif path.exists() or _LOOKS_LIKE_A_PATH.match(source):
        raise TokparityError(f"{path}: no such folder")
    else:
        patterns = hf.FILE_PATTERNS + (hf.CODE_PATTERNS if trusted else ())
        try:
            path = hub.download(source, revision, patterns, offline=offline)
        except TokparityError as error:
            if path.parent.is_dir():  # so it may be a folder's name, mistyped
                raise TokparityError(f"{error} There is no folder of that name either.") from error
            raise
        commit = path.name
    folder = Folder(path.resolve(), trusted=trusted)
    if not folder.has_tokenizer and not folder.problems:
        raise TokparityError(f"{source}: no tokenizer here. Expected one of {', '.join(hf.VOCABULARY_FILES[:5])}.")
    return folder, commit


def first_part(source: str) -> str:
    return _PART_NUMBER.sub("-00001", source)


def header_at(source: str, base: Path, *, offline: bool) -> GgufHeader:
    source = first_part(source)
    if "://" not in source:
        return read_header(local_path(source, base))
    name = unquote(public_url(source).rpartition("/")[2])
    kept = cache_dir("headers") / digest(source)
    if offline:
        if not kept.exists():
            raise TokparityError(f"{public_url(source)}: not in the cache. {hub.GO_ONLINE}")
        return parse_header(io.BytesIO(kept.read_bytes()), 2**62, name)  # the size was checked when it was fetched
    with RemoteFile(source) as remote:
        header = parse_header(remote, remote.size, name)
    write_atomically(kept, serialize(header))
    return header
