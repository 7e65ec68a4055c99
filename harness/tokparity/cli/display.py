"""Showing the progress of `tokparity check`."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from tokparity.config.plan import Plan
from tokparity.core import progress
from tokparity.core.results import FILES
from tokparity.core.text import visible
from tokparity.plugin.declaring import model_of
from tokparity.plugin.report_builder import ReportBuilder
from tokparity.reporting.terminal import say

QUIET_SECONDS = 20.0  # a log is told how far the run has come after this long, and then half as often each time
_LONGEST_QUIET = 480.0  # some CI services end a job that prints nothing for ten minutes
_LABELS = {"loading.files": "getting and reading the files", "loading.engine": "loading"}


class ProgressDisplay:
    """A pytest plugin that shows a bar in a terminal. In a log it prints a line for each model and each long step."""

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
        self.model = ""
        self.last_logged = ""

    @contextmanager
    def shown(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(progress.listening(self._show_step))
            if self.console.is_terminal:
                stack.enter_context(self.bar)
            else:
                ended = threading.Event()
                stack.callback(ended.set)
                threading.Thread(target=self._log_long_waits, args=[ended], daemon=True).start()
            yield

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        model = model_of(nodeid)
        if not model:
            return
        self.model = model
        if model not in self.begun:
            self.begun.add(model)
            if not self.console.is_terminal:
                say(f"checking {model} ({len(self.begun)}/{len(self.plan.rows)})", console=self.console)
        _, backend, check = nodeid[:-1].rsplit("/", 2)
        engine = "" if backend == FILES else f" in {self.plan.title(backend)}"
        self.doing = f"{model}: {_LABELS.get(check, check)}{engine}"
        done, total = len(self.builder.cells), self.builder.expected
        self.bar.update(self.task, completed=done, total=total, description=visible(self.doing))

    def _show_step(self, step: str, is_worth_a_line: bool) -> None:
        self.doing = f"{self.model}: {step}"
        self.bar.update(self.task, description=visible(self.doing))
        if is_worth_a_line and not self.console.is_terminal:
            self._log_step()

    def _log_step(self) -> None:
        if self.doing != self.last_logged:
            self.last_logged = self.doing
            say(f"  {self.doing}", console=self.console)

    def _log_long_waits(self, ended: threading.Event) -> None:
        begun, wait = 1, QUIET_SECONDS
        while not ended.wait(wait):
            if len(self.begun) <= begun:
                self._log_step()
                wait = min(2 * wait, _LONGEST_QUIET)
            begun = len(self.begun)
