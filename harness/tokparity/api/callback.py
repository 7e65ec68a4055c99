"""The callback that checks a run of transformers' or TRL's trainers. Importing this module imports transformers."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from accelerate.utils import broadcast_object_list
from transformers import Trainer, TrainerCallback

from tokparity.api import check, with_defaults
from tokparity.api.batches import random_state_kept
from tokparity.api.report import CheckFailedError, Report
from tokparity.api.trainer import COLUMN, LEARNT, TrainerCheck
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.results import Status
from tokparity.core.text import counted, one_line, visible
from tokparity.reporting.answer import remarks
from tokparity.reporting.finding_text import problem_text
from tokparity.reporting.terminal import output_console, say

_WATCHED_ROWS = 32  # a stream is judged after the step in which the first process has had this many rows
_NOT_OPTIONS = ("source", "model", "models", "only", "shard")


class TokparityCallback(TrainerCallback):  # type: ignore[misc]
    """Checks a trainer before its first step, and says at the end whether the model has learnt to stop.

    It takes the keywords of `tokparity.check`. A failure before or in the first steps raises CheckFailedError, on
    every rank. `report` has all that has been checked so far.
    """

    def __init__(self, **options: Any) -> None:
        keywords = [name for name in inspect.signature(check).parameters if name not in _NOT_OPTIONS]
        for name in options:
            if name not in keywords:
                raise TokparityError(f"TokparityCallback has no keyword {name}=. {suggest(name, keywords)}")
        self.report: Report | None = None
        self._options = with_defaults(options)
        self._trainer: Any = None
        self._check: TrainerCheck | None = None  # only the first process has one
        self._stream_due: int | None = None  # the step before which a stream's batches are judged
        self._printed: set[object] = set()

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        self._trainer = _calling_trainer(state)

        def begin() -> Report:
            if self._check:  # the trainer starts again, as after running out of memory
                self._check.stop_watching()
            self._check = TrainerCheck(self._trainer, self._options, train_dataloader)
            return self._check.before_training(watch_stream=True)

        is_watching = self._judge_on_every_rank(begin)
        steps = math.ceil(_WATCHED_ROWS / (args.per_device_train_batch_size * args.gradient_accumulation_steps))
        self._stream_due = state.global_step + steps if is_watching else None

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._stream_due is not None and state.global_step >= self._stream_due:
            self._stream_due = None
            self._judge_on_every_rank(lambda: self._started_check().after_first_steps())

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """This never raises and never waits for another rank, since the model has yet to be saved."""
        if not self._check:
            return
        try:
            if self._check.is_watching:
                self.report = self._check.after_first_steps()
            self.report = self._check.after_training()
            self._print(self.report, _ending(self.report))
        except Exception as error:
            with suppress(Exception):
                say(f"tokparity: not checked whether the model has learnt to stop: {one_line(repr(error))}")
        finally:
            self._check = self._trainer = None

    def _started_check(self) -> TrainerCheck:
        assert self._check
        return self._check

    def _judge_on_every_rank(self, make_report: Callable[[], Report]) -> bool:
        """Check in the first process, and raise a failure in all. Return whether a stream is still being watched."""
        report, problem, is_watching = None, None, False
        if self._trainer.is_world_process_zero():
            try:
                report = make_report()
                is_watching = self._started_check().is_watching and report.ok
                self._print(report, _opening(report, is_watching=is_watching), with_skipped=not is_watching)
            except TokparityError as error:
                problem = str(error)
            except Exception as error:  # the other ranks must still be told, or they would wait for ever
                problem = f"tokparity broke while it checked the trainer: {one_line(repr(error))}"
        if self._trainer.args.world_size > 1:
            report, problem, is_watching = broadcast_object_list([report, problem, is_watching])
        self.report = report
        if self._check and (problem or not is_watching):
            self._check.stop_watching()
        if problem:
            raise TokparityError(problem)
        assert report is not None
        if not report.ok:
            raise CheckFailedError(_failure_message(report), report)
        return is_watching

    def _print(self, report: Report, last_line: str, *, with_skipped: bool = True) -> None:
        """Print the failures, warnings and gaps that have not been printed yet."""
        with random_state_kept(self._trainer):
            console = output_console()
            for problem in report._verdict.problems:
                key = problem.finding.identity, problem.finding.status
                if problem.finding.status in (Status.FAIL, Status.WARN) and key not in self._printed:
                    self._printed.add(key)
                    console.print(problem_text(problem, report.title), "", sep="\n", soft_wrap=True)
            for status, text in remarks(report._verdict):
                if text not in self._printed and (with_skipped or status is not Status.SKIPPED):
                    self._printed.add(text)
                    say(f"{'not checked' if status is Status.SKIPPED else status}: {text}", console=console)
            say(f"tokparity: {last_line}", "bold", console)


def _calling_trainer(state: Any) -> Any:
    """Find the trainer on the stack. A callback is not given it, and only it knows its loss and its rows' messages."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_varnames[:1] == ("self",):
            caller = frame.f_locals.get("self")
            if isinstance(caller, Trainer) and caller.state is state:
                return caller
        frame = frame.f_back
    raise TokparityError("TokparityCallback must be called by a transformers Trainer, or by a subclass of it.")


def _opening(report: Report, *, is_watching: bool) -> str:
    verdict = report._verdict
    if is_watching:
        return "nothing fails so far. The data is a stream, so its labels are judged in the first steps."
    line = f"{verdict.conclusion.why}: {verdict.tally}"
    sampled = max(cell.inputs for cell in report.results if cell.backend == COLUMN and cell.check != "trainer.frozen")
    judged = f"the labels of {counted(sampled, 'example')} were judged" if sampled else "the labels were not checked"
    return f"{line}; {judged}; {report.run.seconds:g} s"


def _ending(report: Report) -> str:
    (cell,) = (cell for cell in report.results if cell.check == LEARNT)
    if cell.status is Status.PASS:
        return "the model has learnt to stop: it ends a finished reply with a stop token"
    if cell.status.ran:
        return "the model has not learnt to stop"
    return f"not checked whether the model has learnt to stop: {cell.reason}"


def _failure_message(report: Report) -> str:
    """The examples have been printed. They are left out here, since they are private and exceptions get reported."""
    findings = report.findings
    failing = [finding for finding in findings if finding.status is Status.FAIL]
    lines = [f"tokparity: {report._verdict.conclusion.why}"]
    for finding in failing or [finding for finding in findings if finding.status is Status.WARN]:
        lines += [f"{finding.summary}  [{finding.code}]", f"  fix: {finding.fix}"]
    lines += dict.fromkeys(cell.reason or "" for cell in report.results if cell.status is Status.ERROR)
    if failing:
        lines.append('To train all the same, pass known=[{"code": CODE, "reason": WHY}] to TokparityCallback.')
    return "\n".join(map(visible, lines))
