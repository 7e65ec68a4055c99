"""Experiments that find why a template engine raises, or makes another prompt than Python's Jinja."""

import re
from contextlib import suppress
from dataclasses import replace

from tokparity.backends.backend import EngineError, LoadError
from tokparity.backends.protocol import Chat
from tokparity.backends.rendering import Operation
from tokparity.checks.chat_template.comparison import PromptComparison
from tokparity.core.faults import FAIL, Fault, Fix
from tokparity.core.text import quote
from tokparity.facts.chat import template_among, traced
from tokparity.facts.renderers import EnginePrompt, Renderer
from tokparity.inputs import chats
from tokparity.inputs.chat_features import ChatFeature, describe_chat, senders_of
from tokparity.release.terms import Template
from tokparity.search.shrink import first_failing_line, text_of_line

_MASK_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
_LINE_NUMBER = re.compile(r"\bline (\d+)")
_EXPRESSION_ENDS = 40  # characters that a finding shows at each end of a long expression
_RESULT_START, _RESULT_END = "Result(", ")Result"


class EnginePromptFault(Fault):
    """An engine does not make the prompt that transformers makes."""

    engine: str
    features: tuple[ChatFeature, ...] = ()  # what a chat needs in order to show the fault
    loses_text: bool = False
    line: int | None = None

    @property
    def where(self) -> str:
        return f"{self.place}, line {self.line}" if self.line else str(self.place)

    @property
    def kind_of_chat(self) -> str:
        return describe_chat(self.features)

    def whom_it_affects(self) -> str:
        return senders_of(self.features)


class _ConstructFault(EnginePromptFault):
    """One operation of the template goes wrong in the engine, even when it is evaluated alone."""

    operation: Operation
    result: str | None  # what it prints in the engine, or None if it raises

    @property
    def construct(self) -> str:
        return self.operation["construct"]

    def cause(self) -> str:
        expression = self.operation["expression"]
        if len(expression) > 3 * _EXPRESSION_ENDS:
            expression = f"{expression[:_EXPRESSION_ENDS]} … {expression[-_EXPRESSION_ENDS:]}"
        cause = f"{self.where}, uses {self.construct}: in {self.engine}, {expression}"
        if self.result is None:
            return f"{cause} raises"
        in_python = quote(self.operation["printed"], limit=80)
        return f"{cause} gives {quote(self.result, limit=80)}, and in Python {in_python}"


class TemplateNotPortable(EnginePromptFault, code="template-not-portable", grade=FAIL):
    """The template renders in Python's Jinja, and raises in another."""

    hurts = "Users of servers that are not written in Python get an error for such chats."
    advice = (
        "Rewrite the line that the finding names in plainer Jinja, and confirm with `tokparity render` that the "
        "prompt stays the same. Or serve the model with an engine that runs Python's Jinja."
    )

    error: str

    def summary(self) -> str:
        return f"{self.engine} cannot render {self.kind_of_chat}, which transformers can"


class ConstructNotPortable(TemplateNotPortable, _ConstructFault):
    def cause(self) -> str:
        return f"{super().cause()}. It says: {self.error}"

    def proposed_fix(self) -> Fix:
        return Fix(
            f"rewrite that line without {self.construct}, or serve the model with an engine that runs Python's Jinja"
        )

    def values(self) -> dict[str, object]:
        return {"construct": self.construct}


class MaskTagNotPortable(TemplateNotPortable):
    def summary(self) -> str:
        return f"{self.engine} by itself does not know the chat template's {{% generation %}} tags"

    def whom_it_affects(self) -> str:
        return "llama.cpp, mistral.rs and huggingface.js ignore them"

    def cause(self) -> str:
        tag = "{% generation %}, a tag that transformers adds to Jinja"
        return f"{self.where}, has {tag}, and {self.engine} says: {self.error}"

    def proposed_fix(self) -> Fix:
        return Fix(
            "take {% generation %} and {% endgeneration %} out of the copy that is served: they are for training"
        )

    def values(self) -> dict[str, object]:
        return {"case": "mask"}


class LineNotPortable(TemplateNotPortable):
    line_text: str

    def cause(self) -> str:
        cause = f"{self.where}: {self.engine} says: {self.error}"
        return f"{cause}; that line is {quote(self.line_text)}" if self.line_text else cause

    def proposed_fix(self) -> Fix:
        return Fix("write that part with plainer Jinja, or serve the model with an engine that runs Python's Jinja")

    def values(self) -> dict[str, object]:
        return {"case": "error", "engine": self.engine, "error": self.error}


class TemplateRendersOtherwise(EnginePromptFault, code="template-renders-otherwise", grade=FAIL, blame="engine"):
    """An engine makes another prompt than transformers."""

    hurts = "Users of that engine may get worse replies, from a prompt that the model was not trained on."
    advice = (
        "Compare the prompts with `tokparity render`, "
        "and rewrite the part that the finding names so that the engine gives the prompt of transformers."
    )

    def summary(self) -> str:
        if self.loses_text:
            return f"the model gets a prompt that lacks text in {self.engine}, for {self.kind_of_chat}"
        return f"the model gets a different prompt in {self.engine} than in transformers, for {self.kind_of_chat}"


class ConstructRendersOtherwise(TemplateRendersOtherwise, _ConstructFault):
    def proposed_fix(self) -> Fix:
        return Fix(f"rewrite that line without {self.construct}, and report the difference to {self.engine}")

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "construct": self.construct}


class TemplateHasCrlf(TemplateRendersOtherwise):
    blamed = None  # the file is at fault, so the blame follows from its place

    def cause(self) -> str:
        return f"{self.place} has CRLF line ends, which Python's Jinja makes LF and {self.engine} does not"

    def proposed_fix(self) -> Fix:
        return Fix("save it with LF line ends")

    def values(self) -> dict[str, object]:
        return {"case": "line-ends", "engine": self.engine}


class OtherTemplateRuns(TemplateRendersOtherwise):
    blamed = None  # the release's other template is at fault

    def cause(self) -> str:
        return f"{self.engine} runs {self.place} in place of the chat template"

    def proposed_fix(self) -> Fix:
        return Fix(f"have {self.place} write the prompts that the chat template writes")

    def values(self) -> dict[str, object]:
        return {"case": "stand-in", "engine": self.engine}


class TemplateIgnored(TemplateRendersOtherwise):
    def cause(self) -> str:
        return f"{self.engine} does not run {self.place}, but a template of its own"

    def proposed_fix(self) -> Fix:
        return Fix(f"give {self.engine} a template of its own kind that writes the same prompts")

    def values(self) -> dict[str, object]:
        return {"case": "ignored", "engine": self.engine}


class PromptDifferenceUnexplained(TemplateRendersOtherwise, blame="unknown"):
    line_text: str

    def cause(self) -> str:
        cause = f"unexplained: the prompts first differ in what {self.where} writes"
        return f"{cause}: {quote(self.line_text)}" if self.line_text else cause

    def proposed_fix(self) -> Fix:
        return Fix(
            "compare the two prompts with the command below; the engine may change the chat before it renders it"
        )

    def values(self) -> dict[str, object]:
        return {"case": "unexplained", "engine": self.engine, "line": self.line}


def explain_difference(renderer: Renderer, comparison: PromptComparison) -> EnginePromptFault:
    """Try each cause in turn, from the cheapest experiment to the dearest."""
    template, error = comparison.template, comparison.actual.error
    place, engine = template.place, renderer.title
    if renderer.ignores_jinja and renderer.other_template:
        return OtherTemplateRuns(place=renderer.other_template, engine=engine)
    if renderer.ignores_jinja:
        return TemplateIgnored(place=place, engine=engine)
    if error and (line := _line_of_refused_mask_tag(renderer, comparison, error)):
        return MaskTagNotPortable(place=place, engine=engine, line=line, error=error)
    if _keeps_crlf(renderer, comparison):
        return TemplateHasCrlf(place=place, engine=engine)
    # If an experiment cannot run, the difference stays unexplained.
    with suppress(LoadError, EngineError):
        if fault := _replay_operations(renderer, comparison):
            return fault
    line = _line_of_error(renderer, comparison, error) if error else comparison.line
    line_text = text_of_line(template.source, line)
    if error:
        return LineNotPortable(place=place, engine=engine, line=line, line_text=line_text, error=error)
    return PromptDifferenceUnexplained(place=place, engine=engine, line=line, line_text=line_text)


def without_mask_tags(template: Template) -> Template:
    """Replace {% generation %} with {% if true %}, which treats whitespace alike and so gives the same prompt."""
    source = _MASK_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), template.source)
    return replace(template, source=source)


def _line_of_refused_mask_tag(renderer: Renderer, comparison: PromptComparison, error: str) -> int | None:
    """Return the line of the first {% generation %}, if the engine's error goes away without those tags."""
    source = comparison.template.source
    tag = _MASK_TAG.search(source)
    if not tag or _is_same_error(renderer.render(without_mask_tags(comparison.template), comparison.chat), error):
        return None
    return _line_named_in(error) or source.count("\n", 0, tag.start()) + 1


def _keeps_crlf(renderer: Renderer, comparison: PromptComparison) -> bool:
    template = comparison.template
    if "\r\n" not in template.source:
        return False
    with_lf = renderer.render(replace(template, source=template.source.replace("\r\n", "\n")), comparison.chat)
    return with_lf.text.count("\r") < comparison.actual.text.count("\r")


def _line_of_error(renderer: Renderer, comparison: PromptComparison, error: str) -> int | None:
    def raises(source: str) -> bool:
        return _is_same_error(renderer.render(replace(comparison.template, source=source), comparison.chat), error)

    try:
        return _line_named_in(error) or first_failing_line(comparison.template.source, raises)
    except (LoadError, EngineError):
        return None


def _line_named_in(error: str) -> int | None:
    match = _LINE_NUMBER.search(error)
    return int(match[1]) if match else None


def _is_same_error(result: EnginePrompt, error: str) -> bool:
    """Compare two errors without their positions, which engines put before a colon."""
    return (result.error or "").rpartition(": ")[2] == error.rpartition(": ")[2]


def _replay_operations(renderer: Renderer, comparison: PromptComparison) -> EnginePromptFault | None:
    """Have the engine repeat each operation of Python's rendering alone, on the values that it had there."""
    template, given, error = comparison.template, comparison.given, comparison.actual.error
    _, operations = traced(comparison.model, template, given.variables, given.time, {})
    replay = replace(template, source=_replay_source(operations))
    control = _replayed(renderer, replay, len(operations))  # no operation has this index, so nothing is printed
    if control.error is not None:
        return None
    if control.text:
        return TemplateIgnored(place=template.place, engine=renderer.title)
    for index, operation in enumerate(operations):
        replayed = _replayed(renderer, replay, index)
        if _accounts_for(comparison, operation, replayed):
            place, engine, line = template.place, renderer.title, operation["line"] or None
            result = None if replayed.error else replayed.text
            if error:
                return ConstructNotPortable(
                    place=place, engine=engine, line=line, operation=operation, result=result, error=error
                )
            return ConstructRendersOtherwise(place=place, engine=engine, line=line, operation=operation, result=result)
    return None


def _accounts_for(comparison: PromptComparison, operation: Operation, replayed: EnginePrompt) -> bool:
    """An error must be the one that the chat met. Another result must move Python towards what the engine did."""
    error, given = comparison.actual.error, comparison.given
    if replayed.error:
        return bool(error and _is_same_error(replayed, error))
    if replayed.text == operation["printed"]:
        return False
    overrides = {operation["expression"]: replayed.text}
    imitation, _ = traced(comparison.model, comparison.template, given.variables, given.time, overrides)
    return bool(imitation.error) if error else comparison.is_closer_with(imitation)


def _replay_source(operations: list[Operation]) -> str:
    """Write one template for all the operations, since a server must restart for each template.

    The variable `replayed` chooses the operation that is printed.
    """
    branches = "".join(
        "{% if replayed == " + str(index) + " %}{{ " + operation["printing"] + " }}{% endif %}"
        for index, operation in enumerate(operations)
    )
    messages = "{% for message in messages %}{{ message.content }}{% endfor %}"
    return messages + _RESULT_START + "{% if replayed is defined %}" + branches + "{% endif %}" + _RESULT_END


def _replayed(renderer: Renderer, replay: Template, index: int) -> EnginePrompt:
    """Return what one operation prints in the engine, or the whole prompt if the engine did not run the template."""
    chat: Chat = {"messages": [chats.USER]}
    if template_among([replay], chat) is None:  # engines choose this template only for a chat with tools
        chat["tools"] = chats.TOOLS
    result = renderer.render(replay, chats.with_variables(chat, {"replayed": index}))
    if _RESULT_END not in result.text:
        return result
    return replace(result, text=result.text.partition(_RESULT_START)[2].rpartition(_RESULT_END)[0])
