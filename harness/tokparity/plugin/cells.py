"""Makes a pytest test of each cell, which is one check of one model in one backend, and runs it with its fixtures."""

from __future__ import annotations

import filecmp
import inspect
import json
from collections.abc import Generator, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from tokparity.backends.backend import Backend, EngineError, LoadError
from tokparity.backends.kind import LACKS, Capability
from tokparity.backends.memory import share_of_cores
from tokparity.backends.registry import Column
from tokparity.backends.self_test import require_working
from tokparity.backends.workspace import Workers
from tokparity.checks.conversations.template import ChatProperty, ChatTemplate
from tokparity.checks.loading import working_backend
from tokparity.checks.modelfile import require_accepted, require_usable
from tokparity.checks.parity import parity_of_text
from tokparity.checks.reply.cuts import Streams
from tokparity.checks.round_trip import round_trip_of_text
from tokparity.config.plan import EFFORTS, Plan
from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.core.faults import BlockedError, Findings
from tokparity.core.results import Status
from tokparity.core.storage import SUITES
from tokparity.facts.model import Model
from tokparity.plugin.cell_cache import CellCache
from tokparity.plugin.declaring import MARK, CellKey, Check
from tokparity.plugin.options import PLAN, models_path, plan_of
from tokparity.plugin.outcome import EndedError, ModelRun, Outcome
from tokparity.reporting.finding_text import finding_text
from tokparity.reporting.private_text import public_cells
from tokparity.reporting.verdict import counts
from tokparity.search.properties import Subject, hold
from tokparity.search.text_search import TextProperty

LENT_WORKERS = pytest.StashKey[Workers]()  # a command that runs pytest more than once sets this, to reuse its engines
_SUITES_PLUGIN = "tokparity.plugin.suites"
_KEY_ARGUMENT = "_cell"
_MIN_TOKENS_TO_WORK_AHEAD = 5000  # with fewer, there is nothing to wait for
# If work that is done ahead meets one of these, so will the check that needs that work, which then reports it.
_MET_AGAIN = (TokparityError, BlockedError, LoadError, EngineError)
_OUTCOME = pytest.StashKey[Outcome]()
_CELLS_BY_MODEL = pytest.StashKey[dict[str, list[CellKey]]]()
_OPEN_MODEL = pytest.StashKey["_OpenModel"]()


class _OpenModel:
    """Keeps one model open at a time, so that memory does not grow with the number of models."""

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self.run: ModelRun | None = None

    def get(self, key: CellKey, session: pytest.Session) -> ModelRun:
        """Return this cell's model, and close the one before it if that is another."""
        if self.run is None or self.run.model.name != key.row.name:
            self.close()
            model = Model(key.row, plan_of(session.config), self.workers)
            self.run = ModelRun(model, cache(lambda: _start_engines(session, model)))
        return self.run

    def close(self) -> None:
        if self.run:
            self.run.model.close()
        self.run = None


def key_of(item: pytest.Item) -> CellKey | None:
    """Return the cell that a test fills, or None for an ordinary test."""
    key: CellKey | None = item.callspec.params.get(_KEY_ARGUMENT) if hasattr(item, "callspec") else None
    return key


def _is_built_in(item: pytest.Item) -> bool:
    """Tell whether a test is from our suites. This goes by content, so that the copy in a clone counts too."""
    installed = SUITES / item.path.name
    return installed.is_file() and filecmp.cmp(item.path, installed, shallow=False)


def _selected_cells(session: pytest.Session, model: Model) -> list[CellKey]:
    """Return those cells of a model that -k and the like have left in the session."""
    if _CELLS_BY_MODEL not in session.stash:
        by_model: dict[str, list[CellKey]] = {}
        for key in filter(None, map(key_of, session.items)):
            by_model.setdefault(key.row.name, []).append(key)
        session.stash[_CELLS_BY_MODEL] = by_model
    return session.stash[_CELLS_BY_MODEL][model.name]


def _columns_with_work(session: pytest.Session, model: Model) -> list[Column]:
    """Return the columns that have a cell to run, which is one that applies and is not cached."""
    columns = []
    for key in _selected_cells(session, model):
        if not key.lacks and not CellCache(key, model).is_stored and key.column and key.column not in columns:
            columns.append(key.column)
    return columns


def _gains_by_working_ahead(model: Model) -> bool:
    return share_of_cores() > 1 and model.vocabulary.size >= _MIN_TOKENS_TO_WORK_AHEAD


def _start_engines(session: pytest.Session, model: Model) -> None:
    """Start the engines that have work, so that they import their libraries and load the model side by side."""
    columns = _columns_with_work(session, model)
    model.workspace.workers.warm(columns, model.release)
    for column in columns:
        with suppress(*_MET_AGAIN):
            if column.runtime.takes_probes and _gains_by_working_ahead(model):
                model.staged_backend(column.name).load_ahead()


def _work_ahead(session: pytest.Session, model: Model, column: str) -> None:
    """Tell an engine that has just loaded what its later checks will ask, so that it can work between calls."""
    with suppress(*_MET_AGAIN):
        if not _gains_by_working_ahead(model):
            return
        needs = Capability.NONE
        for key in _selected_cells(session, model):
            if key.backend == column and not key.lacks and not CellCache(key, model).is_known:
                needs |= key.check.needs
                if key.check.ahead:
                    key.check.ahead(model, working_backend(model, column))
        working_backend(model, column).warm_up(needs)


def pytest_configure(config: pytest.Config) -> None:
    workers = config.stash.get(LENT_WORKERS, None) or Workers()
    config.stash[_OPEN_MODEL] = _OpenModel(workers)
    config.add_cleanup(config.stash[_OPEN_MODEL].close)
    if LENT_WORKERS not in config.stash:
        config.add_cleanup(workers.stop)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Give a check one test for each model and, if it takes `backend`, for each of that model's columns."""
    test = metafunc.definition
    mark = test.get_closest_marker(MARK)
    if not mark:
        return
    check: Check = mark.args[0]
    plan = plan_of(metafunc.config)
    is_built_in = _is_built_in(test)
    keys = []
    for row in plan.rows:
        if not check.when or check.when(plan, row):
            columns = row.columns if "backend" in metafunc.fixturenames else [None]
            keys += [CellKey(row, column, check, test.name, test.path, is_built_in) for column in columns]
    # pytest would show an empty list as a skipped test, so a check with no cells gets None and is dropped later.
    metafunc.parametrize(_KEY_ARGUMENT, keys or [None], ids=str)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    """Add the built-in suites where they are wanted, drop the tests that are not to run, and order the rest."""
    wants_everything = config.args_source is not pytest.Config.ArgsSource.ARGS and models_path(config).exists()
    wants_suites = wants_everything or config.pluginmanager.has_plugin(_SUITES_PLUGIN)
    if wants_suites and not any(map(_is_built_in, items)):
        for path in sorted(SUITES.glob("test_*.py")):
            items += session.genitems(pytest.Module.from_parent(session, path=path, nodeid=f"tokparity/{path.name}"))
    if PLAN in config.stash and plan_of(config).checks:
        items[:] = _only_checks(items, plan_of(config).checks)
    items[:] = [test for test in items if key_of(test) or not test.get_closest_marker(MARK)]
    keys = list(filter(None, map(key_of, items)))
    if keys:
        _require_one_test_each(keys)
        _sort_by_model(items, plan_of(config))


def _sort_by_model(tests: list[pytest.Item], plan: Plan) -> None:
    """Put ordinary tests first. A model's loading checks go before its others, so that they report a failed load."""
    model_order = {row.name: index for index, row in enumerate(plan.rows)}

    def position(test: pytest.Item) -> tuple[int, bool]:
        key = key_of(test)
        return (model_order[key.row.name], not key.check.is_loading) if key else (-1, False)

    tests.sort(key=position)


def _only_checks(tests: list[pytest.Item], paths: tuple[Path, ...]) -> list[pytest.Item]:
    """Drop the ordinary tests in the files of --checks, since a report has no place for them."""
    checks = [test for test in tests if test.get_closest_marker(MARK)]
    for path in paths:
        if not any(check.path.resolve().is_relative_to(path.resolve()) for check in checks):
            way_out = "A check is a function test_NAME, under @check from tokparity.plugin."
            raise pytest.UsageError(f"--checks: there is no check in {path}. {way_out}")
    return checks


def _require_one_test_each(keys: Iterable[CellKey]) -> None:
    """Refuse two tests with the same check id, since a report has one result for each model, backend and check."""
    by_name: dict[str, CellKey] = {}
    for key in keys:
        first = by_name.setdefault(str(key), key)
        if first is not key:
            tests = f"{first.test} in {first.file.name} and {key.test} in {key.file.name}"
            raise pytest.UsageError(f"{tests} are both the check {key.check.id}. Give each an id of its own.")


@pytest.fixture
def model(_cell: CellKey, request: pytest.FixtureRequest) -> Model:
    """The model under test."""
    outcome: Outcome = request.node.stash[_OUTCOME]
    if outcome.ended:
        raise EndedError
    return outcome.model


@pytest.fixture
def backend(_cell: CellKey, model: Model) -> Backend:
    """The model, loaded by this cell's engine."""
    require_accepted(model, _cell.backend)
    loaded = working_backend(model, _cell.backend)
    for capability in _cell.check.needs:
        if not loaded.can(capability):
            raise InapplicableError(LACKS[capability].format(f"{loaded.kind.title} on this release"))
    # A check's own reason not to run comes first, so the error of a self-test that could not run is left to it.
    with suppress(UnavailableError):
        require_working(model.workspace.workers, loaded.column, _cell.check.needs)
    require_usable(model, loaded, _cell.check.needs)
    return loaded


@pytest.fixture
def found(_cell: CellKey, request: pytest.FixtureRequest) -> Findings:
    """Where the check puts its findings."""
    outcome: Outcome = request.node.stash[_OUTCOME]
    return outcome.found


@pytest.fixture
def template(_cell: CellKey, model: Model, found: Findings, request: pytest.FixtureRequest) -> ChatTemplate:
    """The model's chat template, for a check with @given."""
    others = _chat_properties(request.session, model) if model.plan.chats else {}
    return ChatTemplate(model, found, _cell.check.id if _cell.is_built_in else str(_cell), others)


def _chat_properties(session: pytest.Session, model: Model) -> dict[str, ChatProperty]:
    """Return those of our properties of the chat template that are selected for a model and not cached, by check id."""
    properties = {}
    for test in session.items:
        key = key_of(test)
        if not (key and key.row.name == model.name and key.is_built_in and isinstance(test, pytest.Function)):
            continue
        if "template" in test.fixturenames and not CellCache(key, model).is_stored:
            properties[key.check.id] = test.obj.hypothesis.inner_test
    return properties


@pytest.fixture
def parity(model: Model, backend: Backend, found: Findings) -> TextProperty:
    """Compares the engine with the reference. The corpus, added tokens and vocabulary are compared in bulk first."""
    return parity_of_text(model, backend, found)


@pytest.fixture
def round_trip(model: Model, backend: Backend, found: Findings) -> TextProperty:
    """Compares a text with the decoding of its ids. The same bulk inputs as for `parity` are tried first."""
    return round_trip_of_text(model, backend, found)


@pytest.fixture
def streams(model: Model, backend: Backend, found: Findings) -> Streams:
    """The replies that the server hands back rightly, to be streamed again in other steps."""
    return Streams(model, backend, found)


def _call_check(test: pytest.Function, plan: Plan) -> None:
    """Call a check's function with its fixtures.

    A check with @given is run by our own search, which takes the plan's seed and effort and goes on after a fault.
    Hypothesis alone can do neither.
    """
    function = test.obj
    arguments = {name: test.funcargs[name] for name in inspect.signature(function).parameters}
    subjects = [value for value in arguments.values() if isinstance(value, Subject)]
    if not subjects:
        function(**arguments)
        return
    ((drawn_argument, strategy),) = function.hypothesis._given_kwargs.items()

    def try_example(value: object) -> None:
        function.hypothesis.inner_test(**arguments, **{drawn_argument: value})

    hold(subjects[0], try_example, strategy, EFFORTS[plan.profile].drawn_for_a_property, plan.seed)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    """Begin a cell. An error in one of its fixtures becomes the cell's outcome, and not an error of pytest."""
    key = key_of(item)
    if not key:
        return (yield)
    outcome = Outcome(key, item.config.stash[_OPEN_MODEL].get(key, item.session))
    item.stash[_OUTCOME] = outcome
    outcome.begin()
    with outcome.judging():
        yield
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Run a cell's check, unless its outcome is settled, and give pytest the matching result."""
    outcome = pyfuncitem.stash.get(_OUTCOME, None)
    if outcome is None:
        return None
    plan = outcome.model.plan
    if not outcome.ended:
        with outcome.judging():
            _call_check(pyfuncitem, plan)
    cell = outcome.finish()
    if outcome.key.check.is_loading and outcome.key.column and not outcome.ended:
        _work_ahead(pyfuncitem.session, outcome.model, outcome.key.backend)
    if cell.status is Status.ERROR:
        pytest.fail(outcome.traceback or str(cell.reason), pytrace=False)
    failing = (Status.FAIL, Status.WARN) if plan.strict else (Status.FAIL,)
    if cell.status in failing:
        # pytest copies this message into its own JUnit file, so private text is left to the summary.
        (cell,) = public_cells([cell])
        failures = [found for found in cell.findings if found.status in failing and counts(found, plan.fail_on)]
        if not failures:
            pytest.xfail("--fail-on leaves this fault out")
        pytest.fail("\n".join(finding_text(finding, [cell], plan.title).plain for finding in failures), pytrace=False)
    if cell.status is Status.KNOWN:
        pytest.xfail("; ".join(finding.accepted for finding in cell.findings if finding.accepted))
    if not cell.status.ran:
        pytest.skip(f"{cell.status}: {cell.reason}")
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    """Attach the cell to pytest's report as JSON, which xdist can carry to the main process."""
    report = yield
    outcome = item.stash.get(_OUTCOME, None)
    if call.when == "call" and outcome:
        docstring = inspect.getdoc(item.obj) if isinstance(item, pytest.Function) else None
        rule = " ".join((docstring or "").split())
        pytest_error = call.excinfo.exconly() if call.excinfo else ""
        report.tokparity = json.dumps(outcome.message(rule, pytest_error).model_dump())
        del item.stash[_OUTCOME]
    return report
