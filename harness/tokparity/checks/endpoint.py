"""Whether a running server has the release's tokenizer and chat template, and ends a reply with its turn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from tokparity.backends.backend import Backend, Ids
from tokparity.backends.deployment import api_key, without_key
from tokparity.backends.protocol import Answer, Chat, ServerTokens
from tokparity.checks.chat_template.comparison import PromptComparison, compare_prompts
from tokparity.checks.chat_template.preprocessing import TemplateInput, remote_date_steps
from tokparity.core.errors import TokparityError, UnavailableError
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix
from tokparity.core.results import Example, Place, Token
from tokparity.core.text import as_stored
from tokparity.facts.chat import conversation, rendered_or_refusal, template_for, without_rejected_features
from tokparity.facts.model import Model
from tokparity.facts.renderers import EnginePrompt
from tokparity.facts.template_source import reasoning_tags, thinking_switches
from tokparity.inputs import chats
from tokparity.inputs.corpus import PROSE
from tokparity.release.terms import AddedToken, Template

_ADDED_TOKENS = 16  # how many are sent from each end of the vocabulary
_CHATS: tuple[Chat, ...] = (
    {"messages": [chats.USER], "add_generation_prompt": True},
    {"messages": [chats.SYSTEM, chats.USER], "add_generation_prompt": True},
    {
        "messages": [chats.USER, chats.ASSISTANT, {"role": "user", "content": "Sum these:\n\n1 and 22345, é 字 🙂"}],
        "add_generation_prompt": True,
    },
    {"messages": [chats.USER, chats.TOOL_CALL, chats.TOOL_RESULT], "tools": chats.TOOLS, "add_generation_prompt": True},
)
_SHORT_QUESTION = "Answer with one word: which is wet, water or sand?"
REPLY_LIMIT = 256  # tokens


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


class EndpointPromptDiffers(Fault, code="endpoint-prompt-differs", grade=FAIL, blame="unknown"):
    """A running server gives a chat another prompt than the model's files do."""

    hurts = (
        "The server's users may get worse replies, or an error, since it does not prompt the model as these files do."
    )
    advice = (
        "Make sure that the server runs these files, "
        "and that no option or gateway replaces the chat template or adds to the messages."
    )

    has_tools: bool = False

    @property
    def input(self) -> str:
        return "a chat with tools" if self.has_tools else "a chat"

    def summary(self) -> str:
        return f"{self.input} gets a different prompt at the endpoint than {self.place.file} gives"

    def cause(self) -> str:
        return f"the endpoint does not render as {self.place} does: it has another template, or adds to the messages"

    def proposed_fix(self) -> Fix:
        return Fix(f"restart it with the template of {self.place}, and with no option or gateway that overrides that")

    def values(self) -> dict[str, object]:
        return {"what": self.input}


class EndpointUsesOtherCopy(EndpointPromptDiffers):
    original: Place

    def summary(self) -> str:
        return f"{self.input} gets a different prompt at the endpoint than {self.original.file} gives"

    def cause(self) -> str:
        return f"it renders as {self.place} does, which is not the template of {self.original}"

    def proposed_fix(self) -> Fix:
        return Fix(f"replace {self.place} with the template of {self.original}, and deploy it again")

    def values(self) -> dict[str, object]:
        return {"case": "copy", **super().values()}


class EndpointPromptIdsDiffer(EndpointPromptDiffers):
    def cause(self) -> str:
        return f"it renders as {self.place} does, and then tokenizes differently or adds tokens"

    def proposed_fix(self) -> Fix:
        return Fix(
            "correct what endpoint.ids finds, if anything; "
            "else check with --backend for the server's engine: see chat.ids"
        )

    def values(self) -> dict[str, object]:
        return {"case": "ids", **super().values()}


class EndpointPromptCountDiffers(EndpointPromptDiffers):
    def cause(self) -> str:
        return (
            f"its usage.prompt_tokens does not fit {self.place}: "
            "it has another template or tokenizer, or adds to the messages"
        )

    def proposed_fix(self) -> Fix:
        return Fix(f"deploy these files again, with no option or gateway that overrides {self.place}")

    def values(self) -> dict[str, object]:
        return {"case": "count", **super().values()}


class EndpointRefusesChat(EndpointPromptDiffers):
    error: str

    def summary(self) -> str:
        return f"the endpoint refuses {self.input} that {self.place.file} renders"

    def cause(self) -> str:
        return self.error

    def proposed_fix(self) -> Fix:
        return Fix(f"restart it with the template of {self.place}, and with any option that this names")

    def values(self) -> dict[str, object]:
        return {"case": "refused", **super().values()}


class EndpointSetsSwitch(Fault, code="endpoint-sets-switch", grade=NOTE, blame="engine"):
    """A running server turns thinking on or off."""

    hurts = "Clients that rely on the chat template's default get reasoning that they did not expect, or none."
    advice = "Have clients send the variable in chat_template_kwargs, or change the server's default."

    name: str
    value: bool

    def summary(self) -> str:
        return f"the endpoint sets {self.name} to {as_stored(self.value)} unasked, which changes the prompt"

    def cause(self) -> str:
        return f"{self.place} has another default for {self.name}"

    def proposed_fix(self) -> Fix:
        return Fix(f"send {self.name} in chat_template_kwargs to choose")

    def values(self) -> dict[str, object]:
        return {"name": self.name, "value": self.value}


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


def sample_texts(model: Model) -> list[str]:
    """List prose, code and some added tokens. A fine-tune adds its tokens last, or renames some among the first."""
    texts = [PROSE["English"], PROSE["Russian"] + PROSE["Chinese"], "def f(x):\n    return x[12345] * 2.5  # 🙂"]
    added = [token.text for token in sorted(model.vocabulary.added_tokens.values(), key=lambda token: token.id)]
    if added:
        texts.append("".join(dict.fromkeys(added[:_ADDED_TOKENS] + added[-_ADDED_TOKENS:])))
    return texts


def other_ids(model: Model, text: str, expected: Ids, actual: Ids) -> Fault:
    example = _ids_example(model, text, expected, actual)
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
            raise _told_nothing(answer)
        if answer["count"] != len(ids):
            example = _count_example(text, len(ids), answer["count"], source)
            yield EndpointIdsDiffer(source=source, is_counted=True, examples=(example,))
    yield EndpointOnlyCounted(is_chat=False)


def _ids_example(model: Model, text: str, expected: Ids, actual: Ids) -> Example:
    """The server's ids are shown without their pieces, since its vocabulary may be another."""
    reference = model.special_reference
    pieces = reference.readable_pieces(expected)
    return Example(text=text, expected=expected, actual=actual, expected_pieces=pieces, expected_from=reference.label)


def _count_example(text: str, expected: int, actual: int, source: str) -> Example:
    return Example(text=text, expected=f"{expected} tokens", actual=f"{actual} tokens", expected_from=source)


def _told_nothing(answer: ServerTokens) -> TokparityError:
    """This is an error, because a skip would let the run pass with its question open."""
    problem = "the endpoint tells neither ids nor usage.prompt_tokens, so nothing shows which files it serves"
    return TokparityError(answer.get("error", problem))


@dataclass(frozen=True)
class ServedChat:
    """A chat that was sent to the server, and what the server told of its prompt."""

    chat: Chat
    prompt: EnginePrompt
    time: datetime


def served_chats(model: Model, backend: Backend) -> list[ServedChat]:
    """Ask the server about each chat that the release's template renders."""
    answers: list[tuple[Chat, ServerTokens]] = []
    for chat in _CHATS:
        if chat["messages"][0] is not chats.SYSTEM:
            chat = {**chat, "messages": [*conversation(model).opening[:-1], *chat["messages"]]}
        template = template_for(model, chat)
        if rendered_or_refusal(model, template, chat) is not None:
            chat = without_rejected_features(model, template, chat)
            answers.append((chat, backend.live("tokenize_chat", chat)))
    first_chat, first_answer = answers[0]
    if "ids" in first_answer:  # a gateway may change a real chat, and pass the other routes through
        answers.append((first_chat, backend.live("chat_counted", first_chat)))
    elif "count" not in first_answer:
        raise _told_nothing(first_answer)
    now = datetime.now(UTC)
    return [ServedChat(chat, _as_prompt(model, answer), now) for chat, answer in answers if answer]


def _as_prompt(model: Model, answer: ServerTokens) -> EnginePrompt:
    known_ids = tuple(token_id for token_id in answer.get("ids", ()) if token_id in model.vocabulary.tokens)
    text = answer.get("prompt") or model.special_reference.decode([known_ids])[0]
    return EnginePrompt(text, answer.get("error"), answer.get("ids"), answer.get("count"))


def mismatches(
    model: Model, served: list[ServedChat], switch: dict[str, bool], copy: Template | None = None
) -> list[tuple[ServedChat, PromptComparison]]:
    """Compare each prompt with Python's, given this switch and this copy of the template. Tools are listed last."""
    differing = []
    for sent in sorted(served, key=lambda sent: "tools" in sent.chat):
        template = copy or template_for(model, sent.chat)
        chat = without_rejected_features(model, template, chats.with_variables(sent.chat, switch))
        given = TemplateInput(chat, sent.time, is_time_unknown=True)
        steps = remote_date_steps(model, template, sent.time)
        comparison = compare_prompts(model, template, given, sent.prompt, adds_bos=True, steps=steps)
        if not comparison.agrees:
            differing.append((sent, comparison))
    return differing


def default_switch(model: Model, served: list[ServedChat]) -> dict[str, bool]:
    """Find the thinking switch that the server sets unasked, if one makes more of its prompts match.

    One setting must do for every chat. With a choice for each, more counts would fit by chance.
    """
    settings = [{name: value} for name in thinking_switches(model) for value in (True, False)]
    return min([{}, *settings], key=lambda switch: len(mismatches(model, served, switch)))


def prompt_notes(model: Model, served: list[ServedChat], switch: dict[str, bool]) -> Iterator[Fault]:
    for name, value in switch.items():
        yield EndpointSetsSwitch(place=conversation(model).template.place, name=name, value=value)
    with_ids = [sent.chat for sent in served if sent.prompt.ids is not None]
    if any(sent.prompt.count is not None and sent.chat not in with_ids for sent in served):
        yield EndpointOnlyCounted(is_chat=True)


def explain_mismatch(model: Model, served: list[ServedChat], switch: dict[str, bool]) -> Fault:
    """Explain the first prompt that differs. The others nearly always have the same cause."""
    sent, comparison = mismatches(model, served, switch)[0]
    fault = _describe_mismatch(model, sent, comparison)
    for copy in model.release.templates:
        if not mismatches(model, served, switch, copy):
            fault = EndpointUsesOtherCopy(place=copy.place, original=fault.place, examples=fault.examples)
            break
    # Servers rewrite the description of a tool, each a little differently, and some take none unless they are told to.
    return replace(fault, has_tools=True, grade=WARN) if "tools" in sent.chat else fault


def _describe_mismatch(model: Model, sent: ServedChat, comparison: PromptComparison) -> EndpointPromptDiffers:
    place, actual, shown = comparison.template.place, sent.prompt, chats.on_one_line(sent.chat)
    if actual.error is not None:
        return EndpointRefusesChat(place=place, error=actual.error, examples=(Example(text=shown),))
    expected = comparison.expected.text
    (expected_ids,) = model.special_reference.encode([expected])
    if actual.count is not None:
        example = _count_example(shown, len(expected_ids), actual.count, place.file)
        return EndpointPromptCountDiffers(place=place, examples=(example,))
    declared_bos = model.release.roles.get("bos")
    bos = (declared_bos and declared_bos.text) or ""
    if expected.removeprefix(bos) == actual.text.removeprefix(bos):
        example = _ids_example(model, shown, expected_ids, actual.ids or ())
        return EndpointPromptIdsDiffer(place=place, examples=(example,))
    if not actual.text.startswith(bos):  # a server may add it as an id
        expected = expected.removeprefix(bos)
    actual_text = without_key(actual.text, api_key())
    example = Example(text=shown, expected=expected, actual=actual_text, expected_from=place.file)
    return EndpointPromptDiffers(place=place, examples=(example,))


def one_word_request(model: Model) -> Chat:
    """Make a chat that asks for one word, with thinking turned off."""
    messages = [*conversation(model).opening[:-1], {"role": "user", "content": _SHORT_QUESTION}]
    chat: Chat = {"messages": messages, "add_generation_prompt": True}
    return chats.with_variables(chat, dict.fromkeys(thinking_switches(model), False))


def ending_fault(model: Model, request: Chat, answer: Answer, end: AddedToken) -> Fault | None:
    """Judge whether the reply ended at the token `end`. Raises UnavailableError if the answer does not show that."""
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
