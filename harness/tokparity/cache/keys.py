"""What a cell's result depends on. Every key follows from what the check declares that it reads.

The *release key* holds all of a release's files, and is known before any engine starts. The *tokenizer key* serves
checks that read the tokenizer alone. It leaves out the model's config, and holds what the engines made of it instead.
"""

import functools
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Flag, auto
from pathlib import Path

from tokparity.backends.backend import Backend
from tokparity.backends.registry import Column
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

# The files' content stands for where they are, and `known` is applied to a result after it is looked up.
_NOT_OPTIONS = {"name", "hf", "revision", "gguf", "exl2", "known"}
_NOT_TOKENIZER_OPTIONS = {"use", "expect", "against", "consumers"}
_NOT_OF_TOKENIZER = (hf.CONFIG, hf.GENERATION_CONFIG)
_CHOOSING_A_CLASS = ("model_type", "model_name", "tokenizer_class", "auto_map")  # a diagnosis may load another class
_ABOUT_GENERATING = ("stops", "default_stops", "stops_error", "cannot_generate", "device")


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


# No engine is given these. The checks that read weights say so, and a GGUF is read once, as its header.
_WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".onnx_data", ".ot")
_LARGEST_STRANGER = 64 * 2**20  # a larger file that tokparity does not know goes by its stamp


def stamp(path: Path) -> tuple[str, int, int, int, int]:
    """Changes whenever the file is written, even if its size and its modification time are put back."""
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class FolderContents:
    """Every file that an engine might open, which is more than those that tokparity reads."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._stamps = self._stamp_all()
        known = set(folder.files())
        self.digests: dict[str, str] = {}
        for name, (_, size, *rest) in self._stamps.items():
            is_hashed = size <= (MAX_FILE_BYTES if name in known else _LARGEST_STRANGER)
            self.digests[name] = _file_digest(folder.path / name) if is_hashed else digest(size, *rest)

    def is_unchanged(self) -> bool:
        return self._stamps == self._stamp_all()

    def _stamp_all(self) -> dict[str, tuple[str, int, int, int, int]]:
        root = self.folder.path
        paths = [*root.iterdir(), *root.glob("additional_chat_templates/*")]
        paths += [root / name for name in self.folder.files()]  # some are in subfolders
        files = (path for path in sorted(set(paths)) if path.suffix not in _WEIGHTS and path.is_file())
        return {path.relative_to(root).as_posix(): stamp(path) for path in files}


def header_digest(header: GgufHeader, wanted: Callable[[str], bool] = lambda _: True) -> str:
    values = {key: hashlib.sha256(value).hexdigest() for key, value in header.encoded.items() if wanted(key)}
    return digest(header.order, values)


class ReleaseContents:
    def __init__(self, release: Release) -> None:
        self.folders = [FolderContents(folder) if folder else None for folder in (release.folder, release.exl2)]
        header = release.gguf
        self.digest = digest(
            [folder and folder.digests for folder in self.folders],
            header and (header.name, header_digest(header), repr(header.tensors), header.missing_parts),
            repr(release.problems),  # a broken link is no file, and has no digest
            release.hub_id,
            [name for name in release.weights.names() if name.endswith(_WEIGHTS)] if release.weights else None,
            release.adapter and FolderContents(release.adapter.base_folder).digests,
            repr(release.modelfiles),  # one may lie beside a GGUF
            repr(release.gguf_error),
            repr(release.exl2_error),
        )

    def is_unchanged(self) -> bool:
        """Engines read the files later than they were hashed."""
        return all(folder.is_unchanged() for folder in self.folders if folder)


def _file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@remembered
def contents(model: Model) -> ReleaseContents:
    return ReleaseContents(model.release)


@remembered
def file_digests(model: Model) -> dict[str, str]:
    """What the model's tokenizer and config files hold. A site keeps a result for as long as they stay the same."""
    release, digests = model.release, {}
    with suppress(OSError):  # the checks report a file that cannot be read
        if folders := list(filter(None, contents(model).folders)):
            known = [{name: files.digests.get(name) for name in files.folder.files()} for files in folders]
            digests["folder"] = digest(known)
    if release.gguf:
        digests["gguf"] = header_digest(release.gguf)
    if release.folder or release.gguf:
        digests["modelfiles"] = digest(repr(release.modelfiles))
    return {part: value[:12] for part, value in digests.items()}


def is_unchanged(model: Model, reads: Reads) -> bool:
    """Tell whether what a check has read is still what its key says, so that its result may be stored."""
    if Reads.WEIGHTS in reads and any(weights.failed for weights in model.release.all_weights):
        return False  # the next run may get the rows
    if Reads.EARLIER_RELEASE in reads and not contents(unread_earlier(model)).is_unchanged():
        return False
    return contents(model).is_unchanged()


def inputs_key(model: Model, reads: Reads) -> list[object]:
    """Describe what a check reads beyond the release's small files."""
    describers = {
        Reads.WEIGHTS: _weights,
        Reads.CORPUS: _corpus,
        Reads.CHATS: _chats,
        Reads.GOLDEN: _golden,
        Reads.EARLIER_RELEASE: _earlier_release,
    }
    return [describe(model) for source, describe in describers.items() if source in reads]


def consulted(model: Model) -> list[Column]:
    """Every column, since the others vote on a difference, and every engine that may be the reference."""
    names = filter(None, (*FOLDER_READERS, model.entry.reference))
    return [*model.row.columns, *(model.plan.columns[name] for name in names)]


@remembered
def release_key(model: Model) -> str:
    gpus = sorted(path.name for path in Path("/dev").glob("nvidia*")), os.environ.get("CUDA_VISIBLE_DEVICES")
    return digest(_setting(model), _options(model, _NOT_OPTIONS), contents(model).digest, gpus)


def tokenizer_key(model: Model, backends: Sequence[Backend]) -> str | None:
    """None unless each of these engines tells all that it took from the other files."""
    if not all("state" in backend.description for backend in backends):
        return None
    loaded = [
        (backend.name, {key: value for key, value in backend.description.items() if key not in _ABOUT_GENERATING})
        for backend in backends
    ]
    return digest(_tokenizer_files(model), loaded)


def _weights(model: Model) -> object:
    """Weights are too large to hash, so they go by their files' stamps or by their commit."""
    adapter, gguf = model.release.adapter, model.row.gguf
    in_folders = [weights.version(stamp) for weights in model.release.all_weights]
    in_gguf: object = gguf
    if gguf and not model.row.is_gguf_elsewhere and model.release.gguf:
        first = local_path(first_part(gguf), model.plan.manifest.folder)
        in_gguf = [stamp(part) for part in (first, *later_parts(first)) if part.exists()]
    return in_folders, in_gguf, adapter and adapter.base


@remembered
def _corpus(model: Model) -> object:
    return digest(model.plan.corpus_lines, str(model.plan.corpus))


@remembered
def _chats(model: Model) -> object:
    return digest(model.plan.own_chats, str(model.plan.chats))


def _golden(model: Model) -> object:
    return model.entry.golden and read_golden(local_path(model.entry.golden, model.plan.manifest.folder))


def _earlier_release(model: Model) -> object:
    return contents(unread_earlier(model)).digest


@remembered
def _tokenizer_files(model: Model) -> str:
    folders, header = list(filter(None, contents(model).folders)), model.release.gguf
    return digest(
        _setting(model),
        _options(model, _NOT_OPTIONS | _NOT_TOKENIZER_OPTIONS),
        [{name: one.digests[name] for name in one.folder.files() if name not in _NOT_OF_TOKENIZER} for one in folders],
        [one.folder.json(hf.CONFIG).get(key) for one in folders for key in _CHOOSING_A_CLASS],
        header and header_digest(header, lambda key: key.startswith(("tokenizer.", "general.architecture"))),
        [template.tokens for template in model.release.templates],  # rendered chats are among the inputs
        model.release.adapter and (model.release.adapter.base, sorted(model.release.adapter.inherited)),
    )


def _options(model: Model, left_out: set[str]) -> object:
    return model.entry.model_dump(mode="json", exclude=left_out, exclude_unset=True)


@remembered
def _setting(model: Model) -> str:
    """Our code, the engines and the inputs."""
    plan = model.plan
    packages: dict[str, set[str]] = {sys.executable: {"jinja2"}}
    for column in consulted(model):
        packages.setdefault(column.python, set()).update(column.kind.packages)
    engines = [_installed(python, tuple(sorted(names))) for python, names in packages.items()]
    columns = [(column.name, column.kind.name, list(packages).index(column.python)) for column in consulted(model)]
    return digest(_own_code(), engines, columns, plan.profile, plan.seed, replayed_examples(model))


@functools.cache
def _own_code() -> str:
    return installation.content_digest([PACKAGE, SUITES])


@functools.cache
def _installed(python: str, packages: tuple[str, ...]) -> str | None:
    if not Path(python).exists():
        return None  # its column is skipped
    command = [python, installation.__file__, *packages]
    return subprocess.check_output(command, text=True, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=300)
