"""Comparing a backend with the reference on text, with the causes that are already known set aside."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeVar

from tokparity.backends.backend import Backend, Capability
from tokparity.codes import Code
from tokparity.core.faults import Fault
from tokparity.core.results import Edit, Example, Place
from tokparity.facts.model import Model
from tokparity.search.examples import ids_example
from tokparity.search.prove import observe

T = TypeVar("T")
Rewrite = Callable[[str], str]
Excuse = Callable[["Difference"], bool]


@dataclass(frozen=True)
class Difference:
    text: str  # as it was compared, after any rewriting
    expected: Any
    actual: Any

    @property
    def gained_spaces(self) -> bool:
        """For decoded text: more than the prefix space, so no clean-up of spaces can be its cause."""
        return bool(self.actual.count(" ") > self.expected.count(" ") + 1)


@dataclass(frozen=True)
class Explanation:
    """A possible cause, with the experiment that confirms it: under that change, the difference must go.

    The finding's status is the worst that this cause can earn; the input that it hits may lower it.
    """

    fault: Fault
    edit: Literal["backend", "reference", "both"] = "backend"  # whose files the finding's edits are tried on
    imitating_edits: tuple[Edit, ...] = ()  # make the reference behave as the engine does
    imitation: Rewrite | None = None  # the same, by changing the text that the reference alone is given
    rewrite: Rewrite | None = None  # keeps what triggers the cause from both
    excuse: Excuse | None = None  # recognises the cause in a result
    is_guess: bool = False  # not read from the files, so it must also break nothing that agrees now


@dataclass(frozen=True)
class Comparison:
    """Compares ids. Subclasses compare something else."""

    model: Model
    reference: Backend
    backend: Backend
    rewrites: tuple[Rewrite, ...] = ()
    imitations: tuple[Rewrite, ...] = ()
    excuses: tuple[Excuse, ...] = ()

    def differences(self, texts: Sequence[str]) -> dict[str, Difference]:
        """By the text as it was given."""
        prepared = [_settled(self.rewrites, text) for text in texts] if self.rewrites else list(texts)
        return {
            text: difference
            for text, difference in zip(texts, self.compare(prepared), strict=True)
            if difference and not any(excuse(difference) for excuse in self.excuses)
        }

    def compare(self, texts: list[str]) -> list[Difference | None]:
        # The last cause that was found is the nearest to the text.
        for_reference = [_apply(reversed(self.imitations), text) for text in texts] if self.imitations else texts
        differing = self.reference.mismatches(for_reference, self.backend, texts)
        return [Difference(text, *differing[at]) if at in differing else None for at, text in enumerate(texts)]

    def example(self, difference: Difference) -> Example:
        text, expected, actual, source = difference.text, difference.expected, difference.actual, self.reference.label
        return ids_example(text, expected, actual, source=source, reference=self.reference, backend=self.backend)

    def unexplained(self) -> str:
        """What happens to a text, for the summary of a difference that no diagnosis accounts for."""
        return f"gets other ids in {self.backend.kind.title} than in {self.reference.label}"

    def finding(self, code: Code, place: Place | None = None, /, **words: Any) -> Fault:
        """The two sides are the words `engine` and `source`."""
        return code.at(place, **{"engine": self.backend.kind.title, "source": self.reference.label} | words)

    def without(self, explanation: Explanation, test: Callable[[Self], T]) -> T | None:
        """What `test` says of this comparison with one more cause set aside."""
        edits, side = explanation.fault.edits, explanation.edit
        rest = replace(
            self,
            rewrites=_extended(self.rewrites, explanation.rewrite),
            imitations=_extended(self.imitations, explanation.imitation),
            excuses=_extended(self.excuses, explanation.excuse),
        )
        return observe(
            lambda backend, reference: test(replace(rest, reference=reference, backend=backend)),
            (self.backend, edits if side != "reference" else ()),
            (self.reference, explanation.imitating_edits or (edits if side != "backend" else ())),
        )


Diagnosis = Callable[[Comparison, Difference], Iterable[Explanation]]


def id_comparison(model: Model, backend: Backend, reference: Backend | None = None) -> Comparison:
    reference = reference or model.reference
    return Comparison(model, reference, backend, rewrites=added_token_rewrites(model, reference, backend))


def added_token_rewrites(model: Model, *backends: Backend) -> tuple[Rewrite, ...]:
    """Markers are taken out of the text when an engine that does not know them is involved."""
    if all(backend.can(Capability.MARKERS) for backend in backends):
        return ()
    pattern = model.vocabulary.added_token_pattern
    return (lambda text: pattern.sub("", text),)


def _apply(rewrites: Iterable[Rewrite], text: str) -> str:
    for rewrite in rewrites:
        text = rewrite(text)
    return text


def _settled(rewrites: tuple[Rewrite, ...], text: str) -> str:
    """Rewritten until nothing changes. Else a second pass could end a difference, and confirm any explanation."""
    while (rewritten := _apply(rewrites, text)) != text:
        text = rewritten
    return text


def _extended(items: tuple[Any, ...], item: object) -> tuple[Any, ...]:
    return items if item is None else (*items, item)
