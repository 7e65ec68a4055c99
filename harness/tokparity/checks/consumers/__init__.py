"""Check the configs of consumers: the servers and trainers into whose settings people copy a model's token ids."""

from collections.abc import Iterator

from tokparity.checks.consumers import eole, exllama_ini, llm_foundry
from tokparity.config.manifest import Consumer
from tokparity.core.faults import Fault
from tokparity.core.storage import local_path
from tokparity.facts.model import Model


def consumer_faults(model: Model, consumer: Consumer) -> Iterator[Fault]:
    """Read one config as its program does, and compare the tokens that it names with the model's."""
    manifest = model.plan.manifest
    # The path starts from models.yaml as the user typed it, so that a published report reveals no more than that.
    path = local_path(consumer.path, manifest.path.parent if manifest.path else manifest.folder)
    if consumer.kind == "llm-foundry":
        return llm_foundry.faults(model, path)
    if consumer.kind == "eole":
        return eole.faults(model, path, consumer.section)
    return exllama_ini.faults(model, path, consumer.section)
