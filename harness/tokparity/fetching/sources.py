"""Getting the files that an entry of models.yaml names, and putting an adapter on top of its base."""

import io
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from tokparity.core.errors import TokparityError
from tokparity.core.results import CONVERT, Place
from tokparity.core.storage import cache_dir, digest, local_path, write_atomically
from tokparity.core.text import public_url
from tokparity.fetching import converter, hub
from tokparity.fetching.gguf_sets import LOOKS_LIKE_A_PATH, Member, first_part
from tokparity.fetching.remote import RemoteFile
from tokparity.fetching.remote_weights import AT_A_COMMIT, HubWeights, RemoteGguf
from tokparity.release import modelfile
from tokparity.release.edits import edited_file
from tokparity.release.gguf.header import GgufHeader, parse_header, read_header
from tokparity.release.gguf.tensors import GgufParts
from tokparity.release.gguf.writing import serialize
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder
from tokparity.release.hf.matrices import BASE, Adapter, Weights, adapter_embeddings, trainable_ids
from tokparity.release.release import Release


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
    """Fetch and open an entry's model with one of its GGUFs. Relative paths start at `base`.

    A GGUF or an `exl2:` folder that cannot be had is recorded, not raised, so that the other backends still run.
    """
    offline = offline or hub.offline_by_environment()
    release = Release(revision=member.commit if member else None)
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
        source = first_part(gguf)
        header = header_at(source, base, offline=offline)
        if "://" in source:
            return replace(release, gguf=header, gguf_parts=RemoteGguf(source, header.name, offline=offline))
        return replace(release, gguf=header, gguf_parts=GgufParts(local_path(source, base)))
    except TokparityError as error:
        return replace(release, gguf_error=error)


def _modelfiles_for(gguf: str, base: Path, home: Path | None) -> tuple[modelfile.Modelfile, ...]:
    """Find the Modelfiles that name this GGUF. In `home`, the top folder of a set, one with no FROM is for them all."""
    folders = [] if "://" in gguf else [local_path(gguf, base).parent]
    if home and home not in folders:
        folders.append(home)
    return tuple(
        file
        for folder in folders
        for file in modelfile.read_modelfiles(folder)
        if file.is_for(gguf) or (folder == home and not file.all("FROM"))
    )


def _fetch_model(entry: Sources, source: str, base: Path, offline: bool, known: hub.Listings | None) -> Release:
    weights, commit = _locate(source, entry.revision, base, entry.trust_remote_code, offline, known)
    folder = Folder(weights.path, trusted=entry.trust_remote_code)
    modelfiles = tuple(modelfile.read_modelfiles(folder.path))
    release = Release(folder=folder, revision=commit, hub_id=commit and source, weights=weights, modelfiles=modelfiles)
    if _is_adapter(folder, weights) and not folder.problems:
        try:
            release = _with_base(release, folder, weights, base, offline)
        except TokparityError as error:
            way_out = f"Set {_base_key(folder)} in {hf.ADAPTER_CONFIG} to its folder or id, or check the merged model."
            problem = f"this is an adapter, and its base cannot be had: {str(error).rstrip('.')}"
            raise TokparityError(f"{source}: {problem}. {way_out}", paths=error.paths) from error
    _require_tokenizer(source, release.folder or folder)
    return release


def _base_key(adapter: Folder) -> str:
    """Return the key that names an adapter's base. mlx-lm writes a file of the same name as PEFT's, with other keys."""
    config = adapter.json(hf.ADAPTER_CONFIG)
    return "model" if "model" in config and "peft_type" not in config else "base_model_name_or_path"


def _with_base(release: Release, folder: Folder, weights: Weights, manifest_folder: Path, offline: bool) -> Release:
    """Fetch the base of the adapter in `folder`, and return the release as if the two were merged."""
    config = folder.json(hf.ADAPTER_CONFIG)
    name, revision = config.get(_base_key(folder)), config.get("revision")
    if not (name and isinstance(name, str) and isinstance(revision, str | None)):
        raise TokparityError(f'"{_base_key(folder)}" must be text, and "revision" text or null.')
    # PEFT takes a path from the working folder, and ignores the revision of a local base.
    found_in = next((start for start in (Path.cwd(), manifest_folder) if local_path(name, start).is_dir()), None)
    if found_in:
        revision = None
    base_weights, _ = _locate(name, revision, found_in or manifest_folder, folder.trusted, offline, prefix=BASE)
    base = Folder(base_weights.path)
    if _is_adapter(base, base_weights) or not base.has(hf.CONFIG):
        raise TokparityError(f"{name} is an adapter itself, or has no {hf.CONFIG}", paths=[name] if found_in else [])
    public_name = base.path.name if found_in else name  # findings name the base, and are published
    merged, adapter = _link_onto_base(folder, weights, base, public_name)
    return replace(release, folder=merged, weights=base_weights, adapter=adapter)


def _fetch_exl2(source: str, base: Path, offline: bool) -> Folder:
    name, revision = split_revision(source, base)
    weights, _ = _locate(name, revision, base, trusted=False, offline=offline)
    folder = Folder(weights.path)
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
    """Find or download a model's folder. Return its weights, which know their folder, and its commit on the hub."""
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
    """Read the header of a local or remote GGUF. A remote one is cached, for --offline and for a pinned commit."""
    source = first_part(source)
    if "://" not in source:
        return read_header(local_path(source, base))
    name = unquote(public_url(source).rpartition("/")[2])
    cached = cache_dir("headers") / digest(source)
    if (offline or AT_A_COMMIT.match(source)) and cached.exists():
        with suppress(OSError):
            cached.touch()  # the cache removes its oldest files first
        return parse_header(io.BytesIO(cached.read_bytes()), 2**62, name)  # the size was checked when it was fetched
    if offline:
        raise TokparityError(f"{public_url(source)}: not in the cache. {hub.GO_ONLINE}")
    with RemoteFile(source) as remote:
        header = parse_header(remote, remote.size, name)
    write_atomically(cached, serialize(header))
    return header


def _is_adapter(folder: Folder, weights: Weights) -> bool:
    """Tell whether a folder is only a PEFT adapter. A whole model may still hold the adapter that it was made with."""
    has_pickles = any(name.startswith("pytorch_model") for name in weights.names())
    is_whole = folder.has(hf.CONFIG) and (has_pickles or bool(weights.model_files()))
    return folder.has(hf.ADAPTER_CONFIG) and not is_whole


def _link_onto_base(folder: Folder, weights: Weights, base: Folder, base_name: str) -> tuple[Folder, Adapter]:
    """Make a scratch folder of links that looks like the adapter merged into its base.

    AutoTokenizer reads one folder, so the tokenizer is wholly the adapter's or wholly the base's.
    """
    links = {path.name: path for path in base.path.glob("*.py")}  # the base's config may name its code
    tokenizer_source = folder if folder.has_tokenizer else base
    links |= {path.name: path for path in tokenizer_source.path.iterdir() if path.suffix != ".safetensors"}
    links |= {name: base.path / name for name in Adapter.ALWAYS_INHERITED}
    links[hf.ADAPTER_CONFIG] = folder.path / hf.ADAPTER_CONFIG
    has_lone_template = tokenizer_source is base and folder.has(hf.TEMPLATE_FILE)
    if has_lone_template:  # it takes the place of all of the base's copies
        for name in (hf.TEMPLATE_JSON, Path(hf.NAMED_TEMPLATES).parent.name):
            links.pop(name, None)
        links[hf.TEMPLATE_FILE] = folder.path / hf.TEMPLATE_FILE
    scratch = tempfile.mkdtemp(prefix="tokparity-")
    merged = Folder(Path(scratch, folder.path.name), trusted=folder.trusted)
    weakref.finalize(merged, shutil.rmtree, scratch, ignore_errors=True)
    merged.path.mkdir()
    if config := _resized_config(base, weights):
        (merged.path / hf.CONFIG).write_bytes(config)
        del links[hf.CONFIG]
    if has_lone_template and "chat_template" in base.json(hf.TOKENIZER_CONFIG):
        removal = Place(hf.TOKENIZER_CONFIG, ("chat_template",)).removed()
        (merged.path / hf.TOKENIZER_CONFIG).write_bytes(edited_file(base, hf.TOKENIZER_CONFIG, [removal]))
        del links[hf.TOKENIZER_CONFIG]
    for name, path in links.items():
        if os.path.lexists(path):
            (merged.path / name).symlink_to(path)
    inherited = set(Adapter.ALWAYS_INHERITED)
    if tokenizer_source is base:
        inherited |= {hf.TOKENIZER_CONFIG, *base.files()}
    if has_lone_template:
        inherited.discard(hf.TEMPLATE_FILE)
    trained = (trainable_ids(folder.json(hf.ADAPTER_CONFIG), side) for side in ("input", "output"))
    return merged, Adapter(weights, base_name, base, frozenset(inherited), *trained)


def _resized_config(base: Folder, weights: Weights) -> bytes | None:
    """Return the base's config.json with the size of the adapter's own embeddings, or None if it has that size.

    Whoever loads such an adapter resizes the base first, which changes its config.
    """
    with suppress(TokparityError):  # the checks of the rows report it
        saved = adapter_embeddings(weights).get("input")
        stated = base.model_setting("vocab_size")

        if saved and stated not in (None, saved.rows):
            return edited_file(base, hf.CONFIG, [base.size_place.set_to(saved.rows)])
    return None
