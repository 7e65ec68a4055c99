"""Faults in chat templates themselves: their copies, their markers and their generation prompt."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokparity.analysis.gguf_defects import gguf_role_finding
from tokparity.analysis.model import Model
from tokparity.analysis.turns import broken_template, common_prefix, conversation, known_turn_end, turn_end
from tokparity.artifacts import gguf_header as gguf
from tokparity.artifacts.declarations import EXL2, Template, gguf_place
from tokparity.backends.protocol import Chat
from tokparity.backends.renderer import RefusalError, TemplateError
from tokparity.inputs import chats
from tokparity.results import Example, Finding, Status
from tokparity.text import listing, quote

_MARKER_SHAPE = re.compile(r"<[|｜][^\s<>]{1,60}[|｜]>|</?[A-Za-z]+(?:_[A-Za-z]+)+>")
# These are written as plain text on purpose in many families, such as [INST] and <think>.
_TAG_SHAPE = re.compile(r"\[/?[A-Z_]{3,}\]|<</?[A-Z]+>>|</?[a-z]{3,}>")
_THOUGHT = re.compile(r"\s*[<\[][^<>\[\]]*(?:think|thought|reason|channel)", re.IGNORECASE)


def rendered_or_refusal(model: Model, template: Template, chat: Chat) -> str | None:
    try:
        return model.render(template, chat)
    except RefusalError:
        return None


def differing_copies(model: Model) -> Iterator[Finding]:
    release, main = model.release, conversation(model).template
    yield from _crashes(model, main)
    first_of: dict[str, Template] = {}
    for template in release.templates:
        original = first_of.setdefault(template.name, template)
        try:
            rendered_or_refusal(model, template, chats.CHATS[0])
            if template is not original:
                yield from copy_difference(model, original, template)
        except TemplateError as error:
            yield broken_template(template, str(error))
    if release.gguf and gguf.TEMPLATE not in release.gguf.metadata:
        yield missing_from_gguf(release.gguf, main)
    in_gguf = {template.name for template in release.templates if template.place.in_gguf}
    if release.gguf and "default" in in_gguf and "tool_use" in first_of.keys() - in_gguf:
        yield missing_from_gguf(release.gguf, first_of["tool_use"])
    if release.folder and main.place.in_gguf:
        yield Finding(
            code="template-missing",
            status=Status.FAIL,
            blame="model",
            summary="only the GGUF has a chat template",
            cause=f"the folder has no chat_template.jinja and no chat_template key, and {main.place} is set",
            fix="save the GGUF's template as chat_template.jinja",
        )


def _crashes(model: Model, template: Template) -> Iterator[Finding]:
    """A template may refuse a chat by calling raise_exception. Any other error on a plain chat is a fault."""
    if conversation(model).reply is chats.ASSISTANT and conversation(model).opening == [chats.USER]:
        for chat in chats.PLAIN_CHATS:
            try:
                model.render(template, chat)
            except RefusalError as error:
                if not error.is_deliberate:
                    roles = ", ".join(message["role"] for message in chat["messages"])
                    yield broken_template(template, f"{error}, on a chat of {roles}")
                    return


def missing_from_gguf(header: gguf.GgufHeader, main: Template) -> Finding:
    place = gguf_place(header, gguf.TEMPLATE if main.name == "default" else f"{gguf.TEMPLATE}.{main.name}")
    return Finding(
        code="template-missing",
        status=Status.FAIL,
        blame="conversion",
        summary=f"the GGUF lacks the {main.name} chat template, so engines use another",
        cause=f"{place} is absent",
        fix=f"copy it from {main.place}",
        edits=(place.set_to(main.source),),
    )


def copy_difference(model: Model, original: Template, copy: Template) -> Iterator[Finding]:
    for chat in chats.CHATS:
        expected, actual = (rendered_or_refusal(model, template, chat) for template in (original, copy))
        if expected == actual or expected is None:
            continue
        example = Example(
            text=" / ".join(f"{message['role']}: {message['content']}" for message in chat["messages"]),
            expected=expected,
            actual="(refused)" if actual is None else actual,
            expected_from=original.place.file,
        )
        same_tokens = Template(copy.place, copy.name, copy.source, original.tokens)
        if copy.place.in_gguf and rendered_or_refusal(model, same_tokens, chat) == expected:
            yield from (finding.but(examples=(example,)) for finding in _other_tokens(model, original, copy))
            return
        yield Finding(
            code="template-copies-differ",
            # transformers reads only the first copy in a folder, so a stale one there is a trap for other readers.
            status=Status.FAIL if copy.place.in_gguf or copy.place.file.startswith(EXL2) else Status.WARN,
            blame="conversion" if copy.place.in_gguf else "model",
            summary="two copies of the chat template render different prompts",
            cause=f"{copy.place} does not render as {original.place} does",
            fix=f"replace {copy.place} with the template of {original.place}",
            examples=(example,),
            edits=(copy.place.set_to(original.source),),
        )
        return


def markers_to_add(model: Model) -> list[str]:
    """What the template writes that has the shape of a marker, and is not a token."""
    return [
        text for text in dict.fromkeys(_MARKER_SHAPE.findall(_plain_text(model))) if text not in model.vocabulary.ids
    ]


def _plain_text(model: Model) -> str:
    """The rendered chats, less their added tokens."""
    template = conversation(model).template
    rendered = "\n".join(filter(None, (rendered_or_refusal(model, template, chat) for chat in chats.PLAIN_CHATS)))
    return model.vocabulary.marker_pattern.sub("\n", rendered)


def split_markers(model: Model) -> Iterator[Finding]:
    template, plain = conversation(model).template, _plain_text(model)
    for shape, status in ((_MARKER_SHAPE, Status.WARN), (_TAG_SHAPE, Status.NOTE)):
        written = list(dict.fromkeys(shape.findall(plain)))
        if header := model.release.gguf if not model.release.folder else None:
            yield from (
                _untyped_marker(model, header, text)
                for text in written
                if shape is _MARKER_SHAPE and text in model.vocabulary.ids
            )
            written = [text for text in written if text not in model.vocabulary.ids]
        results = zip(written, model.marker_reference.encode(written), strict=True)
        if split := [text for text, ids in results if model.vocabulary.ids.get(text) not in ids]:
            names = listing(map(quote, split))
            yield Finding(
                code="template-marker-split",
                status=status,
                blame="model",
                summary=f"the template's markers {names} fall apart into pieces",
                cause=f"{template.place} writes {names}, and {model.vocabulary.file} has no such added token",
                fix="if they are meant as tokens, add them with `tokparity add-tokens --from-template` "
                "and train them; if the model was trained on the pieces, accept this under `known:`",
                examples=(Example(text=split[0]),),
            )


def _untyped_marker(model: Model, header: gguf.GgufHeader, text: str) -> Finding:
    place = gguf_place(header, gguf.TOKEN_TYPES, model.vocabulary.ids[text])
    return Finding(
        code="gguf-token-type-wrong",
        status=Status.FAIL,
        blame="conversion",
        summary=f"the template's marker {quote(text)} is a token, but is not found in text",
        cause=f"{place} is {header.token_type(model.vocabulary.ids[text])} for {quote(text)}, "
        "and should be 3 (CONTROL)",
        fix=place.advice(3),
        edits=(place.set_to(3),) if gguf.TOKEN_TYPES in header.metadata else (),
    )


def unclosed_last_turn(model: Model) -> Iterator[Finding]:
    chat, end = conversation(model), turn_end(model)
    opens_a_question = model.vocabulary.markers_in(chat.render().rpartition(chats.QUESTION)[0])[-1:] == [end]
    if end.text not in chat.after_question(chat.reply).rpartition(chats.ANSWER)[2] and not opens_a_question:
        yield Finding(
            code="last-turn-open",
            status=Status.FAIL if "training" in model.uses else Status.WARN,
            blame="model",
            summary="a chat's last reply has no end, so training text from this template does not teach stopping",
            cause=f"{chat.template.place} writes {quote(end.text)} after a reply only when another message follows",
            fix=f"write {quote(end.text)} after every assistant's message",
        )


def generation_prompt_faults(model: Model) -> Iterator[Finding]:
    chat = conversation(model)
    asked, not_asked = chat.after_question(prompt=True), chat.after_question()
    opening, _, ending = chat.after_question(chat.reply).rpartition(chats.ANSWER)
    # A prompt may open a thought that a finished turn leaves out, so the headers before any thought are compared.
    headers = [_THOUGHT.split(text)[0] for text in (asked, opening)]
    if headers != [asked, opening]:
        headers = [header.rstrip() for header in headers]
    shared = common_prefix(model, *headers)
    extra, lacking = (header[len(shared) :] for header in headers)
    end = known_turn_end(model)
    after_the_end = ending.partition(end.text)[2] if end else ending

    def fault(code: str, status: Status, summary: str, cause: str, fix: str) -> Finding:
        example = Example(text=chats.QUESTION, expected=opening, actual=asked, expected_from="a finished turn")
        return Finding(
            code=code, status=status, blame="model", summary=summary, cause=f"{chat.template.place} {cause}", fix=fix,
            examples=() if code == "generation-prompt-always" else (example,),
        )  # fmt: skip

    if asked == not_asked and after_the_end.strip() and asked.endswith(after_the_end):
        yield fault(
            "generation-prompt-always", Status.WARN,
            "the template opens a new assistant's turn even after a finished one, which spoils training text",
            f"writes {quote(after_the_end)} although add_generation_prompt is false",
            "put that part inside {% if add_generation_prompt %}",
        )  # fmt: skip
    elif not (extra + lacking).strip(" "):
        return  # the model writes its own first space
    elif asked == not_asked and lacking.strip():
        yield fault(
            "generation-prompt-missing",
            # A header of markers alone is one that the model can write unseen.
            Status.FAIL if model.vocabulary.marker_pattern.sub("", lacking).strip() else Status.WARN,
            "the template does not open the assistant's turn when asked to",
            f"ignores add_generation_prompt, and a finished turn begins with {quote(lacking)}",
            f"end the template with {{% if add_generation_prompt %}} and {quote(lacking)}",
        )  # fmt: skip
    elif extra or not lacking.strip() or not shared.removeprefix(not_asked).strip():
        yield fault(
            "generation-prompt-differs", Status.WARN,
            "the generation prompt is not how a finished turn begins",
            f"writes {quote(asked)} for add_generation_prompt, and {quote(opening)} before a finished reply",
            f"make the generation prompt {quote(opening.removeprefix(not_asked))}",
        )  # fmt: skip


def _other_tokens(model: Model, original: Template, copy: Template) -> Iterator[Finding]:
    """The template is the same, and the bos_token or eos_token that it is given is not."""
    header = model.release.gguf
    for role in gguf.ROLE_KEYS:
        name, meant = f"{role}_token", model.release.role_id(role)
        if header and name in copy.source and original.tokens.get(name) != copy.tokens.get(name) and meant is not None:
            yield gguf_role_finding(model.release, header, role)
            return
    yield Finding(
        code="template-copies-differ",
        status=Status.FAIL,
        blame="conversion",
        summary="the chat template uses a special token that a GGUF cannot pass to it",
        cause=f"{copy.place} reads a *_token variable that only tokenizer_config.json defines",
        fix="write that token's text in the template",
    )
