"""The ids that a chat gets on each engine's real chat path."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tokparity.analysis.findings import ids_example
from tokparity.analysis.model import Model
from tokparity.analysis.parity import id_differences
from tokparity.analysis.templates import copy_difference, missing_from_gguf, rendered_or_refusal
from tokparity.analysis.turns import conversation
from tokparity.analysis.wrapping import meant_wrapping, wrapping_differences, wrapping_of
from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import Declaration, Template, gguf_place
from tokparity.backends.backend import Backend
from tokparity.backends.protocol import Ids
from tokparity.backends.registry import Capability
from tokparity.errors import UnavailableError
from tokparity.inputs.chats import CHATS
from tokparity.inputs.packing import Inputs
from tokparity.results import Finding, Status


def chat_id_faults(model: Model, backend: Backend) -> Iterator[Finding]:
    """Each layer in turn: the prompt's text, then its ids, then what the engine adds."""
    main, reference = conversation(model).template, model.marker_reference
    if faults := list(_prompt_faults(model, backend, main)):
        yield from faults
        return
    for_tools = _own_template(model, backend, "tool_use") or main  # engines switch to it when tools are given
    rendered = [(chat, rendered_or_refusal(model, for_tools if "tools" in chat else main, chat)) for chat in CHATS]
    prompts = [(chat, text) for chat, text in rendered if text is not None]
    texts = [text for _, text in prompts]
    if backend is not reference:
        yield from id_differences(model, backend, Inputs(texts), reference=reference, all_ordinary=True)
    for (chat, text), plain in zip(prompts, backend.encode(texts), strict=True):
        ids = backend.encode_chat(chat, text)
        example = ids_example(text, plain, ids, source="the rendered chat", reference=backend, backend=backend)
        if fault := _bos_fault(model, backend, main, plain, ids):
            yield fault.but(examples=(example,) if ids != plain else ())
        elif ids != plain:
            yield from (finding.but(examples=(example,)) for finding in _additions(model, backend))


def _own_template(model: Model, backend: Backend, name: str) -> Template | None:
    templates = model.release.templates
    return next((item for item in templates if item.name == name and item.place.in_gguf == bool(backend.header)), None)


def _prompt_faults(model: Model, backend: Backend, main: Template) -> Iterator[Finding]:
    if not (header := backend.header):
        if main.place.in_gguf:
            raise UnavailableError("the folder has no chat template: see chat.copies")
        return
    own = _own_template(model, backend, "default")
    if own is None:
        yield missing_from_gguf(header, main)
        return
    yield from copy_difference(model, main, own)


def _bos_fault(model: Model, backend: Backend, template: Template, plain: Ids, ids: Ids) -> Finding | None:
    bos = model.release.role_id("bos")
    if bos is None:
        return None
    token, title = model.vocabulary.show(bos), backend.kind.title
    written, given = (_leading_count(backend, sequence, bos) for sequence in (plain, ids))
    if max(written, given) > 1:
        how = f"{written} times" if written > 1 else f"after whitespace, so {title} adds another"
        return Finding(
            code="chat-bos-doubled",
            status=Status.FAIL,
            blame="model",
            summary="every chat starts with BOS twice",
            cause=f"{template.place} writes {token} {how}",
            fix="write it once, at the very start of the template",
        )
    if not written and bos in meant_wrapping(model).before:
        return Finding(
            code="chat-bos-missing",
            # Where the engine adds it, the same chat has other ids than in transformers.
            status=Status.FAIL if given else Status.WARN,
            blame="model",
            summary=f"the tokenizer adds BOS and the template does not, so a chat has {given or 'no'} BOS in {title}",
            cause=f"{template.place} does not write {token}, which llama.cpp then adds and transformers does not",
            fix="start the template with {{ bos_token }}",
        )
    return None


def _undefined_role(model: Model, backend: Backend) -> Declaration | None:
    source, loaded = conversation(model).template.source, backend.description.get("roles", {})
    unloaded = (
        item for role, item in model.release.roles.items() if f"{role}_token" in source and loaded.get(role, 0) is None
    )
    return next(unloaded, None) if backend.folder else None


def _leading_count(backend: Backend, ids: Ids, bos: int) -> int:
    """How often BOS comes before the first token that is neither BOS nor whitespace."""
    start = ids[:16]
    texts = backend.decode([(token_id,) for token_id in start])
    leading = itertools.takewhile(
        lambda pair: pair[0] == bos or (pair[0] not in backend.release.vocabulary.marker_ids and not pair[1].strip()),
        zip(start, texts, strict=True),
    )
    return sum(token_id == bos for token_id, _ in leading)


def _additions(model: Model, backend: Backend) -> Iterator[Finding]:
    """The chat path changed the ids of the rendered text."""
    if backend.can(Capability.WRAP) and (faults := list(wrapping_differences(model, backend))):
        yield from faults
    elif (header := backend.header) and wrapping_of(backend).after:
        place = gguf_place(header, gguf.add_key("eos"))
        yield Finding(
            code="chat-eos-appended",
            status=Status.FAIL,
            blame="model",
            summary=f"{backend.kind.title} ends every chat prompt with EOS",
            cause=f"{place} is on, as it is in the tokenizer that the GGUF was made from",
            fix=f"{place.advice(False)}, and take EOS out of the post_processor of tokenizer.json",
        )
    elif role := _undefined_role(model, backend):
        place = backend.place(hf.TOKENIZER_CONFIG, f"{role.role}_token")
        yield Finding(
            code="template-token-undefined",
            status=Status.FAIL,
            blame="model",
            summary=f"{backend.kind.title} renders the template's {place.field} as nothing",
            cause=f"{place} is absent, and {backend.kind.title} does not take it from {role.place}",
            fix=place.advice(role.text),
            edits=(place.set_to(role.text),),
        )
    else:
        yield Finding(
            code="chat-ids-differ",
            status=Status.FAIL,
            blame="unknown",
            summary=f"{backend.kind.title}'s chat path gives other ids than the rendered chat has",
            cause=f"unexplained: {backend.kind.title} renders or wraps the chat in its own way",
            fix="compare the two lists of ids; the template may use something that this engine defines otherwise",
        )
