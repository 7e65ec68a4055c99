"""Comparing an engine with the reference on text, while the causes that are already known are set aside."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeVar

from tokparity.backends.backend import Backend, Capability
from tokparity.core.faults import Fault
from tokparity.core.results import Edit, Example, Proof, Status, mildest
from tokparity.facts.model import Model
from tokparity.search.examples import ids_example
from tokparity.search.prove import observe

T = TypeVar("T")
Rewrite = Callable[[str], str]
Excuse = Callable[["Difference"], bool]


@dataclass(frozen=True)
class Difference:
    """A text on which the engine disagrees with the reference. The two results are ids, or decoded text."""

    text: str  # as it was compared, after any rewriting
    expected: Any
    actual: Any

    @property
    def gained_spaces(self) -> bool:
        """Whether decoded text has gained more than a prefix space. Clean-up only removes spaces, so it is no cause."""
        return bool(self.actual.count(" ") > self.expected.count(" ") + 1)


class GuessedValue(Fault):
    """A fault whose fix is found by trying values for its place. A later guess may improve on an earlier one."""

    expected: object  # the value that was guessed


@dataclass(frozen=True)
class Explanation:
    """A possible cause of a difference, with the experiment that would confirm it.

    The difference must be gone once the fault's fix is applied. Where the engine's files cannot be fixed, there are
    other ways to take a cause away. For an engine that skips the NFC normalizer, they would be:

    - `imitating_edits`: remove that normalizer from the reference's files, in place of any fix to them;
    - `imitation`: change the text that the reference alone is given, so that it acts as the engine does;
    - `rewrite`: normalize the text before both are given it;
    - `excuse`: accept any difference in a text that is not normalized.
    """

    fault: Fault
    edit: Literal["backend", "reference", "both"] = "backend"  # whose files the fix is tried on
    imitating_edits: tuple[Edit, ...] = ()
    imitation: Rewrite | None = None
    rewrite: Rewrite | None = None
    excuse: Excuse | None = None
    is_guess: bool = False  # the files do not show this cause, so the experiment must also break no text that agreed

    def confirmed_fault(self, worst_grade: Status, examples: Iterable[Example]) -> Fault:
        """Complete the fault after a successful experiment. `worst_grade` caps its grade, as for rare text."""
        return replace(
            self.fault,
            grade=mildest([self.fault.grade, worst_grade]),
            examples=tuple(examples),
            proof=Proof.CURED if self.fault.fix.edits else None,
        )


@dataclass(frozen=True)
class Comparison:
    """Compares the ids that two backends give a text. A subclass may compare something else.

    It holds the rewrites, imitations and excuses of the explanations that have been confirmed so far.
    """

    model: Model
    reference: Backend
    backend: Backend
    rewrites: tuple[Rewrite, ...] = ()
    imitations: tuple[Rewrite, ...] = ()
    excuses: tuple[Excuse, ...] = ()

    @property
    def engine(self) -> str:
        """The name that findings give the engine under test."""
        return self.backend.kind.title

    @property
    def source(self) -> str:
        """The name that findings give the reference, such as "tokenizer.json"."""
        return self.reference.label

    def differences(self, texts: Sequence[str]) -> dict[str, Difference]:
        """Return the differences that no known cause explains, each under its text as it was passed in."""
        rewritten = [_fully_rewritten(self.rewrites, text) for text in texts] if self.rewrites else list(texts)
        return {
            text: difference
            for text, difference in zip(texts, self.compare(rewritten), strict=True)
            if difference and not self.is_excused(difference)
        }

    def is_excused(self, difference: Difference) -> bool:
        return any(excuse(difference) for excuse in self.excuses)

    def compare(self, texts: list[str]) -> list[Difference | None]:
        """Return the difference for each text, or None where the two sides agree."""
        reference_texts = texts
        if self.imitations:
            # A new cause is tried on top of the known ones, so its imitation changes the text before theirs do.
            reference_texts = [_apply(reversed(self.imitations), text) for text in texts]
        differing = self.reference.mismatches(reference_texts, self.backend, texts)
        return [Difference(text, *differing[index]) if index in differing else None for index, text in enumerate(texts)]

    def example(self, difference: Difference) -> Example:
        return ids_example(
            difference.text,
            difference.expected,
            difference.actual,
            source=self.source,
            reference=self.reference,
            backend=self.backend,
        )

    def unexplained(self) -> str:
        """Say what happens to a text that differs, for the summary of a fault whose cause is not known."""
        return f"gets other ids in {self.engine} than in {self.source}"

    def try_explanation(self, explanation: Explanation, test: Callable[[Self], T]) -> T | None:
        """Set one more cause aside, and return what `test` says of the new comparison.

        The result is None if the edited files do not run.
        """
        edits = explanation.fault.fix.edits
        backend_edits = () if explanation.edit == "reference" else edits
        reference_edits = () if explanation.edit == "backend" else edits
        rest = replace(
            self,
            rewrites=_extended(self.rewrites, explanation.rewrite),
            imitations=_extended(self.imitations, explanation.imitation),
            excuses=_extended(self.excuses, explanation.excuse),
        )
        return observe(
            lambda backend, reference: test(replace(rest, reference=reference, backend=backend)),
            (self.backend, backend_edits),
            (self.reference, explanation.imitating_edits or reference_edits),
        )


# A diagnosis proposes causes for a difference that has been shrunk. The search tries each of them.
Diagnosis = Callable[[Comparison, Difference], Iterable[Explanation]]


def id_comparison(model: Model, backend: Backend, reference: Backend | None = None) -> Comparison:
    reference = reference or model.reference
    return Comparison(model, reference, backend, rewrites=added_token_rewrites(model, reference, backend))


def added_token_rewrites(model: Model, *backends: Backend) -> tuple[Rewrite, ...]:
    """Return a rewrite that takes added tokens out of the text, if one of these engines does not know them."""
    if all(backend.can(Capability.MARKERS) for backend in backends):
        return ()
    pattern = model.vocabulary.added_token_pattern
    return (lambda text: pattern.sub("", text),)


def _apply(rewrites: Iterable[Rewrite], text: str) -> str:
    for rewrite in rewrites:
        text = rewrite(text)
    return text


def _fully_rewritten(rewrites: tuple[Rewrite, ...], text: str) -> str:
    """Rewrite until nothing changes. A trigger that was left could vanish in a later experiment, and confirm it."""
    while (rewritten := _apply(rewrites, text)) != text:
        text = rewritten
    return text


def _extended(functions: tuple[T, ...], function: T | None) -> tuple[T, ...]:
    return functions if function is None else (*functions, function)
