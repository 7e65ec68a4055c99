"""A report against a baseline. Causes are compared one by one, so that a fix cannot hide a regression."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from tokparity.core.results import FILES, Cell, Finding, Identified, Report, Status
from tokparity.core.text import quote
from tokparity.reporting import legacy
from tokparity.reporting.baseline import Baseline, CellEntry, cause_of
from tokparity.reporting.finding_text import Titles
from tokparity.reporting.private_text import WITHHELD_CAUSE

CellPlace = tuple[str, str, str]  # model, backend and check
_TAKEN_OVER = "is another fault than the one that `known:` accepted in the baseline"


class Heading(StrEnum):
    BROKE = "Broke"
    FIXED = "Mended"
    NEW = "New"


@dataclass(frozen=True)
class Change:
    """What happened to one model. It is listed once, with every cell in which it did."""

    heading: Heading
    model: str
    what: str
    identity: object = None
    cause: Identified | None = field(default=None, compare=False)
    finding: Finding | None = field(default=None, compare=False)


@dataclass(frozen=True)
class GateResult:
    changes: dict[Change, list[CellPlace]]
    versions: list[str]  # what else differs between the two runs
    title: Titles

    def under(self, heading: Heading) -> dict[Change, list[CellPlace]]:
        return {change: places for change, places in self.changes.items() if change.heading is heading}


def compare(baseline: Baseline, report: Report, *, strict: bool = False) -> GateResult:
    """List what has changed since the baseline. With `strict`, a new warning is a regression too."""
    before = _upgraded_entries(baseline, report)
    now = {cell.place: cell for cell in report.results}
    failing = (Status.FAIL, Status.WARN) if strict else (Status.FAIL,)
    same_inputs = (baseline.profile, baseline.seed) == (report.run.profile, report.run.seed)
    old_checks = {check for _, _, check in before}
    earlier: dict[str, list[Identified]] = defaultdict(list)
    for place, entry in before.items():
        earlier[place[0]] += entry.causes
    changes: dict[Change, list[CellPlace]] = defaultdict(list)
    for place in dict.fromkeys([*now, *before]):
        for change in _cell_changes(place[0], before.get(place), now.get(place), failing, same_inputs):
            if place in before and _takes_over(change, earlier[place[0]], failing, same_inputs):
                change = replace(change, heading=Heading.BROKE, what=_TAKEN_OVER)
            elif place[2] not in old_checks and _was_there(change, earlier[place[0]]):
                change = replace(change, heading=Heading.NEW)
            changes[change].append(place)
    changes |= {change: [(change.model, FILES, "fingerprints")] for change in _other_fingerprints(baseline, report)}
    return GateResult(changes, list(_other_versions(baseline, report)), report.title)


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
        is_private = legacy.may_quote_private_text(cause, check)
        if not is_private:
            return cause
        return cause.model_copy(update={"cause": WITHHELD_CAUSE, "values": cause.values or cause.withheld_values})

    return {
        place: CellEntry(
            status=entry.status, causes=tuple(upgraded(cause, place[0], place[2]) for cause in entry.causes)
        )
        for place, entry in entries.items()
    }


def _other_fingerprints(baseline: Baseline, report: Report) -> Iterator[Change]:
    for name, record in baseline.models.items():
        if not record.fingerprints or name not in report.models:
            continue
        if not (now := report.models[name].fingerprints):
            problem = "has no fingerprints, so a change that is made alike in every file would pass unseen"
            yield Change(Heading.BROKE, name, f"{problem}. Run the whole check again")
        elif other := [key for key, was in record.fingerprints.items() if was != now.get(key)]:
            way_out = "To see how, check it with --against and the accepted release"
            yield Change(Heading.BROKE, name, f"changed in {', '.join(other)}. {way_out}")


def _was_there(change: Change, earlier: list[Identified]) -> bool:
    """A check that is new may show a fault that the baseline has from another."""
    cause = change.cause
    return bool(cause and any(other.identity == cause.identity and other.status is cause.status for other in earlier))


def _takes_over(change: Change, earlier: list[Identified], failing: tuple[Status, ...], same_inputs: bool) -> bool:
    """Whether a fault that is new to the model hides behind a `known:` entry that was there for another."""
    if not (cause := change.cause) or not change.finding or cause.grade not in failing or change.what != Status.KNOWN:
        return False
    alike = [other for other in earlier if other.code == cause.code and other.status is Status.KNOWN]
    return bool(alike) and not any(_is_same(other, cause, same_inputs) for other in alike)


def _cell_changes(
    model: str, before: CellEntry | None, now: Cell | None, failing: tuple[Status, ...], same_inputs: bool
) -> Iterator[Change]:
    if now is None:
        yield Change(Heading.BROKE, model, "ran before, and is missing now")
    elif now.status is Status.ERROR or (before and not now.status.ran):
        state = "in error" if now.status is Status.ERROR else now.status
        yield Change(Heading.BROKE, model, f"{'ran before, and ' if before else ''}is {state} now: {now.reason}")
    elif now.status.ran:
        if before is None:
            yield Change(Heading.NEW, model, "did not run before")
        yield from _cause_changes(model, list(before.causes) if before else [], now, failing, same_inputs)
        if now.status in failing and not now.findings and (not before or before.status.rank < now.status.rank):
            yield Change(Heading.BROKE, model, f"is {now.status} now, with no finding")


def _cause_changes(
    model: str, earlier: list[Identified], now: Cell, failing: tuple[Status, ...], same_inputs: bool
) -> Iterator[Change]:
    unexplained = [item for item in earlier if item.code.startswith("unexplained")]
    for finding in now.findings:
        cause = cause_of(finding)
        same = (item for item in earlier if _is_same(item, cause, same_inputs))
        was = next(same, None) or next((item for item in unexplained if _explains(finding, item)), None)
        if was in earlier:
            earlier.remove(was)
        if was and was.grade and cause.grade and cause.grade.rank > was.grade.rank:
            yield Change(Heading.BROKE, model, "was a known warning, and fails now", cause.identity, cause, finding)
        if (was.status if was else Status.NOTE) is cause.status:
            continue
        if was and cause.status.rank < was.status.rank:
            # Accepting a finding fixes nothing.
            heading = Heading.NEW if cause.status is Status.KNOWN else Heading.FIXED
        else:
            heading = Heading.BROKE if cause.status in failing else Heading.NEW
        what = f"was {was.status}, is {cause.status}" if was else cause.status
        yield Change(heading, model, what, cause.identity, cause, finding)
    yield from (Change(Heading.FIXED, model, f"was {gone.status}", gone.identity, gone) for gone in earlier)


def _explains(finding: Finding, earlier: Identified) -> bool:
    """A later tokparity may name the cause of the same difference."""
    is_named = bool(finding.examples) and not finding.code.startswith("unexplained")
    return is_named and quote(finding.examples[0].text, limit=24) in (earlier.values or {}).get("inputs", ())


def _is_same(before: Identified, now: Identified, same_inputs: bool) -> bool:
    # An unexplained cause has the inputs that showed it among its values, and those go with the profile and the seed.
    if not same_inputs and now.code.startswith("unexplained"):
        return before.code == now.code
    return before.identity == now.identity


def _other_versions(baseline: Baseline, report: Report) -> Iterator[str]:
    pairs: list[tuple[str, str | None, str | None]] = [
        ("tokparity", baseline.tokparity, report.run.tokparity),
        ("profile", baseline.profile, report.run.profile),
    ]
    versions = {name: info.version for name, info in report.backends.items()}
    names = sorted({*baseline.backends, *versions})
    pairs += [(name, baseline.backends.get(name), versions.get(name)) for name in names]
    for name in filter(report.models.__contains__, baseline.models):
        pairs.append((f"{name} revision", baseline.models[name].revision, report.models[name].revision))
    return (f"{name}: {old or 'none'} → {new or 'none'}" for name, old, new in pairs if old != new)
