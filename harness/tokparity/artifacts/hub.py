"""Downloading a model's tokenizer and config files from the Hugging Face hub."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from pathlib import Path

from tokparity.errors import TokparityError
from tokparity.text import one_line

_TIMEOUT = 20.0


def offline_by_environment() -> bool:
    return os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")


def download(repo: str, revision: str | None, patterns: Sequence[str], *, offline: bool) -> Path:
    """The snapshot's folder, whose name is the commit."""
    import huggingface_hub
    from huggingface_hub import errors
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        if not offline:
            # When the hub cannot be asked, snapshot_download silently gives whatever part of an older commit it has.
            huggingface_hub.model_info(repo, revision=revision, timeout=_TIMEOUT)
        return Path(
            huggingface_hub.snapshot_download(
                repo, revision=revision, allow_patterns=list(patterns), local_files_only=offline
            )
        )
    except errors.HFValidationError as error:
        raise TokparityError(f"{repo}: no such folder, and not a hub id of the form OWNER/REPO") from error
    except errors.RevisionNotFoundError as error:
        raise TokparityError(f'{repo}: the hub has no revision "{revision}". Give a branch, tag or commit.') from error
    except Exception as error:  # the client raises its HTTP library's errors too, and that library varies
        if offline:
            raise TokparityError(f"{repo}: not in the cache. Run once without --offline and HF_HUB_OFFLINE.") from error
        raise TokparityError(f"{repo}: {_explain(error)}") from error


def explain_status(status: int) -> str:
    if status in (401, 403, 404):
        return (
            f"the hub refused it (HTTP {status}). Check the name; "
            "for a gated or private model, accept its terms and set HF_TOKEN."
        )
    if status == 429:
        return "the hub's rate limit was reached (HTTP 429). Set HF_TOKEN, or try again later."
    return f"the hub answered HTTP {status}. Try again later."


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
