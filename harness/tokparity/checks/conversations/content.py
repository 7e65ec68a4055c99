"""A conversation renders, and all that went in is in the prompt."""

import html
import itertools
import json
import re
from collections.abc import Iterator

from markupsafe import escape

from tokparity.backends.protocol import Chat
from tokparity.checks.conversations.prompt import (
    ARGUMENT,
    INSTRUCTIONS,
    LEAST_DISTINCT,
    NAME,
    Part,
    Prompt,
    Violation,
    escaped,
)
from tokparity.codes import Code
from tokparity.core.faults import FAIL, WARN
from tokparity.core.results import Status
from tokparity.facts.chat import is_refusal, rendering, template_for
from tokparity.facts.template_source import lines_of_words, literal_text
from tokparity.inputs import chat_features

_PRINTOUT = re.compile(
    r"\bNone\b|\bUndefined\b|<(?:generator|built-in|bound|function|Namespace)\b|\{'(?:type|text|role)': "
)
_IF_TRAINED = " If the model was trained on prompts as they are now, accept the finding under `known:` instead."

CRASHES = Code("template-crashes", FAIL, "model", "The template raises an error other than by raise_exception.").says(
    summary="requests fail: the chat template crashes on {chat}",
    cause="{place}{where} raises {error}",
    fix="make the template take {chat}, or refuse it with raise_exception and a message",
    values="error",
    hurts="Clients that send such a chat get a Jinja or Python error that does not tell them what to change.",
    advice="Make the line that the finding names take such a chat, or refuse it with raise_exception and a message.",
)
REFUSED = Code("own-chat-refused", FAIL, "model", "The template refuses a conversation of --chats.").says(
    summary="the conversation cannot be used: the chat template refuses {chat}",
    cause="{place}{where} says: {error}",
    fix="change those conversations as the message says, or use another template",
    values="error",
    hurts="A training run or an evaluation on your conversations stops at those lines, or drops them.",
    advice="Change those conversations as the template's message says, or use a template that takes them.",
)
DROPPED = Code("part-dropped", FAIL, "model", "Part of a conversation is not in the prompt.").says(
    summary="the {name} never reaches the model, in {chat}",
    cause="{place}{where} leaves it out, and raises no error",
    fix="write it in the template, or refuse such a chat with raise_exception",
    values="part",
    hurts="Users see the model ignore something that they sent, with no error.",
    advice="Have the template write that part in the form that the model was trained on, "
    "or refuse such a chat with raise_exception.",
)
ALTERED = Code("part-altered", FAIL, "model", "Part of a conversation is garbled in the prompt.").says(
    summary="the {name} reaches the model <% if how == 'html' %>with HTML entities"
    "<% elif how == 'quoted' %>inside a second layer of quotes<% elif how == 'python' %>as a Python printout"
    "<% elif how == 'ascii' %>with escapes for what is not ASCII<% else %>changed<% endif %>, in {chat}",
    cause="{place}{where} changes it as it writes it",
    fix="write text as it is, and a mapping or a list with one `tojson`",
    values="part how",
    hurts="Users get worse replies and tool calls, since the model reads something other than they sent.",
    advice="Write text as it is, and a mapping or a list with one tojson." + _IF_TRAINED,
)
REPEATED = Code("part-repeated", FAIL, "model", "Part of a conversation is in the prompt twice.").says(
    summary="the {name} reaches the model twice, in {chat}",
    cause="{place}{where} writes it again",
    fix="write each message in one place only",
    values="part",
    hurts="Users pay for a longer prompt, and may get worse replies.",
    advice="Write each message in one place only." + _IF_TRAINED,
)
MOVED = Code("part-out-of-order", FAIL, "model", "The prompt has the messages in another order.").says(
    summary="the model reads the {name} before a message that was sent earlier, in {chat}",
    cause="{place}{where} writes it early",
    fix="write the messages in the order in which they were given",
    values="part",
    hurts="Users get replies to the wrong message.",
    advice="Write the messages in the order in which they were given." + _IF_TRAINED,
)
PRINTOUT = Code("template-prints-python", FAIL, "model", "The prompt has None, or a Python object's printout.").says(
    summary="the model reads a stray {text|quoted} that is in no message, in {chat}",
    cause="{place}{where} prints a value that is not text",
    fix="test for none and for a list before writing the value",
    values="text",
    hurts="Users may get worse replies, or see the model repeat the stray text.",
    advice="Have the template test for none and for a list of parts before it writes a message's content.",
)


def crash(prompt: Prompt) -> Iterator[Violation]:
    if (error := prompt.rendering["error"]) and not is_refusal(error):
        yield Violation(CRASHES, {"error": error}, len(prompt.text))


def refusal_of_own_chat(prompt: Prompt) -> Iterator[Violation]:
    """A refusal is no fault of the template, but data that it refuses cannot be used with it."""
    if is_refusal(error := prompt.rendering["error"]) and prompt.is_users_own:
        yield Violation(REFUSED, {"error": str(error).partition(": ")[2]}, len(prompt.text))


def lost_or_altered(prompt: Prompt) -> Iterator[Violation]:
    missing = [part for part in prompt.parts if part not in prompt.spans]
    for part in missing:
        kinds = {other.kind for other in missing if other.message == part.message}
        if {ARGUMENT, NAME} <= kinds and part.kind in (ARGUMENT, NAME):
            yield Violation(DROPPED, {"part": "tool call"})
        else:
            yield _altered(prompt, part) or Violation(DROPPED, {"part": part.kind}, worst=_grade_of_loss(prompt, part))
    for part, (start, _) in prompt.spans.items():
        if part.kind == "result" and _is_quoted(prompt, part):
            yield Violation(ALTERED, {"part": part.kind, "how": "quoted"}, start, WARN)
    for tool in prompt.chat.get("tools") or ():
        name = str(tool.get("function", tool).get("name", ""))
        if name not in prompt.text and chat_features.TOOLS.word in lines_of_words(prompt.model):
            yield Violation(DROPPED, {"part": "definition of a tool"})


def garbled_arguments(prompt: Prompt) -> Iterator[Violation]:
    for at, message in enumerate(prompt.chat["messages"]):
        if not (span := prompt.span_of(at)):
            continue
        start = max(0, span[0] - 3)
        written = prompt.text[start : span[1] + 3]
        for function in chat_features.functions(message):
            arguments = chat_features.arguments_of(function)
            is_python = f"{function.get('name')}(" in written  # some models are trained to call so
            for key in _keys(arguments):
                for text, how in {f'\\"{key}\\"': "quoted", **({} if is_python else {f"'{key}': ": "python"})}.items():
                    if text in written and not any(text in part.text for part in prompt.parts):
                        # A template that writes each argument by itself may have been trained with what that gives.
                        worst = FAIL if key in arguments else WARN
                        yield Violation(
                            ALTERED, {"part": "arguments object", "how": how}, start + written.index(text), worst
                        )


def repeated(prompt: Prompt) -> Iterator[Violation]:
    given = json.dumps(prompt.chat, ensure_ascii=False)
    for part, (start, end) in prompt.spans.items():
        text = prompt.text[start:end]
        is_distinct = part.is_distinct and text not in literal_text(prompt.model)
        given_times = max(given.count(escaped(part.text)), given.count(escaped(escaped(part.text))))
        if is_distinct and prompt.text.count(text) > given_times:
            yield Violation(REPEATED, {"part": part.kind}, prompt.text.rindex(text))


def out_of_order(prompt: Prompt) -> Iterator[Violation]:
    """Many templates gather the instructions in one place, by design."""
    texts = [part for part in prompt.spans if part.kind not in INSTRUCTIONS and part.is_distinct]
    for earlier, later in itertools.pairwise(texts):
        if earlier.message < later.message and prompt.spans[later] < prompt.spans[earlier]:
            yield Violation(MOVED, {"part": later.kind}, prompt.spans[later][0])


def printouts(prompt: Prompt) -> Iterator[Violation]:
    """What the template writes for the tools' definitions alone is the model's format."""
    model, given = prompt.model, json.dumps(prompt.chat["messages"], ensure_ascii=False)
    for found in _PRINTOUT.finditer(prompt.text):
        if found[0] not in given and found[0] not in literal_text(model):
            usual = _for_the_tools(prompt).count(found[0])
            if prompt.text.count(found[0]) > usual and not (found[0] == "None" and ": null" in _arguments(prompt)):
                yield Violation(PRINTOUT, {"text": found[0]}, prompt.text.rindex(found[0]))


def _for_the_tools(prompt: Prompt) -> str:
    if not prompt.chat.get("tools"):
        return ""
    chat: Chat = {**prompt.chat, "messages": [{"role": "user", "content": "Hi"}]}
    return rendering(prompt.model, template_for(prompt.model, prompt.chat), chat)["text"]


def _arguments(prompt: Prompt) -> str:
    return json.dumps(
        [chat_features.arguments_of(one) for item in prompt.chat["messages"] for one in chat_features.functions(item)]
    )


def _altered(prompt: Prompt, part: Part) -> Violation | None:
    text, as_ascii = part.text, json.dumps(part.text)[1:-1]
    entities = (html.escape, escape, lambda text: html.escape(text, quote=False))
    hows = {str(change(one)): "html" for change in entities for one in (text, escaped(text))}
    hows |= {escaped(escaped(text)): "quoted", escaped(text): "quoted", repr(text)[1:-1]: "python"}
    hows |= {as_ascii: "ascii"} if as_ascii not in hows else {}
    hows |= {text[:LEAST_DISTINCT]: "changed", text[-LEAST_DISTINCT:]: "changed"} if part.is_distinct else {}
    for spelling, how in hows.items():
        is_its_own = how != "changed" or sum(spelling in other.text for other in prompt.parts) == 1
        if part.is_distinct and is_its_own and (at := prompt.text.find(spelling)) >= 0:
            return Violation(ALTERED, {"part": part.kind, "how": how}, at, WARN if how == "ascii" else FAIL)
    return None


def _grade_of_loss(prompt: Prompt, part: Part) -> Status:
    """A template that knows no system message cannot be said to claim one."""
    is_unclaimed = part.kind == INSTRUCTIONS[0] and chat_features.SYSTEM.word not in lines_of_words(prompt.model)
    return WARN if is_unclaimed else FAIL


def _is_quoted(prompt: Prompt, part: Part) -> bool:
    """As a JSON string that stands alone. As a value in an object, it is the model's format."""
    start, end = prompt.spans[part]
    is_value = re.search(r'[:\[,]\s*"$', prompt.text[max(0, start - 20) : start])
    return prompt.text[start:end] != part.text and not is_value


def _keys(value: object) -> Iterator[str]:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    yield from value if isinstance(value, dict) else ()
    yield from (key for item in items for key in _keys(item))
