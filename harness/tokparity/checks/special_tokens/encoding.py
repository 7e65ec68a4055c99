"""Special tokens in encoded text: each added token is found as its one id, and the right BOS and EOS are added."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

from tokparity.backends.backend import Backend, Ids, LoadError
from tokparity.causes.added_tokens import flag_fault
from tokparity.causes.gguf_copy import copy_faults
from tokparity.causes.gguf_roles import GgufRoleWrong, wrong_role
from tokparity.causes.token_lists import AddedTokensRenumbered
from tokparity.checks.parity import id_differences
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, Fault, Fix, Sample
from tokparity.core.results import Proof, Setting
from tokparity.core.text import as_literal, as_stored
from tokparity.facts.model import Model
from tokparity.facts.roles import SAMPLE, added_by, expected_bos_eos
from tokparity.facts.tolerance import tolerance
from tokparity.inputs.added_token_frames import plain_frames, singly_and_packed
from tokparity.inputs.packing import Inputs
from tokparity.release.formats import Format
from tokparity.release.terms import AddedToken
from tokparity.search.examples import ids_example
from tokparity.search.prove import observe, prove


@dataclass(frozen=True)
class WrappingMismatch:
    """What an engine adds on one side of plain text, beside what the reference adds there."""

    role: str  # "bos" for the tokens before the text, and "eos" for those after it
    engine: str
    actual: Sample
    reference: str
    expected: Sample

    def summary(self) -> str:
        verb = "start" if self.role == "bos" else "end"
        return (
            f"prompts {verb} differently in {self.engine}: it adds {self.actual}, "
            f"and {self.reference} adds {self.expected}"
        )


class WrappingDiffers(Fault, code="wrapping-differs", grade=FAIL):
    """Engines add different special tokens, such as BOS, to plain text."""

    hurts = (
        "Users of that engine see no error, but each plain prompt lacks a BOS or EOS, or has a wrong one, "
        "so results can be much worse."
    )
    advice = (
        "Make the setting that the finding names agree with how the model was trained; "
        "`tokparity fix` makes it follow the model's own tokenizer. If the engine ignores it, add the tokens yourself."
    )

    mismatch: WrappingMismatch

    def summary(self) -> str:
        return self.mismatch.summary()

    def proposed_fix(self) -> Fix:
        return Fix(f"add the special tokens yourself when you call {self.mismatch.engine}")


class WrappingSettingWrong(WrappingDiffers):
    stored: object
    remedies: tuple[Setting, ...]  # what to store at this place, and then at any other that must change with it

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}"

    def proposed_fix(self) -> Fix:
        first, *others = self.remedies
        text = Fix.setting(first.place, first.stored).text
        if others:
            text += ", and with it "
            text += ", ".join(f"{other.place.field} to {as_literal(other.stored)}" for other in others)
        return Fix(text, tuple(remedy.place.set_to(remedy.stored) for remedy in self.remedies))

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


class WrappingSettingIgnored(WrappingDiffers, blame="engine"):
    stored: object

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}, which {self.mismatch.engine} does not follow"

    def values(self) -> dict[str, object]:
        return {"case": "ignored", "stored": self.stored, "engine": self.mismatch.engine}


class WrappingUnexplained(WrappingDiffers, blame="unknown"):
    @property
    def side(self) -> str:
        return "before" if self.mismatch.role == "bos" else "after"

    def cause(self) -> str:
        return f"unexplained: no setting that was tried changes what {self.mismatch.engine} puts {self.side} the text"

    def values(self) -> dict[str, object]:
        return {"case": "unexplained", "engine": self.mismatch.engine, "side": self.side}


class GgufRoleChangesWrapping(GgufRoleWrong):
    """A wrong id for BOS or EOS in a GGUF, which was seen to change what an engine adds to text."""

    mismatch: WrappingMismatch

    def summary(self) -> str:
        return self.mismatch.summary()


def other_ids_around_text(model: Model, backend: Backend) -> Iterator[Fault]:
    """Compare what the engine and the reference put before plain text, and what they put after it."""
    reference = model.wrapping_reference
    for role, expected, actual in zip(("bos", "eos"), expected_bos_eos(model), added_by(backend), strict=True):
        if expected != actual:
            right, wrong = (engine.encode([SAMPLE], wrap=True)[0] for engine in (reference, backend))
            example = ids_example(SAMPLE, right, wrong, source=reference.label, reference=reference, backend=backend)
            yield replace(_explain_wrapping(model, backend, role, expected, actual), examples=(example,))


def _explain_wrapping(model: Model, backend: Backend, role: str, expected: Ids, actual: Ids) -> Fault:
    """Try the settings that decide what is added to text, until one makes the engine add the expected ids."""
    files, vocabulary = backend.format, model.vocabulary
    candidates = files.settings.bos_eos_remedies(role, expected, actual, vocabulary)
    mismatch = WrappingMismatch(
        role=role,
        engine=backend.kind.title,
        actual=vocabulary.sample(actual),
        reference=model.wrapping_reference.label,
        expected=vocabulary.sample(expected),
    )

    def adds_expected(engine: Backend) -> bool:
        return bool(getattr(added_by(engine), role) == expected)

    # If the engine that defines the format reads this GGUF rightly, then the file is not at fault.
    with suppress(LoadError, UnavailableError):
        if files.converted and not backend.defines_format and adds_expected(model.backend(files.readers[0])):
            setting, _ = candidates[0]
            return WrappingSettingIgnored(place=setting.place, mismatch=mismatch, stored=setting.stored)

    trials = [[candidate] for candidate in candidates]
    if files.converted:  # a GGUF may lack both the flag that adds a token and the right id for it
        trials += map(list, combinations(candidates, 2))
    for changes in trials:
        edits = [setting.place.set_to(value) for setting, value in changes]
        if prove(adds_expected, (backend, edits)) is not Proof.CURED:
            continue
        changed = [setting for setting, _ in changes]
        remedies = [Setting(setting.place, value) for setting, value in changes]
        fault = WrappingSettingWrong(
            place=changed[0].place,
            mismatch=mismatch,
            stored=changed[0].stored,
            remedies=(*remedies, *_keep_eos_a_stop(model, files, changed)),
        )
        # If only the GGUF's id is wrong, this is the fault that special.roles finds too, and it should show once.
        if files.converted and (role_fault := wrong_role(model.release, role)).fix.edits == fault.fix.edits:
            return GgufRoleChangesWrapping(**vars(role_fault), mismatch=mismatch).with_proof(Proof.CURED)
        return fault.with_proof(Proof.CURED)
    return WrappingUnexplained(mismatch=mismatch)


def _keep_eos_a_stop(model: Model, files: Format, changed: list[Setting]) -> list[Setting]:
    """If a fix gives a GGUF's EOS key to another token, move the release's EOS to a free stop key."""
    eos = model.release.role_id("eos")
    if files.settings.has_stop_list or eos is None:
        return []
    main, *others = files.settings.stop_settings()
    if main not in changed or main.stored != eos or any(other.stored == eos for other in others):
        return []
    free = [other for other in others if other.stored is None]
    return [Setting(free[0].place, eos)] if free else []


class TokenInText(NamedTuple):
    """An added token, and a short text that holds it once."""

    token: AddedToken
    text: str


def added_token_cases(model: Model, backend: Backend) -> list[TokenInText]:
    """List each added token alone, and beside letters, spaces and newlines.

    Most tokens of a large family are first tried in packs, and are listed only if their pack goes wrong.
    """
    tokens, packs = singly_and_packed(model.vocabulary.added_tokens.values())
    for pack, ids in zip(packs.values(), backend.encode(list(packs)), strict=True):
        expected = [token.id for token in pack for _ in range(2)]  # a pack's text has each token twice
        members = set(expected)
        if [token_id for token_id in ids if token_id in members] != expected:
            tokens += pack
    cases = [TokenInText(token, text) for token in tokens for text in plain_frames(token.text)]
    # The whitespace beside a token may be an added token too, and then the text is no fair test.
    return [case for case in cases if model.vocabulary.added_tokens_in(case.text) == [case.token]]


def has_id_once(model: Model, token: AddedToken, ids: Ids) -> bool:
    """Tell whether the ids hold this token once. An UNK may come more often, since the text beside it may give one."""
    return token.id in ids if token.id in tolerance(model).unknown_ids else ids.count(token.id) == 1


def explain_split_tokens(model: Model, backend: Backend, cases: list[TokenInText]) -> Iterator[Fault]:
    """Find why the engine does not encode these added tokens as their one id."""
    reference = model.special_reference
    only_here = [] if backend is reference else [case.text for case in _found_by(cases, reference)]
    yield from id_differences(model, backend, Inputs(only_here), reference=reference, all_ordinary=True)

    # The reference misses the rest too, so the fault is in the files.
    explained = set(only_here)
    remaining = [case for case in cases if case.text not in explained]
    if not remaining:
        return
    if faults := list(copy_faults(backend)):
        yield from faults
        return
    for flag in ("single_word", "normalized"):
        flagged = [case for case in remaining if flag in case.token.flags]
        if not flagged:
            continue
        fault = flag_fault(model.release, flag)
        if cured := observe(partial(_found_by, flagged), (reference, fault.fix.edits)):
            fault = replace(fault, broken_token=cured[0].token.text, proof=Proof.CURED)
            yield _with_example(fault, model, backend, cured[0])
            remaining = [case for case in remaining if case not in cured]
    if remaining:
        first = remaining[0]
        renumbered = AddedTokensRenumbered(
            place=model.vocabulary.place,
            count=len({case.token for case in remaining}),
            text=first.token.text,
            listed_id=first.token.id,
        )
        yield _with_example(renumbered, model, backend, first)


def _found_by(cases: list[TokenInText], backend: Backend) -> list[TokenInText]:
    """Keep the cases in whose text this engine finds the token."""
    encoded = backend.encode([case.text for case in cases])
    return [case for case, ids in zip(cases, encoded, strict=True) if case.token.id in ids]


def _with_example(fault: Fault, model: Model, backend: Backend, case: TokenInText) -> Fault:
    actual = backend.encode([case.text])[0]
    source = model.vocabulary.file
    example = ids_example(case.text, (case.token.id,), actual, source=source, reference=backend, backend=backend)
    return replace(fault, examples=(example.model_copy(update={"expected_pieces": (case.token.text,)}),))
