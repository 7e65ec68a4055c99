"""`tokparity check`: running the suites, and suggesting the next command.

The suites run through pytest, with none of the surrounding project's configuration.
"""

import contextlib
import gc
import io
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
from rich.console import Console

from tokparity.backends.workspace import Workers
from tokparity.cache import store
from tokparity.cli.display import ProgressDisplay
from tokparity.cli.interrupts import raise_if_interrupted
from tokparity.cli.reports import run_gate, update_command
from tokparity.cli.selection import lent_workers
from tokparity.cli.waiting import waiting_for
from tokparity.config.plan import Plan
from tokparity.config.selection import plan_for
from tokparity.core.errors import TokparityError
from tokparity.core.results import CONVERT, Report
from tokparity.core.storage import SUITES, local_path
from tokparity.core.text import one_line, shell_word
from tokparity.plugin.cells import LENT_WORKERS
from tokparity.plugin.controller import LENT_BUILDER
from tokparity.plugin.options import PLAN
from tokparity.plugin.report_builder import ReportBuilder
from tokparity.reporting.baseline import read_baseline
from tokparity.reporting.folder import REPORT
from tokparity.reporting.outputs import write_reports
from tokparity.reporting.terminal import output_console, print_report, say
from tokparity.reporting.verdict import RunVerdict

# pytest holds every test of a session, and some engines keep a little of each tokenizer that they have loaded.
_MODELS_IN_A_SESSION = 100
_MODELS_FOR_A_JOB = 12
_FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


def run_check(*, keyword: str | None, jobs: int, verbose: bool, baseline: Path | None, **options: Any) -> int:
    with waiting_for("starting"):
        plan = plan_for(**options)
    if baseline:
        _require_gate(plan, baseline)
    store.size_limit()  # it raises on a bad setting, which is better reported before the run than after it
    report, problem = run_plan(plan, keyword=keyword or "", jobs=jobs, workers=lent_workers())
    verdict = RunVerdict(report, strict=plan.strict, require=plan.require, fail_on=plan.fail_on)
    try:
        write_reports(report, plan.out)
    finally:
        print_report(output_console(), verdict, verbose=verbose, folder=plan.out)
    if problem:
        raise problem
    say(f"reports are in {plan.out}", "dim")
    if baseline and verdict.conclusion.exit_code != 2:
        say("")
        return run_gate(report=plan.out / REPORT, baseline=baseline, strict=plan.strict, fail_on=plan.fail_on)
    if command := next_command(verdict, plan):
        say(f"next: {command}", "bold")
    return verdict.conclusion.exit_code


def _require_gate(plan: Plan, baseline: Path) -> None:
    """Raise before the run if its report could not be compared with this baseline."""
    if plan.shard and plan.shard.count > 1:
        raise TokparityError("--baseline needs a whole run. Join the shards with `tokparity merge`, and gate that.")
    if not baseline.exists():
        way_out = f"run the check without --baseline, and then `{update_command(plan.out / REPORT, baseline)}`"
        raise TokparityError(f"{baseline}: no such file. To make it, {way_out}.")
    read_baseline(baseline)


def run_plan(
    plan: Plan, *, keyword: str = "", jobs: int = 1, workers: Workers | None = None
) -> tuple[Report, TokparityError | None]:
    """Run the suites. Return the report, and the error that cut the run short if there was one."""
    builder = ReportBuilder()
    display = ProgressDisplay(plan, builder)
    problem = None
    with display.shown():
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
    """Run one pytest session, and return the error that broke it, if any."""
    variables = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    arguments = [str(SUITES), *_arguments_for_own_checks(handover.plan), "-p", "tokparity.plugin", "-k", keyword]
    arguments += ["-c", os.devnull, "--rootdir", str(SUITES), "--noconftest", "-p", "no:cacheprovider"]
    arguments += ["-p", "no:unraisableexception"]  # it collects garbage twice as the session ends
    arguments += ["-q", "--tb=no", "--no-summary", "--capture=no", "--import-mode=importlib"]
    if jobs > 1:
        arguments += ["-p", "xdist.plugin", "-n", str(jobs)]
    output = io.StringIO()
    if handover.builder.cells:
        gc.collect()  # it frees the tests of the previous session
    with mock.patch.dict(os.environ, variables), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        code = pytest.main(arguments, plugins=[handover, display])
    if code in _FINISHED and not handover.problem:
        return None
    handover.builder.cut_short = True
    if handover.was_interrupted or handover.problem:
        return handover.problem
    lines = output.getvalue().splitlines()
    internal = [line for line in lines if "INTERNALERROR" in line]
    return TokparityError(f"pytest broke: {one_line(internal[-1])}" if internal else one_line(" ".join(lines)))


def _arguments_for_own_checks(plan: Plan) -> list[str]:
    """Have pytest collect the user's checks, show the values in their asserts, and let them import their neighbours."""
    if not plan.checks:
        return ["--assert=plain"]
    paths = [path.resolve() for path in plan.checks]
    folders = shlex.join(str(path if path.is_dir() else path.parent) for path in paths)
    return [*map(str, paths), "-o", f"pythonpath={folders}"]


class _Handover:
    """A pytest plugin that gives a session its plan, report builder and workers, and notes why it ended early."""

    def __init__(self, plan: Plan, builder: ReportBuilder, workers: Workers | None) -> None:
        self.plan = plan
        self.builder = builder
        self.workers = workers
        self.was_interrupted = False
        self.problem: TokparityError | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[PLAN] = self.plan
        config.stash[LENT_BUILDER] = self.builder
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


def next_command(verdict: RunVerdict, plan: Plan) -> str | None:
    """Suggest the command that most likely follows a check, except after an error, which gives its own way out."""
    if verdict.conclusion.exit_code == 2:
        return None
    return " ".join(["tokparity", *map(shell_word, _next_arguments(verdict, plan))])


def _next_arguments(verdict: RunVerdict, plan: Plan) -> list[str]:
    """Suggest `fix` if it can repair the finding that comes first, else `explain`. A clean run is merged or gated."""
    cause = verdict.first_to_fix
    if not cause:
        return _merge_or_gate_arguments(plan)
    finding = cause.finding
    for model in dict.fromkeys(cell.model for cell in cause.cells):
        info = verdict.report.models[model]
        has_no_file_to_edit = info.gguf == CONVERT and finding.blame == "conversion"
        can_be_fixed = finding.safety == "safe" and not info.is_adapter and not has_no_file_to_edit
        if can_be_fixed and (arguments := _fix_arguments(plan, model)):
            return arguments
    return ["explain", finding.code]


def _fix_arguments(plan: Plan, model: str) -> list[str] | None:
    """Return the arguments of `tokparity fix` for a row, or None if `fix` would not reach the file at fault."""
    row = next(row for row in plan.rows if row.name == model)
    entry, manifest = row.entry, plan.manifest
    is_unlisted = row.gguf and not entry.gguf  # the GGUF was found in the model's folder
    is_remote = row.is_gguf_elsewhere and row.gguf != CONVERT
    if is_remote or (manifest.path and (is_unlisted or row.gguf == CONVERT)):
        return None
    ggufs = [str(entry.hf)] if is_unlisted else [source for source in entry.gguf if source != CONVERT]
    out = _unused_folder(local_path(source, manifest.folder) for source in (entry.hf, *ggufs) if source)
    if manifest.path:
        return ["fix", entry.name, "--models", str(manifest.path), "--out", out]
    arguments = ["fix", entry.hf or ggufs.pop(0)]
    for source in ggufs:
        arguments += [source] if manifest.globbed else ["--gguf", source]
    if entry.revision:
        arguments += ["--revision", entry.revision]
    if entry.use:
        arguments += ["--use", ",".join(entry.use)]
    return [*arguments, "--out", out]


def _unused_folder(inputs: Iterable[Path]) -> str:
    """Name a folder that does not exist yet, and that lies in none of the inputs."""
    first_choice = "fixed"
    enclosing = [path.resolve() for path in inputs if Path.cwd().is_relative_to(path.resolve())]
    if enclosing:
        outermost = min(enclosing)
        first_choice = f"{os.path.relpath(outermost.parent)}/{outermost.name}-fixed"
    names = [first_choice, *(f"{first_choice}-{number}" for number in range(2, 1000))]
    return next(name for name in names if not Path(name).exists())


def _merge_or_gate_arguments(plan: Plan) -> list[str]:
    if plan.shard:
        return ["merge", str(plan.out.parent), "--out", "merged"]
    arguments = ["gate", str(plan.out / REPORT), "--baseline"]
    baselines = [*Path().glob("*baseline*.json"), *plan.out.glob("*baseline*.json")]
    if baselines:  # an existing baseline must never be overwritten on our advice
        return [*arguments, str(min(baselines))]
    return [*arguments, "baseline.json", "--update"]
