"""One test is one cell: collecting them, their fixtures, and what each came to."""

from __future__ import annotations

import filecmp
import inspect
import json
from collections.abc import Generator, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from tokparity.backends.backend import Backend
from tokparity.backends.kind import LACKS
from tokparity.backends.registry import Column
from tokparity.backends.workspace import Workers
from tokparity.checks.conversations.template import ChatTemplate
from tokparity.checks.loading import working_backend
from tokparity.checks.modelfile.served import require_accepted, require_usable
from tokparity.checks.parity import parity_of_text
from tokparity.checks.round_trip import round_trip_of_text
from tokparity.config.plan import EFFORTS, Plan
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import Findings
from tokparity.core.results import Status
from tokparity.core.storage import SUITES
from tokparity.facts.model import Model
from tokparity.plugin.cell_cache import CellCache
from tokparity.plugin.declaring import MARK, CellKey, Check
from tokparity.plugin.options import PLAN, models_path, plan_of
from tokparity.plugin.outcome import EndedError, ModelRun, Outcome
from tokparity.reporting.finding_text import finding_text
from tokparity.reporting.private_text import public_cells
from tokparity.search.properties import Subject, hold
from tokparity.search.text_search import TextProperty

LENT_WORKERS = pytest.StashKey[Workers]()  # those of a command that checks more than once
_WITH_SUITES = "tokparity.plugin.suites"
_KEY_ARGUMENT = "_cell"
_OUTCOME = pytest.StashKey[Outcome]()
_BY_ROW = pytest.StashKey[dict[str, list[CellKey]]]()
_OPEN = pytest.StashKey["_OpenModel"]()


class _OpenModel:
    """One model is open at a time, so memory does not grow with their number."""

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self.run: ModelRun | None = None

    def get(self, key: CellKey, session: pytest.Session) -> ModelRun:
        if self.run is None or self.run.model.name != key.row.name:
            self.close()
            model = Model(key.row, plan_of(session.config), self.workers)
            warm = cache(lambda: self.workers.warm(_columns_with_work(session, model), model.release))
            self.run = ModelRun(model, warm)
        return self.run

    def close(self) -> None:
        if self.run:
            self.run.model.close()
        self.run = None


def key_of(item: pytest.Item) -> CellKey | None:
    key: CellKey | None = item.callspec.params.get(_KEY_ARGUMENT) if hasattr(item, "callspec") else None
    return key


def _is_built_in(item: pytest.Item) -> bool:
    """A clone's copy of a suite counts, where tokparity was installed from it and not linked."""
    return (ours := SUITES / item.path.name).is_file() and filecmp.cmp(item.path, ours, shallow=False)


def _chosen_cells(session: pytest.Session, model: Model) -> list[CellKey]:
    """Those that -k and the like have left."""
    if _BY_ROW not in session.stash:
        session.stash[_BY_ROW] = {}
        for key in filter(None, map(key_of, session.items)):
            session.stash[_BY_ROW].setdefault(key.row.name, []).append(key)
    return session.stash[_BY_ROW][model.name]


def _columns_with_work(session: pytest.Session, model: Model) -> list[Column]:
    keys = (key for key in _chosen_cells(session, model) if not key.lacks and not CellCache(key, model).is_stored)
    return list(dict.fromkeys(key.column for key in keys if key.column))


def pytest_configure(config: pytest.Config) -> None:
    opened = config.stash[_OPEN] = _OpenModel(config.stash.get(LENT_WORKERS, None) or Workers())
    config.add_cleanup(opened.close)
    if LENT_WORKERS not in config.stash:
        config.add_cleanup(opened.workers.stop)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if not (mark := metafunc.definition.get_closest_marker(MARK)):
        return
    check: Check = mark.args[0]
    plan = plan_of(metafunc.config)
    test = metafunc.definition
    keys = [
        CellKey(row, column, check, test.name, test.path, _is_built_in(test))
        for row in plan.rows
        if not check.when or check.when(plan, row)
        for column in (row.columns if "backend" in metafunc.fixturenames else [None])
    ]
    metafunc.parametrize(_KEY_ARGUMENT, keys or [None], ids=str)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    """By model, with loading first, so that a load that fails is reported as that."""
    wants_everything = config.args_source is not pytest.Config.ArgsSource.ARGS and models_path(config).exists()
    if (wants_everything or config.pluginmanager.has_plugin(_WITH_SUITES)) and not any(map(_is_built_in, items)):
        for path in sorted(SUITES.glob("test_*.py")):
            items += session.genitems(pytest.Module.from_parent(session, path=path, nodeid=f"tokparity/{path.name}"))
    if own_paths := PLAN in config.stash and plan_of(config).checks:
        items[:] = _checks_alone(items, own_paths)
    items[:] = [item for item in items if key_of(item) or not item.get_closest_marker(MARK)]
    if any(map(key_of, items)):
        order = {row.name: index for index, row in enumerate(plan_of(config).rows)}
        keys = {item: key for item in items if (key := key_of(item))}
        _require_one_test_each(keys.values())
        items.sort(
            key=lambda item: (order[keys[item].row.name], not keys[item].check.is_loading) if item in keys else (-1,)
        )


def _checks_alone(items: list[pytest.Item], paths: tuple[Path, ...]) -> list[pytest.Item]:
    """The command runs no ordinary tests, since a report has no place for them."""
    checks = [item for item in items if item.get_closest_marker(MARK)]
    for path in paths:
        if not any(item.path.resolve().is_relative_to(path.resolve()) for item in checks):
            way_out = "A check is a function test_NAME, under @check from tokparity.plugin."
            raise pytest.UsageError(f"--checks: there is no check in {path}. {way_out}")
    return checks


def _require_one_test_each(keys: Iterable[CellKey]) -> None:
    """A report has one result for each model, backend and check."""
    seen: dict[str, CellKey] = {}
    for key in keys:
        if (other := seen.setdefault(str(key), key)) is not key:
            tests = " and ".join(f"{one.test} in {one.file.name}" for one in (other, key))
            raise pytest.UsageError(f"{tests} are both the check {key.check.id}. Give each an id of its own.")


@pytest.fixture
def model(_cell: CellKey, request: pytest.FixtureRequest) -> Model:
    """The model under test."""
    if request.node.stash[_OUTCOME].ended:
        raise EndedError
    return request.node.stash[_OUTCOME].model  # type: ignore[no-any-return]


@pytest.fixture
def backend(_cell: CellKey, model: Model) -> Backend:
    """The model, loaded by this cell's engine."""
    require_accepted(model, _cell.backend)
    loaded = working_backend(model, _cell.backend)
    if lacking := next((needed for needed in _cell.check.needs if not loaded.can(needed)), None):
        raise InapplicableError(LACKS[lacking].format(f"{loaded.kind.title} on this release"))
    require_usable(model, loaded, _cell.check.needs)
    return loaded


@pytest.fixture
def found(_cell: CellKey, request: pytest.FixtureRequest) -> Findings:
    """Where the check puts its findings."""
    return request.node.stash[_OUTCOME].found  # type: ignore[no-any-return]


@pytest.fixture
def template(model: Model, found: Findings) -> ChatTemplate:
    return ChatTemplate(model, found)


@pytest.fixture
def parity(model: Model, backend: Backend, found: Findings) -> TextProperty:
    """The engine beside the reference, once the corpus, the markers and the vocabulary have been compared in bulk."""
    return parity_of_text(model, backend, found)


@pytest.fixture
def round_trip(model: Model, backend: Backend, found: Findings) -> TextProperty:
    """A text beside what the engine makes of its ids, after the same inputs."""
    return round_trip_of_text(model, backend, found)


def call_check(function: Any, arguments: dict[str, object], plan: Plan) -> None:
    """A property runs with the plan's seed and effort, and goes on after a fault. @given alone can do neither."""
    if not (subject := next((value for value in arguments.values() if isinstance(value, Subject)), None)):
        function(**arguments)
        return
    ((name, strategy),) = function.hypothesis._given_kwargs.items()

    def test(value: object) -> None:
        function.hypothesis.inner_test(**arguments, **{name: value})

    hold(subject, test, strategy, EFFORTS[plan.profile].drawn_for_a_property, plan.seed)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    if not (key := key_of(item)):
        return (yield)
    outcome = item.stash[_OUTCOME] = Outcome(key, item.config.stash[_OPEN].get(key, item.session))
    outcome.begin()
    with outcome.judging():
        yield
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    if (outcome := pyfuncitem.stash.get(_OUTCOME, None)) is None:
        return None
    if not outcome.ended:
        function = pyfuncitem.obj
        with outcome.judging():
            call_check(
                function,
                {name: pyfuncitem.funcargs[name] for name in inspect.signature(function).parameters},
                outcome.model.plan,
            )
    cell = outcome.finish()
    if cell.status is Status.ERROR:
        pytest.fail(outcome.traceback or str(cell.reason), pytrace=False)
    failing = (Status.FAIL, Status.WARN) if outcome.model.plan.strict else (Status.FAIL,)
    if cell.status in failing:
        (cell,) = public_cells([cell])  # pytest puts this in its own JUnit file, and the summary has the rest
        shown = (
            finding_text(finding, [cell], outcome.model.plan.title).plain
            for finding in cell.findings
            if finding.status in failing
        )
        pytest.fail("\n".join(shown), pytrace=False)
    if cell.status is Status.KNOWN:
        pytest.xfail("; ".join(finding.accepted for finding in cell.findings if finding.accepted))
    if not cell.status.ran:
        pytest.skip(f"{cell.status}: {cell.reason}")
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if call.when == "call" and (outcome := item.stash.get(_OUTCOME, None)):
        # Plain data, so that xdist can carry it.
        rule = " ".join((inspect.getdoc(item.obj) or "").split()) if isinstance(item, pytest.Function) else ""
        report.tokparity = json.dumps(
            outcome.message(rule, call.excinfo.exconly() if call.excinfo else "").model_dump()
        )
        del item.stash[_OUTCOME]
    return report
