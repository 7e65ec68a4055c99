"""The subprocess in which `tokparity.check` runs pytest, so that the caller's own pytest and CUDA are left alone.

It is started as `python -m tokparity.api.child KEYWORD JOBS`, where KEYWORD is pytest's -k, and reads the plan from
standard input. It leaves either a report or an error message in the plan's folder, and exits with 0 in both cases.
"""

import gc
import json
import sys

from tokparity.api.running import PROBLEM
from tokparity.backends.memory import collect_rarely
from tokparity.cli.checking import run_plan
from tokparity.config.plan import Plan
from tokparity.core.errors import TokparityError
from tokparity.core.storage import write_atomically
from tokparity.reporting.folder import REPORT
from tokparity.reporting.outputs import report_json

if __name__ == "__main__":
    collect_rarely()
    plan = Plan.model_validate_json(sys.stdin.buffer.read())
    try:
        report, problem = run_plan(plan, keyword=sys.argv[1], jobs=int(sys.argv[2]))
        if problem:
            raise problem
        write_atomically(plan.out / REPORT, report_json(report))
    except TokparityError as error:
        write_atomically(plan.out / PROBLEM, json.dumps(str(error)))
    gc.freeze()  # otherwise the collector walks through every vocabulary at exit
