"""A model's real weights, loaded by an engine in a worker of their own."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from tokparity.backends import memory
from tokparity.backends.backend import Backend
from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Ids, WeightsSource
from tokparity.backends.weight_files import WeightFiles
from tokparity.backends.workspace import Workspace
from tokparity.core import progress
from tokparity.core.errors import TokparityError, UnavailableError
from tokparity.core.text import in_bytes

_TIMEOUT = 3600.0  # a large model on a CPU may take many minutes for one reply
_MEMORY_PER_BYTE = 1.15  # beside the weights, an engine holds activations and a cache
_MOST_THREADS = 16  # generating is bound by the speed of memory, and more threads only wait for each other
_OUT_OF_MEMORY = ("SIGKILL", "MemoryError", "OutOfMemoryError")


def _threads() -> int:
    """Follow the user's OMP_NUM_THREADS, which a worker does not get."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(given)) if given.isdecimal() else min(memory.share_of_cores(), _MOST_THREADS)


class RealModel:
    """Passes each call to the engine's `WeightsRunner`. If the engine refuses or dies, a call raises EngineError."""

    def __init__(self, backend: Backend, workspace: Workspace) -> None:
        column = backend.column
        if column.is_stood_in:
            library = column.named_kind.distribution
            raise UnavailableError(f"running the weights needs {library}, which is not installed")
        self._backend = backend
        self._worker = workspace.workers.get(backend.kind.weights_target, column.python, column.name)
        self._handle = -1
        self._folder = workspace.scratch()

    @contextmanager
    def loaded(self, files: WeightFiles) -> Iterator[list[str]]:
        """Hold the model in memory, and give the names of the tensors that its files lack.

        The memory is freed afterwards, since the next engine or quantisation needs it.
        """
        release = self._backend.release
        on_gpu = self._fits_on_gpu(files)
        source = WeightsSource(
            path=str(files.stage(self._folder)),
            trust_remote_code=bool(release.folder and release.folder.trusted),
            on_gpu=on_gpu,
            threads=_threads(),
            vocabulary_size=release.vocabulary.size,
            adapter_rows=max((matrix.rows for matrix in release.saved_matrices.values()), default=0),
        )
        device = "GPU" if on_gpu else "CPU"
        progress.announce(f"loading {in_bytes(files.size)} of weights in {self._backend.kind.title}, on the {device}")
        with self._opened(source):
            yield self._call("missing_tensors")

    def stop_probability(self, ids: Ids, stop_ids: Collection[int]) -> float:
        return float(self._call("stop_probability", ids, sorted(stop_ids)))

    def reply(self, prompt: Ids, stop_ids: Collection[int], limit: int) -> Ids:
        return tuple(self._call("reply", prompt, sorted(stop_ids), limit))

    def without_scratch(self, message: str) -> str:
        """Take the staged folder, whose name differs from run to run, out of an engine's message."""
        return message.replace(f"{self._folder}/", "").replace(str(self._folder), "the folder")

    def _fits_on_gpu(self, files: WeightFiles) -> bool:
        """Choose the device before anything is downloaded. Raises if the model fits on neither."""
        with self._opened(WeightsSource()):
            try:
                free_on_gpu = int(self._call("free_gpu_memory"))
            except EngineError:  # a broken driver is no fault of the model, and the CPU will do
                free_on_gpu = 0
        needed = round(files.size * _MEMORY_PER_BYTE)
        if needed <= free_on_gpu:
            return True
        free = memory.free_memory()
        if needed <= free:
            return False
        on_gpu = f", and {in_bytes(free_on_gpu)} on its GPU" if free_on_gpu else ""
        raise TokparityError(
            f"running {files.place} in {self._backend.kind.title} needs {in_bytes(needed)} of memory, and this machine "
            f"has {in_bytes(free)} free{on_gpu}. Check a smaller quantisation, or leave out --weights."
        )

    @contextmanager
    def _opened(self, source: WeightsSource) -> Iterator[None]:
        self._handle = self._worker.open(source)
        try:
            yield
        finally:
            self._worker.close(self._handle)

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return self._worker.call(self._handle, method, *arguments, timeout=_TIMEOUT)
        except EngineError as error:
            if error.how != "hung" and error.error_type not in _OUT_OF_MEMORY:
                raise
            problem = "gave no answer in an hour" if error.how == "hung" else "ran out of memory"
            way_out = "Use a larger machine or a smaller quantisation."
            raise TokparityError(f"{self._backend.kind.title} {problem} with the real weights. {way_out}") from None
