"""Making the report from the cells as they come in, from one pytest session or from several."""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from tokparity import __version__
from tokparity.cache import store
from tokparity.config.plan import Plan
from tokparity.core.errors import TokparityError
from tokparity.core.results import FILES, BackendInfo, Cell, ModelInfo, Report, RunInfo, Shard, StaleKnown, Status
from tokparity.core.storage import digest, folder_of
from tokparity.plugin.outcome import Message
from tokparity.plugin.unchecked import unchecked
from tokparity.reporting.summary import OWN_CHECKS_ONLY


class ReportBuilder:
    def __init__(self) -> None:
        self.started, self.clock = datetime.now(UTC), time.monotonic()
        self.expected = 0
        self.cut_short = self.has_built_in = False
        self.cells: list[Cell] = []
        self.paths: set[str] = set()
        self.rules: dict[str, str] = {}
        self.models: dict[str, ModelInfo] = {}
        self.engines: dict[str, set[BackendInfo]] = defaultdict(set)

    def add(self, message: Message) -> None:
        cell = message.cell
        self.cells.append(cell)
        self.paths.update(message.paths)
        self.has_built_in |= message.is_built_in
        self.rules.setdefault(cell.check, message.rule)
        if message.engine:
            self.engines[cell.backend].add(message.engine)
        earlier, later = self.models.get(cell.model, message.model), message.model
        self.models[cell.model] = earlier.joined(later)

    def report(self, plan: Plan, *, keyword: str = "", only_failed: bool = False) -> Report:
        order = {row.name: index for index, row in enumerate(plan.rows)}
        complete = len(self.cells) >= self.expected and not self.cut_short
        # A run that tries less may miss a known finding that is still there.
        tries_less = keyword or only_failed or plan.backends or plan.profile == "quick"
        report = Report(
            schema=1,
            complete=complete,
            run=RunInfo(
                tokparity=__version__,
                started=self.started.strftime("%Y-%m-%dT%H:%M:%SZ"),
                profile=plan.profile,
                seed=plan.seed,
                seconds=round(time.monotonic() - self.clock, 1),
                shard=_shard(plan, keyword),
            ),
            backends={name: BackendInfo.joined(self.engines[name]) for name in plan.columns if name in self.engines},
            models=dict(self._models(plan, "--lf" if only_failed else "-k" if keyword else "")),
            checks=self.rules,
            results=tuple(sorted(self.cells, key=lambda cell: order[cell.model])),
            stale=tuple(self._stale(plan)) if complete and not tries_less else (),
        )
        return report.naming_folders({folder_of(path) for path in (*self.paths, *plan.local_paths())} - {"", "/"})

    def tidy_cache(self, plan: Plan) -> str:
        """Returns what the user should be told, if anything."""
        try:
            if any(cell.status.ran and not cell.cached for cell in self.cells) and not plan.no_cache:
                store.tidy()
        except TokparityError as error:
            return f"the results were not cached: {error}. Set TOKPARITY_CACHE to a writable folder with room."
        return ""

    def _models(self, plan: Plan, selection: str) -> Iterator[tuple[str, ModelInfo]]:
        for row in plan.rows:
            if info := self.models.get(row.name):
                left_out = tuple(unchecked(plan, row, selection)) if self.has_built_in else (OWN_CHECKS_ONLY,)
                yield row.name, info.model_copy(update={"unchecked": plan.manifest.left_out + left_out})

    def _stale(self, plan: Plan) -> Iterator[StaleKnown]:
        entry_names, by_entry = {row.name: row.entry.name for row in plan.rows}, defaultdict(list)
        for cell in self.cells:
            by_entry[entry_names[cell.model]].append(cell)
        for entry in plan.manifest.contents.models:
            for known, place in zip(entry.known, plan.manifest.known_places.get(entry.name, ()), strict=False):
                cells = [cell for cell in by_entry[entry.name] if known.covers(cell.backend, cell.check)]
                findings = (item for cell in cells for item in cell.findings)
                matched = any((item.code, item.accepted) == (known.code, known.reason) for item in findings)
                loaded = all(cell.status is not Status.SKIPPED for cell in cells if cell.check.startswith("loading."))
                # A stand-in does not see all that the engine itself does.
                loaded &= not any(plan.columns[cell.backend].is_stood_in for cell in cells if cell.backend != FILES)
                if cells and loaded and not matched and all(cell.status is not Status.ERROR for cell in cells):
                    yield StaleKnown(model=entry.name, code=known.code, place=place)


def _shard(plan: Plan, keyword: str) -> Shard | None:
    names = sorted(entry.name for entry in plan.manifest.contents.models)
    selection = digest(names, sorted(plan.only), sorted(plan.backends), keyword)
    return plan.shard and plan.shard.model_copy(update={"selection": selection[:12]})
