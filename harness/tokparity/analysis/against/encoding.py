"""Ordinary text and chats that get other ids than they did."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tokparity.analysis.against.previous import EARLIER, change, previous
from tokparity.analysis.against.tokens import token_changes
from tokparity.analysis.comparison import Comparison, Difference, Explanation
from tokparity.analysis.findings import ids_example
from tokparity.analysis.model import LoadError, Model
from tokparity.analysis.parity import marker_rewrites
from tokparity.analysis.search import search
from tokparity.analysis.templates import rendered_or_refusal
from tokparity.analysis.texts import text_inputs
from tokparity.artifacts import folder as hf
from tokparity.artifacts.declarations import Place, Template, gguf_place
from tokparity.artifacts.release import Release
from tokparity.backends.backend import Backend
from tokparity.backends.renderer import TemplateError
from tokparity.errors import InapplicableError, UnavailableError
from tokparity.inputs.chats import CHATS
from tokparity.inputs.packing import Inputs
from tokparity.results import Edit, Example, Finding, Status
from tokparity.text import listing

_WORDS = re.compile(r"(?:[^\W_]|[\s'.,-])+")


@dataclass(frozen=True)
class _Releases(Comparison):
    """The reference is the earlier release."""

    def example(self, difference: Difference) -> Example:
        return super().example(difference).model_copy(update={"expected_from": "before"})

    def unexplained(self) -> str:
        return f"{self.backend.kind.title} gives other ids than for {EARLIER}"


def earlier_backend(model: Model, backend: Backend) -> Backend:
    """The same engine on the earlier release, where the references do not already stand for it."""
    old = previous(model)
    if backend is model.reference and old.reference.name == backend.name:
        raise InapplicableError("this is the reference, which the files column compares")
    try:
        return old.backend(backend.name)
    except InapplicableError as error:
        raise InapplicableError(f"{EARLIER} has nothing for {backend.kind.title}") from error
    except LoadError as error:
        raise UnavailableError(f"{EARLIER} does not load: {error}") from error


def earlier_inputs(model: Model) -> Inputs:
    """The earlier release's own, and the new tokens that ordinary text could contain."""
    old = previous(model)
    inputs = text_inputs(old)
    added = [text for text in _harmless_changes(model)[0] if _WORDS.fullmatch(text)]
    return replace(inputs, singles=[*inputs.singles, *added, *(f"a {text} b" for text in added)])


def text_changes(model: Model, old: Backend, new: Backend, inputs: Inputs) -> list[Finding]:
    added, given_up = _harmless_changes(model)
    excused = [text for text in (*added, *given_up) if text and not _WORDS.fullmatch(text)]
    rewrites = marker_rewrites(model, old, new) + marker_rewrites(previous(model), old, new)
    if excused:
        pattern = re.compile("|".join(map(re.escape, sorted(excused, key=len, reverse=True))))
        rewrites += (lambda text: pattern.sub("", text),)
    return search(_Releases(model, old, new, rewrites), inputs, (_changed_tokens, _changed_field, _changed_files))


def chat_changes(model: Model) -> Iterator[Finding]:
    old = previous(model)
    was, now = old.release.template, model.release.template
    if not was:
        raise InapplicableError(f"{EARLIER} has no chat template")
    if not now:
        yield change("chat-changed", "the chat template is gone", f"{was.place} is absent", f"restore {was.place}")
        return
    for chat in CHATS:
        for_tools = "tools" in chat
        was, now = (_template_for(item.release, for_tools) for item in (old, model))
        try:
            before = rendered_or_refusal(old, was, chat)
        except TemplateError as error:
            raise UnavailableError(f"the template of {EARLIER} does not render: {error}") from error
        if before is None:
            continue
        after = rendered_or_refusal(model, now, chat)
        expected, actual = old.marker_reference.encode([before])[0], model.marker_reference.encode([after or ""])[0]
        if expected == actual:
            continue
        references = old.marker_reference, model.marker_reference
        if before == after and (causes := text_changes(model, *references, Inputs([before]))):
            yield from causes
            return
        place = now.place if before != after else Place(model.vocabulary.file)
        how = "refuses" if after is None else "renders" if before != after else "has new tokens that split"
        finding = change(
            "chat-changed",
            f"a chat gets other ids than in {EARLIER}",
            f"{place} {how} a chat of {', '.join(message['role'] for message in chat['messages'])}"
            + ("" if after is None else " in another way"),
            f"restore {place}",
        )
        example = ids_example(
            before, expected, actual, source="before", reference=old.marker_reference, backend=model.marker_reference
        )
        yield finding.but(examples=(example,))
        return


def _template_for(release: Release, has_tools: bool) -> Template:
    own = (item for item in release.templates if has_tools and item.name == "tool_use")
    template = next(own, release.template)
    assert template
    return template


def _harmless_changes(model: Model) -> tuple[list[str], list[str]]:
    """The added tokens that are new, and the names of the reserved slots that some of them took."""
    ids = [
        token_id for finding, own in token_changes(model).items() if finding.status is Status.NOTE for token_id in own
    ]
    new, old = model.vocabulary.marker_ids, previous(model).vocabulary.tokens
    return [new[at].text for at in ids if at in new], [old[at] for at in ids if at in old]


def _changed_tokens(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    for finding, ids in token_changes(comparison.model).items():
        side = "actual" if finding.status is Status.NOTE else "expected"
        if finding.status is Status.NOTE:
            file, first = comparison.model.vocabulary.file, comparison.model.vocabulary.show(ids[0])
            finding = _text_changed(
                f"{file} has new tokens that ordinary text contains, such as {first}", "remove them"
            )
        yield Explanation(finding, excuse=partial(_has_any, side, frozenset(ids)))


def _has_any(side: str, ids: frozenset[int], difference: Difference) -> bool:
    return not ids.isdisjoint(getattr(difference, side))


def _changed_field(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Confirmed by giving the earlier release the new value."""
    for place, edit in _differing_fields(comparison.reference, comparison.backend):
        yield Explanation(_text_changed(f"{place} is not as in {EARLIER}", f"restore {place}"), imitating_edits=(edit,))


def _changed_files(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    old, new = comparison.reference, comparison.backend
    fields = listing(place for place, _ in _differing_fields(old, new))
    file = new.header.name if new.header else new.path.name if new.path.is_file() else comparison.model.vocabulary.file
    cause = f"no one of these explains it, and all differ: {fields}" if fields else f"{file} is not as in {EARLIER}"
    yield Explanation(_text_changed(cause, f"restore the tokenizer of {EARLIER}"), excuse=lambda _: True)


def _text_changed(cause: str, fix: str) -> Finding:
    return change("text-changed", f"text gets other ids than in {EARLIER}", cause, fix)


def _differing_fields(old: Backend, new: Backend) -> Iterator[tuple[Place, Edit]]:
    sections: list[tuple[Place, hf.Json, hf.Json]] = []
    if old.header and new.header:
        was, now = (
            {k: v for k, v in side.metadata.items() if k.startswith("tokenizer.ggml.")}
            for side in (old.header, new.header)
        )
        sections.append((gguf_place(new.header), was, now))
    elif old.folder and new.folder and new.kind.reads != "sentencepiece":
        was, now = old.folder.json(hf.TOKENIZER), new.folder.json(hf.TOKENIZER)
        if was and now:
            sections.append((Place(hf.TOKENIZER), was | {"model": None}, now | {"model": None}))
            sections.append((Place(hf.TOKENIZER, ("model",)), was["model"], now["model"]))
        if new.kind.reads != "tokenizer.json":
            sections += [
                (Place(file), old.folder.json(file), new.folder.json(file)) for file in (hf.TOKENIZER_CONFIG, hf.CONFIG)
            ]
    for section, was, now in sections:
        for key in sorted(key for key in was.keys() | now.keys() if was.get(key) != now.get(key)):
            place = replace(section, key=(*section.key, key))
            yield place, place.set_to(now[key]) if key in now else place.removed()
