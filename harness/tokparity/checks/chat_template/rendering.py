"""Other template engines make the prompts that Python's Jinja makes, and the template needs nothing but Jinja."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tokparity.backends.backend import Backend, Capability, EngineError
from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import UNDEFINED
from tokparity.checks.chat_template.causes import (
    EnginePromptFault,
    MaskTagNotPortable,
    TemplateIgnored,
    explain_difference,
    without_mask_tags,
)
from tokparity.checks.chat_template.comparison import PromptComparison, compare_prompts
from tokparity.checks.chat_template.preprocessing import TemplateInput
from tokparity.checks.conversations.support import adapt_chat, chat_of, shrink_chat, support
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Findings, Fix
from tokparity.core.memo import remembered
from tokparity.core.results import Status, mildest
from tokparity.facts.chat import conversation, rendering, template_among
from tokparity.facts.model import Model
from tokparity.facts.renderers import Renderer, renderer_without_python, templates_read_by
from tokparity.inputs import chat_features, chats
from tokparity.inputs.chat_features import CALLS, TOOLS, ChatFeature
from tokparity.inputs.conversations import ONE_QUESTION, SMALLEST, outline_of
from tokparity.inputs.replies import AssistantMessage
from tokparity.release.terms import Template

_OUTLINES = (
    ONE_QUESTION,
    SMALLEST[TOOLS],
    outline_of("question, answer, question", chat_features.REASONING),
    outline_of("question, answer, question", chat_features.INLINE_REASONING),
    outline_of("system, question, call, answer, question", chat_features.ESCAPABLE, chat_features.NESTED_ARGUMENTS),
    outline_of("question, call", chat_features.REASONING),
)
# JavaScript cannot tell 2.0 from 2, so no float is whole.
_TYPED_CALL = AssistantMessage(
    calls=(("water_level", {"days": 2, "exact": True, "scale": 0.5, "town": chats.ARGUMENT}),)
)
_INDENTED_REPLY = chats.ASSISTANT | {"content": f"\n    {chats.ANSWER} \n"}
_CHATS: tuple[Chat, ...] = (
    *chats.CHATS,  # chat.ids relies on this check to report a difference in the text of these
    {"messages": [chats.USER, _INDENTED_REPLY, chats.USER_AGAIN], "add_generation_prompt": True},
    {
        "messages": [chats.USER, _TYPED_CALL.message([]), chats.TOOL_RESULT],
        "tools": _TYPED_CALL.tools,
        "add_generation_prompt": True,
    },
)
_TAKE_BOTH = Fix("have the template take that form as well")


class ServerConvertsChat(EnginePromptFault, code="server-converts-chat", grade=NOTE, blame="engine"):
    """A server changes the chat or the template's variables before it renders."""

    hurts = (
        "Usually nobody; but where the template then raises, or loses text or a special token, that server's users do."
    )
    advice = (
        "A note needs nothing if the model takes both prompts. "
        "Otherwise have the template give one prompt for both forms of input."
    )


class PreprocessingChangesPrompt(ServerConvertsChat):
    action: str  # that of the PreprocessingStep

    def summary(self) -> str:
        return f"the model gets a different prompt in {self.engine} than in transformers: it {self.action}"

    def cause(self) -> str:
        return f"{self.place} gives that prompt in transformers too, when it is passed the same"

    def proposed_fix(self) -> Fix:
        return Fix("none is needed if the model takes both prompts; else have the template write one prompt for both")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "does": self.action}


class PreprocessingChangesVariable(PreprocessingChangesPrompt):
    def proposed_fix(self) -> Fix:
        return Fix("write the template so that it does not rely on that variable")

    def values(self) -> dict[str, object]:
        return {"case": "variable", **super().values()}


class PreprocessingLosesText(PreprocessingChangesPrompt, grade=FAIL):
    def summary(self) -> str:
        return f"the prompt loses text in {self.engine}, because it {self.action}"

    def proposed_fix(self) -> Fix:
        return _TAKE_BOTH

    def values(self) -> dict[str, object]:
        return {"case": "loses", **super().values()}


class PreprocessingRaises(PreprocessingChangesPrompt):
    error: str

    def summary(self) -> str:
        return f"{self.engine} cannot render {self.kind_of_chat}, because it {self.action}"

    def cause(self) -> str:
        return f"{self.where}, raises in transformers too, when it is passed the same: {self.error}"

    def proposed_fix(self) -> Fix:
        return _TAKE_BOTH

    def values(self) -> dict[str, object]:
        return {"case": "raises", **super().values()}


class JsonWrittenOtherwise(ServerConvertsChat):
    def summary(self) -> str:
        return f"JSON in the prompt has other spacing, escapes or order of keys in {self.engine} than in transformers"

    def cause(self) -> str:
        return f"it does not run {self.place}, and its templates have one way to write JSON"

    def proposed_fix(self) -> Fix:
        return Fix("none is possible; the values are the same")

    def values(self) -> dict[str, object]:
        return {"case": "json", "engine": self.engine}


@remembered
def sample_chats(model: Model) -> list[Chat]:
    """List the chats on which template engines are compared, from the smallest up."""
    conversation(model)  # raises unless there is a template that renders a plain chat
    samples = [chat_of(model, outline) for outline in _OUTLINES] + [adapt_chat(model, chat) for chat in _CHATS]
    if not support(model)[TOOLS].is_claimed:
        samples = [chat for chat in samples if "tools" not in chat]
    return sorted(samples, key=lambda chat: ("tools" in chat, len(chat["messages"])))


def chats_for(model: Model, backend: Backend) -> list[Chat]:
    """List the sample chats that can be sent to this engine."""
    samples = sample_chats(model)
    if not any(template.name == "default" for template in templates_read_by(backend)):
        raise UnavailableError(f"the {backend.format.title} has no chat template: see chat.copies")
    if backend.can(Capability.ANSWER):  # only trainers end a chat with a reply; a server takes it for a prefill
        return [chat for chat in samples if chat["add_generation_prompt"]]
    return samples


def preprocessing_faults(renderer: Renderer, comparison: PromptComparison) -> Iterator[Fault]:
    """Report each thing that the comparison had to allow the engine, in order to match its prompt."""
    place, engine = comparison.template.place, renderer.title
    if comparison.differs_only_in_json:
        yield JsonWrittenOtherwise(place=place, engine=engine, examples=(comparison.example(),))
    steps = [step for step in comparison.steps if step.action]
    if comparison.actual.error or not steps:
        return
    unprocessed = rendering(comparison.model, comparison.template, comparison.chat, comparison.given.time)
    as_sent = replace(comparison, expected=unprocessed)
    for step in steps:
        fault: Fault
        if step.grade is not NOTE:
            fault = PreprocessingChangesVariable(place=place, engine=engine, action=step.action, grade=step.grade)
        elif as_sent.loses_text:
            fault = PreprocessingLosesText(place=place, engine=engine, action=step.action)
        else:
            fault = PreprocessingChangesPrompt(place=place, engine=engine, action=step.action)
        yield replace(fault, chat=dict(comparison.chat), examples=(as_sent.example(),))


def explain_differences(
    renderer: Renderer, differing: list[PromptComparison], compare: Callable[[Chat], PromptComparison | None]
) -> Iterator[Fault]:
    """Yield a fault for each symptom, on the smallest chat that shows it. `compare` is used to shrink the chats."""
    reported: dict[object, Status] = {}
    for whole in differing:
        symptom = whole.symptom
        if reported.get(symptom) is FAIL:
            continue
        smallest, needed = _shrink(whole, compare)
        grade = mildest([FAIL, *(feature.grade for feature in needed)])
        if symptom in reported and grade.rank <= reported[symptom].rank:
            continue
        reported[symptom] = grade
        if CALLS in needed and TOOLS in needed:
            needed.remove(TOOLS)  # a call implies tools
        fault = _cause_of(renderer, smallest)
        yield replace(
            fault,
            grade=grade,
            features=tuple(needed),
            loses_text=smallest.loses_text,
            chat=dict(smallest.chat),
            examples=() if smallest.actual.error else (smallest.example(),),
        )
        if isinstance(fault, TemplateIgnored) and not renderer.ignores_jinja:
            return  # every other symptom has this cause, and each experiment may start a server


def _shrink(
    whole: PromptComparison, compare: Callable[[Chat], PromptComparison | None]
) -> tuple[PromptComparison, list[ChatFeature]]:
    def reproduce(chat: Chat) -> PromptComparison | None:
        comparison = compare(chat)
        return comparison if comparison and comparison.symptom == whole.symptom else None

    _, smallest, needed = shrink_chat(whole.model, whole.chat, whole, reproduce)
    return smallest, needed


def _cause_of(renderer: Renderer, comparison: PromptComparison) -> EnginePromptFault:
    error, expected = comparison.actual.error, comparison.expected
    if not error or not comparison.steps:
        return explain_difference(renderer, comparison)
    return PreprocessingRaises(
        place=comparison.template.place,
        engine=renderer.title,
        action=comparison.steps[0].action,
        line=expected.line_at(len(expected.text)),
        error=error,
    )


def portability_faults(model: Model, templates: list[Template], found: Findings) -> Iterator[Fault]:
    """Find the chats on which these templates raise in a Jinja that is not Python's. Counts them in `found.inputs`."""
    renderer = renderer_without_python(model, templates)

    def compare_if_it_raises(chat: Chat) -> PromptComparison | None:
        template = template_among(templates, chat)
        if not template:
            return None
        found.inputs += 1
        # Servers differ in whether absent tools are none or undefined, so it must raise on both.
        undefined = {name: UNDEFINED for name in ("tools", "documents") if name not in chat}
        actual = renderer.render(template, chats.with_variables(chat, undefined))
        if not actual.error or rendering(model, template, chat).error or not renderer.render(template, chat).error:
            return None
        return compare_prompts(model, template, TemplateInput(chat), actual)

    try:
        raising = [comparison for comparison in map(compare_if_it_raises, sample_chats(model)) if comparison]
        for fault in explain_differences(renderer, raising, compare_if_it_raises):
            yield replace(fault, grade=mildest([fault.grade, WARN]))
    except EngineError as error:
        raise UnavailableError(f"{renderer.title} {error}") from None


def mask_tag_faults(model: Model, templates: list[Template], found: Findings) -> Iterator[Fault]:
    """Find the {% generation %} tags that only transformers knows."""
    if all(template == without_mask_tags(template) for template in templates):
        return
    for fault in portability_faults(model, templates, found):
        if isinstance(fault, MaskTagNotPortable):
            # A folder's copy is the one that trainers read, so the tags belong there.
            yield fault if fault.place.converted else replace(fault, grade=NOTE)
