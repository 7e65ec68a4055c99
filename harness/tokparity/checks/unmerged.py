"""An adapter in an engine that can serve it on top of its base, without merging the two."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend, Capability
from tokparity.backends.registry import Column
from tokparity.codes import Code
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.results import Place
from tokparity.facts.model import Model
from tokparity.release.release import Release

_MERGE = "merge the adapter into its base with PEFT's merge_and_unload, and serve the merged model"

REFUSED = Code("adapter-needs-merging", FAIL, "engine", values="engine detail").says(
    meaning="An engine that serves adapters on top of their base does not serve this one as it was trained.",
    summary="{engine} refuses this adapter until it is merged into its base",
    cause="{engine} reads {place}, and says: {detail}",
    fix=_MERGE,
    hurts="Whoever serves the adapter unmerged gets an error, or prompts from the base's tokenizer and chat template.",
    advice="Merge the adapter into its base with PEFT's merge_and_unload, and serve the merged model.",
)
OTHER_TOKENS = REFUSED.says(
    case="tokens",
    summary="{engine} serves this adapter without its own tokens until it is merged into its base",
    cause="{engine} takes the base's tokenizer and embeddings, which lack {tokens}",
    values="engine tokens",
)
OTHER_TEMPLATE = REFUSED.says(
    case="template",
    status=WARN,
    summary="{engine} serves this adapter with the base's chat template until it is merged into its base",
    cause="{engine} takes the base's chat template, and the adapter has another in {place}",
    fix=_MERGE + "; or start {engine} with the adapter's template as --chat-template",
    values="engine",
)


def serves_adapters(column: Column) -> bool:
    return Capability.ADAPTERS in column.kind.can


def unmerged_faults(model: Model, backend: Backend) -> Iterator[Fault]:
    release, engine = model.release, backend.kind.title
    if not release.adapter:
        raise InapplicableError("the model is no adapter")
    if refusal := backend.description["adapter_refusal"]:
        yield REFUSED.at(Place(release.adapter.saving_place.file), engine=engine, detail=refusal)
        return
    base = Release(folder=release.adapter.base_folder)
    if own := [at for at, text in release.vocabulary.tokens.items() if base.vocabulary.tokens.get(at) != text]:
        yield OTHER_TOKENS.at(Place(release.vocabulary.file), engine=engine, tokens=release.vocabulary.sample(own))
    elif release.template and release.template.text != (base.template and base.template.text):
        yield OTHER_TEMPLATE.at(release.template.place, engine=engine)
