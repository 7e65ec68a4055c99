"""`tokparity fix`: the edits that findings carry, applied to a copy. It has no rules of its own."""

from dataclasses import dataclass, field
from pathlib import Path

from tokparity.editing import output
from tokparity.editing.changes import diff_lines
from tokparity.errors import TokparityError
from tokparity.release.edits import edited_header
from tokparity.release.hf.folder import Folder
from tokparity.release.release import Release
from tokparity.results import GGUF, Edit, Finding, Report, Status

_MOST_ROUNDS = 4  # one fix can uncover the next
# These carry an edit that proves the cause, but the files do not say that it is the right one.
_EITHER = ("added-tokens-differ", "sentencepiece-pieces-differ", "sentencepiece-normalizer-differs")
_AMBIGUOUS = {
    **dict.fromkeys((*_EITHER, "model-option-differs"), "either of the two files could be the right one"),
    "token-not-in-vocabulary": "the token may be meant to be added, not removed",
    "whitespace-discarded": "the model may have been trained this way",
    "gguf-name-changes-markers": "the model's name is yours to choose",
}


@dataclass
class Repair:
    diff: list[str] = field(default_factory=list)
    left: list[tuple[Finding, str]] = field(default_factory=list)  # each with why


def fix(release: Release, gguf: Path | None, out: Path, check: output.Checker, *, dry_run: bool) -> Repair:
    """Nothing is written if there is nothing to apply."""
    release.require_whole_model("fix")
    repair, folder = Repair(), release.folder
    output.require_usable_out(out, [folder.path] if folder else [])
    if release.gguf and gguf and release.gguf.missing_parts:
        raise TokparityError(
            f"{gguf.with_name(release.gguf.missing_parts[0])}: this part is missing. Download it first."
        )
    before = report = output.require_checked(check(folder.path if folder else None, gguf))
    applied: list[Edit] = []
    if _next_edits(report, applied):
        with output.output_folder(out, dry_run=dry_run) as target:
            if folder:
                output.copy_folder(folder, target, leave_out=lambda path: _is_left_out(path, folder, gguf, dry_run))
            new_gguf = target / gguf.name if gguf else None
            for _ in range(_MOST_ROUNDS):
                if not (edits := _next_edits(report, applied)):
                    break
                repair.diff += diff_lines(release, edits)
                output.apply_to_folder(target, edits)
                own = [edit for edit in edits if edit.file == GGUF]
                header = edited_header(release.gguf, own, release) if release.gguf else None
                if header and gguf and new_gguf and (own or not applied):
                    output.write_gguf(header, gguf, new_gguf, with_tensors=not dry_run)
                release, applied = Release(folder=Folder(target) if folder else None, gguf=header), applied + edits
                report = output.require_checked(check(target if folder else None, new_gguf))
            output.require_no_worse(before, report)
    repair.left = [(finding, _why_left(finding)) for finding in _alarms(report)]
    return repair


def is_fixable(finding: Finding) -> bool:
    return bool(finding.edits) and finding.code not in _AMBIGUOUS


def _is_left_out(path: Path, folder: Folder, gguf: Path | None, dry_run: bool) -> bool:
    if dry_run:
        return output.is_beside_the_tokenizer(folder, path)
    return gguf is not None and path.resolve() == gguf.resolve()


def _alarms(report: Report) -> list[Finding]:
    """The worst first, and one for each cause."""
    loud = [item for cell in report.results for item in cell.findings if item.status in (Status.FAIL, Status.WARN)]
    by_cause = {item.identity: item for item in sorted(loud, key=lambda item: item.status.rank)}
    return sorted(by_cause.values(), key=lambda item: -item.status.rank)


def _next_edits(report: Report, applied: list[Edit]) -> list[Edit]:
    """Where two findings change one field, the second waits for the next round."""
    edits: list[Edit] = []
    for finding in _alarms(report):
        taken = {(edit.file, edit.key) for edit in edits}
        is_free = all((edit.file, edit.key) not in taken and edit not in applied for edit in finding.edits)
        if is_free and is_fixable(finding):
            edits += finding.edits
    return edits


def _why_left(finding: Finding) -> str:
    if finding.code in _AMBIGUOUS:
        return _AMBIGUOUS[finding.code]
    return "its edit did not end it" if finding.edits else "no one edit of these files is known to end it"
