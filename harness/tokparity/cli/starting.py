"""`tokparity init`: a models.yaml for a folder."""

import json
import os
from contextlib import closing
from pathlib import Path

import yaml

from tokparity.backends.workspace import Workers
from tokparity.config.manifest import Contents, Entry, Manifest
from tokparity.config.plan import Plan
from tokparity.config.selection import MODELS
from tokparity.core.errors import TokparityError
from tokparity.core.storage import write_atomically
from tokparity.core.text import counted, shell_word
from tokparity.facts.model import Model
from tokparity.fetching.gguf_sets import Finder
from tokparity.release.hf.folder import ADAPTER_CONFIG, Folder
from tokparity.reporting.terminal import say

_HEAD = "# The models that `tokparity check` checks. Paths are relative to this file.\nmodels:\n"


def run_init(*, folder: Path) -> int:
    if not folder.is_dir():
        raise TokparityError(f"{folder}: no such folder")
    if os.path.lexists(path := folder / MODELS):
        raise TokparityError(f"{path} is already there. Edit it, or move it away first.")
    below = [f"./{one.name}" for one in sorted(folder.iterdir()) if one.is_dir() and not one.name.startswith(".")]
    own = _with_tokenizer(folder, ["."]) or _with_tokenizer(folder, below)
    has_ggufs = not own and Finder(folder, offline=True, listings={}).with_the_model(".", None)
    if not (entries := [Entry(name=folder.resolve().name, gguf=(".",))] if has_ggufs else own):
        raise TokparityError(
            f"{folder}: there is no tokenizer or GGUF in it, or in its subfolders. Name a model's folder."
        )
    write_atomically(path, _HEAD + "".join(_as_text(entry, folder) for entry in entries))
    say(f"wrote {path}, with {counted(len(entries), 'model')}")
    say("next: tokparity check" + (f" --models {shell_word(str(path))}" if folder != Path() else ""), "bold")
    return 0


def _with_tokenizer(folder: Path, sources: list[str]) -> list[Entry]:
    found = {source: Folder((folder / source).resolve()) for source in sources}
    return [
        Entry(name=one.path.name if source == "." else Path(source).name, hf=source)
        for source, one in found.items()
        if one.has_tokenizer or one.has(ADAPTER_CONFIG)
    ]


def _as_text(entry: Entry, folder: Path) -> str:
    """Today's tokens may be the faulty ones, so pinning them is only offered."""
    plan = Plan(manifest=Manifest(contents=Contents(models=(entry,)), folder=folder.absolute()))
    with closing(Model(plan.rows[0], plan, Workers())) as model:
        (use,), roles = model.uses, model.release.roles
    keys = {"name": entry.name} | ({"hf": entry.hf} if entry.hf else {"gguf": entry.gguf[0]})
    pins = {role: roles[role].text for role in ("bos", "eos", "pad") if role in roles and roles[role].text}
    lines = yaml.safe_dump([keys], allow_unicode=True, sort_keys=False).splitlines()
    lines += [f"  use: [{use}]  # any of chat, completion, embedding and training"]
    lines += ["  # gguf: convert  # also check what llama.cpp's converter makes of it"] * (not plan.rows[-1].gguf)
    lines += [f"  # expect: {json.dumps(pins)}  # fail if these change"] * bool(pins)
    return "".join(f"  {line}\n" for line in lines)
