"""`tokparity fix`: the edits that findings carry, applied to a copy. It has no rules of its own."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path

from tokparity.core.errors import TokparityError
from tokparity.core.results import GGUF, Edit, Finding, Report, Status
from tokparity.editing import output
from tokparity.release import modelfile
from tokparity.release.edits import edited_header
from tokparity.release.gguf.header import GgufHeader, later_parts
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release

_MOST_ROUNDS = 4  # one fix can uncover the next
_READS_TENSORS = ("special.trained", "export.tied")


@dataclass
class GgufFile:
    """A GGUF that is being repaired. `header` and `applied` change with each round of edits."""

    path: Path
    name: str  # its path in the copy
    header: GgufHeader | None  # None if it cannot be read
    modelfiles: Sequence[Path] = ()
    applied: list[Edit] = field(default_factory=list)

    @property
    def originals(self) -> dict[str, Path]:
        """This file, its later parts and its Modelfiles, by their paths in the copy."""
        beside = [*later_parts(self.path), *self.modelfiles]
        return {self.name: self.path} | {Path(self.name).with_name(path.name).as_posix(): path for path in beside}


@dataclass
class Repair:
    """What `fix` did, for the command to print."""

    diff: list[str] = field(default_factory=list)
    left: list[tuple[Finding, str]] = field(default_factory=list)  # the findings that remain, each with the reason
    sound: list[str] = field(default_factory=list)  # the GGUFs that needed nothing
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Round:
    """The edits that are applied together before the copy is checked again."""

    for_folder: list[Edit]
    for_ggufs: list[list[Edit]]  # in the order of the GGUFs

    @property
    def is_empty(self) -> bool:
        return not self.for_folder and not any(self.for_ggufs)


def fix(
    release: Release,
    ggufs: list[GgufFile],
    out: Path,
    check: output.Checker,
    *,
    home: Path | None,
    dry_run: bool,
    unsafe: bool = False,
) -> Repair:
    """Copy a release to `out`, then apply the edits of its findings and check it again until none is left.

    `home` is given when the model is nothing but a folder of GGUFs. Nothing is written if there is no edit to apply,
    or if the copy ends up worse than the input.
    """
    release.require_whole_model("fix")
    folder = release.folder
    copied = Folder(home) if home else folder
    output.require_usable_out(out, [copied.path] if copied else [])
    _require_whole_and_distinct(ggufs)
    repair = Repair()
    before = _reports(check, folder.path if folder else None, home, [gguf.path for gguf in ggufs])
    latest = before
    applied: list[Edit] = []
    if not _plan_round(before, applied, ggufs, unsafe).is_empty:
        originals = {name: path for gguf in ggufs for name, path in gguf.originals.items()}
        if copied:
            repair.remarks += output.not_copied(copied.path, release.weights)
        with output.output_folder(out, copied.path if copied else None, originals, dry_run=dry_run) as target:
            _copy_all_but_ggufs(copied, ggufs, target, dry_run)
            for number in range(_MOST_ROUNDS):
                edits = _plan_round(latest, applied, ggufs, unsafe)
                if edits.is_empty:
                    break
                repair.diff += _apply_round(edits, release, ggufs, target, is_first=number == 0, dry_run=dry_run)
                applied += edits.for_folder
                release = Release(folder=Folder(target) if folder else None)
                copies = [target / gguf.name for gguf in ggufs]
                latest = _reports(check, target if folder else None, target if home else None, copies)
                if dry_run:
                    latest = list(map(_with_results_on_tensors, latest, before))
            for old, new in zip(before, latest, strict=True):
                output.require_no_worse(old, new)
    repair.left = [(finding, _why_left(finding, unsafe)) for finding in _failures_and_warnings(*latest)]
    for gguf, report in zip(ggufs, latest, strict=False):
        fails = any(finding.status is Status.FAIL for finding in _failures_and_warnings(report))
        if not gguf.applied and not fails:
            repair.sound.append(gguf.name)
    return repair


def _require_whole_and_distinct(ggufs: list[GgufFile]) -> None:
    """Raise if a split GGUF lacks a part, or if two GGUFs would get the same path in the copy."""
    for gguf in ggufs:
        if gguf.header and (missing := gguf.header.missing_parts):
            raise TokparityError(f"{gguf.path.with_name(missing[0])}: this part is missing. Download it first.")
    for name, count in Counter(gguf.name for gguf in ggufs).items():
        if count > 1:
            raise TokparityError(f"two of the GGUFs are called {name}. Give the folder above them, or one at a time.")


def _reports(check: output.Checker, folder: Path | None, home: Path | None, ggufs: list[Path]) -> list[Report]:
    """Check a release, and return a report for each GGUF, or a single report if there is no GGUF.

    The first report also has the engines that read the folder.
    """
    report = output.require_checked(check(folder, [home] if home else ggufs))
    parts = []
    for path in ggufs:
        (row,) = (name for name, info in report.models.items() if info.gguf == str(path))
        cells = tuple(cell for cell in report.results if cell.model == row)
        parts.append(report.model_copy(update={"results": cells}))
    return parts or [report]


def _with_results_on_tensors(of_copy: Report, of_input: Report) -> Report:
    """Take what the input's tensors showed, since the copy of a dry run has none."""
    cells = [cell for cell in of_copy.results if cell.check not in _READS_TENSORS]
    cells += [cell for cell in of_input.results if cell.check in _READS_TENSORS]
    return of_copy.model_copy(update={"results": tuple(cells)})


def _plan_round(reports: list[Report], applied: list[Edit], ggufs: list[GgufFile], unsafe: bool) -> _Round:
    """Sort the next edits by the file that they change. `applied` has those that the folder has already had."""
    for_folder: list[Edit] = []
    for_ggufs = []
    for report, gguf in zip_longest(reports, ggufs):
        edits = _next_edits(report, applied + gguf.applied if gguf else applied, unsafe)
        for_folder += [edit for edit in edits if edit.file != GGUF and not any(map(edit.clashes_with, for_folder))]
        if gguf:
            for_ggufs.append([edit for edit in edits if edit.file == GGUF])
    return _Round(for_folder, for_ggufs)


def _apply_round(
    edits: _Round, release: Release, ggufs: list[GgufFile], target: Path, *, is_first: bool, dry_run: bool
) -> list[str]:
    """Apply one round of edits to the copy in `target`, and return their diff."""
    with_each_gguf = [replace(release, gguf=gguf.header and replace(gguf.header, name=gguf.name)) for gguf in ggufs]
    diff = list(output.diff_lines((release, edits.for_folder), *zip(with_each_gguf, edits.for_ggufs, strict=True)))
    output.apply_to_folder(target, edits.for_folder)
    for gguf, gguf_release, gguf_edits in zip(ggufs, with_each_gguf, edits.for_ggufs, strict=True):
        if gguf.header and gguf_edits:
            gguf.header = edited_header(gguf.header, gguf_edits, gguf_release)
            gguf.applied = gguf.applied + gguf_edits
        if gguf_edits or is_first:  # the first round also copies the GGUFs that need no edit
            _write_gguf(gguf, target, dry_run)
    return diff


def _copy_all_but_ggufs(folder: Folder | None, ggufs: list[GgufFile], target: Path, dry_run: bool) -> None:
    parts = [part for gguf in ggufs for part in (gguf.path, *later_parts(gguf.path))]
    written_later = {part.parent.resolve() / part.name for part in parts}

    def is_left_out(path: Path) -> bool:
        if dry_run and folder and not any(map(path.match, modelfile.PATTERNS)):
            return output.is_unused_by_tokenizer(folder, path)
        return path.parent.resolve() / path.name in written_later

    if folder:
        output.copy_folder(folder, target, leave_out=is_left_out)
    for gguf in ggufs:
        for path in gguf.modelfiles:  # without its copy, a Modelfile's faults would seem to have gone
            copy = (target / gguf.name).with_name(path.name)
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)


def _write_gguf(gguf: GgufFile, target: Path, dry_run: bool) -> None:
    if dry_run and not gguf.header:
        (target / gguf.name).parent.mkdir(parents=True, exist_ok=True)
        (target / gguf.name).symlink_to(gguf.path)
    else:
        header = gguf.header if gguf.applied or dry_run else None
        output.write_gguf(header, gguf.path, target / gguf.name, with_tensors=not dry_run)


def _failures_and_warnings(*reports: Report) -> list[Finding]:
    """Return one finding for each cause, at its worst grade, with the failures first."""
    findings = [finding for report in reports for cell in report.results for finding in cell.findings]
    warnings = [finding for finding in findings if finding.status is Status.WARN]
    failures = [finding for finding in findings if finding.status is Status.FAIL]
    by_cause = {finding.identity: finding for finding in (*warnings, *failures)}
    return sorted(by_cause.values(), key=lambda finding: -finding.status.rank)


def _next_edits(report: Report, applied: list[Edit], unsafe: bool) -> list[Edit]:
    """Pick the edits of one round. Where two findings change the same thing, the second waits for the next round."""
    edits: list[Edit] = []
    for finding in _failures_and_warnings(report):
        if finding.safety == "unsafe" and not unsafe:
            continue
        if not any(edit in applied or any(map(edit.clashes_with, edits)) for edit in finding.edits):
            edits += finding.edits
    return edits


def _why_left(finding: Finding, unsafe: bool) -> str:
    if finding.safety == "manual":
        return "tokparity cannot fix this automatically"
    if finding.safety == "unsafe" and not unsafe:
        return f"{finding.risk}. To apply its edit all the same, add --unsafe"
    return "its edit did not end it"
