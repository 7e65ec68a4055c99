"""The chat template renders without Python, as it must in servers that are written in another language."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

from tokparity.backends.backend import EngineError
from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import UNDEFINED
from tokparity.checks.chat_template.constructs import without_mask_tags
from tokparity.checks.chat_template.rendering import MASK_TAGS, faults
from tokparity.checks.chat_template.trials import Trial, samples, tried
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import NOTE, WARN, Fault, Findings
from tokparity.facts.model import Model
from tokparity.facts.own_prompts import Renderer, renderer_without_python
from tokparity.release.terms import Template


def portability_faults(model: Model, found: Findings) -> None:
    """Each copy that engines read. A conversion's is tried again only for the mask, or if it is another template."""
    chats, earlier = samples(model), set[str]()
    for is_converted in (False, True):
        own = [one for one in model.release.templates if one.place.converted == is_converted]
        unmasked = list(map(without_mask_tags, own))
        if unmasked != own:
            # A folder's copy is the one that trainers read, so the tags belong there.
            masks = (one for one in _refusals(model, own, chats, found) if _is_about_the_mask(one))
            found.extend(one if is_converted else one.but(status=NOTE) for one in masks)
        if not earlier.issuperset(sources := {one.text for one in unmasked}):
            found.extend(_refusals(model, unmasked, chats, found))
        earlier |= sources


def _refusals(model: Model, templates: list[Template], chats: list[Chat], found: Findings) -> Iterator[Fault]:
    attempt = partial(_refused, model, renderer := renderer_without_python(model, templates), found)
    try:
        for finding in faults(model, renderer, list(filter(None, map(attempt, chats))), attempt):
            yield finding.but(status=min(finding.status, WARN, key=lambda status: status.rank))
    except EngineError as error:
        raise UnavailableError(f"{renderer.title} {error}") from None


def _refused(model: Model, renderer: Renderer, found: Findings, chat: Chat) -> Trial | None:
    """Servers differ in whether absent tools are none or undefined, so it must raise on both."""
    if not (template := renderer.template_for(chat)):
        return None
    found.inputs += 1
    own = renderer.ask(template, cast(Chat, dict.fromkeys(("tools", "documents"), UNDEFINED) | chat))
    trial = tried(model, renderer, chat) if own.error else None
    return replace(trial, own=own) if trial and trial.own.error else None


def _is_about_the_mask(finding: Fault) -> bool:
    return finding.values() == {"case": MASK_TAGS.case}
