"""Joining the reports of shards, or of machines that ran other backends."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from tokparity.core.errors import TokparityError
from tokparity.core.results import BackendInfo, Cell, ModelInfo, Report, Status
from tokparity.core.storage import digest
from tokparity.core.text import listing
from tokparity.reporting.baseline import entry_of
from tokparity.reporting.reading import started


def merged(parts: Mapping[Path, Report]) -> Report:
    first = min(parts.values(), key=started)
    _require_same("the profile", {path: part.run.profile for path, part in parts.items()})
    _require_same("the version of tokparity", {path: part.run.tokparity for path, part in parts.items()})
    models, cells = _models(parts, first.run.seed), _cells(parts)
    accepted = {(cell.model, item.code) for cell in cells for item in cell.findings if item.accepted}
    stale = dict.fromkeys(item for part in parts.values() for item in part.stale)
    return Report(
        schema=1,
        complete=not gaps(parts),
        run=first.run.model_copy(update={"shard": None, "seconds": max(part.run.seconds for part in parts.values())}),
        backends=_backends(parts),
        models=models,
        checks={check: rule for part in parts.values() for check, rule in part.checks.items()},
        results=tuple(sorted(cells, key=lambda cell: cell.model)),
        # A part that saw the finding outvotes one that could not run its check.
        stale=tuple(item for item in stale if (item.model, item.code) not in accepted or _is_alone(parts, item.model)),
        folders=tuple(sorted({folder for part in parts.values() for folder in part.folders or ()})) or None,
    )


def gaps(parts: Mapping[Path, Report]) -> list[str]:
    """What keeps the parts from making a whole."""
    present: dict[tuple[int, str], set[int]] = defaultdict(set)
    for part in parts.values():
        if shard := part.run.shard:
            present[shard.count, shard.selection].add(shard.index)
    problems = [f"{path} was cut short" for path, part in parts.items() if not part.complete]
    for (count, _), indexes in present.items():
        if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in indexes]:
            names = listing(missing, limit=12)
            problems.append(f"shard {names} is missing" if len(missing) == 1 else f"shards {names} are missing")
    if problems and len({count for count, _ in present}) < len(present):
        problems.append("the shards were run on different lists of models, or with different options")
    return problems


def _is_alone(parts: Mapping[Path, Report], model: str) -> bool:
    return sum(model in part.models for part in parts.values()) == 1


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
        path, info = max(infos.items(), key=lambda item: item[1].revision is not None)
        own_seed = parts[path].run.seed if info.seed is None else info.seed
        prints = {path: digest(one.fingerprints)[:12] for path, one in infos.items() if one.fingerprints}
        _require_same(f"the fingerprint of {name}", prints)
        left_out = [
            what for what in info.unchecked or () if all(what in (one.unchecked or ()) for one in infos.values())
        ]
        update = {
            "unchecked": tuple(left_out) or None,
            "narrowed": info.narrowed if all(part.narrowed for part in infos.values()) else None,
            "seed": None if own_seed == seed else own_seed,
        }
        models[name] = functools.reduce(ModelInfo.joined, infos.values(), info).model_copy(update=update)
    return models


def _cells(parts: Mapping[Path, Report]) -> list[Cell]:
    """A cell that ran takes the place of the same cell where it could not, as on a machine with no GPU."""
    chosen: dict[tuple[str, str, str], tuple[Path, Cell]] = {}
    for path, part in parts.items():
        for cell in part.results:
            other_path, other = chosen.setdefault(cell.place, (path, cell))
            if _weight(cell) > _weight(other):
                chosen[cell.place] = path, cell
            elif _weight(cell) == _weight(other) and not _agree(cell, other):
                how = f"{other.status} in {other_path} and {cell.status}"
                how += " for another cause" if cell.status is other.status else ""
                raise TokparityError(f"{' '.join(cell.place)} is {how} in {path}. Leave one of the two out.")
    return [cell for _, cell in chosen.values()]


def _agree(one: Cell, other: Cell) -> bool:
    first, second = ([(cause.identity, cause.status) for cause in entry_of(cell).causes] for cell in (one, other))
    return one.status is other.status and first == second


def _weight(cell: Cell) -> int:
    return {Status.SKIPPED: 0, Status.ERROR: 1}.get(cell.status, 2)


def _require_same(what: str, values: Mapping[Path, str | None]) -> None:
    paths = {value: path for path, value in values.items() if value is not None}
    if len(paths) > 1:
        (one, one_path), (other, other_path), *_ = paths.items()
        way_out = "Merge only the parts of one run."
        raise TokparityError(f"{what} is {one} in {one_path} and {other} in {other_path}. {way_out}")
