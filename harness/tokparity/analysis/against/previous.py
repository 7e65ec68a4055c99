"""Opening the release that `against:` names."""

from __future__ import annotations

from tokparity.analysis.loading import require_readable_files
from tokparity.analysis.model import BlockedError, LoadError, Model, per_model
from tokparity.errors import TokparityError
from tokparity.locations import local_path
from tokparity.manifest import Entry, names_a_gguf
from tokparity.plan import Row
from tokparity.results import Finding, Status

EARLIER = "the earlier release"


@per_model
def unread_previous(model: Model) -> Model:
    source, base = model.entry.against, model.plan.manifest.folder
    assert source
    entry = Entry(name=model.name, gguf=(source,), use=model.entry.use)
    if not names_a_gguf(source, base):
        repo, _, revision = (source, "", "") if local_path(source, base).exists() else source.partition("@")
        entry = entry.model_copy(update={"gguf": (), "hf": repo, "revision": revision or None})
    return model.sibling(Row(model.name, entry, next(iter(entry.gguf), None), model.row.columns))


@per_model
def previous(model: Model) -> Model:
    """A fault of the earlier release is not this one's, so it is an error and not a finding."""
    old = unread_previous(model)
    try:
        require_readable_files(old)
        _ = old.reference, old.marker_reference
    except (TokparityError, BlockedError, LoadError) as error:
        raise TokparityError(f"{EARLIER} cannot be read: {error}") from error
    return old


def change(code: str, summary: str, cause: str, fix: str, status: Status = Status.FAIL) -> Finding:
    if status is not Status.NOTE:
        fix += ", or accept this under `known:` if the change is meant"
    return Finding(code=code, status=status, blame="model", summary=summary, cause=cause, fix=fix)
