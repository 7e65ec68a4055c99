"""The workers and scratch folders that backends use."""

import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from tokparity.backends.process import Worker
from tokparity.backends.registry import Column
from tokparity.core.errors import TokparityError
from tokparity.release.release import Release


class Workers:
    """Keeps one running worker for each engine, which all the models of a process share."""

    def __init__(self) -> None:
        self._workers: dict[tuple[str, str, str], Worker] = {}

    @property
    def incidents(self) -> int:
        """The number of crashes, hangs, failed imports and adapter bugs so far."""
        return sum(worker.incidents for worker in self._workers.values())

    def get(self, target: str, python: str = sys.executable, name: str = "") -> Worker:
        key = target, python, name
        if key not in self._workers:
            self._workers[key] = Worker(target, python)
        return self._workers[key]

    def of(self, column: Column) -> Worker:
        return self.get(column.kind.target, column.python, column.name)

    def warm(self, columns: Iterable[Column], release: Release) -> None:
        """Start the engines that can run this release, so that they all import at the same time."""
        for column in columns:
            with suppress(TokparityError):
                column.files_of(release)  # this raises if the engine is missing, or has no file to read
                self.of(column).start()

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()


class Workspace(ExitStack):
    """Holds one model's backends and scratch folders. Closing it frees them all."""

    def __init__(self, workers: Workers) -> None:
        super().__init__()
        self.workers = workers
        self._earlier_incidents = workers.incidents

    @property
    def met_trouble(self) -> bool:
        """Whether an engine has crashed, hung or failed to start since this workspace was opened."""
        return self.workers.incidents > self._earlier_incidents

    @cached_property
    def server_folder(self) -> Path:
        """The scratch folder in which servers keep their state."""
        return self.scratch()

    def scratch(self) -> Path:
        """Make a new, empty folder that lasts until the workspace is closed."""
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tokparity-", ignore_cleanup_errors=True)))
