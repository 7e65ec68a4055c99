"""Reading the model of a trainer: the settings that it will be saved with, and which of its output rows can learn."""

import copy
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import transformers.trainer

from tokparity.api.running import is_whole, unwrapped
from tokparity.checks.trainer.stopping import OutputMatrix
from tokparity.core.errors import InapplicableError, UnavailableError


def settings_in_training(trainer: Any, tokenizer: Any) -> SimpleNamespace:
    """Copy the model's configs, with the tokenizer's special tokens, which `Trainer.train` gives them as it starts."""
    model = unwrapped(trainer.model)
    settings = SimpleNamespace(
        config=copy.deepcopy(model.config), generation_config=copy.deepcopy(getattr(model, "generation_config", None))
    )
    settings.config.architectures = [type(model).__name__]
    if trainer.processing_class is not None and not trainer.is_in_train:
        if align := getattr(transformers.trainer, "align_special_tokens", None):
            align(settings, tokenizer)
        elif align := getattr(transformers.Trainer, "_align_special_tokens", None):  # before transformers 5
            align(SimpleNamespace(model=settings, processing_class=tokenizer))
    return settings


def require_causal_model(trainer: Any) -> None:
    model = unwrapped(trainer.model)
    if getattr(model.config, "is_encoder_decoder", False):
        raise UnavailableError("tokparity does not judge the training of an encoder-decoder model")
    if not (hasattr(model, "can_generate") and model.can_generate()):
        raise InapplicableError(f"{type(model).__name__} does not generate text")


def require_whole_model(trainer: Any) -> None:
    """Raise if the weights are spread over processes, since a forward pass in one would wait for the others."""
    is_sharded = any(
        hasattr(weight, "device_mesh") or hasattr(weight, "ds_id") for weight in trainer.model.parameters()
    )
    if is_sharded or trainer.is_fsdp_enabled:
        raise UnavailableError("the model is sharded: save it, and run tokparity check FOLDER --weights")


def output_matrix(trainer: Any) -> OutputMatrix:
    model = unwrapped(trainer.model)
    head, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
    if head is None:
        raise UnavailableError(f"{type(model).__name__} does not say which of its layers is the output matrix")
    names = {module: name.rpartition(".")[2] for name, module in model.named_modules()}
    is_trained_whole, trained_ids = _trained_rows(head)
    # A frozen LoRA on the head, as that of an earlier stage, adds to rows that `weight` gives unchanged.
    weight: Any = None if hasattr(head, "lora_A") else getattr(head, "weight", None)

    def read(ids: Sequence[int]) -> Any:
        return weight.detach()[list(ids)].float().cpu().numpy()

    return OutputMatrix(
        name=names.get(head, "lm_head"),
        input_name=names.get(embeddings, "embed_tokens"),
        is_tied=weight is not None and any(weight is parameter for parameter in embeddings.parameters()),
        has_adapter=hasattr(trainer.model, "peft_config"),
        is_trained_whole=is_trained_whole,
        trained_ids=trained_ids,
        read=read if is_whole(weight) else None,
        row_count=len(weight) if is_whole(weight) else 0,
    )


def _trained_rows(head: Any) -> tuple[bool, frozenset[int]]:
    """Tell whether every row of a layer is trained, and list the rows that PEFT's trainable_token_indices trains."""
    trained_ids: set[int] = set()
    for name, parameter in head.named_parameters():
        if not parameter.requires_grad or name.endswith("bias"):
            continue
        layer, is_by_token, adapter = name.partition("trainable_tokens_delta.")
        if not is_by_token:
            return True, frozenset()
        trained_ids.update(head.get_submodule(layer.removesuffix(".")).token_indices[adapter])
    return False, frozenset(trained_ids)
