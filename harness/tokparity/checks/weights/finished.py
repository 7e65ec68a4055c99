"""Finished replies, cut just before their stop token, and what the model's probability for that token shows."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from tokparity.backends.protocol import Chat, Ids
from tokparity.checks.weights.rows import blame_for_weights
from tokparity.core.faults import FAIL, NO_PLACE, Fault, Fix
from tokparity.core.results import Blame, Place, Token
from tokparity.inputs.chats import Message

ChatEncoder = Callable[[Chat], Ids | None]  # it returns None for a chat that the template does not take

# At the best of six replies, healthy models give 0.99 or more. A LoRA that could not train the row gives 0.03.
LEAST_PROBABILITY = 0.1
_REPLIES = 6
_MOST_CHATS_READ = 64
_MOST_TOKENS = 4096
_REASONING = "This is simple, so I will answer directly."
_EXCHANGES = (
    ("Say only the word yes.", "Yes."),
    ("What is the capital of Italy? Answer in one sentence.", "The capital of Italy is Rome."),
    ("Hi!", "Hello! How can I help you today?"),
    ("What is 3 + 4? Answer in one sentence.", "3 + 4 equals 7."),
    ("How do you say 'thank you' in French?", "In French, 'thank you' is 'merci'."),
    ("That is all, thank you. Goodbye.", "You're welcome! Have a nice day!"),
)


class StopNeverWritten(Fault, code="stop-never-written", grade=FAIL):
    """The model's weights give its stop token almost no probability at the end of a finished reply."""

    hurts = "Chat users see the model answer and then go on, with noise or made-up turns, until the length limit."
    advice = (
        "Train with the stop token in the labels, and let its output row be trained. With LoRA, list the input and "
        "output matrices (such as embed_tokens and lm_head) in modules_to_save. Or use a chat template that ends a "
        "turn with a token that the base model already writes."
    )

    token: Token
    probability: float  # the highest at the end of any reply
    replies: int
    has_own_chats: bool

    @property
    def blame(self) -> Blame:
        return blame_for_weights(self.place)

    def summary(self) -> str:
        return f"replies do not end: the model does not write {self.token}"

    def cause(self) -> str:
        origin = "your" if self.has_own_chats else "tokparity's"
        return (
            f"at the end of {self.replies} of {origin} finished replies, the weights give it a probability "
            f"of {self.probability:.2g} at most, where a model that stops gives about 0.9"
        )

    def proposed_fix(self) -> Fix:
        training = (
            f"train with {self.token} in the labels, and train its row too: with LoRA, list the input and output "
            "matrices (such as embed_tokens and lm_head) in modules_to_save"
        )
        if self.place.converted:
            return Fix(f"if the model that it was made from stops, convert it again with more bits; if not, {training}")
        return Fix(training)

    def values(self) -> dict[str, object]:
        return {"token": self.token}


@dataclass(frozen=True)
class FinishedReply:
    """A conversation whose last reply is complete, so that the next token should be a stop token."""

    prompt: Ids  # what an engine gives the model in order to get the reply
    ids: Ids  # the conversation, up to the token that ends the reply and without it
    is_own: bool  # it is one of the user's conversations


def finished_replies(encode: ChatEncoder, stop_ids: Collection[int], chats: Iterable[Chat] = ()) -> list[FinishedReply]:
    """Return the shortest few of the user's first chats, or tokparity's own if none of those has a usable reply."""
    own = (_own_reply(encode, stop_ids, chat) for chat in itertools.islice(chats, _MOST_CHATS_READ))
    usable = {reply for reply in own if reply and len(reply.ids) <= _MOST_TOKENS}
    if usable:
        return sorted(usable, key=lambda reply: (len(reply.ids), reply.ids))[:_REPLIES]
    stock = (_stock_reply(encode, stop_ids, question, answer) for question, answer in _EXCHANGES)
    return [reply for reply in stock if reply]


def stop_fault(
    replies: Sequence[FinishedReply], probabilities: Sequence[float], token: Token, place: Place = NO_PLACE
) -> StopNeverWritten | None:
    """Judge the probability of stopping after each reply. The best counts, as a model may want to add to any one."""
    best = max(probabilities)
    if best >= LEAST_PROBABILITY:
        return None
    return StopNeverWritten(
        place=place, token=token, probability=best, replies=len(replies), has_own_chats=replies[0].is_own
    )


def _own_reply(encode: ChatEncoder, stop_ids: Collection[int], chat: Chat) -> FinishedReply | None:
    messages = list(chat["messages"])
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    if len(messages) < 2:
        return None
    prompt = encode({**chat, "messages": messages[:-1], "add_generation_prompt": True})
    whole = encode({**chat, "messages": messages, "add_generation_prompt": False})
    if not prompt or not whole:
        return None
    return FinishedReply(prompt, _before_stop(prompt, whole, stop_ids), is_own=True)


def _stock_reply(encode: ChatEncoder, stop_ids: Collection[int], question: str, answer: str) -> FinishedReply | None:
    asked: Message = {"role": "user", "content": question}
    prompt = encode({"messages": [asked], "add_generation_prompt": True})
    plain: Message = {"role": "assistant", "content": answer}
    reasoned = plain | {"reasoning_content": _REASONING, "thinking": _REASONING}
    encoded = [encode({"messages": [asked, reply], "add_generation_prompt": False}) for reply in (plain, reasoned)]
    candidates = [ids for ids in encoded if ids]
    if not prompt or not candidates:
        return None
    # A prompt that opens the reasoning is continued only by a reply that has some.
    whole = next((ids for ids in candidates if ids[: len(prompt)] == prompt), candidates[0])
    return FinishedReply(prompt, _before_stop(prompt, whole, stop_ids), is_own=False)


def _before_stop(prompt: Ids, whole: Ids, stop_ids: Collection[int]) -> Ids:
    """Cut a conversation at the first stop token that its prompt lacks. A document's EOS may follow that one."""
    in_prompt = sum(token_id in stop_ids for token_id in prompt)
    positions = [position for position, token_id in enumerate(whole) if token_id in stop_ids]
    # Some families write nothing after the last reply, and stop on the token that opens the next turn.
    return whole[: positions[in_prompt]] if len(positions) > in_prompt else whole
