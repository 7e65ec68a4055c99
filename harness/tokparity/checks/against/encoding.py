"""Ordinary text and chats that get other ids than they did in the earlier release."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tokparity.backends.backend import Backend, LoadError
from tokparity.backends.protocol import Chat
from tokparity.checks.against import OR_ACCEPT, RESTORE_OR_ACCEPT, RETRAINED_OR_STALE, earlier
from tokparity.checks.against.tokens import NewTokens, token_changes
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, Fault, Fix, Sample
from tokparity.core.results import Edit, Example, Place, Token
from tokparity.facts.chat import BrokenTemplateError, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.facts.texts import text_inputs
from tokparity.inputs.packing import Inputs
from tokparity.search.comparison import Comparison, Difference, Explanation, added_token_rewrites
from tokparity.search.examples import ids_example
from tokparity.search.text_search import search

_ORDINARY_WORDS = re.compile(r"(?:[^\W_]|[\s'.,-])+")
_EXAMPLE_LABELS = {"expected_from": "earlier release", "actual_from": "this release"}


class TextChanged(Fault, code="text-changed", grade=FAIL):
    """Text gets other ids than in the earlier release."""

    hurts = RETRAINED_OR_STALE
    advice = RESTORE_OR_ACCEPT

    def summary(self) -> str:
        return "text gets different ids than in the earlier release"

    def cause(self) -> str:
        return f"{self.place} is not as in the earlier release"

    def proposed_fix(self) -> Fix:
        return Fix(f"restore the tokenizer of the earlier release{OR_ACCEPT}")


class TextChangedByField(TextChanged):
    def proposed_fix(self) -> Fix:
        return Fix(f"restore {self.place}{OR_ACCEPT}")


class TextChangedBySeveralFields(TextChanged):
    fields: Sample

    def cause(self) -> str:
        return f"several settings changed, and no one of them alone explains it: {self.fields}"

    def values(self) -> dict[str, object]:
        return {"case": "several", "fields": self.fields}


class TextChangedByNewWords(TextChanged):
    token: Token

    def cause(self) -> str:
        return f"{self.place} has new tokens that ordinary text contains, such as {self.token}"

    def proposed_fix(self) -> Fix:
        return Fix(f"remove them{OR_ACCEPT}")

    def values(self) -> dict[str, object]:
        return {"case": "words", "token": self.token}


class ChatChanged(Fault, code="chat-changed", grade=FAIL):
    """Chats get other ids than in the earlier release."""

    hurts = "Users see no error, but the model is given other prompts than before, so its answers can change."
    advice = RESTORE_OR_ACCEPT

    roles: tuple[str, ...] = ()  # of the messages of the chat that shows it

    def summary(self) -> str:
        return "chats get different ids than in the earlier release"

    def cause(self) -> str:
        return f"{self.place} writes another prompt than before for the same messages ({', '.join(self.roles)})"

    def proposed_fix(self) -> Fix:
        return Fix(f"restore {self.place}{OR_ACCEPT}")

    def values(self) -> dict[str, object]:
        return {"roles": self.roles}


class ChatNewlyRefused(ChatChanged):
    def summary(self) -> str:
        return "a chat that worked in the earlier release now raises an error"

    def cause(self) -> str:
        return f"{self.place} refuses these messages: {', '.join(self.roles)}"

    def values(self) -> dict[str, object]:
        return {"case": "refused", "roles": self.roles}


class ChatChangedByNewTokens(ChatChanged):
    def cause(self) -> str:
        roles = ", ".join(self.roles)
        return f"{self.place} has new tokens, so the prompt for the same messages ({roles}) is split differently"

    def values(self) -> dict[str, object]:
        return {"case": "tokens", "roles": self.roles}


class ChatTemplateGone(ChatChanged):
    def summary(self) -> str:
        return "chats no longer work: the chat template of the earlier release is gone"

    def cause(self) -> str:
        return f"{self.place} is absent"

    def values(self) -> dict[str, object]:
        return {"case": "gone"}


@dataclass(frozen=True)
class _ReleaseComparison(Comparison):
    """A comparison whose reference reads the earlier release, and whose backend reads this one."""

    def example(self, difference: Difference) -> Example:
        return super().example(difference).model_copy(update=_EXAMPLE_LABELS)

    def unexplained(self) -> str:
        return f"gets other ids in {self.backend.kind.title} than it did in the earlier release"


def earlier_backend(model: Model, backend: Backend) -> Backend:
    """Load the same engine on the earlier release. Raises InapplicableError if it is the reference of both."""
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
    """Return the earlier release's test texts, and the new tokens that ordinary text could contain."""
    inputs = text_inputs(earlier(model))
    new_texts, _ = _new_and_replaced_texts(model)
    words = [text for text in new_texts if _ORDINARY_WORDS.fullmatch(text)]
    return replace(inputs, singles=[*inputs.singles, *words, *(f"a {word} b" for word in words)])


def text_changes(model: Model, old: Backend, new: Backend, inputs: Inputs) -> list[Fault]:
    """Encode the inputs with both engines, and find the cause of each difference."""
    rewrites = added_token_rewrites(model, old, new) + added_token_rewrites(earlier(model), old, new)
    # A new token such as <tool_call> is meant to change the ids of its own text, so it is taken out of the inputs.
    new_texts, replaced_texts = _new_and_replaced_texts(model)
    excused = [text for text in (*new_texts, *replaced_texts) if text and not _ORDINARY_WORDS.fullmatch(text)]
    if excused:
        pattern = re.compile("|".join(map(re.escape, sorted(excused, key=len, reverse=True))))
        rewrites += (partial(pattern.sub, ""),)
    comparison = _ReleaseComparison(model, old, new, rewrites)
    return search(comparison, inputs, (_blame_tokens, _blame_one_field, _blame_the_files))


def earlier_prompt(model: Model, chat: Chat) -> str | None:
    """Render a chat with the earlier release's template. Returns None if that refuses it."""
    old = earlier(model)
    try:
        return rendered_or_refusal(old, template_for(old, chat), chat)
    except BrokenTemplateError as error:
        raise UnavailableError(f"the earlier chat template does not render: {error.fault.cause()}") from error


def explain_chat(model: Model, chat: Chat, old_prompt: str, new_prompt: str | None) -> list[Fault]:
    """Find why a chat has other ids than it had. `new_prompt` is None if this release's template refuses the chat."""
    old, new = earlier(model).special_reference, model.special_reference
    if old_prompt == new_prompt and (faults := text_changes(model, old, new, Inputs([old_prompt]))):
        return faults
    old_ids, new_ids = old.encode([old_prompt])[0], new.encode([new_prompt or ""])[0]
    example = ids_example(old_prompt, old_ids, new_ids, source="", reference=old, backend=new)
    examples = (example.model_copy(update=_EXAMPLE_LABELS),)
    roles = tuple(message["role"] for message in chat["messages"])
    if old_prompt == new_prompt:
        return [ChatChangedByNewTokens(place=model.vocabulary.place, examples=examples, roles=roles)]
    fault_class = ChatNewlyRefused if new_prompt is None else ChatChanged
    return [fault_class(place=template_for(model, chat).place, examples=examples, roles=roles)]


def _new_and_replaced_texts(model: Model) -> tuple[list[str], list[str]]:
    """Return the added tokens that are new, and the names of the reserved slots that some of them took."""
    ids = [token_id for fault, ids in token_changes(model) if isinstance(fault, NewTokens) for token_id in ids]
    added_tokens, old_tokens = model.vocabulary.added_by_id, earlier(model).vocabulary.tokens
    new_texts = [added_tokens[token_id].text for token_id in ids if token_id in added_tokens]
    return new_texts, [old_tokens[token_id] for token_id in ids if token_id in old_tokens]


def _blame_tokens(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """A change of tokens explains each difference in which one of those tokens stands."""
    model = comparison.model
    for fault, ids in token_changes(model):
        if isinstance(fault, NewTokens):
            new_words = TextChangedByNewWords(place=model.vocabulary.place, token=model.token(ids[0]))
            yield Explanation(new_words, excuse=partial(_new_ids_have_any, frozenset(ids)))
        else:
            yield Explanation(fault, excuse=partial(_old_ids_have_any, frozenset(ids)))


def _new_ids_have_any(ids: frozenset[int], difference: Difference) -> bool:
    return not ids.isdisjoint(difference.actual)


def _old_ids_have_any(ids: frozenset[int], difference: Difference) -> bool:
    return not ids.isdisjoint(difference.expected)


def _blame_one_field(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """A field explains a difference that goes when the earlier release is given the field's new value."""
    for place, edit in _changed_fields(comparison):
        yield Explanation(TextChangedByField(place=place), imitating_edits=(edit,))


def _blame_the_files(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Whatever difference is left is put down to all the changed fields together, or else to the tokenizer's file."""
    fault: Fault
    if places := [place for place, _ in _changed_fields(comparison)]:
        fault = TextChangedBySeveralFields(fields=Sample.of(places))
    else:
        fault = TextChanged(place=Place(comparison.backend.format.file or comparison.model.vocabulary.file))
    yield Explanation(fault, excuse=lambda _: True)


def _changed_fields(comparison: Comparison) -> Iterator[tuple[Place, Edit]]:
    """Yield each tokenizer field that changed, with the edit that gives the earlier release its new value."""
    old_sections = comparison.reference.format.tokenizer_fields()
    # A GGUF may have another name in each release, and an edit leaves that name out.
    old_by_edit = {repr(section.removed()): fields for section, fields in old_sections.items()}
    for section, new_fields in comparison.backend.format.tokenizer_fields().items():
        old_fields = old_by_edit.get(repr(section.removed()), new_fields)
        for key in sorted(old_fields.keys() | new_fields.keys()):
            if old_fields.get(key) != new_fields.get(key):
                place = section.child(key)
                yield place, place.set_to(new_fields[key]) if key in new_fields else place.removed()
