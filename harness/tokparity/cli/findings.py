"""`tokparity explain` and `tokparity accept`."""

from collections.abc import Iterator
from pathlib import Path

from rich.padding import Padding
from rich.text import Text

from tokparity.backends.registry import kinds
from tokparity.editing.known import add_known, as_yaml
from tokparity.errors import TokparityError, suggest
from tokparity.manifest import Entry, Known, load_manifest
from tokparity.reporting import summary
from tokparity.reporting.catalogue import catalogue
from tokparity.reporting.finding_text import STYLES
from tokparity.reporting.folder import REPORT
from tokparity.reporting.reading import read_report
from tokparity.reporting.terminal import output_console, say
from tokparity.results import Cell, Status

_WIDTH = 100
_BLAMED = {
    "model": "the model's files",
    "conversion": "the conversion",
    "engine": "the engine",
    "consumer": "the server's or trainer's config",
}


def run_explain(*, code: str | None) -> int:
    if code is None:
        for name, one in catalogue().items():
            say(f"{one.status:<4}  {name}: {one.in_general}")
        return 0
    if not (found := catalogue().get(name := code.strip("[]"))):
        raise _unknown(name)
    console, blamed = output_console(), _BLAMED.get(found.blame)
    usually = f"usually a {summary.NOUNS[found.status]}" + (f", and a fault of {blamed}" if blamed else "")
    console.print(Text.assemble((name, "bold"), "  ", (usually, STYLES[found.status])))
    parts = {"What it means": found.in_general, "Whom it hurts": found.hurts, "What to do": found.advice}
    for heading, words in parts.items():
        console.print(Text(f"\n{heading}", "bold"))
        console.print(Padding.indent(Text(words), 2), width=min(console.width, _WIDTH))
    if found.status is not Status.NOTE:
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
    cells = read_report(last).results if report or last.exists() else ()
    chosen = [entry for name, entry in entries.items() if not only or name in only]
    own = {entry.name: [cell for cell in cells if _is_of(cell, entry, entries)] for entry in chosen}
    additions = {name: known for name in own if (known := list(_narrowest(code, reason, own[name])))}
    if not additions:
        additions = _unseen(code, reason, chosen, [cell for some in own.values() for cell in some], last)
    additions = {name: _new(known, entries[name]) for name, known in additions.items()}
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


def _narrowest(code: str, reason: str, cells: list[Cell]) -> Iterator[Known]:
    """What was seen and no more, so that the same code in another engine, or in a graver form, still counts."""
    alarms = (Status.WARN, Status.FAIL)
    by_cell = [(cell, [item for item in cell.findings if item.code == code]) for cell in cells]
    needs_cause = any(len(findings) > 1 for _, findings in by_cell)  # an entry accepts one finding in a check
    backends: dict[tuple[str | None, Status], list[str]] = {}
    for cell, findings in by_cell:
        for item in (item for item in findings if item.status in alarms):
            backends.setdefault((item.cause if needs_cause else None, item.status), []).append(cell.backend)
    for (cause, grade), names in backends.items():
        worst = "warn" if grade is Status.WARN else "fail"
        yield Known.model_validate(
            {"code": code, "reason": reason, "backend": list(dict.fromkeys(names)), "cause": cause, "grade": worst}
        )


def _unseen(code: str, reason: str, chosen: list[Entry], cells: list[Cell], report: Path) -> dict[str, list[Known]]:
    """For a finding that showed elsewhere, as in CI."""
    if statuses := {item.status for cell in cells for item in cell.findings if item.code == code}:
        if Status.KNOWN in statuses and any(known.code == code for entry in chosen for known in entry.known):
            return {}
        if statuses == {Status.NOTE}:
            raise TokparityError(f"{code} is only a note in {report}, and a note fails nothing.")
    elif code not in catalogue():
        raise _unknown(code)
    if len(chosen) > 1:
        raise TokparityError(f"{report} does not show which model has {code}. Run the check, or add --only NAME.")
    return {chosen[0].name: [Known(code=code, reason=reason)]}


def _new(known: list[Known], entry: Entry) -> list[Known]:
    return [one for one in known if all(one != old.model_copy(update={"reason": one.reason}) for old in entry.known)]


def _unknown(code: str) -> TokparityError:
    nearest = suggest(code, catalogue())
    way_out = nearest if nearest.startswith("Did") else "A finding ends with its code, in [brackets]."
    return TokparityError(f'there is no finding code "{code}". {way_out} `tokparity explain` lists them all.')
