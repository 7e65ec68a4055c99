"""Gathering the cells into a report, in the one process that writes files."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import pytest

from tokparity import __version__
from tokparity.cache import store
from tokparity.errors import TokparityError
from tokparity.plan import Plan
from tokparity.plugin.cells import key_of
from tokparity.plugin.checks import model_of
from tokparity.plugin.options import PLAN, plan_of
from tokparity.plugin.outcome import Message
from tokparity.reporting.outputs import write_reports
from tokparity.reporting.terminal import output_console, print_report
from tokparity.reporting.verdict import verdict
from tokparity.results import BackendInfo, Cell, ModelInfo, Report, RunInfo, Shard, StaleKnown, Status
from tokparity.storage import digest

NAME = "tokparity-controller"


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Controller(config), NAME)


def _joined(infos: set[BackendInfo]) -> BackendInfo:
    """Remote workers may not all have the same version."""
    versions = sorted(info.version for info in infos if info.version)
    install = max(info.install or "" for info in infos)
    return BackendInfo(version=", ".join(versions) or None, install=install or None)


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.started, self.clock = datetime.now(UTC), time.monotonic()
        self.expected = 0
        self.cells: list[Cell] = []
        self.rules: dict[str, str] = {}
        self.models: dict[str, ModelInfo] = {}
        self.engines: dict[str, set[BackendInfo]] = defaultdict(set)
        self.notice = ""
        self.interrupted = False
        self.has_plan_from_the_start = PLAN in config.stash
        self.report: Report | None = None
        self.write_error: TokparityError | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        from tokparity.plugin.scheduling import ByModel

        return ByModel(config, log) if config.getvalue("dist") == "load" else None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.expected = sum(model_of(node_id) is not None for node_id in ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.expected = sum(key_of(item) is not None for item in session.items)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if sent := vars(report).pop("tokparity", None):  # pytest keeps every report
            message = Message.model_validate(json.loads(sent))
            self.cells.append(message.cell)
            if message.engine:
                self.engines[message.cell.backend].add(message.engine)
            self.rules.setdefault(message.cell.check, message.rule)
            earlier = self.models.get(message.cell.model, message.model)
            self.models[message.cell.model] = earlier.model_copy(
                update={"tokens": earlier.tokens | message.model.tokens}
            )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # Even with no cells, or the report of the run before would stand for this one. Only `tokparity check` has its
        # plan before any test, and under plain pytest the tests may be no checks at all.
        has_checks = bool(self.expected) or self.has_plan_from_the_start
        self.interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED and has_checks
        if not self.cells and not self._is_empty_shard(session) and not self.interrupted:
            return
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        plan = plan_of(self.config)
        self.report = self._report(plan)
        try:
            write_reports(self.report, plan.out)
        except TokparityError as error:
            self.write_error = error
        try:
            if not plan.no_cache and not all(cell.cached or not cell.status.ran for cell in self.cells):
                store.tidy()
        except TokparityError as error:
            self.notice = f"the results were not cached: {error}. Set TOKPARITY_CACHE to a writable folder with room."
        if not session.exitstatus and (self.write_error or verdict(self.report, require=plan.require).exit_code):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.report:
            console, plan = output_console(), plan_of(self.config)
            with console.capture() as captured:
                print_report(console, self.report, verdict(self.report, strict=plan.strict, require=plan.require))
            terminalreporter.write(f"\n{captured.get()}{self.write_error or self.notice}")

    def _is_empty_shard(self, session: pytest.Session) -> bool:
        """It writes a report too, or `merge` would take it for missing."""
        plan = self.config.stash.get(PLAN, None)
        return bool(plan and plan.shard) and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED

    def _shard(self, plan: Plan) -> Shard | None:
        names = sorted(entry.name for entry in plan.manifest.contents.models)
        selection = digest(names, sorted(plan.only), sorted(plan.backends), self.config.option.keyword)
        return plan.shard and plan.shard.model_copy(update={"selection": selection[:12]})

    def _report(self, plan: Plan) -> Report:
        order = {row.name: index for index, row in enumerate(plan.rows)}
        complete = len(self.cells) >= self.expected and (bool(self.cells) or not self.interrupted)
        return Report(
            schema=1,
            complete=complete,
            run=RunInfo(
                tokparity=__version__,
                started=self.started.strftime("%Y-%m-%dT%H:%M:%SZ"),
                profile=plan.profile,
                seed=plan.seed,
                seconds=round(time.monotonic() - self.clock, 1),
                shard=self._shard(plan),
            ),
            backends={name: _joined(self.engines[name]) for name in plan.columns if name in self.engines},
            models={name: self.models[name] for name in sorted(self.models, key=order.__getitem__)},
            checks=self.rules,
            results=tuple(sorted(self.cells, key=lambda cell: order[cell.model])),
            stale=tuple(self._stale(plan)) if complete and not self._is_filtered(plan) else (),
        )

    def _is_filtered(self, plan: Plan) -> bool:
        """A run that tries less may miss a known finding that is still there."""
        option = self.config.option
        return bool(option.keyword or getattr(option, "lf", False) or plan.backends or plan.profile == "quick")

    def _stale(self, plan: Plan) -> Iterator[StaleKnown]:
        entry_names, by_entry = {row.name: row.entry.name for row in plan.rows}, defaultdict(list)
        for cell in self.cells:
            by_entry[entry_names[cell.model]].append(cell)
        for entry in plan.manifest.contents.models:
            for known, place in zip(entry.known, plan.manifest.known_places.get(entry.name, ()), strict=False):
                cells = [cell for cell in by_entry[entry.name] if known.covers(cell.backend, cell.check)]
                matched = any(
                    (item.code, item.accepted) == (known.code, known.reason) for cell in cells for item in cell.findings
                )
                loaded = all(cell.status is not Status.SKIPPED for cell in cells if cell.check.startswith("loading."))
                if cells and loaded and not matched and all(cell.status is not Status.ERROR for cell in cells):
                    yield StaleKnown(model=entry.name, code=known.code, place=place)
