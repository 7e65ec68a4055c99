"""Where a reply should stop, where each engine is set to stop, and the findings when they differ."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tokparity.analysis.model import BlockedError, Model, per_model
from tokparity.analysis.turns import STOP_ROLES, turn_end, turns
from tokparity.analysis.wrapping import meant_wrapping
from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import Place, as_ids, gguf_place
from tokparity.backends.backend import Backend
from tokparity.backends.protocol import Ids
from tokparity.errors import InapplicableError
from tokparity.inputs.chats import ANSWER
from tokparity.results import Finding, Status


@dataclass(frozen=True)
class StopList:
    """The place from which an engine takes its stop ids."""

    place: Place
    stored: int | list[int] | None

    def __str__(self) -> str:
        return f"{self.place} is {'absent' if self.stored is None else self.stored}"

    @property
    def ids(self) -> list[int]:
        return as_ids(self.stored)


@per_model
def terminator(model: Model) -> int:
    """The id with which the model ends a reply."""
    if not model.uses & {"chat", "completion"}:
        raise InapplicableError("the model does not generate")
    if "chat" in model.uses:
        return turn_end(model).id
    eos = model.release.roles.get("eos")
    if eos and eos.id is not None and eos.text is not None and not is_word(model, eos.id):
        return eos.id
    raise BlockedError(
        Finding(
            code="eos-undeclared",
            status=Status.FAIL,
            blame="model",
            summary="the model generates, and has no EOS token to stop on",
            cause=f"{eos.place} is {'an ordinary word' if eos.text and eos.id is not None else 'not a token'}"
            if eos
            else "no file of the release names an EOS token",
            fix="name a special token as eos_token in tokenizer_config.json, and give its id in generation_config.json",
        )
    )


@per_model
def replies(model: Model) -> list[Ids]:
    """Replies as the model would write them, each with its terminator last."""
    end, reference = terminator(model), model.marker_reference
    if "chat" not in model.uses:
        return [(*reference.encode([ANSWER])[0], end)]
    return [(*reference.encode([turn.text])[0], turn.end.id) for turn in turns(model)]


def reply_contents(model: Model) -> set[int]:
    return {token_id for reply in replies(model) for token_id in reply[:-1]} - {terminator(model)}


def other_terminators(model: Model, backend: Backend) -> dict[int, Place]:
    """The markers besides the terminator that the release says end a reply."""
    release, found = model.release, {}
    if release.template and "chat" in model.uses:
        found = {reply[-1]: release.template.place for reply in replies(model) if reply[-1] != terminator(model)}
    not_these = {terminator(model), *reply_contents(model), *meant_wrapping(model).before}
    has_own_list = any(item.place.file == hf.GENERATION_CONFIG and item.role == "eos" for item in release.declarations)
    for item in reversed(release.declarations):
        # These are judged against the tokenizer's EOS instead, and may be stale.
        file = item.place.file
        if file == hf.SPECIAL_TOKENS_MAP or item.in_sentencepiece or (file == hf.CONFIG and has_own_list):
            continue
        marker = release.vocabulary.marker_ids.get(item.id) if item.id is not None else None
        if (
            marker
            and item.role in STOP_ROLES
            and marker.id not in not_these
            # A converter gives the GGUF's EOS key a default, while its other stop keys are set on purpose.
            and (backend.header or not item.place.in_gguf or item.role != "eos")
        ):
            found[marker.id] = item.place
    return found


def ordinary_stops(model: Model, backend: Backend) -> list[int]:
    """Stop ids of this engine that are words of the vocabulary."""
    vocabulary, eos = model.vocabulary, model.release.role_id("eos")
    stops = effective_stops(backend) - {terminator(model), *vocabulary.marker_ids}
    return sorted(
        token_id for token_id in stops & vocabulary.tokens.keys() if token_id != eos or is_word(model, token_id)
    )


def is_word(model: Model, token_id: int) -> bool:
    """An EOS need not be an added token: it may be whitespace, or a tag such as </s> in the plain vocabulary."""
    text = model.marker_reference.decode([(token_id,)])[0].strip()
    return token_id not in model.vocabulary.marker_ids and bool(text) and not re.fullmatch(r"[<\[].+[>\]]", text)


def stop_list(backend: Backend) -> StopList:
    if header := backend.header:
        return StopList(gguf_place(header, gguf.STOP_KEYS[0]), header.metadata.get(gguf.STOP_KEYS[0]))
    folder = backend.folder
    assert folder
    file = hf.GENERATION_CONFIG if folder.has(hf.GENERATION_CONFIG) else hf.CONFIG
    return StopList(backend.place(file, "eos_token_id"), folder.json(file).get("eos_token_id"))


def declared_stops(backend: Backend) -> set[int]:
    """As the engine's files give them, before it adds any of its own."""
    if header := backend.header:
        keys = gguf.STOP_KEYS if backend.kind.reads_eot else gguf.STOP_KEYS[:1]
        return {header.metadata[key] for key in keys if key in header.metadata}
    return set(backend.description.get("stops", []))


def effective_stops(backend: Backend) -> set[int]:
    """An engine that cannot be asked is expected to stop as its GGUF says, and the probe shows whether it does."""
    description = backend.description
    if error := description.get("stops_error"):
        raise BlockedError(_unusable_settings(backend, error))
    if "stops" not in description and not backend.header:
        raise InapplicableError(
            f"the folder has no config.json or generation_config.json for {backend.kind.title} to stop by"
        )
    return set(description.get("stops", declared_stops(backend)))


def stop_set_faults(model: Model, backend: Backend) -> Iterator[Finding]:
    end, effective, description = terminator(model), effective_stops(backend), backend.description
    if "stops" not in description:
        raise InapplicableError(f"{backend.kind.title} does not tell its stop set: see eos.generation")
    for token_id in (end, *other_terminators(model, backend)):
        if token_id not in effective:
            yield runs_on(model, backend, token_id)
    for token_id in (*sorted(reply_contents(model) & effective), *ordinary_stops(model, backend)):
        yield stops_early(model, backend, token_id)
    if end in effective and end not in declared_stops(backend):
        yield runs_on(model, backend, end).but(
            code="stops-only-by-name",
            status=Status.WARN,
            summary=f"{backend.kind.title} stops at {model.vocabulary.show(end)} only because it knows that name; "
            "other engines that load this GGUF run on",
        )
    if end in effective and end not in description.get("default_stops", [end]):
        yield default_runs_on(model, backend)


def runs_on(model: Model, backend: Backend, token_id: int) -> Finding:
    is_main, token, stops = token_id == terminator(model), model.vocabulary.show(token_id), stop_list(backend)
    place: Place | None = stops.place
    value = [*stops.ids, token_id] if stops.ids else token_id
    cause = f"{stops}, without {token}"
    if backend.header and not backend.kind.reads_eot:
        place, value = stops.place if is_main else None, token_id
        cause = f"{stops}, the only stop key that {backend.kind.title} reads"
    elif header := backend.header:
        place, value = _free_gguf_key(model, header, token_id), token_id
        keys = [f"{key} is {header.metadata[key]}" for key in gguf.STOP_KEYS[1:] if key in header.metadata]
        cause = f"{' and '.join([str(stops), *keys])}, and no key has {token}"
    ending = "the end of the turn" if "chat" in model.uses else "the model's EOS"
    what = ending if is_main else f"which {other_terminators(model, backend)[token_id]} gives as an end"
    return Finding(
        code="reply-runs-on" if is_main else "terminator-ignored",
        status=Status.FAIL if is_main else Status.WARN,
        blame="conversion" if backend.header else "model",
        summary=f"{backend.kind.title} does not stop at {token}, {what}",
        cause=cause,
        fix=place.advice(value) if place else "no key of the GGUF is left for it: pass it as a stop string",
        edits=(place.set_to(value),) if place else (),
    )


def stops_early(model: Model, backend: Backend, token_id: int) -> Finding:
    token, title, stops = model.vocabulary.show(token_id), backend.kind.title, stop_list(backend)
    in_replies = token_id in reply_contents(model)
    finding = Finding(
        code="reply-cut-short",
        status=Status.FAIL,
        blame="model",
        summary=f"{title} stops in the middle of a reply, at {token}",
        cause=f"{title} knows {token} by name as the end of a reply",
        fix="rename that token in every file, or keep it out of replies",
    )
    if token_id not in declared_stops(backend):
        return finding.but(blame="engine", status=Status.FAIL if in_replies else Status.WARN)
    place, value = stops.place, [other for other in stops.ids if other != token_id] or terminator(model)
    if header := backend.header:
        key = next(key for key in gguf.STOP_KEYS if header.metadata.get(key) == token_id)
        stops = StopList(gguf_place(header, key), token_id)
        place, value = stops.place, terminator(model)
    elif token_id not in stops.ids:  # ExLlamaV2 takes config.json's too
        stops = StopList(backend.place(hf.CONFIG, "eos_token_id"), token_id)
        place, value = stops.place, terminator(model)
    kind = "replies contain" if token_id in model.vocabulary.marker_ids else "is an ordinary word"
    return finding.but(
        cause=f"{stops}, with {token}, which {kind}", fix=place.advice(value), edits=(place.set_to(value),)
    )


def default_runs_on(model: Model, backend: Backend) -> Finding:
    end, folder = terminator(model), backend.folder
    stops = StopList(
        backend.place(hf.CONFIG, "eos_token_id"), folder.json(hf.CONFIG).get("eos_token_id") if folder else None
    )
    value = [end, *[token_id for token_id in stops.ids if token_id != end]]
    return Finding(
        code="default-stop-runs-on",
        status=Status.WARN,
        blame="model",
        summary=f"{backend.kind.title} runs past {model.vocabulary.show(end)} unless its caller passes stop conditions",
        cause=f"{stops}, and by default {backend.kind.title} stops only on the first id there",
        fix=stops.place.advice(value),
        edits=(stops.place.set_to(value),),
    )


def _free_gguf_key(model: Model, header: gguf.GgufHeader, token_id: int) -> Place | None:
    if (
        token_id == model.release.role_id("eos")
        or header.metadata.get(gguf.STOP_KEYS[0]) not in model.vocabulary.marker_ids
    ):
        return gguf_place(header, gguf.STOP_KEYS[0])
    free = [key for key in gguf.STOP_KEYS[1:] if key not in header.metadata]
    if free or token_id == terminator(model):
        return gguf_place(header, free[0] if free else gguf.STOP_KEYS[1])
    return None


def _unusable_settings(backend: Backend, error: str) -> Finding:
    file = stop_list(backend).place.file
    return Finding(
        code="generation-config-refused",
        status=Status.FAIL,
        blame="model",
        summary=f"{backend.kind.title} refuses the generation settings",
        cause=f"{file}: {error}",
        fix=f"correct the setting that this names in {file}",
    )
