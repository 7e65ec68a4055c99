"""Check that the Go template in Ollama's Modelfile writes the special tokens of the chat template, and no others."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tokparity.checks.conversations.support import writes_tools
from tokparity.core.faults import FAIL, WARN, Fault, Fix, Sample
from tokparity.core.memo import remembered
from tokparity.core.results import Place
from tokparity.core.text import quote
from tokparity.facts.chat import conversation, plain_prompts
from tokparity.facts.model import Model
from tokparity.facts.roles import expected_bos_eos
from tokparity.facts.template_source import reasoning_tags
from tokparity.facts.turns import known_turn_end, tokens_in_templates
from tokparity.inputs.chats import ANSWER, FOLLOW_UP, QUESTION, USER_AGAIN
from tokparity.release import go_template
from tokparity.release.go_template import TextPiece
from tokparity.release.modelfile import Instruction

_TOKEN_WITH_BARS = r"<[|｜][^\s<>]{1,60}>|<[^\s<>]{1,60}[|｜]>"  # such as <|eot_id|>
# That, or text such as <start_of_turn>, [INST], <<SYS>> and </s>.
_TOKEN_LIKE = rf"{_TOKEN_WITH_BARS}|</?[A-Za-z]+(?:_[A-Za-z]+)+>|\[/?[A-Z_]{{3,}}\]|<</?[A-Z]+>>|</?(?:s|bos|eos)>"
_WORD = r"[^\W\d_]+"
# A system prompt may mention tags for reasoning and tools, whatever the vocabulary has.
_OFTEN_MENTIONED = re.compile("think|thought|reason|tool|function", re.IGNORECASE)
_BACKSLASH_N = re.compile(r"(?:[>\]]|user|assistant|system|model|^)\\n")


class _PromptDiffers(Fault):
    """The Modelfile's TEMPLATE writes another prompt than the chat template."""

    hurts = "Ollama's users get worse replies, from a prompt that the model was not trained on."
    advice = "Have the Modelfile's TEMPLATE write the prompt that `tokparity render` prints."


class _TokensDiffer(Fault):
    """The TEMPLATE has, or lacks, these tokens and words."""

    texts: Sample
    right_prompt: str  # empty if the release has no chat template

    def proposed_fix(self) -> Fix:
        if self.right_prompt:
            return Fix(f"write the prompt there as the chat template does: {quote(self.right_prompt)}")
        return Fix("write the special tokens that the model was trained with")

    def values(self) -> dict[str, object]:
        return {"texts": self.texts}


class ModelfileWritesForeignText(_PromptDiffers, code="modelfile-marker-foreign", grade=FAIL):
    """A Modelfile's TEMPLATE writes tokens of another chat format."""


class _WritesForeignTokens(_TokensDiffer, ModelfileWritesForeignText):
    def summary(self) -> str:
        return f"Ollama prompts the model with {self.texts.quoted()}, from another chat format than its own"


class WritesUnknownTokens(_WritesForeignTokens):
    source: str

    def cause(self) -> str:
        return f"{self.place} writes {self.texts.quoted()}, which {self.source} does not have"


class WritesUnusedTokens(_WritesForeignTokens):
    def cause(self) -> str:
        return f"{self.place} writes {self.texts.quoted()}, which the chat template never does"

    def values(self) -> dict[str, object]:
        return {"case": "unused", "texts": self.texts}


class WritesBackslashN(ModelfileWritesForeignText):
    def summary(self) -> str:
        return "Ollama prompts the model with a backslash and an n in place of a line end"

    def cause(self) -> str:
        return f"{self.place} has \\n, and a backslash escapes nothing there"

    def proposed_fix(self) -> Fix:
        return Fix('write a real line end, in a value between """')

    def values(self) -> dict[str, object]:
        return {"case": "backslash"}


class ModelfilePromptIncomplete(_PromptDiffers, code="modelfile-marker-missing", grade=FAIL):
    """A Modelfile's TEMPLATE lacks part of every prompt."""


class OmitsTokens(_TokensDiffer, ModelfilePromptIncomplete):
    def summary(self) -> str:
        return f"the model gets incomplete prompts in Ollama: they lack {self.texts.quoted()}"

    def cause(self) -> str:
        return f"{self.place} never writes {self.texts.quoted()}, which every prompt of the chat template has"


class OmitsUserMessage(ModelfilePromptIncomplete):
    def summary(self) -> str:
        return "the user's message never reaches the model in Ollama"

    def cause(self) -> str:
        return f"{self.place} has neither .Prompt nor .Messages"

    def proposed_fix(self) -> Fix:
        return Fix("write {{ .Prompt }} where the user's text goes")

    def values(self) -> dict[str, object]:
        return {"case": "message"}


class ModelfileLeavesTurnOpen(_PromptDiffers, code="modelfile-turn-open", grade=WARN):
    """A Modelfile's TEMPLATE does not end earlier replies."""

    text: str

    def summary(self) -> str:
        return f"turns run together in Ollama's prompts: earlier replies lack {quote(self.text)}"

    def cause(self) -> str:
        return f"{self.place} never writes {quote(self.text)}, with which the chat template ends a reply"

    def proposed_fix(self) -> Fix:
        return Fix(f"write {quote(self.text)} after each reply there")

    def values(self) -> dict[str, object]:
        return {"text": self.text}


class ModelfileDoublesBos(_PromptDiffers, code="modelfile-bos-doubled", grade=WARN):
    """A Modelfile's TEMPLATE writes a second BOS."""

    advice = "Take BOS from the start of the Modelfile's TEMPLATE, since the tokenizer adds it."

    text: str

    def summary(self) -> str:
        return "Ollama's prompts start with BOS twice"

    def cause(self) -> str:
        return f"{self.place} starts with {quote(self.text)}, which the tokenizer adds as well"

    def proposed_fix(self) -> Fix:
        return Fix(f"take {quote(self.text)} from its start")

    def values(self) -> dict[str, object]:
        return {"text": self.text}


class ModelfileLacksTools(Fault, code="modelfile-tools-missing", grade=WARN):
    """A Modelfile's TEMPLATE knows nothing of tools, though the chat template takes them."""

    hurts = "Ollama's users get the error that the model does not support tools, wherever this TEMPLATE is used."
    advice = (
        "Have the TEMPLATE write .Tools, and .ToolCalls inside {{ if .ToolCalls }}, as `tokparity render` shows them. "
        "Ollama 0.30 and later can run the GGUF's own template instead."
    )

    is_passed_over: bool  # Ollama 0.30 and later run the GGUF's template in its place

    def summary(self) -> str:
        engine = "Ollama before 0.30" if self.is_passed_over else "Ollama"
        return f"the model takes tools, and the Modelfile's TEMPLATE does not: {engine} refuses such requests"

    def cause(self) -> str:
        return f"{self.place} never reads .Tools"

    def proposed_fix(self) -> Fix:
        return Fix("write .Tools and .ToolCalls there as the chat template does, or on Ollama 0.30 or later remove it")


@dataclass(frozen=True)
class ChatFormat:
    """What the release's chat template writes. Everything is empty if the release has none."""

    all_text: str = ""  # its source, some prompts and its tokens, to look things up in
    between_messages: str = ""
    in_every_prompt: tuple[str, ...] = ()  # the tokens and words between messages that even the first prompt has
    first_prompt: str = ""


@remembered
def chat_format(model: Model) -> ChatFormat:
    release = model.release
    if "chat" not in model.uses or not release.template:
        return ChatFormat()
    chat = conversation(model)
    before_reply, _, after_reply = chat.after_question(chat.reply, USER_AGAIN).partition(ANSWER)
    before_follow_up = after_reply.partition(FOLLOW_UP)[0]
    first_prompt = chat.render(prompt=True)
    before_question, _, generation_prompt = first_prompt.rpartition(QUESTION)
    # Ollama's tokenizer adds the BOS, and whether the prompt opens the reasoning is the publisher's choice.
    optional = {_bos_text(model), *(reasoning_tags(model) or ())}
    required = []
    for in_later_turn, in_first_turn in ((before_follow_up, before_question), (before_reply, generation_prompt)):
        first_parts = _tokens_and_words(model, in_first_turn)
        required += [part for part in _tokens_and_words(model, in_later_turn) if part in first_parts]
    sources = [template.source for template in release.templates]
    # The texts are joined with NUL, so that no search finds a string that spans two of them.
    return ChatFormat(
        all_text="\0".join([*sources, *plain_prompts(model), *tokens_in_templates(model)]),
        between_messages="\0".join([before_reply, before_follow_up, generation_prompt]),
        in_every_prompt=tuple(part for part in dict.fromkeys(required) if part not in optional),
        first_prompt=first_prompt,
    )


@remembered
def token_pattern(model: Model) -> re.Pattern[str]:
    """Match the model's added tokens, and any text that looks like another model's."""
    return re.compile(f"{model.vocabulary.added_token_pattern.pattern}|{_TOKEN_LIKE}")


def _tokens_and_words(model: Model, text: str) -> list[str]:
    return [part for part in re.findall(f"{token_pattern(model).pattern}|{_WORD}", text) if part.strip()]


def _bos_text(model: Model) -> str | None:
    bos = model.release.roles.get("bos")
    return bos.text if bos else None


def template_faults(model: Model, template: Instruction) -> Iterator[Fault]:
    """Compare the literal text of a Go template with what the chat template writes. The Go template is not run."""
    pieces = list(go_template.pieces(template.value))
    foreign_faults = list(_foreign_token_faults(model, template, pieces))
    yield from foreign_faults
    for piece in pieces:
        if piece.is_plain and _BACKSLASH_N.search(piece.text):
            yield WritesBackslashN(place=_place_of(template, piece, "\\n"))
            break
    if go_template.fields(template.value).isdisjoint(("Prompt", "Messages")):
        yield OmitsUserMessage(place=template.place)
    # A template for another chat format also lacks this one's tokens, which would be no news.
    if not any(fault.grade is FAIL for fault in foreign_faults):
        yield from _missing_token_faults(model, template, pieces)
        yield from _doubled_bos_faults(model, template, pieces)


def missing_tools(model: Model, template: Instruction, *, is_passed_over: bool) -> Iterator[Fault]:
    """Ollama takes a model to support tools if its template reads them."""
    if "chat" not in model.uses or not model.release.template or "Tools" in go_template.fields(template.value):
        return
    if writes_tools(model):
        yield ModelfileLacksTools(place=template.place, is_passed_over=is_passed_over)


def _foreign_token_faults(model: Model, template: Instruction, pieces: list[TextPiece]) -> Iterator[Fault]:
    """Find the tokens that the vocabulary lacks, and the special tokens that the chat template never writes."""
    vocabulary = model.vocabulary
    expected = chat_format(model)
    # Each token is kept with the first piece that has it, where the text of plain chats comes first.
    unknown: dict[str, TextPiece] = {}
    unused: dict[str, TextPiece] = {}
    for piece in sorted(pieces, key=lambda piece: not piece.is_plain):
        for text in token_pattern(model).findall(piece.text):
            if text in expected.all_text or text == _bos_text(model):
                continue
            frames_a_chat = piece.is_plain and not _OFTEN_MENTIONED.search(text)
            is_special = text in vocabulary.added_tokens and vocabulary.added_tokens[text].special
            if text not in vocabulary.ids and (frames_a_chat or re.fullmatch(_TOKEN_WITH_BARS, text)):
                unknown.setdefault(text, piece)
            elif expected.all_text and frames_a_chat and is_special:
                unused.setdefault(text, piece)
    if unknown:
        text, piece = next(iter(unknown.items()))
        yield WritesUnknownTokens(
            place=_place_of(template, piece, text),
            # Without a chat template, nothing shows that the model was not trained on this text.
            grade=FAIL if piece.is_plain and expected.all_text else WARN,
            texts=Sample.of(unknown),
            source=vocabulary.file,
            right_prompt=expected.first_prompt,
        )
    if unused:
        text, piece = next(iter(unused.items()))
        place = _place_of(template, piece, text)
        yield WritesUnusedTokens(place=place, texts=Sample.of(unused), right_prompt=expected.first_prompt)


def _missing_token_faults(model: Model, template: Instruction, pieces: list[TextPiece]) -> Iterator[Fault]:
    expected = chat_format(model)
    present = {part for piece in pieces for part in _tokens_and_words(model, piece.text)}
    missing = [part for part in expected.in_every_prompt if part not in present]
    end = known_turn_end(model)
    if missing:
        yield OmitsTokens(place=template.place, texts=Sample.of(missing), right_prompt=expected.first_prompt)
    elif end and end.text in _tokens_and_words(model, expected.between_messages) and end.text not in present:
        yield ModelfileLeavesTurnOpen(place=template.place, text=end.text)


def _doubled_bos_faults(model: Model, template: Instruction, pieces: list[TextPiece]) -> Iterator[Fault]:
    bos = model.release.roles.get("bos")
    first_text = next((piece.text.strip() for piece in pieces if piece.text.strip()), "")
    if bos and bos.text and first_text.startswith(bos.text) and bos.id in expected_bos_eos(model).bos:
        yield ModelfileDoublesBos(place=template.place, text=bos.text)


def _place_of(template: Instruction, piece: TextPiece, text: str) -> Place:
    """Return the line of the Modelfile where a piece has this text, or else the line where the piece begins."""
    return template.place_of(max(piece.offset, template.value.find(text, piece.offset)))
