"""Showing how far a check has come: a bar in a terminal, else a line for each model."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from tokparity.plugin.declaring import model_of
from tokparity.reporting.terminal import say
from tokparity.text import visible


class ProgressDisplay:
    """A pytest plugin."""

    def __init__(self, models: int) -> None:
        self.models = models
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
        self.task = self.progress.add_task("starting", total=models)
        self.begun: set[str] = set()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if not (model := model_of(nodeid)):
            return
        if model not in self.begun:
            self.begun.add(model)
            if not self.console.is_terminal:
                say(f"checking {model} ({len(self.begun)}/{self.models})", console=self.console)
        cell = visible(nodeid.partition("[")[2][:-1])
        self.progress.update(self.task, completed=len(self.begun) - 1, description=cell)
