"""`tokparity stops`, `fix` and `add-tokens`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from tokparity.backends.workspace import Workers
from tokparity.checks.chat_template.turn_format import tokens_to_add
from tokparity.checks.consumers.settings import stop_formats
from tokparity.checks.files import require_readable
from tokparity.cli.checking import run_plan
from tokparity.cli.selection import chosen_rows, lent_workers, one_model
from tokparity.cli.waiting import waiting_for
from tokparity.config.manifest import Contents, Entry, Manifest
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.core.errors import TokparityError, suggest
from tokparity.core.faults import BrokenFileError
from tokparity.core.results import Report, Status
from tokparity.core.storage import local_path
from tokparity.core.text import listing, public_url, shell_word, visible
from tokparity.editing.add_tokens import TokenRequest, add_tokens
from tokparity.editing.fix import GgufFile, Repair, fix
from tokparity.editing.output import require_usable_out
from tokparity.facts.model import Model
from tokparity.fetching import hub
from tokparity.fetching.gguf_sets import first_part
from tokparity.release.hf.matrices import INDEX
from tokparity.release.release import Release


def run_stops(*, format_name: str, **options: Any) -> int:
    formats = stop_formats()
    if format_name not in formats:
        raise TokparityError(f'--format: there is no "{format_name}". {suggest(format_name, formats)}')
    with one_model(**options) as model:
        require_readable(model.release)
        _say(formats[format_name](model).split("\n"))
    return 0


def run_fix(*, out: Path, dry_run: bool, unsafe: bool, **options: Any) -> int:
    plan, rows = chosen_rows(**options)
    entry = rows[0].entry
    with waiting_for(f"{entry.name}: checking, repairing and copying"):
        own_workers = Workers()
        try:
            repair = fix_rows(plan, rows, lent_workers() or own_workers, out, dry_run=dry_run, unsafe=unsafe)
        finally:
            own_workers.stop()
    _say(repair.diff)
    for finding, why in repair.left:
        _say([f"left: {finding.status} [{finding.code}] {finding.summary}", f"  cause  {finding.cause}"])
        _say([f"  why    {why}", f"  fix    {finding.fix}"])
    _say(repair.remarks)
    if repair.diff and repair.sound:
        _say([f"needed nothing, and copied unchanged: {', '.join(repair.sound)}"])
    if remote := [public_url(str(row.gguf)) for row in rows if row.is_gguf_elsewhere]:
        _say([f"not repaired, since only a file on this machine can be: {listing(remote)}"])
    if entry.hf and not rows[-1].gguf:
        unlisted = [member.name for member in plan.finder.beside_the_model(entry.hf)]
        if unlisted:
            how = f"add {entry.hf} to `gguf:`" if plan.manifest.path else f"add --gguf {shell_word(entry.hf)}"
            _say([f"not checked or repaired: {listing(unlisted)}: {how}"])
    _say([_ending(out, has_changes=bool(repair.diff), dry_run=dry_run)])
    return 1 if any(finding.status is Status.FAIL for finding, _ in repair.left) else 0


def fix_rows(
    plan: Plan, rows: list[Row], workers: Workers, out: Path, *, dry_run: bool, unsafe: bool = False
) -> Repair:
    """Repair the folder and the local GGUFs of these rows, which all belong to one entry."""
    entry = rows[0].entry
    gguf_rows = [row for row in rows if row.gguf]
    if gguf_rows and gguf_rows[0].is_gguf_elsewhere:
        way_out = "Download or convert it first, or leave --gguf out."
        raise gguf_rows[0].problem or TokparityError(f"fix rewrites a GGUF file on this machine. {way_out}")
    gguf_paths = [local_path(source, plan.manifest.folder) for source in entry.gguf]
    gguf_folders = [path for path in gguf_paths if path.is_dir()]
    require_usable_out(out, gguf_folders)
    release = plan.release_of(replace(rows[0], gguf=None, problem=None))
    local_rows = [row for row in gguf_rows if not row.is_gguf_elsewhere]
    ggufs = [_gguf_file(plan, row, release, is_alone=len(gguf_rows) == 1) for row in local_rows]
    home = None
    if gguf_folders and not entry.hf and len(entry.gguf) == 1 and rows == plan.rows_named(entry.name):
        home = gguf_folders[0]  # the model is this whole folder of GGUFs
    check = partial(_check_files, plan, entry, workers)
    return fix(release, ggufs, out, check, home=home, dry_run=dry_run, unsafe=unsafe)


def _gguf_file(plan: Plan, row: Row, source: Release, *, is_alone: bool) -> GgufFile:
    """Open a row's GGUF, and choose its path in the copy. `source` is the model that it was converted from."""
    release = plan.release_of(row)
    path = local_path(first_part(str(row.gguf)), plan.manifest.folder)
    # A damaged file among several is reported with the findings that are left, and the others are still repaired.
    if release.gguf_error and (is_alone or not isinstance(release.gguf_error, BrokenFileError)):
        raise release.gguf_error
    name = row.member.name if row.member else path.name
    if row.member and source.folder and path.parent.resolve().is_relative_to(source.folder.path):
        name = (path.parent.resolve() / path.name).relative_to(source.folder.path).as_posix()
    modelfiles = []
    if not source.modelfiles:
        modelfiles = [path.with_name(modelfile.file) for modelfile in release.modelfiles if modelfile.is_for(path.name)]
    return GgufFile(path, name, release.gguf, [file for file in modelfiles if file.is_file()])


def run_add_tokens(
    *, tokens: tuple[str, ...], from_template: bool, stops: tuple[str, ...], method: str, multiple_of: int, out: Path,
    dry_run: bool, **options: Any,
) -> int:  # fmt: skip
    texts = (*tokens, *stops)
    if not (texts or from_template) or not all(text.strip() and text.isprintable() for text in texts):
        raise TokparityError("give the tokens to add, each as printable text, or --from-template")
    with one_model(**options) as model:
        if not model.release.folder or model.row.gguf:
            way_out = "Convert its result afterwards."
            raise TokparityError(f"add-tokens changes a folder or a hub model, not a GGUF. {way_out}")
        require_readable(model.release)
        if from_template:
            tokens += tuple(tokens_to_add(model))
        request = TokenRequest(tokens, stops, method, multiple_of, out, dry_run)
        check = partial(_check_files, model.plan, model.entry, model.workspace.workers)
        with waiting_for(f"{model.name}: adding the tokens, copying and checking"):
            messages, has_changes = add_tokens(model.release, request, check, partial(_fetch_weights, model))
    _say([*messages, _ending(out, has_changes=has_changes, dry_run=dry_run)])
    return 0


def _check_files(plan: Plan, entry: Entry, workers: Workers, folder: Path | None, ggufs: Sequence[Path]) -> Report:
    """Check these files in place of the entry's, keeping its `use` and other keys, on workers that are warm."""
    sources = {"hf": folder and str(folder), "gguf": tuple(map(str, ggufs)), "revision": None, "exl2": None}
    entry = entry.model_copy(update=sources | {"consumers": (), "against": None, "weights": False})
    contents = Contents(models=(entry,), backends=plan.manifest.contents.backends)
    report, _ = run_plan(Plan(manifest=Manifest(contents=contents, folder=plan.manifest.folder)), workers=workers)
    return report


def _fetch_weights(model: Model) -> None:
    if model.release.revision and model.entry.hf:
        offline = model.plan.offline or hub.offline_by_environment()
        hub.download(model.entry.hf, model.release.revision, ["model*.safetensors", INDEX], offline=offline)


def _ending(out: Path, *, has_changes: bool, dry_run: bool) -> str:
    if not has_changes:
        return "there is nothing to change, so nothing was written"
    return "checked: no new failure. " + ("This was a dry run, so nothing was written." if dry_run else f"Wrote {out}")


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(visible(line))
