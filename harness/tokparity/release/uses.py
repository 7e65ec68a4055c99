"""What a release says of its uses beyond text: a processor's pictures and sound, and the pooling of embeddings."""

from dataclasses import dataclass

from tokparity.core.results import Place, Setting
from tokparity.release.terms import Template

# The modes that take one token's state, each with the side of the text on which that token stands.
POOLED_SIDES = {"cls": "bos", "lasttoken": "eos"}


@dataclass(frozen=True)
class Medium:
    """Pictures, video or sound."""

    name: str  # the `type` of such a part of a message
    ids: tuple[Setting, ...]  # what the model looks for, the outermost first
    placeholder: Setting | None  # what the processor looks for, where a file names it
    patch: Setting | None  # what it writes in the placeholder's stead, where a file names that
    openers: frozenset[str]  # the markers that begin one, which some processors expand in the placeholder's stead
    is_processed: bool  # else the config may only have inherited its id


@dataclass(frozen=True)
class Processor:
    template: Template | None
    template_place: Place  # where it looks
    media: tuple[Medium, ...]  # the main one first
    builds_prompts: bool  # it has code for that, and so may do without a template


@dataclass(frozen=True)
class Pooling:
    """How the states of a text's tokens become one embedding."""

    modes: dict[str, Setting]  # by the names that sentence-transformers gives them
    takes_plain_text: bool = True  # else a template or the model's own code puts tokens around it
