"""Opening what tokparity 0.1.0 and 0.2.0 stored. No other module knows how their files differ from today's.

0.1.0 knew a finding only by the English of its cause. wording.toml keeps those sentences, so that a finding of today
can be put into the same words and recognised.
"""

import functools
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from tokparity.backends.registry import built_in_kinds, described
from tokparity.core.results import (
    SOME_PRIVATE_TEXT,
    WITHHELD,
    Cell,
    Finding,
    Identified,
    ModelInfo,
    Place,
    PrivateSource,
    Report,
    Status,
    identity_of,
)
from tokparity.core.storage import digest
from tokparity.core.text import as_literal, as_stored, counted, quote

Stored = TypeVar("Stored", bound=Identified)
OLD_VERSIONS = ("0.1.0", "0.2.0")
_CHECKS_OF_PRIVATE_TEXT = ("parity.corpus", "roundtrip.corpus", "parity.golden")
_OWN_LINES = re.compile(r"(?P<file>.*?), lines? (?P<lines>\d[\d, ]*?)(?: and (?P<more>[\d,]+) more)?: ")
_CONFIG_PLACE = re.compile(r"^(?:[^\"]*?/)?([^/\"]+?):\d+\b")
_STRING_LITERAL = re.compile(r'"(?:[^"\\]|\\.)*"')
_NARROWINGS = {
    "the checks that -k left out: run without it": "some checks",
    "the checks that --lf left out: run without it": "some checks",
    "everything but your own checks: run pytest with no path, or `tokparity check`": "own checks",
}


def upgraded_report(report: Report) -> Report:
    """Add the keys that an old report lacks. Nothing that it has is changed."""
    if report.run.tokparity not in OLD_VERSIONS:
        return report
    engines = {name: described(kind) for name, kind in built_in_kinds().items()}
    backends = {
        name: engines[name].model_copy(update=info.model_dump(exclude_none=True)) if name in engines else info
        for name, info in report.backends.items()
    }
    models = {name: _with_narrowing(info) for name, info in report.models.items()}
    results = tuple(map(_with_private_text_marked, report.results))
    return report.model_copy(update={"backends": backends, "models": models, "results": results})


def _with_narrowing(info: ModelInfo) -> ModelInfo:
    narrowed = next((_NARROWINGS[line] for line in info.unchecked or () if line in _NARROWINGS), None)
    return info.model_copy(update={"narrowed": narrowed})


def _with_private_text_marked(cell: Cell) -> Cell:
    def marked(finding: Finding) -> Finding:
        if finding.private or not may_quote_private_text(finding, cell.check):
            return finding
        match = _OWN_LINES.match(finding.summary) if "own" in (finding.values or {}) else None
        if not match:
            return finding.but(private=SOME_PRIVATE_TEXT)
        lines = tuple(map(int, match["lines"].split(",")))
        more = int((match["more"] or "0").replace(",", ""))
        return finding.but(private=PrivateSource(file=match["file"], lines=lines, count=len(lines) + more))

    return cell.model_copy(update={"findings": tuple(map(marked, cell.findings))}) if cell.findings else cell


def may_quote_private_text(finding: Identified, check: str) -> bool:
    """Guess from its check and its values, since old files do not mark the findings that quote a user's own text."""
    died_on_a_chat = check == "chat.history" and finding.code.startswith(("engine-", "pattern-"))
    return check in _CHECKS_OF_PRIVATE_TEXT or "own" in (finding.values or {}) or died_on_a_chat


def with_values(stored: Stored, candidates: Iterable[Identified]) -> Stored:
    """Give a finding of 0.1.0 the place and values of the candidate that it would have worded in the same way."""
    if stored.has_values:
        return stored
    for candidate in candidates:
        if candidate.identity == stored.identity:
            return stored
        if candidate.code == stored.code and candidate.has_values and _old_cause(candidate) == stored.cause:
            return stored.model_copy(update={"place": candidate.place, "values": candidate.values})
    if stored.code.startswith("unexplained") and (inputs := _STRING_LITERAL.findall(stored.cause)):
        return stored.model_copy(update={"values": {"inputs": inputs, "cause": stored.cause}})
    return stored


def cause_in_a_baseline(finding: Finding) -> str:
    """Take a config's folder and line out of the cause of a finding that has no place, as 0.1.0 did."""
    is_old = finding.blame == "consumer" and not finding.has_values
    return _CONFIG_PLACE.sub(r"\1", finding.cause) if is_old else finding.cause


def has_cause(finding: Finding, words: str) -> bool:
    """Tell whether `cause:` in a `known:` entry fits this finding, in today's words or in an earlier release's."""
    return words in finding.cause or any(words in _old_cause(finding, prefix) for prefix in ("", "0.2.0 "))


def old_anchor_digest(model: str, finding: Finding) -> str:
    """Return the digest in the link that sites of 0.1.0 and 0.2.0 gave this finding."""
    words = _old_cause(finding) or identity_of(finding.code, finding.place, finding.values)
    return digest(model, words, finding.status is Status.KNOWN)[:10]


def _old_cause(finding: Identified, prefix: str = "") -> str:
    """Word a cause as 0.1.0 did, or as the release with this prefix in wording.toml. It is empty if that had none."""
    from jinja2 import UndefinedError

    values, place = finding.values, finding.place
    if values is None or place is None or WITHHELD in values:
        return finding.cause
    template = _templates().get(f"{prefix}{finding.code} {values.get('case', '')}".strip(), "")
    worded_place = Place(place.file, (place.field,) if place.field else (), line=place.line) if place.file else None
    try:
        return _compiled(template)({**values, "place": worded_place})
    except (UndefinedError, TypeError, ValueError):  # a user's own check may raise one of our codes with other values
        return ""


@functools.cache
def _templates() -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_name("wording.toml").read_text("utf-8"))


@functools.cache
def _compiled(template: str) -> Callable[[dict[str, Any]], str]:
    """The templates are Jinja, with `{value|filter}` for a value and `<% if %>` for a branch."""
    from jinja2 import Environment, StrictUndefined

    environment = Environment("<%", "%>", "{", "}", "<#", "#>", undefined=StrictUndefined, finalize=_shown)
    environment.filters.update(
        quoted=lambda value, absent="nothing": _shown(value, quote, absent),
        json=as_stored,
        literal=as_literal,
        number="{:,}".format,
        counted=counted,
    )
    return environment.from_string(template).render


def _shown(value: Any, show_item: Callable[[Any], str] = str, absent: str = "nothing") -> str:
    match value:
        case None | {"count": 0}:
            return absent
        case {"id": token_id, "text": text}:
            return f"{token_id} {'(not in the vocabulary)' if text is None else quote(text)}"
        case {"first": first, "count": count}:
            more = f" and {count - len(first):,} more" if count > len(first) else ""
            return _shown(first, show_item) + more
        case [*items]:
            return ", ".join(_shown(item, show_item) for item in items)
    return show_item(value)
