"""Making the report from the cells as they come in, from one pytest session or from several."""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from tokparity import __version__
from tokparity.backends.kind import Capability
from tokparity.cache import store
from tokparity.config.manifest import Known
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.core.errors import TokparityError
from tokparity.core.results import FILES, BackendInfo, Cell, ModelInfo, Report, RunInfo, Shard, StaleKnown, Status
from tokparity.core.storage import digest, folder_of
from tokparity.core.text import listing, public_url, shell_word
from tokparity.plugin.outcome import CellMessage

_OWN_CHECKS_ONLY = "everything but your own checks: run pytest with no path, or `tokparity check`"


class ReportBuilder:
    def __init__(self) -> None:
        self.expected = 0  # the number of cells that have been collected
        self.cut_short = False
        self.cells: list[Cell] = []
        self._started = datetime.now(UTC)
        self._clock = time.monotonic()
        self._has_built_in = False
        self._loading_checks: set[str] = set()
        self._paths: set[str] = set()
        self._rules: dict[str, str] = {}
        self._models: dict[str, ModelInfo] = {}
        self._engines: dict[str, set[BackendInfo]] = defaultdict(set)

    def add(self, message: CellMessage) -> None:
        cell = message.cell
        self.cells.append(cell)
        self._paths.update(message.paths)
        self._has_built_in |= message.is_built_in
        self._rules.setdefault(cell.check, message.rule)
        if message.is_loading:
            self._loading_checks.add(cell.check)
        if message.engine:
            self._engines[cell.backend].add(message.engine)
        self._models[cell.model] = self._models.get(cell.model, message.model).joined(message.model)

    def report(self, plan: Plan, *, keyword: str = "", only_failed: bool = False) -> Report:
        """`keyword` and `only_failed` are pytest's -k and --lf."""
        order = {row.name: index for index, row in enumerate(plan.rows)}
        complete = len(self.cells) >= self.expected and not self.cut_short
        selection = "-k" if keyword else ""
        if only_failed:
            selection = "--lf"
        # A run that tries less may miss a known finding that is still there.
        tries_less = selection or plan.backends or plan.profile == "quick"
        report = Report(
            schema=1,
            complete=complete,
            run=RunInfo(
                tokparity=__version__,
                started=self._started.strftime("%Y-%m-%dT%H:%M:%SZ"),
                profile=plan.profile,
                seed=plan.seed,
                seconds=round(time.monotonic() - self._clock, 1),
                shard=_shard(plan, keyword),
            ),
            backends={name: BackendInfo.joined(self._engines[name]) for name in plan.columns if name in self._engines},
            models={row.name: self._model(plan, row, selection) for row in plan.rows if row.name in self._models},
            checks=self._rules,
            results=tuple(sorted(self.cells, key=lambda cell: order[cell.model])),
            stale=tuple(self._stale(plan)) if complete and not tries_less else (),
        )
        return report.naming_folders({folder_of(path) for path in (*self._paths, *plan.local_paths())} - {"", "/"})

    def tidy_cache(self, plan: Plan) -> str:
        """Keep the cache within its size, and return what the user should be told, if anything."""
        try:
            if any(cell.status.ran and not cell.cached for cell in self.cells) and not plan.no_cache:
                store.tidy()
        except TokparityError as error:
            return f"the results were not cached: {error}. Set TOKPARITY_CACHE to a writable folder with room."
        return ""

    def _model(self, plan: Plan, row: Row, selection: str) -> ModelInfo:
        if self._has_built_in:
            left_out = [*_unchecked_files(plan, row), *_unchecked_by_options(plan, row, selection)]
            narrowed = "some checks" if selection else None
        else:
            left_out, narrowed = [_OWN_CHECKS_ONLY], "own checks"
        changes = {"unchecked": (*plan.manifest.left_out, *left_out), "narrowed": narrowed}
        return self._models[row.name].model_copy(update=changes)

    def _stale(self, plan: Plan) -> Iterator[StaleKnown]:
        entry_names = {row.name: row.entry.name for row in plan.rows}
        cells_by_entry = defaultdict(list)
        for cell in self.cells:
            cells_by_entry[entry_names[cell.model]].append(cell)
        for entry in plan.manifest.contents.models:
            for known, place in zip(entry.known, plan.manifest.known_places.get(entry.name, ()), strict=False):
                cells = [cell for cell in cells_by_entry[entry.name] if known.covers(cell.backend, cell.check)]
                if cells and all(self._could_show_it(plan, cell) and not _uses(known, cell) for cell in cells):
                    yield StaleKnown(model=entry.name, code=known.code, place=place)

    def _could_show_it(self, plan: Plan, cell: Cell) -> bool:
        """A finding may be missing only because an engine did not load, or was stood in for by one that shows less."""
        has_not_loaded = cell.check in self._loading_checks and cell.status is Status.SKIPPED
        is_stood_in = cell.backend != FILES and plan.columns[cell.backend].is_stood_in
        return not (has_not_loaded or is_stood_in or cell.status is Status.ERROR)


def _uses(known: Known, cell: Cell) -> bool:
    return any((finding.code, finding.accepted) == (known.code, known.reason) for finding in cell.findings)


def _shard(plan: Plan, keyword: str) -> Shard | None:
    names = sorted(entry.name for entry in plan.manifest.contents.models)
    selection = digest(names, sorted(plan.only), sorted(plan.backends), keyword)
    return plan.shard and plan.shard.model_copy(update={"selection": selection[:12]})


def _unchecked_files(plan: Plan, row: Row) -> Iterator[str]:
    """Say which GGUFs, or which source of a GGUF, the run left out, and how to check them."""
    in_models_yaml = plan.manifest.path is not None
    entry = row.entry
    if entry.hf and (others := plan.left_out(entry.name)):
        source = f"{entry.hf}@{entry.revision}" if entry.revision else entry.hf
        how = f"{source} to `gguf:`" if in_models_yaml else f"--gguf {shell_word(source)}"
        yield f"{listing(others)}: add {how}"
    elif not any(other.gguf for other in plan.rows if other.entry.name == entry.name):
        how = "add `gguf: convert`, or a file, to the entry" if in_models_yaml else "add --gguf convert, or --gguf FILE"
        if install := plan.columns["gguf"].install:
            how += f"; first {install}"
        yield f"llama.cpp and every other reader of GGUF, since none was given: {how}"
    elif not entry.hf:
        if in_models_yaml:
            how = "set `hf:` to that model, with this under `gguf:`" if row.member else "add `hf:` to the entry"
        else:
            source = public_url(row.member.of if row.member else str(row.gguf))
            how = f"check that model, with --gguf {shell_word(source)}"
        yield f"whether the GGUF is true to the model that it was made from: {how}"
    if row.gguf and any(column.is_stood_in for column in row.columns):
        yield "llama.cpp's pad and infill tokens and llama_detokenize, which llama-server does not show"


def _unchecked_by_options(plan: Plan, row: Row, selection: str) -> Iterator[str]:
    """Say which checks, engines and inputs the run's options left out. `selection` is -k or --lf, if one was given."""
    if selection:
        yield f"the checks that {selection} left out: run without it"
    choices = plan.choices(row.entry)
    defaults = [column for column in plan.columns.values() if column.kind.by_default]
    if others := [column.title for column in defaults if any(column.name not in chosen for chosen in choices)]:
        narrowing = "--backend" if plan.backends else "`backends:` in the entry"
        yield f"{listing(others, limit=9)}: run without {narrowing}"
    if not choices and not any(Capability.ANSWER in column.kind.can for column in row.columns):
        servers = [column.title for column in plan.columns.values() if Capability.ANSWER in column.kind.can]
        yield f"the servers that people deploy ({listing(servers, limit=9)}): install them, and add --backend all"
    if plan.endpoint:
        yield "whether the endpoint parses reasoning, and calls that are not forced: run its engine here with --backend"
    if plan.profile == "quick":
        yield "most of the vocabulary, and all of Unicode: add --profile deep"
    elif plan.profile == "standard":
        yield "all of Unicode: add --profile deep"
