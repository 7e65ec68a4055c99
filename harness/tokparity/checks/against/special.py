"""Special tokens, stop sets and the ids around text that changed."""

from collections.abc import Iterator

from tokparity.checks.against import earlier
from tokparity.checks.against.tokens import OR_ACCEPT, RESTORE_OR_ACCEPT, RETRAINED_OR_STALE
from tokparity.codes import SET, Code
from tokparity.core.faults import FAIL, NOTE, WARN, Fault
from tokparity.core.results import Edit, Place
from tokparity.facts.model import Model
from tokparity.facts.roles import expected_bos_eos, is_used
from tokparity.facts.turns import known_turn_end, turns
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
EOS_ENDS_THE_TURN = ROLE_CHANGED.says(
    status=NOTE,
    summary="EOS is now the chat template's end-of-turn token, and was {was}",
    fix="none is needed: keep it, so that replies end",
)
UNUSED_BOS_CHANGED = ROLE_CHANGED.says(
    status=NOTE,
    summary="BOS was {was} in the earlier release, but neither release inserts a BOS, so prompts are unchanged",
    fix="none is needed",
)
PAD_CHANGED = ROLE_CHANGED.says(
    status=WARN, summary="batches are padded with another token than {was}, which matters only to code that has its id"
)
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
    fix="add it again, beside the stop tokens that are there now" + OR_ACCEPT,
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


def _turn_ends(model: Model) -> set[int]:
    """The tokens with which the chat template ends a reply or a tool call. Replies are endless without these stops."""
    return {turn.end.id for turn in turns(model)} if known_turn_end(model) else set()


def role_changes(model: Model) -> Iterator[Fault]:
    old = earlier(model)
    same_format = old.release.source.converted == model.release.source.converted
    for role in ROLES:
        was, now = old.release.roles.get(role), model.release.roles.get(role)
        if not was or was.id is None:
            continue
        words = {"role": role, "was": old.vocabulary.token(was.id)}
        if now and now.id != was.id and role == "eos" and now.id in _turn_ends(model):
            yield EOS_ENDS_THE_TURN.at(now.place, now=now.text, **words)
        elif now and now.id != was.id and not is_used(old, role) and not is_used(model, role):
            yield UNUSED_BOS_CHANGED.at(now.place, now=now.id if now.text is None else now.text, **words)
        elif now and now.id != was.id:
            present, meant = now.id if now.text is None else now.text, was.text if now.by_text else was.id
            code = PAD_CHANGED if role == "pad" else ROLE_CHANGED
            yield code.at(now.place, now=present, to=meant, **words)
        elif not now and same_format:
            yield ROLE_GONE.at(was.place, now=None, **words)


def bos_eos_changes(model: Model) -> Iterator[Fault]:
    old = earlier(model)
    for role, side, was, now in zip(
        ("bos", "eos"), ("before", "after"), expected_bos_eos(old), expected_bos_eos(model), strict=True
    ):
        if was != now:
            place = model.special_reference.format.settings.bos_eos_place(role)
            yield ADDS_OTHERS.at(place, side=side, now=model.vocabulary.sample(now), was=old.vocabulary.sample(was))


def stop_changes(model: Model) -> Iterator[Fault]:
    """File by file, since each engine reads its own."""
    old = earlier(model)
    before, now = old.release.stop_sets, model.release.stop_sets
    if not before or (not now and "model" in before):
        return  # one of the two is a tokenizer without its model, and has no stop tokens to compare
    for reader in sorted(before.keys() & now.keys()) or [""]:  # with none in common, one format stands beside another
        was = before[reader][1] if reader else {token_id for _, ids in before.values() for token_id in ids}
        place, present = now[reader] if reader else next(iter(now.values()), (Place("generation_config.json"), set()))
        if lost := sorted(was - present):
            # A chat model may have been taught to end with its turn, and no longer with its base's end of text.
            is_replaced = bool(present & _turn_ends(model)) and not was & _turn_ends(model) and not _turn_ends(old)
            finding = STOP_REMOVED.at(place, tokens=old.vocabulary.sample(lost))
            yield finding.but(status=WARN if is_replaced else FAIL, edits=_as_stop_list(place, present | was))
        if gained := sorted(present - was - _turn_ends(model)):
            finding = STOP_ADDED.at(place, tokens=model.vocabulary.sample(gained))
            yield finding.but(edits=_as_stop_list(place, present.difference(gained) or was))


def _as_stop_list(place: Place, ids: set[int]) -> tuple[Edit, ...]:
    """A conversion has a key for each stop token, and no list."""
    return () if place.converted or not place.key else (place.set_to(sorted(ids)),)
