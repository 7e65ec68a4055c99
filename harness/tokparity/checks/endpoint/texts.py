"""Whether a running server has the release's tokenizer."""

from collections.abc import Iterator

from tokparity.backends.backend import Backend, Ids
from tokparity.backends.protocol import ServerTokens
from tokparity.codes import Code
from tokparity.core.errors import TokparityError, UnavailableError
from tokparity.core.faults import FAIL, NOTE, Fault
from tokparity.core.results import Example
from tokparity.facts.model import Model
from tokparity.inputs.corpus import PROSE

_MARKERS = 16
_REDEPLOY = "deploy these files again. If they are what runs, check them with --backend for the server's engine"

IDS_DIFFER = Code("endpoint-ids-differ", FAIL, "unknown", "A running server gives text other ids.").says(
    summary="the model sees other ids at the endpoint than {source} gives",
    cause="the endpoint has another tokenizer, or its engine reads this one differently",
    fix=_REDEPLOY,
    hurts="The server's users may get worse replies, with no error.",
    advice="Make sure that the server runs these files. "
    "If it does, check them with --backend for its engine, which can name the cause.",
)
COUNT_DIFFERS = IDS_DIFFER.says(
    case="count", summary="the model sees another number of tokens at the endpoint than {source} gives"
)
ONLY_COUNTED = Code("endpoint-only-counted", NOTE, "engine", "A running server tells how many tokens, not which.").says(
    summary="a difference could be missed: the endpoint tells only the number of tokens in {what}, not their ids",
    cause="it has no /tokenize that takes {what}, only usage.prompt_tokens",
    fix="give --endpoint the address of the llama-server or vLLM behind it, if there is one",
    values="what",
    hurts="Whoever relies on this check may miss a change of tokenizer or template that keeps the number of tokens.",
    advice="Give --endpoint the address of the llama-server or vLLM behind the gateway, if there is one.",
)


def samples(model: Model) -> list[str]:
    """A fine-tune adds its tokens last, or renames reserved ones among the first."""
    markers = [marker.text for marker in sorted(model.vocabulary.added_tokens.values(), key=lambda marker: marker.id)]
    chosen = dict.fromkeys([*markers[:_MARKERS], *markers[-_MARKERS:]])
    texts = [PROSE["English"], PROSE["Russian"] + PROSE["Chinese"], "def f(x):\n    return x[12345] * 2.5  # 🙂"]
    return [*texts, *filter(None, ["".join(chosen)])]


def text_faults(model: Model, backend: Backend) -> Iterator[Fault]:
    reference, texts = model.special_reference, samples(model)
    for text, ids in zip(texts, reference.encode(texts), strict=True):
        seen: ServerTokens = backend.live("text_seen", text)
        if "ids" not in seen:
            yield from _count_faults(model, backend, texts)
            return
        if seen["ids"] != ids:
            yield IDS_DIFFER.at(source=reference.label).but(examples=(ids_example(model, text, ids, seen["ids"]),))


def ids_example(model: Model, text: str, expected: Ids, actual: Ids) -> Example:
    """The server's ids have no pieces, since its vocabulary may be another."""
    reference = model.special_reference
    pieces = reference.readable_pieces(expected)
    return Example(text=text, expected=expected, actual=actual, expected_pieces=pieces, expected_from=reference.label)


def count_example(text: str, expected: int, actual: int, source: str) -> Example:
    return Example(text=text, expected=f"{expected} tokens", actual=f"{actual} tokens", expected_from=source)


def _count_faults(model: Model, backend: Backend, texts: list[str]) -> Iterator[Fault]:
    if "chat" in model.uses:  # some servers put even a completion's prompt in the chat template
        raise UnavailableError(
            "the endpoint has no /tokenize, so the ids of text cannot be compared: see endpoint.prompt"
        )
    reference = model.special_reference
    for text, ids in zip(texts, model.wrapping_reference.encode(texts, wrap=True), strict=True):
        seen: ServerTokens = backend.live("text_counted", text)
        if "count" not in seen:
            raise nothing_told(seen)
        if seen["count"] != len(ids):
            example = count_example(text, len(ids), seen["count"], reference.label)
            yield COUNT_DIFFERS.at(source=reference.label).but(examples=(example,))
    yield ONLY_COUNTED.at(what="text")


def nothing_told(seen: ServerTokens) -> TokparityError:
    """A skip would let the run pass with its question open."""
    told = "the endpoint tells neither ids nor usage.prompt_tokens, so nothing shows which files it serves"
    return TokparityError(seen.get("error", told))
