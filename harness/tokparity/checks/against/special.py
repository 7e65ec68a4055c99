"""Special tokens, stop sets and the ids around text that changed."""

from collections import ChainMap
from collections.abc import Iterator

from tokparity.checks.against.tokens import OR_ACCEPT, RESTORE_OR_ACCEPT, RETRAINED_OR_STALE
from tokparity.codes import FAIL, SET, WARN, Code, Finding, Place
from tokparity.facts.bos_eos import meant_ids
from tokparity.facts.earlier import earlier
from tokparity.facts.model import Model
from tokparity.release.terms import ROLES

ROLE_CHANGED = Code(
    "role-changed", FAIL, "model", "BOS, EOS, UNK or PAD is another token than in the earlier release, or is gone."
).says(
    summary="callers no longer get {was} as {role|upper}, as they did in the earlier release",
    cause="{place} is {now|quoted if now is string else now|json}, and was {was}",
    fix=SET + OR_ACCEPT,
    values="now was",
    hurts="Callers and configs that rely on the earlier token: prompts, padding or the end of replies can change.",
    advice=RESTORE_OR_ACCEPT,
)
ROLE_GONE = ROLE_CHANGED.says(fix="restore {place}" + OR_ACCEPT)
ADDS_OTHERS = Code(
    "wrapping-changed",
    FAIL,
    "model",
    "The tokenizer adds other special tokens to plain text than in the earlier release.",
).says(
    summary="prompts {'start' if side == 'before' else 'end'} with other special tokens than in the earlier release",
    cause="{place} adds {now} {side} the text, and the earlier release added {was}",
    fix=ROLE_GONE.fix,
    values="now side was",
    hurts=RETRAINED_OR_STALE,
    advice=RESTORE_OR_ACCEPT,
)
STOP_REMOVED = Code("stop-removed", FAIL, "model", "A stop token of the earlier release is no longer one.").says(
    summary="replies no longer stop at {tokens}",
    cause="{place} lacks {tokens}, which the earlier release had",
    fix="put it back" + OR_ACCEPT,
    values="tokens",
    hurts="Users see a reply run on, where the model ends it with that token.",
    advice=RESTORE_OR_ACCEPT,
)
STOP_ADDED = Code("stop-added", WARN, "model", "There is a stop token that the earlier release did not have.").says(
    summary="replies now stop at {tokens} too",
    cause="{place} has {tokens}, which the earlier release lacked",
    fix="take it out" + OR_ACCEPT,
    values="tokens",
    hurts="Users see a reply end early, if the model writes that token inside one.",
    advice=RESTORE_OR_ACCEPT,
)


def role_changes(model: Model) -> Iterator[Finding]:
    old = earlier(model)
    same_format = old.release.source.converted == model.release.source.converted
    for role in ROLES:
        was, now = old.release.roles.get(role), model.release.roles.get(role)
        if not was or was.id is None:
            continue
        words = {"role": role, "was": old.vocabulary.token(was.id)}
        if now and now.id != was.id:
            present, meant = now.id if now.text is None else now.text, was.text if now.by_text else was.id
            yield ROLE_CHANGED.at(now.place, now=present, to=meant, **words).but(edits=())
        elif not now and same_format:
            yield ROLE_GONE.at(was.place, now=None, **words)


def bos_eos_changes(model: Model) -> Iterator[Finding]:
    old = earlier(model)
    for role, side, was, now in zip(("bos", "eos"), ("before", "after"), meant_ids(old), meant_ids(model), strict=True):
        if was != now:
            place = model.marker_reference.format.bos_eos_place(role)
            yield ADDS_OTHERS.at(place, side=side, now=model.vocabulary.some(now), was=old.vocabulary.some(was))


def stop_changes(model: Model) -> Iterator[Finding]:
    """File by file, since each engine reads its own."""
    old = earlier(model)
    before, now = (ChainMap(*(files.stop_sets() for files in side.release.formats[::-1])) for side in (old, model))
    for reader in sorted(before.keys() & now.keys()) or [""]:  # with none in common, one format stands beside another
        was = before[reader][1] if reader else {token_id for _, ids in before.values() for token_id in ids}
        place, present = now[reader] if reader else next(iter(now.values()), (Place("generation_config.json"), set()))
        if lost := sorted(was - present):
            yield STOP_REMOVED.at(place, tokens=old.vocabulary.some(lost))
        if gained := sorted(present - was):
            yield STOP_ADDED.at(place, tokens=model.vocabulary.some(gained))
