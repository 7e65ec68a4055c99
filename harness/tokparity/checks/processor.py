"""A picture's way to the model."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tokparity.codes import Code
from tokparity.core.errors import InapplicableError
from tokparity.core.faults import FAIL, NOTE, WARN, Fault
from tokparity.core.results import Example, Setting
from tokparity.facts.chat import conversation, rendered_or_refusal
from tokparity.facts.model import Model
from tokparity.inputs import chats
from tokparity.inputs.chats import Message
from tokparity.release.terms import Medium, Processor, Template

_PARTS_BY_QUESTION = ((1,), (0,), (2,), (1, 1), (1, 0), (0, 3))
_TAG = r"<[^\s<>]{1,60}>|\[[A-Z_]{3,60}\]"


@dataclass(frozen=True)
class Prompts:
    template: Template
    rendered: tuple[tuple[int, str], ...] = ()  # each with its number of parts; a refused chat is left out
    tags: tuple[str, ...] = ()  # the markers, and what looks like one, that a part brings with it

    @property
    def is_refused(self) -> bool:
        return not self.rendered


def media_prompts(model: Model, template: Template, medium: str) -> Prompts:
    for opening in ([], [_in_parts(chats.SYSTEM)]):
        prompts = {counts: _render(model, template, opening, medium, counts) for counts in _PARTS_BY_QUESTION}
        if (one := prompts[1,]) is not None:
            tag = re.compile(f"{model.vocabulary.added_token_pattern.pattern}|{_TAG}")
            # A template that has no chat without a picture shows what a picture brings by a second one.
            more, fewer = (one, prompts[0,]) if prompts[0,] is not None else (prompts[2,] or one, prompts[2,] and one)
            added = Counter(tag.findall(more)) - Counter(tag.findall(fewer or ""))
            rendered = tuple((sum(counts), text) for counts, text in prompts.items() if text is not None)
            return Prompts(template, rendered, tuple(filter(str.strip, added)))
    return Prompts(template)


def _render(
    model: Model, template: Template, opening: list[Message], medium: str, counts: tuple[int, ...]
) -> str | None:
    messages = list(opening)
    for count, question in zip(counts, (chats.USER, chats.USER_AGAIN), strict=False):
        # Templates know a part by its type, or by the key that holds its address.
        parts = [{"type": medium, medium: f"river{at}"} for at in range(count)]
        messages += [_in_parts(question, *parts), _in_parts(chats.ASSISTANT)]
    return rendered_or_refusal(model, template, {"messages": messages[:-1], "add_generation_prompt": True})


def _in_parts(message: Message, *media: dict[str, str]) -> Message:
    return message | {"content": [*media, {"type": "text", "text": message["content"]}]}


_FRAME = re.compile(r"start|begin|end|[be]o[isav]\b|prefix|suffix|^./", re.IGNORECASE)
# Some processors turn the placeholder into a token that only their code names.
_PATCH = re.compile("patch|atom|context", re.IGNORECASE)
_MEDIA_LOST = "Users who send pictures, videos or sounds get an error, or a reply that ignores them."

TEMPLATE_MISSING = Code("processor-template-missing", FAIL, "model").says(
    meaning="The multimodal processor has no chat template.",
    summary="the processor refuses every chat: it has no chat template",
    cause="the processor takes its template from {place}, which is absent or empty, and does not read {other}",
    fix="save the template that the model was trained with, which writes its placeholders, in {place}",
    hurts="Whoever calls the processor's apply_chat_template gets an error.",
    advice="Save the template that the model was trained with, which writes the placeholders, as chat_template.jinja.",
)
MISCOUNTED = Code("placeholder-miscounted", FAIL, "model").says(
    meaning="A prompt does not have one placeholder for each picture, video or sound.",
    summary="{medium} inputs are lost or refused: the processor's template does not write one placeholder for each",
    cause="{place} writes {text|quoted('a placeholder')} {written|counted('time')} "
    "for {parts|counted(medium + ' part')}<% if source %>, and {source} names that token<% endif %>",
    fix="make {place} write the placeholder that the model was trained with, once for each part of type {medium}",
    values="medium text written parts",
    hurts=_MEDIA_LOST,
    advice="Have the processor's template write the placeholder that the model was trained with, "
    "once for each such part.",
)
REFUSED = MISCOUNTED.says(
    case="refused", cause="{place} raises an error on a message with a part of type {medium}", values="medium"
)
SPLIT = Code("placeholder-split", FAIL, "model", "The placeholder of a picture is not one token.").says(
    summary="{medium} inputs cannot reach the model: their placeholder {text|quoted} is not one token",
    cause="{place} gives {text|quoted}, which {source} does not always encode as one id",
    fix="restore it as a special token with the id that it had in training, or name the token that the model knows",
    values="text",
    hurts=_MEDIA_LOST,
    advice="Restore the placeholder as a special token, with the id that it had in training.",
)
ID_WRONG = Code("placeholder-id-wrong", FAIL, "model", "The config's id for pictures is not the placeholder's.").says(
    summary="{medium} inputs cannot reach the model: it looks for another placeholder token than its prompts hold",
    cause="{place} is {token}, and {source} gives {meant}",
    values="token meant",
    hurts=_MEDIA_LOST,
    advice="Give config.json, "
    "the processor's files and the chat template the one placeholder that the model was trained with.",
)
EITHER_WRONG = ID_WRONG.says(fix="give {place} and {source} the one token that the model was trained with")


def chat_processor(model: Model) -> Processor:
    if "chat" not in model.uses:
        raise InapplicableError("the model is not used for chat")
    if not (processor := model.release.processor):
        raise InapplicableError("the model has no multimodal processor")
    return processor


def template_faults(model: Model, processor: Processor) -> Iterator[Fault]:
    if not processor.template and not processor.builds_prompts:
        other = model.release.template or conversation(model).template  # which reports a release that has none
        yield TEMPLATE_MISSING.at(processor.template_place, other=other.place)


def medium_faults(model: Model, processor: Processor, medium: Medium) -> list[Fault] | None:
    """None if the files leave nothing to compare."""
    prompts = media_prompts(model, processor.template, medium.name) if processor.template else None
    if prompts and processor.builds_prompts and not prompts.tags:
        prompts = None
    placeholder = medium.placeholder or (_placeholder_in(model, prompts, medium) if prompts else None)
    faults = list(_miscounts(prompts, medium, placeholder, is_main=medium is processor.media[0])) if prompts else []
    if placeholder:
        # Only where the processor's files and its template agree is the config surely the one at fault.
        is_sure = bool(medium.placeholder and prompts and not faults)
        faults += _token_faults(model, medium, medium.patch or placeholder, ID_WRONG if is_sure else EITHER_WRONG)
    return faults if prompts or placeholder else None


def _placeholder_in(model: Model, prompts: Prompts, medium: Medium) -> Setting | None:
    """For a processor that names it only in its code: what the template writes, apart from the markers around it."""
    named = [text for item in medium.ids if (text := model.vocabulary.tokens.get(item.stored))]
    if _opener(prompts, medium) and named:
        return Setting(medium.ids[0].place, named[0])
    inner = [text for text in prompts.tags if not _FRAME.search(text)]
    text = next((text for text in (*named, *inner) if text in inner), None)
    return Setting(prompts.template.place, text) if text else None


def _opener(prompts: Prompts, medium: Medium) -> str | None:
    """The marker that the processor is left to expand. One that comes with its closer is only an empty frame."""
    return prompts.tags[0] if len(prompts.tags) == 1 and prompts.tags[0] in medium.openers else None


def _miscounts(prompts: Prompts, medium: Medium, placeholder: Setting | None, *, is_main: bool) -> Iterator[Fault]:
    place, is_needed = prompts.template.place, is_main or medium.is_processed
    if prompts.is_refused:
        if is_main or (is_needed and "raise_exception" not in prompts.template.source):
            yield REFUSED.at(place, medium=medium.name)
        return
    text = _opener(prompts, medium) or (placeholder.stored if placeholder else None)
    for parts, prompt in prompts.rendered:
        if (written := prompt.count(text) if text else 0) != parts:
            source = medium.placeholder.place if medium.placeholder and text == medium.placeholder.stored else None
            finding = MISCOUNTED.at(place, medium=medium.name, text=text, written=written, parts=parts, source=source)
            yield finding.but(status=FAIL if is_needed or prompts.tags else NOTE, examples=(Example(text=prompt),))
            return


def _token_faults(model: Model, medium: Medium, placeholder: Setting, wrong_id: Code) -> Iterator[Fault]:
    vocabulary, text = model.vocabulary, placeholder.stored
    named = vocabulary.tokens.get(medium.ids[0].stored, "") if medium.ids else ""
    if named in vocabulary.added_tokens and _PATCH.search(named) and not (medium.patch or _PATCH.search(text)):
        placeholder = Setting(medium.ids[0].place, text := named)
    if not _is_one_token(model, text):
        yield SPLIT.at(placeholder.place, medium=medium.name, text=text, source=vocabulary.file)
        return
    meant = vocabulary.ids[text]
    for item in medium.ids:
        if item.stored != meant:
            words = {"token": vocabulary.token(item.stored), "meant": vocabulary.token(meant)}
            finding = wrong_id.at(item.place, medium=medium.name, source=placeholder.place, to=meant, **words)
            # A model goes by the outermost of its copies.
            status = WARN if len(item.place.key) > len(medium.ids[0].place.key) else FAIL
            yield finding.but(status=status, edits=finding.edits if wrong_id is ID_WRONG else ())


def _is_one_token(model: Model, text: str) -> bool:
    """Processors repeat it, with nothing between."""
    (ids,) = model.special_reference.encode([f"a{text * 3}b"])
    return ids.count(model.vocabulary.ids.get(text, -1)) == 3
