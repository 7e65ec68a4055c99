"""The configs of servers and trainers that people copy token ids into."""

from collections.abc import Iterator

from tokparity.checks.consumers import eole, exllama_ini, llm_foundry
from tokparity.config.manifest import Consumer
from tokparity.core.faults import Fault
from tokparity.core.storage import local_path
from tokparity.facts.model import Model


def consumer_faults(model: Model, consumer: Consumer) -> Iterator[Fault]:
    manifest = model.plan.manifest
    # From models.yaml as the user named it, so that a published report holds no more of the path than that.
    path = local_path(consumer.path, manifest.path.parent if manifest.path else manifest.folder)
    if consumer.kind == "llm-foundry":
        return llm_foundry.faults(model, path)
    faults = eole.faults if consumer.kind == "eole" else exllama_ini.faults
    return faults(model, path, consumer.section)
