"""Causes in the decoder and pre-tokenizer of tokenizer.json, for text that comes back wrongly from the right ids."""

import re
from collections.abc import Iterator

from tokparity.causes.tokenizer_json import edited_everywhere, release_json
from tokparity.codes import FAIL, NOTE, Code, Place, some
from tokparity.release.byte_level import marker_guards
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.search.comparison import Comparison, Difference, Explanation

_DECODER = Place(hf.TOKENIZER, ("decoder",))
_BYTE_LEVEL: hf.Json = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
_SPACES = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
_BYTE_FALLBACK: hf.Json = {"type": "Sequence", "decoders": [_SPACES, {"type": "ByteFallback"}, {"type": "Fuse"}]}

SWALLOWED = Code("marker-swallows-whitespace", NOTE, "model", values="tokens").says(
    summary="whitespace beside a marker does not come back",
    cause="{place}: lstrip or rstrip is true for {tokens|quoted}",
    fix="none is needed if the model was trained this way",
)
DISCARDED = Code("whitespace-discarded", FAIL, "model", values="step").says(
    summary="words come back joined, with the whitespace between them lost",
    cause="{place} is {step}, which discards whitespace, and no other step marks where words begin",
    fix="remove that step, unless the model was trained with it",
)
READ_AS_BYTES = Code("marker-read-as-bytes", FAIL, "model", "The decoder garbles an accented added token.").says(
    summary="{count|counted('added token')} decode to other characters than they were made from",
    cause="{place} is ByteLevel, which takes the accented letters of an added token for bytes",
    fix="put a Replace step before ByteLevel that spells each such token in byte letters",
)
STEP_MISSING = Code("decoder-step-missing", FAIL, "model", "The decoder does not undo the other steps.").says(
    summary="{place.file} does not decode its own tokens back to text",
    cause="{place} is {steps or 'null'}, and these tokens need a {needed} step",
    values="steps needed",
)


def swallowed_whitespace(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    vocabulary = comparison.model.vocabulary
    greedy = [marker for marker in vocabulary.markers.values() if marker.flags & {"lstrip", "rstrip"}]
    if not set(greedy) & set(vocabulary.markers_in(difference.text)):
        return
    left, right = (
        "|".join(re.escape(marker.text) for marker in greedy if flag in marker.flags) or "(?!)"
        for flag in ("lstrip", "rstrip")
    )
    finding = SWALLOWED.at(Place(vocabulary.file), tokens=some(marker.text for marker in greedy))
    before, after = re.compile(rf"\s+({left})"), re.compile(rf"({right})\s+")
    yield Explanation(finding, rewrite=lambda text: after.sub(r"\1", before.sub(r"\1", text)))


def discarded_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Harmless only where a later step marks the start of each word."""
    for step in pipeline.steps(release_json(comparison), "pre_tokenizer"):
        splits_at_it = step.type in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")
        if splits_at_it or step.settings.get("behavior") == "Removed":
            finding = DISCARDED.at(step.place, step=step.type).but(edits=(step.place.removed(),))
            yield edited_everywhere(comparison, finding)


def marker_read_as_bytes(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    tokenizer, markers = release_json(comparison), comparison.model.vocabulary.markers
    if pipeline.has_step(tokenizer, "decoder", "ByteLevel") and (guards := marker_guards(markers)):
        guarded = {"type": "Sequence", "decoders": [*guards, tokenizer["decoder"]]}
        yield edited_everywhere(comparison, READ_AS_BYTES.at(_DECODER, count=len(guards), to=guarded))


def missing_decoder_step(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """The decoder must undo what the pre-tokenizer and the model do."""
    if not (tokenizer := release_json(comparison)):
        return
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
    present = [step.type for step in steps]
    restores_spaces = "Metaspace" in present or any(step.settings == _SPACES for step in steps)
    if needed == "ByteFallback" and needed in present and not restores_spaces:
        needed = 'Replace "▁"'
    if needed not in present:
        yield edited_everywhere(comparison, STEP_MISSING.at(_DECODER, steps=present, needed=needed, to=decoder))
