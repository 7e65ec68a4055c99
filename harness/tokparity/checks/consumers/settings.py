"""The right values for each consumer, as findings advise them and `tokparity stops` prints them."""

import json
from collections.abc import Callable

from tokparity.core.errors import TokparityError
from tokparity.core.text import listing, quote
from tokparity.facts.bos_eos import expected_bos_eos
from tokparity.facts.model import Model
from tokparity.facts.roles import right_id, spare_pad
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


def _ollama(model: Model) -> str:
    """A backslash escapes nothing in a Modelfile."""
    vocabulary, header = model.vocabulary, model.release.gguf
    lines = [f'PARAMETER stop "{vocabulary.tokens[token_id]}"' for token_id in stop_ids(model)]
    in_gguf = [header.metadata.get(key) for key in STOP_KEYS] if header else [model.release.role_id("eos")]
    special = {marker.id for marker in vocabulary.added_tokens.values() if marker.special}
    if unseen := [quote(vocabulary.tokens[at]) for at in stop_ids(model) if at in special and at not in in_gguf]:
        lines += [
            f"# Since Ollama 0.30 no stop string sees a special token, so the GGUF must stop at {listing(unseen)}.",
            "# `tokparity fix` with that GGUF sets its stop ids.",
        ]
    return "\n".join(lines)


def _llama_server(model: Model) -> str:
    """Its stop strings never see a special token. The EOS key is left alone, as the chat template is given that."""
    (end, *others), header = stop_ids(model), model.release.gguf
    eos = header.metadata.get(STOP_KEYS[0]) if header else model.release.role_id("eos")
    ids = [end] * (not header or end != eos) + [token_id for token_id in others if token_id != eos] or [end]
    line = "--override-kv " + ",".join(f"{key}=int:{at}" for key, at in zip(STOP_KEYS[1:], ids, strict=False))
    left = ", ".join(quote(model.vocabulary.tokens[token_id]) for token_id in ids[len(STOP_KEYS) - 1 :])
    return line + (f"\n# No key is left for {left}." if left else "")


def _json(model: Model) -> str:
    stops = [{"id": token_id, "text": model.vocabulary.tokens[token_id]} for token_id in stop_ids(model)]
    return json.dumps({"turn_end": stops[0], "stops": stops}, indent=2)


FORMATS: dict[str, Callable[[Model], str]] = {
    "exllama-ini": exllama_line,
    "llm-foundry": _llm_foundry,
    "eole": _eole,
    "generation-config": lambda model: json.dumps({"eos_token_id": stop_ids(model)}),
    "json": _json,
    "ollama": _ollama,
    "llama-server": _llama_server,
    # For a request's body, or SamplingParams. --override-generation-config takes eos_token_id, and ignores it.
    "vllm": lambda model: json.dumps({"stop_token_ids": stop_ids(model)}),
}
