"""The markers that the template writes are tokens, and one of them ends the last turn too."""

import re
from collections.abc import Iterator

from tokparity.checks.files.gguf import untyped_template_token
from tokparity.codes import Code
from tokparity.core.faults import FAIL, NOTE, WARN, Fault, Sample
from tokparity.core.results import Example, Place
from tokparity.facts.chat import conversation, plain_prompts
from tokparity.facts.model import Model
from tokparity.facts.template_source import reasoning_tags
from tokparity.facts.turns import turn_end, turns
from tokparity.inputs import chats
from tokparity.inputs.chats import ANSWER, QUESTION

_MARKER_SHAPE = re.compile(r"<[|｜][^\s<>]{1,60}[|｜]>|</?[A-Za-z]+(?:_[A-Za-z]+)+>")
# These are written as plain text on purpose in many families, such as [INST] and <think>.
_TAG_SHAPE = re.compile(r"\[/?[A-Z_]{3,}\]|<</?[A-Z]+>>|</?[a-z]{3,}>")

MARKER_SPLIT = Code("template-marker-split", WARN, "model", "The chat template writes a tag that is not a token.").says(
    summary="the model sees {texts|quoted} in pieces: "
    "the chat template writes {'it' if texts.count == 1 else 'them'} as plain text",
    cause="{place} writes {texts|quoted}, and {source} has no such added token",
    fix="if they are meant as special tokens, add them with `tokparity add-tokens --from-template` and train them; "
    "if they are only prose, or the model was trained on the pieces, accept this under `known:`",
    values="texts source",
    hurts="Users get worse replies if the model was trained with the tag as one token; if it was not, nobody.",
    advice="If the tokenizer lost the token, restore it at its old id; before training, add it with `tokparity "
    "add-tokens --from-template`. "
    "For a tag that is only prose, or was trained in pieces, change nothing and accept the finding under `known:`.",
)
THOUGHT_TAGS_SPLIT = Code("thought-tags-split", WARN, "model", "The tags around reasoning are not tokens.").says(
    summary="reasoning parsers that look up {texts|quoted} in the vocabulary fail: there is no such token",
    cause=MARKER_SPLIT.cause,
    fix="if they are meant as tokens, add them with `tokparity add-tokens` and train them; "
    "if the model was trained on the pieces, accept this under `known:`",
    values=MARKER_SPLIT.values,
    hurts="Whoever serves the model with a reasoning parser that goes by token ids, as several of vLLM's do, "
    "gets an error.",
    advice="Before training, add the tags with `tokparity add-tokens`. "
    "If the model was trained on the pieces, use a parser that reads text, and accept the finding under `known:`.",
)
HIDDEN = Code("reply-markers-special", NOTE, "model").says(
    meaning="Decoding without special tokens drops the tags of tool calls or reasoning.",
    summary="a parser finds no tool call or reasoning in decoded text: skip_special_tokens drops {texts|quoted}",
    cause="{place} has them as special tokens",
    fix="decode with skip_special_tokens=False, as servers do that know this format",
    values="texts",
    hurts="Whoever parses decoded replies in their own code finds no tool calls or reasoning in them.",
    advice="Decode with skip_special_tokens=False before parsing. The files need no change.",
)
LAST_TURN_OPEN = Code("last-turn-open", WARN, "model", values="text").says(
    meaning="A chat's last reply has no end-of-turn token.",
    summary="training does not teach the model to stop: a chat's last reply lacks {text|quoted}",
    cause="{place} writes {text|quoted} after a reply only when another message follows",
    fix="write {text|quoted} after every assistant's message",
    hurts="Whoever fine-tunes on text from this template may get a model whose replies run on.",
    advice="Have the template write the end-of-turn token after every reply, the last one too.",
)


def tokens_to_add(model: Model) -> list[str]:
    """What the template writes that has the shape of a marker, and is not a token."""
    return [text for text in _written(model, _MARKER_SHAPE) if text not in model.vocabulary.ids]


def split_tokens(model: Model) -> Iterator[Fault]:
    place, vocabulary, source = conversation(model).template.place, model.vocabulary, model.release.source
    tags = _written_thought_tags(model)
    if split := [tag for tag in tags if tag not in vocabulary.ids]:
        yield THOUGHT_TAGS_SPLIT.at(place, texts=split, source=vocabulary.file)
    for shape, status in ((_MARKER_SHAPE, WARN), (_TAG_SHAPE, NOTE)):
        written = _written(model, shape)
        if source.converted:  # where a token's type makes it a marker
            yield from (
                untyped_template_token(model.release, text)
                for text in written
                if status is WARN and text in vocabulary.ids
            )
            written = [text for text in written if text not in vocabulary.ids]
        written = [text for text in written if text not in tags]
        results = zip(written, model.special_reference.encode(written), strict=True)
        if split := [text for text, ids in results if vocabulary.ids.get(text) not in ids]:
            finding = MARKER_SPLIT.at(place, texts=Sample.of(split), source=vocabulary.file)
            yield finding.but(status=status, examples=(Example(text=split[0]),))


def hidden_tokens(model: Model) -> Iterator[Fault]:
    plain, *others = (model.vocabulary.added_tokens_in(turn.text) for turn in turns(model))
    if hidden := dict.fromkeys(one.text for markers in others for one in markers if one.special and one not in plain):
        yield HIDDEN.at(Place(model.vocabulary.file), texts=Sample.of(hidden))


def _written_thought_tags(model: Model) -> list[str]:
    """Not those that the template only takes out of a reply, or speaks of in its instructions."""
    chat, tags = conversation(model), reasoning_tags(model) or ()
    written = chat.after_question(prompt=True) + chat.after_question(chats.THINKING)
    return list(tags) if any(tag in written for tag in tags) else []


def unclosed_last_turn(model: Model) -> Iterator[Fault]:
    chat, end = conversation(model), turn_end(model)
    opens_a_question = model.vocabulary.added_tokens_in(chat.render().rpartition(QUESTION)[0])[-1:] == [end]
    if end.text not in chat.after_question(chat.reply).rpartition(ANSWER)[2] and not opens_a_question:
        status = FAIL if "training" in model.uses else WARN
        yield LAST_TURN_OPEN.at(chat.template.place, text=end.text).but(status=status)


def _written(model: Model, shape: re.Pattern[str]) -> list[str]:
    """In the rendered chats, less their added tokens."""
    plain = model.vocabulary.added_token_pattern.sub("\n", "\n".join(plain_prompts(model)))
    return list(dict.fromkeys(shape.findall(plain)))
