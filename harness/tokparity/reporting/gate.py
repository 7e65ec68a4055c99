"""Comparing a report with a baseline, and showing the result in the terminal and as Markdown.

Causes are compared one by one, so that a fix cannot hide a regression.
"""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from rich.console import Console
from rich.text import Text

from tokparity.core.blame import PARTIES
from tokparity.core.results import FILES, Cell, Finding, Identified, Report, Status
from tokparity.core.text import counted, listing, quote, visible
from tokparity.reporting import legacy
from tokparity.reporting.baseline import Baseline, CellEntry, cause_of
from tokparity.reporting.finding_text import STYLES, Titles, finding_text
from tokparity.reporting.markdown import escape, fenced
from tokparity.reporting.private_text import WITHHELD_CAUSE, public_cells
from tokparity.reporting.terminal import say
from tokparity.reporting.verdict import counts

CellPlace = tuple[str, str, str]  # model, backend and check
_TAKEN_OVER = "is another fault than the one that `known:` accepted in the baseline"
_VERSIONS = "Changed between the two runs"
_MOST_CHARACTERS = 18_000  # under one heading: GitHub takes 65,536 in a comment


class Heading(StrEnum):
    """The section under which a change is listed. Only BROKE fails the gate."""

    BROKE = "Broke"
    FIXED = "Mended"
    NEW = "New"


_HEADING_STYLES = {Heading.BROKE: STYLES[Status.FAIL], Heading.FIXED: STYLES[Status.PASS], Heading.NEW: "bold"}


@dataclass(frozen=True)
class Change:
    """One thing that happened to one model. It is listed once, with every cell in which it happened."""

    heading: Heading
    model: str
    what: str
    identity: object = None
    cause: Identified | None = field(default=None, compare=False)
    finding: Finding | None = field(default=None, compare=False)


@dataclass(frozen=True)
class GateResult:
    """Every change since the baseline, with the cells in which it shows."""

    changes: dict[Change, list[CellPlace]]
    versions: list[str]  # what else differs between the two runs
    title: Titles

    def under(self, heading: Heading) -> dict[Change, list[CellPlace]]:
        return {change: places for change, places in self.changes.items() if change.heading is heading}


@dataclass(frozen=True)
class _Criteria:
    """What counts as a regression, and what counts as the same cause."""

    failing: tuple[Status, ...]
    has_same_inputs: bool  # the two runs had the same profile and seed

    def is_same(self, old: Identified, new: Identified) -> bool:
        # An unexplained cause has the inputs that showed it among its values, and those go with the profile and seed.
        if not self.has_same_inputs and _is_unexplained(new):
            return old.code == new.code
        return old.identity == new.identity


def compare(
    baseline: Baseline, report: Report, *, strict: bool = False, fail_on: Collection[str] = PARTIES
) -> GateResult:
    """List what has changed since the baseline.

    With `strict`, a new warning is a regression too. The faults of a party that is not in `fail_on` never are.
    """
    criteria = _Criteria(
        failing=(Status.FAIL, Status.WARN) if strict else (Status.FAIL,),
        has_same_inputs=(baseline.profile, baseline.seed) == (report.run.profile, report.run.seed),
    )
    before = _upgraded_entries(baseline, report)
    now = {cell.place: cell for cell in report.results}
    old_checks = {check for _, _, check in before}
    old_causes: dict[str, list[Identified]] = defaultdict(list)
    for (model, _, _), entry in before.items():
        old_causes[model] += entry.causes
    excused = _excused_cells(report, fail_on)
    changes: dict[Change, list[CellPlace]] = defaultdict(list)
    for place in dict.fromkeys([*now, *before]):
        model, _, check = place
        for change in _cell_changes(model, before.get(place), now.get(place), criteria):
            if place in before and _hides_behind_known(change, old_causes[model], criteria):
                change = replace(change, heading=Heading.BROKE, what=_TAKEN_OVER)
            elif check not in old_checks and _is_in_baseline(change, old_causes[model]):
                change = replace(change, heading=Heading.NEW)  # a new check may show a fault that another had found
            is_excused = not counts(change.finding, fail_on) if change.finding else place in excused
            if change.heading is Heading.BROKE and is_excused:
                change = replace(change, heading=Heading.NEW)
            changes[change].append(place)
    for change in _changed_fingerprints(baseline, report):
        changes[change] = [(change.model, FILES, "fingerprints")]
    return GateResult(changes, list(_changed_versions(baseline, report)), report.title)


def _excused_cells(report: Report, fail_on: Collection[str]) -> set[CellPlace]:
    """Find the cells that were skipped because of a fault that does not count. Each has its summary as the reason."""
    findings = ((cell.model, finding) for cell in report.results for finding in cell.findings)
    reasons = {(model, finding.summary) for model, finding in findings if not counts(finding, fail_on)}
    skipped = (cell for cell in report.results if cell.status is Status.SKIPPED)
    return {cell.place for cell in skipped if (cell.model, cell.reason) in reasons}


def _upgraded_entries(baseline: Baseline, report: Report) -> dict[CellPlace, CellEntry]:
    """Bring the causes of an old baseline into today's form: with a place and values, and with no private text."""
    entries = baseline.entries()
    if baseline.tokparity not in legacy.OLD_VERSIONS:
        return entries
    candidates: dict[str, list[Identified]] = defaultdict(list)
    for cell in report.results:
        candidates[cell.model] += map(cause_of, cell.findings)

    def upgraded(cause: Identified, model: str, check: str) -> Identified:
        cause = legacy.with_values(cause, candidates[model])
        if not legacy.may_quote_private_text(cause, check):
            return cause
        return cause.model_copy(update={"cause": WITHHELD_CAUSE, "values": cause.values or cause.withheld_values})

    for (model, backend, check), entry in entries.items():
        causes = tuple(upgraded(cause, model, check) for cause in entry.causes)
        entries[model, backend, check] = CellEntry(status=entry.status, causes=causes)
    return entries


def _changed_fingerprints(baseline: Baseline, report: Report) -> Iterator[Change]:
    for name, record in baseline.models.items():
        if not record.fingerprints or name not in report.models:
            continue
        now = report.models[name].fingerprints
        if not now:
            problem = "has no fingerprints, so a change that is made alike in every file would pass unseen"
            yield Change(Heading.BROKE, name, f"{problem}. Run the whole check again")
        elif changed := [key for key, old in record.fingerprints.items() if old != now.get(key)]:
            way_out = "To see how, compare it with the accepted release, as in `tokparity check MODEL --against HEAD~1`"
            yield Change(Heading.BROKE, name, f"changed in {', '.join(changed)}. {way_out}")


def _is_in_baseline(change: Change, old_causes: list[Identified]) -> bool:
    cause = change.cause
    return cause is not None and any(
        old.identity == cause.identity and old.status is cause.status for old in old_causes
    )


def _hides_behind_known(change: Change, old_causes: list[Identified], criteria: _Criteria) -> bool:
    """Tell whether a fault that is new to the model is accepted by a `known:` entry that was there for another."""
    cause = change.cause
    is_new_and_known = change.finding and change.what == Status.KNOWN
    if not cause or not is_new_and_known or cause.grade not in criteria.failing:
        return False
    accepted = [old for old in old_causes if old.code == cause.code and old.status is Status.KNOWN]
    return bool(accepted) and not any(criteria.is_same(old, cause) for old in accepted)


def _cell_changes(model: str, before: CellEntry | None, now: Cell | None, criteria: _Criteria) -> Iterator[Change]:
    if now is None:
        yield Change(Heading.BROKE, model, "ran before, and is missing now")
    elif now.status is Status.ERROR or (before and not now.status.ran):
        state = "in error" if now.status is Status.ERROR else now.status
        what = f"is {state} now: {now.reason}"
        yield Change(Heading.BROKE, model, f"ran before, and {what}" if before else what)
    elif now.status.ran:
        if before is None:
            yield Change(Heading.NEW, model, "did not run before")
        yield from _cause_changes(model, before.causes if before else (), now, criteria)
        is_worse = before is None or before.status.rank < now.status.rank
        if is_worse and now.status in criteria.failing and not now.findings:
            yield Change(Heading.BROKE, model, f"is {now.status} now, with no finding")


def _cause_changes(model: str, old_causes: tuple[Identified, ...], now: Cell, criteria: _Criteria) -> Iterator[Change]:
    """Pair each finding of a cell with its cause in the baseline, and yield those that came, went or changed grade."""
    unpaired = list(old_causes)
    unexplained = list(filter(_is_unexplained, old_causes))
    for finding in now.findings:
        cause = cause_of(finding)
        old = next((other for other in unpaired if criteria.is_same(other, cause)), None)
        if old is None:
            old = next((other for other in unexplained if _explains(finding, other)), None)
        if old in unpaired:
            unpaired.remove(old)
        if old and old.grade and cause.grade and cause.grade.rank > old.grade.rank:
            yield Change(Heading.BROKE, model, "was a known warning, and fails now", cause.identity, cause, finding)
        old_status = old.status if old else Status.NOTE  # a baseline keeps no notes
        if old_status is cause.status:
            continue
        if old and cause.status.rank < old.status.rank:
            # Accepting a finding fixes nothing.
            heading = Heading.NEW if cause.status is Status.KNOWN else Heading.FIXED
        else:
            heading = Heading.BROKE if cause.status in criteria.failing else Heading.NEW
        what = f"was {old.status}, is {cause.status}" if old else cause.status
        yield Change(heading, model, what, cause.identity, cause, finding)
    for gone in unpaired:
        yield Change(Heading.FIXED, model, f"was {gone.status}", gone.identity, gone)


def _explains(finding: Finding, unexplained: Identified) -> bool:
    """Tell whether a finding names the cause of a difference that an earlier tokparity could not explain."""
    if not finding.examples or _is_unexplained(finding):
        return False
    return quote(finding.examples[0].text, limit=24) in (unexplained.values or {}).get("inputs", ())


def _is_unexplained(cause: Identified) -> bool:
    return cause.code.startswith("unexplained")


def _changed_versions(baseline: Baseline, report: Report) -> Iterator[str]:
    pairs: list[tuple[str, str | None, str | None]] = [
        ("tokparity", baseline.tokparity, report.run.tokparity),
        ("profile", baseline.profile, report.run.profile),
    ]
    versions = {name: info.version for name, info in report.backends.items()}
    names = sorted({*baseline.backends, *versions})
    pairs += [(name, baseline.backends.get(name), versions.get(name)) for name in names]
    for name, record in baseline.models.items():
        if name in report.models:
            pairs.append((f"{name} revision", record.revision, report.models[name].revision))
    return (f"{name}: {old or 'none'} → {new or 'none'}" for name, old, new in pairs if old != new)


def conclusion(result: GateResult) -> str:
    """Count the changes under each heading, in one line."""
    broke, fixed, new = (len(result.under(heading)) for heading in Heading)
    return f"{counted(broke, 'regression') if broke else 'no regression'}, {fixed:,} mended, {new:,} new"


def print_result(console: Console, result: GateResult) -> None:
    for heading in Heading:
        if changes := result.under(heading):
            say(heading, _HEADING_STYLES[heading], console)
            for change, places in changes.items():
                say(f"  {_change_line(change, places, result.title)}", console=console)
                for line in _details(change, places, result.title).splitlines():
                    console.print(Text(f"  {line}"), soft_wrap=True)
            console.print()
    if result.versions:
        console.print(Text(_VERSIONS, style="bold"))
        console.print(Text("".join(f"  {visible(line)}\n" for line in result.versions)), soft_wrap=True)


def as_markdown(result: GateResult) -> str:
    """Write the result for a pull request. It is posted in public, so it has no private text."""
    parts = [f"## tokparity gate: {conclusion(result)}"]
    for heading in Heading:
        items = [
            _markdown_item(_without_private_text(change, places), places, result.title)
            for change, places in result.under(heading).items()
        ]
        parts += _section(heading, items)
    parts += _section(_VERSIONS, [f"- {escape(line)}" for line in result.versions], room=_MOST_CHARACTERS // 2)
    return "\n\n".join(parts) + "\n"


def _markdown_item(change: Change, places: list[CellPlace], title: Titles) -> str:
    line = f"- {escape(_change_line(change, places, title))}"
    details = _details(change, places, title)
    return f"{line}\n\n{fenced(details)}" if details else line


def _without_private_text(change: Change, places: list[CellPlace]) -> Change:
    if not (change.finding and change.finding.private):
        return change
    model, backend, check = places[0]
    cell = Cell(model=model, backend=backend, check=check, status=change.finding.status, findings=(change.finding,))
    finding = public_cells([cell])[0].findings[0]
    return replace(change, cause=finding, finding=finding)


def _section(heading: str, items: list[str], *, room: int = _MOST_CHARACTERS) -> list[str]:
    """Return the paragraphs of one section, with as many items as fit in `room` characters."""
    if not items:
        return []
    paragraphs = [f"### {heading}"]
    for shown, markdown in enumerate(items):
        room -= len(markdown) + 2
        if room < 0:
            return [*paragraphs, f"- and {len(items) - shown:,} more: see the terminal's output"]
        paragraphs.append(markdown)
    return paragraphs


def _change_line(change: Change, places: list[CellPlace], title: Titles) -> str:
    engines = listing(dict.fromkeys(title(backend) for _, backend, _ in places), limit=8)
    checks = dict.fromkeys(check for _, _, check in places)
    which = listing(checks) if len(checks) <= 3 else counted(len(checks), "check")
    line = f"{change.model}  {engines}  {which}: {change.what}"
    if change.cause:
        line += f" [{change.cause.code}]"
        if not _details(change, places, title):
            line += f" {change.cause.cause}"
    return line


def _details(change: Change, places: list[CellPlace], title: Titles) -> str:
    """Show a regression's finding in full, so that nobody has to open the report. Other changes have no details."""
    if change.heading is not Heading.BROKE or not change.finding:
        return ""
    model, backend, check = places[0]
    cell = Cell(model=model, backend=backend, check=check, status=change.finding.status)
    return textwrap.indent(finding_text(change.finding, [cell], title).plain, "  ")
