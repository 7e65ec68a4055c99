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
from tokparity.editing.changes import diff_lines
from tokparity.release import modelfile
from tokparity.release.edits import edited_header
from tokparity.release.gguf.header import GgufHeader, later_parts
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release

_MOST_ROUNDS = 4  # one fix can uncover the next


@dataclass
class GgufFile:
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
    diff: list[str] = field(default_factory=list)
    left: list[tuple[Finding, str]] = field(default_factory=list)  # each with why
    sound: list[str] = field(default_factory=list)  # the GGUFs that needed nothing
    remarks: list[str] = field(default_factory=list)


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
    """`home` is a folder of GGUFs that is the model itself. Nothing is written if there is nothing to apply."""
    release.require_whole_model("fix")
    repair, folder = Repair(), release.folder
    copied = Folder(home) if home else folder
    output.require_usable_out(out, [copied.path] if copied else [])
    _require_whole_and_apart(ggufs)

    def reports(source: Path | None, given: Path | None, paths: list[Path]) -> list[Report]:
        """One for each GGUF. The first also has the engines that read the folder."""
        report = output.require_checked(check(source, [given] if given else paths))
        return [_part(report, path) for path in paths] or [report]

    before = now = reports(folder.path if folder else None, home, [one.path for one in ggufs])
    applied: list[Edit] = []
    if any(_round(now, applied, ggufs, unsafe)):
        originals = {name: path for gguf in ggufs for name, path in gguf.originals.items()}
        if copied:
            repair.remarks += output.not_copied(copied.path, release.weights)
        with output.output_folder(out, copied.path if copied else None, originals, dry_run=dry_run) as target:
            _copy_the_rest(copied, ggufs, target, dry_run)
            for number in range(_MOST_ROUNDS):
                shared, *own = _round(now, applied, ggufs, unsafe)
                if not (shared or any(own)):
                    break
                releases = [replace(release, gguf=one.header and replace(one.header, name=one.name)) for one in ggufs]
                repair.diff += diff_lines((release, shared), *zip(releases, own, strict=True))
                output.apply_to_folder(target, shared)
                for one, with_it, edits in zip(ggufs, releases, own, strict=True):
                    if one.header and edits:
                        one.header, one.applied = edited_header(one.header, edits, with_it), one.applied + edits
                    if edits or not number:
                        _write(one, target, dry_run)
                release, applied = Release(folder=Folder(target) if folder else None), applied + shared
                now = reports(target if folder else None, home and target, [target / one.name for one in ggufs])
            for old, new in zip(before, now, strict=True):
                output.require_no_worse(old, new)
    repair.left = [(finding, _why_left(finding, unsafe)) for finding in _alarms(*now)]
    failing = [any(finding.status is Status.FAIL for finding in _alarms(part)) for part in now]
    repair.sound = [one.name for one, fails in zip(ggufs, failing, strict=False) if not (one.applied or fails)]
    return repair


def _require_whole_and_apart(ggufs: list[GgufFile]) -> None:
    for one in ggufs:
        if one.header and (missing := one.header.missing_parts):
            raise TokparityError(f"{one.path.with_name(missing[0])}: this part is missing. Download it first.")
    if twice := [name for name, count in Counter(one.name for one in ggufs).items() if count > 1]:
        raise TokparityError(f"two of the GGUFs are called {twice[0]}. Give the folder above them, or one at a time.")


def _part(report: Report, gguf: Path) -> Report:
    (name,) = (name for name, info in report.models.items() if info.gguf == str(gguf))
    return report.model_copy(update={"results": tuple(cell for cell in report.results if cell.model == name)})


def _round(reports: list[Report], applied: list[Edit], ggufs: list[GgufFile], unsafe: bool) -> list[list[Edit]]:
    """The folder's next edits, and then those of each GGUF."""
    shared: list[Edit] = []
    own = []
    for report, one in zip_longest(reports, ggufs):
        edits = _next_edits(report, applied + (one.applied if one else []), unsafe)
        shared += [edit for edit in edits if edit.file != GGUF and not any(map(edit.clashes_with, shared))]
        own += [[edit for edit in edits if edit.file == GGUF]] if one else []
    return [shared, *own]


def _copy_the_rest(folder: Folder | None, ggufs: list[GgufFile], target: Path, dry_run: bool) -> None:
    written = {part.parent.resolve() / part.name for one in ggufs for part in (one.path, *later_parts(one.path))}

    def is_left_out(path: Path) -> bool:
        if dry_run and folder and not any(map(path.match, modelfile.PATTERNS)):
            return output.is_beside_the_tokenizer(folder, path)
        return path.parent.resolve() / path.name in written

    if folder:
        output.copy_folder(folder, target, leave_out=is_left_out)
    for one in ggufs:
        for path in one.modelfiles:  # or its faults would seem to have gone
            if not (copy := (target / one.name).with_name(path.name)).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)


def _write(gguf: GgufFile, target: Path, dry_run: bool) -> None:
    if dry_run and not gguf.header:
        (target / gguf.name).parent.mkdir(parents=True, exist_ok=True)
        (target / gguf.name).symlink_to(gguf.path)
    else:
        header = gguf.header if gguf.applied or dry_run else None
        output.write_gguf(header, gguf.path, target / gguf.name, with_tensors=not dry_run)


def _alarms(*reports: Report) -> list[Finding]:
    """The worst first, and one for each cause."""
    cells = (cell for report in reports for cell in report.results)
    loud = [item for cell in cells for item in cell.findings if item.status in (Status.FAIL, Status.WARN)]
    by_cause = {item.identity: item for item in sorted(loud, key=lambda item: item.status.rank)}
    return sorted(by_cause.values(), key=lambda item: -item.status.rank)


def _next_edits(report: Report, applied: list[Edit], unsafe: bool) -> list[Edit]:
    """Pick the edits of one round. Where two findings change the same thing, the second waits for the next round."""
    edits: list[Edit] = []
    for finding in _alarms(report):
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
