"""With --weights, the real model runs, and ends its replies."""

from tokparity.cache.keys import Reads
from tokparity.checks.weights import experiment
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.plugin import Backend, Capability, Findings, Model, UnavailableError, check

_READS = Reads.RELEASE | Reads.WEIGHTS | Reads.CHATS


def wants_weights(_: Plan, row: Row) -> bool:
    return row.entry.weights


@check("weights.loading", needs=Capability.WEIGHTS, when=wants_weights, reads=_READS)
def test_weights_load(model: Model, backend: Backend, found: Findings) -> None:
    """With --weights, the engine loads the real weights, finds every tensor, and runs them."""
    found.inputs = 1
    if refusal := experiment.trial(model, backend).refusal:
        found.add(refusal)


@check("weights.stop", needs=Capability.WEIGHTS, when=wants_weights, reads=_READS)
def test_model_ends_its_replies(model: Model, backend: Backend, found: Findings) -> None:
    """With --weights, the real model gives a stop token a high probability after a finished reply, and ends its own."""
    found.inputs = len(experiment.replies_for(model, backend))
    trial = experiment.trial(model, backend)
    if trial.refusal:
        raise UnavailableError("the weights do not load: see weights.loading")
    if trial.stop_fault:
        found.add(trial.stop_fault)
