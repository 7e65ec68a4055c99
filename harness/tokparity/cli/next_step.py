"""The command that most likely follows a check."""

from pathlib import Path

from tokparity.editing.fix import is_fixable
from tokparity.manifest import CONVERT
from tokparity.plan import Plan
from tokparity.reporting import summary
from tokparity.reporting.folder import REPORT
from tokparity.results import Report, Status
from tokparity.text import shell_word


def next_command(report: Report, plan: Plan, exit_code: int) -> str | None:
    """None after an error, which gives its own way out."""
    if exit_code == 2:
        return None
    alarms = [cause for cause in summary.causes(report) if cause.finding.status in (Status.FAIL, Status.WARN)]
    alarms = [cause for cause in alarms if cause.finding.status is alarms[0].finding.status]
    fixes = (_fix(plan, cause.cells[0].model) for cause in alarms if is_fixable(cause.finding))
    words = next(filter(None, fixes), None) or (["explain", alarms[0].finding.code] if alarms else _keep(plan))
    return " ".join(["tokparity", *map(shell_word, words)])


def _fix(plan: Plan, model: str) -> list[str] | None:
    entry = next(row.entry for row in plan.rows if row.name == model)
    ggufs = [source for source in entry.gguf if source != CONVERT]
    if any("://" in source for source in ggufs):
        return None
    if plan.manifest.path:
        return None if CONVERT in entry.gguf else ["fix", entry.name, "--models", str(plan.manifest.path), *_out()]
    words = ["fix", entry.hf or ggufs.pop(0), *(word for source in ggufs for word in ("--gguf", source))]
    words += ["--revision", entry.revision] if entry.revision else []
    return [*words, *(["--use", ",".join(entry.use)] if entry.use else []), *_out()]


def _out() -> list[str]:
    names = (f"fixed-{number}" if number > 1 else "fixed" for number in range(1, 1000))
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
