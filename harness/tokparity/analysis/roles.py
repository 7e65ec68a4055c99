"""BOS, EOS, UNK and PAD: each place that names one, and each engine, against what the release means."""

from __future__ import annotations

from collections.abc import Iterator

from tokparity.analysis.gguf_defects import gguf_role_finding
from tokparity.analysis.model import Model
from tokparity.analysis.turns import STOP_ROLES, known_turn_end
from tokparity.analysis.wrapping import meant_wrapping
from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import Declaration, Place
from tokparity.backends.backend import Backend
from tokparity.native.rebuild import CONVENTIONAL_IDS
from tokparity.results import Finding, Status


def declaration_conflicts(model: Model) -> Iterator[Finding]:
    release = model.release
    for item in release.declarations:
        meant = release.roles.get(item.role)
        if not item.by_text and item.text is None and release.vocabulary.tokens:
            yield _out_of_range(model, item)
        elif meant and meant.id is not None and item.id not in (None, meant.id) and (status := _grade(model, item)):
            yield _conflict(model, item, meant).but(status=status)
    if release.gguf and release.folder:
        for role in ("bos", "eos"):
            if gguf.ROLE_KEYS[role] not in release.gguf.metadata and _matters_in_gguf(model, release.gguf, role):
                yield gguf_role_finding(model.release, release.gguf, role)


def loaded_conflicts(model: Model, backend: Backend) -> Iterator[Finding]:
    """Only declared roles are compared: an engine's default for another is harmless."""
    release, header = model.release, backend.header
    for role, loaded in backend.description.get("roles", {}).items():
        meant = release.roles.get(role)
        if not meant or meant.id is None or loaded == meant.id or meant.text is None:
            continue
        read = (item for item in release.declarations if item.role == role and item.place.in_gguf == bool(header))
        source = next((item for item in read if item.id == loaded), None)
        if source and source.text is None:
            yield _out_of_range(model, source)
        elif source:
            # transformers is asked for these by name, so whatever it loads is used.
            if status := Status.FAIL if source.by_text else _grade(model, source):
                yield _conflict(model, source, meant).but(status=status)
        elif header:
            if _matters_in_gguf(model, header, role):
                yield gguf_role_finding(model.release, header, role)
        elif loaded is not None and (role != "pad" or backend.kind.reads == "folder") and is_used(model, role):
            place = Place(hf.CONFIG if backend.kind.reads == "exl2" else hf.TOKENIZER_CONFIG)
            key, value = (f"{role}_token_id", meant.id) if place.file == hf.CONFIG else (f"{role}_token", meant.text)
            place = backend.place(place.file, key)
            yield Finding(
                code="role-loaded-wrong",
                status=Status.WARN if role == "pad" else Status.FAIL,
                blame="model",
                summary=f"{backend.kind.title} takes {model.vocabulary.show(loaded)} as {role.upper()}",
                cause=f"{meant.place} gives {model.vocabulary.show(meant.id)}, "
                f"and {backend.kind.title} goes by {place}",
                fix=place.advice(value),
                edits=(place.set_to(value),),
            )


def _grade(model: Model, item: Declaration) -> Status | None:
    """How bad it is that this place differs from what the release means. None if it is not at all."""
    file = item.place.file
    if file == hf.SPECIAL_TOKENS_MAP:
        return Status.WARN
    if item.in_sentencepiece:
        if item.role != "unk":
            return None  # a chat model gives BOS and EOS to tokens of its own
        folder = model.release.folder
        # With byte fallback on both sides, no text gets an UNK.
        falls_back = folder and folder.json(hf.TOKENIZER).get("model", {}).get("byte_fallback")
        return Status.WARN if folder and falls_back and folder.sentencepiece.trainer_spec.byte_fallback else Status.FAIL
    if item.role == "unk":
        return Status.NOTE if item.place.in_gguf else Status.WARN
    if item.role == "pad":
        return Status.WARN if file == hf.CONFIG else None if file == hf.GENERATION_CONFIG else Status.NOTE
    if item.role == "bos":
        # For an encoder-decoder, generation_config.json's BOS is where decoding starts, not what the tokenizer adds.
        return None if not is_used(model, "bos") else Status.WARN if file == hf.GENERATION_CONFIG else Status.FAIL
    return None if file == hf.GENERATION_CONFIG or _is_legitimate_stop(model, item) else Status.FAIL


def is_used(model: Model, role: str) -> bool:
    """A BOS that neither the tokenizer nor the template inserts cannot do harm."""
    if role != "bos":
        return True
    bos, template = model.release.roles.get("bos"), model.release.template
    return bool(bos) and (
        model.release.role_id("bos") in meant_wrapping(model).before
        or bool(template and "bos_token" in template.source)
    )


def _matters_in_gguf(model: Model, header: gguf.GgufHeader, role: str) -> bool:
    if model.release.role_id(role) is None or role not in ("bos", "eos") or not is_used(model, role):
        return False
    # Without the key llama.cpp uses its kind's default, which for a Llama kind is often right.
    return gguf.ROLE_KEYS[role] in header.metadata or CONVENTIONAL_IDS.get(header.metadata.get(gguf.KIND, ""), {}).get(
        role
    ) != model.release.role_id(role)


def _is_legitimate_stop(model: Model, item: Declaration) -> bool:
    """It ends a turn, or generation_config.json names it too, or it is listed beside the tokenizer's EOS."""
    end, eos = known_turn_end(model), model.release.role_id("eos")
    if end and item.id == end.id:
        return True
    stops = [other for other in model.release.declarations if other.role in STOP_ROLES]
    listed = [other.id for other in stops if other.place == item.place]
    vouched = any(other.id == item.id and other.place.file == hf.GENERATION_CONFIG for other in stops)
    return (vouched or eos in listed) and item.id not in set(meant_wrapping(model).before) - {eos}


def _conflict(model: Model, item: Declaration, meant: Declaration) -> Finding:
    if item.place.in_gguf and model.release.gguf:
        return gguf_role_finding(model.release, model.release.gguf, item.role)
    show, value = model.vocabulary.show, meant.text if item.by_text else meant.id
    in_model = item.in_sentencepiece
    return Finding(
        code="role-differs",
        status=Status.FAIL,
        blame="model",
        summary=f"the files disagree on the {item.role.upper()} token",
        cause=f"{item.place} is {show(item.id or 0)}, and {meant.place} is {show(meant.id or 0)}",
        fix=meant.place.advice(item.text) if in_model else item.place.advice(value),
        edits=() if in_model else (item.place.set_to(value),),
    )


def _out_of_range(model: Model, item: Declaration) -> Finding:
    release = model.release
    if item.place.in_gguf and release.gguf and item.role in gguf.ROLE_KEYS:
        finding = gguf_role_finding(model.release, release.gguf, item.role)
        return (
            finding
            if item.role == "eos" or (item.role == "bos" and is_used(model, "bos"))
            else finding.but(status=Status.WARN)
        )
    meant = release.roles.get(item.role)
    listed = [other.id for other in release.declarations if other.place == item.place and other.text is not None]
    value = listed or (meant.id if meant and meant.text is not None else None)
    rows = release.folder.setting("vocab_size") if release.folder else None
    has_row = not item.place.in_gguf and rows is not None and (item.id or 0) < rows
    harmless = listed or (item.role == "bos" and not is_used(model, "bos")) or (item.role == "pad" and has_row)
    return Finding(
        code="id-out-of-range",
        status=Status.WARN if harmless else Status.FAIL,
        blame="conversion" if item.place.in_gguf else "model",
        summary=f"the {item.role.upper()} id {item.id} is not a token",
        cause=f"{item.place} has {item.id}, and {release.vocabulary.file} has {release.vocabulary.size:,} tokens",
        fix=f"remove {item.place.field} from {item.place.file}" if value is None else item.place.advice(value),
        edits=(item.place.removed() if value is None else item.place.set_to(value),),
    )
