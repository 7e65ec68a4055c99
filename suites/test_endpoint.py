"""The server that --endpoint names serves this release. Someone pays for its requests, so they are few and small."""

from functools import partial

from tokparity.cache.keys import Reads
from tokparity.checks.endpoint import call, ending, ids, prompt
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.facts.turns import turn_end
from tokparity.plugin import Backend, Capability, Findings, Model, check


def is_given(plan: Plan, row: Row) -> bool:
    return plan.endpoint is not None


@check("endpoint.ids", needs=Capability.LIVE, when=is_given, reads=Reads.RELEASE | Reads.ENDPOINT)
def test_text_has_the_releases_ids(model: Model, backend: Backend, found: Findings) -> None:
    """The running server gives prose, code and special tokens the ids that the model's own tokenizer gives."""
    texts = ids.sample_texts(model)
    for text, expected in zip(texts, model.special_reference.encode(texts), strict=True):
        answer = backend.live("tokenize_text", text)
        if "ids" not in answer:
            found.extend(ids.count_faults(model, backend, texts))
            break
        if answer["ids"] != expected:
            found.add(ids.other_ids(model, text, expected, answer["ids"]))
    found.inputs = len(texts)


@check("endpoint.prompt", needs=Capability.LIVE, when=is_given, reads=Reads.RELEASE | Reads.ENDPOINT)
def test_chats_become_the_releases_prompts(model: Model, backend: Backend, found: Findings) -> None:
    """The running server gives a chat the chat template's prompt: the same ids if it tells them, else as many."""
    served = prompt.served_chats(model, backend)
    switch = prompt.default_switch(model, served)
    found.extend(prompt.prompt_notes(model, served, switch))
    if prompt.mismatches(model, served, switch):
        found.add(prompt.explain_mismatch(model, served, switch))
    found.inputs = len(served)


@check("endpoint.stop", needs=Capability.LIVE, when=is_given, reads=Reads.RELEASE | Reads.ENDPOINT)
def test_a_short_reply_ends(model: Model, backend: Backend, found: Findings) -> None:
    """The running server's reply to a request for one word has text, and ends without showing the stop token."""
    question = ending.one_word_request(model)
    end = turn_end(model)
    request, answer = ending.ask_without_thinking(model, question, partial(backend.live, "reply", ending.REPLY_LIMIT))
    if fault := ending.ending_fault(model, request, answer, end):
        found.add(fault)
    found.inputs = 1


@check("endpoint.call", needs=Capability.LIVE, when=is_given, reads=Reads.RELEASE | Reads.ENDPOINT)
def test_a_forced_call_comes_back(model: Model, backend: Backend, found: Findings) -> None:
    """A forced tool call from the live model comes back as a call that fits its schema, whole and streamed."""
    for streamed in (False, True):
        ask = partial(backend.live, "forced_call", call.CALL_LIMIT, streamed)
        _, answer = ending.ask_without_thinking(model, call.call_request(model), ask)
        found.inputs += 1
        if fault := call.call_fault(answer, streamed=streamed):
            found.add(fault)
            break
