"""Asking a torch model that is in memory for its next token, without changing the model or the random state."""

import inspect
from collections.abc import Collection, Iterable, Sequence
from typing import Any


def stop_probabilities(model: Any, sequences: Iterable[Sequence[int]], stop_ids: Collection[int]) -> list[float]:
    """Return, for each sequence of ids, the probability that the next token is one of `stop_ids`.

    `model` is a causal language model of transformers, which PEFT may wrap. Sequences are run one by one, since
    padding changes the result for some architectures.
    """
    import torch

    device = model.get_input_embeddings().weight.device
    if device.type == "meta":  # accelerate has offloaded the weights, and moves the inputs itself
        device = torch.device("cpu")
    unwrapped = model.get_base_model() if hasattr(model, "get_base_model") else model
    parameters = inspect.signature(type(unwrapped).forward).parameters
    options = {name: 1 for name in ("logits_to_keep", "num_logits_to_keep") if name in parameters}
    modes = {module: module.training for module in model.modules()}
    probabilities = []
    try:
        model.eval()
        # A few architectures draw a random number for layer dropout even in eval mode.
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            for ids in sequences:
                batch = torch.tensor([list(ids)], device=device)
                output = model(input_ids=batch, attention_mask=torch.ones_like(batch), use_cache=False, **options)
                next_token = output.logits[0, -1].float().softmax(dim=-1)
                known_stops = [token_id for token_id in set(stop_ids) if token_id < len(next_token)]
                probabilities.append(float(next_token[known_stops].sum()))
    finally:
        for module, was_training in modes.items():
            module.training = was_training
    return probabilities
