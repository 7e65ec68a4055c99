"""`python -m mutation`, with tests/ on PYTHONPATH: every mutation, and the figures."""

import argparse
import sys
import tempfile
from pathlib import Path

from mutation.trial import Effect, run_trials

parser = argparse.ArgumentParser(prog="mutation")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--sample", type=int, help="run only this many, drawn by the seed")
parser.add_argument(
    "--only", default="", help="run only the mutations that this pattern finds, such as '^unigram, gguf'"
)
parser.add_argument("--keep", type=Path, help="a new folder in which to leave the releases and the report")
parser.add_argument("--verbose", action="store_true", help="list every mutation")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    trials = run_trials(
        (options.keep or Path(scratch)).absolute(), seed=options.seed, sample=options.sample, only=options.only
    )
for trial in trials:
    if trial.is_wrong or options.verbose:
        print("WRONG" if trial.is_wrong else "right", trial)
for effect in Effect:
    own = [trial for trial in trials if trial.effect is effect]
    failed, reported = sum("fail" in trial.alarms.values() for trial in own), sum(bool(trial.alarms) for trial in own)
    print(f"{len(own)} {effect}: {failed} fail, {reported - failed} warn, {len(own) - reported} pass")
sys.exit(any(trial.is_wrong for trial in trials))
