"""What the template writes around a turn: tags that must be tokens, the end of a turn, and the generation prompt."""

import re
from collections.abc import Iterator

from tokparity.checks.files.gguf import untyped_template_token
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Fix, Sample
from tokparity.core.results import Example, Place
from tokparity.core.text import quote
from tokparity.facts.chat import conversation, plain_prompts
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags
from tokparity.facts.turns import common_prefix, known_turn_end, turn_end, turns
from tokparity.inputs import chats
from tokparity.inputs.chats import QUESTION

_LIKE_A_SPECIAL_TOKEN = re.compile(r"<[|｜][^\s<>]{1,60}[|｜]>|</?[A-Za-z]+(?:_[A-Za-z]+)+>")
# Many families write these as plain text on purpose, such as [INST] and <think>.
_LIKE_A_TAG = re.compile(r"\[/?[A-Z_]{3,}\]|<</?[A-Z]+>>|</?[a-z]{3,}>")
_SECTIONS_OF_A_DOCUMENT = 3
_REASONING_START = re.compile(r"\s*[<\[][^<>\[\]]*(?:think|thought|reason|channel)", re.IGNORECASE)


class _TagsNotInVocabulary(Fault):
    texts: Sample
    vocabulary: Place

    def cause(self) -> str:
        return f"{self.place} writes {self.texts.quoted()}, and {self.vocabulary} has no such added token"


class TemplateTagSplit(_TagsNotInVocabulary, code="template-marker-split", grade=WARN):
    """The chat template writes a tag that is not a token."""

    hurts = "Users get worse replies if the model was trained with the tag as one token; if it was not, nobody."
    advice = (
        "If the tokenizer lost the token, restore it at its old id; before training, add it with "
        "`tokparity add-tokens --from-template`. "
        "For a tag that is only prose, or was trained in pieces, change nothing and accept the finding under `known:`."
    )

    def summary(self) -> str:
        pronoun = "it" if self.texts.count == 1 else "them"
        return f"the model sees {self.texts.quoted()} in pieces: the chat template writes {pronoun} as plain text"

    def whom_it_affects(self) -> str:
        return "many models are trained that way"

    def proposed_fix(self) -> Fix:
        return Fix(
            "if they are meant as special tokens, add them with `tokparity add-tokens --from-template` and train them; "
            "if they are only prose, or the model was trained on the pieces, accept this under `known:`"
        )

    def values(self) -> dict[str, object]:
        return {"texts": self.texts, "source": self.vocabulary}


class ReasoningTagsSplit(_TagsNotInVocabulary, code="thought-tags-split", grade=WARN):
    """The tags around reasoning are not tokens."""

    hurts = (
        "Whoever serves the model with a reasoning parser that goes by token ids, as several of vLLM's do, "
        "gets an error."
    )
    advice = (
        "Before training, add the tags with `tokparity add-tokens`. "
        "If the model was trained on the pieces, use a parser that reads text, and accept the finding under `known:`."
    )

    def summary(self) -> str:
        return f"reasoning parsers that look up {self.texts.quoted()} in the vocabulary fail: there is no such token"

    def proposed_fix(self) -> Fix:
        return Fix(
            "if they are meant as tokens, add them with `tokparity add-tokens` and train them; "
            "if the model was trained on the pieces, accept this under `known:`"
        )

    def values(self) -> dict[str, object]:
        return {"texts": self.texts.first, "source": self.vocabulary}  # there are at most two


class ReplyTagsSpecial(Fault, code="reply-markers-special", grade=NOTE):
    """Decoding without special tokens drops the tags of tool calls or reasoning."""

    hurts = "Whoever parses decoded replies in their own code finds no tool calls or reasoning in them."
    advice = "Decode with skip_special_tokens=False before parsing. The files need no change."

    texts: Sample

    def summary(self) -> str:
        return f"skip_special_tokens drops {self.texts.quoted()}, which matters only if you parse replies yourself"

    def cause(self) -> str:
        return f"{self.place} has them as special tokens"

    def proposed_fix(self) -> Fix:
        return Fix("decode with skip_special_tokens=False, as servers do that know this format")

    def values(self) -> dict[str, object]:
        return {"texts": self.texts}


class _TextFault(Fault):
    text: str

    def values(self) -> dict[str, object]:
        return {"text": self.text}


class LastTurnOpen(_TextFault, code="last-turn-open", grade=WARN):
    """A chat's last reply has no end-of-turn token."""

    hurts = "Whoever fine-tunes on text from this template may get a model whose replies run on."
    advice = "Have the template write the end-of-turn token after every reply, the last one too."

    def summary(self) -> str:
        return f"training does not teach the model to stop: a chat's last reply lacks {quote(self.text)}"

    def cause(self) -> str:
        return f"{self.place} writes {quote(self.text)} after a reply only when another message follows"

    def proposed_fix(self) -> Fix:
        return Fix(f"write {quote(self.text)} after every assistant's message")


class GenerationPromptAlways(_TextFault, code="generation-prompt-always", grade=WARN):
    """The template ends every chat with the generation prompt."""

    hurts = "Whoever fine-tunes with this template teaches the model to begin another turn after its reply."
    advice = "Write the generation prompt only when add_generation_prompt is true."

    def summary(self) -> str:
        return "training text ends with an empty assistant turn: the generation prompt is always added"

    def cause(self) -> str:
        return f"{self.place} writes {quote(self.text)} although add_generation_prompt is false"

    def proposed_fix(self) -> Fix:
        return Fix("put that part inside {% if add_generation_prompt %}")


class GenerationPromptMissing(_TextFault, code="generation-prompt-missing", grade=FAIL):
    """The template ignores add_generation_prompt."""

    hurts = "Chat users see replies that begin with a role's name, or that go on with their own message."
    advice = "When add_generation_prompt is true, end the prompt with what the template writes before a finished reply."

    def summary(self) -> str:
        return "the model is not told that it is its turn: the chat template ignores add_generation_prompt"

    def cause(self) -> str:
        return f"{self.place} ignores add_generation_prompt, and a finished turn begins with {quote(self.text)}"

    def proposed_fix(self) -> Fix:
        return Fix("end the template with {% if add_generation_prompt %} and " + quote(self.text))


class GenerationPromptDiffers(Fault, code="generation-prompt-differs", grade=WARN):
    """The generation prompt is not how a finished assistant turn begins."""

    hurts = "Chat users may get worse replies, since the model starts from text that it did not see in training."
    advice = (
        "Make the generation prompt and the start of a finished assistant turn the same, "
        "keeping the one that the model was trained on."
    )

    in_prompt: str
    in_training: str
    expected: str

    def summary(self) -> str:
        return (
            "replies start from a different prompt than in training: "
            "the generation prompt is not how a finished turn begins"
        )

    def cause(self) -> str:
        return (
            f"{self.place} writes {quote(self.in_prompt)} for add_generation_prompt, "
            f"and {quote(self.in_training)} before a finished reply"
        )

    def proposed_fix(self) -> Fix:
        return Fix(f"make the generation prompt {quote(self.expected)}")

    def values(self) -> dict[str, object]:
        return {"asked": self.in_prompt, "opening": self.in_training}


def tokens_to_add(model: Model) -> list[str]:
    """List the texts that the template writes which look like special tokens, and are not in the vocabulary."""
    return [text for text in _plain_text_like(model, _LIKE_A_SPECIAL_TOKEN) if text not in model.vocabulary.ids]


def split_tokens(model: Model) -> Iterator[Fault]:
    """Find the tags that the template writes, and that the tokenizer splits into pieces."""
    place, ids = conversation(model).template.place, model.vocabulary.ids
    around_reasoning = _reasoning_tags_in_prompts(model)
    if split := [tag for tag in around_reasoning if tag not in ids]:
        yield ReasoningTagsSplit(place=place, texts=Sample.of(split), vocabulary=model.vocabulary.place)
    for shape, grade in ((_LIKE_A_SPECIAL_TOKEN, WARN), (_LIKE_A_TAG, NOTE)):
        texts = _plain_text_like(model, shape)
        if model.release.source.converted:
            # A GGUF may have the token, but with a type that does not make it an added token.
            if shape is _LIKE_A_SPECIAL_TOKEN:
                yield from (untyped_template_token(model.release, text) for text in texts if text in ids)
            texts = [text for text in texts if text not in ids]
        texts = [text for text in texts if text not in around_reasoning]
        encoded = zip(texts, model.special_reference.encode(texts), strict=True)
        if split := [text for text, pieces in encoded if ids.get(text) not in pieces]:
            yield TemplateTagSplit(
                place=place,
                texts=Sample.of(split),
                vocabulary=model.vocabulary.place,
                grade=grade,
                examples=(Example(text=split[0]),),
            )


def _plain_text_like(model: Model, shape: re.Pattern[str]) -> list[str]:
    """List the texts of this shape in the prompts of plain chats, outside their added tokens."""
    prompts = plain_prompts(model)
    plain_text = model.vocabulary.added_token_pattern.sub("\n", "\n".join(prompts))
    texts = list(dict.fromkeys(shape.findall(plain_text)))
    headings = [text for text in texts if _is_a_heading(text, prompts)]
    # One or two such sections may show the model tokens that it should write. More are a document's layout.
    is_a_document = len({text.strip("</>") for text in headings}) >= _SECTIONS_OF_A_DOCUMENT
    return [text for text in texts if text not in headings or not is_a_document]


def _is_a_heading(tag: str, prompts: list[str]) -> bool:
    """Tell whether a tag only marks off a section of the template's own instructions, and never a message."""
    name = re.escape(tag.strip("</>"))
    sections = [section for prompt in prompts for section in re.findall(f"(?s)<{name}>(.*?)</{name}>", prompt)]
    messages = {message["content"] for chat in chats.PLAIN_CHATS for message in chat["messages"]}
    has_message = any(text in section for section in sections for text in messages)
    return any(section.strip() for section in sections) and not has_message


def _reasoning_tags_in_prompts(model: Model) -> tuple[str, ...]:
    """Return the reasoning tags, unless the template only cuts them from replies or mentions them in instructions."""
    chat = conversation(model)
    tags = reasoning_tags(model) or ()
    prompts = chat.after_question(prompt=True) + chat.after_question(chats.THINKING)
    return tags if any(tag in prompts for tag in tags) else ()


def hidden_tokens(model: Model) -> Iterator[Fault]:
    """Find the special tokens that are in reasoning or in a tool call, and not in a plain reply."""
    in_plain_reply, *in_others = (model.vocabulary.added_tokens_in(turn.text) for turn in turns(model))
    hidden = [token.text for tokens in in_others for token in tokens if token.special and token not in in_plain_reply]
    if hidden:
        yield ReplyTagsSpecial(place=model.vocabulary.place, texts=Sample.of(dict.fromkeys(hidden)))


def unclosed_last_turn(model: Model) -> Iterator[Fault]:
    chat = conversation(model)
    end = turn_end(model)
    before_question = model.vocabulary.added_tokens_in(chat.render().rpartition(QUESTION)[0])
    if before_question[-1:] == [end]:
        return  # this family stops on the token that opens the next question
    if end.text not in chat.after_last_reply():
        yield LastTurnOpen(place=chat.template.place, text=end.text, grade=FAIL if "training" in model.uses else WARN)


def generation_prompt_fault(model: Model, *, in_prompt: str, in_training: str, unprompted: str) -> Fault | None:
    """Compare three texts that the template writes after a question.

    `in_prompt` is with add_generation_prompt and `unprompted` without. `in_training` is up to the text of a reply.
    """
    chat = conversation(model)
    place = chat.template.place
    ignores_the_flag = in_prompt == unprompted
    end = known_turn_end(model)
    after_the_turn = chat.after_last_reply().partition(end.text)[2] if end else chat.after_last_reply()
    if ignores_the_flag and after_the_turn.strip() and in_prompt.endswith(after_the_turn):
        return GenerationPromptAlways(place=place, text=after_the_turn)
    # A prompt may open reasoning that a finished turn leaves out, so only the text before any reasoning is compared.
    headers = [in_prompt, in_training]
    if any(map(_REASONING_START.search, headers)):
        headers = [_REASONING_START.split(header)[0].rstrip() for header in headers]
    shared = common_prefix(model, *headers)
    extra, lacking = (header.removeprefix(shared) for header in headers)
    if not (extra + lacking).strip(" "):
        return None  # the model writes its own first space
    example = Example(
        text=QUESTION, expected=in_training, actual=in_prompt, expected_from="in training", actual_from="in a prompt"
    )
    if ignores_the_flag and lacking.strip():
        # If the header has only added tokens, the model can write it without users seeing it.
        grade = FAIL if model.vocabulary.added_token_pattern.sub("", lacking).strip() else WARN
        return GenerationPromptMissing(place=place, text=lacking, grade=grade, examples=(example,))
    if not extra and lacking.strip() and shared.removeprefix(unprompted).strip():
        return None  # the prompt is the start of the header, and the model writes the rest
    expected = in_training.removeprefix(unprompted)
    return GenerationPromptDiffers(
        place=place, in_prompt=in_prompt, in_training=in_training, expected=expected, examples=(example,)
    )
