"""`python benchmarks/run.py [NAME]...` prints a Markdown table. Both sides of each ratio are measured in this run."""

import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import large
import many_models
import one_model
from gguf_header import header
from history import history
from own_chats import chats
from replies import replies
from servers import servers
from sweep import sweep
from training import callback

BENCHMARKS = {
    function.__name__: function
    for function in (
        sweep,
        one_model.release,
        one_model.vocabulary,
        one_model.startup,
        large.large_release,
        large.quantisations,
        large.added_tokens,
        large.long_template,
        header,
        replies,
        servers,
        chats,
        callback,
        history,
        many_models.sharing,
        many_models.jobs,
        many_models.memory,
    )
}


def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"there is no benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
    if sys.platform != "linux":
        sys.exit("the benchmarks need Linux, since some pin a process to one core.")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    print(f"{processor[1] if processor else platform.machine()}, {cores} cores, Python {platform.python_version()}\n")
    print("| What | Measured | Ratio | Target |\n|---|---|---|---|")
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder:
            print(*BENCHMARKS[name](Path(folder)), sep="\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
