"""The command that most likely follows a check."""

import os
from collections.abc import Iterable
from pathlib import Path

from tokparity.config.plan import Plan
from tokparity.core.results import Status
from tokparity.core.storage import local_path
from tokparity.core.text import shell_word
from tokparity.fetching.sources import CONVERT
from tokparity.reporting.folder import REPORT
from tokparity.reporting.verdict import RunVerdict


def next_command(verdict: RunVerdict, plan: Plan) -> str | None:
    """Suggest a command, except after an error, which gives its own way out."""
    if verdict.conclusion.exit_code == 2:
        return None
    report = verdict.report
    alarms = [cause for cause in verdict.causes if cause.finding.status in (Status.FAIL, Status.WARN)]
    alarms = [cause for cause in alarms if cause.finding.status is alarms[0].finding.status]
    models = dict.fromkeys(cell.model for cause in alarms if cause.finding.safety == "safe" for cell in cause.cells)
    fixes = (_fix(plan, model) for model in models if not report.models[model].is_adapter)  # which `fix` refuses
    words = next(filter(None, fixes), None) or (["explain", alarms[0].finding.code] if alarms else _keep(plan))
    return " ".join(["tokparity", *map(shell_word, words)])


def _fix(plan: Plan, model: str) -> list[str] | None:
    """None where `fix` would not reach the file at fault."""
    row = next(row for row in plan.rows if row.name == model)
    entry, is_beside = row.entry, bool(row.gguf and not row.entry.gguf)
    is_elsewhere = row.is_gguf_elsewhere and (row.gguf != CONVERT or plan.manifest.path)
    if is_elsewhere or (is_beside and plan.manifest.path):
        return None
    ggufs = [str(entry.hf)] if is_beside else [source for source in entry.gguf if source != CONVERT]
    out = _out(local_path(source, plan.manifest.folder) for source in (entry.hf, *ggufs) if source)
    if plan.manifest.path:
        return ["fix", entry.name, "--models", str(plan.manifest.path), *out]
    words = ["fix", entry.hf or ggufs.pop(0)]
    words += ggufs if plan.manifest.globbed else [word for source in ggufs for word in ("--gguf", source)]
    words += ["--revision", entry.revision] if entry.revision else []
    return [*words, *(["--use", ",".join(entry.use)] if entry.use else []), *out]


def _out(inputs: Iterable[Path]) -> list[str]:
    """A new folder, which may not lie in one that is read."""
    around = [path.resolve() for path in inputs if Path.cwd().is_relative_to(path.resolve())]
    first = f"{os.path.relpath(min(around).parent)}/{min(around).name}-fixed" if around else "fixed"
    names = (f"{first}-{number}" if number > 1 else first for number in range(1, 1000))
    return ["--out", next(name for name in names if not Path(name).exists())]


def _keep(plan: Plan) -> list[str]:
    """A baseline that is there is never to be overwritten on our advice."""
    if plan.shard:
        return ["merge", str(plan.out.parent), "--out", "merged"]
    baseline = min([*Path().glob("*baseline*.json"), *plan.out.glob("*baseline*.json")], default=None)
    return [
        "gate",
        str(plan.out / REPORT),
        "--baseline",
        *([str(baseline)] if baseline else ["baseline.json", "--update"]),
    ]
