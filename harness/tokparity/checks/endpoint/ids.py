"""Whether a running server has the release's tokenizer."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend, Ids
from tokparity.backends.protocol import ServerTokens
from tokparity.core.errors import TokparityError, UnavailableError
from tokparity.core.faults import FAIL, NOTE, Fault, Fix
from tokparity.core.results import Example
from tokparity.facts.model import Model
from tokparity.inputs.corpus import PROSE

_ADDED_TOKENS = 16  # how many are sent from each end of the vocabulary


class EndpointIdsDiffer(Fault, code="endpoint-ids-differ", grade=FAIL, blame="unknown"):
    """A running server gives text other ids."""

    hurts = "The server's users may get worse replies, with no error."
    advice = (
        "Make sure that the server runs these files. "
        "If it does, check them with --backend for its engine, which can name the cause."
    )

    source: str
    is_counted: bool = False  # the server told only the number of tokens

    def summary(self) -> str:
        difference = "another number of tokens" if self.is_counted else "other ids"
        return f"the model sees {difference} at the endpoint than {self.source} gives"

    def cause(self) -> str:
        return "the endpoint has another tokenizer, or its engine reads this one differently"

    def proposed_fix(self) -> Fix:
        return Fix("deploy these files again. If they are what runs, check them with --backend for the server's engine")

    def values(self) -> dict[str, object]:
        return {"case": "count"} if self.is_counted else {}


class EndpointOnlyCounted(Fault, code="endpoint-only-counted", grade=NOTE, blame="engine"):
    """A running server tells how many tokens, not which."""

    hurts = "Whoever relies on this check may miss a change of tokenizer or template that keeps the number of tokens."
    advice = "Give --endpoint the address of the llama-server or vLLM behind the gateway, if there is one."

    is_chat: bool

    @property
    def input(self) -> str:
        return "a chat" if self.is_chat else "text"

    def summary(self) -> str:
        return (
            f"a difference could be missed: the endpoint tells only the number of tokens in {self.input}, not their ids"
        )

    def cause(self) -> str:
        return f"it has no /tokenize that takes {self.input}, only usage.prompt_tokens"

    def proposed_fix(self) -> Fix:
        return Fix("give --endpoint the address of the llama-server or vLLM behind it, if there is one")

    def values(self) -> dict[str, object]:
        return {"what": self.input}


def sample_texts(model: Model) -> list[str]:
    """List prose, code and some added tokens. A fine-tune adds its tokens last, or renames some among the first."""
    texts = [PROSE["English"], PROSE["Russian"] + PROSE["Chinese"], "def f(x):\n    return x[12345] * 2.5  # 🙂"]
    added = [token.text for token in sorted(model.vocabulary.added_tokens.values(), key=lambda token: token.id)]
    # A server may use the library of any of the release's files, as vLLM uses mistral-common.
    if added and all(files.reader_finds_special_tokens for files in model.release.formats):
        texts.append("".join(dict.fromkeys(added[:_ADDED_TOKENS] + added[-_ADDED_TOKENS:])))
    return texts


def other_ids(model: Model, text: str, expected: Ids, actual: Ids) -> Fault:
    example = ids_example(model, text, expected, actual)
    return EndpointIdsDiffer(source=model.special_reference.label, examples=(example,))


def count_faults(model: Model, backend: Backend, texts: list[str]) -> Iterator[Fault]:
    """Compare the number of tokens in each text, for a server that does not tell their ids."""
    if "chat" in model.uses:  # some servers put even a completion's prompt in the chat template
        problem = "the endpoint has no /tokenize, so the ids of text cannot be compared: see endpoint.prompt"
        raise UnavailableError(problem)
    source = model.special_reference.label
    for text, ids in zip(texts, model.wrapping_reference.encode(texts, wrap=True), strict=True):
        answer: ServerTokens = backend.live("text_counted", text)
        if "count" not in answer:
            raise told_nothing(answer)
        if answer["count"] != len(ids):
            example = count_example(text, len(ids), answer["count"], source)
            yield EndpointIdsDiffer(source=source, is_counted=True, examples=(example,))
    yield EndpointOnlyCounted(is_chat=False)


def ids_example(model: Model, text: str, expected: Ids, actual: Ids) -> Example:
    """The server's ids are shown without their pieces, since its vocabulary may be another."""
    reference = model.special_reference
    pieces = reference.readable_pieces(expected)
    return Example(text=text, expected=expected, actual=actual, expected_pieces=pieces, expected_from=reference.label)


def count_example(text: str, expected: int, actual: int, source: str) -> Example:
    return Example(text=text, expected=f"{expected} tokens", actual=f"{actual} tokens", expected_from=source)


def told_nothing(answer: ServerTokens) -> TokparityError:
    """This is an error, because a skip would let the run pass with its question open."""
    problem = "the endpoint tells neither ids nor usage.prompt_tokens, so nothing shows which files it serves"
    return TokparityError(answer.get("error", problem))
