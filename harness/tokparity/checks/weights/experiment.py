"""Running the real weights in an engine: whether they load, and whether the model ends its replies."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tokparity.backends.backend import Backend, Capability, EngineError, LoadError
from tokparity.backends.protocol import Chat, Ids
from tokparity.backends.real_model import RealModel
from tokparity.checks.weights.finished import LEAST_PROBABILITY, FinishedReply, finished_replies, stop_fault
from tokparity.core import progress
from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.core.faults import FAIL, WARN, BlockedError, Fault, Fix, Sample
from tokparity.core.memo import remembered
from tokparity.core.results import Example, Place
from tokparity.core.text import counted
from tokparity.facts import chat as chat_facts
from tokparity.facts.model import Model
from tokparity.facts.stops import declared_stops, reply_contents
from tokparity.facts.turns import turn_end, turns
from tokparity.inputs.chats import REASONING, SYSTEM

_REAL_REPLIES = 3
_REPLY_TOKENS = 200  # the least that a real reply is given
_REASONING_TOKENS = 1000  # more, for a model that reasons first
_SHOWN_TOKENS = 40


class WeightsRefused(Fault, code="weights-refused", grade=FAIL):
    """An engine cannot load or run the model's weights, or finds that some are missing."""

    hurts = "Users of that engine get an error, or noise from layers that were filled with random numbers."
    advice = (
        "Save, merge or convert the model again, and upload every file. "
        "If the engine does not know the architecture, update the engine."
    )

    engine: str


class WeightsRaise(WeightsRefused, blame="unknown"):
    detail: str

    def summary(self) -> str:
        return f"{self.engine} cannot run the model's weights"

    def cause(self) -> str:
        return f"{self.place}: {self.detail}"

    def proposed_fix(self) -> Fix:
        return Fix(f"save or convert the model again; if {self.engine} does not know its architecture, update that")


class WeightFilesMissing(WeightsRefused):
    files: Sample

    def summary(self) -> str:
        return f"{self.engine} cannot load the model: it lacks {counted(self.files.count, 'file')} of weights"

    def cause(self) -> str:
        return f"{self.place} needs {self.files.quoted()}, which the release does not have"

    def proposed_fix(self) -> Fix:
        return Fix("upload or copy every part of the weights")

    def values(self) -> dict[str, object]:
        return {"case": "files"}


class TensorsMissing(WeightsRefused):
    tensors: Sample

    def summary(self) -> str:
        return f"{self.engine} fills {counted(self.tensors.count, 'missing tensor')} with random numbers"

    def cause(self) -> str:
        return f"{self.place} has no {self.tensors}"

    def proposed_fix(self) -> Fix:
        return Fix(
            "save the model again with save_pretrained, after merge_and_unload if it has an adapter; "
            "if only lm_head is missing, see that tie_word_embeddings in config.json is as it was in training"
        )

    def values(self) -> dict[str, object]:
        return {"case": "tensors"}


class RealReplyUnfinished(Fault, code="real-reply-unfinished", grade=WARN):
    """The model can write its stop token, and still none of its own short replies ended."""

    hurts = "Chat users may get replies that repeat themselves until the length limit."
    advice = (
        "Read a few of the model's replies. If they loop, train on more varied data or use a quantisation with more "
        "bits. If they are only long, give --chats with conversations like those that it was trained on."
    )

    replies: int
    limit: int

    def summary(self) -> str:
        return f"replies may run on: none of {self.replies} real replies ended within {self.limit:,} tokens"

    def cause(self) -> str:
        return "the model stops after a finished reply, and with greedy decoding it does not finish one of its own"

    def proposed_fix(self) -> Fix:
        return Fix("read a few replies: if they loop, train on more varied data; if they are only long, give --chats")


@dataclass(frozen=True)
class WeightsTrial:
    """What one engine showed when it ran the real weights."""

    refusal: Fault | None = None
    stop_fault: Fault | None = None
    replies: int = 0  # the finished replies that were tried, of which a model without a chat has none


@remembered
def trial(model: Model, backend: Backend) -> WeightsTrial:
    """Load the weights once, and do all that the checks need while they are in memory."""
    if model.release.architecture != "decoder" or not model.uses & {"chat", "completion"}:
        raise InapplicableError("only the weights of a decoder that generates text are run")
    files = backend.staging.weight_files()
    engine, place = backend.kind.title, files.place
    if files.missing:
        return WeightsTrial(WeightFilesMissing(place=place, engine=engine, files=Sample.of(files.missing)))
    replies: list[FinishedReply] = []
    with suppress(BlockedError, InapplicableError, UnavailableError):  # weights.stop gives the reason
        replies = replies_for(model, backend)
    first_words = backend.encode(["Hello"], wrap=True)[0]
    real = RealModel(backend, model.workspace)
    try:
        with real.loaded(files) as missing:
            if missing:
                return WeightsTrial(TensorsMissing(place=place, engine=engine, tensors=Sample.of(missing)))
            real.stop_probability(first_words, ())  # some faults show only in a forward pass
            if not replies:
                return WeightsTrial()
            return WeightsTrial(stop_fault=_stopping(model, backend, real, replies, place), replies=len(replies))
    except EngineError as error:
        return WeightsTrial(WeightsRaise(place=place, engine=engine, detail=real.without_scratch(error.detail)))


def is_stopping_tried(model: Model) -> bool:
    """Tell whether some engine has run the real weights on finished replies. That overrules what the rows suggest."""
    if not model.entry.weights:
        return False
    for column in model.row.columns:
        if Capability.WEIGHTS in column.kind.capabilities:
            with suppress(TokparityError, BlockedError, LoadError, EngineError):  # the engine's own cell reports it
                if trial(model, model.backend(column.name)).replies:
                    return True
    return False


@remembered
def replies_for(model: Model, backend: Backend) -> list[FinishedReply]:
    """Return the finished replies, with the ids that this engine gives them."""
    own_chats = (own.chat for own in model.plan.own_chats())
    replies = finished_replies(partial(_encode_chat, model, backend), _stop_ids(model, backend), own_chats)
    if not replies:
        raise UnavailableError("the chat template takes none of the conversations")
    return replies


def _stop_ids(model: Model, backend: Backend) -> set[int]:
    """Return the tokens that end a reply. Whether the engine is set to stop at the template's is for eos.declared."""
    in_engine = set(backend.description.get("stops", declared_stops(backend))) & model.vocabulary.added_by_id.keys()
    return (in_engine - reply_contents(model)) | {turn_end(model).id}


def _encode_chat(model: Model, backend: Backend, chat: Chat) -> Ids | None:
    if SYSTEM in chat_facts.conversation(model).opening and chat["messages"][0]["role"] != "system":
        chat = {**chat, "messages": [SYSTEM, *chat["messages"]]}
    template = chat_facts.template_among(backend.templates, chat) or chat_facts.template_for(model, chat)
    rendered = chat_facts.rendered_or_refusal(model, template, chat)
    if not rendered:
        return None
    try:
        return backend.encode_chat(chat_facts.without_rejected_features(model, template, chat), rendered)
    except EngineError:  # as when only a processor has the template
        return backend.encode([rendered])[0]


def _stopping(
    model: Model, backend: Backend, real: RealModel, replies: list[FinishedReply], place: Place
) -> Fault | None:
    """Judge the probability of a stop after finished replies, and then let the model write replies of its own."""
    stop_ids, end = _stop_ids(model, backend), turn_end(model).id
    progress.announce(f"running the model on {counted(len(replies), 'finished chat')}")
    # Other stop tokens do not count here, since a base model gives the end of a document a fair chance anywhere.
    probabilities = [real.stop_probability(reply.ids, {end}) for reply in replies]
    fault = stop_fault(replies, probabilities, model.token(end), place)

    tried = replies[:_REAL_REPLIES]
    limit = _token_limit(model, tried)
    example: tuple[Example, ...] = ()
    for number, reply in enumerate(tried, start=1):
        progress.announce(f"generating reply {number}, of {limit:,} tokens at most")
        written = real.reply(reply.prompt, stop_ids, limit)
        if not reply.is_own:  # a reply to the user's own chat may repeat their private text
            example = (Example(text=backend.decode([written[:_SHOWN_TOKENS]])[0]),)
        if not fault and written[-1] in stop_ids:
            return None
        # A model with a style or a stop token of its own is cleared if it surely ends each of its own replies.
        if fault and not _ends_surely(real, reply.prompt, written, stop_ids):
            return replace(fault, examples=example)
    if fault:
        return None
    return RealReplyUnfinished(place=place, replies=len(tried), limit=limit, examples=example)


def _ends_surely(real: RealModel, prompt: Ids, written: Ids, stop_ids: Collection[int]) -> bool:
    """A token can be the likeliest by chance, as one of many untrained ones is, and then sampling would miss it."""
    *text, last = written
    return bool(text) and last in stop_ids and real.stop_probability((*prompt, *text), stop_ids) >= LEAST_PROBABILITY


def _token_limit(model: Model, replies: list[FinishedReply]) -> int:
    longest = max(len(reply.ids) - len(reply.prompt) for reply in replies)
    limit = max(_REPLY_TOKENS, 2 * longest)
    reasons = any(REASONING in turn.text for turn in turns(model))
    return limit + _REASONING_TOKENS if reasons else limit
