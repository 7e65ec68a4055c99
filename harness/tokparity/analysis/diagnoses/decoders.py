"""Causes of text that decodes wrongly from the right ids."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokparity.analysis.comparison import Comparison, Difference, Explanation
from tokparity.analysis.diagnoses.pipeline import reads_folder
from tokparity.analysis.gguf_defects import stored
from tokparity.analysis.saved_settings import cleanup_finding
from tokparity.artifacts import folder as hf
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts import pipeline
from tokparity.artifacts.byte_level import marker_guards
from tokparity.artifacts.declarations import Place, gguf_place
from tokparity.results import Finding, Status
from tokparity.text import counted, listing, quote

_CLEAN_SPACES = "tokenizer.ggml.clean_spaces"
_BYTE_LEVEL: hf.Json = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
_SPACES = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
_BYTE_FALLBACK: hf.Json = {"type": "Sequence", "decoders": [_SPACES, {"type": "ByteFallback"}, {"type": "Fuse"}]}


def cleaned_spaces(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if difference.actual.count(" ") >= difference.expected.count(" ") + 2:
        return
    backend = comparison.backend
    if (header := backend.header) and header.metadata.get(_CLEAN_SPACES) is not False:
        place = gguf_place(header, _CLEAN_SPACES)
        finding = Finding(
            code="decoding-removes-spaces",
            status=Status.WARN,
            blame="conversion",
            summary="llama_detokenize drops spaces before punctuation; streamed replies are not affected",
            cause=f"{stored(header, _CLEAN_SPACES)}, which for this tokenizer turns the clean-up on",
            fix=place.advice(False),
            edits=(place.set_to(False),),
        )
        yield Explanation(finding)
    if backend.kind.reads == "folder" and backend.release.folder:
        yield Explanation(cleanup_finding(backend.release.folder))


def stripped_prefix_space(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """A byte-level GGUF adds no space whatever the key says, and llama_detokenize still takes one off."""
    header = comparison.backend.header
    if header and header.metadata.get(gguf.KIND) == "gpt2" and header.metadata.get(gguf.SPACE_PREFIX):
        place = gguf_place(header, gguf.SPACE_PREFIX)
        finding = Finding(
            code="gguf-prefix-space",
            status=Status.FAIL,
            blame="conversion",
            summary=f"{comparison.backend.kind.title} drops the space at the start of decoded text",
            cause=stored(header, gguf.SPACE_PREFIX),
            fix=place.advice(False),
            edits=(place.set_to(False),),
        )
        yield Explanation(finding)


def swallowed_whitespace(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    vocabulary = comparison.model.vocabulary
    greedy = [marker for marker in vocabulary.markers.values() if marker.flags & {"lstrip", "rstrip"}]
    if not set(greedy) & set(vocabulary.markers_in(difference.text)):
        return
    left, right = (
        "|".join(re.escape(marker.text) for marker in greedy if flag in marker.flags) or "(?!)"
        for flag in ("lstrip", "rstrip")
    )
    finding = Finding(
        code="marker-swallows-whitespace",
        status=Status.NOTE,
        blame="model",
        summary="whitespace beside a marker does not come back",
        cause=f"{vocabulary.file}: lstrip or rstrip is true for {listing(quote(marker.text) for marker in greedy)}",
        fix="none is needed if the model was trained this way",
    )
    yield Explanation(
        finding, rewrite=lambda text: re.sub(rf"({right})\s+", r"\1", re.sub(rf"\s+({left})", r"\1", text))
    )


def discarded_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Harmless only where a later step marks the start of each word."""
    folder = comparison.model.release.folder
    for step in pipeline.steps(folder.json(hf.TOKENIZER) if folder else {}, "pre_tokenizer"):
        if (
            step.type in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")
            or step.settings.get("behavior") == "Removed"
        ):
            place = Place(hf.TOKENIZER, step.key)
            finding = Finding(
                code="whitespace-discarded",
                status=Status.FAIL,
                blame="model",
                summary="words come back joined, with the whitespace between them lost",
                cause=f"{place} is {step.type}, which discards whitespace, and no other step marks where words begin",
                fix="remove that step, unless the model was trained with it",
                edits=(place.removed(),),
            )
            yield Explanation(finding, edit="both" if reads_folder(comparison) else "reference")


def marker_read_as_bytes(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    release = comparison.model.release
    tokenizer = release.folder.json(hf.TOKENIZER) if release.folder else {}
    if pipeline.has_step(tokenizer, "decoder", "ByteLevel") and (guards := marker_guards(release.vocabulary.markers)):
        place = Place(hf.TOKENIZER, ("decoder",))
        finding = Finding(
            code="marker-read-as-bytes",
            status=Status.FAIL,
            blame="model",
            summary=f"{counted(len(guards), 'added token')} decode to other characters than they were made from",
            cause=f"{place} is ByteLevel, which takes the accented letters of an added token for bytes",
            fix="put a Replace step before ByteLevel that spells each such token in byte letters",
            edits=(place.set_to({"type": "Sequence", "decoders": [*guards, tokenizer["decoder"]]}),),
        )
        yield Explanation(finding, edit="both" if reads_folder(comparison) else "reference")


def missing_decoder_step(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """The decoder must undo what the pre-tokenizer and the model do."""
    folder = comparison.model.release.folder
    if not folder or not (tokenizer := folder.json(hf.TOKENIZER)):
        return
    present = [step.type for step in pipeline.steps(tokenizer, "decoder")]
    if pipeline.has_step(tokenizer, "pre_tokenizer", "ByteLevel"):
        needed, decoder = "ByteLevel", _BYTE_LEVEL
    elif pipeline.model_type(tokenizer) == "WordPiece":
        prefix = tokenizer["model"].get("continuing_subword_prefix", "##")
        needed, decoder = "WordPiece", {"type": "WordPiece", "prefix": prefix, "cleanup": True}
    elif tokenizer["model"].get("byte_fallback"):
        needed, decoder = "ByteFallback", _BYTE_FALLBACK
    else:
        needed, decoder = "Metaspace", {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    steps = pipeline.steps(tokenizer, "decoder")
    restores_spaces = "Metaspace" in present or any(step.settings == _SPACES for step in steps)
    if needed == "ByteFallback" and needed in present and not restores_spaces:
        needed = 'Replace "▁"'
    if needed not in present:
        place = Place(hf.TOKENIZER, ("decoder",))
        finding = Finding(
            code="decoder-step-missing",
            status=Status.FAIL,
            blame="model",
            summary=f"{hf.TOKENIZER} does not decode its own tokens back to text",
            cause=f"{place} is {', '.join(present) or 'null'}, and these tokens need a {needed} step",
            fix=place.advice(decoder),
            edits=(place.set_to(decoder),),
        )
        yield Explanation(finding, edit="both" if reads_folder(comparison) else "reference")
