"""Ids against the reference's, and against ids that the user has pinned."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from tokparity.backends.backend import Backend, Capability, EngineError, LoadError
from tokparity.causes import ID_DIAGNOSES
from tokparity.causes.gguf_copy import latent_copy_faults
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError, TokparityError
from tokparity.core.faults import FAIL, WARN, Fault, Findings
from tokparity.core.results import Finding, Place, PrivateSource
from tokparity.core.text import counted
from tokparity.facts.model import Model
from tokparity.facts.texts import text_inputs
from tokparity.inputs import counterexamples
from tokparity.inputs.packing import Inputs
from tokparity.inputs.user_files import Golden
from tokparity.search.comparison import Comparison, id_comparison
from tokparity.search.examples import ids_example, is_crash
from tokparity.search.text_property import TextProperty
from tokparity.search.text_search import Search, search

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
        counterexamples.remember(model.name, (example.text for example in examples))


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
