"""For an engine that has its own copy of the model, and is given nothing."""

from collections.abc import Callable
from pathlib import Path

from tokparity.release.formats.base import Format


class NoFiles(Format):
    def find(self) -> str:
        return ""

    def stage(self, scratch: Callable[[], Path]) -> Path:
        return scratch()
