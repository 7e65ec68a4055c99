"""Memory: its limit in a worker that runs templates, and how often garbage is collected."""

import gc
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


def collect_rarely() -> None:
    """By default Python walks a vocabulary, or torch's modules, again and again while they are being built."""
    gc.set_threshold(200_000, 3, 3)
