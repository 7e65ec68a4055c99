"""From an entry of models.yaml to the files on this machine."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from tokparity.artifacts import converter, hub
from tokparity.artifacts import folder as hf
from tokparity.artifacts.folder import Folder
from tokparity.artifacts.gguf_header import read_header
from tokparity.artifacts.gguf_location import header_at
from tokparity.artifacts.release import Release
from tokparity.errors import TokparityError
from tokparity.locations import local_path
from tokparity.manifest import CONVERT, Entry

_VOCABULARY_FILES = (hf.TOKENIZER, hf.TOKENIZER_CONFIG, hf.VOCAB_JSON, hf.VOCAB_TEXT, *hf.SENTENCEPIECE_FILES)
_LOOKS_LIKE_A_PATH = re.compile(r"[./~\\]|[A-Za-z]:")


def fetch_release(entry: Entry, gguf: str | None, base: Path, *, offline: bool) -> Release:
    """A GGUF or an `exl2:` folder that cannot be had is recorded, not raised, so that the other backends still run."""
    release, offline = Release(), offline or hub.offline_by_environment()
    if entry.hf:
        folder, revision = _fetch_folder(entry.hf, entry.revision, base, entry.trust_remote_code, offline)
        release = Release(folder=folder, revision=revision)
    if entry.exl2:
        try:
            release = replace(release, exl2=_fetch_folder(entry.exl2, None, base, False, offline)[0])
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
    if not any(map(folder.has, _VOCABULARY_FILES)) and not folder.problems:
        raise TokparityError(f"{source}: no tokenizer here. Expected one of {', '.join(_VOCABULARY_FILES[:5])}.")
    return folder, commit
