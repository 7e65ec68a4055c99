"""Which findings of a cell `known:` in models.yaml accepts."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

import yaml

from tokparity.config.manifest import Known, KnownPlace
from tokparity.core.results import Finding, Status
from tokparity.reporting.legacy import has_cause


def with_known(findings: Sequence[Finding], entries: Iterable[Known]) -> list[Finding]:
    """An entry accepts one finding, the mildest that fits, so a graver fault with the same code still counts."""
    judged = list(findings)
    for known in sorted(entries, key=_how_wide):
        if fitting := [at for at, finding in enumerate(judged) if accepts(known, finding)]:
            at = min(fitting, key=lambda at: judged[at].status.rank)
            judged[at] = judged[at].but(status=Status.KNOWN, grade=judged[at].status, accepted=known.reason)
    return judged


def _how_wide(known: Known) -> tuple[bool, bool, int]:
    return known.values is None, known.cause is None, Status(known.grade).rank


def accepts(known: Known, finding: Finding) -> bool:
    if known.code != finding.code or finding.status not in (Status.WARN, Status(known.grade)):
        return False
    if known.place is not None and known.place != known_place(finding):
        return False
    spellings = (finding.values or {}, finding.withheld_values)
    if known.values is not None and not any(_is_typed_form(known.values, values) for values in spellings):
        return False
    return known.cause is None or has_cause(finding, known.cause)


def known_place(finding: Finding) -> KnownPlace:
    """The place without a line or a local folder, which change with the checkout and with edits elsewhere."""
    if not (place := finding.place):
        return KnownPlace()
    is_users_file = place.line or finding.private or place.file.startswith("/")
    return KnownPlace(file=PurePosixPath(place.file).name if is_users_file else place.file, field=place.field)


def _is_typed_form(typed: Any, value: Any) -> bool:
    """Whether what models.yaml has stands for this value. Its numbers and booleans are read as text."""
    if isinstance(value, dict):
        has_same_keys = isinstance(typed, dict) and typed.keys() == value.keys()
        return has_same_keys and all(_is_typed_form(typed[key], value[key]) for key in value)
    if isinstance(value, list | tuple):
        return isinstance(typed, list) and len(typed) == len(value) and all(map(_is_typed_form, typed, value))
    if isinstance(typed, str) and isinstance(value, int | float):
        return typed == yaml.safe_dump(value).partition("\n")[0]
    return bool(typed == value)
