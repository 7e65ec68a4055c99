"""Limits the memory of a worker that runs templates, and tunes garbage collection."""

import gc
import resource
from contextlib import suppress

MAX_MEMORY = 2 * 2**30


def limit_memory() -> None:
    """Let this process use about MAX_MEMORY of address space.

    macOS maps hundreds of GiB into every process, and refuses a limit below that. So this searches for the lowest
    limit that the system accepts, and there adds MAX_MEMORY to it.
    """
    _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    for limit in range(MAX_MEMORY, 2**42, MAX_MEMORY // 8):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard_limit))
            if limit > MAX_MEMORY:
                resource.setrlimit(resource.RLIMIT_AS, (limit + MAX_MEMORY, hard_limit))
            return


def collect_rarely() -> None:
    """Collect garbage less often, or Python walks a vocabulary or torch's modules over and over as they are built."""
    gc.set_threshold(200_000, 3, 3)
