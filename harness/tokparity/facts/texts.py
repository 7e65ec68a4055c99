"""The texts on which the engines are compared for one model."""

import random
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from tokparity.backends.backend import Backend
from tokparity.config.plan import EFFORTS
from tokparity.core.memo import remembered
from tokparity.facts.chat import BrokenTemplateError, rendered_or_refusal
from tokparity.facts.model import Model
from tokparity.inputs import corpus
from tokparity.inputs.added_token_frames import added_token_inputs, plain_frames, representatives, singly_and_packed
from tokparity.inputs.chats import CHATS
from tokparity.inputs.packing import SEPARATOR, Inputs
from tokparity.inputs.rarity import Rarity

_WORDS_FOR_STRATEGIES = 500
_MOST_SUSPECTS = 300


@remembered
def text_inputs(model: Model) -> Inputs:
    """Gather the fixed corpus, the model's own tokens and chats, and random text, as much as the profile asks for."""
    from tokparity.inputs.strategies import drawn_texts

    plan = model.plan
    effort = EFFORTS[plan.profile]
    added_tokens, packs = singly_and_packed(model.vocabulary.added_tokens.values())
    words = vocabulary_words(model)
    inputs = Inputs(list(replayed_examples(model)))
    inputs.singles += corpus.fixed_corpus()
    inputs.singles += added_token_inputs(added_tokens, every=effort.vocabulary_sample is None)
    inputs.singles += [text for name in _named_elsewhere(model) for text in plain_frames(name)]
    inputs.singles += _rendered_chats(model)
    inputs.singles += [words[token_id] for token_id in suspect_ids(model) if token_id in words]

    some_words = random.Random(plan.seed).sample(list(words.values()), min(len(words), _WORDS_FOR_STRATEGIES))
    some_added_tokens = tuple(token.text for token in representatives(added_tokens))
    drawn = drawn_texts(some_added_tokens, tuple(some_words), effort.random_texts, plan.seed)
    inputs.random = frozenset(drawn).difference(inputs.singles)
    inputs.singles += drawn

    inputs.packs |= dict.fromkeys(packs, Rarity.ORDINARY)
    inputs.add_words(words.values(), partial(_stands_apart, model))
    inputs.singles += [text for length in effort.run_lengths for text in corpus.long_inputs(length)]
    return inputs


def expect_texts(model: Model, backend: Backend, *, decodes: bool = False) -> None:
    """Let an engine begin on `text_inputs`. With `decodes`, it also decodes their ids."""
    inputs = text_inputs(model)
    backend.expect([*inputs.singles, *inputs.packs], decodes_texts=decodes)


def corpus_inputs(model: Model) -> Inputs:
    """Read the user's own texts, from the file that --corpus names."""
    assert model.plan.corpus
    return Inputs.from_file(model.plan.corpus, model.plan.corpus_lines)


@remembered
def replayed_examples(model: Model) -> list[str]:
    """Return the texts that showed a difference in earlier runs. Only the deep profile tries them again."""
    return corpus.saved_counterexamples(model.name) if model.plan.profile == "deep" else []


@remembered
def suspect_ids(model: Model) -> list[int]:
    """Return the ids at which a GGUF differs from its source. Every profile tries these, each on its own."""
    return model.release.misconverted_ids[:_MOST_SUSPECTS]


@remembered
def chosen_ids(model: Model) -> list[int]:
    """Return the ids of the ordinary tokens that this profile tries."""
    vocabulary = model.vocabulary
    ids = sorted(vocabulary.tokens.keys() - vocabulary.added_by_id.keys() - vocabulary.unused_ids)
    count = EFFORTS[model.plan.profile].vocabulary_sample
    if count is None or count >= len(ids):
        return ids
    sample = random.Random(model.plan.seed).sample(ids, count)
    suspects = set(suspect_ids(model)).intersection(ids)
    return sorted(suspects.union(sample))


@remembered
def vocabulary_words(model: Model) -> dict[int, str]:
    """Decode each chosen token. One that gives nothing, or only part of a character, is left out."""
    ids = chosen_ids(model)
    reference = model.reference
    # Decoding after a letter keeps the leading space that a token alone would lose.
    anchor = reference.encode(["a"])[0]
    start, *texts = reference.decode([anchor, *[(*anchor, token_id) for token_id in ids]])
    words = {token_id: text.removeprefix(start) for token_id, text in zip(ids, texts, strict=True)}
    return {token_id: word for token_id, word in words.items() if word and "\ufffd" not in word}


def _stands_apart(model: Model, word: str) -> bool:
    """Tell whether a word keeps its ids when it follows another in a pack, which joins many words into one text."""
    before, alone, joined = model.reference.encode([f"a{SEPARATOR}", word, f"a{SEPARATOR}{word}"])
    return joined == before + alone


def _named_elsewhere(model: Model) -> list[str]:
    """List the texts that some file takes for added tokens, and the reference does not."""
    names = dict.fromkeys(name for files in model.release.formats for name in files.added_token_names())
    return [name for name in names if name not in model.vocabulary.added_tokens and name.isprintable()]


def _rendered_chats(model: Model) -> Iterator[str]:
    template = model.release.template
    if not template:
        return
    with suppress(BrokenTemplateError):  # the chat checks report it
        for chat in CHATS:
            prompt = rendered_or_refusal(model, template, chat)
            if prompt is not None:
                yield prompt
