"""The server that --endpoint names serves this release. Someone pays for its requests, so they are few and small."""

from tokparity.cache.keys import Reads
from tokparity.checks import endpoint
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.facts.turns import turn_end
from tokparity.plugin import Backend, Capability, Findings, Model, check


def is_given(plan: Plan, row: Row) -> bool:
    return plan.endpoint is not None


@check("endpoint.ids", needs=Capability.LIVE, when=is_given, reads=Reads.RELEASE | Reads.ENDPOINT)
def test_text_has_the_releases_ids(model: Model, backend: Backend, found: Findings) -> None:
    """The running server gives prose, code and special tokens the ids that the model's own tokenizer gives."""
    texts = endpoint.sample_texts(model)
    for text, expected in zip(texts, model.special_reference.encode(texts), strict=True):
        answer = backend.live("tokenize_text", text)
        if "ids" not in answer:
            found.extend(endpoint.count_faults(model, backend, texts))
            break
        if answer["ids"] != expected:
            found.add(endpoint.other_ids(model, text, expected, answer["ids"]))
    found.inputs = len(texts)


@check("endpoint.prompt", needs=Capability.LIVE, when=is_given, reads=Reads.RELEASE | Reads.ENDPOINT)
def test_chats_become_the_releases_prompts(model: Model, backend: Backend, found: Findings) -> None:
    """The running server gives a chat the chat template's prompt: the same ids if it tells them, else as many."""
    served = endpoint.served_chats(model, backend)
    switch = endpoint.default_switch(model, served)
    found.extend(endpoint.prompt_notes(model, served, switch))
    if endpoint.mismatches(model, served, switch):
        found.add(endpoint.explain_mismatch(model, served, switch))
    found.inputs = len(served)


@check("endpoint.stop", needs=Capability.LIVE, when=is_given, reads=Reads.RELEASE | Reads.ENDPOINT)
def test_a_short_reply_ends(model: Model, backend: Backend, found: Findings) -> None:
    """The running server's reply to a request for one word has text, and ends without showing the stop token."""
    request = endpoint.one_word_request(model)
    end = turn_end(model)
    answer = backend.live("reply", request, endpoint.REPLY_LIMIT)
    if fault := endpoint.ending_fault(model, request, answer, end):
        found.add(fault)
    found.inputs = 1
