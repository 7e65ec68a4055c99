"""Do what a model card tells its reader to do, on a toy model, and find the setting that keeps it from working."""

from collections.abc import Iterator
from typing import Any

from tokparity.backends.backend import Backend
from tokparity.backends.protocol import Chat, Task, Trial
from tokparity.causes.ordinary_use import Remedy, remedies_for
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.results import Proof, Status
from tokparity.core.text import as_stored, one_line
from tokparity.facts.chat import conversation, without_rejected_features
from tokparity.facts.model import Model
from tokparity.inputs import corpus
from tokparity.search.prove import prove

_TEXTS = ["It is Rome", "The capital of Italy is a city that lies on a river."]
_TASK_IN_WORDS: dict[Task, str] = {
    "call": "calling the model on what its tokenizer returns",
    "batch": "a padded batch",
    "save_model": "saving the model as a trainer does",
    "save_tokenizer": "saving the tokenizer and loading it again",
    "process": "a picture or sound that goes through the processor",
}


class _UseFault(Fault):
    task: Task
    engine: str
    remedy: Remedy | None = None

    def _setting_in_words(self) -> str:
        assert self.remedy
        return f"{self.place} is {as_stored(self.remedy.setting.stored)}"

    def proposed_fix(self) -> Fix:
        if self.remedy:
            return self.remedy.as_fix()
        return Fix("compare the config files with those of the model that this one was made from")

    def values(self) -> dict[str, object]:
        return {"task": self.task}


class UseRaises(_UseFault, code="ordinary-use-raises", grade=FAIL):
    """transformers raises an error when the model is used as model cards show."""

    hurts = "Whoever calls the model, sends it a batch or a picture, or saves it after training gets an error."
    advice = "Change the setting that the finding names. That cured the error on a small model of the same class."

    error: str

    def summary(self) -> str:
        return f"{_TASK_IN_WORDS[self.task]} raises an error in {self.engine}"

    def cause(self) -> str:
        if self.remedy:
            return f"{self._setting_in_words()}, which leads to {self.error}"
        return f"whichever of the usual settings is changed, it raises {self.error}"


class UseChangesOutput(_UseFault, code="ordinary-use-differs", grade=FAIL):
    """A text gets another result in a padded batch, or other ids after the tokenizer has been saved."""

    hurts = "Users get scores, embeddings or replies that depend on what else is in the batch, or on a saved copy."
    advice = "Change the setting that the finding names. That cured the difference on a small model of the same class."

    def summary(self) -> str:
        return f"{_TASK_IN_WORDS[self.task]} changes the result for a text in {self.engine}, with no error"

    def cause(self) -> str:
        return self._setting_in_words() if self.remedy else "no setting that was tried changes that"


def try_task(model: Model, backend: Backend, task: Task, *arguments: object) -> Trial:
    """Run one task. Raises UnavailableError if the toy model cannot show anything."""
    trial = backend.use_toy_model(task, *(arguments or _text_inputs(model, task)))
    if "not_tried" in trial:
        raise UnavailableError(one_line(trial["not_tried"]))
    return trial


def has_worked(trial: Trial) -> bool:
    return not any(trial.get(key) for key in ("error", "differs", "not_tried"))


def explain(model: Model, backend: Backend, trial: Trial, task: Task, *arguments: object) -> Iterator[Fault]:
    """Find the setting whose change makes a task work on a copy of the release."""

    def works(edited: Backend) -> bool:
        return has_worked(edited.use_toy_model(task, *(arguments or _text_inputs(model, task))))

    remedies = remedies_for(model, task, trial)
    remedy = next((remedy for remedy in remedies if prove(works, (backend, remedy.edits)) is Proof.CURED), None)
    if not remedy and trial.get("may_be_ours"):
        raise UnavailableError(f"the toy model raises {one_line(trial['error'])}, which may come from its size")
    if not remedy and trial.get("differs") and task == "batch":
        return  # some networks are changed by any padding, whatever their files say
    fields: dict[str, Any] = {"task": task, "engine": backend.kind.title, "grade": _grade(model, task, remedy)}
    if remedy:
        fields |= {"remedy": remedy, "place": remedy.setting.place, "proof": Proof.CURED}
    yield UseRaises(error=one_line(trial["error"]), **fields) if "error" in trial else UseChangesOutput(**fields)


def _grade(model: Model, task: Task, remedy: Remedy | None) -> Status:
    if task == "process" or (task == "save_model" and "training" in model.uses):
        return FAIL
    # Servers do not call a model that generates in these ways, but its classifiers and embedders have no other.
    return FAIL if remedy and task != "save_model" and "embedding" in model.uses else WARN


def question(model: Model) -> Chat:
    chat = conversation(model)
    return without_rejected_features(
        model, chat.template, {"messages": list(chat.opening), "add_generation_prompt": True}
    )


def _text_inputs(model: Model, task: Task) -> tuple[list[str], list[Chat]]:
    if task == "save_tokenizer":
        return [*corpus.PROSE.values(), *corpus.CODE, *list(model.vocabulary.added_tokens)[:500]], []
    return _TEXTS, [question(model)] if task == "call" and "chat" in model.uses else []
