"""Causes in a tekken.json or a rank file that differs from what another engine reads."""

from collections.abc import Iterator

from tokparity.causes import effects
from tokparity.causes.tokenizer_json import reference_json
from tokparity.codes import Code
from tokparity.core.faults import FAIL
from tokparity.core.results import Edit, Place
from tokparity.core.text import kinds_of_character
from tokparity.release.gguf.rebuild import byte_level_split, merges_from_scores
from tokparity.release.hf import folder as hf
from tokparity.release.hf import pipeline
from tokparity.release.native_formats import Ranked, RankFile, single_split
from tokparity.search.comparison import Comparison, Difference, Explanation

_PRE_TOKENIZER, _MODEL = Place(hf.TOKENIZER, ("pre_tokenizer",)), Place(hf.TOKENIZER, ("model",))
_SAME_SOURCE = "ship the {place} that {source} was made from, or make {source} again from it"

SPLIT_DIFFERS = Code(
    "split-pattern-differs", FAIL, "conversion", "Two files or engines split text with different regular expressions."
).says(
    summary=effects.SPLITS_DIFFERENTLY,
    cause="{place} is another split pattern than {other}",
    fix="put the pattern that the model was trained with in both; the one beside {ranks} is usually the original",
    values="other",
    hurts=effects.WORSE_IN_SOME,
    advice="Put the pattern that the model was trained with in every file, and ship a tokenizer.json that has it. "
    "The one that comes with tekken.json or the tiktoken file is usually the original.",
)
SPLIT_ASSUMED = SPLIT_DIFFERS.says(
    case="assumed",
    blame="engine",
    cause="{place} gives the split pattern, and {engine} reads {ranks} with one of its own",
    fix="ship a tokenizer.json with that pattern",
    values="engine",
)
TOKENS_DIFFER = Code(
    "ranks-differ", FAIL, "conversion", "tekken.json or a tiktoken file has other tokens or merges than tokenizer.json."
).says(
    summary="engines disagree on {count|counted('token')}: {place} and {source} have different vocabularies",
    cause="{place} has {stored|quoted} at id {id}, where {source} has {meant|quoted}",
    fix=_SAME_SOURCE,
    values="id stored source meant",
    hurts=effects.WORSE_IN_SOME,
    advice="Find out which of the two files the model was trained with, and make the other again from it.",
)
MERGES_DIFFER = TOKENS_DIFFER.says(
    case="merges",
    summary="engines give different ids: {place} and {source} have the same tokens, and merge them differently",
    cause="{place} merges in the order of its ids, and model.merges of {source} does not",
    values="source",
)


def other_split(comparison: Comparison, difference: Difference) -> Iterator[Explanation]:
    """Confirmed by giving the reference the other side's pattern."""
    ours, theirs = comparison.reference.format, comparison.backend.format
    what = kinds_of_character(difference.text)
    if isinstance(theirs, Ranked) and (tokenizer := reference_json(comparison)):
        pattern, written = theirs.pattern(), single_split(tokenizer)
        if not written or written.text != pattern.text:
            other = written.place if written else _PRE_TOKENIZER
            finding = comparison.finding(SPLIT_DIFFERS, pattern.place, what=what, other=other, ranks=theirs.file)
            yield Explanation(finding, imitating_edits=(_PRE_TOKENIZER.set_to(byte_level_split([pattern.text])),))
    elif isinstance(ours, Ranked) and not theirs.converted:
        pattern, loaded = ours.pattern(), single_split(comparison.backend.description.get("pipeline", {}))
        if loaded and loaded.text != pattern.text and not ours.folder.has(hf.TOKENIZER):
            finding = comparison.finding(SPLIT_ASSUMED, pattern.place, what=what, ranks=ours.file)
            yield Explanation(finding, imitating_edits=(_pattern_edit(ours, loaded.text),))


def _pattern_edit(files: Ranked, text: str) -> Edit:
    """Make the edit that gives these files another split pattern. It replaces any Python file, so it is no fix."""
    place = files.pattern().place
    return (
        Place(place.file).set_to(f"Encoding(pat_str={text!r})") if isinstance(files, RankFile) else place.set_to(text)
    )


def other_ranks(comparison: Comparison, _: Difference) -> Iterator[Explanation]:
    """Confirmed by giving tokenizer.json the tokens and the merges that the ranks imply."""
    files, tokenizer = comparison.backend.format, reference_json(comparison)
    if not isinstance(files, Ranked) or not tokenizer or pipeline.model_type(tokenizer) != "BPE":
        return
    vocabulary, place = comparison.reference.release.vocabulary, Place(str(files.file))
    stored = {at: text for at, text in files.ordinary_tokens.items() if at not in vocabulary.added_by_id}
    ids = (stored.keys() | vocabulary.tokens.keys()) - vocabulary.added_by_id.keys()
    if wrong := sorted(at for at in ids if stored.get(at) != vocabulary.tokens.get(at)):
        words = {"id": wrong[0], "stored": stored.get(wrong[0]), "meant": vocabulary.tokens.get(wrong[0])}
        finding = comparison.finding(TOKENS_DIFFER, place, count=len(wrong), **words)
    else:
        finding = comparison.finding(MERGES_DIFFER, place)
    vocab = {text: at for at, text in stored.items()}
    merges = merges_from_scores({text: -at for text, at in vocab.items()})
    vocab |= {marker.text: marker.id for marker in vocabulary.added_tokens.values()}
    edits = (_MODEL.child("vocab").set_to(vocab), _MODEL.child("merges").set_to(merges))
    yield Explanation(finding, imitating_edits=edits)
