"""The server that --endpoint names serves this release. Someone pays for its requests, so they are few and small."""

from tokparity.cache.keys import Reads
from tokparity.checks.endpoint.ending import ending_faults
from tokparity.checks.endpoint.prompts import observed_prompts, prompt_faults
from tokparity.checks.endpoint.texts import samples, text_faults
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.plugin import Backend, Capability, Findings, Model, check


def is_given(plan: Plan, row: Row) -> bool:
    return plan.endpoint is not None


@check("endpoint.ids", needs=Capability.LIVE, when=is_given, reads=Reads.RELEASE | Reads.ENDPOINT)
def test_text_has_the_releases_ids(model: Model, backend: Backend, found: Findings) -> None:
    """The running server gives prose, code and special tokens the ids that the model's own tokenizer gives."""
    found.extend(text_faults(model, backend))
    found.inputs = len(samples(model))


@check("endpoint.prompt", needs=Capability.LIVE, when=is_given, reads=Reads.RELEASE | Reads.ENDPOINT)
def test_chats_become_the_releases_prompts(model: Model, backend: Backend, found: Findings) -> None:
    """The running server gives a chat the chat template's prompt: the same ids if it tells them, else as many."""
    seen = observed_prompts(model, backend)
    found.extend(prompt_faults(model, seen))
    found.inputs = len(seen)


@check("endpoint.stop", needs=Capability.LIVE, when=is_given, reads=Reads.RELEASE | Reads.ENDPOINT)
def test_a_short_reply_ends(model: Model, backend: Backend, found: Findings) -> None:
    """The running server's reply to a request for one word has text, and ends without showing the stop token."""
    found.extend(ending_faults(model, backend))
    found.inputs = 1
