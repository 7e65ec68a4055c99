"""`tokparity check`: the suites, run through pytest with none of the surrounding project's configuration."""

from __future__ import annotations

import contextlib
import gc
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console
from rich.text import Text

from tokparity.backends.backend import Workers
from tokparity.cache import store
from tokparity.cli.progress import ProgressDisplay
from tokparity.cli.selection import chosen_manifest
from tokparity.errors import TokparityError
from tokparity.locations import SUITES
from tokparity.plan import Plan, choose_seed, parse_shard
from tokparity.plugin.cells import LENT_WORKERS
from tokparity.plugin.controller import LENT_GATHERING
from tokparity.plugin.gathering import Gathering
from tokparity.plugin.options import PLAN
from tokparity.reporting.outputs import write_reports
from tokparity.reporting.terminal import output_console, print_report
from tokparity.reporting.verdict import verdict
from tokparity.results import Report
from tokparity.text import one_line, visible

# pytest holds every test of a session, and some engines keep a little of each tokenizer that they have loaded.
_MODELS_IN_A_SESSION = 100
_MODELS_FOR_A_JOB = 12


def run_check(
    *, model: str | None, models: Path | None, gguf: tuple[str, ...], revision: str | None, against: str | None,
    name: str | None, keyword: str | None, jobs: int, seed: int | None, shard: str | None, **options: Any,
) -> int:  # fmt: skip
    manifest = chosen_manifest(model, models, gguf, revision, against=against, name=name)
    seed = choose_seed(options["profile"], seed)
    plan = Plan(manifest=manifest, seed=seed, shard=parse_shard(shard), **options).checked()
    store.size_limit()  # a bad value is better heard of before the run than after it
    report, problem = run_plan(plan, keyword=keyword or "", jobs=jobs)
    result, console = verdict(report, strict=plan.strict, require=plan.require), output_console()
    try:
        write_reports(report, plan.out)
    finally:
        print_report(console, report, result)
    if problem:
        raise problem
    console.print(Text(visible(f"reports are in {plan.out}"), style="dim"), soft_wrap=True)
    return result.exit_code


def run_plan(
    plan: Plan, *, keyword: str = "", jobs: int = 1, workers: Workers | None = None
) -> tuple[Report, TokparityError | None]:
    """The report, and what went wrong beside it."""
    gathering, problem = Gathering(), None
    with ProgressDisplay(len(plan.rows)) as display:
        try:
            for part in plan.parts(max(_MODELS_IN_A_SESSION, _MODELS_FOR_A_JOB * jobs)):
                problem = _run_suites(_Handover(part, gathering, workers), display, keyword, min(jobs, len(part.rows)))
                if gathering.cut_short:
                    break
        except KeyboardInterrupt:
            gathering.cut_short = True
    if problem and not gathering.cells:
        raise problem
    if not (gathering.cells or gathering.cut_short or plan.shard):
        raise TokparityError(f"no check ran: -k {keyword} matches no model, backend or check id")
    if notice := gathering.tidy_cache(plan):
        Console(stderr=True).print(Text(visible(notice)), soft_wrap=True)
    return gathering.report(plan, keyword=keyword), problem


def _run_suites(handover: _Handover, display: ProgressDisplay, keyword: str, jobs: int) -> TokparityError | None:
    variables = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    arguments = [str(SUITES), "-p", "tokparity.plugin", *(["-k", keyword] if keyword else [])]
    arguments += ["-c", os.devnull, "--rootdir", str(SUITES), "--noconftest", "-p", "no:cacheprovider"]
    arguments += ["-q", "--tb=no", "--no-summary", "--capture=no", "--assert=plain", "--import-mode=importlib"]
    arguments += ["-p", "xdist.plugin", "-n", str(jobs)] if jobs > 1 else []
    output = io.StringIO()
    gc.collect()  # the tests of the session before
    with _environment(variables), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        code = pytest.main(arguments, plugins=[handover, display])
    if code in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        return None
    handover.gathering.cut_short = True
    if handover.was_interrupted:
        return None
    lines = output.getvalue().splitlines()
    internal = [line for line in lines if "INTERNALERROR" in line]
    return TokparityError(f"pytest broke: {one_line(internal[-1])}" if internal else one_line(" ".join(lines)))


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


class _Handover:
    """A pytest plugin that gives the session what the command has."""

    def __init__(self, plan: Plan, gathering: Gathering, workers: Workers | None) -> None:
        self.plan, self.gathering, self.workers = plan, gathering, workers
        self.was_interrupted = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[PLAN], config.stash[LENT_GATHERING] = self.plan, self.gathering
        if self.workers:
            config.stash[LENT_WORKERS] = self.workers

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.was_interrupted = excinfo.type is KeyboardInterrupt  # pytest also comes here when collection fails
