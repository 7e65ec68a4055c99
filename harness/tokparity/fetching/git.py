"""A release as it was at a revision of the git repository that holds it."""

import os
import shutil
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from tokparity.core.errors import TokparityError
from tokparity.core.text import one_line
from tokparity.release.hf.folder import FILE_PATTERNS


def at_revision(path: Path, revision: str, scratch: Path) -> Path | None:
    """Copy a folder's tokenizer files, or one file, as they were at a git revision.

    Return None if git does not know `revision` and it could be a hub id.
    """
    folder = path if path.is_dir() else path.parent
    try:
        commit = _git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    except TokparityError as error:
        could_be_hub_id = revision.partition("@")[0] != "HEAD" and set(revision).isdisjoint("~^")
        if could_be_hub_id:
            return None
        way_out = "In a shallow clone, fetch more of the history."
        raise TokparityError(f'{folder}: there is no git revision "{revision}" ({error}). {way_out}') from error
    names = _git(folder, "ls-tree", "-r", "-z", "--name-only", commit).split("\0")
    if path.is_dir():
        wanted = [name for name in names if _is_tokenizer_file(name)]
    else:
        wanted = [name for name in names if name == path.name]
    if not wanted:
        raise TokparityError(f"{path} was not yet in git at {revision}. Give --against a later revision.")
    copy = scratch / folder.resolve().name
    for name in wanted:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        with (copy / name).open("wb") as stream:
            _git(folder, "cat-file", "--filters", f"{commit}:./{name}", into=stream)  # git-lfs is a filter
    return copy if path.is_dir() else copy / path.name


def _is_tokenizer_file(name: str) -> bool:
    return any(fnmatchcase(name, pattern) and name.count("/") == pattern.count("/") for pattern in FILE_PATTERNS)


def _git(folder: Path, *arguments: str, into: IO[bytes] | int = subprocess.PIPE) -> str:
    if not shutil.which("git"):
        raise TokparityError("git is not installed")
    # git sets these for a hook, with paths that hold only at the repository's root.
    hook_variables = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    kept = {name: value for name, value in os.environ.items() if name not in hook_variables}

    command = ["git", "-C", str(folder), *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=into, stderr=subprocess.PIPE, env=kept, check=False)
    if done.returncode:
        raise TokparityError("git: " + one_line(done.stderr.decode(errors="replace").removeprefix("fatal: ")))
    return os.fsdecode(done.stdout or b"")
