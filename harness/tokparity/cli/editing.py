"""`tokparity stops`, `fix` and `add-tokens`."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from tokparity.checks.chat_template.markers import markers_to_add
from tokparity.checks.consumers.settings import FORMATS
from tokparity.cli.checking import run_plan
from tokparity.cli.selection import one_model
from tokparity.editing.add_tokens import Request, add_tokens
from tokparity.editing.fix import Repair, fix
from tokparity.errors import TokparityError
from tokparity.facts.model import Model
from tokparity.fetching import hub
from tokparity.fetching.sources import first_part
from tokparity.manifest import CONVERT, Contents, Manifest
from tokparity.plan import Plan
from tokparity.release.hf.matrices import INDEX
from tokparity.results import Report, Status
from tokparity.storage import local_path
from tokparity.text import visible


def run_stops(*, form: str, **which: Any) -> int:
    with one_model(**which) as model:
        model.release.require_readable()
        _say(FORMATS[form](model).split("\n"))
    return 0


def run_fix(*, out: Path, dry_run: bool, **which: Any) -> int:
    with one_model(**which) as model:
        repair = fix_model(model, out, dry_run=dry_run)
    _say(repair.diff)
    for finding, why in repair.left:
        _say([f"left: {finding.status} [{finding.code}] {finding.summary}", f"  why  {why}", f"  fix  {finding.fix}"])
    _say([_ending(out, written=bool(repair.diff), dry_run=dry_run)])
    return int(any(finding.status is Status.FAIL for finding, _ in repair.left))


def fix_model(model: Model, out: Path, *, dry_run: bool) -> Repair:
    source = model.row.gguf
    if source and (source == CONVERT or "://" in source):
        way_out = "Download or convert it first, or leave --gguf out."
        raise TokparityError(f"fix rewrites a GGUF file on this machine. {way_out}")
    gguf = local_path(first_part(source), model.plan.manifest.folder) if source else None
    return fix(model.release, gguf, out, partial(_check, model), dry_run=dry_run)


def run_add_tokens(
    *, tokens: tuple[str, ...], from_template: bool, stops: tuple[str, ...], method: str, multiple_of: int, out: Path,
    dry_run: bool, **which: Any,
) -> int:  # fmt: skip
    texts = (*tokens, *stops)
    if not (texts or from_template) or not all(text.strip() and text.isprintable() for text in texts):
        raise TokparityError("give the tokens to add, each as printable text, or --from-template")
    with one_model(**which) as model:
        if not model.release.folder or model.row.gguf:
            way_out = "Convert its result afterwards."
            raise TokparityError(f"add-tokens changes a folder or a hub model, not a GGUF. {way_out}")
        model.release.require_readable()
        tokens += tuple(markers_to_add(model)) if from_template else ()
        request = Request(tokens, stops, method, multiple_of, out, dry_run)
        said, written = add_tokens(model.release, request, partial(_check, model), partial(_fetch_weights, model))
    _say([*said, _ending(out, written=written, dry_run=dry_run)])
    return 0


def _check(model: Model, folder: Path | None, gguf: Path | None) -> Report:
    """With the entry's `use` and the like, and on workers that are already warm."""
    sources = {"hf": folder and str(folder), "gguf": (str(gguf),) if gguf else (), "revision": None, "exl2": None}
    entry = model.entry.model_copy(update=sources | {"consumers": (), "against": None})
    contents = Contents(models=(entry,), backends=model.plan.manifest.contents.backends)
    plan = Plan(manifest=Manifest(contents=contents, folder=model.plan.manifest.folder))
    return run_plan(plan, workers=model.workspace.workers)[0]


def _fetch_weights(model: Model) -> None:
    if model.release.revision and model.entry.hf:
        offline = model.plan.offline or hub.offline_by_environment()
        hub.download(model.entry.hf, model.release.revision, ["model*.safetensors", INDEX], offline=offline)


def _ending(out: Path, *, written: bool, dry_run: bool) -> str:
    if not written:
        return "there is nothing to change, so nothing was written"
    return "checked: no new failure. " + ("This was a dry run, so nothing was written." if dry_run else f"Wrote {out}")


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(visible(line))
