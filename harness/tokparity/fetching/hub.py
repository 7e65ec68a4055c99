"""Downloading a model's tokenizer and config files from the Hugging Face hub."""

import errno
import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from tokparity.errors import TokparityError
from tokparity.storage import write_atomically
from tokparity.text import one_line

GO_ONLINE = "Run once without --offline and HF_HUB_OFFLINE."
_TIMEOUT = 20.0
_AT_ONCE = 8


def offline_by_environment() -> bool:
    return os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")


def download(repo: str, revision: str | None, patterns: Sequence[str], *, offline: bool) -> Path:
    """The snapshot's folder, whose name is the commit.

    snapshot_download is not used online: when a request fails, it silently gives what it has of an older commit.
    """
    from huggingface_hub import HfApi, constants, errors, hf_hub_download
    from huggingface_hub.utils import disable_progress_bars, validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(repo)
    except errors.HFValidationError as error:
        raise TokparityError(f"{repo}: no such folder, and not a hub id of the form OWNER/REPO") from error
    stored = Path(constants.HF_HUB_CACHE, "--".join(["models", *repo.split("/")]))
    if offline:
        return _whole_snapshot(repo, revision, patterns, stored)

    disable_progress_bars()
    with _request(repo, f"the list of files of {revision or 'main'}"):
        try:
            info = HfApi().model_info(repo, revision=revision, timeout=_TIMEOUT)
        except errors.RevisionNotFoundError as error:
            way_out = "Give a branch, tag or commit."
            raise TokparityError(f'{repo}: the hub has no revision "{revision}". {way_out}') from error
    commit, names = str(info.sha), [file.rfilename for file in info.siblings or []]

    def fetch(name: str) -> None:
        with _request(repo, f"{name} at {commit[:7]}"):
            hf_hub_download(repo, name, revision=commit)

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        list(threads.map(fetch, _matching(names, patterns)))
    # For --offline: a download by commit records neither what the commit holds nor which branch it was.
    notes = {_listing(stored, commit): json.dumps(names)}
    notes |= {} if revision == commit else {stored / "refs" / (revision or "main"): commit}
    for path, text in notes.items():
        if not path.is_file() or path.read_text() != text:  # a full cache may be read-only
            write_atomically(path, text)
    return stored / "snapshots" / commit


def explain_status(status: int) -> str:
    if status in (401, 403, 404):
        way_out = "Check the name; for a gated or private model, accept its terms and set HF_TOKEN."
        return f"the hub refused it (HTTP {status}). {way_out}"
    if status == 429:
        return "the hub's rate limit was reached (HTTP 429). Set HF_TOKEN, or try again later."
    return f"the hub answered HTTP {status}. Try again later."


def _whole_snapshot(repo: str, revision: str | None, patterns: Sequence[str], stored: Path) -> Path:
    """AutoTokenizer leaves only some files in the cache, so a snapshot counts only beside a list of what it needs."""
    from huggingface_hub import get_cached_repo_tree

    try:
        reference = stored / "refs" / (revision or "main")
        commit = reference.read_text() if reference.is_file() else str(revision)
        if (listing := _listing(stored, commit)).is_file():
            names = json.loads(listing.read_bytes())
        else:
            names = [file.path for file in get_cached_repo_tree(repo, revision=revision)]
    except Exception as error:  # the client's errors for this have no common base
        raise TokparityError(f"{repo}: not in the cache, or only in part. {GO_ONLINE}") from error
    snapshot = stored / "snapshots" / commit
    if missing := [name for name in _matching(names, patterns) if not (snapshot / name).is_file()]:
        raise TokparityError(f"{repo}: {missing[0]} is not in the cache. {GO_ONLINE}")
    return snapshot


def _listing(stored: Path, commit: str) -> Path:
    return stored / "tokparity" / f"{commit}.json"


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


@contextmanager
def _request(repo: str, what: str) -> Iterator[None]:
    try:
        yield
    except TokparityError:
        raise
    except Exception as error:  # the client raises its HTTP library's errors too, and that library varies
        raise TokparityError(f"{repo}: asking for {what}: {_explain(error)}") from error


def _explain(error: BaseException) -> str:
    # The client wraps a refusal in "not found in the cache", so look down the chain.
    while True:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return explain_status(status)
        if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
            place = error.filename or "the download"
            return f"cannot write {place}: {error.strerror}. Set HF_HOME to a writable folder with room."
        if error.__cause__ is None:
            why = one_line(str(error), limit=120)
            return f"cannot download ({why}). Check the network, or add --offline to use what was downloaded before."
        error = error.__cause__
