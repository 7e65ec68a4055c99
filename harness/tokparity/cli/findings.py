"""`tokparity explain` and `tokparity accept`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from rich.padding import Padding
from rich.text import Text

from tokparity.backends.registry import kinds
from tokparity.config.manifest import Entry, Known, load_manifest
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.results import Cell, Status
from tokparity.editing.known import add_known, as_yaml
from tokparity.plugin.known import known_place, with_known
from tokparity.reporting.catalogue import catalogue
from tokparity.reporting.finding_text import STYLES
from tokparity.reporting.folder import REPORT
from tokparity.reporting.reading import read_report
from tokparity.reporting.terminal import output_console, say
from tokparity.reporting.verdict import NOUNS

_WIDTH = 100
_BLAMED = {
    None: "the file that the finding names",
    "model": "the model's files",
    "conversion": "the conversion",
    "engine": "the engine",
    "consumer": "the server's or trainer's config or data",
}


def run_explain(*, code: str | None) -> int:
    if code is None:
        for name, one in catalogue().items():
            say(f"{one.grade:<4}  {name}: {one.meaning}")
        return 0
    if not (found := catalogue().get(name := code.strip("[]"))):
        raise _unknown(name)
    console, blamed = output_console(), _BLAMED.get(found.blamed)
    usually = f"usually a {NOUNS[found.grade]}" + (f", and a fault of {blamed}" if blamed else "")
    console.print(Text.assemble((name, "bold"), "  ", (usually, STYLES[found.grade])))
    parts = {"What it means": found.meaning, "Whom it hurts": found.hurts, "What to do": found.advice}
    for heading, words in parts.items():
        console.print(Text(f"\n{heading}", "bold"))
        console.print(Padding.indent(Text(words), 2), width=min(console.width, _WIDTH))
    if found.grade is not Status.NOTE:
        console.print()
        say(f"To live with it: tokparity accept {name} --reason '...'")
    return 0


def run_accept(*, code: str, reason: str, only: tuple[str, ...], models: Path, report: Path | None) -> int:
    if not (reason := " ".join(reason.split())):
        raise TokparityError("--reason is empty. Say why this finding can be lived with.")
    entries = {entry.name: entry for entry in load_manifest(models, kinds=kinds()).contents.models}
    if unknown := [name for name in only if name not in entries]:
        raise TokparityError(f'--only: {models} has no model "{unknown[0]}". {suggest(unknown[0], entries)}')
    code, last = code.strip("[]"), report or Path("reports", REPORT)
    if not (report or last.exists()):
        way_out = "Run `tokparity check` first, or give --report with the report.json of the run that showed it."
        raise TokparityError(f"only a finding that was seen can be accepted, and there is no {last}. {way_out}")
    cells = read_report(last).results
    chosen = [entry for name, entry in entries.items() if not only or name in only]
    own = {entry.name: [cell for cell in cells if _is_of(cell, entry, entries)] for entry in chosen}
    _require_seen(code, [cell for of_entry in own.values() for cell in of_entry], last)
    additions = {name: list(_narrowest(code, reason, own[name], entries[name])) for name in own}
    if not any(additions.values()):
        say(f"{models} already accepts {code}, so nothing was changed")
        return 0
    add_known(models, additions)
    for name, known in additions.items():
        for one in known:
            say(f"{models}: {name} now accepts {as_yaml(one)}")
    return 0


def _is_of(cell: Cell, entry: Entry, entries: dict[str, Entry]) -> bool:
    """`check FOLDER` names its model after the folder, whatever the entry is called."""
    return len(entries) == 1 or f"{cell.model}+".startswith(f"{entry.name}+")


def _require_seen(code: str, cells: list[Cell], report: Path) -> None:
    findings = [finding for cell in cells for finding in cell.findings if finding.code == code]
    if not findings and code not in catalogue():
        raise _unknown(code)
    if not findings:
        way_out = "Give --report with the report.json of the run that showed it."
        raise TokparityError(f"only a finding that was seen can be accepted, and {report} has no {code}. {way_out}")
    if all(finding.status is Status.NOTE for finding in findings):
        raise TokparityError(f"{code} is only a note in {report}, and a note fails nothing.")
    if code in catalogue() and not all(finding.has_values for finding in findings):
        raise TokparityError(f"{report} is too old to tell one {code} from another. Run the check again.")


def _narrowest(code: str, reason: str, cells: list[Cell], entry: Entry) -> Iterator[Known]:
    """An entry for each finding that was seen, so that the code still counts in any other engine, place or form."""
    seen: dict[str, Known] = {}
    for cell in cells:
        earlier = [known for known in entry.known if known.covers(cell.backend, cell.check)]
        as_found = [item.but(status=item.grade) if item.grade else item for item in cell.findings]
        for finding in with_known(as_found, earlier):
            if finding.code != code or finding.status not in (Status.WARN, Status.FAIL):
                continue
            # models.yaml is committed, so values that may quote private text are given by their digest.
            values = finding.withheld_values if finding.private else finding.values
            grade: Literal["warn", "fail"] = "warn" if finding.status is Status.WARN else "fail"
            known = Known(code=code, reason=reason, place=known_place(finding), values=values, grade=grade)
            backends = seen.get(key := repr(known), known).backend
            seen[key] = known.model_copy(update={"backend": tuple(dict.fromkeys([*backends, cell.backend]))})
    return iter(seen.values())


def _unknown(code: str) -> TokparityError:
    nearest = suggest(code, catalogue())
    way_out = nearest if nearest.startswith("Did") else "A finding ends with its code, in [brackets]."
    return TokparityError(f'there is no finding code "{code}". {way_out} `tokparity explain` lists them all.')
