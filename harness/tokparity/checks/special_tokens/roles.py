"""BOS, EOS, UNK and PAD: each place that names one, and each engine, against what the release means."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend, LoadError
from tokparity.backends.registry import Column, kinds
from tokparity.causes import effects
from tokparity.causes.token_lists import roles_outside_vocabulary
from tokparity.checks.files.gguf import wrong_role
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, NOTE, WARN, Fault
from tokparity.core.results import Place, Status
from tokparity.facts.model import Model
from tokparity.facts.roles import converted_id, expected_bos_eos, is_used, right_id, role_edits
from tokparity.facts.stops import terminator
from tokparity.facts.turns import known_turn_end
from tokparity.release.formats import Format
from tokparity.release.terms import ROLES, STOP_ROLES, Declaration, Purpose

# How bad another token is, by what it is read for. Elsewhere PAD is a note, UNK a warning, and the others fail.
_GRADES: dict[tuple[Purpose, str], Status | None] = {
    (Purpose.CONVERSION, "unk"): NOTE,
    (Purpose.MODEL, "pad"): WARN,
    # For an encoder-decoder, this BOS is where decoding starts, not what the tokenizer adds.
    (Purpose.GENERATION, "bos"): WARN,
    (Purpose.GENERATION, "eos"): None,
}
EVERYWHERE = "make {right} the {role|upper} token in {places}"

DIFFERS = Code("role-differs", FAIL, "model", "Two files name different tokens as BOS, EOS, UNK or PAD.").says(
    summary="engines can take different tokens as {role|upper}: the files name both {token} and {meant}",
    cause="{place} is {token}, and {declared} is {meant}",
    values="token declared meant",
    hurts="Users of the engines that read the wrong file: prompts start, "
    "replies end or batches are padded with another token.",
    advice="Name the token that the model was trained with in every file. `tokparity fix` does that in a copy, "
    "where the files show which it is.",
)
LOADED_WRONG = Code(
    "role-loaded-wrong",
    FAIL,
    "model",
    "An engine takes its own default for BOS, EOS, UNK or PAD, not the token that the files name.",
).says(
    summary="{engine} uses the wrong {role|upper} token: {token}, where the files name {meant}",
    cause="{declared} gives {meant}, and {engine} goes by {place}",
    values="declared meant engine",
    hurts="Users of that engine: prompts start, replies end or batches are padded with another token.",
    advice="Name the token in the file that this engine reads too. " + effects.FIX_FOLDER,
)
OUT_OF_RANGE = Code(
    "id-out-of-range", FAIL, "model", "A file gives BOS, EOS or another special token an id that no token has."
).says(
    summary="engines are given an id that no token has: {place.file} names {id} as {role|upper}",
    cause="{place} has {id}, and {source} has {size|number} tokens",
    values="id source size",
    hurts="Users of the engines that read that file: loading or generating can fail, or replies do not stop.",
    advice="Set the key to the id of the right token, or remove it if the model has none. " + effects.FIX_FOLDER,
)
NOTHING_MEANT = OUT_OF_RANGE.says(fix="remove {place.field} from {place.file}")


def declaration_conflicts(model: Model) -> Iterator[Fault]:
    release = model.release
    for item in release.declarations:
        meant = release.roles.get(item.role)
        if not item.by_text and item.text is None and release.vocabulary.tokens:
            yield _out_of_range(model, item)
        elif meant and meant.id is not None and item.id not in (None, meant.id) and (status := _grade(model, item)):
            is_unread = status is FAIL and item.purpose is Purpose.MODEL and not _may_be_read(model, item)
            yield _conflict(model, item, meant).but(status=WARN if is_unread else status)
    for files in [] if release.source.converted else release.conversions:
        absent = (role for role in ROLES if not _declares(model, files, role))
        yield from (_wrong_in_conversion(model, role) for role in absent if _matters_in(model, files, role))
    yield from roles_outside_vocabulary(release)


def loaded_conflicts(model: Model, backend: Backend) -> Iterator[Fault]:
    """Only declared roles are compared: an engine's default for another is harmless."""
    release, files, token = model.release, backend.format, model.vocabulary.token
    for role, loaded in backend.description.get("roles", {}).items():
        meant = release.roles.get(role)
        if not meant or meant.id is None or loaded == meant.id or meant.text is None:
            continue
        read = (item for item in release.declarations if item.role == role and item.place.converted == files.converted)
        source = next((item for item in read if item.id == loaded), None)
        if source and source.text is None:
            yield _out_of_range(model, source)
        elif source:
            # An engine is asked for these by name, so whatever it loads is used.
            if status := FAIL if source.by_text else _grade(model, source):
                yield _conflict(model, source, meant).but(status=status)
        elif files.converted:
            if _matters_in(model, files, role):
                yield _wrong_in_conversion(model, role)
        elif loaded is not None and (right := files.settings.role_setting(meant)) and is_used(model, role):
            words = {"role": role, "token": token(loaded), "declared": meant.place, "meant": token(meant.id)}
            finding = LOADED_WRONG.at(right[0], engine=backend.kind.title, to=right[1], **words)
            yield finding.but(status=WARN if role == "pad" else FAIL)


def _grade(model: Model, item: Declaration) -> Status | None:
    """How bad it is that this place differs from what the release means. None if it is not at all."""
    if item.purpose is Purpose.LEGACY:
        return WARN
    if item.place.converted and item.id == converted_id(model, item.role):
        return None  # whether replies still end is for the checks of stopping
    if item.purpose is Purpose.BASE:
        # With byte fallback on both sides, no text gets an UNK.
        fallbacks = [has for files in model.release.formats if (has := files.has_byte_fallback()) is not None]
        return None if item.role != "unk" else WARN if len(fallbacks) > 1 and all(fallbacks) else FAIL
    if (item.purpose, item.role) == (Purpose.GENERATION, "pad"):
        # Generation borrows any token to fill finished replies up with, and only a special one is not printed.
        marker = model.vocabulary.added_by_id.get(item.id or 0)
        return None if (marker and marker.special) or _is_legitimate_stop(model, item) else WARN
    if item.place.converted and item.role == "bos" and item.id not in model.vocabulary.added_by_id:
        return FAIL if is_used(model, "bos") else WARN  # decoding drops the space before a word that is the BOS
    grade = _GRADES.get((item.purpose, item.role), {"pad": NOTE, "unk": WARN}.get(item.role, FAIL))
    is_harmless = grade and (not is_used(model, item.role) or (item.role == "eos" and _is_legitimate_stop(model, item)))
    return None if is_harmless else grade


def _may_be_read(model: Model, item: Declaration) -> bool:
    """Whether some engine may take this id from config.json. One that is seen to take it fails in its own column."""
    purposes = {other.purpose for other in model.release.declarations if other.role == item.role}
    # transformers would take it in place of the first, and llama.cpp's converter in place of the second.
    if model.release.architecture != "decoder" or not {Purpose.GENERATION, Purpose.TOKENIZER} <= purposes:
        return True
    for column in config_id_readers(model):
        try:
            if model.backend(column.name).description["roles"].get(item.role) == item.id:
                return True
        except InapplicableError:
            continue
        except (UnavailableError, LoadError):
            return len(item.place.key) == 1  # it looks at the top level, and cannot be asked
    return False


def config_id_readers(model: Model) -> list[Column]:
    return [Column(name, kind) for name, kind in kinds().items() if kind.reads_config_ids]


def _wrong_in_conversion(model: Model, role: str) -> Fault:
    return wrong_role(model.release, role, converted_id(model, role))


def _declares(model: Model, files: Format, role: str) -> bool:
    return any(item.role == role for item in files.declarations(model.vocabulary))


def _matters_in(model: Model, conversion: Format, role: str) -> bool:
    meant = model.release.role_id(role)
    if meant is None or role not in ("bos", "eos") or not is_used(model, role):
        return False
    return _declares(model, conversion, role) or conversion.settings.default_role(role) != meant


def _is_legitimate_stop(model: Model, item: Declaration) -> bool:
    """It ends a turn, or the generation settings name it too, or it is listed beside the tokenizer's EOS."""
    end, eos = known_turn_end(model), model.release.role_id("eos")
    if end and item.id == end.id:
        return True
    stops = [other for other in model.release.declarations if other.role in STOP_ROLES]
    listed = [other.id for other in stops if other.place == item.place]
    vouched = any(other.id == item.id and other.purpose is Purpose.GENERATION for other in stops)
    return (vouched or eos in listed) and item.id not in set(expected_bos_eos(model).bos) - {eos}


def _conflict(model: Model, item: Declaration, meant: Declaration) -> Fault:
    if item.place.converted and right_id(model, item.role) == meant.id:
        return _wrong_in_conversion(model, item.role)
    token = model.vocabulary.token
    words = {"token": token(item.id or 0), "declared": meant.place, "meant": token(meant.id or 0)}
    if item.purpose is Purpose.BASE:  # what was trained cannot be edited
        return DIFFERS.at(item.place, role=item.role, target=meant.place, to=item.text, **words).but(edits=())
    if right_id(model, item.role) != meant.id:
        return given_everywhere(model, item.role, DIFFERS.says(fix=EVERYWHERE), item.place, **words)
    if in_step := _unreported_twins(model, item):
        places = [item.place, *in_step]
        finding = DIFFERS.says(fix=EVERYWHERE).at(
            item.place, role=item.role, right=words["meant"], places=places, **words
        )
        return finding.but(edits=tuple(place.set_to(meant.id) for place in places))
    return DIFFERS.at(item.place, role=item.role, to=meant.text if item.by_text else meant.id, **words)


def _unreported_twins(model: Model, item: Declaration) -> list[Place]:
    """The other configs that have the same wrong id, and no finding of their own to correct it."""
    same_role = [other for other in model.release.declarations if other.role == item.role]
    alone = [other for other in same_role if sum(another.place == other.place for another in same_role) == 1]
    configs = [other for other in alone if other.purpose in (Purpose.MODEL, Purpose.GENERATION)]
    if item not in configs:
        return []
    return [other.place for other in configs if other.id == item.id and other != item and not _grade(model, other)]


def given_everywhere(model: Model, role: str, code: Code, place: Place, **words: object) -> Fault:
    """For a role that the tokenizer itself has wrong."""
    right = right_id(model, role) or 0
    edits = role_edits(model, role, right)
    finding = code.at(place, role=role, right=model.vocabulary.token(right), places=list(edits), **words)
    return finding.but(edits=tuple(edits.values()))


def _out_of_range(model: Model, item: Declaration) -> Fault:
    release, place, vocabulary = model.release, item.place, model.vocabulary
    if place.converted and item.role in ROLES:
        matters = item.role in ("bos", "eos") and is_used(model, item.role)
        return _wrong_in_conversion(model, item.role).but(status=FAIL if matters else WARN)
    meant = release.roles.get(item.role)
    listed = [other.id for other in release.declarations if other.place == place and other.text is not None]
    value = listed or (meant.id if meant and meant.text is not None else None)
    has_row = not place.converted and (item.id or 0) < (release.stated_rows or 0)
    is_harmless = listed or not is_used(model, item.role) or (item.role == "pad" and has_row)
    words = {"role": item.role, "id": item.id, "source": vocabulary.file, "size": vocabulary.size}
    if value is not None and meant and not listed and right_id(model, item.role) != meant.id:
        role = words.pop("role")
        finding = given_everywhere(model, str(role), OUT_OF_RANGE.says(fix=EVERYWHERE), place, **words)
    elif value is None:
        finding = NOTHING_MEANT.at(place, **words).but(edits=(place.removed(),))
    else:
        finding = OUT_OF_RANGE.at(place, to=value, **words)
    return finding.but(status=WARN if is_harmless else FAIL, blame=place.blame)


PAD_MASKS_END = Code("pad-masks-turn-end", WARN, "model", values="token").says(
    summary="the end-of-turn token is the pad token, so a collator that masks labels by the pad id, as transformers' "
    "DataCollatorForLanguageModeling does, never teaches the model to stop. TRL's own collators are not harmed",
    cause="{place} is {token}, which also ends a reply",
    fix=EVERYWHERE,
    hurts="Users of a fine-tune whose collator masks labels by the pad id: its replies run on.",
    advice="Name another token as pad_token before you train: an unused special token, "
    "or a new one with its own embedding row.",
)
NO_SPARE_PAD = PAD_MASKS_END.says(fix="add a pad token of its own, and name it as pad_token")


def padding_masks_the_end(model: Model) -> Iterator[Fault]:
    if "training" not in model.uses:
        raise InapplicableError("it matters only in training: list `training` under `use:` to check it")
    end, pad = terminator(model), model.release.roles.get("pad")
    if pad and pad.id == end:
        token = model.vocabulary.token(end)
        if right_id(model, "pad") == end:
            yield NO_SPARE_PAD.at(pad.place, token=token)
        else:
            yield given_everywhere(model, "pad", PAD_MASKS_END, pad.place, token=token)
