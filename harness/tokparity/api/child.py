"""The process of `tokparity.check`: `python -m tokparity.api.child KEYWORD JOBS`, with the plan on standard input."""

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
