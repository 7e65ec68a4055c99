"""Showing each cause once, however many checks, engines, files and models it is found in."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote

from tokparity.core.results import Cell, Finding, ModelInfo, Status


@dataclass(frozen=True)
class Cause:
    """One finding, with every cell in which it shows."""

    finding: Finding
    cells: list[Cell]  # the first is the one that the finding is taken from

    @property
    def key(self) -> object:
        return cause_key(self.finding)


@dataclass(frozen=True)
class Problem:
    """The same fault in one or more places, such as a template and its copy in a GGUF. The worst comes first."""

    causes: list[Cause]

    @property
    def finding(self) -> Finding:
        return self.causes[0].finding

    @property
    def cells(self) -> list[Cell]:
        return [cell for cause in self.causes for cell in cause.cells]


def cause_key(finding: Finding) -> object:
    """An accepted finding is kept apart from the same cause where it is not accepted."""
    return finding.identity, finding.status is Status.KNOWN


def causes_in(cells: Iterable[Cell]) -> list[Cause]:
    """Group the findings of one model's cells by cause, the worst first."""
    groups: dict[object, list[tuple[Finding, Cell]]] = defaultdict(list)
    for cell in cells:
        for finding in cell.findings:
            groups[cause_key(finding)].append((finding, cell))
    causes = []
    for group in groups.values():
        group.sort(key=lambda pair: _how_telling(*pair), reverse=True)
        causes.append(Cause(group[0][0], [cell for _, cell in group]))
    return worst_first(causes)


def _how_telling(finding: Finding, cell: Cell) -> tuple[object, ...]:
    is_main_check = cell.check in ("parity.text", "eos.generation")
    return finding.gravity.rank, bool(finding.examples), is_main_check, cell.check != "parity.decode"


def worst_first(causes: Iterable[Cause]) -> list[Cause]:
    return sorted(causes, key=lambda cause: (-cause.finding.status.rank, -cause.finding.gravity.rank))


def problems_in(causes: Iterable[Cause]) -> list[Problem]:
    """Join the causes that differ only in their place. They must be given with the worst first."""
    problems: dict[object, Problem] = {}
    for cause in causes:
        finding = cause.finding
        what = json.dumps(finding.values, sort_keys=True) if finding.values else finding.summary
        models = frozenset(cell.model for cell in cause.cells)
        key = finding.code, what if finding.has_values else finding.cause, finding.status is Status.KNOWN, models
        problems.setdefault(key, Problem([])).causes.append(cause)
    return list(problems.values())


def across_models(finding: Finding, info: ModelInfo) -> object:
    """Return a key that is equal for the findings of two models if one can be shown for both.

    Quantisations have the same faults in files of different names, so the GGUF's name is left out.
    """
    data = json.dumps([finding.place and dict(finding.place), finding.values, [dict(edit) for edit in finding.edits]])
    gguf_name = unquote((info.gguf or "").rpartition("/")[2])
    spelling = json.dumps(gguf_name)[1:-1]
    grading = finding.code, finding.status, finding.accepted
    if gguf_name.lower().endswith(".gguf") and spelling in data:
        return grading, data.replace(spelling, "")
    return grading, data, finding.cause, finding.fix
