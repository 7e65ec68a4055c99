"""Checking a trainer: the files that it will save, in a process of their own, and what it will teach, in this one."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from typing import Any

from tokparity.api import batches, trained_model
from tokparity.api.report import Report
from tokparity.api.running import CheckRequest, requested, tokenizer_in
from tokparity.backends.backend import EngineError, LoadError
from tokparity.backends.forward_pass import stop_probabilities
from tokparity.backends.protocol import Chat, Ids
from tokparity.backends.workspace import Workers
from tokparity.checks.special_tokens.roles import PadMasksTurnEnd
from tokparity.checks.trainer import inference, labels, stopping
from tokparity.checks.trainer.examples import TrainingExample, stop_ids
from tokparity.checks.weights.finished import finished_replies, stop_fault
from tokparity.core import results
from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.core.faults import BlockedError, BrokenFileError, Findings
from tokparity.core.results import BackendInfo, Cell, Status, cell_status
from tokparity.core.text import one_line
from tokparity.facts.chat import conversation, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.facts.stops import terminator
from tokparity.plugin.known import with_known

COLUMN = "trainer"
LEARNT = "trainer.learnt"
_STREAM = "a stream cannot be read without using it up, so only TokparityCallback sees its labels, in the first steps"
# These two read all that a trainer saves. The other default engines read other formats, or are slow to start.
_BACKENDS = ("hf", "tokenizers")


@dataclass
class Training:
    """What the checks of a trainer are given. If no examples could be seen, `why_none` says why."""

    trainer: Any
    model: Model
    examples: list[TrainingExample]
    why_none: str

    @property
    def replies_only(self) -> bool:
        return bool(getattr(self.trainer.args, "assistant_only_loss", False))

    def counted_examples(self, found: Findings) -> list[TrainingExample]:
        if not self.examples:
            raise UnavailableError(self.why_none)
        found.inputs = len(self.examples)
        return self.examples


def _labels_are_the_tokens(training: Training, found: Findings) -> None:
    """Each label is the token at its position. Padding has none, nor has a prompt that was to be left out."""
    examples = training.counted_examples(found)
    found.extend(labels.label_faults(training.model, examples, replies_only=training.replies_only))


def _stop_is_taught(training: Training, found: Findings) -> None:
    """Each reply that is trained ends with a stop token, which is trained too."""
    examples = training.counted_examples(found)
    found.extend(stopping.stop_label_faults(training.model, examples, replies_only=training.replies_only))


def _ids_are_in_the_format(training: Training, found: Findings) -> None:
    """Examples begin as a prompt does, are in the template's format, and are split as the tokenizer splits them."""
    found.extend(inference.format_faults(training.model, training.counted_examples(found)))


def _ids_are_as_at_inference(training: Training, found: Findings) -> None:
    """An example's ids are what the tokenizer's chat template gives for its messages."""
    examples = training.counted_examples(found)
    found.inputs = sum(example.chat is not None for example in examples)
    found.extend(inference.rendering_faults(training.model, examples))


def _stop_row_can_learn(training: Training, found: Findings) -> None:
    """The stop token's row in the output matrix has been trained, or will be."""
    matrix = trained_model.output_matrix(training.trainer)
    found.extend(stopping.frozen_row_faults(training.model, matrix, training.examples))
    found.inputs = 1


def _has_learnt_to_stop(training: Training, found: Findings) -> None:
    """After training, the model gives a stop token a high probability at the end of a finished reply."""
    model = training.model
    conversation(model)  # raises unless there is a chat template
    trained_model.require_whole_model(training.trainer)

    def encode(chat: Chat) -> Ids | None:
        text = rendered_or_refusal(model, template_for(model, chat), chat)
        return model.special_reference.encode([text])[0] if text else None

    replies = finished_replies(encode, stop_ids(model), (example.chat for example in training.examples if example.chat))
    if not replies:
        raise UnavailableError("the chat template renders no finished reply")
    probabilities = stop_probabilities(training.trainer.model, [reply.ids for reply in replies], stop_ids(model))
    found.inputs = len(replies)
    if fault := stop_fault(replies, probabilities, model.token(terminator(model))):
        found.add(fault)


CHECKS: dict[str, Callable[[Training, Findings], None]] = {
    "trainer.labels": _labels_are_the_tokens,
    "trainer.stop": _stop_is_taught,
    "trainer.format": _ids_are_in_the_format,
    "trainer.inference": _ids_are_as_at_inference,
    "trainer.frozen": _stop_row_can_learn,
    LEARNT: _has_learnt_to_stop,
}


class TrainerCheck:
    """The check of one trainer, which the callback takes up again as training goes on."""

    def __init__(self, trainer: Any, options: dict[str, Any], loader: Any = None) -> None:
        """`options` has every keyword of `tokparity.check`. `loader` is the trainer's, once it has made one."""
        if options["model"] is not None:
            raise TokparityError("model= goes with a tokenizer in memory. A trainer has its own model.")
        self._trainer = trainer
        self._loader = loader
        self._tokenizer = _tokenizer_of(trainer)
        self._pad_id = tokenizer_in(self._tokenizer).pad_token_id
        self._options = _for_training(options)
        self._files: results.Report | None = None
        self._cells: dict[str, Cell] = {}
        self._examples: list[TrainingExample] = []
        self._why_none = ""
        self._watcher: batches.StreamWatcher | None = None
        self._overrules_padding = False
        self._seconds = 0.0

    @property
    def is_watching(self) -> bool:
        return self._watcher is not None

    def before_training(self, *, watch_stream: bool = False) -> Report:
        with self._opened() as (request, model):
            self._files = request.run()
            self._take_examples(lambda: self._first_examples(watch_stream))
            return self._judged(request, model, [name for name in CHECKS if name != LEARNT])

    def after_first_steps(self) -> Report:
        """Judge the batches of a stream that the model has been given so far."""
        assert self._watcher
        self._take_examples(self._watcher.examples)
        self.stop_watching()
        with self._opened() as (request, model):
            return self._judged(request, model, list(self._cells))

    def after_training(self) -> Report:
        with self._opened() as (request, model):
            return self._judged(request, model, [LEARNT])

    def stop_watching(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher = None

    @contextmanager
    def _opened(self) -> Iterator[tuple[CheckRequest, Model]]:
        """Save the tokenizer and the configs, and open them as a release. No weights are written."""
        self._started = time.monotonic()
        with ExitStack() as stack:
            stack.enter_context(batches.random_state_kept(self._trainer))
            settings = trained_model.settings_in_training(self._trainer, self._tokenizer)
            request = stack.enter_context(requested(**self._options | {"source": self._tokenizer, "model": settings}))
            workers = Workers()
            stack.callback(workers.stop)
            model = Model(request.plan.rows[0], request.plan, workers)
            stack.callback(model.close)
            yield request, model

    def _take_examples(self, get_examples: Callable[[], list[TrainingExample]]) -> None:
        try:
            self._examples = get_examples()
            self._why_none = "the data set has no examples"
        except (InapplicableError, UnavailableError) as error:
            self._why_none = str(error)
        except Exception as error:  # its message is left out, since it may quote the data
            self._why_none = f"the trainer's data set or collator raised {type(error).__name__} on sampled rows"

    def _first_examples(self, watch_stream: bool) -> list[TrainingExample]:
        trainer = self._trainer
        trained_model.require_causal_model(trainer)
        batches.require_standard_loss(trainer)
        if trainer.train_dataset is None and self._loader is None:
            raise UnavailableError("the trainer has no train_dataset")
        loader = self._loader
        if loader is None and not batches.is_stream(trainer.train_dataset):
            loader = trainer.get_train_dataloader()
        if not batches.is_stream(getattr(loader, "dataset", None)):
            return batches.sampled_examples(trainer, loader, self._pad_id)
        if trainer.args.torch_compile:
            raise UnavailableError("the data is a stream, and watching its batches would change the compiled model")
        if watch_stream:
            self._watcher = batches.StreamWatcher(trainer.model, self._pad_id)
        raise UnavailableError(_STREAM)

    def _judged(self, request: CheckRequest, model: Model, checks: list[str]) -> Report:
        """Run these checks, and return the report of all that has been checked so far."""
        assert self._files
        training = Training(self._trainer, model, self._examples, self._why_none)
        for check in checks:
            self._cells[check] = _cell(check, training)
        if self._cells["trainer.stop"].status.ran:
            self._overrules_padding = terminator(model) in stopping.stops_in_data(model, self._examples)
        cells = [*map(self._overruled, self._files.results), *self._cells.values()]
        accepted = {finding.code for cell in self._cells.values() for finding in cell.findings if finding.accepted}
        self._seconds += time.monotonic() - self._started
        changes = {
            "run": self._files.run.model_copy(update={"seconds": round(self._seconds, 1)}),
            "backends": self._files.backends | {COLUMN: self._column},
            "checks": self._files.checks | {check: inspect.getdoc(CHECKS[check]) for check in self._cells},
            "results": tuple(cells),
            "stale": tuple(stale for stale in self._files.stale if stale.code not in accepted),
        }
        return request.finish(self._files.model_copy(update=changes))

    def _overruled(self, cell: Cell) -> Cell:
        """Take out the warning that a collator may mask the stop token, where the labels show whether this one does."""
        others = tuple(finding for finding in cell.findings if finding.code != PadMasksTurnEnd.code)
        if len(others) == len(cell.findings) or not (self._overrules_padding or self.is_watching):
            return cell
        if self.is_watching:
            return cell.model_copy(update={"status": Status.SKIPPED, "reason": _STREAM, "findings": others})
        reason = "the trainer's labels show whether the stop token is masked: see trainer.stop"
        return cell.model_copy(update={"status": Status.INAPPLICABLE, "reason": reason, "findings": others})

    @cached_property
    def _column(self) -> BackendInfo:
        trainer_class = type(self._trainer)
        package = trainer_class.__module__.partition(".")[0]
        return BackendInfo(
            title=trainer_class.__name__,
            version=metadata.version(package) if package in ("transformers", "trl") else None,
            description="The trainer's own batches, and the model that it trains.",
            order=0,
        )


def _tokenizer_of(trainer: Any) -> Any:
    """Trainer saves its collator's tokenizer if it has none of its own."""
    for tokenizer in (trainer.processing_class, getattr(trainer.data_collator, "tokenizer", None)):
        if hasattr(tokenizer_in(tokenizer), "convert_tokens_to_ids"):
            return tokenizer
    raise TokparityError("the trainer has no tokenizer. Give it one as processing_class=.")


def _for_training(options: dict[str, Any]) -> dict[str, Any]:
    use = [options["use"]] if isinstance(options["use"], str) else list(options["use"])
    defaults = {"profile": options["profile"] or "quick", "use": use if "training" in use else [*use, "training"]}
    if not (options["backend"] or options["require"] or options["gguf"]):
        defaults["backend"] = _BACKENDS
    return options | defaults


def _cell(check: str, training: Training) -> Cell:
    """Run one check. A fault of the files that keeps it from running is reported by the checks of the files."""
    started = time.monotonic()
    found = Findings()
    status = reason = None
    try:
        trained_model.require_causal_model(training.trainer)
        CHECKS[check](training, found)
    except InapplicableError as error:
        status, reason = Status.INAPPLICABLE, str(error)
    except (UnavailableError, BlockedError, BrokenFileError) as error:
        status, reason = Status.SKIPPED, str(error)
    except (LoadError, EngineError):
        status, reason = Status.SKIPPED, "the saved tokenizer could not be loaded, or failed on the training text"
    except Exception as error:
        status, reason = Status.ERROR, f"{check} broke: {type(error).__name__}: {one_line(str(error))}"
    model = training.model
    findings = with_known(list(found), (known for known in model.entry.known if known.covers(COLUMN, check)))
    if status is None or (status is not Status.ERROR and cell_status(findings) is not Status.PASS):
        status = cell_status(findings)
    return Cell(
        model=model.name,
        backend=COLUMN,
        check=check,
        status=status,
        inputs=found.inputs,
        seconds=round(time.monotonic() - started, 3),
        reason=reason,
        findings=tuple(findings),
    )
