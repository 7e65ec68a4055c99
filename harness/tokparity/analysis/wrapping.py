"""The ids that an engine puts around plain text, such as BOS."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tokparity.analysis.findings import ids_example
from tokparity.analysis.gguf_defects import gguf_role_finding, stored
from tokparity.analysis.model import LoadError, Model, per_model
from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts import pipeline
from tokparity.artifacts.declarations import Place, gguf_place
from tokparity.backends.backend import Backend
from tokparity.backends.protocol import Ids
from tokparity.backends.registry import NATIVE
from tokparity.errors import InapplicableError, UnavailableError
from tokparity.results import Finding, Status
from tokparity.text import listing, quote

_TEXT = "Hello"


@dataclass(frozen=True)
class Wrapping:
    before: Ids
    after: Ids


def wrapping_of(backend: Backend) -> Wrapping:
    bare, wrapped = backend.encode([_TEXT])[0], backend.encode([_TEXT], wrap=True)[0]
    start = next((at for at in range(len(wrapped)) if wrapped[at : at + len(bare)] == bare), len(wrapped))
    return Wrapping(wrapped[:start], wrapped[start + len(bare) :])


@per_model
def meant_wrapping(model: Model) -> Wrapping:
    return wrapping_of(model.marker_reference)


def wrapping_differences(model: Model, backend: Backend) -> Iterator[Finding]:
    meant, actual, reference = meant_wrapping(model), wrapping_of(backend), model.marker_reference
    for role, side, ours, theirs in (
        ("bos", "before", meant.before, actual.before),
        ("eos", "after", meant.after, actual.after),
    ):
        if ours == theirs:
            continue
        source = model.name_of(reference)
        expected, got = (engine.encode([_TEXT], wrap=True)[0] for engine in (reference, backend))
        finding = Finding(
            code="wrapping-differs",
            status=Status.FAIL,
            blame="unknown",
            summary=f"{backend.kind.title} puts {_show(model, theirs)} {side} plain text, "
            f"and {source} puts {_show(model, ours)}",
            cause=f"unexplained: no setting that was tried changes what {backend.kind.title} puts {side} the text",
            fix=f"add the special tokens yourself when you call {backend.kind.title}",
            examples=(ids_example(_TEXT, expected, got, source=source, reference=reference, backend=backend),),
        )
        if backend.header and backend.kind.name not in ("gguf", NATIVE) and _rebuilt_wraps(model, side, ours):
            flag = stored(backend.header, gguf.add_key(role))
            cause = f"{flag}, which {backend.kind.title} does not follow"
            yield finding.but(cause=cause, blame="engine")
            continue
        for cause, place, value in _candidates(model, backend, role, ours, theirs):
            with suppress(LoadError, UnavailableError):
                if getattr(wrapping_of(model.with_edits(backend, [place.set_to(value)])), side) == ours:
                    blame = "conversion" if place.in_gguf else "model"
                    edits = (place.set_to(value),)
                    finding = finding.but(cause=cause, fix=place.advice(value), edits=edits, proved=True, blame=blame)
                    if backend.header and place.field == gguf.ROLE_KEYS[role] and value == model.release.role_id(role):
                        shared = gguf_role_finding(model.release, backend.header, role)
                        finding = finding.but(code=shared.code, cause=shared.cause)
                    break
        yield finding


def contradicting_flags(model: Model) -> Iterator[Finding]:
    """Converters and transformers 4 obey the flags, while tokenizers and transformers 5 obey the post-processor."""
    folder = model.release.folder
    if not folder or not folder.has(hf.TOKENIZER):
        raise InapplicableError("the release has no tokenizer.json")
    meant = meant_wrapping(model)
    for role, ids in (("bos", meant.before), ("eos", meant.after)):
        place = Place(hf.TOKENIZER_CONFIG, (f"add_{role}_token",))
        flag, adds = folder.json(place.file).get(place.field), model.release.role_id(role) in ids
        if isinstance(flag, bool) and flag != adds and role in model.release.roles and not (flag and ids):
            yield Finding(
                code="wrapping-flag-contradicts",
                status=Status.WARN,
                blame="model",
                summary=f"whether {role.upper()} is added depends on which file an engine believes",
                cause=f"{place} is {json.dumps(flag)}, and the post_processor of {hf.TOKENIZER} adds "
                f"{_show(model, ids)}",
                fix=f"{place.advice(adds)}, or change the post_processor if the flag is right",
                edits=(place.set_to(adds),),
            )


def unsound_post_processor(model: Model) -> Iterator[Finding]:
    """Every engine follows the post-processor, so they agree with each other even when it is wrong."""
    folder, vocabulary, meant = model.release.folder, model.vocabulary, meant_wrapping(model)
    problems: list[tuple[Place, str, int | None]] = []
    for step in pipeline.steps(folder.json(hf.TOKENIZER) if folder else {}, "post_processor"):
        named: list[Any] = [
            (("special_tokens", name, "ids", at), text, token_id)
            for name, record in (step.settings.get("special_tokens") or {}).items()
            for at, (text, token_id) in enumerate(zip(record["tokens"], record["ids"], strict=False))
            if vocabulary.ids.get(name) != token_id  # else only the label is stale, and no engine goes by that
        ]
        named += [((key, 1), *step.settings[key]) for key in ("cls", "sep") if key in step.settings]
        problems += [
            (
                Place(hf.TOKENIZER, (*step.key, *key)),
                f"is {vocabulary.show(token_id)} for {quote(text)}",
                vocabulary.ids.get(text),
            )
            for key, text, token_id in named
            if vocabulary.tokens.get(token_id) != text and token_id in (*meant.before, *meant.after)
        ]
    for side in (meant.before, meant.after):
        if len(set(side)) < len(side):
            problems.append(
                (Place(hf.TOKENIZER, ("post_processor",)), f"adds {_show(model, side)}: one token twice", None)
            )
    for place, problem, right in problems:
        yield Finding(
            code="post-processor-wrong",
            status=Status.FAIL,
            blame="model",
            summary="every text is wrapped in the wrong ids",
            cause=f"{place} {problem}",
            fix="make it add each token once, and only tokens of the vocabulary"
            if right is None
            else place.advice(right),
            edits=() if right is None else (place.set_to(right),),
        )


def _rebuilt_wraps(model: Model, side: str, ids: Ids) -> bool:
    """Whether the GGUF says the right thing."""
    with suppress(LoadError, UnavailableError):
        return bool(getattr(wrapping_of(model.backend(NATIVE)), side) == ids)
    return False


def _candidates(
    model: Model, backend: Backend, role: str, meant: Ids, actual: Ids
) -> Iterator[tuple[str, Place, object]]:
    if header := backend.header:
        flags = [gguf.add_key(role), *([gguf.add_key("sep")] if role == "eos" else [])]
        changes: list[tuple[str, object]] = [(key, bool(meant)) for key in flags]
        if meant:
            changes += [(key, meant[0]) for key in (gguf.ROLE_KEYS[role], gguf.SEPARATOR)]
        yield from ((stored(header, key), gguf_place(header, key), value) for key, value in changes)
    elif folder := backend.release.folder:
        config = folder.json(hf.TOKENIZER_CONFIG)
        changes = [(f"add_{role}_token", bool(meant)), ("tokenizer_class", hf.PLAIN_CLASS)]
        changes[1:1] = [(f"{role}_token", model.vocabulary.tokens.get(meant[0]))] if meant and actual else []
        for key, value in changes:
            place = Place(hf.TOKENIZER_CONFIG, (key,))
            yield f"{place} is {json.dumps(config[key]) if key in config else 'absent'}", place, value


def _show(model: Model, ids: Ids) -> str:
    return listing(map(model.vocabulary.show, ids)) or "nothing"
