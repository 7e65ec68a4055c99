"""Running a check in a process of its own, so that the caller's pytest, event loop and CUDA state are left alone."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt

from tokparity.api import saving
from tokparity.api.report import Report
from tokparity.config.manifest import Entry
from tokparity.config.plan import Plan, checking_options
from tokparity.config.selection import plan_for, with_keys
from tokparity.core import results
from tokparity.core.errors import TokparityError
from tokparity.core.text import one_line
from tokparity.reporting.folder import REPORT, retire_reports
from tokparity.reporting.outputs import write_reports
from tokparity.reporting.reading import read_report

PROBLEM = "problem.txt"
T = TypeVar("T")
_Several = Annotated[tuple[T, ...], BeforeValidator(lambda value: [value] if _is_named(value) else value)]


class _Arguments(BaseModel):
    """The keywords of `tokparity.check` that are converted before the plan checks the rest."""

    model_config = ConfigDict(defer_build=True)

    use: _Several[str]
    gguf: _Several[str | Path]
    only: _Several[str]
    backend: _Several[str]
    require: _Several[str]
    checks: _Several[Path]
    models: Path | None
    revision: str | None
    name: str | None
    shard: str | None
    k: str
    jobs: PositiveInt


def run(*, source: Any, model: Any, out: Any, **options: Any) -> Report:
    if not _is_named(out):
        raise TokparityError(f"out= is a {type(out).__name__}, and must be the path of a folder.")
    if out is not None:
        retire_reports(Path(out))
    with checking_options():
        options |= dict(_Arguments(**options))
    k, jobs = options.pop("k"), options.pop("jobs")
    options["backends"] = options.pop("backend")
    options["gguf"] = tuple(map(str, options["gguf"]))
    with tempfile.TemporaryDirectory(prefix="tokparity-", ignore_cleanup_errors=True) as made:
        scratch = Path(made)
        plan = _plan(source, model, scratch, options)
        report = _in_a_process(plan, k, jobs, scratch)
        report = _without_scratch(report, made)
    if out is not None:
        write_reports(report, Path(out))
    return Report.judged(report, strict=plan.strict, require=plan.require)


def _plan(source: Any, model: Any, scratch: Path, options: dict[str, Any]) -> Plan:
    if model is not None and _is_named(source):
        raise TokparityError("model= goes with a tokenizer in memory. A folder or a hub id has its own config.")
    source, options["against"] = (
        _named(source, model, scratch, "the source"),
        _named(options["against"], None, scratch, "against="),
    )
    keys = {name: value for name in ("known", "expect", "trust_remote_code") if (value := options.pop(name))}
    if keys and source is None:
        raise TokparityError(f"{next(iter(keys))}= goes with a source. In models.yaml it is a key of an entry.")
    with checking_options():
        entry = Entry(name="given", **_as_typed(keys))
        plan = plan_for(source, out=scratch / "reports", **options)
    return plan.model_copy(update={"manifest": with_keys(plan.manifest, **{key: getattr(entry, key) for key in keys})})


def _as_typed(value: Any) -> Any:
    """models.yaml has an id as text."""
    if isinstance(value, dict):
        return {key: _as_typed(item) for key, item in value.items()}
    return (
        list(map(_as_typed, value)) if isinstance(value, list | tuple) else str(value) if type(value) is int else value
    )


def _is_named(source: Any) -> bool:
    return source is None or isinstance(source, str | os.PathLike)


def _named(source: Any, model: Any, scratch: Path, argument: str) -> str | None:
    if _is_named(source):
        return None if source is None else str(source)
    folder = Path(tempfile.mkdtemp(dir=scratch), saving.name_of(source))
    saving.save(source, model, folder, argument)
    return str(folder)


def _in_a_process(plan: Plan, keyword: str, jobs: int, scratch: Path) -> results.Report:
    """With -P, no file in the working folder can stand in for a module."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "tokparity.api.child", keyword, str(jobs)],
        input=plan.model_dump_json(exclude_unset=True).encode(),
        stderr=None if sys.stderr and sys.stderr.isatty() else subprocess.PIPE,  # for the progress bar
        env=os.environ | {"TMPDIR": str(scratch)},  # so that nothing is left, however it ends
        check=False,
    )
    if (plan.out / PROBLEM).exists():
        raise TokparityError(json.loads((plan.out / PROBLEM).read_bytes()))
    if done.returncode:
        last_words = (done.stderr or b"").decode(errors="replace").strip().rpartition("\n")[2]
        raise TokparityError(f"the check's process ended with code {done.returncode}. {one_line(last_words)}")
    return read_report(plan.out / REPORT)


def _without_scratch(report: results.Report, scratch: str) -> results.Report:
    """That folder is gone when the report is read."""

    def kept(cell: results.Cell) -> results.Cell:
        findings = (item.but(reproduce=None) if scratch in (item.reproduce or "") else item for item in cell.findings)
        return cell.model_copy(update={"findings": tuple(findings)})

    models = {
        name: info.model_copy(update={"source": "in memory"}) if scratch in info.source else info
        for name, info in report.models.items()
    }
    report = report.model_copy(update={"models": models, "results": tuple(map(kept, report.results))})
    return report.naming_folders(report.folders or ())
