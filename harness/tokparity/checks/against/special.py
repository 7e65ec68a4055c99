"""Changes since the earlier release in BOS, EOS, UNK, PAD, the stop tokens and the ids that are added to plain text."""

from collections.abc import Iterator

from tokparity.checks.against import OR_ACCEPT, RESTORE_OR_ACCEPT, RETRAINED_OR_STALE, earlier
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Place, Token
from tokparity.core.text import as_stored, quote
from tokparity.facts.model import Model
from tokparity.facts.roles import expected_bos_eos, is_used
from tokparity.facts.turns import known_turn_end, turns
from tokparity.release.terms import Declaration

_MAY_BE_MEANT = "the change may be meant"


class RoleChanged(Fault, code="role-changed", grade=FAIL):
    """BOS, EOS, UNK or PAD is another token than in the earlier release, or is gone."""

    hurts = "Callers and configs that rely on the earlier token: prompts, padding or the end of replies can change."
    advice = RESTORE_OR_ACCEPT

    role: str
    old_token: Token
    current: str | int | None  # the token's text, or its id if it has none
    old_value: str | int | None = None  # what to store at the place, in order to name the old token again

    def summary(self) -> str:
        return f"callers no longer get {self.old_token} as {self.role.upper()}, as they did in the earlier release"

    def cause(self) -> str:
        current = quote(self.current) if isinstance(self.current, str) else as_stored(self.current)
        return f"{self.place} is {current}, and was {self.old_token}"

    def proposed_fix(self) -> Fix:
        fix = Fix.setting(self.place, self.old_value)
        return Fix(fix.text + OR_ACCEPT, fix.edits, _MAY_BE_MEANT)

    def values(self) -> dict[str, object]:
        return {"now": self.current, "was": self.old_token}


class RoleGone(RoleChanged):
    def proposed_fix(self) -> Fix:
        return Fix(f"restore {self.place}{OR_ACCEPT}")


class EosBecameTurnEnd(RoleChanged, grade=NOTE):
    def summary(self) -> str:
        return f"EOS is now the chat template's end-of-turn token, and was {self.old_token}"

    def proposed_fix(self) -> Fix:
        return Fix("none is needed: keep it, so that replies end")


class UnusedBosChanged(RoleChanged, grade=NOTE):
    def summary(self) -> str:
        return (
            f"BOS was {self.old_token} in the earlier release, "
            "but neither release inserts a BOS, so prompts are unchanged"
        )

    def proposed_fix(self) -> Fix:
        return Fix("none is needed")


class PadChanged(RoleChanged, grade=WARN):
    def summary(self) -> str:
        return (
            f"batches are padded with another token than {self.old_token}, which matters only to code that has its id"
        )


class WrappingChanged(Fault, code="wrapping-changed", grade=FAIL):
    """The tokenizer adds other special tokens to plain text than in the earlier release."""

    hurts = RETRAINED_OR_STALE
    advice = RESTORE_OR_ACCEPT

    role: str  # "bos" for the tokens before the text, and "eos" for those after it
    old_tokens: Sample
    new_tokens: Sample

    @property
    def side(self) -> str:
        return "before" if self.role == "bos" else "after"

    def summary(self) -> str:
        verb = "start" if self.role == "bos" else "end"
        return f"prompts {verb} with other special tokens than in the earlier release"

    def cause(self) -> str:
        return (
            f"{self.place} adds {self.new_tokens} {self.side} the text, and the earlier release added {self.old_tokens}"
        )

    def proposed_fix(self) -> Fix:
        return Fix(f"restore {self.place}{OR_ACCEPT}")

    def values(self) -> dict[str, object]:
        return {"now": self.new_tokens, "side": self.side, "was": self.old_tokens}


class _StopsChanged(Fault):
    advice = RESTORE_OR_ACCEPT

    tokens: Sample
    restored_ids: list[int]  # the stop ids with this change undone

    def undoing(self, action: str) -> Fix:
        if self.place.converted or not self.place.key:  # a GGUF has a key for each stop token, and no list
            return Fix(action + OR_ACCEPT)
        return Fix(action + OR_ACCEPT, (self.place.set_to(self.restored_ids),), _MAY_BE_MEANT)

    def values(self) -> dict[str, object]:
        return {"tokens": self.tokens}


class StopRemoved(_StopsChanged, code="stop-removed", grade=FAIL):
    """A stop token of the earlier release is no longer one."""

    hurts = "Users see a reply run on, where the model ends it with that token."

    def summary(self) -> str:
        return f"replies no longer stop at {self.tokens}"

    def cause(self) -> str:
        return f"{self.place} lacks {self.tokens}, which the earlier release had"

    def proposed_fix(self) -> Fix:
        return self.undoing("add it again, beside the stop tokens that are there now")


class StopAdded(_StopsChanged, code="stop-added", grade=WARN):
    """There is a stop token that the earlier release did not have."""

    hurts = "Users see a reply end early, if the model writes that token inside one."

    def summary(self) -> str:
        return f"replies now stop at {self.tokens} too"

    def cause(self) -> str:
        return f"{self.place} has {self.tokens}, which the earlier release lacked"

    def proposed_fix(self) -> Fix:
        return self.undoing("take it out")


def role_changes(model: Model, role: str) -> Iterator[Fault]:
    """Yield a fault if the earlier release gave this role to a token, and this release does not give it to the same."""
    old = earlier(model)
    before, now = old.release.roles.get(role), model.release.roles.get(role)
    if not before or before.id is None:
        return
    old_token = old.token(before.id)
    if now and now.id != before.id:
        yield _kind_of_role_change(model, now)(
            place=now.place,
            role=role,
            old_token=old_token,
            current=now.id if now.text is None else now.text,
            old_value=before.text if now.by_text else before.id,
        )
    elif not now and old.release.source.converted == model.release.source.converted:
        yield RoleGone(place=before.place, role=role, old_token=old_token, current=None)


def _kind_of_role_change(model: Model, now: Declaration) -> type[RoleChanged]:
    if now.role == "eos" and now.id in _turn_ends(model):
        return EosBecameTurnEnd
    if not is_used(earlier(model), now.role) and not is_used(model, now.role):
        return UnusedBosChanged
    return PadChanged if now.role == "pad" else RoleChanged


def bos_eos_changes(model: Model) -> Iterator[Fault]:
    """Compare the ids that the two releases put before plain text, and those that they put after it."""
    old = earlier(model)
    for role, old_ids, new_ids in zip(("bos", "eos"), expected_bos_eos(old), expected_bos_eos(model), strict=True):
        if old_ids != new_ids:
            yield WrappingChanged(
                place=model.special_reference.format.settings.bos_eos_place(role),
                role=role,
                old_tokens=old.vocabulary.sample(old_ids),
                new_tokens=model.vocabulary.sample(new_ids),
            )


def stop_changes(model: Model) -> Iterator[Fault]:
    """Compare the stop tokens of the two releases file by file, since each engine reads its own file."""
    old = earlier(model)
    for place, old_ids, new_ids in _paired_stop_sets(old, model):
        if lost := old_ids - new_ids:
            # A chat model may have been taught to end with its turn, in place of its base's end of text.
            turn_ends = _turn_ends(model)
            is_replaced = bool(new_ids & turn_ends) and not old_ids & turn_ends and not _turn_ends(old)
            yield StopRemoved(
                place=place,
                grade=WARN if is_replaced else FAIL,
                tokens=old.vocabulary.sample(sorted(lost)),
                restored_ids=sorted(new_ids | old_ids),
            )
        if gained := new_ids - old_ids - _turn_ends(model):
            tokens = model.vocabulary.sample(sorted(gained))
            yield StopAdded(place=place, tokens=tokens, restored_ids=sorted(new_ids - gained or old_ids))


def _paired_stop_sets(old: Model, model: Model) -> list[tuple[Place, set[int], set[int]]]:
    """List the places that hold stop ids in this release, each with its earlier ids and its present ones."""
    before, now = old.release.stop_sets, model.release.stop_sets
    if not before or (not now and "model" in before):
        return []  # one of the two is a tokenizer without its model, and has no stop tokens to compare
    pairs = []
    for name in sorted(before.keys() & now.keys()):
        _, old_ids = before[name]
        place, new_ids = now[name]
        pairs.append((place, old_ids, new_ids))
    if pairs:
        return pairs
    # The releases have no such file in common, as when one is a GGUF and the other a folder.
    old_ids = {token_id for _, ids in before.values() for token_id in ids}
    place, new_ids = next(iter(now.values()), (Place("generation_config.json"), set()))
    return [(place, old_ids, new_ids)]


def _turn_ends(model: Model) -> set[int]:
    """Return the ids with which the chat template ends a reply or a tool call. Engines must stop at these."""
    return {turn.end.id for turn in turns(model)} if known_turn_end(model) else set()
