"""The names of a site's files and the ids of its findings, which links depend on."""

import re
from collections import Counter
from collections.abc import Collection

from tokparity.core.results import Finding
from tokparity.core.storage import digest
from tokparity.reporting.grouping import cause_key
from tokparity.reporting.legacy import old_anchor_digest

_LONGEST_NAME = 80


def slugs(names: Collection[str]) -> dict[str, str]:
    """Make a safe file name of each name, which stays the same from run to run.

    A plain name stands for itself, unless a file system that ignores case would take it for another.
    """
    spellings = Counter(name.lower() for name in names)
    plain = {name for name in names if name == _plain(name) and spellings[name.lower()] == 1}
    return {name: name if name in plain else f"{_plain(name)}~{digest(name)[:10]}" for name in names}


def anchor(model: str, finding: Finding) -> str:
    """Return the id that links to a finding use."""
    return f"{code_in_links(finding)}-{digest(model, cause_key(finding))[:10]}"


def old_anchor(model: str, finding: Finding) -> str:
    """Return the id that earlier releases published for a finding."""
    old_digest = _plain(finding.anchor)[-10:] if finding.anchor else old_anchor_digest(model, finding)
    return f"{code_in_links(finding)}-{old_digest}"


def code_in_links(finding: Finding) -> str:
    return _plain(finding.code)[: _LONGEST_NAME - 11]


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name).lstrip(".-")[:_LONGEST_NAME] or "model"
