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
    path = folder / MODELS
    if os.path.lexists(path):
        raise TokparityError(f"{path} is already there. Edit it, or move it away first.")
    subfolders = [child for child in sorted(folder.iterdir()) if child.is_dir() and not child.name.startswith(".")]
    entries = _entries_for(folder, ["."]) or _entries_for(folder, [f"./{child.name}" for child in subfolders])
    if not entries and Finder(folder, offline=True, listings={}).with_the_model(".", None):
        entries = [Entry(name=folder.resolve().name, gguf=(".",))]
    if not entries:
        raise TokparityError(
            f"{folder}: there is no tokenizer or GGUF in it, or in its subfolders. Name a model's folder."
        )
    write_atomically(path, _HEAD + "".join(_as_text(entry, folder) for entry in entries))
    say(f"wrote {path}, with {counted(len(entries), 'model')}")
    say("next: tokparity check" + (f" --models {shell_word(str(path))}" if folder != Path() else ""), "bold")
    return 0


def _entries_for(folder: Path, sources: list[str]) -> list[Entry]:
    """Make an entry for each of these relative paths that holds a tokenizer or an adapter."""
    entries = []
    for source in sources:
        files = Folder((folder / source).resolve())
        if files.has_tokenizer or files.has(ADAPTER_CONFIG):
            entries.append(Entry(name=files.path.name if source == "." else Path(source).name, hf=source))
    return entries


def _as_text(entry: Entry, folder: Path) -> str:
    """Write an entry as YAML, with its guessed use, and with comments that offer further keys."""
    plan = Plan(manifest=Manifest(contents=Contents(models=(entry,)), folder=folder.absolute()))
    with closing(Model(plan.rows[0], plan, Workers())) as model:
        (use,) = model.uses
        roles = model.release.roles
    source = {"hf": entry.hf} if entry.hf else {"gguf": entry.gguf[0]}
    lines = yaml.safe_dump([{"name": entry.name, **source}], allow_unicode=True, sort_keys=False).splitlines()
    lines.append(f"  use: [{use}]  # any of chat, completion, embedding and training")
    if not plan.rows[-1].gguf:
        lines.append("  # gguf: convert  # also check what llama.cpp's converter makes of it")
    pins = {role: roles[role].text for role in ("bos", "eos", "pad") if role in roles and roles[role].text}
    if pins:  # today's tokens may be the faulty ones, so pinning them is only offered
        lines.append(f"  # expect: {json.dumps(pins)}  # fail if these change")
    return "".join(f"  {line}\n" for line in lines)
