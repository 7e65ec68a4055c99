"""Every copy of the chat template parses, and renders the same prompts."""

from collections.abc import Iterator
from dataclasses import replace

from tokparity.checks.files.gguf import wrong_role
from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.results import Example
from tokparity.facts.chat import (
    MISSING,
    BrokenTemplateError,
    conversation,
    plain_crash,
    rendered_or_refusal,
)
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.release.formats import Format
from tokparity.release.terms import ROLES, Template

_KEEP_PICTURES = "make both render text alike, and keep what this one writes for pictures and sound"

COPIES_DIFFER = Code("template-copies-differ", FAIL, "model", values="original").says(
    meaning="Two copies of the chat template give different prompts.",
    summary="the prompt depends on which file an engine reads: two copies of the chat template differ",
    cause="{place} gives another prompt than {original}",
    fix="replace {place} with the template of {original}",
    hurts="Users of an engine that reads the stale copy get worse replies, "
    "from a prompt that the model was not trained on.",
    advice="Find out which copy the model was trained with, and put that one in every file. "
    "`tokparity fix` takes the copy that transformers reads.",
)
TOKEN_NOT_PASSED = COPIES_DIFFER.says(
    case="token",
    blame="conversion",
    summary="prompts lack a special token: the chat template uses one that a {format} cannot pass to it",
    cause="{place} reads a *_token variable that only tokenizer_config.json defines",
    fix="write that token's text in the template",
    values="",
)
NOT_CONVERTED = MISSING.says(
    case="conversion",
    blame="conversion",
    summary="engines prompt the model with another template: the {format} lacks the {name} chat template",
    cause="{place} is absent",
    fix="copy it from {original}",
)
ONLY_CONVERTED = MISSING.says(
    case="original",
    summary="apply_chat_template raises in transformers: only the {format} has a chat template",
    cause="the folder has no chat_template.jinja and no chat_template key, and {place} is set",
    fix="save the {format}'s template as chat_template.jinja",
)
ONLY_FOR_PROCESSORS = MISSING.says(
    case="processor",
    status=WARN,
    summary="the tokenizer's apply_chat_template raises: only the processor has a chat template",
    cause="{place} is the only copy, and only processors read that file",
    fix="save the template as chat_template.jinja",
)
MARKED = Code("template-byte-order-mark", FAIL, "model").says(
    meaning="The chat template's file starts with a byte-order mark.",
    summary="every prompt starts with the invisible character U+FEFF",
    cause="{place} begins with a byte-order mark, which engines take for part of the template",
    fix="save it as UTF-8 without the mark",
    hurts="The model sees stray tokens before every chat, which nobody sees in a printed prompt.",
    advice="Save the template as UTF-8 with no byte-order mark. `tokparity fix` does so in a copy.",
)


def differing_copies(model: Model) -> Iterator[Fault]:
    release, main = model.release, conversation(model).template
    yield from filter(None, [plain_crash(model)])
    if main.for_processor:
        yield ONLY_FOR_PROCESSORS.at(main.place)
    first_of: dict[str, Template] = {}
    for template in release.templates:
        original = first_of.setdefault(template.name, template)
        if template.has_byte_order_mark:
            yield marked(template).but(status=FAIL if template is original or template.has_own_reader else WARN)
        try:
            rendered_or_refusal(model, template, chats.CHATS[0])
            if template is not original:
                yield from copy_difference(model, original, template)
        except BrokenTemplateError as error:
            yield error.fault
    for files in release.conversions:
        names = {template.name for template in release.templates_in(files)}
        if files.settings.template_setting("default").stored is None:
            yield not_converted(files, main)
        if "default" in names and "tool_use" in first_of.keys() - names:
            yield not_converted(files, first_of["tool_use"])
        if main.place.converted and not release.source.converted:
            yield ONLY_CONVERTED.at(main.place, format=files.title)


def marked(template: Template) -> Fault:
    return MARKED.at(template.place, to=template.text).but(blame=template.place.blame)


def not_converted(files: Format, template: Template) -> Fault:
    place = files.settings.template_setting(template.name).place
    return NOT_CONVERTED.at(place, format=files.title, name=template.name, original=template.place, to=template.text)


def copy_difference(model: Model, original: Template, copy: Template) -> Iterator[Fault]:
    for chat in chats.CHATS:
        expected, actual = (rendered_or_refusal(model, template, chat) for template in (original, copy))
        if expected == actual or expected is None:
            continue
        example = Example(
            text=" / ".join(f"{message['role']}: {message['content']}" for message in chat["messages"]),
            expected=expected,
            actual="(refused)" if actual is None else actual,
            expected_from=original.place.file,
            actual_from=copy.place.file,
        )
        if copy.place.converted and rendered_or_refusal(model, replace(copy, tokens=original.tokens), chat) == expected:
            finding = _other_tokens(model, original, copy)
        else:
            # Engines read only the first copy in a folder, so a stale one there is a trap for other readers.
            finding = COPIES_DIFFER.at(copy.place, original=original.place, to=original.text)
            finding = finding.but(status=FAIL if copy.has_own_reader else WARN, blame=copy.place.blame)
            if copy.for_processor:
                finding = finding.but(fix=_KEEP_PICTURES, edits=())
        yield finding.but(examples=(example,))
        return


def _other_tokens(model: Model, original: Template, copy: Template) -> Fault:
    """The template is the same, and the bos_token or eos_token that it is given is not."""
    files = model.release.conversions[0]
    for role in ROLES:
        is_other = (name := f"{role}_token") in copy.source and original.tokens.get(name) != copy.tokens.get(name)
        if is_other and model.release.role_id(role) is not None:
            return wrong_role(model.release, role)
    return TOKEN_NOT_PASSED.at(copy.place, format=files.title)
