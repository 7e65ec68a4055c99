"""Causes in how transformers builds a tokenizer from tokenizer.json and tokenizer_config.json."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from tokparity.analysis.comparison import Comparison, Difference, Explanation
from tokparity.analysis.diagnoses.wording import splits_differently
from tokparity.artifacts import folder as hf
from tokparity.artifacts import pipeline
from tokparity.artifacts.declarations import Place
from tokparity.artifacts.folder import PLAIN_CLASS
from tokparity.results import Edit, Finding, Status

_STAGES = {"normalizer": "normalizer", "pre_tokenizer": "pre-tokenizer", "decoder": "decoder"}
_OVERRIDING_KEYS = (
    "add_prefix_space", "do_lower_case", "strip_accents", "tokenize_chinese_chars", "split_special_tokens", "legacy",
    "fix_mistral_regex",
)  # fmt: skip
_COSMETIC = ("trim_offsets",)


def config_overrides(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    folder = comparison.backend.release.folder
    if comparison.backend.kind.reads != "folder" or not folder:
        return
    for key in _OVERRIDING_KEYS:
        if isinstance(value := folder.json(hf.TOKENIZER_CONFIG).get(key), bool):
            place = Place(hf.TOKENIZER_CONFIG, (key,))
            finding = Finding(
                code="config-overrides-pipeline",
                status=Status.FAIL,
                blame="model",
                summary=splits_differently(comparison, difference.text),
                cause=f"{place} is {json.dumps(value)}, which transformers puts before what {hf.TOKENIZER} says",
                fix=place.advice(not value),
                edits=(place.set_to(not value),),
            )
            yield Explanation(finding, is_guess=True)


def class_overrides(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    backend = comparison.backend
    loaded, written = backend.description.get("pipeline"), comparison.reference.description.get("pipeline")
    folder = backend.release.folder
    if backend.kind.reads != "folder" or not folder or not written or not folder.has(hf.TOKENIZER):
        return
    config, place = folder.json(hf.TOKENIZER_CONFIG), Place(hf.TOKENIZER_CONFIG, ("tokenizer_class",))
    used = backend.description.get("tokenizer_class")
    named = config.get("tokenizer_class") or f"absent, so model_type chooses {used}"
    decoding = isinstance(difference.actual, str)
    finding = Finding(
        code="class-overrides-pipeline",
        status=Status.FAIL,
        blame="engine",
        summary=f"transformers decodes differently from {hf.TOKENIZER}"
        if decoding
        else splits_differently(comparison, difference.text),
        cause=f"{place} is {named}, which {_changes(written, loaded or {})}",
        fix=f"set tokenizer_class to {PLAIN_CLASS}",
        edits=(place.set_to(PLAIN_CLASS), *_class_defaults(comparison)),
    )
    if config.get("tokenizer_class") != PLAIN_CLASS:
        yield Explanation(finding)
    if loaded and comparison.reference.kind.reads == "tokenizer.json":
        # For some model types transformers chooses the class whatever the file says.
        fix = f"load {hf.TOKENIZER} with {PLAIN_CLASS}.from_pretrained, not AutoTokenizer"
        cause = f"transformers loads this model as {used}, which {_changes(written, loaded)}"
        imitation = tuple(Edit(file=hf.TOKENIZER, key=(stage,), value=loaded[stage]) for stage in _STAGES)
        yield Explanation(finding.but(cause=cause, fix=fix, edits=()), imitating_edits=imitation)


def _class_defaults(comparison: Comparison) -> Iterator[Edit]:
    """The plain class has no default tokens, so those that the named class supplied must be written down."""
    backend = comparison.backend
    config = backend.release.folder.json(hf.TOKENIZER_CONFIG) if backend.release.folder else {}
    for role, token_id in backend.description.get("roles", {}).items():
        if f"{role}_token" not in config and token_id in backend.release.vocabulary.marker_ids:
            yield Place(hf.TOKENIZER_CONFIG, (f"{role}_token",)).set_to(backend.release.vocabulary.tokens[token_id])


def _changes(written: hf.Json, loaded: hf.Json) -> str:
    """The first stage that differs, in words."""
    for stage, title in _STAGES.items():
        before, after = _settings(written, stage), _settings(loaded, stage)
        if before != after:
            old, new = [step["type"] for step in before], [step["type"] for step in after]
            parts = [
                f"{word} {', '.join(dict.fromkeys(names))}"
                for word, names in (
                    ("without", [name for name in old if name not in new]),
                    ("with", [name for name in new if name not in old]),
                    (
                        "with other settings for",
                        [step["type"] for step in after if step["type"] in old and step not in before],
                    ),
                )
                if names
            ]
            return f"rebuilds the {title} {' and '.join(parts) or 'in another order'}"
    changed = [key for key, value in written["model"].items() if loaded.get("model", {}).get(key) != value]
    return f"rebuilds the model with another {', '.join(changed)}" if changed else "builds its own tokenizer"


def _settings(tokenizer: hf.Json, stage: str) -> list[dict[str, Any]]:
    steps = pipeline.steps(tokenizer, stage)
    return [{key: value for key, value in step.settings.items() if key not in _COSMETIC} for step in steps]
