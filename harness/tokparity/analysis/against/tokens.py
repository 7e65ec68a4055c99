"""Tokens that were moved, renamed, removed or appended."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from tokparity.analysis.against.previous import EARLIER, change, previous
from tokparity.analysis.model import Model, per_model
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.gguf_header import TokenType
from tokparity.artifacts.gguf_source import source_value
from tokparity.artifacts.release import Release
from tokparity.artifacts.vocabulary import RESERVED
from tokparity.results import Finding, Status
from tokparity.text import counted, quote

_PADDING = re.compile(r"\[PAD\d+\]")
_WORDS = {
    "tokens-moved": ("moved to other ids", Status.FAIL),
    "tokens-renamed": ("renamed", Status.FAIL),
    "tokens-removed": ("removed", Status.FAIL),
    "reserved-slots-renamed": ("put in reserved slots", Status.NOTE),
    "tokens-appended": ("appended", Status.NOTE),
}


@per_model
def token_changes(model: Model) -> dict[Finding, list[int]]:
    """Each kind of change, with its ids. Those of a moved token are its earlier ones."""
    old = previous(model).release
    before, now = _tokens(old, beside=model.release), _tokens(model.release, beside=old)
    new_ids, old_texts = {text: token_id for token_id, text in now.items()}, set(before.values())
    ids: dict[str, list[int]] = defaultdict(list)
    for token_id in sorted(before.keys() | now.keys()):
        was, present = before.get(token_id), now.get(token_id)
        if was == present:
            continue
        if was is None:
            ids["tokens-appended"] += [] if present in old_texts else [token_id]
        elif present is not None and _is_free(old, token_id, was):
            ids["reserved-slots-renamed"].append(token_id)
        else:
            ids["tokens-moved" if was in new_ids else "tokens-renamed" if present else "tokens-removed"].append(
                token_id
            )

    def finding(code: str, first: int) -> Finding:
        (what, status), file = _WORDS[code], model.vocabulary.file
        was, present = (quote(side[first]) if first in side else "nothing" for side in (before, now))
        cause = f"{file}: id {first} is {present}, and was {was}"
        if code == "tokens-moved":
            cause = f"{file}: {was} is id {new_ids[before[first]]}, and was {first}"
        fix = f"give every token of {EARLIER} its id again, and append new ones"
        summary = f"{counted(len(ids[code]), 'token')} {what} since {EARLIER}"
        return change(code, summary, cause, "none is needed" if status is Status.NOTE else fix, status)

    return {finding(code, ids[code][0]): ids[code] for code in _WORDS if ids[code]}


def flag_changes(model: Model) -> Iterator[Finding]:
    """Whether a marker is special decides whether readers see it. The other flags show in how text is encoded."""
    old = previous(model)
    if bool(old.release.folder) != bool(model.release.folder):
        return  # a converter decides this by rules of its own
    for text, was in old.vocabulary.markers.items():
        now = model.vocabulary.markers.get(text)
        if now and now.special != was.special:
            yield change(
                "marker-kind-changed",
                f"{quote(text)} is {'hidden' if now.special else 'shown'} now when special tokens are skipped",
                f"{model.vocabulary.file}: {quote(text)} is {'' if now.special else 'not '}special, "
                f"unlike in {EARLIER}",
                f"set special to {str(was.special).lower()} for it",
                Status.WARN,
            )
            return


def _tokens(release: Release, *, beside: Release) -> dict[int, str]:
    """Without a GGUF's padding. A folder that is compared with a GGUF is spelled as a converter spells it."""
    tokens = release.vocabulary.tokens
    if release.folder and not beside.folder:
        spelled = source_value(Release(folder=release.folder, gguf=beside.gguf), gguf.TOKENS)
        return {token_id: spelled[token_id] for token_id in tokens}
    if header := None if release.folder else release.gguf:
        return {
            token_id: text
            for token_id, text in tokens.items()
            if header.token_type(token_id) != TokenType.UNUSED or not _PADDING.fullmatch(text)
        }
    return tokens


def _is_free(old: Release, token_id: int, text: str) -> bool:
    """A slot that the earlier release had a use for was not free, whatever its name."""
    return bool(RESERVED.fullmatch(text.removeprefix("▁"))) and not (
        any(item.id == token_id for item in old.declarations) or any(text in item.source for item in old.templates)
    )
