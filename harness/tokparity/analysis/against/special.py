"""Special tokens, stop sets and wrapping that changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tokparity.analysis.against.previous import EARLIER, change, previous
from tokparity.analysis.model import Model
from tokparity.analysis.turns import STOP_ROLES
from tokparity.analysis.wrapping import meant_wrapping
from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import ROLES, Place, gguf_place
from tokparity.artifacts.release import Release
from tokparity.results import Finding, Status
from tokparity.text import listing, quote


def role_changes(model: Model) -> Iterator[Finding]:
    old = previous(model)
    same_format = bool(old.release.folder) == bool(model.release.folder)
    for role in ROLES:
        was, now = old.release.roles.get(role), model.release.roles.get(role)
        if not was or was.id is None or (now and now.id == was.id) or not (now or same_format):
            continue
        present = (
            f"{now.place} is {now.id if now.text is None else quote(now.text)}" if now else f"{was.place} is absent"
        )
        yield change(
            "role-changed",
            f"the {role.upper()} token is not that of {EARLIER}",
            f"{present}, and was {old.vocabulary.show(was.id)}",
            now.place.advice(was.text if now.by_text else was.id) if now else f"restore {was.place}",
        )


def wrapping_changes(model: Model) -> Iterator[Finding]:
    old = previous(model)
    was, now = meant_wrapping(old), meant_wrapping(model)
    for role, side, before, after in (
        ("bos", "before", was.before, now.before),
        ("eos", "after", was.after, now.after),
    ):
        if before != after:
            header = model.marker_reference.header
            place = gguf_place(header, gguf.add_key(role)) if header else Place(hf.TOKENIZER, ("post_processor",))
            if model.marker_reference.kind.reads == "folder":
                place = Place(hf.TOKENIZER_CONFIG, (f"add_{role}_token",))
            yield change(
                "wrapping-changed",
                f"other ids are put {side} plain text than in {EARLIER}",
                f"{place} adds {listing(map(model.vocabulary.show, after)) or 'nothing'} {side} the text, "
                f"and {EARLIER} added {listing(map(old.vocabulary.show, before)) or 'nothing'}",
                f"restore {place}",
            )


def stop_changes(model: Model) -> Iterator[Finding]:
    """File by file, since each engine reads its own."""
    old = previous(model)
    before, now = _stop_sets(old.release), _stop_sets(model.release)
    for reader in sorted(before.keys() & now.keys()) or [""]:  # with none in common, a folder stands beside a GGUF
        was = before[reader][1] if reader else {token_id for _, ids in before.values() for token_id in ids}
        place, present = now[reader] if reader else next(iter(now.values()), (Place(hf.GENERATION_CONFIG), set()))
        if lost := sorted(was - present):
            names = listing(map(old.vocabulary.show, lost))
            summary = f"replies no longer stop at {names}"
            yield change("stop-removed", summary, f"{place} lacks {names}, which {EARLIER} had", "put it back")
        if gained := sorted(present - was):
            names = listing(map(model.vocabulary.show, gained))
            cause = f"{place} has {names}, which {EARLIER} lacked"
            yield change("stop-added", f"replies now stop at {names} too", cause, "take it out", Status.WARN)


def _stop_sets(release: Release) -> dict[str, tuple[Place, set[int]]]:
    """By what reads them. Without generation_config.json, generating goes by config.json."""
    ids: dict[str, set[int]] = defaultdict(set)
    for item in release.declarations:
        if item.role in STOP_ROLES and item.id is not None:
            ids[item.place.file].add(item.id)
    sets = {}
    if folder := release.folder:
        for reader, file in (
            ("generation", hf.GENERATION_CONFIG if folder.has(hf.GENERATION_CONFIG) else hf.CONFIG),
            ("model", hf.CONFIG),
        ):
            if folder.has(file):
                sets[reader] = Place(file, ("eos_token_id",)), ids[file]
    if header := release.gguf:
        sets["gguf"] = gguf_place(header, gguf.STOP_KEYS[0]), ids[header.name]
    return sets
