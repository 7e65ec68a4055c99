"""What a cell's result depends on.

The *release key* holds all of a release's files, and is known before any engine starts. The *tokenizer key* serves
checks of the tokenizer alone. It leaves out the model's config, and holds in its place what the engines made of it.
"""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tokparity.analysis.against.previous import unread_previous
from tokparity.analysis.model import REFERENCES, Model, per_model
from tokparity.analysis.texts import replayed_examples
from tokparity.artifacts import folder as hf
from tokparity.artifacts.embeddings import weight_files
from tokparity.backends.backend import Backend
from tokparity.cache import installation
from tokparity.cache.contents import ReleaseContents, header_digest, stamp
from tokparity.inputs.user_files import read_golden
from tokparity.locations import PACKAGE, SUITES, local_path
from tokparity.storage import digest

# The files' content stands for where they are, and `known` is applied to a result after it is looked up.
_NOT_OPTIONS = {"name", "hf", "revision", "gguf", "exl2", "known"}
_NOT_TOKENIZER_OPTIONS = {"use", "expect", "against", "consumers"}
_NOT_TOKENIZER_FILES = (hf.CONFIG, hf.GENERATION_CONFIG)
_CHOOSING_A_CLASS = ("model_type", "model_name", "tokenizer_class", "auto_map")  # a diagnosis may load another class
_ABOUT_GENERATING = ("stops", "default_stops", "stops_error", "cannot_generate", "device")


@per_model
def contents(model: Model) -> ReleaseContents:
    return ReleaseContents(model.release)


def is_unchanged(model: Model) -> bool:
    return all(contents(item).is_unchanged() for item in (model, *model.siblings))


@per_model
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


def weights(model: Model) -> object:
    """By stamp, since they are too large to hash."""
    folder = model.release.folder
    return [stamp(path) for path in weight_files(folder.path)] if folder else []


@per_model
def corpus(model: Model) -> object:
    return digest(model.plan.corpus_texts)


def golden(model: Model) -> object:
    return model.entry.golden and read_golden(local_path(model.entry.golden, model.plan.manifest.folder))


def earlier_release(model: Model) -> object:
    return contents(unread_previous(model)).digest


@per_model
def _tokenizer_files(model: Model) -> str:
    release = model.release
    folders = [
        {
            "files": {name: item.digests[name] for name in item.folder.files() if name not in _NOT_TOKENIZER_FILES},
            "class": [item.folder.json(hf.CONFIG).get(key) for key in _CHOOSING_A_CLASS],
        }
        for item in contents(model).folders
        if item
    ]
    return digest(
        _setting(model),
        _options(model, _NOT_OPTIONS | _NOT_TOKENIZER_OPTIONS),
        folders,
        release.gguf
        and header_digest(release.gguf, lambda key: key.startswith(("tokenizer.", "general.architecture"))),
        [template.tokens for template in release.templates],  # rendered chats are among the inputs
    )


def _options(model: Model, left_out: set[str]) -> object:
    return model.entry.model_dump(mode="json", exclude=left_out, exclude_unset=True)


@per_model
def _setting(model: Model) -> str:
    """Our code, the engines and the inputs. Every column is in it, since the others vote on a difference."""
    plan = model.plan
    consulted = [
        *model.row.columns,
        *(plan.columns[name] for name in filter(None, (*REFERENCES, model.entry.reference))),
    ]
    packages: dict[str, set[str]] = {sys.executable: {"jinja2"}}
    for column in consulted:
        packages.setdefault(column.python, set()).update(column.kind.packages)
    engines = [_installed(python, tuple(sorted(names))) for python, names in packages.items()]
    columns = [(column.name, column.kind.name, list(packages).index(column.python)) for column in consulted]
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
