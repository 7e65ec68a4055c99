"""The cause of a finding as 0.1.0 worded it. Its baselines, `known:` entries and links hold those words alone."""

import functools
import tomllib
from pathlib import Path

from tokparity.codes import sentence
from tokparity.core.results import WITHHELD, Identified, Place


def released_cause(finding: Identified) -> str:
    """Empty for a finding that 0.1.0 did not have. One with no values has only ever had its own words."""
    values, at = finding.values, finding.place
    if values is None or at is None or WITHHELD in values:
        return finding.cause
    template = _templates().get(f"{finding.code} {values.get('case', '')}".strip(), "")
    place = Place(at.file, (at.field,) if at.field else (), line=at.line) if at.file else None
    return sentence(template, {**values, "place": place})


def is_same(one: Identified, other: Identified) -> bool:
    if WITHHELD in (one.values or {}) or WITHHELD in (other.values or {}):
        return (one.code, one.place, one.withheld_values) == (other.code, other.place, other.withheld_values)
    if one.has_values == other.has_values:
        return one.identity == other.identity
    return one.code == other.code and released_cause(one) == released_cause(other)


@functools.cache
def _templates() -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_name("wording.toml").read_text("utf-8"))
