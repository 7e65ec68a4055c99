"""Whether pictures, videos and sounds reach a multimodal model.

The processor's template must write a placeholder for each. That must be one token, with the id that config.json names.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tokparity.backends.protocol import Chat
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, NOTE, WARN, BlockedError, Fault, Fix
from tokparity.core.memo import remembered
from tokparity.core.results import Example, Place, Setting, Token
from tokparity.core.text import counted, quote
from tokparity.facts.chat import conversation, rendered_or_refusal
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.inputs.chats import Message
from tokparity.release.terms import Medium, Processor, Template

# Each test chat has one or two questions, with this many pictures (or videos, or sounds) in each.
_PARTS_BY_QUESTION = ((1,), (0,), (2,), (1, 1), (1, 0), (0, 3))
_TAG = r"<[^\s<>]{1,60}>|\[[A-Z_]{3,60}\]"
# Tags with these names stand around a placeholder, as <|vision_start|> and <|vision_end|> do.
_DELIMITER = re.compile(r"start|begin|end|[be]o[isav]\b|prefix|suffix|^./", re.IGNORECASE)
# Some processors turn the placeholder into a token with such a name, which only their code gives.
_PATCH = re.compile("patch|atom|context", re.IGNORECASE)


class ProcessorTemplateMissing(Fault, code="processor-template-missing", grade=FAIL):
    """The multimodal processor has no chat template."""

    hurts = "Whoever calls the processor's apply_chat_template gets an error."
    advice = "Save the template that the model was trained with, which writes the placeholders, as chat_template.jinja."

    unread_template: Place

    def summary(self) -> str:
        return "the processor refuses every chat: it has no chat template"

    def cause(self) -> str:
        return (
            f"the processor takes its template from {self.place}, which is absent or empty, "
            f"and does not read {self.unread_template}"
        )

    def proposed_fix(self) -> Fix:
        return Fix(f"save the template that the model was trained with, which writes its placeholders, in {self.place}")


class ProcessorMissing(Fault, code="processor-missing", grade=WARN):
    """config.json describes a model for pictures or sound, and the folder has no processor."""

    hurts = "Whoever loads the processor gets an error, as do servers that load it at their start."
    advice = "Save the processor beside the model with processor.save_pretrained. Saving the tokenizer is not enough."

    def summary(self) -> str:
        return "no picture or sound can reach the model: the files of its processor are missing"

    def cause(self) -> str:
        return f"{self.place} describes an encoder for them, and there is no processor_config.json or the like"

    def proposed_fix(self) -> Fix:
        return Fix("copy the processor's files from the model that this one was made from")


class _MediumLost(Fault):
    hurts = "Users who send pictures, videos or sounds get an error, or a reply that ignores them."

    medium: str  # the `type` of such a part of a message


class PlaceholderMiscounted(_MediumLost, code="placeholder-miscounted", grade=FAIL):
    """A prompt does not have one placeholder for each picture, video or sound."""

    advice = (
        "Have the processor's template write the placeholder that the model was trained with, once for each such part."
    )

    def summary(self) -> str:
        return (
            f"{self.medium} inputs are lost or refused: "
            "the processor's template does not write one placeholder for each"
        )

    def whom_it_affects(self) -> str:
        return "nothing shows that the model is meant to take them"

    def proposed_fix(self) -> Fix:
        return Fix(
            f"make {self.place} write the placeholder that the model was trained with, "
            f"once for each part of type {self.medium}"
        )


class WrongNumberOfPlaceholders(PlaceholderMiscounted):
    text: str | None  # None if nothing shows what the placeholder is
    named_by: Place | None
    placeholders: int
    parts: int

    def cause(self) -> str:
        placeholder = "a placeholder" if self.text is None else quote(self.text)
        times, parts = counted(self.placeholders, "time"), counted(self.parts, f"{self.medium} part")
        cause = f"{self.place} writes {placeholder} {times} for {parts}"
        return f"{cause}, and {self.named_by} names that token" if self.named_by else cause

    def values(self) -> dict[str, object]:
        return {"medium": self.medium, "text": self.text, "written": self.placeholders, "parts": self.parts}


class MediumRefused(PlaceholderMiscounted):
    def cause(self) -> str:
        return f"{self.place} raises an error on a message with a part of type {self.medium}"

    def values(self) -> dict[str, object]:
        return {"case": "refused", "medium": self.medium}


class PlaceholderSplit(_MediumLost, code="placeholder-split", grade=FAIL):
    """The placeholder of a picture is not one token."""

    advice = "Restore the placeholder as a special token, with the id that it had in training."

    text: str
    vocabulary_file: str

    def summary(self) -> str:
        return f"{self.medium} inputs cannot reach the model: their placeholder {quote(self.text)} is not one token"

    def cause(self) -> str:
        return f"{self.place} gives {quote(self.text)}, which {self.vocabulary_file} does not always encode as one id"

    def proposed_fix(self) -> Fix:
        return Fix(
            "restore it as a special token with the id that it had in training, or name the token that the model knows"
        )

    def values(self) -> dict[str, object]:
        return {"text": self.text}


class PlaceholderIdWrong(_MediumLost, code="placeholder-id-wrong", grade=FAIL):
    """The config's id for pictures is not the placeholder's."""

    advice = (
        "Give config.json, the processor's files and the chat template "
        "the one placeholder that the model was trained with."
    )

    token: Token
    expected: Token
    expected_by: Place
    is_surely_wrong: bool  # if not, the other place may be the wrong one

    def summary(self) -> str:
        return (
            f"{self.medium} inputs cannot reach the model: it looks for another placeholder token than its prompts hold"
        )

    def cause(self) -> str:
        return f"{self.place} is {self.token}, and {self.expected_by} gives {self.expected}"

    def proposed_fix(self) -> Fix:
        if self.is_surely_wrong:
            return Fix.setting(self.place, self.expected.id)
        return Fix(f"give {self.place} and {self.expected_by} the one token that the model was trained with")

    def values(self) -> dict[str, object]:
        return {"token": self.token, "meant": self.expected}


@dataclass(frozen=True)
class _MediaPrompts:
    """What a template makes of chats with none, one and several parts of one medium."""

    template: Template
    rendered: tuple[tuple[int, str], ...] = ()  # each prompt after its number of parts; a refused chat is left out
    tags: tuple[str, ...] = ()  # the added tokens, and text that looks like one, which one more part adds to a prompt


@remembered
def faults_in_files(model: Model) -> tuple[int, list[Fault]]:
    """Follow each medium from the template to the config. Returns the number that could be followed, and the faults."""
    processor = _chat_processor(model)
    faults: list[Fault] = []
    if not processor.template and not processor.builds_prompts:
        unread = model.release.template or conversation(model).template  # which reports a release that has none
        faults.append(ProcessorTemplateMissing(place=processor.template_place, unread_template=unread.place))
    results = [_medium_faults(model, processor, medium) for medium in processor.media]
    compared = [result for result in results if result is not None]
    return len(compared), faults + [fault for result in compared for fault in result]


def questions_to_process(model: Model) -> dict[str, Chat]:
    """Make a question for each medium that the real processor can be sent. Raises if the files show that it fails."""
    for fault in faults_in_files(model)[1]:
        if fault.grade is FAIL:
            raise BlockedError(fault)
    processor = _chat_processor(model)
    questions: dict[str, Chat] = {}
    for medium in processor.media:
        if medium.is_processed and medium.name != "video":
            template = processor.template
            needs_system = template and _render(model, template, [], medium.name, (1,)) is None
            messages = [chats.SYSTEM, chats.USER] if needs_system else [chats.USER]
            questions[medium.name] = {"messages": list(map(_in_parts, messages)), "add_generation_prompt": True}
    return questions


def _chat_processor(model: Model) -> Processor:
    """Return the model's multimodal processor. Raises unless a chat can go through one."""
    release = model.release
    if "chat" not in model.uses:
        raise InapplicableError("the model is not used for chat")
    if release.processor:
        return release.processor
    if release.encoder_place:
        raise BlockedError(ProcessorMissing(place=release.encoder_place))
    raise InapplicableError("the model has no multimodal processor")


def _medium_faults(model: Model, processor: Processor, medium: Medium) -> list[Fault] | None:
    """Follow one medium from the template to the config. Returns None if the files leave nothing to compare."""
    prompts = _media_prompts(model, processor.template, medium.name) if processor.template else None
    if prompts and processor.builds_prompts and not prompts.tags:
        prompts = None  # the processor's own code writes the placeholders
    placeholder = medium.placeholder
    faults: list[Fault] = []
    if prompts:
        placeholder = placeholder or _guess_placeholder(model, prompts, medium)
        faults += _count_faults(prompts, medium, placeholder, is_main=medium is processor.media[0])
    if placeholder:
        # The config is surely the one at fault only if the processor's files and its template agree.
        is_confirmed = bool(medium.placeholder and prompts and not faults)
        faults += _token_faults(model, medium, medium.patch or placeholder, is_confirmed=is_confirmed)
    return faults if prompts or placeholder else None


def _media_prompts(model: Model, template: Template, medium: str) -> _MediaPrompts:
    """Render the test chats, with a system message if the template takes no picture without one."""
    for opening in ([], [_in_parts(chats.SYSTEM)]):
        prompts = {counts: _render(model, template, opening, medium, counts) for counts in _PARTS_BY_QUESTION}
        with_none, with_one, with_two = prompts[0,], prompts[1,], prompts[2,]
        if with_one is None:
            continue
        if with_none is not None:
            tags = _added_tags(model, with_none, with_one)
        elif with_two:  # the template has no chat without a picture, so a second picture must show what one adds
            tags = _added_tags(model, with_one, with_two)
        else:
            tags = _added_tags(model, "", with_one)
        rendered = tuple((sum(counts), prompt) for counts, prompt in prompts.items() if prompt is not None)
        return _MediaPrompts(template, rendered, tags)
    return _MediaPrompts(template)


def _added_tags(model: Model, shorter: str, longer: str) -> tuple[str, ...]:
    """Return the tags that the longer prompt has more often than the shorter."""
    pattern = re.compile(f"{model.vocabulary.added_token_pattern.pattern}|{_TAG}")
    added = Counter(pattern.findall(longer)) - Counter(pattern.findall(shorter))
    return tuple(tag for tag in added if tag.strip())


def _render(
    model: Model, template: Template, opening: list[Message], medium: str, counts: tuple[int, ...]
) -> str | None:
    messages = list(opening)
    for count, question in zip(counts, (chats.USER, chats.USER_AGAIN), strict=False):
        # Templates know a part by its type, or by the key that holds its address.
        parts = [{"type": medium, medium: f"river{index}"} for index in range(count)]
        messages += [_in_parts(question, *parts), _in_parts(chats.ASSISTANT)]
    return rendered_or_refusal(model, template, {"messages": messages[:-1], "add_generation_prompt": True})


def _in_parts(message: Message, *media: dict[str, str]) -> Message:
    """Give a message a list as its content: these media, and then its text."""
    return message | {"content": [*media, {"type": "text", "text": message["content"]}]}


def _guess_placeholder(model: Model, prompts: _MediaPrompts, medium: Medium) -> Setting | None:
    """Find the placeholder among the tags that the template writes, for a processor that names it only in its code."""
    tokens = model.vocabulary.tokens
    in_config = [tokens[setting.stored] for setting in medium.ids if tokens.get(setting.stored)]
    if in_config and _lone_opener(prompts, medium):
        return Setting(medium.ids[0].place, in_config[0])
    candidates = [tag for tag in prompts.tags if not _DELIMITER.search(tag)]
    best = [text for text in in_config if text in candidates] or candidates
    return Setting(prompts.template.place, best[0]) if best else None


def _lone_opener(prompts: _MediaPrompts, medium: Medium) -> str | None:
    """Return the opening tag, if the template writes only that and leaves the processor to expand it."""
    return prompts.tags[0] if len(prompts.tags) == 1 and prompts.tags[0] in medium.openers else None


def _count_faults(
    prompts: _MediaPrompts, medium: Medium, placeholder: Setting | None, *, is_main: bool
) -> Iterator[Fault]:
    """Yield a fault if the template refuses the medium, or a prompt does not have one placeholder for each part."""
    place = prompts.template.place
    if not prompts.rendered:
        # A template may refuse a lesser medium on purpose.
        if is_main or (medium.is_processed and "raise_exception" not in prompts.template.source):
            yield MediumRefused(place=place, medium=medium.name)
        return
    text = _lone_opener(prompts, medium) or (placeholder.stored if placeholder else None)
    named_by = medium.placeholder.place if medium.placeholder and text == medium.placeholder.stored else None
    for parts, prompt in prompts.rendered:
        placeholders = prompt.count(text) if text else 0
        if placeholders != parts:
            yield WrongNumberOfPlaceholders(
                place=place,
                grade=FAIL if is_main or medium.is_processed or prompts.tags else NOTE,
                examples=(Example(text=prompt),),
                medium=medium.name,
                text=text,
                named_by=named_by,
                placeholders=placeholders,
                parts=parts,
            )
            return


def _token_faults(model: Model, medium: Medium, placeholder: Setting, *, is_confirmed: bool) -> Iterator[Fault]:
    """Yield a fault if the placeholder is not one token, or else one for each config that gives it another id."""
    vocabulary = model.vocabulary
    in_config = vocabulary.tokens.get(medium.ids[0].stored, "") if medium.ids else ""
    config_names_a_patch = in_config in vocabulary.added_tokens and _PATCH.search(in_config)
    if config_names_a_patch and not medium.patch and not _PATCH.search(placeholder.stored):
        placeholder = Setting(medium.ids[0].place, in_config)
    text = placeholder.stored
    if not _is_one_token(model, text):
        yield PlaceholderSplit(place=placeholder.place, medium=medium.name, text=text, vocabulary_file=vocabulary.file)
        return
    expected = vocabulary.ids[text]
    for setting in medium.ids:
        if setting.stored != expected:
            is_nested = len(setting.place.key) > len(medium.ids[0].place.key)
            yield PlaceholderIdWrong(
                place=setting.place,
                grade=WARN if is_nested else FAIL,  # a model goes by the outermost of its configs
                medium=medium.name,
                token=model.token(setting.stored),
                expected=model.token(expected),
                expected_by=placeholder.place,
                is_surely_wrong=is_confirmed,
            )


def _is_one_token(model: Model, text: str) -> bool:
    """Tell whether the placeholder stays whole when it is repeated with nothing between, as processors repeat it."""
    (ids,) = model.special_reference.encode([f"a{text * 3}b"])
    return ids.count(model.vocabulary.ids.get(text, -1)) == 3
