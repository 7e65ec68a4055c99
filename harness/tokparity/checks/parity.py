"""The rules of suites/test_parity.py: comparing an engine's ids, and its decoded text, with the reference's."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tokparity.backends.backend import Backend, Capability, EngineError, Ids, LoadError
from tokparity.causes import DECODING_DIAGNOSES, ID_DIAGNOSES
from tokparity.causes.added_tokens import visibility_faults
from tokparity.causes.gguf_copy import latent_copy_faults
from tokparity.causes.transformers import undecoded_ids
from tokparity.config.plan import EFFORTS
from tokparity.core.errors import InapplicableError, TokparityError
from tokparity.core.faults import FAIL, WARN, Fault, Findings, Fix
from tokparity.core.memo import remembered
from tokparity.core.results import Example, Finding, Place, PrivateSource, Status
from tokparity.core.text import counted, quote
from tokparity.facts.model import Model
from tokparity.facts.texts import chosen_ids, text_inputs, vocabulary_words
from tokparity.facts.tolerance import tolerance
from tokparity.inputs import corpus
from tokparity.inputs.packing import PACK_SIZE, WORD, Inputs
from tokparity.inputs.user_files import Golden
from tokparity.search.comparison import Comparison, Difference, Explanation, id_comparison
from tokparity.search.examples import ids_example, is_crash
from tokparity.search.shrink import shrink
from tokparity.search.text_search import Search, TextProperty, rarity_for_model, search

_WORDS_ALONE = 2000
_MOST_UNEXPLAINED = 4  # of each grade; the fault for them stands for the rest too


class GoldenDiffers(Fault, code="golden-differs", grade=FAIL):
    """The tokenizer does not give the ids that the `golden:` file pins."""

    hurts = "Whoever relies on the pinned ids, such as a model or a data set that was made with them."
    advice = (
        "Restore the tokenizer that the ids were taken from. If the change is meant, "
        "write the new ids into the `golden:` file."
    )

    source: str
    count: int
    total: int
    text: str

    def summary(self) -> str:
        return f"the ids changed for {self.count} of {counted(self.total, 'pinned string')}, such as {quote(self.text)}"

    def cause(self) -> str:
        return f"{self.place}: its ids are not those that {self.source} gives"

    def proposed_fix(self) -> Fix:
        return Fix("restore the tokenizer that the ids were taken from, or pin them anew if the change is meant")

    def values(self) -> dict[str, object]:
        return {"source": self.source, "count": self.count}


class UnexplainedDecoding(Fault, code="unexplained-decoding", grade=FAIL, blame="unknown"):
    """An engine decodes the same ids to other text than the model's own tokenizer, for no known cause."""

    hurts = "Users of that engine see other text than the model wrote, where it writes those ids."
    advice = (
        "Compare the entries for those ids in the files that each engine reads. If they are the same, "
        "report the example to the engine's project."
    )

    engine: str
    source: str
    sequences: tuple[Ids, ...]

    def summary(self) -> str:
        return f"replies get different text in {self.engine}: it decodes the same ids differently from {self.source}"

    def cause(self) -> str:
        sequences = ", ".join(str(list(ids)) for ids in self.sequences)
        return f"unexplained: no known cause accounts for how {self.engine} decodes the ids {sequences}"

    def proposed_fix(self) -> Fix:
        return Fix("compare the entries for these ids in the files that each engine reads")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "inputs": [str(list(ids)) for ids in self.sequences]}


def require_other_than(model: Model, reference: Backend, backend: Backend) -> None:
    """Call the check off if the engine is the reference, which cannot be compared with itself."""
    if backend is reference:
        if not model.entry.reference:
            model.backend(backend.format.readers[0])  # if a better reference is missing, this skips the check instead
        raise InapplicableError(f"{backend.kind.title} is what the other engines are compared with")


def id_differences(
    model: Model, backend: Backend, inputs: Inputs, *, reference: Backend | None = None, all_ordinary: bool = False
) -> list[Fault]:
    """Encode the inputs with the engine and with the reference, and return a fault for each cause of other ids."""
    comparison = id_comparison(model, backend, reference)
    return _conclude(comparison, search(comparison, inputs, ID_DIAGNOSES, all_ordinary=all_ordinary))


def parity_of_text(model: Model, backend: Backend, found: Findings) -> TextProperty:
    """Compare the ids of tokparity's own inputs, and return the search for Hypothesis to go on with."""
    require_other_than(model, model.reference, backend)
    comparison = id_comparison(model, backend)
    inputs = text_inputs(model)
    found.inputs = len(inputs)

    def with_latent_faults(faults: list[Fault]) -> list[Fault]:
        codes = {fault.code for fault in faults}
        faults = _conclude(comparison, faults)
        for latent in latent_copy_faults(backend):
            if latent.code not in codes:
                faults.append(replace(latent, grade=WARN, remarks=("no input that was tried shows it",)))
        return faults

    return TextProperty(Search(comparison, inputs, ID_DIAGNOSES), found, with_latent_faults)


def with_share_of_corpus(model: Model, backend: Backend, texts: list[str], faults: list[Fault]) -> list[Fault]:
    """Add to each fault how many of the user's texts get other ids."""
    if not faults or any(map(is_crash, faults)):
        return faults
    differing = id_comparison(model, backend).differences(texts)
    count = sum(text in differing for text in texts)
    share = f"in all, {count:,} of the corpus's {counted(len(texts), 'text')} differ ({count / len(texts):.1%})"
    return [replace(fault, remarks=(*fault.remarks, share)) for fault in faults]


def explain_golden(model: Model, backend: Backend, wrong: list[tuple[Golden, Ids]], total: int) -> Iterator[Fault]:
    """Explain the ids that an engine gave to pinned strings. If the reference is wrong too, the tokenizer changed."""
    file = Path(str(model.entry.golden))
    reference = model.special_reference
    only_in_engine = {}
    in_both = []
    reference_ids = reference.encode([pinned.text for pinned, _ in wrong])
    for (pinned, actual), ids in zip(wrong, reference_ids, strict=True):
        if ids == pinned.ids:
            only_in_engine[pinned.text] = pinned.line
        else:
            in_both.append((pinned, actual))
    inputs = Inputs.from_file(file, only_in_engine)
    yield from id_differences(model, backend, inputs, reference=reference, all_ordinary=True)
    if in_both:
        shown, actual = min(in_both, key=lambda pair: len(pair[0].text))
        example = ids_example(shown.text, shown.ids, actual, source=file.name, reference=backend, backend=backend)
        yield GoldenDiffers(
            place=Place(str(model.entry.golden)),
            source=reference.label,
            count=len(in_both),
            total=total,
            text=shown.text,
            examples=(example,),
            private=PrivateSource.of(file, (pinned.line for pinned, _ in in_both)),
        )


def keep_counterexamples(model: Model, faults: Iterable[Fault | Finding]) -> None:
    """Save the examples of a deep run. Later runs take them for tokparity's own, so private text is left out."""
    if model.plan.profile == "deep":
        texts = (example.text for fault in faults if not fault.private for example in fault.examples)
        corpus.save_counterexamples(model.name, texts)


def _conclude(comparison: Comparison, faults: list[Fault]) -> list[Fault]:
    keep_counterexamples(comparison.model, faults)
    return [_with_odd_one_out(comparison, fault) for fault in faults]


def _with_odd_one_out(comparison: Comparison, fault: Fault) -> Fault:
    """Have all the other engines encode the fault's first example, and name the side that they outvote."""
    if not fault.examples or fault.examples[0].actual is None:
        return fault
    example = fault.examples[0]
    model = comparison.model
    reference = comparison.reference
    has_added_tokens = bool(model.vocabulary.added_tokens_in(example.text))
    with_backend = [comparison.backend]
    with_reference = []
    for column in model.row.columns:
        can_vote = column.kind.tokenizes and (Capability.MARKERS in column.kind.can or not has_added_tokens)
        if can_vote and column.name not in (reference.name, comparison.backend.name):
            with suppress(TokparityError, LoadError, EngineError):
                voter = model.backend(column.name)
                ids = voter.encode([example.text])[0]
                if ids == example.actual:
                    with_backend.append(voter)
                if ids == example.expected:
                    with_reference.append(voter)
    # Engines that read the same file share its faults, so they count as one vote, unless it is the reference's file.
    votes = {voter.name if voter.format.file == reference.format.file else voter.format.file for voter in with_backend}
    # Engines that are built on the reference's library cannot outvote the others.
    if len(votes) > 1 and all(voter.kind.family == reference.kind.name for voter in with_reference):
        agreeing = ", ".join(sorted(voter.kind.title for voter in with_backend))
        remarks = (*fault.remarks, f"{reference.label} is the odd one out")
        return replace(fault, odd_one_out=reference.name, remarks=remarks, agreeing=agreeing)
    if with_reference and len(votes) == 1:
        return replace(fault, odd_one_out=comparison.backend.name)
    return fault


@remembered
def id_sequences(model: Model) -> list[Ids]:
    """List what to decode: each id that is in no pack, each added token before a word, and random sequences."""
    ordinary = chosen_ids(model)
    added = sorted(model.vocabulary.added_by_id)
    packed = {token_id for members in id_packs(model).values() for token_id in members}
    sequences: list[Ids] = [(token_id,) for token_id in (*ordinary, *added) if token_id not in packed]
    # An added token can change how the next token is decoded, and finding that must not depend on the seed.
    sequences += [(token_id, *model.reference.encode([" river"])[0]) for token_id in added]
    chance = random.Random(model.plan.seed)

    def random_id() -> int:
        return chance.choice(added if added and chance.random() < 0.2 else ordinary)

    if ordinary:
        for _ in range(EFFORTS[model.plan.profile].random_sequences):
            sequences.append(tuple(random_id() for _ in range(chance.randint(2, 8))))
    return sequences


@remembered
def id_packs(model: Model) -> dict[Ids, list[int]]:
    """Join the ids of words into long sequences, with a digit between them. Map each such pack to its words.

    The first words of the vocabulary are in no pack, so that they show what happens at the ends of a text.
    """
    words = [token_id for token_id, word in vocabulary_words(model).items() if WORD.fullmatch(word)]
    digit = model.reference.encode(["1"])[0][-1:]
    if not digit:
        return {}
    packs = {}
    for start in range(_WORDS_ALONE, len(words), PACK_SIZE):
        members = words[start : start + PACK_SIZE]
        pack = list(digit)
        for token_id in members:
            pack += (token_id, *digit)
        packs[tuple(pack)] = members
    return packs


def expect_sequences(model: Model, backend: Backend) -> None:
    """Let an engine begin to decode the ids on which it will be compared."""
    backend.expect(sequences=[*id_packs(model), *id_sequences(model)])


class _DecodingMismatch(NamedTuple):
    ids: Ids
    expected: str
    actual: str


class DecodingSearch:
    """A search for the reasons why an engine decodes ids differently from the reference."""

    def __init__(self, model: Model, backend: Backend, sequences: list[Ids]) -> None:
        self.model = model
        self.backend = backend
        self.comparison = Comparison(model, model.reference, backend)  # with every cause that was found set aside
        self.unexplained: dict[Status, list[_DecodingMismatch]] = defaultdict(list)
        knows_added_tokens = backend.can(Capability.MARKERS) and model.reference.can(Capability.MARKERS)
        self.can_skip_special = knows_added_tokens and not backend.description.get("always_shows_special")
        left_out = undecoded_ids(backend)
        if not knows_added_tokens:
            left_out.update(model.vocabulary.added_by_id)
        self.sequences = [ids for ids in (*self._opened_packs(), *sequences) if left_out.isdisjoint(ids)]

    def compare_keeping_special(self) -> Iterator[Fault]:
        return self._compare(self.sequences, skip_special=False)

    def compare_skipping_special(self) -> Iterator[Fault]:
        """Find the added tokens that only one side hides, and then compare the sequences that hold none of those."""
        added = self.model.vocabulary.added_by_id
        alone: list[Ids] = [ids for ids in self.sequences if len(ids) == 1 and ids[0] in added]
        misjudged = []
        for ids, expected, actual in _decoded_by_both(self.comparison, alone, skip_special=True):
            if _is_blank(expected) != _is_blank(actual):
                misjudged.append(added[ids[0]])
        yield from visibility_faults(self.model, self.backend, misjudged)
        reported = {token.id for token in misjudged}
        for mismatches in self.unexplained.values():
            reported.update(*(mismatch.ids for mismatch in mismatches))
        rest = [ids for ids in self.sequences if len(ids) > 1 and reported.isdisjoint(ids)]
        yield from self._compare(rest, skip_special=True)

    def unexplained_faults(self) -> Iterator[Fault]:
        for grade, mismatches in self.unexplained.items():
            yield UnexplainedDecoding(
                grade=grade,
                engine=self.comparison.engine,
                source=self.comparison.source,
                sequences=tuple(mismatch.ids for mismatch in mismatches),
                examples=tuple(map(self._example, mismatches[:3])),
            )

    def _opened_packs(self) -> list[Ids]:
        """List the words of each pack that differs, and the pack too, in case it fails only as a whole."""
        packs = id_packs(self.model)
        differing = list(packs)
        with suppress(EngineError):
            results = _decoded_by_both(self.comparison, differing, skip_special=False)
            differing = [pack for pack, expected, actual in results if expected.lstrip() != actual.lstrip()]
        return [(token_id,) for pack in differing for token_id in packs[pack]] + differing

    def _compare(self, sequences: list[Ids], *, skip_special: bool) -> Iterator[Fault]:
        def still_differing(candidates: list[Ids]) -> list[Ids]:
            return [mismatch.ids for mismatch in _mismatches(self.comparison, candidates, skip_special)]

        pending = _mismatches(self.comparison, sequences, skip_special)
        while pending:
            worst = min(pending, key=lambda mismatch: (-self._grade(mismatch).rank, len(mismatch.ids)))
            pending.remove(worst)
            grade = self._grade(worst)
            minimal = _mismatches(self.comparison, [shrink(worst.ids, still_differing)], skip_special)[0]
            if confirmed := self._explain(minimal, skip_special):
                explanation, self.comparison = confirmed
                yield explanation.confirmed_fault(grade, [self._example(minimal)])
                pending = _mismatches(self.comparison, [mismatch.ids for mismatch in pending], skip_special)
            else:
                self.unexplained[grade].append(minimal)
                pending = [mismatch for mismatch in pending if not set(minimal.ids) <= set(mismatch.ids)]
                if len(self.unexplained[grade]) >= _MOST_UNEXPLAINED:
                    pending = [mismatch for mismatch in pending if self._grade(mismatch) is not grade]

    def _explain(self, mismatch: _DecodingMismatch, skip_special: bool) -> tuple[Explanation, Comparison] | None:
        """Return the first explanation that its experiment confirms, and the comparison with that cause set aside."""

        def confirm(rest: Comparison) -> Comparison | None:
            return None if _mismatches(rest, [mismatch.ids], skip_special) else rest

        difference = Difference(mismatch.expected, mismatch.expected, mismatch.actual)
        for diagnosis in DECODING_DIAGNOSES:
            for explanation in diagnosis(self.comparison, difference):
                if rest := self.comparison.try_explanation(explanation, confirm):
                    return explanation, rest
        return None

    def _grade(self, mismatch: _DecodingMismatch) -> Status:
        return rarity_for_model(self.model, mismatch.expected).status

    def _example(self, mismatch: _DecodingMismatch) -> Example:
        ids, expected, actual = mismatch
        return Example(text=f"ids {list(ids)}", expected=expected, actual=actual, expected_from=self.comparison.source)


def _decoded_by_both(
    comparison: Comparison, sequences: list[Ids], skip_special: bool
) -> Iterable[tuple[Ids, str, str]]:
    """Pair each sequence with the reference's text and the engine's."""
    expected = comparison.reference.decode(sequences, skip_special=skip_special)
    actual = comparison.backend.decode(sequences, skip_special=skip_special)
    return zip(sequences, expected, actual, strict=True)


def _mismatches(comparison: Comparison, sequences: list[Ids], skip_special: bool) -> list[_DecodingMismatch]:
    """List the sequences that the two sides decode differently, apart from harmless ways and known causes."""
    harmless = tolerance(comparison.model)

    def is_alike(ids: Ids, expected: str, actual: str) -> bool:
        if "\ufffd" in expected and len(ids) > 1:
            return True  # engines differ in how much of a run of bytes an invalid one spoils
        if comparison.is_excused(Difference(expected, expected, actual)):
            return True
        if harmless.forgets_spacing:  # a WordPiece that continues no word keeps its ## in some engines
            return harmless.alike(expected.replace("##", ""), actual.replace("##", ""))
        return harmless.alike(expected, actual)

    return [
        _DecodingMismatch(ids, expected, actual)
        for ids, expected, actual in _decoded_by_both(comparison, sequences, skip_special)
        if expected != actual and not is_alike(ids, expected, actual)
    ]


def _is_blank(text: str) -> bool:
    return not text.replace("▁", " ").strip()
