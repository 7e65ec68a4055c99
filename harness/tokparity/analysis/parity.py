"""Ids against the reference's, and against ids that the user has pinned."""

from __future__ import annotations

from collections.abc import Iterator

from tokparity.analysis.comparison import Comparison, Rewrite
from tokparity.analysis.diagnoses import ID_DIAGNOSES
from tokparity.analysis.diagnoses.gguf import unseen_differences
from tokparity.analysis.findings import ids_example
from tokparity.analysis.model import Model
from tokparity.analysis.search import search
from tokparity.backends.backend import Backend
from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Ids
from tokparity.backends.registry import NATIVE, Capability
from tokparity.errors import InapplicableError
from tokparity.inputs import counterexamples
from tokparity.inputs.packing import Inputs
from tokparity.results import Finding, Status
from tokparity.text import counted, quote


def id_comparison(model: Model, backend: Backend, reference: Backend | None = None) -> Comparison:
    reference = reference or model.reference
    return Comparison(model, reference, backend, rewrites=marker_rewrites(model, reference, backend))


def marker_rewrites(model: Model, *backends: Backend) -> tuple[Rewrite, ...]:
    """Markers are taken out of the text when an engine that does not know them is involved."""
    if all(backend.can(Capability.MARKERS) for backend in backends):
        return ()
    pattern = model.vocabulary.marker_pattern
    return (lambda text: pattern.sub("", text),)


def require_other_than(model: Model, reference: Backend, backend: Backend) -> None:
    if backend is reference:
        if backend.header and not model.entry.reference:
            model.backend(NATIVE)  # if it could not be rebuilt, the comparison is skipped for that reason
        raise InapplicableError("this is the reference")


def id_differences(
    model: Model, backend: Backend, inputs: Inputs, *, reference: Backend | None = None, all_ordinary: bool = False
) -> list[Finding]:
    comparison = id_comparison(model, backend, reference)
    findings = [
        _with_odd_one_out(comparison, item)
        for item in search(comparison, inputs, ID_DIAGNOSES, all_ordinary=all_ordinary)
    ]
    keep_counterexamples(model, findings)
    return findings


def text_differences(model: Model, backend: Backend, inputs: Inputs) -> list[Finding]:
    """Also the differences between the files that no input happened to show."""
    findings = id_differences(model, backend, inputs)
    codes = {finding.code for finding in findings}
    return findings + [finding for finding in unseen_differences(backend) if finding.code not in codes]


def corpus_differences(model: Model, backend: Backend, texts: list[str]) -> list[Finding]:
    findings = id_differences(model, backend, Inputs(texts), all_ordinary=True)
    if not findings or any(finding.code.startswith("engine-") for finding in findings):
        return findings
    differing = id_comparison(model, backend).differences(texts)
    count = sum(text in differing for text in texts)
    share = f"{count:,} of the corpus's {counted(len(texts), 'text')} differ ({count / len(texts):.1%})"
    return [finding.but(summary=f"{finding.summary}; in all, {share}") for finding in findings]


def golden_differences(model: Model, backend: Backend, golden: list[tuple[str, Ids]]) -> Iterator[Finding]:
    """Where the reference gives the pinned ids, the difference is diagnosed as any other."""
    if not backend.can(Capability.MARKERS):
        golden = [(text, ids) for text, ids in golden if not model.vocabulary.markers_in(text)]
    texts = [text for text, _ in golden]
    results = zip(golden, backend.encode(texts), model.marker_reference.encode(texts), strict=True)
    wrong = [(text, ids, actual, by_reference) for (text, ids), actual, by_reference in results if actual != ids]
    backend_alone = [text for text, ids, _, by_reference in wrong if by_reference == ids]
    yield from id_differences(
        model, backend, Inputs(backend_alone), reference=model.marker_reference, all_ordinary=True
    )
    if both := sorted((item for item in wrong if item[1] != item[3]), key=lambda item: len(item[0])):
        text, ids, actual, _ = both[0]
        source = model.name_of(model.marker_reference)
        yield Finding(
            code="golden-differs",
            status=Status.FAIL,
            blame="model",
            summary=f"{len(both)} of {counted(len(golden), 'pinned string')} get other ids, such as {quote(text)}",
            cause=f"{model.entry.golden}: its ids are not those that {source} gives",
            fix="restore the tokenizer that the ids were taken from, or pin them anew if the change is meant",
            examples=(ids_example(text, ids, actual, source="golden", reference=backend, backend=backend),),
        )


def keep_counterexamples(model: Model, findings: list[Finding]) -> None:
    if model.plan.profile == "deep":
        counterexamples.remember(model.name, (example.text for finding in findings for example in finding.examples))


def _with_odd_one_out(comparison: Comparison, finding: Finding) -> Finding:
    """Engines vote on the first example. Those built on the reference's library cannot outvote the others."""
    if not finding.examples or (example := finding.examples[0]).actual is None:
        return finding
    model, reference, backend = comparison.model, comparison.reference, comparison.backend
    has_markers = bool(model.vocabulary.markers_in(example.text))
    votes: dict[str, Ids] = {}
    independent = set()
    for other in model.loaded_backends():
        if other.name not in (reference.name, backend.name) and (other.can(Capability.MARKERS) or not has_markers):
            try:
                votes[other.name] = other.encode([example.text])[0]
            except EngineError:
                continue
            if other.kind.family != reference.kind.name:
                independent.add(other.name)
    with_backend = [name for name, ids in votes.items() if ids == example.actual]
    with_reference = {name for name, ids in votes.items() if ids == example.expected}
    if with_backend and not with_reference & independent:
        others = ", ".join(sorted([backend.name, *with_backend]))
        summary = f"{finding.summary}; {others} agree, so {model.name_of(reference)} is the odd one out"
        return finding.but(odd_one_out=reference.name, summary=summary)
    return finding.but(odd_one_out=backend.name) if with_reference and not with_backend else finding
