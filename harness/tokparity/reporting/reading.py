"""Reading the files that an earlier run stored."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from tokparity.core.documents import read_text
from tokparity.core.errors import TokparityError
from tokparity.core.results import FILES, Report, Status, cell_status
from tokparity.reporting.folder import LAST_COMPLETE, REPORT
from tokparity.reporting.legacy import upgraded_report

T = TypeVar("T", bound=BaseModel)
_SCHEMA = 1


def read_stored(path: Path, shape: type[T], noun: str, way_out: str) -> T:
    """Read a JSON file into a pydantic class. An error calls the file `noun`, and ends with `way_out`."""
    try:
        data: Any = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        raise TokparityError(f"{path}:{line}: the {noun} is truncated, or is not JSON. {way_out}") from error
    if isinstance(data, dict) and type(data.get("schema")) is int and data["schema"] > _SCHEMA:
        raise TokparityError(f"{path}: schema {data['schema']} is that of a later tokparity. Upgrade this one.")
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"])) or "the file"
        raise TokparityError(f"{path}: this is not a whole {noun} ({key}: {problem['msg']}). {way_out}") from error


def read_report(path: Path) -> Report:
    """Read a report.json of any release, given the file or its folder."""
    if path.is_dir():
        path = path / REPORT
    way_out = f"Give the {REPORT} that `tokparity check` writes."
    if path.name == REPORT and not path.exists() and path.with_name(LAST_COMPLETE).exists():
        raise TokparityError(f"{path}: the last check did not finish, so it left no report. Run it again.")
    report = read_stored(path, Report, "report", way_out)
    if problem := _inconsistency(report):
        raise TokparityError(f"{path}: the report is damaged: {problem}. {way_out}")
    return upgraded_report(report)


def report_paths(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder with its own report, or if it has none with all the reports below it."""
    found: list[Path] = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        inside = list(path.glob(REPORT)) or sorted(path.rglob(REPORT))
        if not inside:
            raise TokparityError(f"{path}: there is no {REPORT} in this folder. Run `tokparity check --out` into it.")
        found += inside
    return list(dict.fromkeys(found))


def started(report: Report) -> datetime:
    time = datetime.fromisoformat(report.run.started)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _inconsistency(report: Report) -> str | None:
    """Say how a report contradicts itself, or return None if it does not."""
    try:
        started(report)
    except (ValueError, OverflowError):
        return "run.started is not a time"
    counts = Counter(cell.place for cell in report.results)
    for cell in report.results:
        name = " ".join(cell.place)
        if cell.model not in report.models or (cell.backend != FILES and cell.backend not in report.backends):
            return f"the model or backend of {name} is not listed"
        if counts[cell.place] > 1:
            return f"{name} is there twice"
        if cell.findings and cell.status not in (Status.ERROR, cell_status(cell.findings)) and cell.status.ran:
            return f"the status of {name} is not that of its findings"
    return None
