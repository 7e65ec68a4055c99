"""What backends need from outside themselves: warm workers, and scratch folders."""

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
    """One warm worker for each engine, shared by all the models of a process."""

    def __init__(self) -> None:
        self._workers: dict[tuple[str, str, str], Worker] = {}

    @property
    def incidents(self) -> int:
        return sum(worker.incidents for worker in self._workers.values())

    def get(self, target: str, python: str = sys.executable, name: str = "") -> Worker:
        return self._workers.setdefault((target, python, name), Worker(target, python))

    def of(self, column: Column) -> Worker:
        return self.get(column.kind.target, column.python, column.name)

    def warm(self, columns: Iterable[Column], release: Release) -> None:
        """Start these engines now, so that they import side by side."""
        for column in columns:
            with suppress(TokparityError):
                column.files_of(release)
                self.of(column).start()

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()


class Workspace(ExitStack):
    """That of one model. Closing it frees every backend and folder that was made in it."""

    def __init__(self, workers: Workers) -> None:
        super().__init__()
        self.workers = workers
        self._earlier_incidents = workers.incidents

    @property
    def met_trouble(self) -> bool:
        """Whether an engine has crashed, hung or failed to start since it was opened."""
        return self.workers.incidents > self._earlier_incidents

    @cached_property
    def state(self) -> Path:
        """Where servers keep theirs."""
        return self.scratch()

    def scratch(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tokparity-", ignore_cleanup_errors=True)))
