"""Causes in tokenizer.json: steps and settings that not every engine follows."""

import json
import re
from collections.abc import Iterator

from tokparity.backends.backend import Backend
from tokparity.backends.staging import StagedRebuiltGguf
from tokparity.causes import effects
from tokparity.causes.saved_settings import training_settings
from tokparity.codes import Code
from tokparity.core.faults import FAIL, Fault
from tokparity.core.memo import remembered
from tokparity.core.results import Place
from tokparity.facts.tolerance import tolerance
from tokparity.release.formats import FolderFormat, SentencePieceModel, TokenizerJson
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.search.comparison import Comparison, Difference, Explanation

_NO_STEP = {"type": "Sequence", "normalizers": []}

STEP_MISSING = Code("normalizer-step-missing", FAIL, "conversion", "An engine lacks a step of the normalizer.").says(
    summary="prompts get other ids in {engine}: it does not apply the {step} normalizer",
    cause="{place} is {step}, a step that {engine} lacks",
    fix="apply {step} to text before {engine} is given it",
    values="step engine",
    hurts="Users of that engine whose text the normalizer would change: the model is given other ids, with no error.",
    advice="Normalize the text in the same way before you give it to that engine. Leave tokenizer.json as it is.",
)
OPTION_DIFFERS = Code(
    "model-option-differs", FAIL, "conversion", "An engine ignores `byte_fallback`, `fuse_unk` or `ignore_merges`."
).says(
    summary="prompts get other ids in {engine}: it behaves as if {option} were {to|json} in {place.file}",
    cause="{place} is {stored|json}",
    fix="set {place.field} to {to|literal} in {place.file}, if the model was trained that way",
    values="stored",
    hurts=effects.WORSE_IN_SOME,
    advice="Change the option in tokenizer.json only if the model was trained the other way. "
    "Otherwise encode with tokenizer.json, and send that engine ids.",
)
TRAILING_KEPT = Code(
    "trailing-whitespace-kept", FAIL, "conversion", "tokenizer.json keeps final whitespace that SentencePiece drops."
).says(
    summary="text that ends in whitespace gets other ids in {engine}: it drops what {place} makes a token of",
    cause="{place}: the normalizer collapses whitespace, and neither it nor the pre_tokenizer trims the end",
    fix="put a Strip step with strip_right: true before the other normalizers of {place}",
    hurts=effects.WORSE_ON_SUCH_TEXT,
    advice="Trim the end of the text before you encode it. If the model was trained with SentencePiece, "
    "you can instead put a Strip step first in the normalizer of tokenizer.json.",
)
SPACE_AFTER_MARKER = Code("prefix-space-after-marker", FAIL, "engine").says(
    summary="prompts get other ids in {engine}: it adds a space after each special token",
    cause='{place} is "first", and other engines treat the text after a special token as a new start',
    fix="give {engine} ids rather than text, or train with the space",
    hurts=effects.WORSE_ANSWERS,
    advice="Encode chats with tokenizer.json and send that engine ids, or train the model with the space.",
)
SPACE_DOUBLED = Code(
    "prefix-space-doubled",
    FAIL,
    "engine",
    "Engines disagree on whether text that starts with a space gets the prefix space too.",
).says(
    summary="text that starts with a space gets other ids in {engine}: it adds a second space",
    cause="{place} is Metaspace, which adds no space before a space, while SentencePiece and llama.cpp do",
    fix="replace Metaspace with the Prepend and Replace normalizers, if the model was trained with SentencePiece",
    hurts=effects.WORSE_ON_SUCH_TEXT,
    advice="If the model was trained with SentencePiece, ship a tokenizer.json that has the Prepend and Replace "
    "normalizers in place of Metaspace. Otherwise keep leading spaces out of prompts.",
)
SPACE_NOT_DOUBLED = SPACE_DOUBLED.says(
    case="sentencepiece",
    summary="text that starts with a space gets other ids in {engine}: only SentencePiece adds a second space",
    cause="{engine} runs {place} with a Metaspace step, which adds no space before a space",
    fix=f"ship a tokenizer.json with the Prepend and Replace normalizers, and tokenizer_class {hf.PLAIN_CLASS}",
    values="engine",
)
SPACE_MISSING = Code(
    "prefix-space-missing", FAIL, "engine", "The engine ignores `add_prefix_space` in tokenizer.json.", values="engine"
).says(
    summary="prompts get other ids in {engine}: it adds no space before the text, and {source} does",
    cause="{place} is true, which {engine} does not follow",
    fix="put a space before the text that {engine} is given",
    hurts=effects.WORSE_ANSWERS,
    advice="Put a space before the text that you give that engine. Leave tokenizer.json as it is.",
)


def reads_json(backend: Backend) -> bool:
    """Whether the engine builds its tokenizer from the folder's JSON files."""
    files = backend.format
    return isinstance(files, FolderFormat) and not isinstance(files, SentencePieceModel) and not files.stands_alone


def release_json(comparison: Comparison) -> hf.Json:
    files = comparison.model.release.format_of(TokenizerJson)
    return files.content if files else {}


def reference_json(comparison: Comparison) -> hf.Json:
    """Empty unless the reference is tokenizer.json, the only one that can be made to imitate an engine."""
    return files.content if isinstance(files := comparison.reference.format, TokenizerJson) else {}


def reference_steps(comparison: Comparison) -> hf.Json:
    """The reference's tokenizer.json to read, which may be one that was rebuilt from a GGUF."""
    is_rebuilt = isinstance(comparison.reference.staging, StagedRebuiltGguf)
    return _staged_json(comparison.reference) if is_rebuilt else reference_json(comparison)


def edited_everywhere(comparison: Comparison, finding: Fault) -> Explanation:
    """For an edit of tokenizer.json, which is tried on each side that reads it."""
    return Explanation(finding, edit="both" if reads_json(comparison.backend) else "reference")


def saved_settings(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if isinstance(files := comparison.backend.format, FolderFormat) and reads_json(comparison.backend):
        yield from (Explanation(finding.but(status=FAIL)) for finding in training_settings(files.folder))


def missing_normalizer_step(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    for step in pipeline.steps(reference_json(comparison), "normalizer"):
        finding = comparison.finding(STEP_MISSING, step.place, step=step.type)
        finding = finding.but(blame="engine") if reads_json(comparison.backend) else finding
        yield Explanation(finding, imitating_edits=(step.place.set_to(_NO_STEP),), is_guess=True)


def model_options(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    tokenizer, backend = reference_json(comparison), comparison.backend
    if tokenizer and pipeline.model_type(tokenizer) == "BPE" and backend.defines_format and not reads_json(backend):
        for option in ("byte_fallback", "fuse_unk", "ignore_merges"):
            place, stored = Place(hf.TOKENIZER, ("model", option)), bool(tokenizer["model"].get(option))
            finding = comparison.finding(OPTION_DIFFERS, place, option=option, stored=stored, to=not stored)
            yield Explanation(finding, edit="reference", is_guess=True)


def trailing_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """SentencePiece trims the text when it collapses whitespace, and some conversions only collapse it."""
    is_converted = not isinstance(comparison.reference.format, SentencePieceModel)
    if is_converted and tolerance(comparison.model).collapses_whitespace:
        markers = comparison.model.vocabulary.added_token_pattern.pattern
        ending = re.compile(rf"[\s▁\u200b-\u200f\ufeff\ufffd]+(?={markers}|\Z)")
        finding = comparison.finding(TRAILING_KEPT, Place(comparison.reference.label))
        yield Explanation(finding, imitation=lambda text: ending.sub("", text))


def prefix_space(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Metaspace may add its space only at the very start, and never before a space. Other engines always add one."""
    markers, reference = comparison.model.vocabulary.added_token_pattern.pattern, comparison.reference
    loaded = comparison.backend.description.get("pipeline", {})
    if isinstance(reference.format, SentencePieceModel) and pipeline.has_step(loaded, "pre_tokenizer", "Metaspace"):
        finding = comparison.finding(SPACE_NOT_DOUBLED, Place(reference.label))
        yield Explanation(finding, rewrite=lambda text: text.lstrip(" ▁"))
    for step in pipeline.steps(reference_json(comparison), "pre_tokenizer"):
        if step.type == "Metaspace" and step.settings.get("prepend_scheme") == "first":
            place = step.place.child("prepend_scheme")
            yield Explanation(comparison.finding(SPACE_AFTER_MARKER, place), imitating_edits=(place.set_to("always"),))
        if step.type == "Metaspace":
            finding = comparison.finding(SPACE_DOUBLED, step.place)
            yield Explanation(finding, imitation=lambda text: re.sub(f"(^|{markers})(?=[ ▁])", r"\1 ", text))
        if step.type == "ByteLevel" and step.settings.get("add_prefix_space"):
            place = step.place.child("add_prefix_space")
            yield Explanation(comparison.finding(SPACE_MISSING, place), imitating_edits=(place.set_to(False),))


@remembered
def _staged_json(backend: Backend) -> hf.Json:
    return dict(json.loads(backend.path.read_bytes()))
