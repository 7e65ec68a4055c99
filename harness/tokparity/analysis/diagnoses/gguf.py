"""Causes in a GGUF's metadata."""

from __future__ import annotations

from collections.abc import Iterator

from tokparity.analysis.comparison import Comparison, Difference, Explanation
from tokparity.analysis.diagnoses.wording import splits_differently
from tokparity.analysis.gguf_defects import SPLIT_NAMES, copy_faults, kind_fault, stored
from tokparity.analysis.model import LoadError
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import gguf_place
from tokparity.artifacts.gguf_header import GgufHeader
from tokparity.artifacts.gguf_source import has_exact_scores
from tokparity.backends.backend import Backend
from tokparity.backends.registry import NATIVE
from tokparity.errors import UnavailableError
from tokparity.results import Finding, Status

# Key, the kinds that read it, the finding's code, and what it switches.
_SWITCHES = (
    (gguf.SPACE_PREFIX, ("llama", "t5"), "gguf-prefix-space", "the space before the text"),
    (gguf.MERGE_SPACES, ("t5",), "gguf-normalizer", "repeated whitespace"),
    ("tokenizer.ggml.normalizer.nfc", ("t5",), "gguf-normalizer", "NFC normalization"),
    ("tokenizer.ggml.normalizer.lowercase", ("bert",), "gguf-normalizer", "capital letters"),
    ("tokenizer.ggml.normalizer.strip_accents", ("bert",), "gguf-normalizer", "accents"),
)


def _suspect(comparison: Comparison, difference: Difference) -> GgufHeader | None:
    """The GGUF, unless it is the reference too, or says the right thing to an engine that does not listen."""
    if comparison.reference.header or _is_stored_rightly(comparison, difference.text):
        return None
    return comparison.backend.header


def _is_stored_rightly(comparison: Comparison, text: str) -> bool:
    """For engines other than llama.cpp, which defines the format: whether our own rebuild gets the reference's ids."""
    backend = comparison.backend
    if not backend.header or backend.kind.name in ("gguf", NATIVE):
        return False
    try:
        return comparison.model.backend(NATIVE).encode([text]) == comparison.reference.encode([text])
    except (UnavailableError, LoadError):
        return False


def loader_differs(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    header, backend = comparison.backend.header, comparison.backend
    if header and _is_stored_rightly(comparison, difference.text):
        key = gguf.PRE if header.metadata.get(gguf.KIND) == "gpt2" else gguf.KIND
        finding = Finding(
            code="gguf-loader-differs",
            status=Status.FAIL,
            blame="engine",
            summary=splits_differently(comparison, difference.text),
            cause=f"{stored(header, key)}, from which {NATIVE} gets the right ids, "
            f"so {backend.kind.title} builds another tokenizer than the file describes",
            fix=f"give {backend.kind.title} the tokenizer.json of the source, or one from `tokparity export-tokenizer`",
        )
        yield Explanation(finding, excuse=lambda item: _is_stored_rightly(comparison, item.text))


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


def wrong_switch(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if not (header := _suspect(comparison, difference)):
        return
    source = comparison.model.name_of(comparison.reference)
    for key, kinds, code, subject in _SWITCHES:
        for value in (True, False):
            if header.metadata.get(gguf.KIND) in kinds and header.metadata.get(key) != value:
                place = gguf_place(header, key)
                # Where llama.cpp's Unigram merges spaces, it adds the first one whatever the key says.
                is_rescued = key == gguf.SPACE_PREFIX and value and _merges_spaces(header)
                finding = Finding(
                    code=code,
                    status=Status.WARN if is_rescued and comparison.backend.kind.name == NATIVE else Status.FAIL,
                    blame="conversion",
                    summary=f"{comparison.backend.kind.title} and {source} disagree on {subject}",
                    cause=stored(header, key),
                    fix=place.advice(value),
                    edits=(place.set_to(value),),
                )
                yield Explanation(finding, is_guess=True)


def _merges_spaces(header: GgufHeader) -> bool:
    return header.metadata.get(gguf.KIND) == "t5" and bool(header.metadata.get(gguf.MERGE_SPACES))


def wrong_split(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if not (header := _suspect(comparison, difference)) or header.metadata.get(gguf.KIND) != "gpt2":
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
