"""Causes for text that has the right ids and comes back wrongly, mostly in the decoder of tokenizer.json."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tokparity.backends.kinds import huggingface_js
from tokparity.causes import effects
from tokparity.causes.tokenizer_json import edited_everywhere, reference_json, release_json
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Place
from tokparity.core.text import counted, quote
from tokparity.facts.tolerance import tolerance
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.search.comparison import Comparison, Difference, Explanation

_DECODER = Place(hf.TOKENIZER, ("decoder",))
_BYTE_LEVEL: hf.Json = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
_SPACES = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
_BYTE_FALLBACK: hf.Json = {"type": "Sequence", "decoders": [_SPACES, {"type": "ByteFallback"}, {"type": "Fuse"}]}


class AddedTokenSwallowsWhitespace(Fault, code="marker-swallows-whitespace", grade=NOTE):
    """Whitespace beside some added tokens is lost when text is encoded and decoded."""

    hurts = "Only callers who need decoded text to match the input exactly."
    advice = "Nothing needs to change if the model was trained with these lstrip and rstrip flags."

    tokens: Sample

    def summary(self) -> str:
        return (
            "some added tokens absorb the whitespace beside them, which matters only if decoded text must match exactly"
        )

    def cause(self) -> str:
        return f"{self.place}: lstrip or rstrip is true for {self.tokens.quoted()}"

    def proposed_fix(self) -> Fix:
        return Fix("none is needed if the model was trained this way")

    def values(self) -> dict[str, object]:
        return {"tokens": self.tokens}


class WhitespaceDiscarded(Fault, code="whitespace-discarded", grade=FAIL):
    """Words come back joined, with the whitespace between them lost."""

    hurts = "Everyone: the model cannot tell where words begin, and its replies have no spaces between them."
    advice = "Remove that step from the pre_tokenizer of tokenizer.json, unless the model was trained with it."

    step: str

    def summary(self) -> str:
        return "words come back joined, with the whitespace between them lost"

    def cause(self) -> str:
        return f"{self.place} is {self.step}, which discards whitespace, and no other step marks where words begin"

    def proposed_fix(self) -> Fix:
        text = "remove that step, unless the model was trained with it"
        return Fix(text, (self.place.removed(),), risk=effects.MAY_BE_TRAINED)

    def values(self) -> dict[str, object]:
        return {"step": self.step}


class AddedTokenReadAsBytes(Fault, code="marker-read-as-bytes", grade=FAIL):
    """The decoder garbles an accented added token."""

    hurts = "Users see wrong characters where the model writes one of these tokens."
    advice = "Have the decoder of tokenizer.json respell these tokens before its ByteLevel step. " + effects.FIX_FOLDER

    count: int
    right_decoder: hf.Json

    def summary(self) -> str:
        return f"replies garble {counted(self.count, 'added token')}: accented letters are decoded as other characters"

    def cause(self) -> str:
        return f"{self.place} is ByteLevel, which takes the accented letters of an added token for bytes"

    def proposed_fix(self) -> Fix:
        text = "put a Replace step before ByteLevel that spells each such token in ByteLevel's alphabet"
        return Fix(text, (self.place.set_to(self.right_decoder),))

    def values(self) -> dict[str, object]:
        return {"count": self.count}


class DecoderStepMissing(Fault, code="decoder-step-missing", grade=FAIL):
    """The decoder of tokenizer.json lacks a step that turns its tokens back into text."""

    hurts = 'Users see raw token text in replies, such as "Ġ", "▁", "##" or "<0x0A>", or wrong spacing.'
    advice = "Give tokenizer.json the decoder that matches its pre-tokenizer and model. " + effects.FIX_FOLDER

    steps: tuple[str, ...]
    needed: str
    right_decoder: hf.Json

    def summary(self) -> str:
        return f"replies come out garbled: {self.place.file} does not decode its own tokens back to text"

    def cause(self) -> str:
        return f"{self.place} is {', '.join(self.steps) or 'null'}, and these tokens need a {self.needed} step"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, self.right_decoder)

    def values(self) -> dict[str, object]:
        return {"steps": self.steps, "needed": self.needed}


class DecoderStepLosesText(Fault, code="decoder-step-loses-text", grade=FAIL):
    """The decoder of tokenizer.json has a step that changes text and undoes nothing."""

    hurts = "Users see other text than the model wrote."
    advice = "Remove that step from the decoder of tokenizer.json. " + effects.FIX_FOLDER

    step: str

    def summary(self) -> str:
        return f"replies are altered: a step of the decoder in {self.place.file} changes text"

    def cause(self) -> str:
        return f"{self.place} is {self.step}, which undoes no step of encoding"

    def proposed_fix(self) -> Fix:
        return Fix("remove that step", (self.place.removed(),))

    def values(self) -> dict[str, object]:
        return {"step": self.step}


class AddedTokenNotDecoded(Fault, code="marker-not-decoded", grade=FAIL, blame="engine"):
    """An engine prints an added token as it is stored, with "▁" for its spaces."""

    hurts = 'Users of that engine see "▁" where the model wrote spaces, as in indented code.'
    advice = 'Replace "▁" with a space in that engine\'s output. The files need no change.'

    engine: str
    text: str

    def summary(self) -> str:
        return f'replies in {self.engine} show "▁" in place of spaces'

    def cause(self) -> str:
        return (
            f"{self.engine} skips the decoder for added tokens, "
            f'and {self.place} has some with "▁", such as {quote(self.text)}'
        )

    def proposed_fix(self) -> Fix:
        return Fix(f'replace "▁" with a space in what {self.engine} writes')

    def values(self) -> dict[str, object]:
        return {"engine": self.engine}


class DecodingDropsFeff(Fault, code="decoding-drops-feff", grade=WARN, blame="engine"):
    """Decoding takes U+FEFF for a byte-order mark."""

    hurts = "Only callers whose text holds U+FEFF: it is missing after decoding."
    advice = "Keep U+FEFF out of the text. The files need no change."

    engine: str

    def summary(self) -> str:
        return f"{self.engine} loses U+FEFF when it decodes"

    def cause(self) -> str:
        return f"{self.engine} decodes each run of byte tokens with a TextDecoder, which takes it for a byte-order mark"

    def proposed_fix(self) -> Fix:
        return Fix("keep U+FEFF out of the text")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine}


def swallowed_whitespace(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try the text without the whitespace that added tokens with lstrip or rstrip swallow."""
    vocabulary = comparison.model.vocabulary
    in_text = vocabulary.added_tokens_in(difference.text)
    if not in_text:
        return
    strip_left = {token.text for token in vocabulary.added_tokens.values() if "lstrip" in token.flags}
    strip_right = {token.text for token in vocabulary.added_tokens.values() if "rstrip" in token.flags}
    if not release_json(comparison):  # a class of transformers may set flags that no file has
        for token in in_text:
            texts = [token.text, f" {token.text}", f"{token.text} "]
            alone, after_a_space, before_a_space = comparison.model.special_reference.encode(texts)
            if after_a_space == alone:
                strip_left.add(token.text)
            if before_a_space == alone:
                strip_right.add(token.text)

    def any_of(texts: set[str]) -> str:
        return "|".join(re.escape(text) for text in vocabulary.added_tokens if text in texts) or "(?!)"

    space_before = re.compile(rf"\s+({any_of(strip_left)})")
    space_after = re.compile(rf"({any_of(strip_right)})\s+")
    stripping = Sample.of(text for text in vocabulary.added_tokens if text in strip_left or text in strip_right)
    fault = AddedTokenSwallowsWhitespace(place=vocabulary.place, tokens=stripping)
    yield Explanation(fault, rewrite=lambda text: space_after.sub(r"\1", space_before.sub(r"\1", text)))


def undecoded_added_tokens(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Look for an added token with "▁" that the engine prints as it is stored, while the reference decodes it."""
    backend = comparison.backend
    vocabulary = comparison.model.vocabulary
    with_sign = {token.id: token.text for token in vocabulary.added_tokens.values() if "▁" in token.text}
    token_id = next((token_id for token_id in backend.encode([difference.text])[0] if token_id in with_sign), None)
    if token_id is None:
        return
    stored = with_sign[token_id]
    if backend.decode([(token_id,)]) == [stored] and comparison.reference.decode([(token_id,)]) != [stored]:
        harmless = tolerance(comparison.model)
        fault = AddedTokenNotDecoded(place=vocabulary.place, engine=comparison.engine, text=stored)
        yield Explanation(fault, excuse=lambda other: harmless.alike(other.expected, other.actual))


def needless_decoder_step(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Try removing each step of the decoder, if tokenizer.json itself does not give the text back."""
    reference = comparison.reference
    steps = pipeline.steps(reference_json(comparison), "decoder")
    if len(steps) > 1 and reference.decode(reference.encode([difference.text])) != [difference.text]:
        for step in steps:
            fault = DecoderStepLosesText(place=step.place, step=step.type)
            yield replace(edited_everywhere(comparison, fault), is_guess=True)


def discarded_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try removing each pre-tokenizer step that drops whitespace. It is harmless only if another marks each word."""
    for step in pipeline.steps(release_json(comparison), "pre_tokenizer"):
        splits_at_whitespace = step.type in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")
        if splits_at_whitespace or step.settings.get("behavior") == "Removed":
            yield edited_everywhere(comparison, WhitespaceDiscarded(place=step.place, step=step.type))


def added_token_read_as_bytes(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try a decoder that keeps its ByteLevel step from taking the accented letters of added tokens for bytes."""
    tokenizer = release_json(comparison)
    if not pipeline.has_step(tokenizer, "decoder", "ByteLevel"):
        return
    if guards := pipeline.added_token_guards(comparison.model.vocabulary.added_tokens):
        decoder = {"type": "Sequence", "decoders": [*guards, tokenizer["decoder"]]}
        fault = AddedTokenReadAsBytes(place=_DECODER, count=len(guards), right_decoder=decoder)
        yield edited_everywhere(comparison, fault)


def missing_decoder_step(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Try the usual decoder for this pre-tokenizer and model, if the present one lacks its main step."""
    tokenizer = release_json(comparison)
    if not tokenizer:
        return
    needed, decoder = _usual_decoder(tokenizer)
    steps = pipeline.steps(tokenizer, "decoder")
    present = tuple(step.type for step in steps)
    restores_spaces = "Metaspace" in present or any(step.settings == _SPACES for step in steps)
    if needed == "ByteFallback" and needed in present and not restores_spaces:
        needed = 'Replace "▁"'
    if needed not in present:
        fault = DecoderStepMissing(place=_DECODER, steps=present, needed=needed, right_decoder=decoder)
        yield edited_everywhere(comparison, fault)


def _usual_decoder(tokenizer: hf.Json) -> tuple[str, hf.Json]:
    """Return the type of the step that undoes this tokenizer's encoding, and a whole decoder that has it."""
    if pipeline.has_step(tokenizer, "pre_tokenizer", "ByteLevel"):
        return "ByteLevel", _BYTE_LEVEL
    if pipeline.model_type(tokenizer) == "WordPiece":
        prefix = tokenizer["model"].get("continuing_subword_prefix", "##")
        return "WordPiece", {"type": "WordPiece", "prefix": prefix, "cleanup": True}
    if tokenizer["model"].get("byte_fallback"):
        return "ByteFallback", _BYTE_FALLBACK
    return "Metaspace", {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}


def dropped_byte_order_mark(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Excuse the loss of U+FEFF in @huggingface/tokenizers."""

    def lacks_a_mark(decoded: Difference) -> bool:
        return bool(decoded.expected.count("\ufeff") > decoded.actual.count("\ufeff"))

    if comparison.backend.kind is huggingface_js.KIND:
        yield Explanation(DecodingDropsFeff(engine=comparison.engine), excuse=lacks_a_mark)
