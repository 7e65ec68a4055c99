"""Causes in tokenizer.json: steps, flags and settings that not every engine follows."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from tokparity.analysis.added_tokens import flag_finding, list_conflicts, roles_outside_vocabulary
from tokparity.analysis.comparison import Comparison, Difference, Explanation
from tokparity.analysis.harmless import tolerance
from tokparity.analysis.saved_settings import leftover_settings
from tokparity.artifacts import folder as hf
from tokparity.artifacts import pipeline
from tokparity.artifacts.declarations import Place
from tokparity.artifacts.vocabulary import FLAGS
from tokparity.backends.registry import NATIVE
from tokparity.results import Edit, Finding, Status

_NO_STEP = {"type": "Sequence", "normalizers": []}


def reference_json(comparison: Comparison) -> hf.Json:
    """Empty unless the reference is tokenizer.json, the only one that can be made to imitate an engine."""
    reference = comparison.reference
    if reference.kind.reads != "tokenizer.json" or not reference.release.folder:
        return {}
    return reference.release.folder.json(hf.TOKENIZER)


def reference_steps(comparison: Comparison) -> hf.Json:
    """The reference's tokenizer.json to read, which may be one that was rebuilt from a GGUF."""
    reference = comparison.reference
    if reference.kind.name != NATIVE:
        return reference_json(comparison)
    return comparison.model.once(("rebuilt", reference), lambda: dict(json.loads(reference.path.read_bytes())))


def reads_folder(comparison: Comparison) -> bool:
    return comparison.backend.kind.reads in ("folder", "exl2", "tokenizer.json")


def saved_settings(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if reads_folder(comparison) and (folder := comparison.backend.folder):
        for finding in leftover_settings(folder):
            yield Explanation(finding.but(status=Status.FAIL))


def added_token_lists(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    if reads_folder(comparison):
        release = comparison.backend.release
        for finding in (*list_conflicts(release), *roles_outside_vocabulary(release)):
            if finding.edits:
                yield Explanation(finding.but(status=Status.FAIL))


def marker_flags(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    if not reference_json(comparison):
        return
    release = comparison.reference.release
    present = {flag for marker in release.vocabulary.markers.values() for flag in marker.flags}
    # A normalized marker also matches text that is not spelled like it.
    here = {flag for marker in release.vocabulary.markers_in(difference.text) for flag in marker.flags} | {"normalized"}
    for flag in FLAGS:
        if flag in present & here:
            yield Explanation(flag_finding(release, flag), edit="both" if reads_folder(comparison) else "reference")


def missing_normalizer_step(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    title = comparison.backend.kind.title
    for step in pipeline.steps(reference_json(comparison), "normalizer"):
        finding = Finding(
            code="normalizer-step-missing",
            status=Status.FAIL,
            blame="engine" if reads_folder(comparison) else "conversion",
            summary=f"{title} does not apply the {step.type} normalizer",
            cause=f"{Place(hf.TOKENIZER, step.key)} is {step.type}, a step that {title} lacks",
            fix=f"apply {step.type} to text before {title} is given it",
        )
        yield Explanation(
            finding, imitating_edits=(Edit(file=hf.TOKENIZER, key=step.key, value=_NO_STEP),), is_guess=True
        )


def model_options(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    tokenizer, title = reference_json(comparison), comparison.backend.kind.title
    if (
        tokenizer
        and pipeline.model_type(tokenizer) == "BPE"
        and comparison.backend.kind.name in ("gguf", NATIVE, "sentencepiece")
    ):
        for option in ("byte_fallback", "fuse_unk", "ignore_merges"):
            place, value = Place(hf.TOKENIZER, ("model", option)), bool(tokenizer["model"].get(option))
            finding = Finding(
                code="model-option-differs",
                status=Status.FAIL,
                blame="conversion",
                summary=f"{title} behaves as if {option} were {json.dumps(not value)}",
                cause=f"{place} is {json.dumps(value)}",
                fix=f"{place.advice(not value)}, if the model was trained that way",
                edits=(place.set_to(not value),),
            )
            yield Explanation(finding, edit="reference", is_guess=True)


def trailing_whitespace(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """SentencePiece trims the text when it collapses whitespace, and some conversions only collapse it."""
    title, source = comparison.backend.kind.title, comparison.model.name_of(comparison.reference)
    if not tolerance(comparison.model).collapses_whitespace:
        return
    finding = Finding(
        code="trailing-whitespace-kept",
        status=Status.FAIL,
        blame="conversion",
        summary=f"{title} drops whitespace at the end of the text, and {source} makes a token of it",
        cause=f"{source}: the normalizer collapses whitespace, and neither it nor the pre_tokenizer trims the end",
        fix=f"put a Strip step with strip_right: true before the other normalizers of {source}",
    )
    ending = re.compile(rf"[\s▁\u200b-\u200f\ufeff\ufffd]+(?={comparison.model.vocabulary.marker_pattern.pattern}|\Z)")
    yield Explanation(finding, imitation=lambda text: ending.sub("", text))


def prefix_space(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Metaspace may add its space only at the very start, and never before a space. Other engines always add one."""
    title = comparison.backend.kind.title
    markers = comparison.model.vocabulary.marker_pattern.pattern
    loaded = comparison.backend.description.get("pipeline", {})
    if comparison.reference.kind.reads == "sentencepiece" and pipeline.has_step(loaded, "pre_tokenizer", "Metaspace"):
        finding = Finding(
            code="prefix-space-doubled",
            status=Status.FAIL,
            blame="engine",
            summary=f"{title} adds no prefix space to text that starts with a space, and SentencePiece does",
            cause=f"{title} runs {comparison.reference.path.name} with a Metaspace step, "
            "which adds no space before a space",
            fix=f"ship a tokenizer.json with the Prepend and Replace normalizers, and tokenizer_class {hf.PLAIN_CLASS}",
        )
        yield Explanation(finding, rewrite=lambda text: text.lstrip(" ▁"))
    for step in pipeline.steps(reference_json(comparison), "pre_tokenizer"):
        place = Place(hf.TOKENIZER, step.key)
        if step.type == "Metaspace" and step.settings.get("prepend_scheme") == "first":
            finding = Finding(
                code="prefix-space-after-marker",
                status=Status.FAIL,
                blame="engine",
                summary=f"{title} adds a space after each marker",
                cause=f'{place}.prepend_scheme is "first", '
                "and other engines treat the text after a marker as a new start",
                fix=f"give {title} ids rather than text, or train with the space",
            )
            always = Edit(file=hf.TOKENIZER, key=(*step.key, "prepend_scheme"), value="always")
            yield Explanation(finding, imitating_edits=(always,))
        if step.type == "Metaspace":
            finding = Finding(
                code="prefix-space-doubled",
                status=Status.FAIL,
                blame="engine",
                summary=f"{title} adds its prefix space to text that starts with one",
                cause=f"{place} is Metaspace, which adds no space before a space, while SentencePiece and llama.cpp do",
                fix="replace Metaspace with the Prepend and Replace normalizers, "
                "if the model was trained with SentencePiece",
            )
            yield Explanation(finding, imitation=lambda text: re.sub(f"(^|{markers})(?=[ ▁])", r"\1 ", text))
        if step.type == "ByteLevel" and step.settings.get("add_prefix_space"):
            finding = Finding(
                code="prefix-space-missing",
                status=Status.FAIL,
                blame="engine",
                summary=f"{title} adds no space before the text",
                cause=f"{place}.add_prefix_space is true, which {title} does not follow",
                fix=f"put a space before the text that {title} is given",
            )
            never = Edit(file=hf.TOKENIZER, key=(*step.key, "add_prefix_space"), value=False)
            yield Explanation(finding, imitating_edits=(never,))
