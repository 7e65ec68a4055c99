"""Causes in a GGUF's metadata."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tokparity.backends.backend import Backend, LoadError
from tokparity.backends.kinds import llama_cpp
from tokparity.causes import effects
from tokparity.causes.gguf_copy import GgufNormalizerWrong, copy_faults, kind_fault
from tokparity.causes.saved_settings import DecodingRemovesSpaces
from tokparity.codes import Code
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.text import as_stored, kinds_of_character
from tokparity.facts.tolerance import tolerance
from tokparity.release.formats import Gguf, SentencePieceModel
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader
from tokparity.search.comparison import Comparison, Difference, Explanation

# Values of tokenizer.ggml.pre to try, one for each split, commonest first. Each is tried on the engine itself.
SPLIT_NAMES = (
    "gpt-2", "llama-bpe", "qwen2", "smollm", "gpt-4o", "tekken", "deepseek-v3", "deepseek-llm", "deepseek-coder",
    "dbrx", "glm4", "qwen35", "falcon", "bloom", "viking", "chameleon", "seed-coder", "kimi-k2", "hunyuan-dense",
    "bailingmoe", "superbpe", "minimax-m2", "tiny_aya", "afmoe", "exaone-moe", "jais-2", "youtu", "minicpm5",
    "tekken-num3", "granite-embed-multi-97m", "laguna", "grok-2", "gemma4", "default",
)  # fmt: skip
_CLEAN_SPACES = "tokenizer.ggml.clean_spaces"
_NFC = "tokenizer.ggml.normalizer.nfc"

PREFIX_SPACE = Code(
    "gguf-prefix-space",
    FAIL,
    "conversion",
    "The GGUF's `add_space_prefix` is not as in the tokenizer that it was made from.",
).says(
    summary="prompts get other ids in {engine}: it disagrees with {source} on {subject}",
    cause="{place} is {stored|json}",
    values="stored",
    hurts="Users of the GGUF see no error, but the first word gets other ids, or loses its space when decoded.",
    advice=effects.FIX_GGUF,
)
STRIPS_A_SPACE = PREFIX_SPACE.says(summary="{engine} drops the space at the start of decoded text")
LOADER_DIFFERS = Code("gguf-loader-differs", FAIL, "engine", "An engine misreads a GGUF that is right.").says(
    summary=effects.SPLITS_DIFFERENTLY,
    cause="{place} is {stored|json}, and a tokenizer built as the GGUF describes gives the right ids, "
    "so it is {engine} that misreads the file",
    fix="give {engine} the original tokenizer.json, or one from `tokparity export-tokenizer`",
    values="stored engine",
    hurts=effects.WORSE_ANSWERS,
    advice="Leave the GGUF as it is. Give that engine the original tokenizer.json, "
    "or one that `tokparity export-tokenizer` makes from the GGUF.",
)
# Key, the kinds that read it, and what it switches.
_SWITCHES = (
    (gguf.SPACE_PREFIX, ("llama", "t5"), "the space before the text"),
    (gguf.MERGE_SPACES, ("t5",), "repeated whitespace"),
    (_NFC, ("t5",), "NFC normalization"),
    ("tokenizer.ggml.normalizer.lowercase", ("bert",), "capital letters"),
    ("tokenizer.ggml.normalizer.strip_accents", ("bert",), "accents"),
)


class GgufCleansSpaces(DecodingRemovesSpaces):
    def summary(self) -> str:
        return "decoded text loses spaces before punctuation in llama_detokenize; streamed replies are not affected"

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}, which for this tokenizer turns the clean-up on"

    def proposed_fix(self) -> Fix:
        return _for_recent_key(super().proposed_fix())

    def values(self) -> dict[str, object]:
        return {"case": "gguf", "stored": self.stored}


class NormalizerSwitchWrong(GgufNormalizerWrong):
    """One of the keys in _SWITCHES has the wrong value."""

    engine: str
    source: str
    stored: object
    expected: bool

    def summary(self) -> str:
        subject = next(subject for key, _, subject in _SWITCHES if key == self.place.field)
        return f"prompts get other ids in {self.engine}: it disagrees with {self.source} on {subject}"

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}"

    def proposed_fix(self) -> Fix:
        fix = Fix.setting(self.place, self.expected)
        return fix if self.place.field == gguf.MERGE_SPACES else _for_recent_key(fix)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


def _for_recent_key(fix: Fix) -> Fix:
    return Fix(f"{fix.text}; only a recent llama.cpp reads that key, so update that too", fix.edits)


def header_of(backend: Backend) -> GgufHeader | None:
    """The GGUF's, if that is what this engine reads."""
    return backend.format.header if isinstance(backend.format, Gguf) else None


def runs_llama_cpp(backend: Backend) -> bool:
    """As a library, or inside a server."""
    return llama_cpp.KIND.package in backend.kind.packages


def at_key(comparison: Comparison, code: Code, header: GgufHeader, key: str, **words: Any) -> Fault:
    return comparison.finding(code, header.place(key), stored=header.metadata.get(key), **words)


def loader_differs(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if (header := header_of(comparison.backend)) and _is_stored_rightly(comparison, difference.text):
        key = gguf.PRE if header.kind == "gpt2" else gguf.KIND
        finding = at_key(comparison, LOADER_DIFFERS, header, key, what=kinds_of_character(difference.text))
        yield Explanation(finding, excuse=lambda item: _is_stored_rightly(comparison, item.text))


def wrong_kind(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    header = header_of(comparison.backend)
    if header and (finding := kind_fault(comparison.backend.release)):
        yield Explanation(finding, is_guess=True)


def copied_wrongly(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Tokens, types, merges, scores or the character map differ from the source's."""
    return map(Explanation, copy_faults(comparison.backend))


def wrong_switch(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if not (header := suspect_header(comparison, difference)):
        return
    # Where llama.cpp's Unigram merges spaces, it adds the first one whatever the key says.
    is_rescued = header.kind == "t5" and header.metadata.get(gguf.MERGE_SPACES)
    is_rescued = is_rescued and runs_llama_cpp(comparison.backend)
    for key, kinds, subject in _SWITCHES:
        if key == _NFC and isinstance(comparison.reference.format, SentencePieceModel):
            continue  # its character map does all of its normalizing, and the GGUF has a key for that
        for value in (True, False):
            if header.kind in kinds and header.metadata.get(key) != value:
                if key == gguf.SPACE_PREFIX:
                    finding = at_key(comparison, PREFIX_SPACE, header, key, subject=subject, to=value)
                else:
                    finding = NormalizerSwitchWrong(
                        place=header.place(key),
                        engine=comparison.backend.kind.title,
                        source=comparison.reference.label,
                        stored=header.metadata.get(key),
                        expected=value,
                    )
                is_mild = key == gguf.SPACE_PREFIX and value and is_rescued
                yield Explanation(finding.but(status=WARN) if is_mild else finding, is_guess=True)


def cleaned_spaces(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    header = header_of(comparison.backend)
    if header and header.metadata.get(_CLEAN_SPACES) is not False and not difference.gained_spaces:
        yield Explanation(
            GgufCleansSpaces(place=header.place(_CLEAN_SPACES), stored=header.metadata.get(_CLEAN_SPACES))
        )


def stripped_prefix_space(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """llama_detokenize takes off the space that the key says was added, even for a byte-level GGUF, which adds none."""
    if header := header_of(comparison.backend):
        strips = header.metadata.get(gguf.SPACE_PREFIX, header.kind == "llama")
        if strips and (header.kind == "gpt2" or not tolerance(comparison.model).adds_prefix_space):
            yield Explanation(at_key(comparison, STRIPS_A_SPACE, header, gguf.SPACE_PREFIX, to=False))


def suspect_header(comparison: Comparison, difference: Difference) -> GgufHeader | None:
    """The GGUF, unless it is the reference too, or says the right thing to an engine that does not listen."""
    header = None if header_of(comparison.reference) else header_of(comparison.backend)
    return header if header and not _is_stored_rightly(comparison, difference.text) else None


def _is_stored_rightly(comparison: Comparison, text: str) -> bool:
    """For engines that do not define the format: whether our own rebuild gets the reference's ids."""
    with suppress(UnavailableError, LoadError):
        if not comparison.backend.defines_format:
            return comparison.model.backend(Gguf.readers[0]).encode([text]) == comparison.reference.encode([text])
    return False
