"""Objects in memory as the folder that they would be published as, with no weights but the embeddings."""

import copy
from pathlib import Path
from typing import Any

from tokparity.core.errors import TokparityError
from tokparity.release.hf.folder import CONFIG, GENERATION_CONFIG


def name_of(tokenizer: Any) -> str:
    loaded_from = getattr(getattr(tokenizer, "tokenizer", tokenizer), "name_or_path", "")
    return Path(loaded_from).name.strip(".") or "tokenizer"


def save(tokenizer: Any, model: Any, folder: Path, argument: str) -> None:
    if not hasattr(getattr(tokenizer, "tokenizer", tokenizer), "convert_tokens_to_ids"):
        way_out = "A model goes in model=, and a tokenizers.Tokenizer in PreTrainedTokenizerFast(tokenizer_object=...)."
        wanted = "a transformers tokenizer or processor, a folder, a hub id or a GGUF"
        raise TokparityError(f"{argument} is a {type(tokenizer).__name__}, and must be {wanted}. {way_out}")
    folder.mkdir(parents=True)
    tokenizer.save_pretrained(folder)
    if model is not None:
        _save_model(_unwrapped(model), folder)


def _unwrapped(model: Any) -> Any:
    """Out of PEFT's wrapper and those for several devices."""
    model = getattr(model, "module", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _save_model(model: Any, folder: Path) -> None:
    """Not by `save_pretrained`, which writes every weight, and refuses a generation config that it disapproves of."""
    config = copy.copy(getattr(model, "config", model))
    if not hasattr(config, "model_type"):
        way_out = "To check a folder or a hub id, give that in the tokenizer's place."
        raise TokparityError(f"model= is a {type(model).__name__}, not a transformers model or config. {way_out}")
    if hasattr(model, "config"):
        config.architectures = config.architectures or [type(model).__name__]
        if getattr(model, "generation_config", None):
            model.generation_config.to_json_file(folder / GENERATION_CONFIG)
        _save_embeddings(model, folder)
    config.to_json_file(folder / CONFIG)


def _save_embeddings(model: Any, folder: Path) -> None:
    from safetensors.torch import save_file

    layers = {"embed_tokens.weight": model.get_input_embeddings(), "lm_head.weight": model.get_output_embeddings()}
    whole = {name: layer.weight for name, layer in layers.items() if _is_whole(getattr(layer, "weight", None))}
    distinct = {weight.data_ptr(): (name, weight) for name, weight in reversed(whole.items())}  # tied ones are one
    if distinct:
        save_file(
            {name: weight.detach().cpu().contiguous() for name, weight in distinct.values()},
            folder / "model.safetensors",
        )


def _is_whole(weight: Any) -> bool:
    """Else it is quantized, offloaded, or sharded over processes that would all have to be asked."""
    if weight is None or weight.is_meta or hasattr(weight, "device_mesh"):
        return False
    return bool(weight.ndim == 2 and weight.numel() and weight.is_floating_point())
