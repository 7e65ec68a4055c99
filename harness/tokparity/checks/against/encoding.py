"""Ordinary text and chats that get other ids than they did."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tokparity.backends.backend import Backend, LoadError
from tokparity.checks.against import earlier
from tokparity.checks.against.tokens import OR_ACCEPT, RESTORE_OR_ACCEPT, RETRAINED_OR_STALE, token_changes
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, NOTE, Fault, Sample
from tokparity.core.results import Edit, Example, Place
from tokparity.facts.chat import BrokenTemplateError, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.facts.texts import text_inputs
from tokparity.inputs.chats import CHATS
from tokparity.inputs.packing import Inputs
from tokparity.search.comparison import Comparison, Difference, Explanation, added_token_rewrites
from tokparity.search.examples import ids_example
from tokparity.search.text_search import search

_WORDS = re.compile(r"(?:[^\W_]|[\s'.,-])+")
_ROWS = {"expected_from": "earlier release", "actual_from": "this release"}

FIELD_CHANGED = Code("text-changed", FAIL, "model").says(
    summary="text gets other ids than in the earlier release",
    cause="{place} is not as in the earlier release",
    fix="restore {place}" + OR_ACCEPT,
    hurts=RETRAINED_OR_STALE,
    advice=RESTORE_OR_ACCEPT,
)
FILE_CHANGED = FIELD_CHANGED.says(fix="restore the tokenizer of the earlier release" + OR_ACCEPT)
FIELDS_CHANGED = FILE_CHANGED.says(
    case="several",
    cause="several settings changed, and no one of them alone explains it: {fields}",
    values="fields",
)
WORDS_ADDED = FIELD_CHANGED.says(
    case="words",
    cause="{place} has new tokens that ordinary text contains, such as {token}",
    fix="remove them" + OR_ACCEPT,
    values="token",
)
CHAT_CHANGED = Code("chat-changed", FAIL, "model", values="roles").says(
    summary="chats get other ids than in the earlier release",
    cause="{place} writes another prompt than before for the same messages ({roles})",
    fix=FIELD_CHANGED.fix,
    hurts="Users see no error, but the model is given other prompts than before, so its answers can change.",
    advice=RESTORE_OR_ACCEPT,
)
CHAT_REFUSED = CHAT_CHANGED.says(
    case="refused",
    summary="a chat that worked in the earlier release now raises an error",
    cause="{place} refuses these messages: {roles}",
)
CHAT_SPLIT = CHAT_CHANGED.says(
    case="tokens",
    cause="{place} has new tokens, so the prompt for the same messages ({roles}) is split differently",
)
TEMPLATE_GONE = CHAT_CHANGED.says(
    case="gone",
    summary="chats no longer work: the chat template of the earlier release is gone",
    cause="{place} is absent",
    values="",
)


@dataclass(frozen=True)
class _Releases(Comparison):
    """The reference is the earlier release."""

    def example(self, difference: Difference) -> Example:
        return super().example(difference).model_copy(update=_ROWS)

    def unexplained(self) -> str:
        return f"gets other ids in {self.backend.kind.title} than it did in the earlier release"


def earlier_backend(model: Model, backend: Backend) -> Backend:
    """The same engine on the earlier release, where the references do not already stand for it."""
    old = earlier(model)
    if backend is model.reference and old.reference.name == backend.name:
        raise InapplicableError(f"the check of {backend.label} itself covers {backend.kind.title}")
    try:
        return old.backend(backend.name)
    except InapplicableError as error:
        raise InapplicableError(f"the earlier release has no file that {backend.kind.title} reads") from error
    except LoadError as error:
        raise UnavailableError(f"the earlier release does not load: {error}") from error


def earlier_inputs(model: Model) -> Inputs:
    """The earlier release's own, and the new tokens that ordinary text could contain."""
    inputs = text_inputs(earlier(model))
    added = [text for text in _harmless_changes(model)[0] if _WORDS.fullmatch(text)]
    return replace(inputs, singles=[*inputs.singles, *added, *(f"a {text} b" for text in added)])


def text_changes(model: Model, old: Backend, new: Backend, inputs: Inputs) -> list[Fault]:
    added, given_up = _harmless_changes(model)
    excused = [text for text in (*added, *given_up) if text and not _WORDS.fullmatch(text)]
    rewrites = added_token_rewrites(model, old, new) + added_token_rewrites(earlier(model), old, new)
    if excused:
        pattern = re.compile("|".join(map(re.escape, sorted(excused, key=len, reverse=True))))
        rewrites += (lambda text: pattern.sub("", text),)
    return search(_Releases(model, old, new, rewrites), inputs, (_changed_tokens, _changed_field, _changed_files))


def chat_changes(model: Model) -> Iterator[Fault]:
    old = earlier(model)
    if not old.release.template:
        raise InapplicableError("the earlier release has no chat template")
    if not model.release.template:
        yield TEMPLATE_GONE.at(old.release.template.place)
        return
    reference, backend = old.special_reference, model.special_reference
    for chat in CHATS:
        was, now = (template_for(item, chat) for item in (old, model))
        try:
            before = rendered_or_refusal(old, was, chat)
        except BrokenTemplateError as error:
            raise UnavailableError(f"the earlier chat template does not render: {error.fault.cause()}") from error
        if before is None:
            continue
        after = rendered_or_refusal(model, now, chat)
        expected, actual = reference.encode([before])[0], backend.encode([after or ""])[0]
        if expected == actual:
            continue
        if before == after and (causes := text_changes(model, reference, backend, Inputs([before]))):
            yield from causes
            return
        code = CHAT_REFUSED if after is None else CHAT_CHANGED if before != after else CHAT_SPLIT
        place = Place(model.vocabulary.file) if code is CHAT_SPLIT else now.place
        example = ids_example(before, expected, actual, source="", reference=reference, backend=backend)
        example = example.model_copy(update=_ROWS)
        yield code.at(place, roles=[message["role"] for message in chat["messages"]]).but(examples=(example,))
        return


def _harmless_changes(model: Model) -> tuple[list[str], list[str]]:
    """The added tokens that are new, and the names of the reserved slots that some of them took."""
    ids = [token_id for finding, own in token_changes(model) if finding.status is NOTE for token_id in own]
    new, old = model.vocabulary.added_by_id, earlier(model).vocabulary.tokens
    return [new[at].text for at in ids if at in new], [old[at] for at in ids if at in old]


def _changed_tokens(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    vocabulary = comparison.model.vocabulary
    for finding, ids in token_changes(comparison.model):
        side = "actual" if finding.status is NOTE else "expected"
        if finding.status is NOTE:
            finding = WORDS_ADDED.at(Place(vocabulary.file), token=vocabulary.token(ids[0]))
        yield Explanation(finding, excuse=partial(_has_any, side, frozenset(ids)))


def _has_any(side: str, ids: frozenset[int], difference: Difference) -> bool:
    return not ids.isdisjoint(getattr(difference, side))


def _changed_field(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Confirmed by giving the earlier release the new value."""
    for place, edit in _differing_fields(comparison):
        yield Explanation(FIELD_CHANGED.at(place), imitating_edits=(edit,))


def _changed_files(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    files, fields = comparison.backend.format, [place for place, _ in _differing_fields(comparison)]
    place = Place(files.file or comparison.model.vocabulary.file)
    finding = FIELDS_CHANGED.at(fields=Sample.of(fields)) if fields else FILE_CHANGED.at(place)
    yield Explanation(finding, excuse=lambda _: True)


def _differing_fields(comparison: Comparison) -> Iterator[tuple[Place, Edit]]:
    # By the edit that would set each, since a converted file may have another name in each release.
    before = {repr(section.removed()): was for section, was in comparison.reference.format.tokenizer_fields().items()}
    for section, now in comparison.backend.format.tokenizer_fields().items():
        was = before.get(repr(section.removed()), now)
        for key in sorted(key for key in was.keys() | now.keys() if was.get(key) != now.get(key)):
            place = section.child(key)
            yield place, place.set_to(now[key]) if key in now else place.removed()
