"""Showing how far long work has come: a bar in a terminal, else a line for each model and each long wait."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from tokparity.config.plan import Plan
from tokparity.core.results import FILES
from tokparity.core.text import visible
from tokparity.plugin.declaring import model_of
from tokparity.plugin.report_builder import ReportBuilder
from tokparity.reporting.terminal import say

QUIET_SECONDS = 20.0  # after which a log is told that the run is alive
_LOADING = {"loading.files": "getting and reading the files", "loading.engine": "loading"}


@contextmanager
def waiting_for(what: str) -> Iterator[None]:
    with Console(stderr=True).status(Text(visible(what))):
        yield


class ProgressDisplay:
    """A pytest plugin."""

    def __init__(self, plan: Plan, builder: ReportBuilder) -> None:
        self.plan = plan
        self.builder = builder
        self.console = Console(file=Console(stderr=True).file)  # the stream itself, before it is redirected
        self.bar = Progress(
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.doing = "starting"
        self.task = self.bar.add_task(self.doing, total=None)
        self.begun: set[str] = set()

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self.console.is_terminal:
            with self.bar:
                yield
            return
        threading.Thread(target=self._tell_until, args=[ended := threading.Event()], daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if not (model := model_of(nodeid)):
            return
        if model not in self.begun:
            self.begun.add(model)
            if not self.console.is_terminal:
                say(f"checking {model} ({len(self.begun)}/{len(self.plan.rows)})", console=self.console)
        _, backend, check = nodeid[:-1].rsplit("/", 2)
        self.doing = f"{model}: {_LOADING.get(check, check)}" + (
            "" if backend == FILES else f" in {self.plan.title(backend)}"
        )
        done, total = len(self.builder.cells), self.builder.expected
        self.bar.update(self.task, completed=done, total=total, description=visible(self.doing))

    def _tell_until(self, ended: threading.Event) -> None:
        begun = 1
        while not ended.wait(QUIET_SECONDS):
            if len(self.begun) <= begun:
                say(f"  still at work ({self.doing})", console=self.console)
            begun = len(self.begun)
