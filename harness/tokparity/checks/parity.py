"""The rules of suites/test_parity.py."""

import random
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tokparity.backends.backend import Backend, Capability, EngineError, Ids, LoadError
from tokparity.causes import DECODING_DIAGNOSES, ID_DIAGNOSES
from tokparity.causes.added_tokens import visibility_faults
from tokparity.causes.gguf_copy import latent_copy_faults
from tokparity.causes.transformers import removed_by_class, undecoded_ids
from tokparity.codes import Code
from tokparity.config.plan import EFFORTS
from tokparity.core.errors import InapplicableError, TokparityError
from tokparity.core.faults import FAIL, WARN, Fault, Findings
from tokparity.core.memo import remembered
from tokparity.core.results import Example, Finding, Place, PrivateSource, Status
from tokparity.core.text import counted
from tokparity.facts.model import Model
from tokparity.facts.texts import chosen_ids, text_inputs, vocabulary_words
from tokparity.facts.tolerance import tolerance
from tokparity.inputs import corpus
from tokparity.inputs.packing import PACK_SIZE, WORD, Inputs
from tokparity.inputs.rarity import rarity
from tokparity.inputs.user_files import Golden
from tokparity.release.terms import AddedToken
from tokparity.search.comparison import Comparison, Difference, id_comparison
from tokparity.search.examples import ids_example, is_crash
from tokparity.search.shrink import shrink
from tokparity.search.text_search import Search, TextProperty, search

GOLDEN_DIFFERS = Code(
    "golden-differs", FAIL, "model", "The tokenizer does not give the ids that the `golden:` file pins."
).says(
    summary="the ids changed for {count} of {total|counted('pinned string')}, such as {text|quoted}",
    cause="{place}: its ids are not those that {source} gives",
    fix="restore the tokenizer that the ids were taken from, or pin them anew if the change is meant",
    values="source",
    hurts="Whoever relies on the pinned ids, such as a model or a data set that was made with them.",
    advice="Restore the tokenizer that the ids were taken from. If the change is meant, "
    "write the new ids into the `golden:` file.",
)


def require_other_than(model: Model, reference: Backend, backend: Backend) -> None:
    if backend is reference:
        if not model.entry.reference:
            model.backend(backend.format.readers[0])  # if a better one is missing, the comparison is skipped for that
        raise InapplicableError(f"{backend.kind.title} is what the other engines are compared with")


def id_differences(
    model: Model, backend: Backend, inputs: Inputs, *, reference: Backend | None = None, all_ordinary: bool = False
) -> list[Fault]:
    comparison = id_comparison(model, backend, reference)
    return _concluded(comparison, search(comparison, inputs, ID_DIAGNOSES, all_ordinary=all_ordinary))


def parity_of_text(model: Model, backend: Backend, found: Findings) -> TextProperty:
    require_other_than(model, model.reference, backend)
    comparison, inputs = id_comparison(model, backend), text_inputs(model)
    found.inputs = len(inputs)
    return TextProperty(Search(comparison, inputs, ID_DIAGNOSES), found, partial(_with_unseen_faults, comparison))


def _concluded(comparison: Comparison, found: list[Fault]) -> list[Fault]:
    findings = [_with_odd_one_out(comparison, item) for item in found]
    keep_counterexamples(comparison.model, findings)
    return findings


def _with_unseen_faults(comparison: Comparison, found: list[Fault]) -> list[Fault]:
    """The differences between the files that no input happened to show."""
    codes = {finding.code for finding in found}
    return _concluded(comparison, found) + [
        finding.but(status=WARN, remarks=(*finding.remarks, "no input that was tried shows it"))
        for finding in latent_copy_faults(comparison.backend)
        if finding.code not in codes
    ]


def corpus_differences(model: Model, backend: Backend, inputs: Inputs) -> list[Fault]:
    findings, texts = id_differences(model, backend, inputs, all_ordinary=True), inputs.singles
    if not findings or any(map(is_crash, findings)):
        return findings
    differing = id_comparison(model, backend).differences(texts)
    count = sum(text in differing for text in texts)
    share = f"{count:,} of the corpus's {counted(len(texts), 'text')} differ ({count / len(texts):.1%})"
    return [finding.but(remarks=(*finding.remarks, f"in all, {share}")) for finding in findings]


def golden_differences(model: Model, backend: Backend, golden: list[Golden]) -> Iterator[Fault]:
    """Where the reference gives the pinned ids, the difference is diagnosed as any other."""
    file, reference = Path(str(model.entry.golden)), model.special_reference
    if not backend.can(Capability.MARKERS):
        golden = [pinned for pinned in golden if not model.vocabulary.added_tokens_in(pinned.text)]
    texts = [pinned.text for pinned in golden]
    results = zip(golden, backend.encode(texts), reference.encode(texts), strict=True)
    wrong = [(pinned, actual, by_reference) for pinned, actual, by_reference in results if actual != pinned.ids]
    here_only = {pinned.text: pinned.line for pinned, _, by_reference in wrong if by_reference == pinned.ids}
    yield from id_differences(model, backend, Inputs.from_file(file, here_only), reference=reference, all_ordinary=True)
    if both := [(pinned, actual) for pinned, actual, by_reference in wrong if by_reference != pinned.ids]:
        (text, ids, _), actual = min(both, key=lambda pair: len(pair[0].text))
        words = {"count": len(both), "total": len(golden), "text": text, "source": reference.label}
        yield GOLDEN_DIFFERS.at(Place(str(model.entry.golden)), **words).but(
            examples=(ids_example(text, ids, actual, source=file.name, reference=backend, backend=backend),),
            private=PrivateSource.of(file, (pinned.line for pinned, _ in both)),
        )


def keep_counterexamples(model: Model, findings: Iterable[Fault | Finding]) -> None:
    """Later runs take these for tokparity's own inputs, so the user's private text is not kept."""
    if model.plan.profile == "deep":
        examples = (example for finding in findings if not finding.private for example in finding.examples)
        corpus.save_counterexamples(model.name, (example.text for example in examples))


def _with_odd_one_out(comparison: Comparison, finding: Fault) -> Fault:
    """Engines vote on the first example. The readers of one other file have one vote between them, since they share
    its faults, and those built on the reference's library cannot outvote the others."""
    if not finding.examples or (example := finding.examples[0]).actual is None:
        return finding
    model, reference, backend = comparison.model, comparison.reference, comparison.backend
    has_added_tokens = bool(model.vocabulary.added_tokens_in(example.text))
    with_backend, with_reference = [backend], []
    for column in model.row.columns:
        can_vote = column.kind.tokenizes and (Capability.MARKERS in column.kind.can or not has_added_tokens)
        if can_vote and column.name not in (reference.name, backend.name):
            with suppress(TokparityError, LoadError, EngineError):
                ids = (voter := model.backend(column.name)).encode([example.text])[0]
                with_backend += [voter] * (ids == example.actual)
                with_reference += [voter] * (ids == example.expected)
    votes = {voter.name if voter.format.file == reference.format.file else voter.format.file for voter in with_backend}
    if len(votes) > 1 and all(voter.kind.family == reference.kind.name for voter in with_reference):
        others = ", ".join(sorted(voter.kind.title for voter in with_backend))
        remarks = (*finding.remarks, f"{reference.label} is the odd one out")
        return finding.but(odd_one_out=reference.name, remarks=remarks, agreeing=others)
    return finding.but(odd_one_out=backend.name) if with_reference and len(votes) == 1 else finding


_WORDS_ALONE = 2000
_MOST_UNEXPLAINED = 4  # of each grade; the finding for them stands for the rest too

UNEXPLAINED = Code(
    "unexplained-decoding",
    FAIL,
    "unknown",
    "An engine decodes the same ids to other text than the model's own tokenizer, for no known cause.",
    values="engine inputs",
).says(
    summary="replies get other text in {engine}: it decodes the same ids differently from {source}",
    cause="unexplained: no known cause accounts for how {engine} decodes the ids {inputs}",
    fix="compare the entries for these ids in the files that each engine reads",
    hurts="Users of that engine see other text than the model wrote, where it writes those ids.",
    advice="Compare the entries for those ids in the files that each engine reads. If they are the same, "
    "report the example to the engine's project.",
)


class _Mismatch(NamedTuple):
    ids: Ids
    expected: str
    actual: str


_Unexplained = defaultdict[Status, list[_Mismatch]]


@remembered
def id_sequences(model: Model) -> list[Ids]:
    """Every id that is in no pack alone, each marker before a word, then random sequences, rich in markers."""
    ordinary, markers = chosen_ids(model), sorted(model.vocabulary.added_by_id)
    packed = {token_id for members in id_packs(model).values() for token_id in members}
    chance = random.Random(model.plan.seed)
    lengths = (chance.randint(2, 8) for _ in range(EFFORTS[model.plan.profile].random_sequences if ordinary else 0))
    pools = ((markers if markers and chance.random() < 0.2 else ordinary for _ in range(size)) for size in lengths)
    sequences = [tuple(map(chance.choice, pool)) for pool in pools]
    # A marker can change how what follows it is decoded, and finding that must not depend on the seed.
    pairs = [(marker, *model.reference.encode([" river"])[0]) for marker in markers]
    return [(token_id,) for token_id in (*ordinary, *markers) if token_id not in packed] + pairs + sequences


@remembered
def id_packs(model: Model) -> dict[Ids, list[int]]:
    """Words, each between digits. The first stay alone, to show what happens at the ends of a text."""
    words = [token_id for token_id, word in vocabulary_words(model).items() if WORD.fullmatch(word)][_WORDS_ALONE:]
    digit, packs = model.reference.encode(["1"])[0][-1:], range(0, len(words), PACK_SIZE)
    members = (words[start : start + PACK_SIZE] for start in packs if digit)
    return {(*digit, *(one for token_id in pack for one in (token_id, *digit))): pack for pack in members}


def _of_differing_packs(model: Model, backend: Backend) -> list[Ids]:
    """Each member alone, and the pack too, in case it differs or kills the engine only when joined."""
    packs, differing = id_packs(model), list(id_packs(model))
    with suppress(EngineError):
        results = zip(packs, model.reference.decode(differing), backend.decode(differing), strict=True)
        differing = [pack for pack, wanted, got in results if wanted.lstrip() != got.lstrip()]
    return [(token_id,) for pack in differing for token_id in packs[pack]] + differing


def decoding_differences(model: Model, backend: Backend, sequences: list[Ids]) -> Iterator[Fault]:
    reference, markers = model.reference, model.vocabulary.added_by_id
    knows_added_tokens = backend.can(Capability.MARKERS) and reference.can(Capability.MARKERS)
    left_out = undecoded_ids(backend) | (set() if knows_added_tokens else set(markers))
    sequences = [ids for ids in (*_of_differing_packs(model, backend), *sequences) if left_out.isdisjoint(ids)]
    yield from removed_by_class(backend)
    comparison, unexplained = Comparison(model, reference, backend), _Unexplained(list)
    comparison = yield from _explained(comparison, sequences, unexplained, skip_special=False)
    if knows_added_tokens and not backend.description.get("always_shows_special"):
        alone = [markers[ids[0]] for ids in sequences if ids[1:] == () and ids[0] in markers]
        misjudged = _misjudged_added_tokens(comparison, alone)
        yield from visibility_faults(model, backend, misjudged)
        wrong = {marker.id for marker in misjudged}.union(*(one.ids for some in unexplained.values() for one in some))
        mixed = [ids for ids in sequences if len(ids) > 1 and wrong.isdisjoint(ids)]
        yield from _explained(comparison, mixed, unexplained, skip_special=True)
    for grade, items in unexplained.items():
        finding = comparison.finding(UNEXPLAINED, inputs=[str(list(item.ids)) for item in items])
        yield finding.but(status=grade, examples=_examples(comparison, items[:3]))


def _mismatches(comparison: Comparison, sequences: list[Ids], skip_special: bool) -> list[_Mismatch]:
    harmless = tolerance(comparison.model)
    expected = comparison.reference.decode(sequences, skip_special=skip_special)
    actual = comparison.backend.decode(sequences, skip_special=skip_special)

    def same(ids: Ids, wanted: str, got: str) -> bool:
        if "\ufffd" in wanted and len(ids) > 1:
            return True  # engines differ in how much of a run of bytes an invalid one spoils
        if any(excuse(Difference(wanted, wanted, got)) for excuse in comparison.excuses):
            return True
        if harmless.forgets_spacing:  # a WordPiece that continues no word keeps its ## in some engines
            wanted, got = wanted.replace("##", ""), got.replace("##", "")
        return harmless.alike(wanted, got)

    results = zip(sequences, expected, actual, strict=True)
    return [_Mismatch(*result) for result in results if result[1] != result[2] and not same(*result)]


def _mismatching(comparison: Comparison, skip_special: bool, sequences: list[Ids]) -> list[Ids]:
    return [item.ids for item in _mismatches(comparison, sequences, skip_special)]


def _explained(
    comparison: Comparison, sequences: list[Ids], unexplained: _Unexplained, *, skip_special: bool
) -> Generator[Fault, None, Comparison]:
    """Returns the comparison with the files corrected as far as that was possible."""
    pending = _mismatches(comparison, sequences, skip_special)
    while pending:
        witness = min(pending, key=lambda item: (-_grade(comparison.model, item).rank, len(item.ids)))
        ids = shrink(witness.ids, partial(_mismatching, comparison, skip_special))
        minimal, grade = _mismatches(comparison, [ids], skip_special)[0], _grade(comparison.model, witness)
        pending.remove(witness)
        if explained := _explain(comparison, minimal, skip_special):
            finding, comparison = explained
            status = min(finding.status, grade, key=lambda status: status.rank)
            yield finding.but(status=status, examples=_examples(comparison, [minimal]), proved=bool(finding.edits))
            pending = _mismatches(comparison, [item.ids for item in pending], skip_special)
        else:
            unexplained[grade].append(minimal)
            pending = [item for item in pending if not set(ids) <= set(item.ids)]
            if len(unexplained[grade]) >= _MOST_UNEXPLAINED:
                pending = [item for item in pending if _grade(comparison.model, item) is not grade]
    return comparison


def _examples(comparison: Comparison, mismatches: list[_Mismatch]) -> tuple[Example, ...]:
    return tuple(
        Example(text=f"ids {list(ids)}", expected=expected, actual=actual, expected_from=comparison.reference.label)
        for ids, expected, actual in mismatches
    )


def _grade(model: Model, mismatch: _Mismatch) -> Status:
    return rarity(model.vocabulary.added_token_pattern.sub("M", mismatch.expected)).status


def _explain(comparison: Comparison, mismatch: _Mismatch, skip_special: bool) -> tuple[Fault, Comparison] | None:
    difference = Difference(mismatch.expected, mismatch.expected, mismatch.actual)

    def agreeing(rest: Comparison) -> Comparison | None:
        return None if _mismatches(rest, [mismatch.ids], skip_special) else rest

    for diagnosis in DECODING_DIAGNOSES:
        for explanation in diagnosis(comparison, difference):
            if rest := comparison.without(explanation, agreeing):
                return explanation.fault, rest
    return None


def _misjudged_added_tokens(comparison: Comparison, markers: list[AddedToken]) -> list[AddedToken]:
    """Those that one side hides and the other shows when special tokens are skipped."""
    sequences = [(marker.id,) for marker in markers]
    expected = comparison.reference.decode(sequences, skip_special=True)
    actual = comparison.backend.decode(sequences, skip_special=True)
    results = zip(markers, expected, actual, strict=True)
    return [marker for marker, wanted, got in results if _is_blank(wanted) != _is_blank(got)]


def _is_blank(text: str) -> bool:
    return not text.replace("▁", " ").strip()
