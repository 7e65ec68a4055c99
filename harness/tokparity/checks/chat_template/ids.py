"""The ids that a chat gets on each engine's real chat path."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tokparity.backends.backend import Backend, Capability, Ids
from tokparity.backends.protocol import Chat
from tokparity.checks.chat_template.copies import (
    TemplateByteOrderMark,
    TemplateOnlyForProcessor,
    copy_difference,
    not_converted,
)
from tokparity.checks.parity import id_differences
from tokparity.checks.special_tokens.encoding import other_ids_around_text
from tokparity.core.errors import InapplicableError, UnavailableError
from tokparity.core.faults import FAIL, WARN, Fault, Fix
from tokparity.core.results import Place, Token, as_ids
from tokparity.facts.chat import (
    conversation,
    rendered_or_refusal,
    template_among,
    template_for,
    without_rejected_features,
)
from tokparity.facts.model import Model
from tokparity.facts.renderers import engine_prompt, templates_read_by, with_bos_restored
from tokparity.facts.roles import added_by, expected_bos_eos
from tokparity.inputs.chats import CHATS
from tokparity.inputs.packing import Inputs
from tokparity.search.examples import ids_example

_LEADING_TOKENS = 16  # how far into a prompt a second BOS is looked for


class ChatBosDoubled(Fault, code="chat-bos-doubled", grade=FAIL):
    """A chat starts with more than one BOS."""

    hurts = "Chat users may get worse replies, since the model sees a start that it was not trained on."
    advice = "Write BOS once, at the very start of the chat template, with no whitespace before it."

    token: Token

    def summary(self) -> str:
        return "every chat starts with BOS twice"

    def proposed_fix(self) -> Fix:
        return Fix("write it once, at the very start of the template")


class ChatBosWrittenTwice(ChatBosDoubled):
    times: int

    def cause(self) -> str:
        return f"{self.place} writes {self.token} {self.times} times"

    def values(self) -> dict[str, object]:
        return {"token": self.token, "times": self.times}


class ChatBosAddedAgain(ChatBosDoubled):
    engine: str

    def cause(self) -> str:
        return f"{self.place} writes {self.token} after whitespace, so {self.engine} adds another"

    def values(self) -> dict[str, object]:
        return {"case": "added", "token": self.token, "engine": self.engine}


class ChatBosMissing(Fault, code="chat-bos-missing", grade=FAIL):
    """The tokenizer adds BOS and the template does not."""

    hurts = "The same chat has a BOS in some engines and none in others, so some users get worse replies."
    advice = "Start the chat template with bos_token, unless the model was trained on chats with no BOS."

    token: Token
    engine: str
    added_by_engine: int

    def summary(self) -> str:
        reason = "the tokenizer adds it, and the chat template does not"
        if self.added_by_engine:
            return f"chats start with BOS in {self.engine} and not in transformers: {reason}"
        return f"chats have no BOS in {self.engine}: {reason}"

    def cause(self) -> str:
        return f"{self.place} does not write {self.token}, which llama.cpp then adds and transformers does not"

    def proposed_fix(self) -> Fix:
        return Fix("start the template with {{ bos_token }}")

    def values(self) -> dict[str, object]:
        return {"token": self.token, "count": self.added_by_engine}


class ChatEosAppended(Fault, code="chat-eos-appended", grade=FAIL):
    """The engine appends EOS to every chat prompt."""

    hurts = "Chat users of that engine get empty or unrelated replies."
    advice = (
        "Set tokenizer.ggml.add_eos_token to false in the GGUF, and take EOS out of the post_processor of "
        "tokenizer.json. A trainer that relied on it must then append EOS itself."
    )

    engine: str
    format: str

    def summary(self) -> str:
        return (
            f"the model is told that the text is over before it replies: {self.engine} ends every chat prompt with EOS"
        )

    def cause(self) -> str:
        return f"{self.place} is on, as it is in the tokenizer that the {self.format} was made from"

    def proposed_fix(self) -> Fix:
        return Fix(
            f"set {self.place.field} to false in {self.place.file}, "
            "and take EOS out of the post_processor of tokenizer.json"
        )

    def values(self) -> dict[str, object]:
        return {"format": self.format}


class TemplateTokenUndefined(Fault, code="template-token-undefined", grade=FAIL):
    """The engine gives the template no BOS or EOS."""

    hurts = "Chat users of that engine get worse replies, from prompts that lack BOS or EOS."
    advice = "Name the token in tokenizer_config.json too. `tokparity fix` does so in a copy."

    engine: str
    declared: Place
    expected: object

    def summary(self) -> str:
        variable = self.place.field
        return f"prompts lack a special token in {self.engine}: it renders the chat template's {variable} as nothing"

    def cause(self) -> str:
        return f"{self.place} is absent, and {self.engine} does not take it from {self.declared}"

    def proposed_fix(self) -> Fix:
        return Fix.setting(self.place, self.expected)

    def values(self) -> dict[str, object]:
        return {"engine": self.engine, "declared": self.declared}


class ChatIdsDiffer(Fault, code="chat-ids-differ", grade=FAIL, blame="unknown"):
    """An engine gives a chat other ids than its prompt has."""

    hurts = "Chat users of that engine may get worse replies, with no error."
    advice = "Run `tokparity render` on the chat to see where the ids differ, and look at that part of the template."

    engine: str

    def summary(self) -> str:
        return f"the model sees different ids for a chat in {self.engine} than its prompt has"

    def cause(self) -> str:
        return f"unexplained: {self.engine} renders the chat in its own way, or adds tokens to it"

    def proposed_fix(self) -> Fix:
        return Fix(
            f"compare the two lists of ids; the template may use something that {self.engine} defines differently"
        )

    def values(self) -> dict[str, object]:
        return {"engine": self.engine}


def template_faults(model: Model, backend: Backend) -> Iterator[Fault]:
    """Find what keeps the engine from having the release's template. Its ids would then only repeat that."""
    main = conversation(model).template
    copy = template_among(templates_read_by(backend), CHATS[0])
    if copy and copy.has_byte_order_mark:
        yield TemplateByteOrderMark(place=copy.place, clean_source=copy.text)
    if backend.format.converted:
        yield from copy_difference(model, main, copy) if copy else [not_converted(backend.format, main)]
    elif main.place.converted:
        raise UnavailableError("the folder has no chat template: see chat.copies")
    elif main.for_processor and backend.defines_format:
        yield TemplateOnlyForProcessor(place=main.place, grade=FAIL)


def expected_prompts(model: Model, backend: Backend) -> list[tuple[Chat, str]]:
    """Pair each chat with Python's prompt. A template for tools counts only if this engine's files have it."""
    templates = [conversation(model).template, *templates_read_by(backend)]
    prompts = []
    for chat in CHATS:
        template = template_among(templates, chat)
        assert template
        text = rendered_or_refusal(model, template, chat)
        if text is not None:
            prompts.append((without_rejected_features(model, template_for(model, chat), chat), text))
    return prompts


def tokenization_faults(model: Model, backend: Backend, prompts: list[tuple[Chat, str]]) -> list[Fault]:
    """Compare the engine's ids for the text of each prompt with those of the model's own tokenizer."""
    reference = model.special_reference
    if backend is reference:
        return []
    texts = Inputs([text for _, text in prompts])
    return id_differences(model, backend, texts, reference=reference, all_ordinary=True)


def as_engine_renders(model: Model, backend: Backend, prompts: list[tuple[Chat, str]]) -> list[tuple[Chat, str]]:
    """Swap in the engine's own prompts, if it has a template engine. Whether they are right is for chat.rendering."""
    if not backend.can(Capability.RENDER):
        return prompts
    rendered = []
    for chat, expected in prompts:
        with suppress(InapplicableError):  # some servers render a chat only as the prompt for a reply
            actual = engine_prompt(backend, chat)
            if not actual.error:
                rendered.append((chat, with_bos_restored(model, actual.text, expected)))
    if not rendered:
        raise UnavailableError(f"{backend.kind.title} renders no chat: see chat.rendering")
    return rendered


def chat_path_faults(model: Model, backend: Backend, text: str, text_ids: Ids, chat_ids: Ids) -> list[Fault]:
    """Compare the ids of a prompt as plain text with those that the engine's chat path gives, and count BOS in both."""
    bos_fault = _bos_fault(model, backend, text_ids, chat_ids)
    if chat_ids == text_ids:
        return [bos_fault] if bos_fault else []
    example = ids_example(text, text_ids, chat_ids, source="the prompt alone", reference=backend, backend=backend)
    faults = [bos_fault] if bos_fault else _why_ids_changed(model, backend)
    return [replace(fault, examples=(example,)) for fault in faults]


def _bos_fault(model: Model, backend: Backend, text_ids: Ids, chat_ids: Ids) -> Fault | None:
    added_to_text = expected_bos_eos(model).bos
    # The post-processor may add a BOS that no file gives that role.
    candidates = [*as_ids(model.release.role_id("bos")), *added_to_text]
    if not candidates:
        return None
    bos = candidates[0]
    token = Token(id=bos, text=model.vocabulary.tokens.get(bos))
    place, engine = conversation(model).template.place, backend.kind.title
    in_text = _count_leading(backend, text_ids, bos)
    in_chat = _count_leading(backend, chat_ids, bos)
    if in_text > 1:
        return ChatBosWrittenTwice(place=place, token=token, times=in_text)
    if in_chat > 1:
        return ChatBosAddedAgain(place=place, token=token, engine=engine)
    if not in_text and bos in added_to_text:
        # Where the engine adds it, the same chat has other ids than in engines that do not.
        grade = FAIL if in_chat else WARN
        return ChatBosMissing(place=place, token=token, engine=engine, added_by_engine=in_chat, grade=grade)
    return None


def _count_leading(backend: Backend, ids: Ids, bos: int) -> int:
    """Count BOS up to the first token that is neither BOS nor whitespace."""
    start = ids[:_LEADING_TOKENS]
    count = 0
    for token_id, text in zip(start, backend.decode([(token_id,) for token_id in start]), strict=True):
        if token_id == bos:
            count += 1
        elif text.strip() or token_id in backend.release.vocabulary.added_by_id:
            break
    return count


def _why_ids_changed(model: Model, backend: Backend) -> list[Fault]:
    files, engine = backend.format, backend.kind.title
    if backend.can(Capability.WRAP) and (faults := list(other_ids_around_text(model, backend))):
        return faults
    if files.converted and added_by(backend).eos:
        return [ChatEosAppended(place=files.settings.bos_eos_place("eos"), engine=engine, format=files.title)]
    source = conversation(model).template.source
    unset_roles = {role for role, loaded in backend.description.get("roles", {}).items() if loaded is None}
    for role, declared in model.release.roles.items():
        if role in unset_roles and f"{role}_token" in source and (setting := files.settings.role_setting(declared)):
            place, expected = setting
            return [TemplateTokenUndefined(place=place, engine=engine, declared=declared.place, expected=expected)]
    return [ChatIdsDiffer(engine=engine)]
