"""Comparing a release with the earlier one that `against:` names, whose ids it must keep."""

from tokparity.backends.backend import LoadError
from tokparity.checks.files import require_readable
from tokparity.config.manifest import entry_for
from tokparity.config.rows import Row
from tokparity.core.errors import TokparityError
from tokparity.core.faults import BlockedError
from tokparity.core.memo import remembered
from tokparity.core.storage import local_path
from tokparity.facts.model import Model
from tokparity.fetching.git import at_revision

# The faults of this package share these sentences.
OR_ACCEPT = ", or accept this under `known:` in models.yaml if the change is meant"
RETRAINED_OR_STALE = (
    "Users see no error, but the model, its adapters and any tokenized data that were made for the earlier release "
    "no longer fit the ids."
)
RESTORE_OR_ACCEPT = (
    "Restore what the finding names from the earlier release. If the change is meant, accept it under `known:` "
    "in models.yaml."
)


@remembered
def unread_earlier(model: Model) -> Model:
    """Return the earlier release as a model of its own, without reading its files or loading an engine."""
    source = model.entry.against
    assert source
    base = model.plan.manifest.folder
    current_path = local_path(model.entry.hf or str(model.row.gguf), base)
    if current_path.exists() and not local_path(source, base).exists():  # it may be a git revision of these files
        source = str(at_revision(current_path, source, model.workspace.scratch()) or source)
    entry = entry_for(source, base, model.name, pinned=True).model_copy(update={"use": model.entry.use})
    old = Model(Row.first_of(entry, model.row.columns), model.plan, model.workspace.workers)
    model.workspace.callback(old.close)
    return old


@remembered
def earlier(model: Model) -> Model:
    """Return the earlier release, loaded. Its faults are not this release's, so they are errors and not findings."""
    old = unread_earlier(model)
    try:
        require_readable(old.release)
        _ = old.reference, old.special_reference
    except (TokparityError, BlockedError, LoadError) as error:
        raise TokparityError(f"the earlier release cannot be read: {error}") from error
    return old
