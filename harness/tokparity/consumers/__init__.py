"""The configs of servers and trainers that people copy token ids into."""

from __future__ import annotations

from collections.abc import Iterator

from tokparity.analysis.model import Model
from tokparity.consumers import eole, exllama_ini, llm_foundry
from tokparity.locations import local_path
from tokparity.manifest import Consumer
from tokparity.results import Finding


def consumer_faults(model: Model, consumer: Consumer) -> Iterator[Finding]:
    manifest = model.plan.manifest
    # From models.yaml as the user named it, so that a published report holds no more of the path than that.
    path = local_path(consumer.path, manifest.path.parent if manifest.path else manifest.folder)
    if consumer.kind == "exllama-ini":
        return exllama_ini.faults(model, path, consumer.section)
    return llm_foundry.faults(model, path) if consumer.kind == "llm-foundry" else eole.faults(model, path)
