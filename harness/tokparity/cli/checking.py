"""`tokparity check`: the suites, run through pytest with none of the surrounding project's configuration."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from tokparity.backends.backend import Workers
from tokparity.cli.selection import chosen_manifest
from tokparity.errors import TokparityError
from tokparity.locations import SUITES
from tokparity.plan import Plan, choose_seed, parse_shard
from tokparity.plugin import controller
from tokparity.plugin.cells import LENT_WORKERS
from tokparity.plugin.checks import model_of
from tokparity.plugin.options import PLAN
from tokparity.reporting.terminal import output_console, print_report
from tokparity.reporting.verdict import verdict
from tokparity.results import Report
from tokparity.text import one_line, visible


def run_check(
    *, model: str | None, models: Path | None, gguf: tuple[str, ...], revision: str | None, against: str | None,
    keyword: str | None, jobs: int, seed: int | None, shard: str | None, **options: Any,
) -> int:  # fmt: skip
    manifest = chosen_manifest(model, models, gguf, revision, against)
    seed = choose_seed(options["profile"], seed)
    plan = Plan(manifest=manifest, seed=seed, shard=parse_shard(shard), **options).checked()
    report, problem = run_plan(plan, keyword=keyword, jobs=jobs)
    result, console = verdict(report, strict=plan.strict, require=plan.require), output_console()
    print_report(console, report, result)
    if problem:
        raise problem
    console.print(Text(visible(f"reports are in {plan.out}"), style="dim"), soft_wrap=True)
    return result.exit_code


def run_plan(
    plan: Plan, *, keyword: str | None = None, jobs: int = 1, workers: Workers | None = None
) -> tuple[Report, TokparityError | None]:
    """The report, and what went wrong beside it."""
    arguments = ["-k", keyword] if keyword else []
    if (jobs := min(jobs, len(plan.rows))) > 1:
        arguments += ["-p", "xdist.plugin", "-n", str(jobs)]
    gathered, pytest_output = _run_suites(_Display(plan, workers), arguments)
    if not gathered or not gathered.report:
        if keyword and "deselected" in pytest_output:
            raise TokparityError(f"no check ran: -k {keyword} matches no model, backend or check id")
        raise TokparityError(f"no check ran: {one_line(pytest_output)}")
    if gathered.notice:
        Console(stderr=True).print(Text(visible(gathered.notice)), soft_wrap=True)
    if internal := [line for line in pytest_output.splitlines() if "INTERNALERROR" in line or "crashed" in line]:
        return gathered.report, TokparityError(f"pytest broke: {one_line(internal[-1])}")
    return gathered.report, gathered.write_error


def _run_suites(display: _Display, arguments: list[str]) -> tuple[controller.Controller | None, str]:
    variables = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    isolated = ["-c", os.devnull, "--rootdir", str(SUITES), "--noconftest", "-p", "no:cacheprovider"]
    quiet = ["-q", "--tb=no", "--no-summary", "--capture=no", "--assert=plain", "--import-mode=importlib"]
    output = io.StringIO()
    with display, _environment(variables), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        pytest.main([str(SUITES), "-p", "tokparity.plugin", *isolated, *quiet, *arguments], plugins=[display])
    return display.controller, output.getvalue()


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


class _Display(contextlib.AbstractContextManager["_Display"]):
    """Hands the plan to pytest and shows progress: a bar in a terminal, else a line for each model."""

    def __init__(self, plan: Plan, workers: Workers | None) -> None:
        self.plan, self.workers = plan, workers
        self.controller: controller.Controller | None = None
        self.console = Console(file=Console(stderr=True).file)  # the stream itself, before it is redirected
        self.progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self.console.is_terminal,
        )
        self.task = self.progress.add_task("starting", total=None)
        self.announced: set[str] = set()

    def __enter__(self) -> _Display:
        self.progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.progress.stop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[PLAN] = self.plan
        if self.workers:
            config.stash[LENT_WORKERS] = self.workers

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.controller = session.config.pluginmanager.get_plugin(controller.NAME)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if not self.controller or not (model := model_of(nodeid)):
            return
        cell = visible(nodeid.partition("[")[2][:-1])
        self.progress.update(
            self.task, total=self.controller.expected, completed=len(self.controller.cells), description=cell
        )
        if not self.console.is_terminal and model not in self.announced:
            self.announced.add(model)
            self.console.print(
                Text(f"checking {visible(model)} ({len(self.announced)}/{len(self.plan.rows)})"), soft_wrap=True
            )
