"""The baseline: what an accepted run found, in a form that reviews well as a diff."""

import json
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field

from tokparity.core.results import Cell, Finding, FindingPlace, Frozen, Identified, Profile, Report, Status
from tokparity.reporting.legacy import cause_in_a_baseline
from tokparity.reporting.private_text import public_cells
from tokparity.reporting.reading import read_stored


class CellEntry(Frozen):
    """What a baseline keeps of one cell."""

    status: Status
    causes: tuple[Identified, ...] = ()


class ModelEntry(Frozen):
    """What a baseline keeps of one model."""

    revision: str | None = None
    fingerprints: dict[str, str] | None = None
    cells: dict[str, dict[str, Status | CellEntry]]  # by backend, then check; a cell with no cause is its status alone


class Baseline(Frozen):
    """The whole of a baseline file."""

    model_config = ConfigDict(extra="forbid")  # so that a report is not taken for one

    schema_version: Literal[1] = Field(alias="schema")
    tokparity: str
    profile: Profile
    seed: int
    backends: dict[str, str]
    models: dict[str, ModelEntry]

    def entries(self) -> dict[tuple[str, str, str], CellEntry]:
        """Return every cell by its model, backend and check."""
        return {
            (model, backend, check): entry if isinstance(entry, CellEntry) else CellEntry(status=entry)
            for model, record in self.models.items()
            for backend, checks in record.cells.items()
            for check, entry in checks.items()
        }


def cause_of(finding: Finding) -> Identified:
    """Reduce a finding to what a baseline keeps of it.

    A config's folder and line are left out, since they change with the checkout and with edits elsewhere in the file.
    """
    cause = cause_in_a_baseline(finding)
    place = finding.place
    if place and place.line:
        place = FindingPlace(file=Path(place.file).name, field=place.field)
        cause = f"{place.file}: {place.field}" if place.field else place.file
    return Identified(
        code=finding.code, status=finding.status, grade=finding.grade, cause=cause, place=place, values=finding.values
    )


def entry_of(cell: Cell) -> CellEntry:
    causes = (cause_of(finding) for finding in cell.findings if finding.status is not Status.NOTE)
    return CellEntry(status=cell.status, causes=tuple(sorted(causes, key=lambda cause: cause.identity)))


def baseline_of(report: Report) -> Baseline:
    """Record the cells that ran, since only those can be lost. A baseline is committed, so it has no private text."""
    cells: dict[str, dict[str, dict[str, Status | CellEntry]]] = {name: {} for name in sorted(report.models)}
    for cell in sorted(public_cells(report.results), key=lambda cell: cell.place):
        if cell.status.ran:
            entry = entry_of(cell)
            cells[cell.model].setdefault(cell.backend, {})[cell.check] = entry if entry.causes else entry.status
    return Baseline(
        schema=1,
        tokparity=report.run.tokparity,
        profile=report.run.profile,
        seed=report.run.seed,
        backends={name: info.version for name, info in sorted(report.backends.items()) if info.version},
        models={
            name: ModelEntry(revision=info.revision, fingerprints=info.fingerprints, cells=cells[name])
            for name, info in sorted(report.models.items())
        },
    )


def baseline_json(baseline: Baseline) -> str:
    return json.dumps(baseline.model_dump(by_alias=True, exclude_none=True), indent=1) + "\n"


def read_baseline(path: Path) -> Baseline:
    return read_stored(path, Baseline, "baseline", "Restore it, or delete it and write a new one with --update.")
