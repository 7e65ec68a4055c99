"""`tokparity explain`, and `tokparity accept`, which adds a finding to `known:` in models.yaml."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import yaml
from rich.padding import Padding
from rich.text import Text

from tokparity.backends.registry import kinds
from tokparity.config.manifest import Entry, Known, load_manifest
from tokparity.config.rows import is_row_of
from tokparity.core.documents import parse_yaml, read_text
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.results import Cell, Status
from tokparity.core.storage import write_atomically
from tokparity.plugin.known import known_place, with_known
from tokparity.reporting.answer import BLAME_IN_WORDS
from tokparity.reporting.catalogue import catalogue
from tokparity.reporting.finding_text import STYLES
from tokparity.reporting.folder import REPORT
from tokparity.reporting.reading import read_report
from tokparity.reporting.terminal import output_console, say
from tokparity.reporting.verdict import NOUNS

_WIDTH = 100


def run_explain(*, code: str | None) -> int:
    if code is None:
        for name, fault in catalogue().items():
            say(f"{fault.grade:<4}  {name}: {fault.meaning}")
        return 0
    name = code.strip("[]")
    if name not in catalogue():
        raise _unknown_code(name)
    fault = catalogue()[name]
    usually = f"usually a {NOUNS[fault.grade]}"
    if fault.blamed != "unknown":
        whose = BLAME_IN_WORDS[fault.blamed] if fault.blamed else "the file that the finding names"
        usually += f", and a fault of {whose}"
    console = output_console()
    console.print(Text.assemble((name, "bold"), "  ", (usually, STYLES[fault.grade])))
    parts = {"What it means": fault.meaning, "Whom it hurts": fault.hurts, "What to do": fault.advice}
    for heading, words in parts.items():
        console.print(Text(f"\n{heading}", "bold"))
        console.print(Padding.indent(Text(words), 2), width=min(console.width, _WIDTH))
    if fault.grade is not Status.NOTE:
        console.print()
        say(f"To live with it: tokparity accept {name} --reason '...'")
    return 0


def run_accept(*, code: str, reason: str, only: tuple[str, ...], models: Path, report: Path | None) -> int:
    code = code.strip("[]")
    reason = " ".join(reason.split())
    if not reason:
        raise TokparityError("--reason is empty. Say why this finding can be lived with.")
    entries = {entry.name: entry for entry in load_manifest(models, kinds=kinds()).contents.models}
    for name in only:
        if name not in entries:
            raise TokparityError(f'--only: {models} has no model "{name}". {suggest(name, entries)}')
    path = report or Path("reports", REPORT)
    if not report and not path.exists():
        way_out = "Run `tokparity check` first, or give --report with the report.json of the run that showed it."
        raise TokparityError(f"only a finding that was seen can be accepted, and there is no {path}. {way_out}")
    results = read_report(path).results
    cells_of = {}
    for name, entry in entries.items():
        if not only or name in only:
            # `check FOLDER` names its model after the folder, so a lone entry takes every cell.
            cells_of[name] = [cell for cell in results if len(entries) == 1 or is_row_of(cell.model, entry)]
    _require_acceptable(code, [cell for cells in cells_of.values() for cell in cells], path)
    additions = {name: _narrowest_known(code, reason, cells, entries[name]) for name, cells in cells_of.items()}
    if not any(additions.values()):
        say(f"{models} already accepts {code}, so nothing was changed")
        return 0
    _add_known(models, additions)
    for name, added in additions.items():
        for known in added:
            say(f"{models}: {name} now accepts {_as_yaml(known)}")
    return 0


def _require_acceptable(code: str, cells: list[Cell], report: Path) -> None:
    """Raise unless these cells have this code as more than a note, and with its place and values."""
    findings = [finding for cell in cells for finding in cell.findings if finding.code == code]
    if not findings and code not in catalogue():
        raise _unknown_code(code)
    if not findings:
        way_out = "Give --report with the report.json of the run that showed it."
        raise TokparityError(f"only a finding that was seen can be accepted, and {report} has no {code}. {way_out}")
    if all(finding.status is Status.NOTE for finding in findings):
        raise TokparityError(f"{code} is only a note in {report}, and a note fails nothing.")
    if code in catalogue() and not all(finding.has_values for finding in findings):
        raise TokparityError(f"{report} is too old to tell one {code} from another. Run the check again.")


def _narrowest_known(code: str, reason: str, cells: list[Cell], entry: Entry) -> list[Known]:
    """Make an item of `known:` for each finding, so that the code still counts in another engine, place or case."""
    by_finding: dict[str, Known] = {}
    for cell in cells:
        accepted = [known for known in entry.known if known.covers(cell.backend, cell.check)]
        # The report may have been made with another `known:` than the file has today.
        as_found = [finding.but(status=finding.grade) if finding.grade else finding for finding in cell.findings]
        for finding in with_known(as_found, accepted):
            if finding.code != code or finding.status not in (Status.WARN, Status.FAIL):
                continue
            # models.yaml is committed, so values that may quote private text are given by their digest.
            values = finding.withheld_values if finding.private else finding.values
            grade: Literal["warn", "fail"] = "warn" if finding.status is Status.WARN else "fail"
            known = Known(code=code, reason=reason, place=known_place(finding), values=values, grade=grade)
            key = repr(known)
            backends = dict.fromkeys([*by_finding.get(key, known).backend, cell.backend])
            by_finding[key] = known.model_copy(update={"backend": tuple(backends)})
    return list(by_finding.values())


def _unknown_code(code: str) -> TokparityError:
    nearest = suggest(code, catalogue())
    way_out = nearest if nearest.startswith("Did") else "A finding ends with its code, in [brackets]."
    return TokparityError(f'there is no finding code "{code}". {way_out} `tokparity explain` lists them all.')


def _as_yaml(known: Known) -> str:
    """Write an item of `known:` on one line."""
    data = known.model_dump(mode="json", exclude_defaults=True)
    data["reason"] = data.pop("reason")  # last, as the longest
    return yaml.safe_dump(data, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf).strip()


def _add_known(path: Path, by_model: Mapping[str, Sequence[Known]]) -> None:
    """Insert these items into models.yaml as text, so that comments and layout stay as they were typed.

    The new text is parsed again, and is written only if nothing else has changed its meaning.
    """
    text = read_text(path)
    expected = parse_yaml(text, path).data
    for index, entry in enumerate(expected["models"]):
        for line in map(_as_yaml, by_model.get(entry["name"], ())):
            entry["known"] = [*(entry.get("known") or ()), parse_yaml(line, path).data]
            with suppress(TokparityError):
                text = _insert_known(text, index, line)
                if parse_yaml(text, path).data == expected:
                    continue
            problem = f'the `known:` of "{entry["name"]}" is shared through an anchor, or laid out in an unusual way'
            raise TokparityError(f"{path}: {problem}, so nothing was changed. Add this to it by hand: - {line}")
    write_atomically(path.resolve(), text.encode(json.detect_encoding(path.read_bytes())))


def _insert_known(text: str, index: int, line: str) -> str:
    """Add one item to the `known:` of the entry at `index`, in whichever YAML style the entry uses."""
    # Python's own loader counts characters as `text` does. It refuses a tab where libyaml takes one.
    root = yaml.compose(text.replace("\t", " "), Loader=yaml.SafeLoader)
    _, models = _key_and_value(root, "models")
    entry = models.value[index]
    key, known = _key_and_value(entry, "known")
    newline = "\r\n" if "\r\n" in text else "\n"

    def insert(position: int, new: str) -> str:
        return text[:position] + new + text[position:]

    def insert_below(node: Any, indent: int, *lines: str) -> str:
        end = len(text[: _end_of(node)].rstrip())
        rest_of_line = (text[end:].splitlines() or [""])[0]
        return insert(end + len(rest_of_line), "".join(newline + " " * indent + new for new in lines))

    if isinstance(known, yaml.SequenceNode) and known.flow_style:  # known: [...]
        if known.value:
            return insert(known.value[-1].end_mark.index, f", {line}")
        return insert(known.end_mark.index - 1, line)
    if isinstance(known, yaml.SequenceNode):  # a list with dashes
        dash = text.rindex("-", 0, known.value[0].start_mark.index)
        line_start = text.rfind("\n", 0, dash) + 1
        return insert_below(known, dash - line_start, f"- {line}")
    if known and (known.value or entry.flow_style):  # known: null, or {known: }
        new_list = f"[{line}]" if known.value else f" [{line}]"
        return text[: known.start_mark.index] + new_list + text[known.end_mark.index :]
    if known:  # the key, with nothing after it
        return insert_below(key, key.start_mark.column, f"  - {line}")
    if entry.flow_style:
        return insert(max(map(_end_of, entry.value[-1])), f", known: [{line}]")
    first_key, _ = entry.value[0]
    return insert_below(entry, first_key.start_mark.column, "known:", f"  - {line}")


def _key_and_value(mapping: Any, name: str) -> Any:
    return next(((key, value) for key, value in mapping.value if key.value == name), (None, None))


def _end_of(node: Any) -> int:
    """Return where a node's text ends. A block's own end mark lies beyond the comments that follow it."""
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return int(node.end_mark.index)
    if isinstance(node, yaml.MappingNode):
        return max(_end_of(child) for pair in node.value for child in pair)
    return max(map(_end_of, node.value))
