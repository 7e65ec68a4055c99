"""The right values for each consumer, as findings advise them and `tokparity stops` prints them."""

import json
from collections.abc import Callable
from functools import partial

from tokparity.backends.kind import IN_GENERATION_CONFIG, StopSetting, StopTokens
from tokparity.backends.registry import kinds
from tokparity.core.errors import TokparityError
from tokparity.facts.model import Model
from tokparity.facts.roles import expected_bos_eos, right_id, spare_pad
from tokparity.facts.stops import other_terminators, terminator
from tokparity.release.gguf.header import STOP_KEYS
from tokparity.release.terms import ROLES


def stop_ids(model: Model) -> list[int]:
    """The turn's end first."""
    return [terminator(model), *sorted(other_terminators(model, model.special_reference))]


def sequence_marker(model: Model) -> tuple[str, int] | None:
    """The role and id by which packed documents are told apart."""
    role = next((role for role in ("eos", "bos") if model.release.role_id(role) is not None), None)
    return (role, model.release.role_id(role) or 0) if role else None


def marks_only_bos(model: Model) -> bool:
    return model.release.role_id("bos") in expected_bos_eos(model).bos and not expected_bos_eos(model).eos


def pad_stand_in(model: Model) -> str:
    """A token that no text and no chat contains, or else the best that there is."""
    choices = (right_id(model, "pad"), spare_pad(model), model.vocabulary.ids.get("<0x00>"), terminator(model))
    return next(model.vocabulary.tokens[at] for at in choices if at in model.vocabulary.tokens)


def exllama_line(model: Model) -> str:
    return f"eos_token_ids = {','.join(map(str, stop_ids(model)))}"


def _llm_foundry(model: Model) -> str:
    if not (marker := sequence_marker(model)):
        problem = "has neither an EOS nor a BOS token for llm-foundry to tell documents apart by"
        raise TokparityError(f"{model.name} {problem}")
    line = f"{marker[0]}_token_id: {marker[1]}"
    if marker[0] == "eos" and marks_only_bos(model):
        line += (
            f"  # or bos_token_id: {model.release.role_id('bos')} instead, if your data has no EOS between documents"
        )
    return line


def _eole(model: Model) -> str:
    tokens, roles = model.vocabulary.tokens, model.release.roles
    specials = {role: roles[role].text if role in roles else None for role in ROLES}
    specials |= {"eos": specials["eos"] or tokens[terminator(model)], "pad": pad_stand_in(model)}
    optional = [tokens[token_id] for token_id in stop_ids(model) if tokens[token_id] != specials["eos"]]
    lines = [f"{role}_token: {json.dumps(text or '', ensure_ascii=False)}" for role, text in specials.items()]
    training = "\n".join(["# For the top of a training YAML:", *lines])
    prediction = "# For the top of a prediction YAML, or for `inference` in a training YAML:"
    return f"{training}\n\n{prediction}\noptional_eos: {json.dumps(optional, ensure_ascii=False)}"


def stop_tokens(model: Model) -> StopTokens:
    """Gather what an engine's own stop setting is written from."""
    vocabulary, header = model.vocabulary, model.release.gguf
    texts = {token_id: vocabulary.tokens[token_id] for token_id in stop_ids(model)}
    special = frozenset(token.id for token in vocabulary.added_tokens.values() if token.special and token.id in texts)
    if not header:
        return StopTokens(texts, special, eos=model.release.role_id("eos"), in_gguf=None)
    in_gguf = tuple(header.metadata[key] for key in STOP_KEYS if key in header.metadata)
    return StopTokens(texts, special, eos=header.metadata.get(STOP_KEYS[0]), in_gguf=in_gguf)


def _json(model: Model) -> str:
    stops = [{"id": token_id, "text": model.vocabulary.tokens[token_id]} for token_id in stop_ids(model)]
    return json.dumps({"turn_end": stops[0], "stops": stops}, indent=2)


def stop_formats() -> dict[str, Callable[[Model], str]]:
    """Return a writer for each format of `tokparity stops`: the configs above, and each engine's own setting."""
    settings = {name: kind.stop_setting for name, kind in kinds().items() if kind.stop_setting}
    settings["generation-config"] = IN_GENERATION_CONFIG
    of_engines = {name: partial(_engine_setting, setting) for name, setting in settings.items()}
    return {"exllama-ini": exllama_line, "llm-foundry": _llm_foundry, "eole": _eole, "json": _json, **of_engines}


def _engine_setting(setting: StopSetting, model: Model) -> str:
    return setting.write(stop_tokens(model))
