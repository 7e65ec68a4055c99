"""The hooks of pytest's main process, which gathers the cells' results and, under plain pytest, writes the reports."""

import json
from functools import cache
from typing import Any

import pytest

from tokparity.core.errors import TokparityError
from tokparity.core.results import Report
from tokparity.plugin.cells import key_of
from tokparity.plugin.declaring import model_of
from tokparity.plugin.options import PLAN, clear_report_folder, plan_of
from tokparity.plugin.outcome import CellMessage
from tokparity.plugin.report_builder import ReportBuilder
from tokparity.reporting.outputs import write_reports
from tokparity.reporting.terminal import output_console, print_report
from tokparity.reporting.verdict import RunVerdict

LENT_BUILDER = pytest.StashKey[ReportBuilder]()  # a tokparity command sets this, and then writes the reports itself


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):  # this is one of xdist's workers
        return
    builder = config.stash.get(LENT_BUILDER, None) or ReportBuilder()
    config.pluginmanager.register(_Controller(builder))
    if LENT_BUILDER not in config.stash:
        config.pluginmanager.register(_Reporter(config, builder))


class _Controller:
    """Hands out the cells to xdist's workers, and passes each result to the report's builder."""

    def __init__(self, builder: ReportBuilder) -> None:
        self.builder = builder
        self.expected_before = builder.expected  # a lent builder may have the cells of an earlier pytest session

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        """Give all the cells of an entry in models.yaml to the same worker, since its GGUFs share results.

        xdist's own schedulers override `_split_scope` too. `--dist loadgroup` would change test ids, and so break --lf.
        """
        from xdist.scheduler import LoadScopeScheduling

        @cache
        def entry_names() -> dict[str, str]:
            return {row.name: row.entry.name for row in plan_of(config).rows}

        class ByEntry(LoadScopeScheduling):  # type: ignore[misc]
            def _split_scope(self, nodeid: str) -> str:
                model = model_of(nodeid)
                return entry_names().get(model, model) if model else nodeid

        return ByEntry(config, log) if config.getvalue("dist") == "load" else None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.builder.expected = self.expected_before + sum(model_of(node_id) is not None for node_id in ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.builder.expected = self.expected_before + sum(key_of(item) is not None for item in session.items)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        message = vars(report).pop("tokparity", None)  # removed to save memory, since pytest keeps every report
        if message:
            self.builder.add(CellMessage.model_validate(json.loads(message)))


class _Reporter:
    """Writes the reports, prints the summary and sets the exit status, where no tokparity command does."""

    def __init__(self, config: pytest.Config, builder: ReportBuilder) -> None:
        self.config = config
        self.builder = builder
        self.report: Report | None = None
        self.trouble = ""  # what went wrong in writing the reports or tidying the cache

    def pytest_collection_finish(self) -> None:
        if PLAN in self.config.stash and not self.config.option.collectonly:
            clear_report_folder(plan_of(self.config).out)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if any(map(model_of, ids)):
            clear_report_folder(plan_of(self.config).out)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = self.config.option
        plan = self.config.stash.get(PLAN, None)
        # An empty shard writes a report too, or `merge` would take it for missing.
        if plan and plan.shard and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        elif not self.builder.cells:
            return
        plan = plan_of(self.config)
        self.report = self.builder.report(plan, keyword=option.keyword, only_failed=getattr(option, "lf", False))
        has_failed = RunVerdict(self.report, require=plan.require, fail_on=plan.fail_on).conclusion.exit_code != 0
        try:
            write_reports(self.report, plan.out)
            self.trouble = self.builder.tidy_cache(plan)
        except TokparityError as error:
            self.trouble = str(error)
            has_failed = True
        if has_failed and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.report:
            console = output_console()
            plan = plan_of(self.config)
            verdict = RunVerdict(self.report, strict=plan.strict, require=plan.require, fail_on=plan.fail_on)
            with console.capture() as captured:
                print_report(console, verdict, verbose=self.config.option.verbose > 0, folder=plan.out)
            terminalreporter.write(f"\n{captured.get()}{self.trouble}")
