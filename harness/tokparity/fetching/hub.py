"""Getting a model's tokenizer files, configs and weights from the Hugging Face hub.

Other programs share the hub's cache, so only its client writes there. What --offline needs to know besides the files,
which is each branch's commit and each commit's list of files, is kept in tokparity's own cache.
"""

import errno
import glob
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tokparity.core.errors import TokparityError
from tokparity.core.storage import cache_path, digest, write_atomically
from tokparity.core.text import one_line
from tokparity.fetching.remote import RETRY, explain_refusal

GO_ONLINE = "Run once without --offline, HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE."
_TIMEOUT = 20.0
_AT_ONCE = 8
_MOST_SIBLINGS = 1000  # the hub may cut a longer list of files short, and gives the whole one only in pages

Listing = tuple[str, list[str]]  # a commit and its files
Listings = dict[str, Listing | str]  # what the hub has told one run, or why it did not


@dataclass(frozen=True)
class Snapshot:
    """A commit of a repository, as far as it has been downloaded."""

    path: Path
    commit: str
    names: list[str]  # all of its files, whether or not they were downloaded


def offline_by_environment() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


def download(
    repo: str, revision: str | None, patterns: Sequence[str], *, offline: bool, known: Listings | None = None
) -> Snapshot:
    """Download the files that match these patterns.

    snapshot_download is not used: when a request fails, it silently gives what it has of an older commit.
    """
    from huggingface_hub import hf_hub_download

    commit, names = listing(repo, revision, {} if known is None else known, offline=offline)
    snapshot = _folder_in_hub_cache(repo) / "snapshots" / commit
    # AutoTokenizer leaves only some files in the cache, so a snapshot counts only beside a list of what it needs.
    missing = [name for name in matching(names, patterns) if not (snapshot / name).is_file()]
    if offline and missing:
        raise TokparityError(f"{repo}: {missing[0]} is not in the cache. {GO_ONLINE}")

    def fetch(name: str) -> None:
        with _request(repo, f"{name} at {commit[:7]}"):
            hf_hub_download(repo, name, revision=commit)

    with _without_progress_bars(), ThreadPoolExecutor(_AT_ONCE) as threads:
        list(threads.map(fetch, missing))
    if revision != commit and not offline:
        _write_to_cache(_reference_path(repo, revision), commit)
    return Snapshot(snapshot, commit, names)


def download_file(repo: str, revision: str | None, name: str, *, offline: bool) -> Path:
    """Download one file, however large, into the hub's cache."""
    snapshot = download(repo, revision, [glob.escape(name)], offline=offline)
    if name not in snapshot.names:
        raise TokparityError(f"{repo}: the hub has no file {name}. Check the name.")
    return snapshot.path / name


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    """Hide the hub's progress bars, and restore them after, since the caller of `tokparity.check` may want them."""
    from huggingface_hub import constants, utils

    api: Any = utils
    if api.are_progress_bars_disabled() or constants.HF_HUB_DISABLE_PROGRESS_BARS is not None:
        yield
        return
    api.disable_progress_bars()
    try:
        yield
    finally:
        api.enable_progress_bars()


def listing(repo: str, revision: str | None, known: Listings, *, offline: bool) -> Listing:
    """Return a revision's commit and files. A run asks the hub once, so every row and process sees one commit."""
    _require_hub_id(repo)
    key = f"{repo}@{revision or ''}"
    if key not in known:
        try:
            known[key] = _find_listing(repo, revision, offline)
        except TokparityError as error:
            known[key] = str(error)
    answer = known[key]
    if isinstance(answer, str):
        raise TokparityError(answer)
    return answer


def _require_hub_id(repo: str) -> None:
    from huggingface_hub import errors
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(repo)
    except errors.HFValidationError as error:
        problem = f"{repo}: no such folder, and not a hub id of the form OWNER/REPO"
        if "@" in repo:
            raise TokparityError(f'{problem}. A revision goes in --revision or "revision:".') from error
        raise TokparityError(f"{problem}.", paths=[repo]) from error


def _find_listing(repo: str, revision: str | None, offline: bool) -> Listing:
    if offline:
        commit = _last_known_commit(repo, revision)
        return commit, _listed_files(repo, commit)
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        with suppress(TokparityError):  # a commit cannot change, so the hub need not be asked
            return revision, _listed_files(repo, revision)
    commit, names = _ask_for_files(repo, revision)
    _write_to_cache(_listing_path(repo, commit), json.dumps(names))
    return commit, names


def _write_to_cache(path: Path, text: str) -> None:
    with suppress(TokparityError):  # the run says once that its cache cannot be written
        write_atomically(path, text)


def _last_known_commit(repo: str, revision: str | None) -> str:
    """Return the commit that this branch or tag had when tokparity or the hub's client last recorded it."""
    clients_reference = _folder_in_hub_cache(repo) / "refs" / (revision or "main")
    references = [path for path in (_reference_path(repo, revision), clients_reference) if path.is_file()]
    if not references:
        return revision or "main"
    return max(references, key=lambda path: path.stat().st_mtime).read_text()


def _listed_files(repo: str, commit: str) -> list[str]:
    """Return the names of all the files of a commit, from a listing that an earlier run or the client cached."""
    try:
        path = _listing_path(repo, commit)
        if path.is_file():
            return list(json.loads(path.read_bytes()))
        from huggingface_hub import get_cached_repo_tree  # an old client has none

        return [file.path for file in get_cached_repo_tree(repo, revision=commit)]
    except Exception as error:  # the client's errors for this have no common base
        raise TokparityError(f"{repo}: not in the cache, or only in part. {GO_ONLINE}") from error


def _ask_for_files(repo: str, revision: str | None) -> Listing:
    """Make the request that HfApi.model_info makes. That method is not used, since it gives up at the first 429."""
    from huggingface_hub import HfApi, constants, errors, utils

    api: Any = utils
    url = f"{constants.ENDPOINT}/api/models/{repo}"
    if revision:
        url += f"/revision/{quote(revision, safe='')}"
    with _request(repo, f"the list of files of {revision or 'main'}"):
        options = {"headers": api.build_hf_headers(), "timeout": _TIMEOUT, "retry_on_exceptions": (), **RETRY}
        try:
            response = api.http_backoff("GET", url, **options)
            api.hf_raise_for_status(response)
        except errors.RevisionNotFoundError as error:
            way_out = "Give a branch, tag or commit."
            raise TokparityError(f'{repo}: the hub has no revision "{revision}". {way_out}') from error
        info = response.json()
        names = [file["rfilename"] for file in info.get("siblings") or []]
        if not 0 < len(names) < _MOST_SIBLINGS:
            names = HfApi(endpoint=constants.ENDPOINT).list_repo_files(repo, revision=info["sha"])
        return info["sha"], names


def _folder_in_hub_cache(repo: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "--".join(["models", *repo.split("/")]))


def _listing_path(repo: str, commit: str) -> Path:
    return cache_path("hub", "listings", digest(repo, commit))


def _reference_path(repo: str, revision: str | None) -> Path:
    return cache_path("hub", "refs", digest(repo, revision or "main"))


def matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


@contextmanager
def _request(repo: str, what: str) -> Iterator[None]:
    """Turn whatever a request raises into an error that says what was asked for, and what to do."""
    try:
        yield
    except TokparityError:
        raise
    except Exception as error:  # the client raises its HTTP library's errors too, and that library varies
        raise TokparityError(f"{repo}: asking for {what}: {_explain(error)}") from error


def _explain(error: BaseException) -> str:
    # The client wraps a refusal in "not found in the cache", so look down the chain.
    while True:
        if refusal := explain_refusal(error, by_hub=True):
            return refusal
        if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
            place = error.filename or "the download"
            return f"cannot write {place}: {error.strerror}. Set HF_HOME to a writable folder with room."
        if error.__cause__ is None:
            why = one_line(str(error), limit=120)
            return f"cannot download ({why}). Check the network, or add --offline to use what was downloaded before."
        error = error.__cause__
