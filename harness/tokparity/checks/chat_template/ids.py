"""The ids that a chat gets on each engine's real chat path."""

import itertools
from collections.abc import Iterator

from tokparity.backends.backend import Backend, Capability, Ids
from tokparity.backends.protocol import Chat
from tokparity.checks.chat_template.copies import ONLY_FOR_PROCESSORS, copy_difference, marked, not_converted
from tokparity.checks.parity import id_differences
from tokparity.checks.special_tokens.encoding import other_ids_around_text
from tokparity.codes import Code
from tokparity.core.errors import UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault
from tokparity.core.results import as_ids
from tokparity.facts.chat import adapted, conversation, rendered_or_refusal, template_for
from tokparity.facts.model import Model
from tokparity.facts.own_prompts import own_prompt, with_bos
from tokparity.facts.roles import added_by, expected_bos_eos
from tokparity.inputs.chats import CHATS
from tokparity.inputs.packing import Inputs
from tokparity.release.terms import Template
from tokparity.search.examples import ids_example

BOS_DOUBLED = Code("chat-bos-doubled", FAIL, "model", values="token times").says(
    meaning="A chat starts with more than one BOS.",
    summary="every chat starts with BOS twice",
    cause="{place} writes {token} {times} times",
    fix="write it once, at the very start of the template",
    hurts="Chat users may get worse replies, since the model sees a start that it was not trained on.",
    advice="Write BOS once, at the very start of the chat template, with no whitespace before it.",
)
BOS_ADDED_AGAIN = BOS_DOUBLED.says(
    case="added", cause="{place} writes {token} after whitespace, so {engine} adds another", values="token engine"
)
BOS_MISSING = Code("chat-bos-missing", FAIL, "model", "The tokenizer adds BOS and the template does not.").says(
    summary="<% if count %>chats start with BOS in {engine} and not in transformers<% else %>chats have no BOS in "
    "{engine}<% endif %>: the tokenizer adds it, and the chat template does not",
    cause="{place} does not write {token}, which llama.cpp then adds and transformers does not",
    fix="start the template with {'{{ bos_token }}'}",
    values="token",
    hurts="The same chat has a BOS in some engines and none in others, so some users get worse replies.",
    advice="Start the chat template with bos_token, unless the model was trained on chats with no BOS.",
)
EOS_APPENDED = Code("chat-eos-appended", FAIL, "model", values="format").says(
    meaning="The engine appends EOS to every chat prompt.",
    summary="the model is told that the text is over before it replies: {engine} ends every chat prompt with EOS",
    cause="{place} is on, as it is in the tokenizer that the {format} was made from",
    fix="set {place.field} to false in {place.file}, and take EOS out of the post_processor of tokenizer.json",
    hurts="Chat users of that engine get empty or unrelated replies.",
    advice="Set tokenizer.ggml.add_eos_token to false in the GGUF, and take EOS out of the post_processor of "
    "tokenizer.json. A trainer that relied on it must then append EOS itself.",
)
TOKEN_UNDEFINED = Code("template-token-undefined", FAIL, "model", "The engine gives the template no BOS or EOS.").says(
    summary="prompts lack a special token in {engine}: it renders the chat template's {place.field} as nothing",
    cause="{place} is absent, and {engine} does not take it from {declared}",
    values="engine declared",
    hurts="Chat users of that engine get worse replies, from prompts that lack BOS or EOS.",
    advice="Name the token in tokenizer_config.json too. `tokparity fix` does so in a copy.",
)
IDS_DIFFER = Code("chat-ids-differ", FAIL, "unknown", values="engine").says(
    meaning="An engine gives a chat other ids than its prompt has.",
    summary="the model sees other ids for a chat in {engine} than its prompt has",
    cause="unexplained: {engine} renders the chat in its own way, or adds tokens to it",
    fix="compare the two lists of ids; the template may use something that {engine} defines differently",
    hurts="Chat users of that engine may get worse replies, with no error.",
    advice="Run `tokparity render` on the chat to see where the ids differ, and look at that part of the template.",
)


def chat_id_faults(model: Model, backend: Backend) -> Iterator[Fault]:
    """Each layer in turn: the prompt's text, then its ids, then what the engine adds."""
    main, reference = conversation(model).template, model.special_reference
    if faults := list(_prompt_faults(model, backend, main)):
        yield from faults
        return
    for_tools = _own_template(backend, "tool_use") or main  # engines switch to it when tools are given
    rendered = [(chat, rendered_or_refusal(model, for_tools if "tools" in chat else main, chat)) for chat in CHATS]
    prompts = [(adapted(model, template_for(model, chat), chat), text) for chat, text in rendered if text is not None]
    if backend is not reference:
        texts = Inputs([text for _, text in prompts])
        yield from id_differences(model, backend, texts, reference=reference, all_ordinary=True)
    if backend.can(Capability.RENDER):
        prompts = _own_prompts(model, backend, prompts)
    for (chat, text), plain in zip(prompts, backend.encode([text for _, text in prompts]), strict=True):
        ids = backend.encode_chat(chat, text)
        example = ids_example(text, plain, ids, source="the prompt alone", reference=backend, backend=backend)
        if fault := _bos_fault(model, backend, main, plain, ids):
            yield fault.but(examples=(example,) if ids != plain else ())
        elif ids != plain:
            yield from (finding.but(examples=(example,)) for finding in _additions(model, backend, main))


def _own_prompts(model: Model, backend: Backend, prompts: list[tuple[Chat, str]]) -> list[tuple[Chat, str]]:
    """Whether their text is right is for chat.rendering to say."""
    own = [(chat, with_bos(model, own_prompt(backend, chat), text)) for chat, text in prompts]
    if all(outcome.error for _, outcome in own):
        raise UnavailableError(f"{backend.kind.title} renders no chat: see chat.rendering")
    return [(chat, outcome.text) for chat, outcome in own if not outcome.error]


def _own_template(backend: Backend, name: str) -> Template | None:
    own = (item for item in backend.release.templates if item.place.converted == backend.format.converted)
    return next((item for item in own if item.name == name), None)


def _prompt_faults(model: Model, backend: Backend, main: Template) -> Iterator[Fault]:
    if (own := _own_template(backend, "default")) and own.has_byte_order_mark:
        yield marked(own)
    if backend.format.converted:
        yield from copy_difference(model, main, own) if own else [not_converted(backend.format, main)]
    elif main.place.converted:
        raise UnavailableError("the folder has no chat template: see chat.copies")
    elif main.for_processor and backend.defines_format:
        yield ONLY_FOR_PROCESSORS.at(main.place).but(status=FAIL)


def _bos_fault(model: Model, backend: Backend, template: Template, plain: Ids, ids: Ids) -> Fault | None:
    # The post-processor may add a BOS that no file gives that role.
    if (bos := next(iter([*as_ids(model.release.role_id("bos")), *expected_bos_eos(model).bos]), None)) is None:
        return None
    words = {"token": model.vocabulary.token(bos), "engine": backend.kind.title}
    written, given = (_leading_count(backend, sequence, bos) for sequence in (plain, ids))
    if max(written, given) > 1:
        return (BOS_DOUBLED if written > 1 else BOS_ADDED_AGAIN).at(template.place, times=written, **words)
    if not written and bos in expected_bos_eos(model).bos:
        # Where the engine adds it, the same chat has other ids than in engines that do not.
        return BOS_MISSING.at(template.place, count=given, **words).but(status=FAIL if given else WARN)
    return None


def _leading_count(backend: Backend, ids: Ids, bos: int) -> int:
    """How often BOS comes before the first token that is neither BOS nor whitespace."""
    start = ids[:16]
    texts = backend.decode([(token_id,) for token_id in start])
    leading = itertools.takewhile(
        lambda pair: pair[0] == bos or (pair[0] not in backend.release.vocabulary.added_by_id and not pair[1].strip()),
        zip(start, texts, strict=True),
    )
    return sum(token_id == bos for token_id, _ in leading)


def _additions(model: Model, backend: Backend, template: Template) -> list[Fault]:
    """The chat path changed the ids of the rendered text."""
    files, engine, loaded = backend.format, backend.kind.title, backend.description.get("roles", {})
    if backend.can(Capability.WRAP) and (faults := list(other_ids_around_text(model, backend))):
        return faults
    if files.converted and added_by(backend).eos:
        return [EOS_APPENDED.at(files.settings.bos_eos_place("eos"), engine=engine, format=files.title)]
    for role, meant in model.release.roles.items():
        if (
            f"{role}_token" in template.source
            and loaded.get(role, 0) is None
            and (right := files.settings.role_setting(meant))
        ):
            return [TOKEN_UNDEFINED.at(right[0], engine=engine, declared=meant.place, to=right[1])]
    return [IDS_DIFFER.at(engine=engine)]
