"""What a failed download leaves under a model file's name."""

from __future__ import annotations

from tokparity.errors import BrokenFileError


def impostor(name: str, start: bytes) -> BrokenFileError | None:
    """The error for a file that begins with `start`, if it is one of the usual stand-ins."""
    head = start[:256].lstrip().lower()
    if not head and len(start) < 256:
        return BrokenFileError(name, "the file is empty")
    if head.startswith(b"version https://git-lfs"):
        return BrokenFileError(name, "this is a Git LFS pointer, not the file", "run `git lfs pull` in the repository")
    if head.startswith((b"<!doctype html", b"<html")):
        return BrokenFileError(name, "this is an HTML page, not the file", "download the raw file, not its web page")
    return None
