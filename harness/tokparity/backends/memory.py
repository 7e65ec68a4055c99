"""Measures the machine, limits the memory of a worker that runs templates, and tunes garbage collection."""

import gc
import math
import os
import resource
from contextlib import suppress
from pathlib import Path

MAX_MEMORY = 2 * 2**30
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def free_memory() -> int:
    """Return the bytes that a new process could use. Only Linux tells how much is free, and a container's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, IndexError):
        limits.append(int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024)
    for limit_file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # it holds "max" if there is no limit
            limits.append(int(Path(limit_file).read_text()))
    return min(limits)


def share_of_cores() -> int:
    """Return how many cores each of the run's parallel jobs may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota of processor time, which is "max" if there is none
        quota, period = map(int, CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return max(1, cores // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))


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
