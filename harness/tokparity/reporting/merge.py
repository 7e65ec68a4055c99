"""Joining the reports of shards, or of machines that ran other backends."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from tokparity.core.errors import TokparityError
from tokparity.core.results import BackendInfo, Cell, ModelInfo, Report, StaleKnown, Status
from tokparity.core.storage import digest
from tokparity.core.text import listing
from tokparity.reporting.baseline import entry_of
from tokparity.reporting.reading import started


def merged(parts: Mapping[Path, Report]) -> Report:
    """Join these reports, given by path, into one. Raise if they are not parts of the same run."""
    first = min(parts.values(), key=started)
    _require_same("the profile", {path: part.run.profile for path, part in parts.items()})
    _require_same("the version of tokparity", {path: part.run.tokparity for path, part in parts.items()})
    models = _models(parts, first.run.seed)
    cells = _cells(parts)
    return Report(
        schema=1,
        complete=not gaps(parts),
        run=first.run.model_copy(update={"shard": None, "seconds": max(part.run.seconds for part in parts.values())}),
        backends=_backends(parts),
        models=models,
        checks={check: rule for part in parts.values() for check, rule in part.checks.items()},
        results=tuple(sorted(cells, key=lambda cell: cell.model)),
        stale=tuple(_stale_known(parts, cells)),
        folders=tuple(sorted({folder for part in parts.values() for folder in part.folders or ()})) or None,
    )


def gaps(parts: Mapping[Path, Report]) -> list[str]:
    """Say what keeps the parts from making a whole, such as a missing shard."""
    present: dict[tuple[int, str], set[int]] = defaultdict(set)
    for part in parts.values():
        if shard := part.run.shard:
            present[shard.count, shard.selection].add(shard.index)
    problems = [f"{path} was cut short" for path, part in parts.items() if not part.complete]
    for (count, _), indexes in present.items():
        missing = [f"{index}/{count}" for index in range(1, count + 1) if index not in indexes]
        if missing:
            names = listing(missing, limit=12)
            problems.append(f"shard {names} is missing" if len(missing) == 1 else f"shards {names} are missing")
    if problems and len({count for count, _ in present}) < len(present):
        problems.append("the shards were run on different lists of models, or with different options")
    return problems


def _stale_known(parts: Mapping[Path, Report], cells: list[Cell]) -> Iterator[StaleKnown]:
    """Yield the `known:` entries that match nothing. A part that saw the finding outvotes one that did not."""
    accepted = {(cell.model, finding.code) for cell in cells for finding in cell.findings if finding.accepted}
    for stale in dict.fromkeys(stale for part in parts.values() for stale in part.stale):
        is_in_one_part = sum(stale.model in part.models for part in parts.values()) == 1
        if is_in_one_part or (stale.model, stale.code) not in accepted:
            yield stale


def _backends(parts: Mapping[Path, Report]) -> dict[str, BackendInfo]:
    backends: dict[str, BackendInfo] = {}
    for name in dict.fromkeys(name for part in parts.values() for name in part.backends):
        infos = {path: part.backends[name] for path, part in parts.items() if name in part.backends}
        _require_same(f"the version of {name}", {path: info.version for path, info in infos.items()})
        backends[name] = max(infos.values(), key=lambda info: (bool(info.version), bool(info.build)))
    return backends


def _models(parts: Mapping[Path, Report], seed: int) -> dict[str, ModelInfo]:
    models = {}
    for name in sorted({name for part in parts.values() for name in part.models}):
        infos = {path: part.models[name] for path, part in parts.items() if name in part.models}
        _require_same(f"the source of {name}", {path: info.source for path, info in infos.items()})
        _require_same(f"the revision of {name}", {path: info.revision for path, info in infos.items()})
        fingerprints = {path: digest(info.fingerprints)[:12] for path, info in infos.items() if info.fingerprints}
        _require_same(f"the fingerprint of {name}", fingerprints)
        main_path = max(infos, key=lambda path: infos[path].revision is not None)
        main = infos[main_path]
        model_seed = parts[main_path].run.seed if main.seed is None else main.seed
        unchecked = main.unchecked or ()
        for info in infos.values():  # a thing is unchecked only if every part left it out
            unchecked = tuple(what for what in unchecked if what in (info.unchecked or ()))
        update = {
            "unchecked": unchecked or None,
            "narrowed": main.narrowed if all(info.narrowed for info in infos.values()) else None,
            "seed": None if model_seed == seed else model_seed,
        }
        models[name] = functools.reduce(ModelInfo.joined, infos.values(), main).model_copy(update=update)
    return models


def _cells(parts: Mapping[Path, Report]) -> list[Cell]:
    """Return each cell once. A result takes the place of a cell that could not run, as on a machine with no GPU."""
    chosen: dict[tuple[str, str, str], tuple[Path, Cell]] = {}
    for path, part in parts.items():
        for cell in part.results:
            other_path, other = chosen.setdefault(cell.place, (path, cell))
            if _precedence(cell) > _precedence(other):
                chosen[cell.place] = path, cell
            elif _precedence(cell) == _precedence(other) and not _agree(cell, other):
                how = f"{other.status} in {other_path} and {cell.status}"
                if cell.status is other.status:
                    how += " for another cause"
                raise TokparityError(f"{' '.join(cell.place)} is {how} in {path}. Leave one of the two out.")
    return [cell for _, cell in chosen.values()]


def _agree(first: Cell, second: Cell) -> bool:
    def causes(cell: Cell) -> list[object]:
        return [(cause.identity, cause.status) for cause in entry_of(cell).causes]

    return first.status is second.status and causes(first) == causes(second)


def _precedence(cell: Cell) -> int:
    return {Status.SKIPPED: 0, Status.ERROR: 1}.get(cell.status, 2)


def _require_same(what: str, values: Mapping[Path, str | None]) -> None:
    """Raise if two parts have different values. None agrees with anything."""
    paths = {value: path for path, value in values.items() if value is not None}
    if len(paths) > 1:
        (first, first_path), (other, other_path), *_ = paths.items()
        way_out = "Merge only the parts of one run."
        raise TokparityError(f"{what} is {first} in {first_path} and {other} in {other_path}. {way_out}")
