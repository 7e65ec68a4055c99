"""Whether a running server ends a reply with its turn."""

from collections.abc import Callable

from tokparity.backends.deployment import api_key, without_key
from tokparity.backends.protocol import Answer, Chat
from tokparity.core.errors import TokparityError, UnavailableError
from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.results import Example, Token
from tokparity.facts.chat import conversation, rendered_or_refusal
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags, thinking_switches
from tokparity.inputs import chats
from tokparity.release.terms import AddedToken

_SHORT_QUESTION = "Answer with one word: which is wet, water or sand?"
REPLY_LIMIT = 256  # tokens


class EndpointReplyEnd(Fault, code="endpoint-reply-end", grade=FAIL, blame="unknown"):
    """A running server's reply does not end with its turn."""

    hurts = "The server's users get replies that run on, are empty, or show the end-of-turn token."
    advice = (
        "Correct what eos.declared and endpoint.prompt find, and deploy again. "
        "Then compare the server's own stop settings with what `tokparity stops` prints."
    )

    token: Token

    def summary(self) -> str:
        return f"replies run on at the endpoint: asked for one word, it does not stop in {REPLY_LIMIT} tokens"

    def cause(self) -> str:
        return f"it does not stop at {self.token}, the end-of-turn token, or its model does not write that"

    def proposed_fix(self) -> Fix:
        return Fix(
            "correct what eos.declared and endpoint.prompt find, and deploy again; "
            f"else add {self.token} to the server's stops"
        )

    def values(self) -> dict[str, object]:
        return {"token": self.token}


class EndpointShowsStopToken(EndpointReplyEnd):
    def summary(self) -> str:
        return f"the endpoint's users see the end-of-turn token {self.token} in replies"

    def cause(self) -> str:
        return f"it takes {self.token} for ordinary text"

    def values(self) -> dict[str, object]:
        return {"case": "leaks", **super().values()}


class EndpointReplyEmpty(EndpointReplyEnd):
    def summary(self) -> str:
        return "the endpoint's reply is empty: it ends before it has any text"

    def cause(self) -> str:
        return f"it stops at something other than {self.token}, or its model writes that at once"

    def proposed_fix(self) -> Fix:
        return Fix("correct what eos.declared and endpoint.prompt find, and remove the server's other stop strings")

    def values(self) -> dict[str, object]:
        return {"case": "empty", **super().values()}


class EndpointStopsLate(EndpointReplyEnd):
    def summary(self) -> str:
        return f"replies run on at the endpoint: it goes past the end-of-turn token {self.token}, and stops only later"

    def cause(self) -> str:
        return f"it does not stop at {self.token}, and leaves that token out of the text"

    def values(self) -> dict[str, object]:
        return {"case": "runs-past", **super().values()}


def one_word_request(model: Model) -> Chat:
    messages = [*conversation(model).opening[:-1], {"role": "user", "content": _SHORT_QUESTION}]
    return {"messages": messages, "add_generation_prompt": True}


def ask_without_thinking(model: Model, chat: Chat, ask: Callable[[Chat], Answer]) -> tuple[Chat, Answer]:
    """Turn thinking off, or send the chat as it is to a service that refuses that. Return the chat and the answer."""
    switched_off = chats.with_variables(chat, dict.fromkeys(thinking_switches(model), False))
    answer = ask(switched_off)
    if "error" in answer and switched_off != chat:
        return chat, ask(chat)
    return switched_off, answer


def ending_fault(model: Model, request: Chat, answer: Answer, end: AddedToken) -> Fault | None:
    """Judge whether the reply ended at the token `end`. Raises UnavailableError if the answer does not show that."""
    if "error" in answer:
        raise TokparityError(f"--endpoint: {answer['error']}")
    text, finish = answer["thought"] + answer["content"], answer.get("finish")
    fault_class: type[EndpointReplyEnd]
    if end.text.strip() and end.text in text:
        fault_class = EndpointShowsStopToken
    elif finish == "length":
        if _is_still_reasoning(model, request, answer):
            problem = f"the model was still thinking after {REPLY_LIMIT} tokens"
            raise UnavailableError(f"{problem}, so how replies end is not known")
        fault_class = EndpointReplyEnd
    elif finish != "stop":
        problem = "the endpoint's finish reason is neither stop nor length"
        raise UnavailableError(f"{problem}, so how replies end is not known")
    elif _went_past_the_turn(model, answer, end):
        fault_class = EndpointStopsLate
    elif not answer["content"].strip():
        fault_class = EndpointReplyEmpty
    else:
        _require_no_hidden_tokens(model, answer)
        return None
    return fault_class(token=Token(id=end.id, text=end.text), examples=(Example(text=without_key(text, api_key())),))


def _went_past_the_turn(model: Model, answer: Answer, end: AddedToken) -> bool:
    """Servers leave special tokens out of the text. But log probabilities show them, and so does a next turn."""
    if end.id in answer.get("ids", ())[:-1] or end.text in answer.get("tokens", ())[:-1]:
        return True
    next_header = model.vocabulary.added_token_pattern.sub("", conversation(model).between_turns())
    return bool(next_header.strip()) and next_header in answer["content"]


def _require_no_hidden_tokens(model: Model, answer: Answer) -> None:
    """If the server does not list the reply's tokens, their number must be that of the text and one stop token."""
    if answer.get("ids") or answer.get("tokens"):
        return
    visible = sum(map(len, model.special_reference.encode([answer["thought"], answer["content"]])))
    if "count" not in answer or answer["count"] > visible + 1:
        problem = "it gives no log probabilities, and its count of tokens does not show that it wrote only this text"
        raise UnavailableError(f"the endpoint may have gone past a stop token: {problem}")


def _is_still_reasoning(model: Model, request: Chat, answer: Answer) -> bool:
    if answer["thought"]:
        return not answer["content"].strip()
    tags = reasoning_tags(model)
    if not tags:
        return False
    # A server without a parser leaves reasoning in the content, and the prompt may have opened it.
    prompt = rendered_or_refusal(model, conversation(model).template, request) or ""
    text = prompt.rpartition(_SHORT_QUESTION)[2] + answer["content"]
    return text.rfind(tags[0]) > text.rfind(tags[1])
