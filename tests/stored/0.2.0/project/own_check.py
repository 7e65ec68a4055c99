from tokparity.plugin import Capability, Example, Finding, InapplicableError, Status, UnavailableError, check


@check("own.closer", needs=Capability.MARKERS)
def test_closer_is_two_tokens(model, backend, found):
    """A rule that no model meets, so that its finding is stored."""
    if "chat" not in model.uses or not backend.can(Capability.WRAP):
        raise InapplicableError("this is for chat")
    if model.name == "accepted":
        raise UnavailableError("this one is left out")
    (ids,) = backend.encode(["<|close|>"], wrap=False)
    assert model.backend("tokenizers").decode([ids], skip_special=False) == model.reference.decode([ids])
    found.inputs = 1
    example = Example(text="<|close|>", actual=ids, actual_pieces=backend.pieces(ids))
    words = {"summary": "the closer is one token", "cause": "it is an added token", "fix": "remove it"}
    found.extend([Finding(code="closer-whole", status=Status.FAIL, blame="model", examples=(example,), **words)])
