"""What the chat template uses each marker for."""

from contextlib import suppress

from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import BlockedError
from tokparity.core.memo import remembered
from tokparity.facts.chat import conversation
from tokparity.facts.model import Model
from tokparity.facts.turns import turns


@remembered
def tokens_in_templates(model: Model) -> set[str]:
    """All that some template can write, by their text or through a variable such as eos_token."""
    texts = [item.source for item in model.release.templates]
    texts += [text for item in model.release.templates for name, text in item.tokens.items() if name in item.source]
    return {marker.text for marker in model.vocabulary.added_tokens_in("\n".join(texts))}


@remembered
def framing_tokens(model: Model) -> set[str]:
    """Those that stand around a question, and inside no reply."""
    with suppress(BlockedError, InapplicableError, UnavailableError):
        inside = model.vocabulary.added_tokens_in("\n".join(turn.text for turn in turns(model)))
        return {
            item.text for item in model.vocabulary.added_tokens_in(conversation(model).render()) if item not in inside
        }
    return set()
