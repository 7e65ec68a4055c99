"""Which template Ollama runs when a Modelfile has a TEMPLATE and the GGUF has a Jinja one.

Before 0.30 it is always the TEMPLATE. Later versions take the one that seems to do more. They judge that by the words
in each template, so the same words are looked for here as in server/images.go of Ollama 0.32.
"""

from collections.abc import Iterator
from dataclasses import replace

from tokparity.backends.registry import Column
from tokparity.checks.modelfile.stops import stop_rule_version
from tokparity.checks.modelfile.template import missing_tools, template_faults
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix
from tokparity.facts.model import Model
from tokparity.release import go_template
from tokparity.release.modelfile import Instruction, Modelfile

_JINJA_RESULT_WORDS = (
    "tool_response",
    "tool_results",
    "ipython",
    *(f"{role} == {tool}" for role in ("role']", 'role"]', "message.role") for tool in ("'tool'", '"tool"')),
)
_GO_RESULT_WORDS = ('eq .Role "tool"', "tool_response", "TOOL_RESULTS")


class ModelfileTemplateUnused(Fault, code="modelfile-template-unused", grade=NOTE, blame="engine"):
    """Ollama runs the GGUF's Jinja template in place of the Modelfile's TEMPLATE."""

    hurts = "Only a publisher who wrote the TEMPLATE to change the prompt. The chat checks cover the Jinja template."
    advice = "Keep the TEMPLATE for Ollama before 0.30, or remove it."

    def summary(self) -> str:
        return "Ollama 0.30 and later run the GGUF's Jinja template, and only older versions run the Modelfile's"

    def cause(self) -> str:
        return (
            f"{self.place} does less with tools or reasoning than the Jinja template, and Ollama prefers the fuller one"
        )

    def proposed_fix(self) -> Fix:
        return Fix("keep it for older versions, or remove it")


def faults_of_template(model: Model, modelfile: Modelfile) -> Iterator[Fault]:
    """Judge the TEMPLATE. Its faults are only warnings where no current version of Ollama would run it."""
    template = modelfile.last("TEMPLATE")
    if not template or modelfile.last("RENDERER"):  # a renderer takes the template's place
        return
    if modelfile.last("PARSER"):  # it brings support for tools with it, and rules out the Jinja template
        yield from template_faults(model, template)
        return
    is_passed_over = _is_passed_over(model, template)
    is_unused = is_passed_over and all(column.uses_chat_template for column in _readers(model))
    if is_unused:
        yield ModelfileTemplateUnused(place=template.place)
    for fault in template_faults(model, template):
        if is_unused:
            grade = WARN if fault.grade is FAIL else fault.grade
            yield replace(fault, grade=grade, remarks=("only versions before 0.30 run this TEMPLATE",))
        else:
            yield fault
    yield from missing_tools(model, template, is_passed_over=is_passed_over)


def engine_versions(model: Model) -> list[str | None]:
    """Return the versions of the engines whose rules the check follows, so that a cached result ends with them."""
    readers = _readers(model) if model.release.modelfiles else []
    return [*(column.version for column in readers), *stop_rule_version(model)]


def _readers(model: Model) -> list[Column]:
    """List every version of Ollama that this run knows, whether or not it is chosen."""
    return [column for column in model.plan.columns.values() if column.reads_modelfile]


def _is_passed_over(model: Model, template: Instruction) -> bool:
    """Tell whether Ollama 0.30 and later would run the GGUF's template. One yet to be made gets the source's."""
    release = model.release
    is_converted = bool(release.conversions)
    copies = [copy for copy in release.templates if copy.place.converted == is_converted and copy.name == "default"]
    return bool(copies) and prefers_jinja(copies[0].source, template.value)


def prefers_jinja(jinja: str, go: str) -> bool:
    """Make Ollama's choice between the sources of two templates."""
    fields = go_template.fields(go)
    of_jinja = _jinja_features(jinja)
    of_go = fields & {"Tools", "Suffix"}
    if {"Messages", "Thinking"} <= fields:
        of_go.add("Thinking")
    jinja_writes_calls = "tool_calls" in jinja or "assistant_tool_call" in jinja
    jinja_has_results = jinja_writes_calls and any(words in jinja for words in _JINJA_RESULT_WORDS)
    go_has_results = {"Tools", "ToolCalls"} <= fields and any(words in go for words in _GO_RESULT_WORDS)
    if len(of_jinja) > len(of_go):
        return jinja_has_results or not go_has_results
    return of_jinja == of_go and jinja_has_results and not go_has_results


def _jinja_features(jinja: str) -> set[str]:
    features = set()
    if "tools" in jinja or "tool_call" in jinja:
        features.add("Tools")
    cuts_reasoning_off = "content.split('</think>')" in jinja or 'content.split("</think>")' in jinja
    has_other_syntax = "reasoning_content" in jinja or "<SPECIAL_12>" in jinja
    if ("<think>" in jinja and "</think>" in jinja) or (cuts_reasoning_off and not has_other_syntax):
        features.add("Thinking")
    return features
