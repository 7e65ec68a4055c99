"""Whether a running server has the release's chat template."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokparity.backends.backend import Backend
from tokparity.backends.deployment import api_key, without_key
from tokparity.backends.protocol import Chat, ServerTokens
from tokparity.checks.endpoint.renderings import renderings
from tokparity.checks.endpoint.texts import ONLY_COUNTED, count_example, ids_example, nothing_told
from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, WARN, Fault
from tokparity.core.results import Example
from tokparity.facts.chat import adapted, conversation, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.facts.template_source import thinking_switches
from tokparity.inputs import chats
from tokparity.release.terms import Template

DIFFERS = Code("endpoint-prompt-differs", FAIL, "unknown").says(
    meaning="A running server gives a chat another prompt than the model's files do.",
    summary="{what} gets another prompt at the endpoint than {place.file} gives",
    cause="the endpoint does not render as {place} does: it has another template, or adds to the messages",
    fix="restart it with the template of {place}, and with no option or gateway that overrides that",
    values="what",
    hurts="The server's users may get worse replies, or an error, "
    "since it does not prompt the model as these files do.",
    advice="Make sure that the server runs these files, "
    "and that no option or gateway replaces the chat template or adds to the messages.",
)
OTHER_COPY = DIFFERS.says(
    case="copy",
    summary="{what} gets another prompt at the endpoint than {original.file} gives",
    cause="it renders as {place} does, which is not the template of {original}",
    fix="replace {place} with the template of {original}, and deploy it again",
)
OTHER_IDS = DIFFERS.says(
    case="ids",
    cause="it renders as {place} does, and then tokenizes differently or adds tokens",
    fix="correct what endpoint.ids finds, if anything; else check with --backend for the server's engine: see chat.ids",
)
OTHER_COUNT = DIFFERS.says(
    case="count",
    cause="its usage.prompt_tokens does not fit {place}: it has another template or tokenizer, or adds to the messages",
    fix="deploy these files again, with no option or gateway that overrides {place}",
)
REFUSES = DIFFERS.says(
    case="refused",
    summary="the endpoint refuses {what} that {place.file} renders",
    cause="{error}",
    fix="restart it with the template of {place}, and with any option that this names",
)
OWN_DEFAULT = Code("endpoint-sets-switch", NOTE, "engine", "A running server turns thinking on or off.").says(
    summary="the endpoint sets {name} to {value|json} unasked, which changes the prompt",
    cause="{place} has another default for {name}",
    fix="send {name} in chat_template_kwargs to choose",
    values="name value",
    hurts="Clients that rely on the chat template's default get reasoning that they did not expect, or none.",
    advice="Have clients send the variable in chat_template_kwargs, or change the server's default.",
)

_CHATS: tuple[Chat, ...] = (
    {"messages": [chats.USER], "add_generation_prompt": True},
    {"messages": [chats.SYSTEM, chats.USER], "add_generation_prompt": True},
    {
        "messages": [chats.USER, chats.ASSISTANT, {"role": "user", "content": "Sum these:\n\n1 and 22345, é 字 🙂"}],
        "add_generation_prompt": True,
    },
    {"messages": [chats.USER, chats.TOOL_CALL, chats.TOOL_RESULT], "tools": chats.TOOLS, "add_generation_prompt": True},
)


@dataclass(frozen=True)
class Sighting:
    chat: Chat
    seen: ServerTokens


def observed_prompts(model: Model, backend: Backend) -> list[Sighting]:
    opening, found = conversation(model).opening[:-1], []
    for chat in _CHATS:
        chat = chat if chat["messages"][0] is chats.SYSTEM else {**chat, "messages": [*opening, *chat["messages"]]}
        if rendered_or_refusal(model, template := template_for(model, chat), chat) is not None:
            found.append(Sighting(chat := adapted(model, template, chat), backend.live("chat_seen", chat)))
    if not (first := found[0]).seen.keys() & {"ids", "count"}:
        raise nothing_told(first.seen)
    if "ids" in first.seen:  # a gateway may change a real chat, and pass the other routes through
        found.append(Sighting(first.chat, backend.live("chat_counted", first.chat)))
    return [one for one in found if one.seen]


def prompt_faults(model: Model, seen: list[Sighting]) -> Iterator[Fault]:
    # One default must explain every chat, or the more there are to choose from, the more counts would fit by chance.
    defaults = [{}, *({name: value} for name in thinking_switches(model) for value in (True, False))]
    default, misfits = min(((one, _misfits(model, seen, one)) for one in defaults), key=lambda pair: len(pair[1]))
    for name, value in default.items():
        yield OWN_DEFAULT.at(conversation(model).template.place, name=name, value=value)
    with_ids = [one.chat for one in seen if "ids" in one.seen]
    if any("count" in one.seen and one.chat not in with_ids for one in seen):
        yield ONLY_COUNTED.at(what="a chat")
    if misfits:  # the others nearly always have the same cause
        copies = (copy for copy in model.release.templates if not _misfits(model, seen, default, copy))
        yield _explained(model, misfits[0], default, next(copies, None))


def _misfits(
    model: Model, seen: list[Sighting], default: dict[str, bool], copy: Template | None = None
) -> list[Sighting]:
    def fits(one: Sighting) -> bool:
        encoded = model.special_reference.encode(_candidates(model, one, default, copy))
        return one.seen.get("ids") in encoded or one.seen.get("count", -1) in map(len, encoded)

    return sorted((one for one in seen if not fits(one)), key=lambda one: "tools" in one.chat)


def _candidates(model: Model, one: Sighting, default: dict[str, bool], copy: Template | None = None) -> list[str]:
    chat: Any = {**one.chat, **default}
    return renderings(model, copy or template_for(model, chat), chat, _their_prompt(model, one.seen))


def _their_prompt(model: Model, seen: ServerTokens) -> str:
    known = tuple(token_id for token_id in seen.get("ids", ()) if token_id in model.vocabulary.tokens)
    return seen.get("prompt") or model.special_reference.decode([known])[0]


def _explained(model: Model, one: Sighting, default: dict[str, bool], copy: Template | None) -> Fault:
    place, seen, theirs = template_for(model, one.chat).place, one.seen, _their_prompt(model, one.seen)
    bos = role.text or "" if (role := model.release.roles.get("bos")) else ""
    candidates = _candidates(model, one, default)
    same = next((text for text in candidates if text.removeprefix(bos) == theirs.removeprefix(bos)), None)
    (ids,) = model.special_reference.encode([text := same or next(iter(candidates), "")])
    asked = " / ".join(f"{message['role']}: {message['content']}" for message in one.chat["messages"])
    if "error" in seen:
        code, example = REFUSES, Example(text=asked)
    elif "count" in seen:
        code, example = OTHER_COUNT, count_example(asked, len(ids), seen["count"], place.file)
    elif same:
        code, example = OTHER_IDS, ids_example(model, asked, ids, seen["ids"])
    else:
        expected = text if theirs.startswith(bos) else text.removeprefix(bos)  # which a server may add as an id
        actual = without_key(theirs, api_key())
        code, example = DIFFERS, Example(text=asked, expected=expected, actual=actual, expected_from=place.file)
    # Servers rewrite the description of a tool, each a little differently, and some take none unless they are told to.
    what, status = ("a chat with tools", WARN) if "tools" in one.chat else ("a chat", FAIL)
    finding = OTHER_COPY.at(copy.place, what=what, original=place) if copy else None
    return (finding or code.at(place, what=what, error=seen.get("error"))).but(status=status, examples=(example,))
