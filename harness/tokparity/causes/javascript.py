"""Where @huggingface/tokenizers departs from what tokenizer.json says."""

from collections.abc import Iterator

from tokparity.backends.kinds.huggingface_js import KIND
from tokparity.causes import effects
from tokparity.causes.tokenizer_json import reference_json
from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN
from tokparity.release.hf import pipeline
from tokparity.search.comparison import Comparison, Difference, Explanation

_MARK = "\ufeff"

ASCII_DIGITS = Code("digits-only-ascii", FAIL, "engine", "The engine's Digits step knows only 0 to 9.").says(
    summary="prompts get other ids in {engine}: it splits text differently at digits outside ASCII, such as ½ or ٣",
    cause="{place} is a Digits step, and {engine}'s knows only 0 to 9",
    fix="for such text, give {engine} ids from {source}, and report it to that project",
    values="engine",
    hurts=effects.WORSE_ON_SUCH_TEXT,
    advice="For such text, encode with another library and send the ids. The files need no change.",
)
DROPS_MARK = Code("decoding-drops-feff", WARN, "engine", "Decoding takes U+FEFF for a byte-order mark.").says(
    summary="{engine} loses U+FEFF when it decodes",
    cause="{engine} decodes each run of byte tokens with a TextDecoder, which takes it for a byte-order mark",
    fix="keep U+FEFF out of the text",
    values="engine",
    hurts="Only callers whose text holds U+FEFF: it is missing after decoding.",
    advice="Keep U+FEFF out of the text. The files need no change.",
)


def ascii_digits(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    for step in pipeline.steps(reference_json(comparison), "pre_tokenizer") if comparison.backend.kind is KIND else ():
        if step.settings.get("type") == "Digits":
            pattern = {"Regex": "[0-9]" if step.settings.get("individual_digits") else "[0-9]+"}
            split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
            yield Explanation(comparison.finding(ASCII_DIGITS, step.place), imitating_edits=(step.place.set_to(split),))


def dropped_byte_order_mark(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if comparison.backend.kind is KIND:
        yield Explanation(comparison.finding(DROPS_MARK), excuse=_lacks_a_mark)


def _lacks_a_mark(decoded: Difference) -> bool:
    return bool(decoded.expected.count(_MARK) > decoded.actual.count(_MARK))
