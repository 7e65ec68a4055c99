"""Computes the keys under which results are cached, from what each check declares that it reads.

The release key covers all of a release's files, and is known before any engine starts. The tokenizer key serves checks
that read the tokenizer alone, so that models with the same tokenizer share results. It leaves out the model's config,
and covers what the engines made of that instead.
"""

import functools
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Flag, auto
from pathlib import Path

from tokparity.backends.backend import Backend
from tokparity.backends.registry import Column
from tokparity.backends.runtimes import Runtime
from tokparity.cache import installation
from tokparity.checks.against import unread_earlier
from tokparity.core.memo import remembered
from tokparity.core.storage import PACKAGE, SUITES, digest, local_path
from tokparity.facts.model import Model
from tokparity.facts.texts import replayed_examples
from tokparity.fetching.gguf_sets import first_part
from tokparity.inputs.user_files import read_golden
from tokparity.release.gguf.header import GgufHeader, later_parts
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import MAX_FILE_BYTES, Folder
from tokparity.release.release import FOLDER_READERS, Release

# Keys of a models.yaml entry that stay out of cache keys. The files count by their content, and not by where they are.
# `known` is applied to a result after it has been looked up, and no result that `weights` can change is stored.
_IGNORED_OPTIONS = {"name", "hf", "revision", "gguf", "exl2", "known", "weights"}
_OPTIONS_BEYOND_THE_TOKENIZER = {"use", "expect", "against", "consumers"}
_MODEL_CONFIGS = (hf.CONFIG, hf.GENERATION_CONFIG)
# These keys of config.json stay in the tokenizer key, since the search for a cause may load another tokenizer class.
_CLASS_KEYS = ("model_type", "model_name", "tokenizer_class", "auto_map")
_ABOUT_GENERATING = ("stops", "default_stops", "stops_error", "cannot_generate", "device")  # keys of a Description
# No engine is given these files. A check that reads weights declares that, and a GGUF counts by its header.
_WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".onnx_data", ".ot")
_LARGEST_UNKNOWN_FILE = 64 * 2**20  # a larger file that tokparity does not know counts by its stamp, and is not hashed

_Stamp = tuple[str, int, int, int, int]


class Reads(Flag):
    """What a check's result can depend on."""

    TOKENIZER = auto()  # the tokenizer's files, and a GGUF's tokenizer keys
    CONFIG = auto()  # config.json, generation_config.json and every other small file
    HEADER = auto()  # the rest of a GGUF's header
    WEIGHTS = auto()
    CORPUS = auto()
    CHATS = auto()
    GOLDEN = auto()
    EARLIER_RELEASE = auto()
    MODELFILES = auto()  # which come with a set of GGUFs, and not with one of them
    SIBLINGS = auto()  # the other quantisations
    ENDPOINT = auto()
    ANY_FILE = auto()  # such as those that a server's config names
    RELEASE = TOKENIZER | CONFIG | HEADER


# No key can hold these, so a result that depends on one is never stored.
NOT_KEYED = Reads.SIBLINGS | Reads.ENDPOINT | Reads.ANY_FILE
# These differ from one quantisation of a model to the next, or may.
OF_ONE_QUANTISATION = Reads.WEIGHTS | Reads.SIBLINGS | Reads.ANY_FILE


def _stamp(path: Path) -> _Stamp:
    """Return a value that changes whenever the file is written, even if its size and modification time are put back."""
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class FolderContents:
    """The digest of each file in a folder that an engine might open, which includes some that tokparity never reads."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._stamps = self._stamp_all()
        known_files = set(folder.files())
        self.digests: dict[str, str] = {}
        for name, (_, size, *times_and_inode) in self._stamps.items():
            largest_to_hash = MAX_FILE_BYTES if name in known_files else _LARGEST_UNKNOWN_FILE
            if size <= largest_to_hash:
                with (folder.path / name).open("rb") as stream:
                    self.digests[name] = hashlib.file_digest(stream, "sha256").hexdigest()
            else:
                self.digests[name] = digest(size, *times_and_inode)

    def is_unchanged(self) -> bool:
        return self._stamps == self._stamp_all()

    def _stamp_all(self) -> dict[str, _Stamp]:
        root = self.folder.path
        paths = [*root.iterdir(), *root.glob("additional_chat_templates/*")]
        paths += [root / name for name in self.folder.files()]  # some are in subfolders
        files = (path for path in sorted(set(paths)) if path.suffix not in _WEIGHTS and path.is_file())
        return {path.relative_to(root).as_posix(): _stamp(path) for path in files}


def header_digest(header: GgufHeader, is_wanted: Callable[[str], bool] = lambda _: True) -> str:
    """Hash a GGUF's metadata, or only the keys that are wanted."""
    values = {key: hashlib.sha256(value).hexdigest() for key, value in header.encoded.items() if is_wanted(key)}
    return digest(header.order, values)


class ReleaseContents:
    """One digest of everything in a release except its weights."""

    def __init__(self, release: Release) -> None:
        folder = FolderContents(release.folder) if release.folder else None
        exl2 = FolderContents(release.exl2) if release.exl2 else None
        self.folders = [contents for contents in (folder, exl2) if contents]
        header = release.gguf
        self.digest = digest(
            [folder and folder.digests, exl2 and exl2.digests],
            header and (header.name, header_digest(header), repr(header.tensors), header.missing_parts),
            repr(release.problems),  # a broken link is no file, and has no digest
            release.hub_id,
            [name for name in release.weights.names() if name.endswith(_WEIGHTS)] if release.weights else None,
            release.adapter and FolderContents(release.adapter.base_folder).digests,
            repr(release.modelfiles),  # a Modelfile may lie beside a GGUF, outside any folder
            repr(release.gguf_error),
            repr(release.exl2_error),
        )

    def is_unchanged(self) -> bool:
        """Tell whether the files are still as they were hashed, since engines read them later."""
        return all(folder.is_unchanged() for folder in self.folders)


@remembered
def _contents(model: Model) -> ReleaseContents:
    return ReleaseContents(model.release)


@remembered
def file_digests(model: Model) -> dict[str, str]:
    """Return short digests of the tokenizer and config files. A site keeps a result while they stay the same."""
    release = model.release
    digests = {}
    with suppress(OSError):  # the checks report a file that cannot be read
        folders = _contents(model).folders
        if folders:
            known_files = [{name: files.digests.get(name) for name in files.folder.files()} for files in folders]
            digests["folder"] = digest(known_files)
    if release.gguf:
        digests["gguf"] = header_digest(release.gguf)
    if release.folder or release.gguf:
        digests["modelfiles"] = digest(repr(release.modelfiles))
    return {part: value[:12] for part, value in digests.items()}


def is_unchanged(model: Model, reads: Reads) -> bool:
    """Tell whether what a check has read is still what its key says, so that its result may be stored."""
    all_weights = filter(None, (*model.release.all_weights, model.release.gguf_parts))
    if Reads.WEIGHTS in reads and any(weights.is_transient for weights in all_weights):
        return False
    if Reads.EARLIER_RELEASE in reads and not _contents(unread_earlier(model)).is_unchanged():
        return False
    return _contents(model).is_unchanged()


def inputs_key(model: Model, reads: Reads) -> list[object]:
    """Describe what a check reads beyond the release's small files."""
    parts: list[object] = []
    if Reads.WEIGHTS in reads:
        parts.append(_weights_version(model))
    if Reads.CORPUS in reads:
        parts.append(_corpus_digest(model))
    if Reads.CHATS in reads:
        parts.append(_chats_digest(model))
    if Reads.GOLDEN in reads:
        golden = model.entry.golden
        parts.append(golden and read_golden(local_path(golden, model.plan.manifest.folder)))
    if Reads.EARLIER_RELEASE in reads:
        parts.append(_contents(unread_earlier(model)).digest)
    return parts


def consulted(model: Model) -> list[Column]:
    """Return the columns that can affect any one result.

    Those are all the model's columns, since they vote on a difference, and every engine that may be the reference.
    """
    references = filter(None, (*FOLDER_READERS, model.entry.reference))
    return [*model.row.columns, *(model.plan.columns[name] for name in references)]


def is_cached(column: Column) -> bool:
    """Tell whether any change to an engine would show in the keys. Another package's adapter may run anything."""
    return column.kind.is_built_in and _program_digest(column.runtime) is not None


@remembered
def release_key(model: Model) -> str:
    gpus = sorted(path.name for path in Path("/dev").glob("nvidia*")), os.environ.get("CUDA_VISIBLE_DEVICES")
    return digest(_run_digest(model), _options(model, _IGNORED_OPTIONS), _contents(model).digest, gpus)


def tokenizer_key(model: Model, backends: Sequence[Backend]) -> str | None:
    """Return the tokenizer key, or None if one of these engines does not say all that it took from the other files."""
    descriptions = []
    for backend in backends:
        if "state" not in backend.description:
            return None
        about_tokenizing = {key: value for key, value in backend.description.items() if key not in _ABOUT_GENERATING}
        descriptions.append((backend.name, about_tokenizing))
    return digest(_tokenizer_files_digest(model), descriptions)


def _weights_version(model: Model) -> object:
    """Identify the weights by their files' stamps or by their commit, since they are too large to hash."""
    release = model.release
    gguf = model.row.gguf
    in_folders = [weights.version(_stamp) for weights in release.all_weights]
    in_gguf: object = gguf
    if gguf and not model.row.is_gguf_elsewhere and release.gguf:
        first = local_path(first_part(gguf), model.plan.manifest.folder)
        in_gguf = [_stamp(part) for part in (first, *later_parts(first)) if part.exists()]
    return in_folders, in_gguf, release.adapter and release.adapter.base


@remembered
def _corpus_digest(model: Model) -> str:
    return digest(model.plan.corpus_lines, str(model.plan.corpus))


@remembered
def _chats_digest(model: Model) -> str:
    path = model.plan.chats
    if not path:
        return ""
    with path.open("rb") as stream:
        return digest(hashlib.file_digest(stream, "sha256").hexdigest(), str(path))


@remembered
def _tokenizer_files_digest(model: Model) -> str:
    release = model.release
    header = release.gguf
    tokenizer_files = []
    class_settings = []
    for contents in _contents(model).folders:
        folder = contents.folder
        tokenizer_files.append({name: contents.digests[name] for name in folder.files() if name not in _MODEL_CONFIGS})
        class_settings += [folder.json(hf.CONFIG).get(key) for key in _CLASS_KEYS]
    return digest(
        _run_digest(model),
        _options(model, _IGNORED_OPTIONS | _OPTIONS_BEYOND_THE_TOKENIZER),
        tokenizer_files,
        class_settings,
        header and header_digest(header, lambda key: key.startswith(("tokenizer.", "general.architecture"))),
        [template.tokens for template in release.templates],  # rendered chats are among the inputs
        release.adapter and (release.adapter.base, sorted(release.adapter.inherited)),
    )


def _options(model: Model, left_out: set[str]) -> object:
    """Return what the model's entry in models.yaml sets."""
    return model.entry.model_dump(mode="json", exclude=left_out, exclude_unset=True)


@remembered
def _run_digest(model: Model) -> str:
    """Hash what results depend on apart from the model: tokparity's code, the engines and the choice of inputs."""
    packages_by_python: dict[str, set[str]] = {sys.executable: {"jinja2"}}
    for column in consulted(model):
        packages_by_python.setdefault(column.python, set()).update(column.kind.packages)
    packages = [tuple(sorted(names)) for names in packages_by_python.values()]
    with ThreadPoolExecutor() as threads:
        installed = list(threads.map(_installation_digest, packages_by_python, packages))
    # A server's version may come from a library that lies elsewhere than the digest looks.
    installed += [f"{column.version} {_program_digest(column.runtime)}" for column in consulted(model)]
    pythons = list(packages_by_python)  # each counts by its position, so that its path is not in the key
    columns = [(column.name, column.kind.name, pythons.index(column.python)) for column in consulted(model)]
    return digest(_code_digest(), installed, columns, model.plan.profile, model.plan.seed, replayed_examples(model))


@functools.cache
def _code_digest() -> str:
    return installation.content_digest([PACKAGE, SUITES])


@functools.cache
def _program_digest(runtime: Runtime) -> str | None:
    files = runtime.files()
    return None if files is None else installation.content_digest(files)


@functools.cache
def _installation_digest(python: str, packages: tuple[str, ...]) -> str | None:
    if not Path(python).exists():
        return None  # its column is skipped
    command = [python, installation.__file__, *packages]
    return subprocess.check_output(command, text=True, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=300)
