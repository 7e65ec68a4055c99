"""The files that an engine is given in order to run the model's real weights."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tokparity.backends.protocol import ADAPTER_FOLDER
from tokparity.core import progress
from tokparity.core.errors import UnavailableError
from tokparity.core.results import Place
from tokparity.core.text import in_bytes
from tokparity.release.hf import folder as hf
from tokparity.release.hf.matrices import ADAPTER_TENSORS, INDEX, MAX_HEADER_BYTES, UNSHARDED, Weights
from tokparity.release.release import Release

_AT_ONCE = 8


@dataclass(frozen=True)
class WeightFiles:
    """A model's weights and what must lie beside them. Each file is listed under its path in the staged folder."""

    place: Place  # what a fault calls them
    large: dict[str, tuple[Weights, str]]  # each with its name among those weights
    small: dict[str, Path] = field(default_factory=dict)
    missing: tuple[str, ...] = ()  # files that the others name, and that are not there
    main: str = ""  # the file that the engine is given, or empty for the whole folder

    @cached_property
    def size(self) -> int:
        """The bytes of the weights, which is known without downloading them."""
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            return sum(threads.map(lambda file: file[0].size(file[1]), self.large.values()))

    def stage(self, folder: Path) -> Path:
        """Download what is not on this machine, link everything into an empty folder, and return the engine's path."""
        paths = dict(self.small)
        for number, (staged_name, (weights, name)) in enumerate(self.large.items(), start=1):
            if weights.is_remote:
                progress.announce(f"getting {name} (file {number} of {len(self.large)}, {in_bytes(self.size)} in all)")
            paths[staged_name] = weights.whole(name, folder)
        for staged_name, path in paths.items():
            (folder / staged_name).parent.mkdir(exist_ok=True)
            (folder / staged_name).symlink_to(path.absolute())
        return folder / self.main


def in_folder(release: Release) -> WeightFiles:
    """List the safetensors files that transformers loads. No pickle is staged, and no code unless it is trusted."""
    folder, weights, adapter = release.require_folder(), release.weights, release.adapter
    names = weights.names() if weights else []
    if not weights or not (UNSHARDED in names or INDEX in names):
        if any(name.startswith("pytorch_model") for name in names):
            raise UnavailableError("the weights are a pickle, which tokparity does not load. Save them as safetensors.")
        raise UnavailableError(f"there are no weights to run: the folder has neither {UNSHARDED} nor {INDEX}")
    main = UNSHARDED if UNSHARDED in names else INDEX
    shards = [] if main == UNSHARDED else _shards(weights)
    missing = tuple(name for name in shards if name not in weights.model_files())
    large = {name: (weights, name) for name in (main, *shards)}
    # An adapter's folder has the config of the resized model, and the base's weights need their own.
    configs = adapter.base_folder if adapter else folder
    small_names = configs.matching(hf.CONFIG, hf.GENERATION_CONFIG, *(hf.CODE_PATTERNS if folder.trusted else ()))
    small = {name: configs.path / name for name in small_names}
    if not adapter or missing:
        return WeightFiles(Place(weights.prefix + main), large, small, missing)
    if ADAPTER_TENSORS not in adapter.weights.names():
        raise UnavailableError(f"the adapter has no {ADAPTER_TENSORS}, which is the one format that is run: merge it")
    large[f"{ADAPTER_FOLDER}/{ADAPTER_TENSORS}"] = adapter.weights, ADAPTER_TENSORS
    small[f"{ADAPTER_FOLDER}/{hf.ADAPTER_CONFIG}"] = folder.path / hf.ADAPTER_CONFIG
    return WeightFiles(Place(ADAPTER_TENSORS), large, small)


def in_gguf(release: Release) -> WeightFiles:
    header, parts = release.require_gguf(), release.gguf_parts
    if not parts or not (header.tensors or parts.names()[1:]):
        raise UnavailableError("there are no weights to run: the GGUF holds only the tokenizer")
    large = {name: (parts, name) for name in parts.names()}
    return WeightFiles(header.place(), large, missing=header.missing_parts, main=parts.names()[0])


def _shards(weights: Weights) -> list[str]:
    """List the files that the index names. If it cannot be parsed there are none, and the engine says why."""
    try:
        return sorted(set(map(str, json.loads(weights.read(INDEX, 0, MAX_HEADER_BYTES))["weight_map"].values())))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return []
