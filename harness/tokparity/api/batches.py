"""Seeing a trainer's batches without changing its run.

Iterating over the trainer's loader would draw random numbers and use up a stream. So rows are taken by index and put
through its collator, and a stream is only watched as the model receives it.
"""

import copy
import itertools
import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tokparity.backends.protocol import Chat
from tokparity.checks.trainer.examples import IGNORED, TrainingExample
from tokparity.core.errors import TokparityError, UnavailableError
from tokparity.inputs.chat_rows import chats_in_row

_MOST_ROWS = 256
_FEWEST_ROWS = 32
_ENOUGH_TOKENS = 200_000
_PAD_RUN = 3  # with no attention mask, this many pad tokens at the end of a row are padding
# These take the next token's cross-entropy from `labels`. Any other may give labels another meaning.
_STANDARD_LOSSES = {("transformers", "Trainer.compute_loss"), ("trl", "SFTTrainer.compute_loss")}


@contextmanager
def random_state_kept(trainer: Any) -> Iterator[None]:
    """Put back the global generators of random numbers, and those that the data set and the collator hold."""
    holders = (trainer.train_dataset, trainer.data_collator)
    held = [value for holder in holders for value in getattr(holder, "__dict__", {}).values()]
    with ExitStack() as restoring:
        restoring.callback(random.setstate, random.getstate())
        restoring.callback(np.random.set_state, np.random.get_state())
        for generator in (torch.default_generator, *held):
            if isinstance(generator, torch.Generator | np.random.RandomState):
                restoring.callback(generator.set_state, generator.get_state())
            elif isinstance(generator, np.random.Generator):
                restoring.callback(setattr, generator.bit_generator, "state", generator.bit_generator.state)
            elif type(generator) is random.Random:
                restoring.callback(generator.setstate, generator.getstate())
        yield


def require_standard_loss(trainer: Any) -> None:
    """Raise unless the trainer's labels are known to mean the tokens that the model is taught to write."""
    if getattr(trainer, "compute_loss_func", None):
        raise UnavailableError("the trainer has a compute_loss_func, so tokparity cannot tell what its labels teach")
    method = trainer.compute_loss
    package, name = getattr(method, "__module__", "").partition(".")[0], getattr(method, "__qualname__", "")
    if (package, name) not in _STANDARD_LOSSES:
        trainer_name = type(trainer).__name__
        raise UnavailableError(f"{trainer_name} has a loss of its own, so tokparity cannot tell what its labels teach")


def is_stream(dataset: Any) -> bool:
    return isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__")


def sampled_examples(trainer: Any, loader: Any, pad_id: int | None) -> list[TrainingExample]:
    """Collate rows from all over the data set, since the first ones may not be the long ones."""
    dataset = loader.dataset
    indices = random.Random(0).sample(range(len(dataset)), min(len(dataset), _MOST_ROWS))
    batch_size = trainer.args.per_device_train_batch_size
    examples: list[TrainingExample] = []
    for start in range(0, len(indices), batch_size):
        chosen = indices[start : start + batch_size]
        rows = [dataset[index] for index in chosen]
        # The loader's copy of a data set lacks the columns that the model does not take, such as the messages.
        is_copy = dataset is not trainer.train_dataset and len(dataset) == len(trainer.train_dataset)
        chats = [_chat_in(row) for row in ([trainer.train_dataset[index] for index in chosen] if is_copy else rows)]
        collated = list(examples_in(loader.collate_fn(copy.deepcopy(rows)), pad_id))  # a collator may edit its rows
        if len(collated) == len(chosen):  # otherwise the rows are packed
            collated = [
                replace(example, row=index, chat=chat)
                for example, index, chat in zip(collated, chosen, chats, strict=True)
            ]
        examples += collated
        if start + batch_size >= _FEWEST_ROWS and sum(len(example.ids) for example in examples) >= _ENOUGH_TOKENS:
            break
    return examples


def _chat_in(row: Any) -> Chat | None:
    """Return a row's conversation, unless it has pictures or sounds, for which a processor adds tokens of its own."""
    if not isinstance(row, Mapping):
        return None
    record = {key: row.get(key) for key in ("messages", "tools", "chat_template_kwargs")}
    if isinstance(row.get("prompt"), list) and isinstance(row.get("completion"), list):
        record["messages"] = row["prompt"] + row["completion"]
    with suppress(TokparityError, TypeError):
        (chat,) = chats_in_row(record, "train_dataset")
        contents = [message.get("content") for message in chat["messages"]]
        parts = [part for content in contents if isinstance(content, list) for part in content]
        if all(part.get("type") == "text" for part in parts) and not (row.get("images") or row.get("image")):
            return chat
    return None


def examples_in(batch: Any, pad_id: int | None) -> Iterator[TrainingExample]:
    """Take the padding off a batch, and take its packed rows apart."""
    ids = batch.get("input_ids") if isinstance(batch, Mapping) else None
    if ids is None or ids.ndim != 2 or bool((ids < 0).any()):
        raise UnavailableError("the trainer's batches have no input_ids that are rows of token ids")

    def rows_of(key: str) -> Any:
        tensor = batch.get(key)
        return tensor.tolist() if getattr(tensor, "shape", None) == ids.shape else None

    labels, masks, positions = rows_of("labels"), rows_of("attention_mask"), rows_of("position_ids")
    if labels is None or batch.get("shift_labels") is not None:
        raise UnavailableError("the model is not given one label for each token of a batch")
    for index, row in enumerate(ids.tolist()):
        mask = masks[index] if masks else _mask_without_trailing_pads(row, pad_id)
        yield from _examples_in_row(row, labels[index], mask, positions[index] if positions else None)


def _mask_without_trailing_pads(row: list[int], pad_id: int | None) -> list[int]:
    """The first of the pads is kept, since the pad token may also be the stop token."""
    run = len(list(itertools.takewhile(lambda token_id: token_id == pad_id, reversed(row))))
    length = len(row) - run + 1 if run >= _PAD_RUN else len(row)
    return [int(position < length) for position in range(len(row))]


def _examples_in_row(
    ids: list[int], labels: list[int], mask: list[int], positions: list[int] | None
) -> Iterator[TrainingExample]:
    """A packed example begins where its position is 0, or where the attention mask has a new number."""
    padding = tuple(ids[index] for index in range(1, len(ids)) if not mask[index] and labels[index] != IGNORED)
    sequences: list[list[int]] = []
    for index in itertools.compress(range(len(ids)), mask):
        if not sequences or (positions and positions[index] == 0) or mask[index] != mask[sequences[-1][-1]]:
            sequences.append([])
        sequences[-1].append(index)
    for sequence in sequences:
        example = TrainingExample(
            ids=tuple(ids[index] for index in sequence),
            labels=tuple(labels[index] for index in sequence),
            taught_padding=padding,
        )
        is_filler = len(set(example.ids)) == 1 and not example.taught  # TRL pads a packed row with such a sequence
        if not is_filler:
            yield example


class StreamWatcher:
    """Keeps the examples that a model is given in training, until it is closed."""

    def __init__(self, model: Any, pad_id: int | None) -> None:
        self._pad_id = pad_id
        self._examples: list[TrainingExample] = []
        self._problem = "the model was given no batch"
        self._hook = model.register_forward_pre_hook(self._watch, with_kwargs=True)

    def close(self) -> None:
        self._hook.remove()

    def examples(self) -> list[TrainingExample]:
        if not self._examples:
            raise UnavailableError(self._problem)
        return self._examples

    def _watch(self, model: Any, _: object, batch: dict[str, Any]) -> None:
        if model.training:
            try:
                self._examples += examples_in(batch, self._pad_id)
            except UnavailableError as error:
                self._problem = str(error)
