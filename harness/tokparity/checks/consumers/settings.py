"""Write the right token settings for each server and trainer, which findings advise and `tokparity stops` prints."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tokparity.backends.kind import IN_GENERATION_CONFIG, StopSetting, StopTokens
from tokparity.backends.registry import kinds
from tokparity.core.errors import TokparityError
from tokparity.core.text import as_literal
from tokparity.facts.model import Model
from tokparity.facts.roles import expected_bos_eos, right_id, spare_pad
from tokparity.facts.stops import other_terminators, terminator
from tokparity.release.gguf.header import STOP_KEYS
from tokparity.release.terms import ROLES

EXLLAMA_STOP_KEY = "eos_token_ids"


@dataclass(frozen=True)
class DocumentSeparator:
    """The token by which a trainer can tell packed documents apart."""

    role: str
    token_id: int
    alternative_bos: int | None = None  # given if the tokenizer adds BOS and no EOS, so that the data may have no EOS

    @property
    def yaml_line(self) -> str:
        return f"{self.role}_token_id: {self.token_id}"


def document_separator(model: Model) -> DocumentSeparator | None:
    """Choose the EOS token, or else the BOS token."""
    eos_id = model.release.role_id("eos")
    bos_id = model.release.role_id("bos")
    if eos_id is None:
        return None if bos_id is None else DocumentSeparator("bos", bos_id)
    added = expected_bos_eos(model)
    adds_only_bos = bos_id in added.bos and not added.eos
    return DocumentSeparator("eos", eos_id, alternative_bos=bos_id if adds_only_bos else None)


def stop_ids(model: Model) -> list[int]:
    """List the ids that a server should stop at, with the end-of-turn token first."""
    return [terminator(model), *sorted(other_terminators(model, model.special_reference))]


def suggested_pad(model: Model) -> str:
    """Choose a token to pad with, if possible one that no text and no chat contains."""
    tokens = model.vocabulary.tokens
    choices = (right_id(model, "pad"), spare_pad(model), model.vocabulary.ids.get("<0x00>"), terminator(model))
    return next(tokens[token_id] for token_id in choices if token_id in tokens)


def exllama_line(model: Model, key: str = EXLLAMA_STOP_KEY) -> str:
    return f"{key} = {','.join(map(str, stop_ids(model)))}"


def _llm_foundry_line(model: Model) -> str:
    separator = document_separator(model)
    if not separator:
        problem = "has neither an EOS nor a BOS token for llm-foundry to tell documents apart by"
        raise TokparityError(f"{model.name} {problem}")
    line = separator.yaml_line
    if separator.alternative_bos is not None:
        line += f"  # or bos_token_id: {separator.alternative_bos} instead, if your data has no EOS between documents"
    return line


def _eole_lines(model: Model) -> str:
    tokens = model.vocabulary.tokens
    declared = model.release.roles
    special_tokens = {role: declared[role].text if role in declared else None for role in ROLES}
    eos = special_tokens["eos"] or tokens[terminator(model)]
    special_tokens |= {"eos": eos, "pad": suggested_pad(model)}
    optional_eos = [tokens[token_id] for token_id in stop_ids(model) if tokens[token_id] != eos]
    lines = [
        "# For the top of a training YAML:",
        *(f"{role}_token: {as_literal(text or '')}" for role, text in special_tokens.items()),
        "",
        "# For the top of a prediction YAML, or for `inference` in a training YAML:",
        f"optional_eos: {as_literal(optional_eos)}",
    ]
    return "\n".join(lines)


def stop_tokens(model: Model) -> StopTokens:
    """Gather what an engine's own stop setting is written from."""
    vocabulary = model.vocabulary
    header = model.release.gguf
    texts = {token_id: vocabulary.tokens[token_id] for token_id in stop_ids(model)}
    special = frozenset(token.id for token in vocabulary.added_tokens.values() if token.special and token.id in texts)
    if not header:
        return StopTokens(texts, special, eos=model.release.role_id("eos"), in_gguf=None)
    in_gguf = tuple(header.metadata[key] for key in STOP_KEYS if key in header.metadata)
    return StopTokens(texts, special, eos=header.metadata.get(STOP_KEYS[0]), in_gguf=in_gguf)


def _as_json(model: Model) -> str:
    stops = [{"id": token_id, "text": model.vocabulary.tokens[token_id]} for token_id in stop_ids(model)]
    return json.dumps({"turn_end": stops[0], "stops": stops}, indent=2)


def stop_formats() -> dict[str, Callable[[Model], str]]:
    """Return a writer for each format of `tokparity stops`: the configs above, and each engine's own setting."""
    settings = {name: kind.stop_setting for name, kind in kinds().items() if kind.stop_setting}
    settings["generation-config"] = IN_GENERATION_CONFIG
    of_engines = {name: partial(_engine_setting, setting) for name, setting in settings.items()}
    of_consumers = {"exllama-ini": exllama_line, "llm-foundry": _llm_foundry_line, "eole": _eole_lines}
    return {**of_consumers, "json": _as_json, **of_engines}


def _engine_setting(setting: StopSetting, model: Model) -> str:
    return setting.write(stop_tokens(model))
