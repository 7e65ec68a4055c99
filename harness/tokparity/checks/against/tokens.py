"""Tokens that were moved, renamed, removed or appended."""

import re
from collections import defaultdict
from collections.abc import Iterator

from tokparity.causes import effects
from tokparity.checks.against import earlier
from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, WARN, Fault
from tokparity.core.memo import remembered
from tokparity.core.results import Place
from tokparity.facts.model import Model
from tokparity.release.release import Release
from tokparity.release.terms import RESERVED

OR_ACCEPT = ", or accept this under `known:` in models.yaml if the change is meant"
RETRAINED_OR_STALE = (
    "Users see no error, but the model, its adapters and any tokenized data that were made for the earlier release "
    "no longer fit the ids."
)
RESTORE_OR_ACCEPT = (
    "Restore what the finding names from the earlier release. If the change is meant, accept it under `known:` "
    "in models.yaml."
)
_PADDING = re.compile(r"\[PAD\d+\]")
_CHANGE = {
    "summary": "ids of the earlier release no longer fit: {count|counted('token')} {what}",
    "cause": "{place}: id {id} is {now|quoted}, and was {was|quoted}",
    "fix": "give every token of the earlier release its id again, and append new ones" + OR_ACCEPT,
    "values": "id now was",
    "hurts": RETRAINED_OR_STALE,
    "advice": "Give every token of the earlier release its id again, and append new ones after the last. "
    "If the model was trained with the new ids, accept the change under `known:` in models.yaml.",
}
_HARMLESS = _CHANGE | {
    "summary": "{count|counted('token')} {what} since the earlier release",
    "fix": "none is needed",
    "hurts": effects.NOBODY,
    "advice": "Nothing needs to change, as long as the new tokens have embedding rows that were trained.",
}

MOVED = Code("tokens-moved", FAIL, "model", "A token has another id than in the earlier release.").says(
    **_CHANGE | {"cause": "{place}: {was|quoted} is id {new_id}, and was {id}", "values": "was new_id id"}
)
RENAMED = Code("tokens-renamed", FAIL, "model", "An id stands for another token than in the earlier release.").says(
    **_CHANGE
)
REMOVED = Code("tokens-removed", FAIL, "model", "A token of the earlier release is gone.").says(**_CHANGE)
SLOTS_TAKEN = Code(
    "reserved-slots-renamed", NOTE, "model", "Reserved tokens of the earlier release were renamed."
).says(**_HARMLESS)
APPENDED = Code("tokens-appended", NOTE, "model", "New tokens follow those of the earlier release.").says(**_HARMLESS)
KIND_CHANGED = Code(
    "marker-kind-changed", WARN, "model", "An added token's `special` flag is not as in the earlier release."
).says(
    summary="{text|quoted} is now {'hidden' if special else 'shown'} in decoded text when special tokens are skipped",
    cause="{place}: {text|quoted} is {'' if special else 'not '}special, unlike in the earlier release",
    fix="set special to {was|json} for it" + OR_ACCEPT,
    values="text special",
    hurts="Callers who parse replies: the token's text appears or vanishes, unlike before.",
    advice=RESTORE_OR_ACCEPT,
)
_WHAT = {MOVED: "moved to other ids", RENAMED: "renamed", REMOVED: "removed"}
_WHAT |= {SLOTS_TAKEN: "put in reserved slots", APPENDED: "appended"}


@remembered
def token_changes(model: Model) -> list[tuple[Fault, list[int]]]:
    """Each kind of change, with its ids. Those of a moved token are its earlier ones."""
    old = earlier(model).release
    before, now = _tokens(old, beside=model.release), _tokens(model.release, beside=old)
    new_ids, old_texts = {text: token_id for token_id, text in now.items()}, set(before.values())
    ids: dict[Code, list[int]] = defaultdict(list)
    for token_id in sorted(before.keys() | now.keys()):
        was, present = before.get(token_id), now.get(token_id)
        if was == present:
            continue
        if was is None:
            ids[APPENDED] += [] if present in old_texts else [token_id]
        elif present is not None and _is_free(old, token_id, was):
            ids[SLOTS_TAKEN].append(token_id)
        else:
            ids[MOVED if was in new_ids else RENAMED if present else REMOVED].append(token_id)

    def finding(code: Code, first: int) -> Fault:
        was = before.get(first)
        words = {"id": first, "was": was, "now": now.get(first), "new_id": new_ids.get(was or "")}
        return code.at(Place(model.vocabulary.file), count=len(ids[code]), what=_WHAT[code], **words)

    return [(finding(code, ids[code][0]), ids[code]) for code in _WHAT if ids[code]]


def flag_changes(model: Model) -> Iterator[Fault]:
    """Whether a marker is special decides whether readers see it. The other flags show in how text is encoded."""
    old = earlier(model)
    if old.release.source.converted != model.release.source.converted:
        return  # a converter decides this by rules of its own
    for text, was in old.vocabulary.added_tokens.items():
        if (now := model.vocabulary.added_tokens.get(text)) and now.special != was.special:
            yield KIND_CHANGED.at(Place(model.vocabulary.file), text=text, special=now.special, was=was.special)
            return


def _tokens(release: Release, *, beside: Release) -> dict[int, str]:
    """Without padding. What is compared with a conversion is spelled as a converter spells it."""
    vocabulary = release.vocabulary
    if not release.source.converted:
        return release.tokens_as_spelled_in(beside)
    padding = {at for at in vocabulary.unused_ids if _PADDING.fullmatch(vocabulary.tokens[at])}
    return {at: text for at, text in vocabulary.tokens.items() if at not in padding}


def _is_free(old: Release, token_id: int, text: str) -> bool:
    """A slot that the earlier release had a use for was not free, whatever its name."""
    return bool(RESERVED.fullmatch(text.removeprefix("▁"))) and not (
        any(item.id == token_id for item in old.declarations) or any(text in item.source for item in old.templates)
    )
