"""The configs of servers and trainers name the model's own tokens."""

from tokparity.cache.keys import Reads
from tokparity.checks.consumers import consumer_faults
from tokparity.plugin import Findings, Model, check


@check("consumers.config", when=lambda _, row: bool(row.entry.consumers), reads=Reads.ANY_FILE)
def test_configs_fit_the_model(model: Model, found: Findings) -> None:
    """Each config of `consumers:` names this model's special tokens, and stops at its end-of-turn token."""
    found.inputs = len(model.entry.consumers)
    for consumer in model.entry.consumers:
        found.extend(consumer_faults(model, consumer))
