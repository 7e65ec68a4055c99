"""What a model card tells its reader to do works, on the model's own class at toy size."""

from tokparity.backends.protocol import Task
from tokparity.checks.usage import explain, has_worked, try_task
from tokparity.plugin import Backend, Capability, Findings, InapplicableError, Model, check


def require_to_work(model: Model, backend: Backend, found: Findings, task: Task) -> None:
    trial = try_task(model, backend, task)
    found.inputs += 1
    if not has_worked(trial):
        found.extend(explain(model, backend, trial, task))


@check("usage.call", needs=Capability.BUILD)
def test_the_model_takes_what_the_tokenizer_returns(model: Model, backend: Backend, found: Findings) -> None:
    """`generate(**inputs)`, or the model itself, takes all that the tokenizer returns for a text and for a chat."""
    require_to_work(model, backend, found, "call")


@check("usage.batch", needs=Capability.BUILD)
def test_padding_changes_nothing(model: Model, backend: Backend, found: Findings) -> None:
    """A text gets the same output in a padded batch of two as it does alone."""
    if not has_worked(try_task(model, backend, "call")):
        raise InapplicableError("the model does not take even one text, as usage.call reports")
    require_to_work(model, backend, found, "batch")


@check("usage.saving", needs=Capability.BUILD)
def test_it_can_be_saved_and_loaded(model: Model, backend: Backend, found: Findings) -> None:
    """The model can be saved and loaded again. In the deep profile, so can the tokenizer, which keeps its ids."""
    require_to_work(model, backend, found, "save_model")
    if model.plan.profile == "deep":
        require_to_work(model, backend, found, "save_tokenizer")
