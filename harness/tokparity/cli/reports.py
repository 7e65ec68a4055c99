"""`tokparity gate`, `merge` and `publish`, which read reports and run no engine."""

from pathlib import Path

from tokparity.cli.waiting import waiting_for
from tokparity.core.blame import parties_in
from tokparity.core.errors import TokparityError
from tokparity.core.results import Report, Status
from tokparity.core.storage import write_atomically
from tokparity.core.text import counted, shell_word
from tokparity.reporting import gate, merge
from tokparity.reporting.baseline import baseline_json, baseline_of, read_baseline
from tokparity.reporting.finding_text import STYLES
from tokparity.reporting.folder import REPORT, retire_reports
from tokparity.reporting.outputs import write_reports
from tokparity.reporting.reading import read_report, report_paths
from tokparity.reporting.site.publishing import publish
from tokparity.reporting.terminal import output_console, say
from tokparity.reporting.verdict import RunVerdict


def run_gate(
    *,
    report: Path,
    baseline: Path,
    strict: bool,
    fail_on: tuple[str, ...],
    update: bool = False,
    markdown: Path | None = None,
) -> int:
    parties = parties_in(fail_on)
    current = read_report(report)
    _require_whole(current, report, update=update)
    if not baseline.exists() and not update:
        raise TokparityError(f"{baseline}: no such file. To accept this run as the baseline, add --update.")
    before = read_baseline(baseline) if baseline.exists() else baseline_of(current)
    result = gate.compare(before, current, strict=strict, fail_on=parties)
    gate.print_result(output_console(), result)
    if markdown:
        write_atomically(markdown, gate.as_markdown(result))
    if update:
        write_atomically(baseline, baseline_json(baseline_of(current)))
        say(f"wrote {baseline}: {RunVerdict(current).tally}")
        return 0
    if result.under(gate.Heading.BROKE):
        old = {row.partition("+")[0] for row in before.models}
        new = {row.partition("+")[0] for row in current.models}
        if len(old) == len(new) == 1 and old != new:
            say(f"if this is the baseline's model, check it with --name {shell_word(old.pop())}")
        say(f"{gate.conclusion(result)}: the gate fails", STYLES[Status.FAIL])
        say(f"to accept this run: {update_command(report, baseline)}")
        return 1
    if skipped := RunVerdict(current).skipped_weights():  # beside an old failure, the check itself exits only 1
        raise TokparityError(f"{skipped}, so the gate cannot pass. The check's lines that start with SKIPPED say why.")
    say(f"{gate.conclusion(result)}: the gate passes", STYLES[Status.PASS])
    return 0


def update_command(report: Path, baseline: Path) -> str:
    return f"tokparity gate {shell_word(str(report))} --baseline {shell_word(str(baseline))} --update"


def run_merge(*, reports: tuple[Path, ...], out: Path) -> int:
    is_also_a_part = any((out / REPORT).resolve().is_relative_to(path.resolve()) for path in reports)
    if not is_also_a_part:
        retire_reports(out)
    parts = {path: read_report(path) for path in report_paths(reports)}
    whole = merge.merged(parts)
    write_reports(whole, out)
    if gaps := merge.gaps(parts):
        raise TokparityError(f"{'; '.join(gaps)}. The report in {out} is marked incomplete.")
    say(f"merged {counted(len(parts), 'report')} into {out}: {RunVerdict(whole).tally}")
    return 0


def run_publish(*, reports: tuple[Path, ...], site: Path, keep_history: bool, url: str, project: str) -> int:
    with waiting_for("publishing"):
        models, runs = publish(report_paths(reports), site, keep_history=keep_history, url=url, project=project)
    say(f"published {counted(models, 'model')} from {counted(runs, 'run')}: open {site / 'index.html'}")
    return 0


def _require_whole(report: Report, path: Path, *, update: bool) -> None:
    """Raise if the report does not cover a whole run, since a gate would pass on what is missing."""
    if not report.complete:
        raise TokparityError(f"{path}: the report is incomplete, as its run was cut short. Run the check again.")
    if report.run.shard and report.run.shard.count > 1:
        raise TokparityError(f"{path}: this is only shard {report.run.shard}. Join the shards with `tokparity merge`.")
    broken = next((cell for cell in report.results if cell.status is Status.ERROR), None)
    if update and broken:
        raise TokparityError(
            f"{path}: {' '.join(broken.place)} is in error ({broken.reason}), so a baseline would not guard it. "
            "Correct that, and run the check again."
        )
    if not any(cell.status.ran or cell.status is Status.ERROR for cell in report.results):
        raise TokparityError(f"{path}: no check ran, so there is nothing to gate.")
