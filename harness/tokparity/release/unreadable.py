"""The error for a file that cannot be read, and what a failed download leaves under a file's name."""

from tokparity.codes import Code
from tokparity.core.faults import FAIL, BrokenFileError
from tokparity.core.results import Place

FILE_UNREADABLE = Code(
    "file-unreadable", FAIL, "model", "A file is empty, truncated, too large or of a wrong type."
).says(
    summary="{place} cannot be read",
    fix="download or export the file again",
    hurts="Everyone who loads the model with an engine that needs that file gets an error, or a damaged tokenizer.",
    advice="Download or export the file again, or correct the place that the finding names. For a Git LFS pointer, "
    "run `git lfs pull`.",
)


def unreadable(file: str, case: str, problem: str, fix: str = FILE_UNREADABLE.fix, **values: object) -> BrokenFileError:
    code = FILE_UNREADABLE.says(case=case, cause="{place}: " + problem, fix=fix, values=" ".join(values))
    return BrokenFileError(code.at(Place(file), **values))


def failed_download(name: str, start: bytes) -> BrokenFileError | None:
    """The error for a file that begins with `start`, if it is one of the usual stand-ins."""
    head = start[:256].lstrip().lower()
    if not head and len(start) < 256:
        return unreadable(name, "empty", "the file is empty")
    if head.startswith(b"version https://git-lfs"):
        fix = "run `git lfs pull` in the repository"
        return unreadable(name, "lfs", "this is a Git LFS pointer, not the file", fix)
    if head.startswith((b"<!doctype html", b"<html")):
        return unreadable(name, "html", "this is an HTML page, not the file", "download the raw file, not its web page")
    return None
