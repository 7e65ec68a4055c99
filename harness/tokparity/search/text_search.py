"""From many differences to a few causes: shrink one text, explain it, set that cause aside, and search again."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tokparity.backends.process import EngineError
from tokparity.core.faults import FAIL, WARN, Fault, Findings, Fix, worst_of_each
from tokparity.core.results import Example, Proof
from tokparity.core.text import quote
from tokparity.facts.model import Model
from tokparity.inputs.corpus import fixed_corpus
from tokparity.inputs.packing import SEPARATOR, Inputs
from tokparity.inputs.rarity import Rarity, rarity
from tokparity.search.comparison import Comparison, Diagnosis, Difference, Explanation, GuessedValue
from tokparity.search.examples import PatternBacktracks, crash_fault
from tokparity.search.properties import Subject, Test, UnfitError, ViolationError
from tokparity.search.shrink import shrink

_CHUNK = 4000  # inputs in one comparison, which must be repeated if an engine crashes
_FIRST_FEW = 70
_MOST_CRASHES = 12
_MOST_UNEXPLAINED = 6  # of each rarity; the fault for them stands for the rest too
_MOST_ROUNDS = 60
_REALISTIC_LENGTH = range(6, 200)
_RARITIES = {Rarity.ORDINARY: "ordinary text", Rarity.UNUSUAL: "unusual text", Rarity.UNASSIGNED: "unassigned Unicode"}


class _UnexplainedText(Fault, blame="unknown"):
    hurts = "Users of that engine who send text like the examples get other ids, or other text back, with no error."
    advice = (
        "Run an example through `tokparity diff` to see which engine stands alone. If the files that each one "
        "reads agree, report the example to that engine's project."
    )

    engine: str
    how_rare: Rarity
    symptom: str  # from `Comparison.unexplained`, since only the comparison knows what it compares
    texts: tuple[str, ...]

    def summary(self) -> str:
        return f"{_RARITIES[self.how_rare]} {self.symptom}"

    def cause(self) -> str:
        return f"unexplained: no known cause accounts for what {self.engine} does to {', '.join(self._quoted_texts())}."

    def proposed_fix(self) -> Fix:
        return Fix("compare the examples across engines with the command below")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "inputs": self._quoted_texts()}

    def _quoted_texts(self) -> list[str]:
        return [quote(text, limit=24) for text in self.texts]


class UnexplainedInOrdinaryText(_UnexplainedText, code="unexplained", grade=FAIL):
    """Ordinary text gets other ids or is altered, for no known cause."""


class UnexplainedInRareText(_UnexplainedText, code="unexplained-in-rare-text", grade=WARN):
    """Unusual text gets other ids or is altered, for no known cause."""


def search(
    comparison: Comparison, inputs: Inputs, diagnoses: Sequence[Diagnosis], *, all_ordinary: bool = False
) -> list[Fault]:
    """Compare all the inputs, and return a fault for each cause. With `all_ordinary`, rare text is graded no milder."""
    return Search(comparison, inputs, diagnoses, all_ordinary=all_ordinary).faults()


class _TooManyCrashesError(Exception):
    """The search gives up, since every crash costs a restart of the engine or a timeout."""


class Search:
    """A search for the causes of all differences among some inputs. It runs as soon as it is created.

    A pack is an input that joins many short texts, so that they can be compared at once.
    """

    def __init__(
        self, original: Comparison, inputs: Inputs, diagnoses: Sequence[Diagnosis], *, all_ordinary: bool = False
    ) -> None:
        self.original = original
        self.comparison = original  # with every cause that has been found set aside
        self.inputs = inputs
        self.diagnoses = diagnoses
        self.all_ordinary = all_ordinary
        self.texts = list(dict.fromkeys([*inputs.singles, *inputs.packs]))
        self.unopened_packs = dict(inputs.packs)
        self.rarities: dict[str, Rarity] = {}
        self.pending: dict[str, Difference] = {}  # by input: the differences that are still to be explained
        self.explained: dict[tuple[str, str], Fault] = {}
        self.guessed: set[tuple[str, str]] = set()  # the keys of `explained` whose edits are guesses
        self.refuted_guesses: set[str] = set()
        self.unexplained: list[tuple[Rarity, Difference]] = []
        self.unexplained_inputs: list[str] = []  # what those differences were shrunk from
        self.unexplained_counts: Counter[Rarity] = Counter()
        self.crashes: dict[str, Fault] = {}  # by input
        self.gave_up = False
        self.add(self.texts)

    def add(self, texts: list[str]) -> None:
        """Compare more texts, and look for the cause of each difference."""
        try:
            self.pending = self._differences(texts)
            rounds = 0
            while self.pending:
                text = min(self.pending, key=self._priority)
                if text in self.unopened_packs:
                    # The pack itself stays pending, in case its members differ only when they are joined.
                    del self.unopened_packs[text]
                    self.pending |= self._differences(text.split(SEPARATOR))
                else:
                    rounds += 1
                    self._investigate(text, give_up=rounds > _MOST_ROUNDS)
        except _TooManyCrashesError:
            self.gave_up = True

    def faults(self) -> list[Fault]:
        faults = []
        if self.gave_up:  # the inputs that were never compared must not pass
            faults += [replace(crash, grade=FAIL) for crash in self.crashes.values()]
        unexplained = list(self._unexplained_faults())
        # A guess that leaves ordinary text differing may only be nearer to the right value.
        doubted = self.guessed if any(fault.grade is FAIL for fault in unexplained) else set()
        for key, fault in self.explained.items():
            faults.append(fault.with_proof(Proof.NOT_CURED) if key in doubted else fault)
        return worst_of_each([*faults, *unexplained, *self.crashes.values()])

    def rarity(self, text: str) -> Rarity:
        if self.all_ordinary:
            return Rarity.ORDINARY
        if text not in self.rarities:
            if text in self.unopened_packs:
                self.rarities[text] = self.unopened_packs[text]
            else:
                self.rarities[text] = rarity_for_model(self.original.model, text)
        return self.rarities[text]

    def _priority(self, text: str) -> tuple[int, ...]:
        """Order the inputs so that ordinary, fixed and short texts are looked into first."""
        return self.rarity(text), text in self.inputs.random, text in self.unopened_packs, len(text)

    def _investigate(self, text: str, *, give_up: bool) -> None:
        """Shrink one pending input, and set it aside together with all the others that have the same cause."""
        text_rarity = self.rarity(text)
        minimal = self._shrunk(self.pending[text], text_rarity)
        how_rare = min(self.rarity(minimal.text), text_rarity)
        if not give_up and (confirmed := self._explain(minimal)):
            explanation, rest = confirmed
            self._record(explanation, rest, text, minimal, how_rare)
            return
        self.unexplained_inputs.append(text)
        self.unexplained.append((how_rare, minimal))
        self.unexplained_counts[text_rarity] += 1
        del self.pending[text]
        if give_up:
            self.pending.clear()  # none of them is more ordinary than this text, so its grade stands for theirs
        elif self.unexplained_counts[text_rarity] >= _MOST_UNEXPLAINED:
            self.pending = {other: self.pending[other] for other in self.pending if self.rarity(other) > text_rarity}
        if minimal.text:
            self._continue_with(replace(self.comparison, rewrites=(*self.comparison.rewrites, _Removal(minimal.text))))

    def _continue_with(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.pending = self._differences(list(self.pending))

    def _shrunk(self, difference: Difference, rarest: Rarity) -> Difference:
        """Shrink a text. Added tokens stay whole, and it never gets rarer, since that would lower its grade."""
        known = {difference.text: difference}

        def still_differing(candidates: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
            by_text = {"".join(units): units for units in candidates}
            differing = self._differences([text for text in by_text if self.rarity(text) <= rarest])
            known.update(differing)
            return [by_text[text] for text in differing]

        added_token = self.original.model.vocabulary.added_token_pattern.pattern
        units = re.findall(f"{added_token}|.", difference.text, re.DOTALL)
        return known["".join(shrink(units, still_differing))]

    def _explain(self, minimal: Difference) -> tuple[Explanation, Comparison] | None:
        """Return the first explanation that its experiment confirms, and the comparison with that cause set aside."""
        for diagnosis in self.diagnoses:
            for explanation in diagnosis(self.comparison, minimal):
                if explanation.is_guess and _edits_key(explanation) in self.refuted_guesses:
                    continue
                if rest := self.comparison.try_explanation(explanation, partial(self._confirm, explanation, minimal)):
                    return explanation, rest
        return None

    def _confirm(self, explanation: Explanation, minimal: Difference, rest: Comparison) -> Comparison | None:
        """Return `rest`, the comparison with this cause set aside, if it ends the difference and does no harm."""
        # The corpus is small and telling, and a guess that breaks it need never be tried again.
        if explanation.is_guess and self._breaks_some(rest, fixed_corpus()):
            self.refuted_guesses.add(_edits_key(explanation))
            if rest.backend is not self.comparison.backend:
                rest.backend.unload()
            return None
        if rest.differences([minimal.text]) or (explanation.is_guess and self._breaks_some(rest, self.texts)):
            return None
        return rest

    def _breaks_some(self, rest: Comparison, texts: list[str]) -> bool:
        """Tell whether `rest` differs on some ordinary text on which the present comparison agrees."""
        ordinary = [text for text in texts if self.rarity(text) is Rarity.ORDINARY and text not in self.crashes]
        # Most guesses break the first few, and some engines take milliseconds a text under a strange split.
        for part in (ordinary[:_FIRST_FEW], ordinary[_FIRST_FEW:]):
            differing = list(rest.differences(part))
            if len(self.comparison.differences(differing)) < len(differing):
                return True
        return False

    def _record(
        self, explanation: Explanation, rest: Comparison, text: str, minimal: Difference, how_rare: Rarity
    ) -> None:
        """Keep the fault of an explanation that was confirmed on `minimal`, and go on with `rest`."""
        were_pending = self.pending
        comparison = self.comparison
        self._continue_with(rest)
        cured = {other: difference for other, difference in were_pending.items() if other not in self.pending}
        shown = [minimal]
        if realistic := self._most_realistic(cured, minimal):
            shown.append(realistic)
        examples = [self._example(difference, comparison) for difference in shown]
        fault = explanation.confirmed_fault(how_rare.status, examples)
        fault = replace(fault, private=self.inputs.source_of([text, *cured]))

        edited_fields = [(edit.file, edit.key) for edit in fault.fix.edits]
        key = (fault.code, str(edited_fields)) if edited_fields else fault.identity
        self.explained[key] = _merged(self.explained[key], fault) if key in self.explained else fault
        if explanation.is_guess and edited_fields:
            self.guessed.add(key)

    def _most_realistic(self, cured: dict[str, Difference], minimal: Difference) -> Difference | None:
        """Choose a second example, which shows the fault in text that someone might really write."""

        def oddness(difference: Difference) -> tuple[int, ...]:
            word_count = min(len(difference.text.split()), 4)
            return self.rarity(difference.text), -word_count, len(difference.text)

        candidates = []
        for text, difference in cured.items():
            is_fitting = len(difference.text) in _REALISTIC_LENGTH and difference.text != minimal.text
            if is_fitting and text not in self.inputs.random:
                candidates.append(difference)
        return min(candidates, key=oddness, default=None)

    def _example(self, difference: Difference, found_by: Comparison) -> Example:
        """Show what the unedited files give for this text if they differ on it too, else what `found_by` gave."""
        with suppress(EngineError):
            if as_released := self.original.differences([difference.text]).get(difference.text):
                return self.original.example(as_released)
        return found_by.example(difference)

    def _unexplained_faults(self) -> Iterator[Fault]:
        # A text that two causes hit is explained by neither alone, but agrees once both are set aside.
        rewrites = tuple(rewrite for rewrite in self.comparison.rewrites if not isinstance(rewrite, _Removal))
        final = replace(self.comparison, rewrites=rewrites)
        by_rarity: dict[Rarity, list[Difference]] = {}
        for how_rare, difference in self.unexplained:
            if final.differences([difference.text]):
                by_rarity.setdefault(how_rare, []).append(difference)
        for how_rare, differences in sorted(by_rarity.items()):
            fault_class = UnexplainedInOrdinaryText if how_rare is Rarity.ORDINARY else UnexplainedInRareText
            yield fault_class(
                grade=how_rare.status,
                engine=final.engine,
                how_rare=how_rare,
                symptom=final.unexplained(),
                texts=tuple(difference.text for difference in differences),
                examples=tuple(self._example(difference, final) for difference in differences[:3]),
                private=self.inputs.source_of(self.unexplained_inputs),
            )

    def _differences(self, texts: list[str]) -> dict[str, Difference]:
        differences: dict[str, Difference] = {}
        for start in range(0, len(texts), _CHUNK):
            chunk = [text for text in texts[start : start + _CHUNK] if text not in self.crashes]
            differences |= self._compare_past_crashes(chunk)
        return differences

    def _compare_past_crashes(self, texts: list[str]) -> dict[str, Difference]:
        """Return the differences among these texts. A text on which an engine dies is recorded and left out."""
        try:
            return self.comparison.differences(texts)
        except EngineError as error:
            if len(texts) <= 1:
                error.input = texts[0]
            elif error.input not in texts:
                middle = len(texts) // 2
                return self._compare_past_crashes(texts[:middle]) | self._compare_past_crashes(texts[middle:])
            culprit = error.input
            others = [text for text in texts if text != culprit]
            if culprit in self.unopened_packs:
                crash_count = len(self.crashes)
                differences = self._compare_past_crashes(culprit.split(SEPARATOR))
                if len(self.crashes) > crash_count:  # a member is to blame, and not the pack as a whole
                    return differences | self._compare_past_crashes(others)
            crash = replace(crash_fault(error), private=self.inputs.source_of([culprit]))
            self.crashes[culprit] = crash
            if isinstance(crash, PatternBacktracks) and crash.grade is FAIL:  # each other text would take as long
                raise _TooManyCrashesError from error
            if len(self.crashes) >= _MOST_CRASHES or (error.how == "hung" and len(self.crashes) > 2):
                raise _TooManyCrashesError from error
            return self._compare_past_crashes(others)


class TextProperty(Subject):
    """Continues a search with the texts that Hypothesis draws. `conclude` completes its faults at the end."""

    def __init__(self, search: Search, found: Findings, conclude: Callable[[list[Fault]], list[Fault]]) -> None:
        self.search = search
        self.found = found
        self._conclude = conclude

    def require_alike(self, text: str) -> None:
        """Fail if the two sides differ on this text, for a cause that the search has not found yet."""
        search = self.search
        # An unexplained difference cannot be set aside, so it stands for all text that is at least as rare.
        if search.crashes or any(how_rare <= search.rarity(text) for how_rare, _ in search.unexplained):
            raise UnfitError
        try:
            if search.comparison.differences([text]):
                raise ViolationError
        except EngineError:
            search.add([text])  # this records the crash; shrinking would restart the engine at every step

    def set_aside(self, test: Test, value: str, fault: None) -> None:
        self.search.add([value])

    def finish(self, test: Test) -> None:
        self.found.extend(self._conclude(self.search.faults()))


def rarity_for_model(model: Model, text: str) -> Rarity:
    """Judge how rare a text is. The model's added tokens are ordinary, whatever characters they are made of."""
    return rarity(model.vocabulary.added_token_pattern.sub("M", text))


def _merged(earlier: Fault, later: Fault) -> Fault:
    """Join two faults that have one code and edit the same fields, at the worse of their grades.

    The later one was found on a copy with the earlier one's edits. So only the earlier one describes the real files,
    while the later one's guess has got further and is the fix to give.
    """
    is_worse = later.grade.rank > earlier.grade.rank
    if later.identity == earlier.identity:
        return later if is_worse else earlier
    if is_worse:
        earlier = replace(earlier, grade=later.grade, examples=later.examples, private=later.private)
    if isinstance(earlier, GuessedValue) and isinstance(later, GuessedValue):
        return replace(earlier, expected=later.expected)
    return earlier


def _edits_key(explanation: Explanation) -> str:
    return repr((explanation.fault.fix.edits, explanation.imitating_edits))


@dataclass
class _Removal:
    """A rewrite that sets an unexplained difference aside, by taking its text out of every input."""

    text: str

    def __call__(self, text: str) -> str:
        return text.replace(self.text, "")
