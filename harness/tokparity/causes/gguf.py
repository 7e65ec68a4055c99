"""Causes in the metadata of a GGUF."""

from collections.abc import Iterator
from contextlib import suppress

from tokparity.backends.backend import Backend, LoadError
from tokparity.backends.kinds import llama_cpp
from tokparity.causes import effects
from tokparity.causes.gguf_copy import GgufNormalizerWrong, copy_faults, kind_fault
from tokparity.causes.gguf_roles import wrong_role
from tokparity.causes.saved_settings import DecodingRemovesSpaces
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.text import as_stored
from tokparity.facts.tolerance import tolerance
from tokparity.release.formats import Gguf, SentencePieceModel
from tokparity.release.gguf import header as gguf
from tokparity.release.gguf.header import GgufHeader
from tokparity.search.comparison import Comparison, Difference, Explanation, GuessedValue

# Values of tokenizer.ggml.pre to try, one for each split, commonest first. Each is tried on the engine itself.
SPLIT_NAMES = (
    "gpt-2", "llama-bpe", "qwen2", "smollm", "gpt-4o", "tekken", "deepseek-v3", "deepseek-llm", "deepseek-coder",
    "dbrx", "glm4", "qwen35", "falcon", "bloom", "viking", "chameleon", "seed-coder", "kimi-k2", "hunyuan-dense",
    "bailingmoe", "superbpe", "minimax-m2", "tiny_aya", "afmoe", "exaone-moe", "jais-2", "youtu", "minicpm5",
    "tekken-num3", "granite-embed-multi-97m", "laguna", "grok-2", "gemma4", "default",
)  # fmt: skip
_CLEAN_SPACES = "tokenizer.ggml.clean_spaces"
_NFC = "tokenizer.ggml.normalizer.nfc"
# For each boolean key: the kinds of tokenizer that read it, and what it decides.
_SWITCHES = {
    gguf.SPACE_PREFIX: (("llama", "t5"), "the space before the text"),
    gguf.MERGE_SPACES: (("t5",), "repeated whitespace"),
    _NFC: (("t5",), "NFC normalization"),
    "tokenizer.ggml.normalizer.lowercase": (("bert",), "capital letters"),
    "tokenizer.ggml.normalizer.strip_accents": (("bert",), "accents"),
}


class _SwitchWrong(GuessedValue):
    """One of the keys in _SWITCHES has the wrong value."""

    engine: str
    source: str
    stored: object

    def summary(self) -> str:
        _, subject = _SWITCHES[self.place.field]
        return f"prompts get different ids in {self.engine}: it disagrees with {self.source} on {subject}"

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}"

    def proposed_fix(self) -> Fix:
        fix = Fix.setting(self.place, self.expected)
        return fix if self.place.field in (gguf.SPACE_PREFIX, gguf.MERGE_SPACES) else _for_recent_key(fix)

    def values(self) -> dict[str, object]:
        return {"stored": self.stored}


class NormalizerSwitchWrong(_SwitchWrong, GgufNormalizerWrong):
    """The wrong switch is one of the normalizer's."""


class GgufPrefixSpaceWrong(_SwitchWrong, code="gguf-prefix-space", grade=FAIL):
    """The GGUF's `add_space_prefix` is not as in the tokenizer that it was made from."""

    hurts = "Users of the GGUF see no error, but the first word gets other ids, or loses its space when decoded."
    advice = effects.FIX_GGUF


class PrefixSpaceStripped(GgufPrefixSpaceWrong):
    """The wrong value shows in decoding."""

    def summary(self) -> str:
        return f"{self.engine} drops the space at the start of decoded text"


class GgufLoaderDiffers(Fault, code="gguf-loader-differs", grade=FAIL, blame="engine"):
    """An engine misreads a GGUF that is right."""

    hurts = effects.WORSE_ANSWERS
    advice = (
        "Leave the GGUF as it is. Give that engine the original tokenizer.json, "
        "or one that `tokparity export-tokenizer` makes from the GGUF."
    )

    engine: str
    source: str
    text: str
    stored: object

    def summary(self) -> str:
        return effects.splits_differently(self.engine, self.text, self.source)

    def cause(self) -> str:
        return (
            f"{self.place} is {as_stored(self.stored)}, and a tokenizer built as the GGUF describes gives the right "
            f"ids, so it is {self.engine} that misreads the file"
        )

    def proposed_fix(self) -> Fix:
        return Fix(f"give {self.engine} the original tokenizer.json, or one from `tokparity export-tokenizer`")

    def values(self) -> dict[str, object]:
        return {"stored": self.stored, "engine": self.engine}


class GgufCleansSpaces(DecodingRemovesSpaces):
    """llama.cpp does the clean-up, as the GGUF tells it to."""

    def summary(self) -> str:
        return "decoded text loses spaces before punctuation in llama_detokenize; streamed replies are not affected"

    def cause(self) -> str:
        return f"{self.place} is {as_stored(self.stored)}, which for this tokenizer turns the clean-up on"

    def proposed_fix(self) -> Fix:
        return _for_recent_key(super().proposed_fix())

    def values(self) -> dict[str, object]:
        return {"case": "gguf", "stored": self.stored}


def _for_recent_key(fix: Fix) -> Fix:
    return Fix(f"{fix.text}; only a recent llama.cpp reads that key, so update that too", fix.edits)


def header_of(backend: Backend) -> GgufHeader | None:
    """Return the header of the GGUF that this engine reads, or None if it reads other files."""
    return backend.format.header if isinstance(backend.format, Gguf) else None


def runs_llama_cpp(backend: Backend) -> bool:
    """Tell whether the engine is llama.cpp, as a library or inside a server."""
    return llama_cpp.KIND.package in backend.kind.packages


def suspect_header(comparison: Comparison, difference: Difference) -> GgufHeader | None:
    """Return the header of the engine's GGUF, if that file could be to blame for the difference.

    It cannot be if the reference reads it too, or if it is right and the engine misreads it.
    """
    header = header_of(comparison.backend)
    if not header or header_of(comparison.reference) or _is_stored_rightly(comparison, difference.text):
        return None
    return header


def _is_stored_rightly(comparison: Comparison, text: str) -> bool:
    """Tell whether a tokenizer that is rebuilt from the GGUF gives the reference's ids for this text.

    That never clears a GGUF in llama.cpp, since what llama.cpp does is what the format means.
    """
    with suppress(UnavailableError, LoadError):
        if not comparison.backend.defines_format:
            return comparison.model.backend(Gguf.readers[0]).encode([text]) == comparison.reference.encode([text])
    return False


def loader_differs(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Blame the engine for each text for which the GGUF itself is right."""
    header = header_of(comparison.backend)
    if header and _is_stored_rightly(comparison, difference.text):
        key = gguf.PRE if header.kind == "gpt2" else gguf.KIND
        fault = GgufLoaderDiffers(
            place=header.place(key),
            engine=comparison.engine,
            source=comparison.source,
            text=difference.text,
            stored=header.metadata.get(key),
        )
        yield Explanation(fault, excuse=lambda other: _is_stored_rightly(comparison, other.text))


def wrong_kind(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try the value of tokenizer.ggml.model that the source folder calls for."""
    if header_of(comparison.backend) and (fault := kind_fault(comparison.backend.release)):
        yield Explanation(fault, is_guess=True)


def copied_wrongly(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try restoring the tokens, types, merges, scores or character map that differ from the source folder's."""
    return map(Explanation, copy_faults(comparison.backend))


def wrong_unknown_id(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try the source's id for UNK, which the engine gives to every character that the vocabulary lacks."""
    header = header_of(comparison.backend)
    release = comparison.backend.release
    expected = release.role_id("unk")
    if header and expected in difference.expected and header.metadata.get(gguf.ROLE_KEYS["unk"]) != expected:
        yield Explanation(wrong_role(release, "unk"))


def wrong_switch(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try the other value of each boolean key that this kind of tokenizer reads, or both values if it is absent."""
    header = suspect_header(comparison, difference)
    if not header:
        return
    # Where llama.cpp's Unigram merges spaces, it adds the prefix space whatever the key says.
    merges_spaces = header.kind == "t5" and header.metadata.get(gguf.MERGE_SPACES)
    adds_space_anyway = merges_spaces and runs_llama_cpp(comparison.backend)
    for key, (kinds, _) in _SWITCHES.items():
        if header.kind not in kinds:
            continue
        if key == _NFC and isinstance(comparison.reference.format, SentencePieceModel):
            continue  # its character map does all of its normalizing, and the GGUF has another key for that
        stored = header.metadata.get(key)
        fault_class = GgufPrefixSpaceWrong if key == gguf.SPACE_PREFIX else NormalizerSwitchWrong
        for value in (True, False):
            if value != stored:
                is_mild = key == gguf.SPACE_PREFIX and value and adds_space_anyway
                fault = fault_class(
                    place=header.place(key),
                    grade=WARN if is_mild else FAIL,
                    engine=comparison.engine,
                    source=comparison.source,
                    stored=stored,
                    expected=value,
                )
                yield Explanation(fault, is_guess=True)


def cleaned_spaces(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try turning off llama.cpp's removal of spaces before punctuation."""
    header = header_of(comparison.backend)
    if not header or difference.gained_spaces:
        return
    stored = header.metadata.get(_CLEAN_SPACES)
    if stored is not False:
        yield Explanation(GgufCleansSpaces(place=header.place(_CLEAN_SPACES), stored=stored))


def stripped_prefix_space(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try turning add_space_prefix off, where decoding takes off a space that encoding never added.

    llama_detokenize follows that key even for a byte-level GGUF, to which no space is added.
    """
    header = header_of(comparison.backend)
    if not header:
        return
    strips_a_space = header.metadata.get(gguf.SPACE_PREFIX, header.kind == "llama")
    if strips_a_space and (header.kind == "gpt2" or not tolerance(comparison.model).adds_prefix_space):
        fault = PrefixSpaceStripped(
            place=header.place(gguf.SPACE_PREFIX),
            engine=comparison.engine,
            source=comparison.source,
            stored=header.metadata.get(gguf.SPACE_PREFIX),
            expected=False,
        )
        yield Explanation(fault)
