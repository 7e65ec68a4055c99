"""From many differences to a few causes: shrink one, explain it, set that cause aside, and search again."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tokparity.backends.process import EngineError
from tokparity.codes import Code, with_cause_of
from tokparity.core.faults import FAIL, WARN, Fault, Findings, worst_of_each
from tokparity.core.results import Example
from tokparity.core.text import quote
from tokparity.inputs.corpus import fixed_corpus
from tokparity.inputs.packing import SEPARATOR, Inputs
from tokparity.inputs.rarity import Rarity, rarity
from tokparity.search.comparison import Comparison, Diagnosis, Difference, Explanation
from tokparity.search.examples import crash_fault
from tokparity.search.properties import Subject, Test, UnfitError, ViolationError
from tokparity.search.shrink import shrink

_CHUNK = 4000  # inputs in one comparison, which is what a crash makes us repeat
_FEW = 70
_MOST_CRASHES = 12
_MOST_UNEXPLAINED = 6  # of each rarity; the finding for them stands for the rest too
_MOST_ROUNDS = 60
_REALISTIC_LENGTH = range(6, 200)
_RARITIES = {Rarity.ORDINARY: "ordinary text", Rarity.UNUSUAL: "unusual text", Rarity.UNASSIGNED: "unassigned Unicode"}
_UNEXPLAINED = {
    "summary": "{rarity} {symptom}",
    "cause": "unexplained: no known cause accounts for what {engine} does to {inputs}.",
    "fix": "compare the examples across engines with the command below",
    "values": "engine inputs",
    "hurts": "Users of that engine who send text like the examples get other ids, or other text back, with no error.",
    "advice": "Run an example through `tokparity diff` to see which engine stands alone. If the files that each one "
    "reads agree, report the example to that engine's project.",
}

UNEXPLAINED = Code(
    "unexplained", FAIL, "unknown", "Ordinary text gets other ids or is altered, for no known cause."
).says(**_UNEXPLAINED)
UNEXPLAINED_IF_RARE = Code(
    "unexplained-in-rare-text", WARN, "unknown", "Unusual text gets other ids or is altered, for no known cause."
).says(**_UNEXPLAINED)


def search(
    comparison: Comparison, inputs: Inputs, diagnoses: Sequence[Diagnosis], *, all_ordinary: bool = False
) -> list[Fault]:
    return Search(comparison, inputs, diagnoses, all_ordinary=all_ordinary).findings()


class _TooManyCrashesError(Exception):
    pass


class Search:
    """It runs as it is made. `comparison` is then the one with every cause that was found set aside."""

    def __init__(
        self, original: Comparison, inputs: Inputs, diagnoses: Sequence[Diagnosis], *, all_ordinary: bool = False
    ) -> None:
        self.original = self.comparison = original
        self.diagnoses, self.all_ordinary = diagnoses, all_ordinary
        self.inputs, self.random, self.packs = inputs, inputs.random, dict(inputs.packs)
        self.texts = list(dict.fromkeys([*inputs.singles, *inputs.packs]))
        self.pending: dict[str, Difference] = {}
        self.explained: dict[tuple[str, str], Fault] = {}
        self.unexplained: list[tuple[Rarity, Difference]] = []
        self.unexplained_texts: list[str] = []  # the inputs that those were shrunk from
        self.crashes: dict[str, Fault] = {}
        self.attempts: Counter[Rarity] = Counter()
        self.guessed: set[tuple[str, str]] = set()
        self.refuted: set[str] = set()
        self.rarities: dict[str, Rarity] = {}
        self.gave_up = False
        self.add(self.texts)

    def add(self, texts: list[str]) -> None:
        try:
            self.pending = self.differences(texts)
            rounds = 0
            while self.pending:
                witness = min(self.pending, key=self.priority)
                if witness in self.packs:
                    self.open_pack(witness)
                else:
                    rounds += 1
                    self.investigate(witness, give_up=rounds > _MOST_ROUNDS)
        except _TooManyCrashesError:
            self.gave_up = True

    def findings(self) -> list[Fault]:
        found = Findings()
        if self.gave_up:  # what was not compared must not pass
            found.extend(crash.but(status=FAIL) for crash in self.crashes.values())
        unexplained = list(self.unexplained_findings())
        # A guess that leaves ordinary text differing may only be nearer to the right value.
        doubted = self.guessed if any(item.status is FAIL for item in unexplained) else set()
        found.extend(item.but(proved=False) if key in doubted else item for key, item in self.explained.items())
        found.extend([*unexplained, *self.crashes.values()])
        return worst_of_each(found.faults)

    def rarity(self, text: str) -> Rarity:
        if self.all_ordinary:
            return Rarity.ORDINARY
        if text not in self.rarities:
            # A model's own markers are ordinary, whatever characters they are made of.
            plain = self.original.model.vocabulary.added_token_pattern.sub("M", text) if text not in self.packs else ""
            self.rarities[text] = self.packs.get(text, rarity(plain))
        return self.rarities[text]

    def priority(self, text: str) -> tuple[int, ...]:
        return self.rarity(text), text in self.random, text in self.packs, len(text)

    def open_pack(self, pack: str) -> None:
        """Each member is confirmed alone. The pack stays as a text, in case it differs only when joined."""
        del self.packs[pack]
        self.pending |= self.differences(pack.split(SEPARATOR))

    def investigate(self, witness: str, *, give_up: bool) -> None:
        minimal = self.shrunk(self.pending[witness], self.rarity(witness))
        how_rare = min(self.rarity(minimal.text), self.rarity(witness))
        if not give_up and (confirmed := self.explain(minimal)):
            explanation, rest = confirmed
            before, shown_by = self.pending, self.comparison
            self.set_aside(rest)
            cured = {text: item for text, item in before.items() if text not in self.pending}
            written = [item for text, item in cured.items() if text not in self.random]
            finding = explanation.fault.but(private=self.inputs.source_of([witness, *cured]))
            shown = [minimal, *self.realistic(written, minimal)]
            self.record(replace(explanation, fault=finding), how_rare, shown, shown_by)
            return
        self.unexplained_texts.append(witness)
        self.unexplained.append((how_rare, minimal))
        del self.pending[witness]
        tried = self.rarity(witness)
        self.attempts[tried] += 1
        if give_up:
            self.pending.clear()  # none is more ordinary than this one, so its grade stands for them
        elif self.attempts[tried] >= _MOST_UNEXPLAINED:
            self.pending = {text: item for text, item in self.pending.items() if self.rarity(text) > tried}
        if minimal.text:
            self.set_aside(replace(self.comparison, rewrites=(*self.comparison.rewrites, _Removal(minimal.text))))

    def set_aside(self, rest: Comparison) -> None:
        self.comparison = rest
        self.pending = self.differences(list(self.pending))

    def shrunk(self, difference: Difference, limit: Rarity) -> Difference:
        """Markers stay whole, and the text never gets less ordinary, which would lower its grade."""
        found = {difference.text: difference}

        def still_differing(candidates: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
            texts = {text: units for units in candidates if self.rarity(text := "".join(units)) <= limit}
            differing = self.differences(list(texts))
            found.update(differing)
            return [texts[text] for text in differing]

        pattern = self.original.model.vocabulary.added_token_pattern.pattern
        return found["".join(shrink(re.findall(f"{pattern}|.", difference.text, re.DOTALL), still_differing))]

    def explain(self, minimal: Difference) -> tuple[Explanation, Comparison] | None:
        for diagnosis in self.diagnoses:
            for explanation in diagnosis(self.comparison, minimal):
                is_refuted = explanation.is_guess and _experiment(explanation) in self.refuted
                test = partial(self.confirmed, explanation, minimal)
                if not is_refuted and (rest := self.comparison.without(explanation, test)):
                    return explanation, rest
        return None

    def confirmed(self, explanation: Explanation, minimal: Difference, rest: Comparison) -> Comparison | None:
        # The corpus is small and telling, and a guess that breaks it need never be tried again.
        if explanation.is_guess and self.breaks_some(rest, fixed_corpus()):
            self.refuted.add(_experiment(explanation))
            if rest.backend is not self.comparison.backend:
                rest.backend.unload()
            return None
        if rest.differences([minimal.text]) or (explanation.is_guess and self.breaks_some(rest, self.texts)):
            return None
        return rest

    def breaks_some(self, rest: Comparison, texts: list[str]) -> bool:
        """Whether some ordinary text that agrees now would differ."""
        ordinary = [text for text in texts if self.rarity(text) is Rarity.ORDINARY and text not in self.crashes]
        # Most guesses break the first few, and some engines take milliseconds a text under a strange split.
        broken = (list(rest.differences(part)) for part in (ordinary[:_FEW], ordinary[_FEW:]))
        return any(len(self.comparison.differences(texts)) < len(texts) for texts in broken)

    def realistic(self, cured: list[Difference], minimal: Difference) -> list[Difference]:
        fitting = [item for item in cured if len(item.text) in _REALISTIC_LENGTH and item.text != minimal.text]
        return sorted(
            fitting, key=lambda item: (self.rarity(item.text), -min(len(item.text.split()), 4), len(item.text))
        )[:1]

    def record(self, explanation: Explanation, how_rare: Rarity, shown: list[Difference], shown_by: Comparison) -> None:
        finding = explanation.fault
        finding = finding.but(
            status=min(finding.status, how_rare.status, key=lambda status: status.rank),
            examples=tuple(self.example(difference, shown_by) for difference in shown),
            proved=bool(finding.edits),
        )
        # A second value for the same key has got further than the first, so its fix is the one to give.
        fields = str([(edit.file, edit.key) for edit in finding.edits])
        key = (finding.code, fields) if finding.edits else finding.identity
        if earlier := self.explained.get(key):
            worse = max(earlier, finding, key=lambda item: item.status.rank)
            finding = with_cause_of(worse, earlier).but(fix=finding.fix.text, edits=finding.edits)
        self.explained[key] = finding
        self.guessed |= {key} if explanation.is_guess else set()

    def example(self, difference: Difference, shown_by: Comparison) -> Example:
        """What the user's own files give, where they show the difference too."""
        with suppress(EngineError):
            if as_released := self.original.differences([difference.text]).get(difference.text):
                return self.original.example(as_released)
        return shown_by.example(difference)

    def unexplained_findings(self) -> Iterator[Fault]:
        # A text that two causes hit is explained by neither alone, but agrees once both are set aside.
        kept = tuple(rewrite for rewrite in self.comparison.rewrites if not isinstance(rewrite, _Removal))
        final = replace(self.comparison, rewrites=kept)
        left = [(how_rare, item) for how_rare, item in self.unexplained if final.differences([item.text])]
        for how_rare in sorted({how_rare for how_rare, _ in left}):
            items = [item for rare, item in left if rare == how_rare]
            finding = final.finding(
                UNEXPLAINED if how_rare is Rarity.ORDINARY else UNEXPLAINED_IF_RARE,
                symptom=final.unexplained(),
                rarity=_RARITIES[how_rare],
                inputs=[quote(item.text, limit=24) for item in items],
            )
            yield finding.but(
                status=how_rare.status,
                examples=tuple(self.example(item, final) for item in items[:3]),
                private=self.inputs.source_of(self.unexplained_texts),
            )

    def differences(self, texts: list[str]) -> dict[str, Difference]:
        found: dict[str, Difference] = {}
        for start in range(0, len(texts), _CHUNK):
            found |= self.surviving([text for text in texts[start : start + _CHUNK] if text not in self.crashes])
        return found

    def surviving(self, texts: list[str]) -> dict[str, Difference]:
        """The differences among these texts, less those on which an engine dies."""
        try:
            return self.comparison.differences(texts)
        except EngineError as error:
            if len(texts) > 1 and error.input not in texts:
                return self.surviving(texts[: len(texts) // 2]) | self.surviving(texts[len(texts) // 2 :])
            culprit = error.input = error.input if len(texts) > 1 else texts[0]
            others = [text for text in texts if text != culprit]
            if culprit in self.packs:
                known = len(self.crashes)
                found = self.surviving(culprit.split(SEPARATOR))
                if len(self.crashes) > known:
                    return found | self.surviving(others)
            crash = self.crashes[culprit] = crash_fault(error).but(private=self.inputs.source_of([culprit]))
            if crash.blame == "model" and crash.status is FAIL:  # the texts that are left would each take as long
                raise _TooManyCrashesError from error
            if len(self.crashes) >= _MOST_CRASHES or (error.how == "hung" and len(self.crashes) > 2):
                raise _TooManyCrashesError from error
            return self.surviving(others)


def _experiment(explanation: Explanation) -> str:
    return repr((explanation.fault.edits, explanation.imitating_edits))


@dataclass
class _Removal:
    """Sets an unexplained difference aside by taking its text out of every input."""

    text: str

    def __call__(self, text: str) -> str:
        return text.replace(self.text, "")


class TextProperty(Subject):
    def __init__(self, search: Search, found: Findings, concluded: Callable[[list[Fault]], list[Fault]]) -> None:
        self.search, self.found, self._concluded = search, found, concluded

    def require_alike(self, text: str) -> None:
        """Apart from the causes that are known by now."""
        search = self.search
        # What is unexplained cannot be set aside, and stands for all text that is no more ordinary.
        if search.crashes or any(how_rare <= search.rarity(text) for how_rare, _ in search.unexplained):
            raise UnfitError
        try:
            if search.comparison.differences([text]):
                raise ViolationError
        except EngineError:
            search.add([text])  # which records it; shrinking would restart the engine at every step

    def set_aside(self, test: Test, value: str, fault: None) -> None:
        self.search.add([value])

    def finish(self, test: Test) -> None:
        self.found.extend(self._concluded(self.search.findings()))
