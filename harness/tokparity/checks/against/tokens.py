"""Tokens that were moved, renamed, removed or appended since the earlier release."""

import re
from collections import defaultdict
from typing import ClassVar

from tokparity.causes import effects
from tokparity.causes.effects import quote_or_nothing
from tokparity.checks.against import OR_ACCEPT, RESTORE_OR_ACCEPT, RETRAINED_OR_STALE, earlier
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.core.text import as_stored, counted, quote
from tokparity.facts.model import Model
from tokparity.release.release import Release
from tokparity.release.terms import RESERVED

_PADDING = re.compile(r"\[PAD\d+\]")


class TokenChange(Fault):
    """All the tokens that changed in one way. The fields describe the one with the lowest id."""

    hurts = RETRAINED_OR_STALE
    advice = (
        "Give every token of the earlier release its id again, and append new ones after the last. "
        "If the model was trained with the new ids, accept the change under `known:` in models.yaml."
    )
    what_happened: ClassVar[str]

    count: int
    token_id: int
    old_text: str | None
    new_text: str | None
    new_id: int | None  # the id that `old_text` has in this release

    def summary(self) -> str:
        return f"ids of the earlier release no longer fit: {counted(self.count, 'token')} {self.what_happened}"

    def cause(self) -> str:
        new_text, old_text = quote_or_nothing(self.new_text), quote_or_nothing(self.old_text)
        return f"{self.place}: id {self.token_id} is {new_text}, and was {old_text}"

    def proposed_fix(self) -> Fix:
        return Fix(f"give every token of the earlier release its id again, and append new ones{OR_ACCEPT}")

    def values(self) -> dict[str, object]:
        return {"id": self.token_id, "now": self.new_text, "was": self.old_text, "count": self.count}


class TokensMoved(TokenChange, code="tokens-moved", grade=FAIL):
    """A token has another id than in the earlier release."""

    what_happened = "moved to other ids"

    def cause(self) -> str:
        return f"{self.place}: {quote_or_nothing(self.old_text)} is id {self.new_id}, and was {self.token_id}"

    def values(self) -> dict[str, object]:
        return {"was": self.old_text, "new_id": self.new_id, "id": self.token_id, "count": self.count}


class TokensRenamed(TokenChange, code="tokens-renamed", grade=FAIL):
    """An id stands for another token than in the earlier release."""

    what_happened = "renamed"


class TokensRemoved(TokenChange, code="tokens-removed", grade=FAIL):
    """A token of the earlier release is gone."""

    what_happened = "removed"


class NewTokens(TokenChange):
    """Tokens that took ids for which the earlier release had no use."""

    hurts = effects.NOBODY
    advice = "Nothing needs to change, as long as the new tokens have embedding rows that were trained."

    def summary(self) -> str:
        return f"{counted(self.count, 'token')} {self.what_happened} since the earlier release"

    def proposed_fix(self) -> Fix:
        return Fix("none is needed")


class ReservedSlotsRenamed(NewTokens, code="reserved-slots-renamed", grade=NOTE):
    """Reserved tokens of the earlier release were renamed."""

    what_happened = "put in reserved slots"


class TokensAppended(NewTokens, code="tokens-appended", grade=NOTE):
    """New tokens follow those of the earlier release."""

    what_happened = "appended"


class SpecialFlagChanged(Fault, code="marker-kind-changed", grade=WARN):
    """An added token's `special` flag is not as in the earlier release."""

    hurts = "Callers who parse replies: the token's text appears or vanishes, unlike before."
    advice = RESTORE_OR_ACCEPT

    text: str
    is_special: bool

    def summary(self) -> str:
        effect = "hidden" if self.is_special else "shown"
        return f"{quote(self.text)} is now {effect} in decoded text when special tokens are skipped"

    def cause(self) -> str:
        state = "special" if self.is_special else "not special"
        return f"{self.place}: {quote(self.text)} is {state}, unlike in the earlier release"

    def proposed_fix(self) -> Fix:
        return Fix(f"set special to {as_stored(not self.is_special)} for it{OR_ACCEPT}")

    def values(self) -> dict[str, object]:
        return {"text": self.text, "special": self.is_special}


@remembered
def token_changes(model: Model) -> list[tuple[TokenChange, list[int]]]:
    """Compare the two vocabularies id by id. Returns a fault for each kind of change, with the ids that it hits."""
    old = earlier(model).release
    old_tokens = _comparable_tokens(old, beside=model.release)
    new_tokens = _comparable_tokens(model.release, beside=old)
    old_texts = set(old_tokens.values())
    new_ids = {text: token_id for token_id, text in new_tokens.items()}

    ids_by_change: dict[type[TokenChange], list[int]] = defaultdict(list)
    for token_id in sorted(old_tokens.keys() | new_tokens.keys()):
        old_text, new_text = old_tokens.get(token_id), new_tokens.get(token_id)
        if old_text == new_text:
            continue
        if old_text is None:
            if new_text not in old_texts:  # a token that moved here is counted at its earlier id
                ids_by_change[TokensAppended].append(token_id)
        elif new_text is not None and _was_free_slot(old, token_id, old_text):
            ids_by_change[ReservedSlotsRenamed].append(token_id)
        elif old_text in new_ids:
            ids_by_change[TokensMoved].append(token_id)
        else:
            ids_by_change[TokensRenamed if new_text else TokensRemoved].append(token_id)

    changes: list[tuple[TokenChange, list[int]]] = []
    for change in (TokensMoved, TokensRenamed, TokensRemoved, ReservedSlotsRenamed, TokensAppended):
        if ids := ids_by_change[change]:
            old_text = old_tokens.get(ids[0])
            fault = change(
                place=model.vocabulary.place,
                count=len(ids),
                token_id=ids[0],
                old_text=old_text,
                new_text=new_tokens.get(ids[0]),
                new_id=new_ids.get(old_text or ""),
            )
            changes.append((fault, ids))
    return changes


def special_flag_changes(model: Model) -> list[Fault]:
    """Report the first added token whose `special` flag changed. Its other flags show in how text is encoded."""
    old = earlier(model)
    if old.release.source.converted != model.release.source.converted:
        return []  # a converter decides this by rules of its own
    for text, old_token in old.vocabulary.added_tokens.items():
        token = model.vocabulary.added_tokens.get(text)
        if token and token.special != old_token.special:
            return [SpecialFlagChanged(place=model.vocabulary.place, text=text, is_special=token.special)]
    return []


def _comparable_tokens(release: Release, *, beside: Release) -> dict[int, str]:
    """Return a release's tokens without a converter's padding, and spelled as in a GGUF if the other release is one."""
    if not release.source.converted:
        return release.tokens_as_spelled_in(beside)
    vocabulary = release.vocabulary
    padding = {token_id for token_id in vocabulary.unused_ids if _PADDING.fullmatch(vocabulary.tokens[token_id])}
    return {token_id: text for token_id, text in vocabulary.tokens.items() if token_id not in padding}


def _was_free_slot(old: Release, token_id: int, text: str) -> bool:
    """Tell whether a token had the name of a reserved slot, and no role or chat template made use of it."""
    if not RESERVED.fullmatch(text.removeprefix("▁")):
        return False
    has_role = any(declaration.id == token_id for declaration in old.declarations)
    return not has_role and not any(text in template.source for template in old.templates)
