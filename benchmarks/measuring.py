"""Running a command, and taking its time and the memory of all of its processes."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

TOKPARITY = str(Path(sys.executable).with_name("tokparity"))


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    against: float
    unit: str = "s"
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self) -> str:
        ratio = self.value / self.against
        target = f"≤ {self.at_most:g}" if self.at_most else f"≥ {self.at_least:g}" if self.at_least else ""
        missed = " (missed)" if not (self.at_least or 0) <= ratio <= (self.at_most or ratio) else ""
        sides = " / ".join(f"{side:,.0f}" if side >= 100 else f"{side:.3g}" for side in (self.value, self.against))
        return f"| {self.what} | {sides} {self.unit} | {ratio:.2f} | {target}{missed} |"


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    cpu_seconds: float
    own_cpu_seconds: float  # of the first process alone

    @property
    def floor(self) -> float:
        """The seconds that the engines alone would take, if their work were spread evenly over the cores."""
        return (self.cpu_seconds - self.own_cpu_seconds) / len(os.sched_getaffinity(0))


def cost(*command: object, one_core: bool = False, exit_codes: tuple[int, ...] = (0,), **variables: str) -> Cost:
    """Memory is the peak of the sum of resident sizes, which counts shared libraries once for each process."""
    pin = (lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})) if one_core else None
    sizes, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            with suppress(psutil.Error):
                sizes.append(sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))

    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = psutil.Popen(
            list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, env=os.environ | variables, preexec_fn=pin
        )
        threading.Thread(target=watch).start()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # psutil's own wait polls
        seconds = time.perf_counter() - start
        own_times = process.cpu_times()
        _, status, usage = os.wait4(process.pid, 0)
        done.set()
        if os.waitstatus_to_exitcode(status) not in exit_codes:
            log.seek(0)
            sys.exit(log.read().decode(errors="replace")[-4000:])
    return Cost(seconds, max(sizes) / 2**20, usage.ru_utime + usage.ru_stime, own_times.user + own_times.system)


def check(
    *arguments: object, cache: Path | None = None, one_core: bool = False, python: object = sys.executable
) -> tuple[Cost, list[dict]]:
    """With the report's cells. Without `cache`, none is used."""
    with tempfile.TemporaryDirectory() as out:
        command = [python, "-m", "tokparity", "check", *arguments, "--out", out, *([] if cache else ["--no-cache"])]
        variables = {"TOKPARITY_CACHE": str(cache)} if cache else {}
        taken = cost(*command, one_core=one_core, exit_codes=(0, 1), **variables)
        return taken, json.loads(Path(out, "report.json").read_text())["results"]
