"""Causes in a GGUF's metadata."""

from __future__ import annotations

from collections.abc import Iterator
from operator import methodcaller

from tokparity.analysis.comparison import Comparison, Difference, Explanation
from tokparity.analysis.diagnoses.wording import splits_differently
from tokparity.analysis.gguf_defects import SPLIT_NAMES, copy_faults, kind_fault, stored
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import gguf_place
from tokparity.artifacts.gguf_source import has_exact_scores
from tokparity.backends.backend import Backend
from tokparity.results import Finding, Status
from tokparity.text import quote

# Key, the kinds that read it, the finding's code, and what it switches.
_SWITCHES = (
    ("tokenizer.ggml.add_space_prefix", ("llama", "t5"), "gguf-prefix-space", "the space before the text"),
    ("tokenizer.ggml.remove_extra_whitespaces", ("t5",), "gguf-normalizer", "repeated whitespace"),
    ("tokenizer.ggml.normalizer.nfc", ("gpt2", "bert", "llama"), "gguf-normalizer", "NFC normalization"),
    ("tokenizer.ggml.normalizer.lowercase", ("bert",), "gguf-normalizer", "capital letters"),
    ("tokenizer.ggml.normalizer.strip_accents", ("bert",), "gguf-normalizer", "accents"),
)


def wrong_kind(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if comparison.backend.header and (finding := kind_fault(comparison.backend.release)):
        yield Explanation(finding, is_guess=True)


def copied_wrongly(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Tokens, types, merges, scores or the character map differ from the source's."""
    if comparison.backend.header:
        yield from map(Explanation, copy_faults(comparison.backend.release))


def unseen_differences(backend: Backend) -> Iterator[Finding]:
    """Other merges or scores change some text, even if none of ours."""
    for finding in copy_faults(backend.release) if backend.header else ():
        if finding.code == "gguf-merges-differ" or (
            finding.code == "gguf-scores-differ" and has_exact_scores(backend.release)
        ):
            yield finding.but(status=Status.WARN, summary=f"{finding.summary}, though no input that was tried shows it")


def wrong_switch(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if not (header := comparison.backend.header):
        return
    source = comparison.model.name_of(comparison.reference)
    for key, kinds, code, subject in _SWITCHES:
        for value in (True, False):
            if header.metadata.get(gguf.KIND) in kinds and header.metadata.get(key) != value:
                place = gguf_place(header, key)
                finding = Finding(
                    code=code,
                    status=Status.FAIL,
                    blame="conversion",
                    summary=f"{comparison.backend.kind.title} and {source} disagree on {subject}",
                    cause=stored(header, key),
                    fix=place.advice(value),
                    edits=(place.set_to(value),),
                )
                yield Explanation(finding, is_guess=True)


def wrong_split(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if not (header := comparison.backend.header) or header.metadata.get(gguf.KIND) != "gpt2":
        return
    place = gguf_place(header, gguf.PRE)
    for name in SPLIT_NAMES:
        if name != header.metadata.get(gguf.PRE):
            finding = Finding(
                code="gguf-pre-wrong",
                status=Status.FAIL,
                blame="conversion",
                summary=splits_differently(comparison, difference.text),
                cause=f"{stored(header, gguf.PRE)}, which selects another split than the model's",
                fix=place.advice(name),
                edits=(place.set_to(name),),
            )
            yield Explanation(finding, is_guess=True)


def name_changes_markers(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """llama.cpp makes markers swallow whitespace in the families that it knows by general.name."""
    header = comparison.backend.header
    if header and header.metadata.get("general.name") and comparison.model.vocabulary.markers_in(difference.text):
        place, has_source = gguf_place(header, "general.name"), comparison.backend.release.folder is not None
        finding = Finding(
            code="gguf-name-changes-markers",
            status=Status.FAIL if has_source else Status.NOTE,
            blame="engine",
            summary=f"{comparison.backend.kind.title} drops whitespace beside markers because of the model's name",
            cause=f"{stored(header, 'general.name')}, which names a family whose markers swallow whitespace",
            fix=place.advice("model") if has_source else "none is needed if the model is of that family",
            edits=(place.set_to("model"),),
        )
        yield Explanation(finding)


def retyped_by_name(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """llama.cpp makes control tokens of some names, such as </s>, even where they are ordinary text."""
    header, backend = comparison.backend.header, comparison.backend
    for token_id in difference.actual if header else ():
        text = header.token(token_id) if header else None
        is_stop = token_id in backend.description.get("stops", [])
        if text and is_stop and text not in comparison.model.vocabulary.markers:
            finding = Finding(
                code="token-retyped-by-name",
                status=Status.WARN,
                blame="engine",
                summary=f"{backend.kind.title} treats the ordinary token {quote(text)} as a marker",
                cause=f"{backend.kind.title} knows {quote(text)} by name as the end of a reply",
                fix="keep that text out of prompts; no key of the GGUF changes this",
            )
            yield Explanation(finding, rewrite=methodcaller("replace", text, ""))
