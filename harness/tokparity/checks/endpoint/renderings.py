"""What a server that has a template may make of a chat: it has its own clock, and its own default for thinking."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from tokparity.backends.protocol import CLOCK, Chat
from tokparity.facts.chat import adapted, reading, rendering_at
from tokparity.facts.model import Model
from tokparity.release.terms import Template

_ZONES = (0, -12, 14)  # in hours from UTC; between them they have every date that it is anywhere
_UNLIKE_CLOCK = datetime(2026, 11, 22, 18, 41, 17)  # in every field
_DATE_VARIABLES = {"date_string": "%d %b %Y", "datetime": "%b %d %Y"}  # which some servers fill in
_WORDS = re.compile(r"(\w+)")
_CONTEXT = 4  # words and gaps before a date, by which it is found


def renderings(model: Model, template: Template, chat: Chat, theirs: str) -> list[str]:
    """On each date that it may be. `theirs` is the server's prompt, if it is known."""
    now, found = datetime.now(UTC), []
    for variables in ({}, _DATE_VARIABLES) if _DATE_VARIABLES.keys() & reading(model, template)["variables"] else [{}]:
        clocks = (CLOCK, _UNLIKE_CLOCK, *(now + timedelta(hours=hours) for hours in _ZONES))
        one, other, *today = (_rendered(model, template, chat, clock, variables) for clock in clocks)
        found += [*_redated(one, other, theirs), *today]
    return list(filter(None, dict.fromkeys(found)))


def _rendered(model: Model, template: Template, chat: Chat, clock: datetime, variables: dict[str, str]) -> str:
    given: Any = {**chat, **{key: clock.strftime(way) for key, way in variables.items()}}
    result = rendering_at(model, template, adapted(model, template, given), clock)
    return "" if result["error"] else result["text"]


def _redated(one: str, other: str, theirs: str) -> Iterator[str]:
    """With the server's own words where two clocks give different ones, since its time of day cannot be guessed."""
    parts, others = _WORDS.split(one), _WORDS.split(other)
    dated = [at for at, part in enumerate(parts) if len(parts) == len(others) and part != others[at]]
    if not dated:
        return
    around = range(max(0, dated[0] - _CONTEXT), dated[-1] + 1)
    pattern = "".join(
        r"(\w{1,12})" if at in dated else r"\s*".join(map(re.escape, parts[at].split(" "))) for at in around
    )
    if match := re.search(pattern, theirs):
        words = dict(zip(dated, match.groups(), strict=True))
        yield "".join(words.get(at, part) for at, part in enumerate(parts))
