"""Which models a command or the Python function was given, and the plan for them."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from tokparity.backends.registry import kinds
from tokparity.config.manifest import Contents, Entry, Manifest, Use, load_manifest, single_model
from tokparity.config.plan import Plan, choose_seed, parse_shard
from tokparity.core.documents import read_yaml
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.storage import local_path
from tokparity.fetching.sources import CONVERT

MODELS = "models.yaml"
_OF_A_MODEL = ("gguf", "revision", "against", "name", "use", "globbed")


def plan_for(model: str | None, *, models: Path | None, seed: int | None, shard: str | None, **options: Any) -> Plan:
    manifest = chosen_manifest(model, models, **{name: options.pop(name) for name in _OF_A_MODEL if name in options})
    if missing := [path for path in options["checks"] if not Path(path).exists()]:
        raise TokparityError(f"--checks: there is no file or folder {missing[0]}")
    seed = choose_seed(options["profile"], seed)
    return Plan(manifest=manifest, seed=seed, shard=parse_shard(shard), **options).checked()


def chosen_manifest(
    model: str | None, models: Path | None, use: tuple[str, ...] = (), globbed: bool = False, **of_model: Any
) -> Manifest:
    if model is not None and models:
        raise TokparityError("give MODEL or --models, not both. To check one entry of the file, use --only NAME.")
    if model is None:
        if use or any(of_model.values()):
            way_out = "In models.yaml they are keys of an entry."
            raise TokparityError(f"--gguf, --revision, --against, --use and --name go with a MODEL. {way_out}")
        return load_manifest(models or Path(MODELS), kinds=kinds())
    manifest = single_model(model, **of_model)
    if is_ours(path := local_path(model, Path()) / MODELS):
        manifest = _with_its_file(manifest, load_manifest(path, kinds=kinds()), path)
    manifest = manifest.model_copy(update={"globbed": globbed})
    return with_keys(manifest, use=_uses(use)) if use else manifest


def with_keys(manifest: Manifest, **keys: Any) -> Manifest:
    """The manifest of one model, with these keys of its entry set."""
    entries = tuple(entry.model_copy(update=keys) for entry in manifest.contents.models)
    return manifest.model_copy(update={"contents": manifest.contents.model_copy(update={"models": entries})})


def is_ours(path: Path) -> bool:
    """Other programs have a models.yaml too."""
    data = read_yaml(path).data if path.is_file() else None
    entries = data.get("models") if isinstance(data, dict) else None
    return isinstance(entries, list) and any(isinstance(one, dict) and {"hf", "gguf"} & one.keys() for one in entries)


def _uses(typed: tuple[str, ...]) -> tuple[str, ...]:
    uses = tuple(word.strip() for words in typed for word in words.split(","))
    for word in uses:
        if word not in get_args(Use):
            raise TokparityError(f'--use: there is no "{word}". {suggest(word, get_args(Use))}')
    return uses


def _with_its_file(given: Manifest, own: Manifest, path: Path) -> Manifest:
    """A folder's models.yaml may have come with a download, so it cannot make anything run."""
    (typed,), way_out = given.contents.models, f"run tokparity check --models {path}"
    entries = [entry for entry in own.contents.models if _is_about(entry, path.parent)]
    if len(entries) != 1:
        why = "it has several entries" if entries else "it has no entry"
        return given.model_copy(update={"left_out": (f"what {path} asks for, since {why} for this folder: {way_out}",)})
    (entry,), extra = entries, own.contents.backends
    keys = {key: getattr(entry, key) for key in entry.model_fields_set - {"name", "hf", "trust_remote_code"}}
    keys |= dict(_from_here(entry, path.parent))
    if not entry.hf:  # the folder stands for all of its GGUFs
        del keys["gguf"]
    keys |= {"backends": tuple(name for name in entry.backends if name not in extra)}
    keys |= {"reference": None if entry.reference in extra else entry.reference}
    keys |= {key: getattr(typed, key) for key in ("gguf", "revision", "against") if getattr(typed, key)}
    problem = f"`trust_remote_code` and `backends:` of {path}, which would run code: if you trust it, {way_out}"
    return Manifest(
        contents=Contents(models=(typed.model_copy(update=keys),)),
        folder=given.folder,
        known_places={typed.name: own.known_places[entry.name]},
        left_out=(problem,) if entry.trust_remote_code or extra else (),
    )


def _is_about(entry: Entry, folder: Path) -> bool:
    """Its model is the folder, or GGUFs in it."""
    here = folder.resolve()
    if entry.hf:
        return local_path(entry.hf, folder).resolve() == here
    paths = [local_path(source, folder) for source in entry.gguf]
    return all(path.resolve().is_relative_to(here) or path.parent.resolve() == here for path in paths)


def _from_here(entry: Entry, folder: Path) -> Iterator[tuple[str, Any]]:
    """The entry's paths, which are relative to its file."""

    def moved(source: str) -> str:
        path = local_path(source, folder)
        is_path = source.lower().endswith(".gguf") or source.startswith(".") or path.exists() or glob.glob(str(path))  # noqa: PTH207
        return str(path) if is_path and "://" not in source and source != CONVERT else source

    yield from ((key, moved(value)) for key in ("exl2", "against") if (value := getattr(entry, key)))
    if entry.gguf:
        yield "gguf", tuple(map(moved, entry.gguf))
    if entry.golden:
        yield "golden", str(local_path(entry.golden, folder))
    yield (
        "consumers",
        tuple(one.model_copy(update={"path": str(local_path(one.path, folder))}) for one in entry.consumers),
    )
