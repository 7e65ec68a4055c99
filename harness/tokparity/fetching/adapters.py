"""An adapter on top of its base, as one folder of links."""

import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from tokparity.core.errors import TokparityError
from tokparity.core.results import Place
from tokparity.release.edits import edited_file
from tokparity.release.hf import folder as hf
from tokparity.release.hf.folder import Folder
from tokparity.release.hf.matrices import Adapter, Weights, adapter_embeddings, trainable_ids

BASE_KEY = "base_model_name_or_path"


def is_adapter(folder: Folder, weights: Weights) -> bool:
    """A whole model may still hold the adapter that it was made with."""
    has_pickles = any(name.startswith("pytorch_model") for name in weights.names())
    is_whole = folder.has(hf.CONFIG) and (has_pickles or bool(weights.model_files()))
    return folder.has(hf.ADAPTER_CONFIG) and not is_whole


def base_of(folder: Folder) -> tuple[str, str | None]:
    """Its name and revision."""
    name, revision = (folder.json(hf.ADAPTER_CONFIG).get(key) for key in (BASE_KEY, "revision"))
    if not (name and isinstance(name, str) and isinstance(revision, str | None)):
        raise TokparityError(f'"{BASE_KEY}" must be text, and "revision" text or null.')
    return name, revision


def on_its_base(folder: Folder, weights: Weights, base: Folder, base_name: str) -> tuple[Folder, Adapter]:
    """AutoTokenizer reads one folder, so the tokenizer is wholly the adapter's or wholly the base's."""
    links = {path.name: path for path in base.path.glob("*.py")}  # the base's config may name its code
    owner = folder if folder.has_tokenizer else base
    links |= {path.name: path for path in owner.path.iterdir() if path.suffix != ".safetensors"}
    links |= {name: base.path / name for name in Adapter.ALWAYS_INHERITED} | {
        hf.ADAPTER_CONFIG: folder.path / hf.ADAPTER_CONFIG
    }
    has_lone_template = owner is base and folder.has(hf.TEMPLATE_FILE)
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
    inherited = {*Adapter.ALWAYS_INHERITED, *((hf.TOKENIZER_CONFIG, *base.files()) if owner is base else ())}
    if has_lone_template:
        inherited.discard(hf.TEMPLATE_FILE)
    trained = (trainable_ids(folder.json(hf.ADAPTER_CONFIG), side) for side in ("input", "output"))
    return merged, Adapter(weights, base_name, base, frozenset(inherited), *trained)


def _resized_config(base: Folder, weights: Weights) -> bytes | None:
    """Whoever loads an adapter's own embeddings resizes the base first, which changes its config."""
    with suppress(TokparityError):  # the checks of the rows report it
        saved, stated = adapter_embeddings(weights).get("input"), base.model_setting("vocab_size")
        if saved and stated not in (None, saved.rows):
            return edited_file(base, hf.CONFIG, [base.size_place.set_to(saved.rows)])
    return None
