"""A conversation renders, and everything that went into it is in the prompt: once, in order and unaltered."""

import html
import itertools
import json
import re
from collections.abc import Iterator
from typing import Literal

import markupsafe

from tokparity.backends.protocol import Chat
from tokparity.checks.conversations.prompt import (
    ARGUMENT,
    CALL_NAME,
    DISTINCT_LENGTH,
    INSTRUCTIONS,
    RESULT,
    SYSTEM_MESSAGE,
    ChatPart,
    ConversationFault,
    RenderedChat,
    json_escaped,
    kind_in_words,
)
from tokparity.core.faults import FAIL, WARN, Fix
from tokparity.core.text import quote
from tokparity.facts.chat import renderings
from tokparity.facts.template_source import literal_text, template_words
from tokparity.inputs import chat_features

Alteration = Literal["html", "quoted", "python", "ascii", "changed"]
_ALTERATION_IN_WORDS: dict[Alteration, str] = {
    "html": "with HTML entities",
    "quoted": "inside a second layer of quotes",
    "python": "as a Python printout",
    "ascii": "with escapes for what is not ASCII",
    "changed": "changed",
}
# No branch begins with \b, since `re` skips through a long prompt only if each begins with a fixed character.
_PRINTOUT = re.compile(
    r"None\b(?<!\wNone)|Undefined\b(?<!\wUndefined)"
    r"|<(?:generator|built-in|bound|function|Namespace)\b|\{'(?:type|text|role)': "
)
_ENTITY = re.compile(r"&(?:lt|gt|amp|#34|#39);")  # those that Jinja writes
_IF_TRAINED = " If the model was trained on prompts as they are now, accept the finding under `known:` instead."


class TemplateCrashes(ConversationFault, code="template-crashes", grade=FAIL):
    """The template raises an error other than by raise_exception."""

    hurts = "Clients that send such a chat get a Jinja or Python error that does not tell them what to change."
    advice = "Make the line that the finding names take such a chat, or refuse it with raise_exception and a message."

    error: str

    def summary(self) -> str:
        return f"the chat template crashes on {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} raises {self.error}"

    def proposed_fix(self) -> Fix:
        return Fix(f"make the template take {self.kind_of_chat}, or refuse it with raise_exception and a message")

    def own_values(self) -> dict[str, object]:
        return {"error": self.error}


class OwnChatRefused(ConversationFault, code="own-chat-refused", grade=FAIL):
    """The template refuses a conversation of --chats."""

    hurts = "A training run or an evaluation on your conversations stops at those lines, or drops them."
    advice = "Change those conversations as the template's message says, or use a template that takes them."

    message: str

    def summary(self) -> str:
        return f"the conversation cannot be used: the chat template refuses {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} says: {self.message}"

    def proposed_fix(self) -> Fix:
        return Fix("change those conversations as the message says, or use another template")

    def own_values(self) -> dict[str, object]:
        return {"error": self.message}


class _PartFault(ConversationFault):
    part: str  # its kind

    def own_values(self) -> dict[str, object]:
        return {"part": self.part}


class PartDropped(_PartFault, code="part-dropped", grade=FAIL):
    """Part of a conversation is not in the prompt."""

    hurts = "Users see the model ignore something that they sent, with no error."
    advice = (
        "Have the template write that part in the form that the model was trained on, "
        "or refuse such a chat with raise_exception."
    )

    def summary(self) -> str:
        return f"the {kind_in_words(self.part)} never reaches the model, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} leaves it out, and raises no error"

    def proposed_fix(self) -> Fix:
        return Fix(
            f"have the template write the {kind_in_words(self.part)}, or refuse such a chat with raise_exception"
        )


class PartAltered(_PartFault, code="part-altered", grade=FAIL):
    """Part of a conversation is garbled in the prompt."""

    hurts = "Users get worse replies and tool calls, since the model reads something other than they sent."
    advice = "Write text as it is, and a mapping or a list with one tojson." + _IF_TRAINED

    how: Alteration

    def summary(self) -> str:
        how = _ALTERATION_IN_WORDS[self.how]
        return f"the {kind_in_words(self.part)} reaches the model {how}, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} changes it as it writes it"

    def proposed_fix(self) -> Fix:
        return Fix("have the template write text as it is, and apply `tojson` once, only to a mapping or a list")

    def own_values(self) -> dict[str, object]:
        return {"part": self.part, "how": self.how}


class PartRepeated(_PartFault, code="part-repeated", grade=FAIL):
    """Part of a conversation is in the prompt twice."""

    hurts = "Users pay for a longer prompt, and may get worse replies."
    advice = "Write each message in one place only." + _IF_TRAINED

    def summary(self) -> str:
        return f"the {kind_in_words(self.part)} reaches the model twice, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} writes it again"

    def proposed_fix(self) -> Fix:
        return Fix("write each message in one place only")


class PartOutOfOrder(_PartFault, code="part-out-of-order", grade=FAIL):
    """The prompt has the messages in another order."""

    hurts = "Users get replies to the wrong message."
    advice = "Write the messages in the order in which they were given." + _IF_TRAINED

    def summary(self) -> str:
        part = kind_in_words(self.part)
        return f"the model reads the {part} before a message that was sent earlier, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} writes it early"

    def proposed_fix(self) -> Fix:
        return Fix("write the messages in the order in which they were given")


class TemplatePrintsPython(ConversationFault, code="template-prints-python", grade=FAIL):
    """The prompt has None, or a Python object's printout."""

    hurts = "Users may get worse replies, or see the model repeat the stray text."
    advice = "Have the template test for none and for a list of parts before it writes a message's content."

    text: str

    def summary(self) -> str:
        return f"the model reads a stray {quote(self.text)} that is in no message, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} prints a value that is not text"

    def proposed_fix(self) -> Fix:
        return Fix("test for none and for a list before writing the value")

    def own_values(self) -> dict[str, object]:
        return {"text": self.text}


class TemplateTextEscaped(ConversationFault, code="template-text-escaped", grade=FAIL):
    """The template's own text reaches the prompt with HTML entities."""

    hurts = "Users get worse replies and tool calls, since the model reads &lt; or &#34; where it knows < or a quote."
    advice = "Take out `| safe`, or join with `~`. Jinja escapes a string that `+` joins to a safe value." + _IF_TRAINED

    text: str

    def summary(self) -> str:
        return f"the model reads {quote(self.text)} where the template has a plain character, in {self.kind_of_chat}"

    def cause(self) -> str:
        return f"{self.where} escapes its own text, as Jinja does when `+` joins a string to a `| safe` value"

    def proposed_fix(self) -> Fix:
        return Fix("take out `| safe`, or join the strings with `~`")


def crash(prompt: RenderedChat) -> Iterator[ConversationFault]:
    if prompt.rendering.error and not prompt.rendering.is_refusal:
        yield TemplateCrashes(error=prompt.rendering.error, offset=len(prompt.text))


def refusal_of_own_chat(prompt: RenderedChat) -> Iterator[ConversationFault]:
    """A refusal is no fault of the template, but the user's data cannot be used with a template that refuses it."""
    if prompt.rendering.is_refusal and prompt.is_users_own:
        yield OwnChatRefused(message=prompt.rendering.error_message, offset=len(prompt.text))


def is_garbled(prompt: RenderedChat) -> bool:
    """Tell whether the prompt loses or alters anything, or has a stray printout."""
    return any(next(rule(prompt), None) for rule in (lost_or_altered, garbled_arguments, printouts))


def lost_or_altered(prompt: RenderedChat) -> Iterator[ConversationFault]:
    words = template_words(prompt.model)
    missing = prompt.missing_parts
    for part in missing:
        kinds_missing = {other.kind for other in missing if other.message == part.message}
        if part.kind in (ARGUMENT, CALL_NAME) and {ARGUMENT, CALL_NAME} <= kinds_missing:
            yield PartDropped(part="tool call")
        elif altered := _find_altered(prompt, part):
            yield altered
        elif part.kind == SYSTEM_MESSAGE and chat_features.SYSTEM.word not in words:
            yield PartDropped(part=part.kind, grade=WARN)  # the template never claimed to take one
        else:
            yield PartDropped(part=part.kind)
    for part, (start, _) in prompt.spans.items():
        if part.kind == RESULT and _is_a_lone_json_string(prompt, part):
            yield PartAltered(part=part.kind, how="quoted", offset=start, grade=WARN)
    for tool in prompt.chat.get("tools") or ():
        name = str(tool.get("function", tool).get("name", ""))
        if name not in prompt.text and chat_features.TOOLS.word in words:
            yield PartDropped(part="definition of a tool")


def _find_altered(prompt: RenderedChat, part: ChatPart) -> PartAltered | None:
    """Look for a missing part in each of the ways in which templates garble text."""
    if not part.is_distinct:
        return None
    for spelling, how in _garbled_spellings(part.text).items():
        if how == "changed" and sum(spelling in other.text for other in prompt.parts) != 1:
            continue  # the fragment could be another part's
        if spelling in prompt.text:
            grade = WARN if how == "ascii" else FAIL
            return PartAltered(part=part.kind, how=how, offset=prompt.text.index(spelling), grade=grade)
    return None


def _garbled_spellings(text: str) -> dict[str, Alteration]:
    spellings: dict[str, Alteration] = {}
    for escape in (html.escape, markupsafe.escape, lambda plain: html.escape(plain, quote=False)):
        spellings[str(escape(text))] = "html"
        spellings[str(escape(json_escaped(text)))] = "html"
    spellings[json_escaped(json_escaped(text))] = "quoted"
    spellings[json_escaped(text)] = "quoted"
    spellings[repr(text)[1:-1]] = "python"
    spellings.setdefault(json.dumps(text)[1:-1], "ascii")
    # If only its start or its end is there, it was changed in some other way.
    spellings[text[:DISTINCT_LENGTH]] = "changed"
    spellings[text[-DISTINCT_LENGTH:]] = "changed"
    return spellings


def _is_a_lone_json_string(prompt: RenderedChat, part: ChatPart) -> bool:
    """Escaping is a fault only in a string that stands alone. Inside a JSON object, it is the model's format."""
    start, end = prompt.spans[part]
    is_escaped = prompt.text[start:end] != part.text
    is_inside_json = re.search(r'[:\[,]\s*"$', prompt.text[max(0, start - 20) : start])
    return is_escaped and not is_inside_json


def garbled_arguments(prompt: RenderedChat) -> Iterator[ConversationFault]:
    """Find arguments that were serialised twice or printed as a Python dict, by how their keys are quoted."""
    for index, span in prompt.message_spans.items():
        message = prompt.messages[index]
        if not message.get("tool_calls"):
            continue
        start = max(0, span[0] - 3)  # with room for the quotes around a key
        call_text = prompt.text[start : span[1] + 3]
        for function in chat_features.functions(message):
            arguments = chat_features.arguments_of(function)
            for key in _keys_in(arguments):
                spellings: dict[str, Alteration] = {f'\\"{key}\\"': "quoted"}
                if f"{function.get('name')}(" not in call_text:  # some models are trained to write calls in Python
                    spellings[f"'{key}': "] = "python"
                # A template that writes each argument by itself may have been trained with how nested ones come out.
                grade = FAIL if key in arguments else WARN
                for spelling, how in spellings.items():
                    if spelling in call_text and not any(spelling in part.text for part in prompt.parts):
                        offset = start + call_text.index(spelling)
                        yield PartAltered(part="arguments object", how=how, offset=offset, grade=grade)


def _keys_in(value: object) -> Iterator[str]:
    """Yield the keys of a JSON value, at every depth."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from _keys_in(member)


def repeated(prompt: RenderedChat) -> Iterator[ConversationFault]:
    for part, (start, end) in prompt.spans.items():
        text = prompt.text[start:end]
        if not part.is_distinct or prompt.text.count(text) == 1 or text in literal_text(prompt.model):
            continue
        sent = prompt.as_json
        # Arguments that were sent as JSON text are escaped twice in `sent`.
        times_sent = max(sent.count(json_escaped(part.text)), sent.count(json_escaped(json_escaped(part.text))))
        if prompt.text.count(text) > times_sent:
            yield PartRepeated(part=part.kind, offset=prompt.text.rindex(text))


def out_of_order(prompt: RenderedChat) -> Iterator[ConversationFault]:
    # Many templates gather the instructions in one place, by design.
    parts = [part for part in prompt.spans if part.kind not in INSTRUCTIONS and part.is_distinct]
    for earlier, later in itertools.pairwise(parts):
        if earlier.message < later.message and prompt.spans[later] < prompt.spans[earlier]:
            yield PartOutOfOrder(part=later.kind, offset=prompt.spans[later][0])


def printouts(prompt: RenderedChat) -> Iterator[ConversationFault]:
    """Find text such as None or <generator, which Jinja writes when a template prints a value that is not a string."""
    for text in dict.fromkeys(_PRINTOUT.findall(prompt.text)):
        if text in json.dumps(prompt.messages, ensure_ascii=False) or text in literal_text(prompt.model):
            continue
        if text == "None" and _has_null_argument(prompt.chat):
            continue
        # What the template writes for the tools' definitions alone is the model's format.
        if prompt.text.count(text) > prompt.in_bulk(_prompts_for_tools_alone).count(text):
            yield TemplatePrintsPython(text=text, offset=prompt.text.rindex(text))


def escaped_template_text(prompt: RenderedChat) -> Iterator[ConversationFault]:
    """Find an HTML entity that the template does not spell out, and that no text of the chat accounts for."""
    match = _ENTITY.search(prompt.text)
    if not match or match[0] in literal_text(prompt.model) or match[0] in prompt.as_json:
        return
    if not any(html.unescape(match[0]) in part.text for part in prompt.parts):
        yield TemplateTextEscaped(text=match[0], offset=match.start())


def _has_null_argument(chat: Chat) -> bool:
    arguments = [chat_features.arguments_of(function) for function in chat_features.all_functions(chat)]
    return ": null" in json.dumps(arguments)


def _prompts_for_tools_alone(prompts: list[RenderedChat]) -> list[str]:
    greeting = [{"role": "user", "content": "Hi"}]
    chats: list[Chat] = [{**prompt.chat, "messages": greeting} for prompt in prompts if prompt.chat.get("tools")]
    results = renderings(prompts[0].model, chats)
    return [next(results).text if prompt.chat.get("tools") else "" for prompt in prompts]
