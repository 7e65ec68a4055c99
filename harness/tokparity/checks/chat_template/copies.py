"""Every copy of the chat template parses, and renders the same prompts."""

from collections.abc import Iterator
from dataclasses import replace

from tokparity.backends.protocol import Chat
from tokparity.causes.gguf_roles import wrong_role
from tokparity.checks.chat_template.comparison import PromptComparison, compare_prompts
from tokparity.checks.chat_template.preprocessing import TemplateInput
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.results import Example, Place
from tokparity.facts.chat import (
    BrokenTemplateError,
    NoPromptError,
    TemplateMissing,
    conversation,
    crash_on_plain_chat,
    render,
    rendered_or_refusal,
    template_for,
    without_rejected_features,
)
from tokparity.facts.model import Model
from tokparity.facts.renderers import EnginePrompt
from tokparity.inputs import chats
from tokparity.release.formats import Format
from tokparity.release.terms import ROLES, Template


class TemplateCopiesDiffer(Fault, code="template-copies-differ", grade=FAIL):
    """Two copies of the chat template give different prompts."""

    hurts = (
        "Users of an engine that reads the stale copy get worse replies, "
        "from a prompt that the model was not trained on."
    )
    advice = (
        "Find out which copy the model was trained with, and put that one in every file. "
        "`tokparity fix` takes the copy that transformers reads."
    )


class StaleTemplateCopy(TemplateCopiesDiffer):
    original: Place
    original_source: str
    is_for_processor: bool

    def summary(self) -> str:
        return "the prompt depends on which file an engine reads: two copies of the chat template differ"

    def cause(self) -> str:
        return f"{self.place} gives another prompt than {self.original}"

    def proposed_fix(self) -> Fix:
        if self.is_for_processor:
            return Fix("make both render text alike, and keep what this one writes for pictures and sound")
        edit = self.place.set_to(self.original_source)
        return Fix(f"replace {self.place} with the template of {self.original}", (edit,))

    def values(self) -> dict[str, object]:
        return {"original": self.original}


class TemplateTokenNotPassed(TemplateCopiesDiffer):
    format: str

    def summary(self) -> str:
        return f"prompts lack a special token: the chat template uses one that a {self.format} cannot pass to it"

    def cause(self) -> str:
        return f"{self.place} reads a *_token variable that only tokenizer_config.json defines"

    def proposed_fix(self) -> Fix:
        return Fix("write that token's text in the template")

    def values(self) -> dict[str, object]:
        return {"case": "token"}


class TemplateNotConverted(TemplateMissing):
    format: str
    name: str
    original: Place
    original_source: str

    def summary(self) -> str:
        return f"engines prompt the model with another template: the {self.format} lacks the {self.name} chat template"

    def cause(self) -> str:
        return f"{self.place} is absent"

    def proposed_fix(self) -> Fix:
        return Fix(f"copy it from {self.original}", (self.place.set_to(self.original_source),))

    def values(self) -> dict[str, object]:
        return {"case": "conversion"}


class TemplateOnlyInConversion(TemplateMissing, blame="model"):
    """The place is the conversion's template, but it is the folder that lacks something."""

    format: str

    def summary(self) -> str:
        return f"apply_chat_template raises in transformers: only the {self.format} has a chat template"

    def cause(self) -> str:
        return f"the folder has no chat_template.jinja and no chat_template key, and {self.place} is set"

    def proposed_fix(self) -> Fix:
        return Fix(f"save the {self.format}'s template as chat_template.jinja")

    def values(self) -> dict[str, object]:
        return {"case": "original"}


class TemplateOnlyForProcessor(TemplateMissing, grade=WARN):
    def summary(self) -> str:
        return "the tokenizer's apply_chat_template raises: only the processor has a chat template"

    def cause(self) -> str:
        return f"{self.place} is the only copy, and only processors read that file"

    def proposed_fix(self) -> Fix:
        return Fix("save the template as chat_template.jinja")

    def values(self) -> dict[str, object]:
        return {"case": "processor"}


class TemplateByteOrderMark(Fault, code="template-byte-order-mark", grade=FAIL):
    """The chat template's file starts with a byte-order mark."""

    hurts = "The model sees stray tokens before every chat, which nobody sees in a printed prompt."
    advice = "Save the template as UTF-8 with no byte-order mark. `tokparity fix` does so in a copy."

    clean_source: str

    def summary(self) -> str:
        return "every prompt starts with the invisible character U+FEFF"

    def cause(self) -> str:
        return f"{self.place} begins with a byte-order mark, which engines take for part of the template"

    def proposed_fix(self) -> Fix:
        return Fix("save it as UTF-8 without the mark", (self.place.set_to(self.clean_source),))


def main_template_faults(model: Model) -> Iterator[Fault]:
    """Check that the template which defines a chat renders plain chats, and that a tokenizer can find it."""
    main = conversation(model).template
    if crash := crash_on_plain_chat(model):
        yield crash
    if main.for_processor:
        yield TemplateOnlyForProcessor(place=main.place)


def copy_faults(model: Model, original: Template, copy: Template) -> Iterator[Fault]:
    """Check that one copy, which may be the original itself, is sound and renders what the original renders."""
    if copy.has_byte_order_mark:
        is_read = copy is original or copy.has_own_reader
        yield TemplateByteOrderMark(place=copy.place, clean_source=copy.text, grade=FAIL if is_read else WARN)
    try:
        rendered_or_refusal(model, copy, chats.CHATS[0])  # raises if it does not parse
        if copy is not original:
            yield from copy_difference(model, original, copy)
    except BrokenTemplateError as error:
        yield error.fault


def missing_copies(model: Model) -> Iterator[Fault]:
    """Find the templates that a conversion lacks, or that only a conversion has."""
    release, main = model.release, conversation(model).template
    for_tools = template_for(model, {"messages": [chats.USER], "tools": chats.TOOLS})
    for files in release.conversions:
        names = {template.name for template in release.templates_in(files)}
        if files.settings.template_setting("default").stored is None:
            yield not_converted(files, main)
        if "default" in names and for_tools.name not in names:
            yield not_converted(files, for_tools)
        if main.place.converted and not release.source.converted:
            yield TemplateOnlyInConversion(place=main.place, format=files.title)


def not_converted(files: Format, template: Template) -> Fault:
    return TemplateNotConverted(
        place=files.settings.template_setting(template.name).place,
        format=files.title,
        name=template.name,
        original=template.place,
        original_source=template.text,
    )


def copy_difference(model: Model, original: Template, copy: Template) -> Iterator[Fault]:
    """Report the first chat that the original renders, and for which the copy gives another prompt or none."""
    for chat in chats.CHATS:
        comparison = _compare_copy(model, original, copy, chat)
        if comparison.agrees or comparison.expected.error:
            continue
        example = Example(
            text=chats.on_one_line(chat),
            expected=comparison.expected.text,
            actual="(refused)" if comparison.actual.error else comparison.actual.text,
            expected_from=original.place.file,
            actual_from=copy.place.file,
        )
        if copy.place.converted and _compare_copy(model, original, replace(copy, tokens=original.tokens), chat).agrees:
            yield replace(_token_fault(model, original, copy), examples=(example,))
            return
        yield StaleTemplateCopy(
            place=copy.place,
            original=original.place,
            original_source=original.text,
            is_for_processor=copy.for_processor,
            # Engines read only the first copy in a folder, so a stale one there is a trap for other readers.
            grade=FAIL if copy.has_own_reader else WARN,
            examples=(example,),
        )
        return


def _compare_copy(model: Model, original: Template, copy: Template, chat: Chat) -> PromptComparison:
    try:
        actual = EnginePrompt(render(model, copy, chat))
    except NoPromptError as error:
        actual = EnginePrompt(error=str(error))
    return compare_prompts(model, original, TemplateInput(without_rejected_features(model, original, chat)), actual)


def _token_fault(model: Model, original: Template, copy: Template) -> Fault:
    """Explain a converted copy that differs only because it is given another token, such as bos_token."""
    for role in ROLES:
        name = f"{role}_token"
        is_other = name in copy.source and original.tokens.get(name) != copy.tokens.get(name)
        if is_other and model.release.role_id(role) is not None:
            return wrong_role(model.release, role)
    return TemplateTokenNotPassed(place=copy.place, format=model.release.conversions[0].title)
