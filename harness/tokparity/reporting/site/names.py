"""Names for files and links, which are safe whatever a model is called and stay the same from run to run."""

import re
from collections import Counter
from collections.abc import Collection

from tokparity.core.results import Finding, Status
from tokparity.core.storage import digest
from tokparity.reporting.legacy import released_cause

_LONGEST = 80


def slugs(models: Collection[str]) -> dict[str, str]:
    """A plain name stands for itself, unless a file system that ignores case would take it for another."""
    spellings = Counter(name.lower() for name in models)
    plain = {name for name in models if name == _plain(name) and spellings[name.lower()] == 1}
    return {name: name if name in plain else f"{_plain(name)}~{digest(name)[:10]}" for name in models}


def anchor(model: str, finding: Finding) -> str:
    if finding.anchor:
        return _plain(finding.anchor)
    words = released_cause(finding) or finding.identity  # so that links to a site of 0.1.0 keep working
    return f"{_plain(finding.code)[: _LONGEST - 11]}-{digest(model, words, finding.status is Status.KNOWN)[:10]}"


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name).lstrip(".-")[:_LONGEST] or "model"
