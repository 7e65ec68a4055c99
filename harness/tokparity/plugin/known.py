"""Decides which findings are accepted by the `known:` entries of models.yaml."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

import yaml

from tokparity.config.manifest import Known, KnownPlace
from tokparity.core.results import Finding, Status
from tokparity.reporting.legacy import has_cause


def with_known(findings: Sequence[Finding], entries: Iterable[Known]) -> list[Finding]:
    """Return the findings, with the status `known` on those that an entry accepts.

    Each entry accepts only one finding, the mildest that fits, so that a graver fault with the same code still counts.
    """
    judged = list(findings)
    for known in sorted(entries, key=_narrowest_first):
        fitting = [index for index, finding in enumerate(judged) if accepts(known, finding)]
        if fitting:
            mildest = min(fitting, key=lambda index: judged[index].status.rank)
            finding = judged[mildest]
            judged[mildest] = finding.but(status=Status.KNOWN, grade=finding.status, accepted=known.reason)
    return judged


def _narrowest_first(known: Known) -> tuple[bool, bool, int]:
    """Order the entries so that a broad one cannot use up the only finding that a narrow one fits."""
    return known.values is None, known.cause is None, Status(known.grade).rank


def accepts(known: Known, finding: Finding) -> bool:
    if known.code != finding.code or finding.status not in (Status.WARN, Status(known.grade)):
        return False
    if known.place is not None and known.place != known_place(finding):
        return False
    spellings = (finding.values or {}, finding.withheld_values)
    if known.values is not None and not any(_matches(known.values, values) for values in spellings):
        return False
    return known.cause is None or has_cause(finding, known.cause)


def known_place(finding: Finding) -> KnownPlace:
    """Return a finding's place as `known:` writes it, without the line and the local folder, since those change."""
    place = finding.place
    if not place:
        return KnownPlace()
    is_users_file = place.line or finding.private or place.file.startswith("/")
    return KnownPlace(file=PurePosixPath(place.file).name if is_users_file else place.file, field=place.field)


def _matches(in_yaml: Any, value: Any) -> bool:
    """Compare a value from models.yaml, where numbers and booleans are read as text, with a finding's value."""
    if isinstance(value, dict):
        has_same_keys = isinstance(in_yaml, dict) and in_yaml.keys() == value.keys()
        return has_same_keys and all(_matches(in_yaml[key], value[key]) for key in value)
    if isinstance(value, list | tuple):
        return isinstance(in_yaml, list) and len(in_yaml) == len(value) and all(map(_matches, in_yaml, value))
    if isinstance(in_yaml, str) and isinstance(value, int | float):
        return in_yaml == yaml.safe_dump(value).partition("\n")[0]
    return bool(in_yaml == value)
