"""Whether a running server has the release's chat template."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from tokparity.backends.backend import Backend
from tokparity.backends.deployment import api_key, without_key
from tokparity.backends.protocol import Chat, ServerTokens
from tokparity.checks.chat_template.comparison import PromptComparison, compare_prompts
from tokparity.checks.chat_template.preprocessing import TemplateInput, remote_date_steps
from tokparity.checks.endpoint.ids import EndpointOnlyCounted, count_example, ids_example, told_nothing
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix
from tokparity.core.results import Example, Place
from tokparity.core.text import as_stored
from tokparity.facts.chat import conversation, rendered_or_refusal, template_for, without_rejected_features
from tokparity.facts.model import Model
from tokparity.facts.renderers import EnginePrompt
from tokparity.facts.template_source import thinking_switches
from tokparity.inputs import chats
from tokparity.release.terms import Template

_CHATS: tuple[Chat, ...] = (
    {"messages": [chats.USER], "add_generation_prompt": True},
    {"messages": [chats.SYSTEM, chats.USER], "add_generation_prompt": True},
    {
        "messages": [chats.USER, chats.ASSISTANT, {"role": "user", "content": "Sum these:\n\n1 and 22345, é 字 🙂"}],
        "add_generation_prompt": True,
    },
    {"messages": [chats.USER, chats.TOOL_CALL, chats.TOOL_RESULT], "tools": chats.TOOLS, "add_generation_prompt": True},
)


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
        raise told_nothing(first_answer)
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
        example = count_example(shown, len(expected_ids), actual.count, place.file)
        return EndpointPromptCountDiffers(place=place, examples=(example,))
    declared_bos = model.release.roles.get("bos")
    bos = (declared_bos and declared_bos.text) or ""
    if expected.removeprefix(bos) == actual.text.removeprefix(bos):
        example = ids_example(model, shown, expected_ids, actual.ids or ())
        return EndpointPromptIdsDiffer(place=place, examples=(example,))
    if not actual.text.startswith(bos):  # a server may add it as an id
        expected = expected.removeprefix(bos)
    actual_text = without_key(actual.text, api_key())
    example = Example(text=shown, expected=expected, actual=actual_text, expected_from=place.file)
    return EndpointPromptDiffers(place=place, examples=(example,))
