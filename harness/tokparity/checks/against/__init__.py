"""A release against an earlier one, whose ids it must keep."""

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


@remembered
def unread_earlier(model: Model) -> Model:
    source, base = model.entry.against, model.plan.manifest.folder
    assert source
    own = local_path(model.entry.hf or str(model.row.gguf), base)
    if own.exists() and not local_path(source, base).exists():
        source = str(at_revision(own, source, model.workspace.scratch()) or source)
    entry = entry_for(source, base, model.name, pinned=True).model_copy(update={"use": model.entry.use})
    old = Model(Row.first_of(entry, model.row.columns), model.plan, model.workspace.workers)
    model.workspace.callback(old.close)
    return old


@remembered
def earlier(model: Model) -> Model:
    """A fault of the earlier release is not this one's, so it is an error and not a finding."""
    old = unread_earlier(model)
    try:
        require_readable(old.release)
        _ = old.reference, old.special_reference
    except (TokparityError, BlockedError, LoadError) as error:
        raise TokparityError(f"the earlier release cannot be read: {error}") from error
    return old
