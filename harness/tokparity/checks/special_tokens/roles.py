"""Whether each file and engine gives BOS, EOS, UNK and PAD to the tokens that the model's tokenizer gives them to."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tokparity.backends.backend import Backend, LoadError
from tokparity.backends.registry import Column, kinds
from tokparity.causes import effects
from tokparity.causes.gguf_roles import wrong_role
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix
from tokparity.core.results import Edit, Place, Setting, Status, Token
from tokparity.facts.model import Model
from tokparity.facts.roles import converted_id, expected_bos_eos, is_used, right_id, role_edits
from tokparity.facts.turns import known_turn_end
from tokparity.release.formats import Format
from tokparity.release.terms import ROLES, STOP_ROLES, Declaration, Purpose

# How bad it is that a file names another token for a role. None is harmless.
_USUAL_GRADES = {"pad": NOTE, "unk": WARN}  # any other role fails
_GRADES_BY_PURPOSE: dict[tuple[Purpose, str], Status | None] = {
    (Purpose.CONVERSION, "unk"): NOTE,
    (Purpose.MODEL, "pad"): WARN,
    # For an encoder-decoder, this BOS is where decoding starts, not what the tokenizer adds.
    (Purpose.GENERATION, "bos"): WARN,
    (Purpose.GENERATION, "eos"): None,
}


@dataclass(frozen=True)
class Reassignment:
    """The edits that give a role to one token in several places."""

    role: str
    token: Token
    places: tuple[Place, ...]
    edits: tuple[Edit, ...]

    def as_fix(self) -> Fix:
        places = ", ".join(map(str, self.places))
        return Fix(f"make {self.token} the {self.role.upper()} token in {places}", self.edits)


class _OtherTokenInRole(Fault):
    role: str
    token: Token
    expected: Token
    expected_by: Place  # where the tokenizer names the expected token


class RoleDiffers(_OtherTokenInRole, code="role-differs", grade=FAIL):
    """Two files name different tokens as BOS, EOS, UNK or PAD."""

    hurts = (
        "Users of the engines that read the wrong file: prompts start, "
        "replies end or batches are padded with another token."
    )
    advice = (
        "Name the token that the model was trained with in every file. `tokparity fix` does that in a copy, "
        "where the files show which it is."
    )

    remedy: Setting | Reassignment
    is_in_trained_model: bool  # the place is in a sentencepiece model, so the files cannot show which token is right

    def summary(self) -> str:
        role = self.role.upper()
        return f"engines can take different tokens as {role}: the files name both {self.token} and {self.expected}"

    def cause(self) -> str:
        return f"{self.place} is {self.token}, and {self.expected_by} is {self.expected}"

    def proposed_fix(self) -> Fix:
        if isinstance(self.remedy, Reassignment):
            return self.remedy.as_fix()
        fix = Fix.setting(self.remedy.place, self.remedy.stored)
        return Fix(fix.text) if self.is_in_trained_model else fix

    def values(self) -> dict[str, object]:
        return {"token": self.token, "declared": self.expected_by, "meant": self.expected}


class RoleLoadedWrong(_OtherTokenInRole, code="role-loaded-wrong", grade=FAIL):
    """An engine takes its own default for BOS, EOS, UNK or PAD, not the token that the files name."""

    hurts = "Users of that engine: prompts start, replies end or batches are padded with another token."
    advice = "Name the token in the file that this engine reads too. " + effects.FIX_FOLDER

    engine: str
    right_value: str | int

    def summary(self) -> str:
        role = self.role.upper()
        return f"{self.engine} uses the wrong {role} token: {self.token}, where the files name {self.expected}"

    def cause(self) -> str:
        return f"{self.expected_by} gives {self.expected}, and {self.engine} goes by {self.place}"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, self.right_value)

    def values(self) -> dict[str, object]:
        return {"declared": self.expected_by, "meant": self.expected, "engine": self.engine}


class IdOutOfRange(Fault, code="id-out-of-range", grade=FAIL):
    """A file gives BOS, EOS or another special token an id that no token has."""

    hurts = "Users of the engines that read that file: loading or generating can fail, or replies do not stop."
    advice = "Set the key to the id of the right token, or remove it if the model has none. " + effects.FIX_FOLDER

    role: str
    token_id: int | None
    vocabulary_file: str
    vocabulary_size: int
    remedy: Setting | Reassignment | None  # None if no token should have the role

    def summary(self) -> str:
        role = self.role.upper()
        return f"engines are given an id that no token has: {self.place.file} names {self.token_id} as {role}"

    def cause(self) -> str:
        return f"{self.place} has {self.token_id}, and {self.vocabulary_file} has {self.vocabulary_size:,} tokens"

    def proposed_fix(self) -> Fix:
        if isinstance(self.remedy, Reassignment):
            return self.remedy.as_fix()
        if self.remedy:
            return Fix.setting(self.remedy.place, self.remedy.stored)
        return Fix(f"remove {self.place.field} from {self.place.file}", (self.place.removed(),))

    def values(self) -> dict[str, object]:
        return {"id": self.token_id, "source": self.vocabulary_file, "size": self.vocabulary_size}


class PadMasksTurnEnd(Fault, code="pad-masks-turn-end", grade=WARN):
    """The end-of-turn token is the pad token, so a collator that masks labels by the pad id, as transformers'
    DataCollatorForLanguageModeling does, never teaches the model to stop. TRL's own collators are not harmed.
    """

    hurts = "Users of a fine-tune whose collator masks labels by the pad id: its replies run on."
    advice = (
        "Name another token as pad_token before you train: an unused special token, "
        "or a new one with its own embedding row."
    )

    token: Token
    remedy: Reassignment | None  # None if the vocabulary has no other token to pad with

    def summary(self) -> str:
        return "the stop token is the pad token, which DataCollatorForLanguageModeling masks and TRL's collators do not"

    def cause(self) -> str:
        return f"{self.place} is {self.token}, which also ends a reply"

    def proposed_fix(self) -> Fix:
        return self.remedy.as_fix() if self.remedy else Fix("add a pad token of its own, and name it as pad_token")

    def values(self) -> dict[str, object]:
        return {"token": self.token}


def declaration_conflicts(model: Model) -> Iterator[Fault]:
    """Yield a fault for each place that gives a role an id with no token, or another token than the tokenizer does."""
    release = model.release
    for declaration in release.declarations:
        expected = release.roles.get(declaration.role)
        if not declaration.by_text and declaration.text is None and release.vocabulary.tokens:
            yield _out_of_range(model, declaration)
        elif expected and expected.id is not None and declaration.id not in (None, expected.id):
            grade = _grade(model, declaration)
            if grade is FAIL and declaration.purpose is Purpose.MODEL and not _may_be_read(model, declaration):
                grade = WARN
            if grade:
                yield _conflict(model, declaration, expected, grade)


def roles_lost_in_conversion(model: Model) -> Iterator[Fault]:
    """Yield a fault for each role that a GGUF does not name though it must, where the release has its source too."""
    if model.release.source.converted:
        return
    for conversion in model.release.conversions:
        for role in ROLES:
            if not _declares(model, conversion, role) and _matters_in(model, conversion, role):
                yield _wrong_in_conversion(model, role)


def explain_loaded_role(model: Model, backend: Backend, expected: Declaration, loaded: int | None) -> Iterator[Fault]:
    """Find why an engine has loaded another id for a role than the tokenizer names. Yields nothing if harmless."""
    role, files = expected.role, backend.format
    sources = [
        declaration
        for declaration in model.release.declarations
        if declaration.role == role and declaration.id == loaded and declaration.place.converted == files.converted
    ]
    if sources:
        source = sources[0]
        if source.text is None:
            yield _out_of_range(model, source)
        elif source.by_text:  # callers ask the engine for such a token by its role, so whatever it loads is used
            yield _conflict(model, source, expected, FAIL)
        elif grade := _grade(model, source):
            yield _conflict(model, source, expected, grade)
    elif files.converted:
        if _matters_in(model, files, role):
            yield _wrong_in_conversion(model, role)
    elif loaded is not None and (remedy := files.settings.role_setting(expected)) and is_used(model, role):
        place, right_value = remedy
        yield RoleLoadedWrong(
            place=place,
            grade=WARN if role == "pad" else FAIL,
            role=role,
            token=model.token(loaded),
            expected=model.token(expected.id or 0),
            expected_by=expected.place,
            engine=backend.kind.title,
            right_value=right_value,
        )


def pad_masks_turn_end(model: Model, place: Place, end: int) -> Fault:
    """Make the fault for a pad token that also ends replies, with another token to pad with if there is one."""
    remedy = None if right_id(model, "pad") == end else _reassignment(model, "pad")
    return PadMasksTurnEnd(place=place, token=model.token(end), remedy=remedy)


def config_id_readers(model: Model) -> list[Column]:
    """List the engines that take BOS and EOS from config.json, whether or not the run has them among its columns."""
    return [Column(name, kind) for name, kind in kinds().items() if kind.reads_config_ids]


def _grade(model: Model, declaration: Declaration) -> Status | None:
    """Say how bad it is that this place names another token than the tokenizer does. None means that it is harmless."""
    role, purpose = declaration.role, declaration.purpose
    added_tokens = model.vocabulary.added_by_id
    if purpose is Purpose.LEGACY:
        return WARN
    if declaration.place.converted and declaration.id == converted_id(model, role):
        return None  # the eos checks tell whether replies still end
    if purpose is Purpose.BASE:
        if role != "unk":
            return None
        # With byte fallback on both sides, no text gets an UNK.
        answers = [files.has_byte_fallback() for files in model.release.formats]
        return WARN if answers.count(True) > 1 and False not in answers else FAIL
    if purpose is Purpose.GENERATION and role == "pad":
        # Generation may fill up finished replies with any token, as long as it is not printed.
        token = added_tokens.get(declaration.id or 0)
        return None if (token and token.special) or _is_legitimate_stop(model, declaration) else WARN
    if declaration.place.converted and role == "bos" and declaration.id not in added_tokens:
        return FAIL if is_used(model, "bos") else WARN  # decoding drops the space before a word that is the BOS
    grade = _GRADES_BY_PURPOSE.get((purpose, role), _USUAL_GRADES.get(role, FAIL))
    if not grade or not is_used(model, role) or (role == "eos" and _is_legitimate_stop(model, declaration)):
        return None
    return grade


def _may_be_read(model: Model, declaration: Declaration) -> bool:
    """Tell whether some engine may take this id from config.json. One that does also fails in its own column."""
    purposes = {other.purpose for other in model.release.declarations if other.role == declaration.role}
    # transformers falls back on it for the generation settings, and llama.cpp's converter for the tokenizer's.
    if model.release.architecture != "decoder" or not {Purpose.GENERATION, Purpose.TOKENIZER} <= purposes:
        return True
    for column in config_id_readers(model):
        try:
            if model.backend(column.name).description["roles"].get(declaration.role) == declaration.id:
                return True
        except InapplicableError:
            continue
        except (UnavailableError, LoadError):
            return len(declaration.place.key) == 1  # it cannot be asked, but is known to read top-level keys
    return False


def _is_legitimate_stop(model: Model, declaration: Declaration) -> bool:
    """Tell whether the token ends a turn, is a stop in the generation settings, or is listed beside the real EOS."""
    end = known_turn_end(model)
    if end and declaration.id == end.id:
        return True
    eos = model.release.role_id("eos")
    stops = [other for other in model.release.declarations if other.role in STOP_ROLES]
    is_beside_eos = any(stop.place == declaration.place and stop.id == eos for stop in stops)
    is_generation_stop = any(stop.id == declaration.id and stop.purpose is Purpose.GENERATION for stop in stops)
    if not is_beside_eos and not is_generation_stop:
        return False
    return declaration.id not in set(expected_bos_eos(model).bos) - {eos}


def _declares(model: Model, files: Format, role: str) -> bool:
    return any(declaration.role == role for declaration in files.declarations(model.vocabulary))


def _matters_in(model: Model, conversion: Format, role: str) -> bool:
    """Tell whether a GGUF's id for this role matters: it is a BOS or EOS in use, and no default makes up for it."""
    expected = model.release.role_id(role)
    if expected is None or role not in ("bos", "eos") or not is_used(model, role):
        return False
    return _declares(model, conversion, role) or conversion.settings.default_role(role) != expected


def _wrong_in_conversion(model: Model, role: str, grade: Status = FAIL) -> Fault:
    return replace(wrong_role(model.release, role, converted_id(model, role)), grade=grade)


def _conflict(model: Model, declaration: Declaration, expected: Declaration, grade: Status) -> Fault:
    """Make the fault for a place that disagrees with the tokenizer. The fix goes to whichever of the two is wrong."""
    role, place = declaration.role, declaration.place
    if place.converted and right_id(model, role) == expected.id:
        return _wrong_in_conversion(model, role, grade)
    expected_token = model.token(expected.id or 0)
    is_in_trained_model = declaration.purpose is Purpose.BASE
    remedy: Setting | Reassignment
    if is_in_trained_model:
        remedy = Setting(expected.place, declaration.text)
    elif right_id(model, role) != expected.id:
        remedy = _reassignment(model, role)
    elif copies := _unreported_copies(model, declaration):
        places = (place, *copies)
        remedy = Reassignment(role, expected_token, places, tuple(other.set_to(expected.id) for other in places))
    else:
        remedy = Setting(place, expected.text if declaration.by_text else expected.id)
    return RoleDiffers(
        place=place,
        grade=grade,
        role=role,
        token=model.token(declaration.id or 0),
        expected=expected_token,
        expected_by=expected.place,
        remedy=remedy,
        is_in_trained_model=is_in_trained_model,
    )


def _unreported_copies(model: Model, declaration: Declaration) -> list[Place]:
    """List the other configs that hold the same wrong id, and that get no finding of their own to correct it."""
    same_role = [other for other in model.release.declarations if other.role == declaration.role]
    ids_per_place = Counter(other.place for other in same_role)
    configs = [other for other in same_role if other.purpose in (Purpose.MODEL, Purpose.GENERATION)]
    single_ids = [other for other in configs if ids_per_place[other.place] == 1]
    if declaration not in single_ids:
        return []
    copies = [other for other in single_ids if other.id == declaration.id and other != declaration]
    return [copy.place for copy in copies if not _grade(model, copy)]


def _reassignment(model: Model, role: str) -> Reassignment:
    """Give a role to the right token in every file, for when the tokenizer itself names the wrong one."""
    token_id = right_id(model, role) or 0
    edits = role_edits(model, role, token_id)
    return Reassignment(role, model.token(token_id), tuple(edits), tuple(edits.values()))


def _out_of_range(model: Model, declaration: Declaration) -> Fault:
    release = model.release
    role, place = declaration.role, declaration.place
    if place.converted and role in ROLES:
        matters = role in ("bos", "eos") and is_used(model, role)
        return _wrong_in_conversion(model, role, FAIL if matters else WARN)

    expected = release.roles.get(role)
    valid_ids = [other.id for other in release.declarations if other.place == place and other.text is not None]
    remedy: Setting | Reassignment | None
    if valid_ids:  # the place holds a list, and the rest of it is right
        remedy = Setting(place, valid_ids)
    elif not expected or expected.id is None or expected.text is None:
        remedy = None
    elif right_id(model, role) != expected.id:
        remedy = _reassignment(model, role)
    else:
        remedy = Setting(place, expected.id)
    has_row = not place.converted and (declaration.id or 0) < (release.stated_rows or 0)
    is_harmless = bool(valid_ids) or not is_used(model, role) or (role == "pad" and has_row)
    return IdOutOfRange(
        place=place,
        grade=WARN if is_harmless else FAIL,
        role=role,
        token_id=declaration.id,
        vocabulary_file=release.vocabulary.file,
        vocabulary_size=release.vocabulary.size,
        remedy=remedy,
    )
