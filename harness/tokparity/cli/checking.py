"""`tokparity check`: the suites, run through pytest with none of the surrounding project's configuration."""

import contextlib
import gc
import io
import os
import shlex
from typing import Any
from unittest import mock

import pytest
from rich.console import Console

from tokparity.backends.workspace import Workers
from tokparity.cache import store
from tokparity.cli.interrupts import raise_if_interrupted
from tokparity.cli.next_step import next_command
from tokparity.cli.progress import ProgressDisplay
from tokparity.cli.selection import lent_workers
from tokparity.config.plan import Plan
from tokparity.config.selection import plan_for
from tokparity.core.errors import TokparityError
from tokparity.core.results import Report
from tokparity.core.storage import SUITES
from tokparity.core.text import one_line
from tokparity.plugin.cells import LENT_WORKERS
from tokparity.plugin.controller import LENT_BUILDER
from tokparity.plugin.options import PLAN
from tokparity.plugin.report_builder import ReportBuilder
from tokparity.reporting.outputs import write_reports
from tokparity.reporting.terminal import output_console, print_report, say
from tokparity.reporting.verdict import RunVerdict

# pytest holds every test of a session, and some engines keep a little of each tokenizer that they have loaded.
_MODELS_IN_A_SESSION = 100
_MODELS_FOR_A_JOB = 12
_WHOLE = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


def run_check(*, keyword: str | None, jobs: int, **options: Any) -> int:
    plan = plan_for(**options)
    store.size_limit()  # a bad value is better heard of before the run than after it
    report, problem = run_plan(plan, keyword=keyword or "", jobs=jobs, workers=lent_workers())
    verdict = RunVerdict(report, strict=plan.strict, require=plan.require)
    try:
        write_reports(report, plan.out)
    finally:
        print_report(output_console(), verdict)
    if problem:
        raise problem
    say(f"reports are in {plan.out}", "dim")
    if command := next_command(verdict, plan):
        say(f"next: {command}", "bold")
    return verdict.conclusion.exit_code


def run_plan(
    plan: Plan, *, keyword: str = "", jobs: int = 1, workers: Workers | None = None
) -> tuple[Report, TokparityError | None]:
    """The report, and what went wrong beside it."""
    builder, problem = ReportBuilder(), None
    with (display := ProgressDisplay(plan, builder)).shown():
        try:
            for part in plan.parts(max(_MODELS_IN_A_SESSION, _MODELS_FOR_A_JOB * jobs)):
                problem = _run_suites(_Handover(part, builder, workers), display, keyword, min(jobs, len(part.rows)))
                if builder.cut_short:
                    break
                raise_if_interrupted()
        except KeyboardInterrupt:
            builder.cut_short = True
    if problem and not builder.cells:
        raise problem
    if not (builder.cells or builder.cut_short or plan.shard):
        raise TokparityError(f"no check ran: -k {keyword} matches no model, backend or check id")
    if notice := builder.tidy_cache(plan):
        say(notice, console=Console(stderr=True))
    return builder.report(plan, keyword=keyword), problem


def _run_suites(handover: "_Handover", display: ProgressDisplay, keyword: str, jobs: int) -> TokparityError | None:
    variables = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    arguments = [str(SUITES), *_own_checks(handover.plan), "-p", "tokparity.plugin", "-k", keyword]
    arguments += ["-c", os.devnull, "--rootdir", str(SUITES), "--noconftest", "-p", "no:cacheprovider"]
    arguments += ["-p", "no:unraisableexception"]  # it collects garbage twice as the session ends
    arguments += ["-q", "--tb=no", "--no-summary", "--capture=no", "--import-mode=importlib"]
    arguments += ["-p", "xdist.plugin", "-n", str(jobs)] if jobs > 1 else []
    output = io.StringIO()
    if handover.builder.cells:
        gc.collect()  # the tests of the session before
    with mock.patch.dict(os.environ, variables), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        code = pytest.main(arguments, plugins=[handover, display])
    if code in _WHOLE and not handover.problem:
        return None
    handover.builder.cut_short = True
    if handover.was_interrupted or handover.problem:
        return handover.problem
    lines = output.getvalue().splitlines()
    internal = [line for line in lines if "INTERNALERROR" in line]
    return TokparityError(f"pytest broke: {one_line(internal[-1])}" if internal else one_line(" ".join(lines)))


def _own_checks(plan: Plan) -> list[str]:
    """Their `assert` shows its values, and they may import what lies beside them."""
    paths = [path.resolve() for path in plan.checks]
    folders = shlex.join(str(path if path.is_dir() else path.parent) for path in paths)
    return [*map(str, paths), "-o", f"pythonpath={folders}"] if paths else ["--assert=plain"]


class _Handover:
    """A pytest plugin that gives the session what the command has."""

    def __init__(self, plan: Plan, builder: ReportBuilder, workers: Workers | None) -> None:
        self.plan, self.builder, self.workers = plan, builder, workers
        self.was_interrupted = False
        self.problem: TokparityError | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[PLAN], config.stash[LENT_BUILDER] = self.plan, self.builder
        if self.workers:
            config.stash[LENT_WORKERS] = self.workers

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            why = one_line(" ".join(line[1:] for line in report.longreprtext.splitlines() if line.startswith("E ")))
            self.problem = TokparityError(f"{report.nodeid or 'a file of --checks'} cannot be imported: {why}")

    def pytest_runtest_logstart(self) -> None:
        raise_if_interrupted()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.was_interrupted = excinfo.type is KeyboardInterrupt  # pytest also comes here when collection fails
