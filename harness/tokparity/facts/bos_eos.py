"""The ids that are put around plain text, such as BOS."""

from typing import NamedTuple

from tokparity.backends.backend import Backend, Ids
from tokparity.core.memo import remembered
from tokparity.facts.model import Model

SAMPLE = "Hello"


class AddedIds(NamedTuple):
    bos: Ids  # all that come before the text
    eos: Ids  # and after it


@remembered
def added_by(backend: Backend) -> AddedIds:
    bare, whole = backend.encode([SAMPLE])[0], backend.encode([SAMPLE], wrap=True)[0]
    start = next((at for at in range(len(whole)) if whole[at : at + len(bare)] == bare), len(whole))
    return AddedIds(whole[:start], whole[start + len(bare) :])


def expected_bos_eos(model: Model) -> AddedIds:
    return added_by(model.wrapping_reference)


def is_used(model: Model, role: str) -> bool:
    """A BOS that neither the tokenizer nor the template inserts cannot do harm."""
    if role != "bos":
        return True
    bos, template = model.release.roles.get("bos"), model.release.template
    return bos is not None and (
        bos.id in expected_bos_eos(model).bos or bool(template and "bos_token" in template.source)
    )
