"""Whether an engine that serves PEFT adapters on top of their base, unmerged, serves this one as it was trained."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend, Capability
from tokparity.backends.registry import Column
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, WARN, Fault, Fix, Sample
from tokparity.core.results import Place
from tokparity.facts.model import Model
from tokparity.release.release import Release

_MERGE = "merge the adapter into its base with PEFT's merge_and_unload, and serve the merged model"


class AdapterNeedsMerging(Fault, code="adapter-needs-merging", grade=FAIL, blame="engine"):
    """An engine that serves adapters on top of their base does not serve this one as it was trained."""

    hurts = "Whoever serves the adapter unmerged gets an error, or prompts from the base's tokenizer and chat template."
    advice = "Merge the adapter into its base with PEFT's merge_and_unload, and serve the merged model."

    engine: str

    def proposed_fix(self) -> Fix:
        return Fix(_MERGE)


class AdapterRefused(AdapterNeedsMerging):
    detail: str

    def summary(self) -> str:
        return f"{self.engine} refuses this adapter until it is merged into its base"

    def cause(self) -> str:
        return f"{self.engine} reads {self.place}, and says: {self.detail}"

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "detail": self.detail}


class AdapterTokensIgnored(AdapterNeedsMerging):
    tokens: Sample

    def summary(self) -> str:
        return f"{self.engine} serves this adapter without its own tokens until it is merged into its base"

    def cause(self) -> str:
        return f"{self.engine} takes the base's tokenizer and embeddings, which lack {self.tokens}"

    def values(self) -> dict[str, object]:
        return {"case": "tokens", "engine": self.engine, "tokens": self.tokens}


class AdapterTemplateIgnored(AdapterNeedsMerging, grade=WARN):
    def summary(self) -> str:
        return f"{self.engine} serves this adapter with the base's chat template until it is merged into its base"

    def cause(self) -> str:
        return f"{self.engine} takes the base's chat template, and the adapter has another in {self.place}"

    def proposed_fix(self) -> Fix:
        return Fix(f"{_MERGE}; or start {self.engine} with the adapter's template as --chat-template")

    def values(self) -> dict[str, object]:
        return {"case": "template", "engine": self.engine}


def serves_adapters(column: Column) -> bool:
    return Capability.ADAPTERS in column.kind.can


def unmerged_faults(model: Model, backend: Backend) -> Iterator[Fault]:
    """Yield the gravest reason why the adapter must be merged before this engine serves it, if there is one."""
    release = model.release
    engine = backend.kind.title
    if not release.adapter:
        raise InapplicableError("the model is no adapter")
    if refusal := backend.description["adapter_refusal"]:
        yield AdapterRefused(place=Place(release.adapter.saving_place.file), engine=engine, detail=refusal)
        return
    base = Release(folder=release.adapter.base_folder)
    vocabulary = release.vocabulary
    new_ids = [token_id for token_id, text in vocabulary.tokens.items() if base.vocabulary.tokens.get(token_id) != text]
    if new_ids:
        yield AdapterTokensIgnored(place=vocabulary.place, engine=engine, tokens=vocabulary.sample(new_ids))
    elif release.template and (not base.template or base.template.text != release.template.text):
        yield AdapterTemplateIgnored(place=release.template.place, engine=engine)
