"""The limit on the memory of a worker that runs templates."""

import resource
from contextlib import suppress

MAX_MEMORY = 2 * 2**30


def limit_memory() -> None:
    """macOS maps hundreds of GiB into every process, and refuses a limit below that. There it is counted on top."""
    _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
    for least in range(MAX_MEMORY, 2**42, MAX_MEMORY // 8):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (least, ceiling))
            if least > MAX_MEMORY:
                resource.setrlimit(resource.RLIMIT_AS, (least + MAX_MEMORY, ceiling))
            return
