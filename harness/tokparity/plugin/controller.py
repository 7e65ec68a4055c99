"""The hooks of the one process that gathers the cells, and under plain pytest writes the reports."""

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

LENT_BUILDER = pytest.StashKey[ReportBuilder]()  # that of a command which makes the report itself


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        builder = config.stash.get(LENT_BUILDER, None) or ReportBuilder()
        config.pluginmanager.register(_Controller(builder))
        if LENT_BUILDER not in config.stash:
            config.pluginmanager.register(_Reporter(config, builder))


class _Controller:
    def __init__(self, builder: ReportBuilder) -> None:
        self.builder, self.expected_before = builder, builder.expected

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        """Give all the cells of an entry to one of xdist's workers, since its GGUFs share results.

        xdist's own schedulers override `_split_scope` too. `--dist loadgroup` would change test ids, and so break --lf.
        """
        from xdist.scheduler import LoadScopeScheduling

        entries = cache(lambda: {row.name: row.entry.name for row in plan_of(config).rows})

        class ByEntry(LoadScopeScheduling):  # type: ignore[misc]
            def _split_scope(self, nodeid: str) -> str:
                model = model_of(nodeid)
                return entries().get(model, model) if model else nodeid

        return ByEntry(config, log) if config.getvalue("dist") == "load" else None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.builder.expected = self.expected_before + sum(model_of(node_id) is not None for node_id in ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.builder.expected = self.expected_before + sum(key_of(item) is not None for item in session.items)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if sent := vars(report).pop("tokparity", None):  # pytest keeps every report
            self.builder.add(CellMessage.model_validate(json.loads(sent)))


class _Reporter:
    def __init__(self, config: pytest.Config, builder: ReportBuilder) -> None:
        self.config, self.builder = config, builder
        self.report: Report | None = None
        self.trouble = ""

    def pytest_collection_finish(self) -> None:
        if PLAN in self.config.stash and not self.config.option.collectonly:
            clear_report_folder(plan_of(self.config).out)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if any(map(model_of, ids)):
            clear_report_folder(plan_of(self.config).out)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option, plan = self.config.option, self.config.stash.get(PLAN, None)
        # An empty shard writes a report too, or `merge` would take it for missing.
        if plan and plan.shard and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        elif not self.builder.cells:
            return
        plan = plan_of(self.config)
        self.report = self.builder.report(plan, keyword=option.keyword, only_failed=getattr(option, "lf", False))
        is_wrong = RunVerdict(self.report, require=plan.require).conclusion.exit_code != 0
        try:
            write_reports(self.report, plan.out)
            self.trouble = self.builder.tidy_cache(plan)
        except TokparityError as error:
            self.trouble, is_wrong = str(error), True
        if is_wrong and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.report:
            console, plan = output_console(), plan_of(self.config)
            with console.capture() as captured:
                print_report(console, RunVerdict(self.report, strict=plan.strict, require=plan.require))
            terminalreporter.write(f"\n{captured.get()}{self.trouble}")
