"""Causes in the decoder and pre-tokenizer of tokenizer.json, for text that comes back wrongly from the right ids."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tokparity.causes import effects
from tokparity.causes.tokenizer_json import edited_everywhere, reference_json, release_json
from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, Sample
from tokparity.core.results import Place
from tokparity.facts.tolerance import tolerance
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.hf.pipeline import added_token_guards
from tokparity.search.comparison import Comparison, Difference, Explanation

_DECODER = Place(hf.TOKENIZER, ("decoder",))
_SIDES = ("lstrip", "rstrip")
_BYTE_LEVEL: hf.Json = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
_SPACES = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
_BYTE_FALLBACK: hf.Json = {"type": "Sequence", "decoders": [_SPACES, {"type": "ByteFallback"}, {"type": "Fuse"}]}

SWALLOWED = Code("marker-swallows-whitespace", NOTE, "model", values="tokens").says(
    summary="whitespace beside some added tokens is lost when text is encoded and decoded",
    cause="{place}: lstrip or rstrip is true for {tokens|quoted}",
    fix="none is needed if the model was trained this way",
    hurts="Only callers who need decoded text to match the input exactly.",
    advice="Nothing needs to change if the model was trained with these lstrip and rstrip flags.",
)
DISCARDED = Code("whitespace-discarded", FAIL, "model", values="step").says(
    summary="words come back joined, with the whitespace between them lost",
    cause="{place} is {step}, which discards whitespace, and no other step marks where words begin",
    fix="remove that step, unless the model was trained with it",
    hurts="Everyone: the model cannot tell where words begin, and its replies have no spaces between them.",
    advice="Remove that step from the pre_tokenizer of tokenizer.json, unless the model was trained with it.",
)
READ_AS_BYTES = Code("marker-read-as-bytes", FAIL, "model", "The decoder garbles an accented added token.").says(
    summary="replies garble {count|counted('added token')}: accented letters are decoded as other characters",
    cause="{place} is ByteLevel, which takes the accented letters of an added token for bytes",
    fix="put a Replace step before ByteLevel that spells each such token in ByteLevel's alphabet",
    hurts="Users see wrong characters where the model writes one of these tokens.",
    advice="Have the decoder of tokenizer.json respell these tokens before its ByteLevel step. " + effects.FIX_FOLDER,
)
STEP_MISSING = Code(
    "decoder-step-missing",
    FAIL,
    "model",
    "The decoder of tokenizer.json lacks a step that turns its tokens back into text.",
).says(
    summary="replies come out garbled: {place.file} does not decode its own tokens back to text",
    cause="{place} is {steps or 'null'}, and these tokens need a {needed} step",
    values="steps needed",
    hurts='Users see raw token text in replies, such as "Ġ", "▁", "##" or "<0x0A>", or wrong spacing.',
    advice="Give tokenizer.json the decoder that matches its pre-tokenizer and model. " + effects.FIX_FOLDER,
)
STEP_LOSES_TEXT = Code(
    "decoder-step-loses-text",
    FAIL,
    "model",
    "The decoder of tokenizer.json has a step that changes text and undoes nothing.",
).says(
    summary="replies are altered: a step of the decoder in {place.file} changes text",
    cause="{place} is {step}, which undoes no step of encoding",
    fix="remove that step",
    values="step",
    hurts="Users see other text than the model wrote.",
    advice="Remove that step from the decoder of tokenizer.json. " + effects.FIX_FOLDER,
)
NOT_DECODED = Code(
    "marker-not-decoded", FAIL, "engine", 'An engine prints an added token as it is stored, with "▁" for its spaces.'
).says(
    summary='replies in {engine} show "▁" in place of spaces',
    cause='{engine} skips the decoder for added tokens, and {place} has some with "▁", such as {text|quoted}',
    fix='replace "▁" with a space in what {engine} writes',
    values="engine",
    hurts='Users of that engine see "▁" where the model wrote spaces, as in indented code.',
    advice='Replace "▁" with a space in that engine\'s output. The files need no change.',
)


def swallowed_whitespace(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    model, vocabulary = comparison.model, comparison.model.vocabulary
    if not (here := vocabulary.added_tokens_in(difference.text)):
        return
    flags = {marker.text: marker.flags for marker in vocabulary.added_tokens.values()}
    if not release_json(comparison):  # a class of transformers may set flags that no file has
        for text in (marker.text for marker in here):
            alone, *spaced = model.special_reference.encode([text, f" {text}", f"{text} "])
            flags[text] |= {flag for flag, ids in zip(_SIDES, spaced, strict=True) if ids == alone}
    left, right = ("|".join(re.escape(text) for text in flags if flag in flags[text]) or "(?!)" for flag in _SIDES)
    finding = SWALLOWED.at(
        Place(vocabulary.file), tokens=Sample.of(text for text in flags if flags[text] & set(_SIDES))
    )
    before, after = re.compile(rf"\s+({left})"), re.compile(rf"({right})\s+")
    yield Explanation(finding, rewrite=lambda text: after.sub(r"\1", before.sub(r"\1", text)))


def undecoded_added_tokens(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    backend, vocabulary = comparison.backend, comparison.model.vocabulary
    spaced = {marker.id: marker.text for marker in vocabulary.added_tokens.values() if "▁" in marker.text}
    if not (shown := [at for at in backend.encode([difference.text])[0] if at in spaced]):
        return
    alone = [(shown[0],)]
    if backend.decode(alone) == [spaced[shown[0]]] != comparison.reference.decode(alone):
        alike = tolerance(comparison.model).alike
        finding = comparison.finding(NOT_DECODED, Place(vocabulary.file), text=spaced[shown[0]])
        yield Explanation(finding, excuse=lambda item: alike(item.expected, item.actual))


def needless_decoder_step(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Only where tokenizer.json itself does not give the text back."""
    reference, text = comparison.reference, difference.text
    steps = pipeline.steps(reference_json(comparison), "decoder")
    for step in steps if steps[1:] and reference.decode(reference.encode([text])) != [text] else ():
        finding = STEP_LOSES_TEXT.at(step.place, step=step.type).but(edits=(step.place.removed(),))
        yield replace(edited_everywhere(comparison, finding), is_guess=True)


def discarded_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Harmless only where a later step marks the start of each word."""
    for step in pipeline.steps(release_json(comparison), "pre_tokenizer"):
        splits_at_it = step.type in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")
        if splits_at_it or step.settings.get("behavior") == "Removed":
            finding = DISCARDED.at(step.place, step=step.type).but(edits=(step.place.removed(),))
            yield edited_everywhere(comparison, finding)


def added_token_read_as_bytes(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    tokenizer, markers = release_json(comparison), comparison.model.vocabulary.added_tokens
    if pipeline.has_step(tokenizer, "decoder", "ByteLevel") and (guards := added_token_guards(markers)):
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
