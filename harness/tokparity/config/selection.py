"""Which models a command or the Python function was given, and the plan for them."""

import glob
from pathlib import Path
from typing import Any, get_args

from tokparity.backends.registry import kinds
from tokparity.config.manifest import Contents, Entry, Manifest, Use, load_manifest, single_model
from tokparity.config.plan import Plan, choose_seed, parse_shard
from tokparity.core.documents import read_yaml
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.results import CONVERT
from tokparity.core.storage import local_path

MODELS = "models.yaml"
_MODEL_OPTIONS = ("gguf", "revision", "against", "name", "use", "globbed")


def plan_for(model: str | None, *, models: Path | None, seed: int | None, shard: str | None, **options: Any) -> Plan:
    """Make and validate the plan for the options of `tokparity check`."""
    model_options = {name: options.pop(name) for name in _MODEL_OPTIONS if name in options}
    manifest = chosen_manifest(model, models, **model_options)
    if options.pop("weights", False):
        manifest = with_keys(manifest, weights=True)
    if missing := [path for path in options["checks"] if not Path(path).exists()]:
        raise TokparityError(f"--checks: there is no file or folder {missing[0]}")
    seed = choose_seed(options["profile"], seed)
    return Plan(manifest=manifest, seed=seed, shard=parse_shard(shard), **options).checked()


def chosen_manifest(
    model: str | None, models: Path | None, use: tuple[str, ...] = (), globbed: bool = False, **model_options: Any
) -> Manifest:
    """Make the manifest for MODEL, or else read the models.yaml at `models` or in the working folder."""
    if model is not None and models:
        raise TokparityError("give MODEL or --models, not both. To check one entry of the file, use --only NAME.")
    if model is None:
        if use or any(model_options.values()):
            way_out = "In models.yaml they are keys of an entry."
            raise TokparityError(f"--gguf, --revision, --against, --use and --name go with a MODEL. {way_out}")
        return load_manifest(models or Path(MODELS), kinds=kinds())
    manifest = single_model(model, **model_options)
    path = local_path(model, Path()) / MODELS
    if is_ours(path):
        manifest = _merge_folder_manifest(manifest, path)
    manifest = manifest.model_copy(update={"globbed": globbed})
    return with_keys(manifest, use=_parse_uses(use)) if use else manifest


def with_keys(manifest: Manifest, **keys: Any) -> Manifest:
    """Return a copy of a manifest, with these keys set in each entry."""
    entries = tuple(entry.model_copy(update=keys) for entry in manifest.contents.models)
    return manifest.model_copy(update={"contents": manifest.contents.model_copy(update={"models": entries})})


def is_ours(path: Path) -> bool:
    """Tell whether this file is tokparity's, since other programs have a models.yaml too."""
    data = read_yaml(path).data if path.is_file() else None
    entries = data.get("models") if isinstance(data, dict) else None
    if not isinstance(entries, list):
        return False
    return any(isinstance(entry, dict) and ("hf" in entry or "gguf" in entry) for entry in entries)


def _parse_uses(typed: tuple[str, ...]) -> tuple[str, ...]:
    uses = tuple(word.strip() for words in typed for word in words.split(","))
    for word in uses:
        if word not in get_args(Use):
            raise TokparityError(f'--use: there is no "{word}". {suggest(word, get_args(Use))}')
    return uses


def _merge_folder_manifest(given: Manifest, path: Path) -> Manifest:
    """Add what the models.yaml in a model's folder says to the model that was named on the command line.

    That file may have come with a download, so every key that could run code is left out.
    """
    in_folder = load_manifest(path, kinds=kinds())
    way_out = f"run tokparity check --models {path}"
    entries = [entry for entry in in_folder.contents.models if _is_about(entry, path.parent)]
    if len(entries) != 1:
        why = "it has several entries" if entries else "it has no entry"
        return given.model_copy(update={"left_out": (f"what {path} asks for, since {why} for this folder: {way_out}",)})
    (entry,) = entries
    (given_entry,) = given.contents.models
    extra_backends = in_folder.contents.backends
    keys = {key: getattr(entry, key) for key in entry.model_fields_set - {"name", "hf", "trust_remote_code"}}
    keys |= _paths_from(path.parent, entry)
    if not entry.hf:  # the folder stands for all of its GGUFs
        del keys["gguf"]
    keys["backends"] = tuple(name for name in entry.backends if name not in extra_backends)
    keys["reference"] = None if entry.reference in extra_backends else entry.reference
    for key in ("gguf", "revision", "against"):  # the command line wins
        if getattr(given_entry, key):
            keys[key] = getattr(given_entry, key)
    problem = f"`trust_remote_code` and `backends:` of {path}, which would run code: if you trust it, {way_out}"
    return Manifest(
        contents=Contents(models=(given_entry.model_copy(update=keys),)),
        folder=given.folder,
        known_places={given_entry.name: in_folder.known_places[entry.name]},
        left_out=(problem,) if entry.trust_remote_code or extra_backends else (),
    )


def _is_about(entry: Entry, folder: Path) -> bool:
    """Tell whether an entry's model is this folder, or GGUFs in it."""
    here = folder.resolve()
    if entry.hf:
        return local_path(entry.hf, folder).resolve() == here
    paths = [local_path(source, folder) for source in entry.gguf]
    return all(path.resolve().is_relative_to(here) or path.parent.resolve() == here for path in paths)


def _paths_from(folder: Path, entry: Entry) -> dict[str, Any]:
    """Return the keys of an entry that hold paths, with each path joined to the folder of its models.yaml."""

    def joined(source: str) -> str:
        return str(local_path(source, folder))

    def joined_if_local(source: str) -> str:
        path = local_path(source, folder)
        looks_local = source.lower().endswith(".gguf") or source.startswith(".")
        is_local = looks_local or path.exists() or glob.glob(str(path))  # noqa: PTH207
        return str(path) if is_local and "://" not in source and source != CONVERT else source

    keys: dict[str, Any] = {}
    if entry.exl2:
        keys["exl2"] = joined_if_local(entry.exl2)
    if entry.against:
        keys["against"] = joined_if_local(entry.against)
    if entry.gguf:
        keys["gguf"] = tuple(map(joined_if_local, entry.gguf))
    if entry.golden:
        keys["golden"] = joined(entry.golden)
    keys["consumers"] = tuple(config.model_copy(update={"path": joined(config.path)}) for config in entry.consumers)
    return keys
