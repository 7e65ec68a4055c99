"""Following the advice of each finding on a copy, to see that it never brings a new failure."""

import shutil
from pathlib import Path

import yaml

from running import check, write_models
from tokparity.core.results import GGUF, Edit
from tokparity.editing.output import apply_to_folder, write_gguf
from tokparity.release.edits import edited_header
from tokparity.release.gguf.header import read_header
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release


def harm_of_advice(run, folder):
    """The new failures by copy, in every check of the default backends. `run` checked the models.yaml in `folder`."""
    originals = {entry["name"]: entry for entry in yaml.safe_load((folder / "models.yaml").read_text())["models"]}
    copies = {}
    for name, entry in originals.items():
        loud = (item for item in run.findings(name) if item["status"] != "note" and item["edits"])
        for number, edits in enumerate({str(item["edits"]): item["edits"] for item in loud}.values()):
            copies[f"{name}-{number}"] = name, _advised_copy(entry, edits, folder / f"{name}-{number}")
    assert copies
    after = _check_fully([entry for _, entry in copies.values()], folder / "after")
    doubtful = {copy: name for copy, (name, _) in copies.items() if _new_failures(run, name, after, copy)}
    if not doubtful:
        return {}
    # The first run made only some of the checks.
    before = _check_fully([originals[name] for name in dict.fromkeys(doubtful.values())], folder / "before")
    return {copy: new for copy, name in doubtful.items() if (new := _new_failures(before, name, after, copy))}


def _check_fully(entries, folder):
    folder.mkdir()
    write_models(folder, entries)
    return check(folder, "--profile", "quick")


def _new_failures(before, name, after, copy):
    """A check that could not run before may have had its failure all along."""
    hidden = {(cell["backend"], cell["check"]) for cell in before.cells(name) if cell["status"] == "skipped"}
    known = {item["code"] for item in before.findings(name) if item["status"] == "fail"}
    cells = (cell for cell in after.cells(copy) if (cell["backend"], cell["check"]) not in hidden)
    failures = (item for cell in cells for item in cell["findings"] if item["status"] == "fail")
    return {item["cause"] for item in failures if item["code"] not in known}


def _advised_copy(entry, stored_edits, target):
    """Returns the copy's entry."""
    source, edits = target.with_name(entry["name"]), [Edit(**edit) for edit in stored_edits]
    shutil.copytree(source, target, symlinks=True)
    if gguf_edits := [edit for edit in edits if edit.file == GGUF]:
        header = read_header(source / "model.gguf")
        release = Release(folder=Folder(source) if entry.get("hf") else None, gguf=header)
        header = edited_header(header, gguf_edits, release)
        write_gguf(header, source / "model.gguf", target / "model.gguf", with_tensors=True)
    apply_to_folder(target, edits)

    def moved(value):
        if isinstance(value, list):
            return list(map(moved, value))
        is_inside = isinstance(value, str) and Path(value).is_relative_to(source)
        return str(target / Path(value).relative_to(source)) if is_inside else value

    return {key: moved(value) for key, value in entry.items()} | {"name": target.name}
